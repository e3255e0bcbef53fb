//! The settings of a producer.

use std::sync::Arc;
use std::time::Duration;

use super::value::Choice;
use super::{Builder, ClientConfig, invalid, value};
use crate::producer::Hooks;
use crate::record::Compression;
use crate::{Interceptor, Partitioner, Result};

/// The Java client's `batch.size`.
const USUAL_BATCH: usize = 16 << 10;

/// How far a batch grows while it waits its turn, unless `batch.size` is set.
const GROWN_BATCH: usize = 256 << 10;

/// The Java client's `max.request.size`.
const USUAL_REQUEST: usize = 1 << 20;

/// Event Hubs hangs up on a request of slightly less than [`USUAL_REQUEST`].
const CAUTIOUS_REQUEST: usize = 1_000_000;

/// Half of what one batch can hold.
const LARGEST_REQUEST: usize = 1 << 29;

/// How many of a producer's batches a broker recognises, for each partition.
const REMEMBERED_BATCHES: usize = 5;

/// With `acks=0`, only memory is worth waiting for.
const UNANSWERED_IN_FLIGHT: usize = 64;

/// A producer's checked settings.
///
/// ```
/// # use klamm_core::ProducerConfig;
/// let config = ProducerConfig::from_pairs([
///     ("bootstrap.servers", "localhost:9092"),
///     ("compression.type", "lz4"),
/// ])?;
/// # Ok::<(), klamm_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ProducerConfig {
    pub(crate) client: ClientConfig,
    pub(crate) produce: ProduceSettings,
    pub(crate) hooks: Hooks,
    warnings: Vec<String>,
}

constructors!(ProducerConfig);

impl ProducerConfig {
    /// The `max.request.size`, which no record may exceed.
    pub fn max_request_size(&self) -> usize {
        self.produce.max_request
    }
}

impl Builder<ProducerConfig> {
    /// Has `partitioner` place the records that name no partition.
    pub fn partitioner(mut self, partitioner: impl Partitioner) -> Self {
        self.hooks.partitioner = Some(Arc::new(partitioner));
        self
    }

    /// Adds `interceptor` to the end of the chain.
    pub fn interceptor(mut self, interceptor: impl Interceptor) -> Self {
        self.hooks.interceptors.push(Arc::new(interceptor));
        self
    }

    /// Checks the settings, and reads the certificates that they name.
    ///
    /// # Errors
    ///
    /// [`Error::Config`](crate::Error::Config) names a key that is missing, wrong, misspelled or
    /// beyond what Klamm can honour. Any other key only gives a [warning](ProducerConfig::warnings).
    pub fn build(mut self) -> Result<ProducerConfig> {
        let hooks = std::mem::take(&mut self.hooks);
        let (produce, client, warnings) =
            self.assemble(|source| source.read(), ProduceSettings::check)?;
        Ok(ProducerConfig {
            client,
            produce,
            hooks,
            warnings,
        })
    }
}

/// Who must have a record before it counts as written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Acks {
    /// Every replica that is in sync.
    #[default]
    All = -1,
    /// Nobody. The broker has read the request, and does not say what came of it.
    None = 0,
    /// The leader, which may fail before another has it.
    Leader = 1,
}

impl Choice for Acks {
    const NAMES: &[(&str, Self)] = &[
        ("all", Self::All),
        ("-1", Self::All),
        ("1", Self::Leader),
        ("0", Self::None),
    ];
}

/// How keys choose partitions, by librdkafka's names. A record that is not placed by its key joins
/// the batch that is being filled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Partitioning {
    /// As the Java client: by the murmur2 of any key that is not null.
    #[default]
    Murmur2Random,
    /// By murmur2, with a null key taken as empty.
    Murmur2,
    /// As librdkafka: by the CRC32 of any key that is neither null nor empty.
    ConsistentRandom,
    /// By CRC32, with a null key taken as empty.
    Consistent,
    /// Never by key.
    Random,
}

impl Choice for Partitioning {
    const NAMES: &[(&str, Self)] = &[
        ("murmur2_random", Self::Murmur2Random),
        ("murmur2", Self::Murmur2),
        ("consistent_random", Self::ConsistentRandom),
        ("consistent", Self::Consistent),
        ("random", Self::Random),
    ];
}

impl Choice for Compression {
    const NAMES: &[(&str, Self)] = &[
        ("none", Self::None),
        ("gzip", Self::Gzip),
        ("snappy", Self::Snappy),
        ("lz4", Self::Lz4),
        ("zstd", Self::Zstd),
    ];
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ProduceSettings {
    pub(crate) acks: Acks,
    idempotence: Option<bool>,
    retries: usize,
    max_in_flight: usize,
    pub(crate) delivery_timeout: Duration,
    batch_size: Option<usize>,
    pub(crate) linger: Duration,
    pub(crate) compression: Compression,
    pub(crate) max_request: usize,
    pub(crate) memory: usize,
    pub(crate) max_block: Duration,
    partitioning: Partitioning,
    ignores_keys: bool,
    pub(crate) topic_max_idle: Duration,
}

impl ProduceSettings {
    pub(crate) fn is_idempotent(&self) -> bool {
        self.idempotence.unwrap_or(self.acks == Acks::All)
    }

    pub(crate) fn retries(&self) -> usize {
        if self.acks == Acks::None {
            0
        } else {
            self.retries
        }
    }

    /// Requests in flight to one broker.
    pub(crate) fn max_in_flight(&self) -> usize {
        match self.acks {
            Acks::None => UNANSWERED_IN_FLIGHT,
            Acks::All | Acks::Leader => self.max_in_flight,
        }
    }

