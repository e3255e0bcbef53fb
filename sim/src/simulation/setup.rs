//! What stays the same throughout a simulation.

use std::num::NonZeroU8;
use std::time::Duration;

use crate::{ClusterConfig, Compression, Flavour, Release, World};

pub(super) const GROUP: &str = "group";
pub(super) const TOPICS: [&str; 2] = ["orders", "refunds"];

// Far below the usual timeouts, so that a few simulated seconds meet them all.
pub(super) const SESSION_TIMEOUT: Duration = Duration::from_secs(3);
pub(super) const MAX_POLL_INTERVAL: Duration = Duration::from_secs(4);
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_millis(1500);
/// Below the session timeout, or losing its partitions would always end a commit first.
pub(super) const API_TIMEOUT: Duration = Duration::from_secs(2);
/// Room for two attempts that time out, and little more.
pub(super) const DELIVERY_TIMEOUT: Duration = Duration::from_millis(3500);
pub(super) const MAX_BLOCK: Duration = Duration::from_secs(2);
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);

/// The cluster, and the settings that all consumers share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setup {
    /// Decides ids, backoffs and the network's jitter.
    pub seed: u64,
    /// The brokers' release.
    pub release: Release,
    /// The service whose quirks they have. Only Kafka has the consumer protocol.
    pub flavour: Flavour,
    /// The assignor, which also decides the group protocol.
    pub assignor: Assignor,
    /// How many brokers there are.
    pub brokers: u8,
    /// How many consumers run at the start, of at most four.
    pub consumers: u8,
    /// How many partitions `orders` has at the start. `refunds` has one.
    pub partitions: u8,
    /// Each consumer has a `group.instance.id`.
    pub static_members: bool,
    /// `enable.auto.commit=false`.
    pub manual_commits: bool,
    /// `isolation.level=read_uncommitted`.
    pub read_uncommitted: bool,
    /// `auto.offset.reset=latest`.
    pub reset_to_latest: bool,
    /// The smallest `fetch.buffer.bytes`, and little unacknowledged work.
    pub small_memory: bool,
    /// Fetches of a few hundred bytes, and polls of three records.
    pub small_fetches: bool,
    /// Each consumer has a `client.rack`, and so fetches from followers.
    pub racks: bool,
    /// Checking and decompressing take time, and finish out of order.
    pub slow_decoding: bool,
    /// One consumer at a time runs, and it assigns itself partitions instead of subscribing.
    pub manual_assignment: bool,
    /// `bootstrap.servers` is one name that leads to any broker, so brokers may change address.
    pub moving_brokers: bool,
    /// A real producer writes to the same topics. It does not run in a [`Trial`](crate::Trial).
    pub producer: Option<ProducerSetup>,
}

/// The settings of a scenario's producer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProducerSetup {
    /// Its `acks`, `enable.idempotence` and `retries`.
    pub guarantee: Guarantee,
    /// Its `compression.type`. On Event Hubs, any codec means gzip.
    pub codec: Compression,
    /// Its `linger.ms`.
    pub linger_millis: u8,
    /// Batches of a few hundred bytes, so that many are in flight.
    pub small_batches: bool,
    /// A `buffer.memory` that a few records fill.
    pub small_memory: bool,
    /// The first producer starts in the last epoch but one.
    pub late_epoch: bool,
}

/// What a producer promises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Guarantee {
    /// The defaults: each record once, in order.
    #[default]
    Idempotent,
    /// The same with `retries=1`.
    OneRetry,
    /// `acks=1`, where a retry may repeat records.
    Leader,
    /// `acks=1` and `retries=0`.
    NoRetry,
    /// `acks=0`.
    Unanswered,
}

impl ProducerSetup {
    pub(super) fn memory(&self) -> usize {
        if self.small_memory { 8 << 10 } else { 32 << 20 }
    }
}

/// How partitions are shared out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Assignor {
    /// `range`, under the classic protocol.
    Range,
    /// `roundrobin`, under the classic protocol.
    RoundRobin,
    /// `sticky`, under the classic protocol.
    Sticky,
    /// `cooperative-sticky`, under the classic protocol.
    CooperativeSticky,
    /// `uniform`, under the consumer protocol.
    ServerUniform,
    /// `range`, under the consumer protocol.
    ServerRange,
}

impl Assignor {
    pub(super) fn is_server_side(self) -> bool {
        matches!(self, Self::ServerUniform | Self::ServerRange)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Range | Self::ServerRange => "range",
            Self::RoundRobin => "roundrobin",
            Self::Sticky => "sticky",
            Self::CooperativeSticky => "cooperative-sticky",
            Self::ServerUniform => "uniform",
        }
    }
}

