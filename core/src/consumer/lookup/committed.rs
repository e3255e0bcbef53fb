//! OffsetFetch.

use std::collections::VecDeque;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::offset_fetch_response::OffsetFetchResponsePartition;
use kafka_protocol::messages::{GroupId, OffsetFetchRequest, OffsetFetchResponse};

use super::{Found, Key, LookupEvent, Verdict};
use crate::topic::by_topic;
use crate::wire::{self, Api, Request, Versions};
use crate::{Checkpoint, Error, Result, Topic, TopicPartition};

const FIRST_VERSION_WITH_STABLE_OFFSETS: i16 = 7;

pub(super) fn request(group: &str, keys: &[Key], versions: &Versions) -> Result<Request> {
    let partitions = keys
        .iter()
        .map(|key| (&key.partition, key.partition.partition));
    let topics = by_topic(partitions).into_iter().map(|(topic, partitions)| {
        OffsetFetchRequestTopic::default()
            .with_name(topic.to_wire())
            .with_partition_indexes(partitions)
    });
    versions.request(Api::OffsetFetch, |version| {
        OffsetFetchRequest::default()
            .with_group_id(GroupId(wire::text(group)))
            .with_topics(Some(topics.collect()))
            // Otherwise an offset in a transaction that is about to commit would be missed.
            .with_require_stable(version >= FIRST_VERSION_WITH_STABLE_OFFSETS)
    })
}

pub(super) fn read(
    group: &str,
    asked: &[Key],
    response: OffsetFetchResponse,
    events: &mut VecDeque<LookupEvent>,
) -> Vec<Verdict> {
    match ResponseError::try_from_code(response.error_code) {
        None => {}
        Some(ResponseError::NotCoordinator | ResponseError::CoordinatorNotAvailable) => {
            events.push_back(LookupEvent::CoordinatorMoved);
            return Vec::new();
        }
        Some(error) if error.is_retriable() => return Vec::new(),
        Some(error) => {
            let error = Error::refused(Api::OffsetFetch, format_args!("group {group:?}"), error);
            return asked
                .iter()
                .map(|key| (key.partition.clone(), Err(error.clone())))
                .collect();
        }
    }

    let mut verdicts = Vec::new();
    for topic in response.topics {
        let name = Topic::from_wire(&topic.name);
        for answer in topic.partitions {
            let partition = TopicPartition::new(&name, answer.partition_index);
            let verdict = match ResponseError::try_from_code(answer.error_code) {
                Some(error) if error.is_retriable() => continue,
                Some(error) => Err(Error::refused(Api::OffsetFetch, &partition, error)),
                None => Ok((answer.committed_offset >= 0).then(|| found(&answer))),
            };
            verdicts.push((partition, verdict));
        }
    }
    verdicts
}

fn found(answer: &OffsetFetchResponsePartition) -> Found {
    let (Checkpoint { position, metadata }, origin) = Checkpoint::from_wire(answer);
    Found {
        position,
        timestamp: -1,
        metadata,
        origin,
    }
}