    /// Batches in flight for one partition. Without sequence numbers, a retry could fall behind.
    pub(crate) fn window(&self) -> usize {
        match self.acks {
            _ if self.is_idempotent() => REMEMBERED_BATCHES,
            Acks::None => UNANSWERED_IN_FLIGHT,
            Acks::All | Acks::Leader => 1,
        }
    }

    /// The size at which a batch stops lingering.
    #[inline]
    pub(crate) fn ripe_size(&self) -> usize {
        self.batch_size.unwrap_or(USUAL_BATCH)
    }

    /// The size at which a batch takes no more records. It leaves room for a request round it.
    pub(crate) fn largest_batch(&self) -> usize {
        let in_a_request = self.full_request().saturating_sub(1 << 10);
        self.batch_size.unwrap_or(GROWN_BATCH).min(in_a_request)
    }

    /// The size at which a request takes no more batches.
    pub(crate) fn full_request(&self) -> usize {
        match self.max_request {
            USUAL_REQUEST => CAUTIOUS_REQUEST,
            chosen => chosen,
        }
    }

    pub(crate) fn partitioning(&self) -> Partitioning {
        if self.ignores_keys {
            Partitioning::Random
        } else {
            self.partitioning
        }
    }

    fn check(&self) -> Result<()> {
        if self.is_idempotent() && self.acks != Acks::All {
            return Err(invalid("enable.idempotence", "needs acks=all"));
        }
        if !self.compression.is_available() {
            let codec = self.compression;
            let problem = format!("needs the `{codec}` feature, which this build lacks");
            return Err(invalid("compression.type", problem));
        }
        if self.delivery_timeout <= self.linger {
            return Err(invalid("delivery.timeout.ms", "must be above linger.ms"));
        }
        Ok(())
    }
}

keys! {
    impl Builder<ProducerConfig> => ProduceSettings;

    /// `all` keeps a record from being lost with its leader. With `1` it may be, and with `0` a
    /// refusal goes unnoticed.
    required_acks(Acks): "acks" | "request.required.acks" = "all",
        |c, v| value::choice(v).map(|v| c.acks = v);

    /// Keeps a retry from writing a record twice. Unset, it is on if `acks` is `all`. Without it, a
    /// partition has one batch in flight, which keeps the order.
    enable_idempotence(bool): "enable.idempotence" = "",
        |c, v| value::optional(v, value::flag).map(|v| c.idempotence = v);

    /// How often a batch is sent again. `delivery.timeout.ms` is the better limit.
    max_retries(usize): "retries" | "message.send.max.retries" = "2147483647",
        |c, v| value::at_least(v, 0).map(|v| c.retries = v);

    /// Keeps a distant broker from standing idle between requests. At most five carry any one
    /// partition, whatever this says.
    max_in_flight(usize): "max.in.flight.requests.per.connection" | "max.in.flight" = "5",
        |c, v| value::at_least(v, 1).map(|v| c.max_in_flight = v);

    /// Keeps a record from being retried for ever, and so bounds `flush` and `close`. It counts from
    /// the batch's first record. With 0, never.
    delivery_timeout(Duration): "delivery.timeout.ms" | "message.timeout.ms" = "120000",
        |c, v| value::period_or_never(v, &["0"]).map(|v| c.delivery_timeout = v);

    /// Bounds a batch, before compression. Unset, a batch leaves at 16 KiB, and grows to 256 KiB if
    /// the broker is not ready for it.
    batch_size(usize): "batch.size" = "",
        |c, v| value::optional(v, |v| value::at_least(v, 0)).map(|v| c.batch_size = v);

    /// Bounds how long a batch waits to fill. Too short, and a trickle costs a request a record.
    linger(Duration): "linger.ms" | "queue.buffering.max.ms" = "5",
        |c, v| value::fractional_millis(v).map(|v| c.linger = v);

    /// `none`, `gzip`, `snappy`, `lz4` or `zstd`. A codec needs the Cargo feature of its name, which
    /// is on by default.
    compression_type(Compression): "compression.type" | "compression.codec" = "none",
        |c, v| value::choice(v).map(|v| c.compression = v);

    /// Refuses a record at once that is larger than this before compression, and bounds a request.
    /// The topic's `max.message.bytes` has to be raised with it.
    max_request_size(usize): "max.request.size" | "message.max.bytes" = "1048576",
        |c, v| value::at_least(v, 1000).map(|v| c.max_request = v.min(LARGEST_REQUEST));

    /// Keeps a slow broker from exhausting memory: `send` waits while this much is unacknowledged.
    buffer_memory(usize): "buffer.memory" = "33554432",
        |c, v| value::number(v, 1024..=usize::MAX / 2).map(|v| c.memory = v);

    /// Keeps `send` from waiting for ever, for memory or for a topic's metadata.
    max_block(Duration): "max.block.ms" = "60000",
        |c, v| value::patience(v).map(|v| c.max_block = v);

    /// Keeps each key on the partition where another client put it. `murmur2_random` is Java's way
    /// and `consistent_random` librdkafka's. There are also `murmur2`, `consistent` and `random`.
    partitioning(Partitioning): "partitioner" = "murmur2_random",
        |c, v| value::choice(v).map(|v| c.partitioning = v);

    /// Places every record as if it had no key, which gives up the order of a key's records.
    partitioner_ignore_keys(bool): "partitioner.ignore.keys" = "false",
        |c, v| value::flag(v).map(|v| c.ignores_keys = v);

    /// Keeps a topic that is no longer written to from being remembered and refreshed for ever.
    metadata_max_idle(Duration): "metadata.max.idle.ms" = "300000",
        |c, v| value::period_or_never(v, &["-1"]).map(|v| c.topic_max_idle = v);
}
