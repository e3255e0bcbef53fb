//! What the clients read.

use std::time::Duration;

use klamm_testkit::Codec;

/// A topic and how the Java producer fills it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Topic {
    pub(super) name: &'static str,
    pub(super) partitions: i32,
    pub(super) records: u64,
    /// 0 for a null key.
    pub(super) key_bytes: usize,
    pub(super) value: Value,
    pub(super) codec: Codec,
    /// The producer's `batch.size`, which counts compressed bytes. 0 for one record a batch.
    pub(super) batch_bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Value {
    /// This many random bytes.
    Random(usize),
    /// A varied event of about 230 bytes, with one header.
    Json,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Workload {
    pub(super) name: &'static str,
    pub(super) topic: Topic,
    /// Whether it is read through a proxy that holds each request for [`FAR_DELAY`].
    pub(super) far: bool,
}

pub(super) const FAR_DELAY: Duration = Duration::from_millis(10);

/// The time to read this topic is taken as a client's cost of starting up.
pub(super) const ONE_RECORD: Topic = Topic {
    partitions: 1,
    ..plain("one", 1, 100, 0)
};

/// The floor, taking one record a partition at a time, reads this in 40,000 fetches.
pub(super) const WARM_UP: Topic = plain("warm-up", 120_000, 100, 0);

pub(super) fn all() -> Vec<Workload> {
    let kib = plain("kib", 1_500_000, 1 << 10, 16 << 10);
    let topics = [
        Topic {
            key_bytes: 0,
            ..plain("tiny", 48_000_000, 10, 16 << 10)
        },
        plain("small", 12_000_000, 100, 16 << 10),
        kib,
        plain("large", 18_000, 100 << 10, 0),
        json("json-lz4", 6_000_000, Codec::Lz4),
        json("json-snappy", 6_000_000, Codec::Snappy),
        json("json-zstd", 6_000_000, Codec::Zstd),
        json("json-gzip", 3_000_000, Codec::Gzip),
        Topic {
            partitions: 1000,
            ..plain("wide", 10_000_000, 100, 16 << 10)
        },
        plain("unbatched", 1_500_000, 100, 0),
    ];
    let near = topics.map(|topic| Workload {
        name: topic.name,
        topic,
        far: false,
    });
    let far = Workload {
        name: "far",
        topic: kib,
        far: true,
    };
    near.into_iter().chain([far]).collect()
}

const fn plain(name: &'static str, records: u64, value_bytes: usize, batch_bytes: u64) -> Topic {
    Topic {
        name,
        partitions: 6,
        records,
        key_bytes: 8,
        value: Value::Random(value_bytes),
        codec: Codec::None,
        batch_bytes,
    }
}

const fn json(name: &'static str, records: u64, codec: Codec) -> Topic {
    Topic {
        value: Value::Json,
        codec,
        ..plain(name, records, 0, 64 << 10)
    }
}
