//! The requests that Klamm sends, and their versions.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

use bytes::BytesMut;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Encodable;

use super::Request;
use crate::{Error, Result};

/// A kind of request, by Kafka's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names are Kafka's own")]
pub enum Api {
    ApiVersions,
    ConsumerGroupDescribe,
    ConsumerGroupHeartbeat,
    CreatePartitions,
    CreateTopics,
    DeleteTopics,
    DescribeGroups,
    Fetch,
    FindCoordinator,
    Heartbeat,
    InitProducerId,
    JoinGroup,
    LeaveGroup,
    ListGroups,
    ListOffsets,
    Metadata,
    OffsetCommit,
    OffsetFetch,
    OffsetForLeaderEpoch,
    Produce,
    SaslAuthenticate,
    SaslHandshake,
    SyncGroup,
}

impl Api {
    /// The API key on the wire.
    pub const fn key(self) -> i16 {
        self.spec().0 as i16
    }

    /// The versions that Klamm speaks.
    pub fn versions(self) -> RangeInclusive<i16> {
        self.spec().1
    }

    pub(crate) fn wire_key(self) -> ApiKey {
        self.spec().0
    }

    /// Whether the response opens with its throttle time, in every version that we speak.
    pub(crate) fn opens_with_throttle(self) -> bool {
        !matches!(
            self,
            Self::ApiVersions | Self::Produce | Self::SaslAuthenticate | Self::SaslHandshake
        )
    }

    const fn spec(self) -> (ApiKey, RangeInclusive<i16>) {
        match self {
            // Event Hubs has reset connections on v4, which adds nothing that we use.
            Self::ApiVersions => (ApiKey::ApiVersions, 0..=3),
            Self::ConsumerGroupDescribe => (ApiKey::ConsumerGroupDescribe, 0..=1),
            Self::ConsumerGroupHeartbeat => (ApiKey::ConsumerGroupHeartbeat, 0..=1),
            Self::CreatePartitions => (ApiKey::CreatePartitions, 0..=3),
            Self::CreateTopics => (ApiKey::CreateTopics, 2..=7),
            Self::DeleteTopics => (ApiKey::DeleteTopics, 1..=6),
            Self::DescribeGroups => (ApiKey::DescribeGroups, 1..=6),
            Self::Fetch => (ApiKey::Fetch, 4..=17),
            // Later versions of this and of OffsetFetch batch groups, and we have one.
            Self::FindCoordinator => (ApiKey::FindCoordinator, 1..=3),
            Self::Heartbeat => (ApiKey::Heartbeat, 1..=4),
            Self::InitProducerId => (ApiKey::InitProducerId, 0..=5),
            Self::JoinGroup => (ApiKey::JoinGroup, 2..=9),
            Self::LeaveGroup => (ApiKey::LeaveGroup, 1..=5),
            Self::ListGroups => (ApiKey::ListGroups, 1..=5),
            Self::ListOffsets => (ApiKey::ListOffsets, 2..=9),
            Self::Metadata => (ApiKey::Metadata, 4..=13),
            Self::OffsetCommit => (ApiKey::OffsetCommit, 3..=10),
            Self::OffsetFetch => (ApiKey::OffsetFetch, 3..=7),
            Self::OffsetForLeaderEpoch => (ApiKey::OffsetForLeaderEpoch, 3..=4),
            // v13 needs topic ids, which Event Hubs offers it without.
            Self::Produce => (ApiKey::Produce, 3..=12),
            Self::SaslAuthenticate => (ApiKey::SaslAuthenticate, 0..=2),
            // After v0, a login's messages go without a request round them.
            Self::SaslHandshake => (ApiKey::SaslHandshake, 1..=1),
            Self::SyncGroup => (ApiKey::SyncGroup, 1..=5),
        }
    }
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// The versions that one broker speaks, by API key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Versions(BTreeMap<i16, RangeInclusive<i16>>);

impl FromIterator<(i16, RangeInclusive<i16>)> for Versions {
    fn from_iter<I: IntoIterator<Item = (i16, RangeInclusive<i16>)>>(ranges: I) -> Self {
        Self(ranges.into_iter().collect())
    }
}

impl Versions {
    /// Encodes what `build` makes for the newest version that both sides speak.
    ///
    /// A message is built only once its version is known, because a field that the version lacks
    /// is sometimes refused and sometimes dropped in silence.
    pub(crate) fn request<M: Encodable>(
        &self,
        api: Api,
        build: impl FnOnce(i16) -> M,
    ) -> Result<Request> {
        self.request_up_to(api, i16::MAX, build)
    }

    /// As [`Self::request`], for when versions above `limit` need something that we lack.
    pub(crate) fn request_up_to<M: Encodable>(
        &self,
        api: Api,
        limit: i16,
        build: impl FnOnce(i16) -> M,
    ) -> Result<Request> {
        let version = self.pick(api, limit)?;
        let message = build(version);
        let mut body = BytesMut::with_capacity(message.compute_size(version).unwrap_or(0));
        message
            .encode(&mut body, version)
            .map_err(|error| Error::Unsupported {
                feature: format!("these settings in {api} v{version} ({error})"),
            })?;
        Ok(Request::new(api, version, body.freeze()))
    }

    pub(crate) fn pick(&self, api: Api, limit: i16) -> Result<i16> {
        let ours = api.versions();
        let newest = (*ours.end()).min(limit);
        self.0
            .get(&api.key())
            .map(|theirs| (theirs, newest.min(*theirs.end())))
            .filter(|(theirs, version)| theirs.contains(version) && ours.contains(version))
            .map(|(_, version)| version)
            .ok_or_else(|| Error::Unsupported {
                feature: format!("{api} v{} to v{newest}", ours.start()),
            })
    }
}
