//! Services that speak Kafka's protocol, and where they differ from it.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::{Api, ClusterConfig, Release};

/// Whose brokers to imitate. The quirks come from these services' manuals and from reports of other
/// clients, and were not observed on the services themselves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Flavour {
    /// Apache Kafka.
    #[default]
    Kafka,
    /// Azure Event Hubs.
    ///
    /// - A connection that has been idle for 240 s falls silent.
    /// - A request of more than 1,046,528 bytes, or ApiVersions above v3, closes its connection.
    /// - Commit metadata may have 1,024 bytes.
    /// - A throttled fetch is empty, and does not say that it was throttled.
    /// - The only codec is gzip, and `acks=0` gets a reply.
    /// - It offers request versions that need topic ids, but its metadata has none.
    /// - The leader epochs in metadata are arbitrary, every commit is said to be from epoch 0, and
    ///   every epoch is said to have ended at offset 0.
    /// - There is no consumer group protocol.
    EventHubs,
    /// Redpanda, with the request versions of Kafka 3.3 whatever the release.
    ///
    /// - Aborted transactions are listed newest first.
    /// - The epoch that comes with a fetch's offset is ignored.
    /// - There is no consumer group protocol.
    Redpanda,
}

impl Flavour {
    pub(super) fn max_request_bytes(self) -> usize {
        match self {
            Self::EventHubs => 1_046_528,
            _ => 16 << 20,
        }
    }

    /// `offset.metadata.max.bytes`.
    pub(super) fn max_commit_metadata(self) -> usize {
        match self {
            Self::EventHubs => 1024,
            _ => 4096,
        }
    }

    /// How long a connection may be idle before a load balancer forgets it.
    pub(super) fn max_idle(self) -> Duration {
        match self {
            Self::EventHubs => Duration::from_secs(240),
            _ => Duration::MAX,
        }
    }
}

impl ClusterConfig {
    /// The requests that the brokers serve.
    pub(super) fn versions(&self) -> impl Iterator<Item = (Api, RangeInclusive<i16>)> + use<> {
        let (release, is_kafka) = match self.flavour {
            Flavour::Redpanda => (Release::V3_3, false),
            flavour => (self.release, flavour == Flavour::Kafka),
        };
        (release.versions()).filter(move |&(api, _)| is_kafka || api != Api::ConsumerGroupHeartbeat)
    }
}
