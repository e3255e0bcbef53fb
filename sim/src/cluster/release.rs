//! The requests that the brokers serve, and at which versions.

use std::ops::RangeInclusive;

use super::Api;

/// A Kafka release to imitate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Release {
    /// Kafka 3.3: no consumer group protocol and no leader hints.
    V3_3,
    /// Kafka 3.9: the consumer group protocol, without patterns.
    V3_9,
    /// Kafka 4.4.
    #[default]
    V4_4,
}

const ABSENT: i16 = -1;

/// Each request's oldest version, then its newest in each release.
const VERSIONS: [(Api, i16, [i16; 3]); 21] = [
    (Api::Produce, 3, [9, 11, 13]),
    (Api::Fetch, 4, [13, 17, 18]),
    (Api::ListOffsets, 1, [7, 9, 11]),
    (Api::Metadata, 0, [12, 12, 13]),
    (Api::OffsetCommit, 2, [8, 9, 10]),
    (Api::OffsetFetch, 1, [8, 9, 10]),
    (Api::FindCoordinator, 0, [4, 6, 6]),
    (Api::JoinGroup, 0, [9, 9, 9]),
    (Api::Heartbeat, 0, [4, 4, 4]),
    (Api::LeaveGroup, 0, [5, 5, 5]),
    (Api::SyncGroup, 0, [5, 5, 5]),
    (Api::DescribeGroups, 0, [5, 5, 6]),
    (Api::ListGroups, 0, [4, 5, 5]),
    (Api::ApiVersions, 0, [3, 4, 5]),
    (Api::CreateTopics, 2, [7, 7, 7]),
    (Api::DeleteTopics, 1, [6, 6, 6]),
    (Api::InitProducerId, 0, [4, 5, 5]),
    (Api::OffsetForLeaderEpoch, 2, [4, 4, 4]),
    (Api::CreatePartitions, 0, [3, 3, 3]),
    (Api::ConsumerGroupHeartbeat, 0, [ABSENT, 0, 1]),
    (Api::ConsumerGroupDescribe, 0, [ABSENT, 0, 1]),
];

impl Release {
    /// The requests that this release serves.
    pub(super) fn versions(self) -> impl Iterator<Item = (Api, RangeInclusive<i16>)> {
        VERSIONS
            .into_iter()
            .map(move |(api, oldest, newest)| (api, oldest..=newest[self as usize]))
            .filter(|(_, versions)| !versions.is_empty())
    }
}