impl Default for Setup {
    fn default() -> Self {
        super::Scenario::from_bytes(&[]).setup
    }
}

impl Setup {
    pub(super) fn cluster(&self) -> ClusterConfig {
        ClusterConfig {
            seed: self.seed,
            brokers: NonZeroU8::new(self.brokers).unwrap_or(NonZeroU8::MIN),
            release: self.release,
            flavour: self.flavour,
            consumer_session_timeout: SESSION_TIMEOUT,
            consumer_heartbeat_interval: HEARTBEAT_INTERVAL,
            ..ClusterConfig::default()
        }
    }

    /// The id of a step's broker.
    pub(super) fn broker(&self, nth: u8) -> i32 {
        i32::from(nth % self.brokers.max(1)) + 1
    }

    pub(super) fn memory(&self) -> usize {
        if self.small_memory {
            64 << 10
        } else {
            64 << 20
        }
    }

    /// The settings of the consumer in one of the four slots.
    pub(super) fn consumer(&self, slot: usize, client_id: &str) -> Settings {
        let server_side = self.assignor.is_server_side();
        let conditional = [
            (true, "group.id", GROUP),
            (true, "session.timeout.ms", &millis(SESSION_TIMEOUT)),
            (true, "heartbeat.interval.ms", &millis(HEARTBEAT_INTERVAL)),
            (true, "max.poll.interval.ms", &millis(MAX_POLL_INTERVAL)),
            (true, "fetch.buffer.bytes", &self.memory().to_string()),
            (true, "handover.grace.ms", "300"),
            (true, "auto.commit.interval.ms", "300"),
            (server_side, "group.protocol", "consumer"),
            (server_side, "group.remote.assignor", self.assignor.name()),
            (
                !server_side,
                "partition.assignment.strategy",
                self.assignor.name(),
            ),
            (
                self.static_members,
                "group.instance.id",
                &format!("instance-{slot}"),
            ),
            (self.manual_commits, "enable.auto.commit", "false"),
            (self.read_uncommitted, "isolation.level", "read_uncommitted"),
            (self.reset_to_latest, "auto.offset.reset", "latest"),
            (self.small_memory, "max.unacknowledged.records", "40"),
            (self.small_fetches, "max.partition.fetch.bytes", "300"),
            (self.small_fetches, "fetch.max.bytes", "700"),
            (self.small_fetches, "max.poll.records", "3"),
            (self.racks, "client.rack", &format!("rack-{}", slot + 1)),
        ];
        self.client(client_id, &conditional)
    }

    pub(super) fn producer(&self, producer: ProducerSetup, client_id: &str) -> Settings {
        let codec = match producer.codec {
            Compression::None => Compression::None,
            _ if self.flavour == Flavour::EventHubs => Compression::Gzip,
            codec => codec,
        };
        let (acks, retries) = match producer.guarantee {
            Guarantee::Idempotent => ("all", None),
            Guarantee::OneRetry => ("all", Some("1")),
            Guarantee::Leader => ("1", None),
            Guarantee::NoRetry => ("1", Some("0")),
            Guarantee::Unanswered => ("0", None),
        };
        let conditional = [
            (true, "acks", acks),
            (retries.is_some(), "retries", retries.unwrap_or_default()),
            (true, "compression.type", &format!("{codec:?}")),
            (true, "linger.ms", &producer.linger_millis.to_string()),
            (true, "buffer.memory", &producer.memory().to_string()),
            (true, "delivery.timeout.ms", &millis(DELIVERY_TIMEOUT)),
            (true, "max.block.ms", &millis(MAX_BLOCK)),
            (producer.small_batches, "batch.size", "300"),
            (producer.small_batches, "metadata.max.idle.ms", "1000"),
        ];
        self.client(client_id, &conditional)
    }

    /// The settings that every client has, and those of `own` that apply.
    fn client(&self, client_id: &str, own: &[(bool, &'static str, &str)]) -> Settings {
        let timeout = &millis(REQUEST_TIMEOUT);
        let shared = [
            (true, "client.id", client_id),
            (true, "request.timeout.ms", timeout),
            (true, "socket.connection.setup.timeout.ms", timeout),
            (true, "default.api.timeout.ms", &millis(API_TIMEOUT)),
            (true, "metadata.max.age.ms", "3000"),
            (self.moving_brokers, "bootstrap.servers", World::ANY_BROKER),
        ];
        let chosen = shared.iter().chain(own).filter(|(applies, ..)| *applies);
        chosen
            .map(|&(_, key, value)| (key, value.to_owned()))
            .collect()
    }
}

type Settings = Vec<(&'static str, String)>;

fn millis(time: Duration) -> String {
    time.as_millis().to_string()
}
