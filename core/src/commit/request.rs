//! OffsetCommit on the wire.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_response::OffsetFetchResponsePartition;
use kafka_protocol::messages::{GroupId, OffsetCommitRequest};

use super::{Checkpoint, Entry, Origin};
use crate::group::Identity;
use crate::topic::by_topic;
use crate::wire::{self, Api, Request, Versions};
use crate::{Error, LeaderEpoch, Position, Result, TopicId, TopicPartition};

/// The last version that names topics. Later ones need their ids.
pub(crate) const LAST_VERSION_BY_NAME: i16 = 9;

/// A broker closes the connection on a longer string, which would fail every partition beside it.
const LONGEST_METADATA: usize = i16::MAX as usize;

impl Checkpoint {
    /// A stored commit. An [`Origin`] is ours, and not passed on as the application's metadata.
    pub(crate) fn from_wire(answer: &OffsetFetchResponsePartition) -> (Self, Option<Origin>) {
        let position = Position::before(answer.committed_offset)
            .with_leader_epoch(LeaderEpoch::new(answer.committed_leader_epoch));
        let metadata = answer.metadata.as_deref().unwrap_or_default();
        let origin = Origin::parse(metadata);
        (Self::new(position, origin.map_or(metadata, |_| "")), origin)
    }

    pub(crate) fn check_length(&self, partition: &TopicPartition) -> Result<()> {
        if self.metadata.len() <= LONGEST_METADATA {
            return Ok(());
        }
        let error = ResponseError::OffsetMetadataTooLarge;
        Err(Error::refused(Api::OffsetCommit, partition, error))
    }

    pub(crate) fn to_wire(&self, partition: i32) -> OffsetCommitRequestPartition {
        OffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(self.position.offset().get())
            .with_committed_leader_epoch(LeaderEpoch::to_wire(self.position.leader_epoch()))
            .with_committed_metadata(Some(wire::text(&self.metadata)))
    }
}

/// The request, and the partitions whose metadata it fills with their [`Origin`] in `cluster`.
pub(super) fn encode(
    group: &str,
    cluster: Option<&str>,
    identity: Option<&Identity>,
    entries: &BTreeMap<&TopicPartition, &Entry>,
    versions: &Versions,
) -> Result<(Request, BTreeSet<TopicPartition>)> {
    let has_ids = entries.values().all(|entry| entry.topic_id.is_some());
    let limit = if has_ids {
        i16::MAX
    } else {
        LAST_VERSION_BY_NAME
    };
    let by_name = versions.pick(Api::OffsetCommit, limit)? <= LAST_VERSION_BY_NAME;
    let origin = |entry: &Entry| {
        let has_room = entry.checkpoint.metadata.is_empty();
        Some(Origin::new(
            cluster.filter(|_| by_name && has_room)?,
            entry.topic_id?,
        ))
    };

    let numbered = entries
        .iter()
        .map(|(&at, &entry)| (at, (at.partition, entry)));
    let topics = by_topic(numbered).into_iter().map(|(topic, entries)| {
        let partitions = entries.iter().map(|&(index, entry)| {
            let partition = entry.checkpoint.to_wire(index);
            match origin(entry) {
                Some(origin) => partition.with_committed_metadata(Some(origin.to_string().into())),
                None => partition,
            }
        });
        OffsetCommitRequestTopic::default()
            .with_name(topic.to_wire())
            .with_topic_id(TopicId::to_wire(entries[0].1.topic_id))
            .with_partitions(partitions.collect())
    });
    let mut request = OffsetCommitRequest::default()
        .with_group_id(GroupId(wire::text(group)))
        .with_topics(topics.collect());
    if let Some(identity) = identity {
        request.generation_id_or_member_epoch = identity.generation;
        request.member_id = wire::text(&identity.member_id);
        request.group_instance_id = identity.instance_id.as_deref().map(wire::text);
    }
    let request = versions.request_up_to(Api::OffsetCommit, limit, |_| request)?;
    let marked = entries.iter().filter(|(_, entry)| origin(entry).is_some());
    Ok((request, marked.map(|(&at, _)| at.clone()).collect()))
}
