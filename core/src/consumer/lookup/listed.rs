//! ListOffsets.

use std::collections::VecDeque;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use tracing::warn;

use super::{Found, Key, LookupEvent, Question, Verdict};
use crate::cluster::Metadata;
use crate::topic::by_topic;
use crate::wire::{Api, EARLIEST, LATEST, NOT_A_REPLICA, Request, Versions};
use crate::{Error, LeaderEpoch, Position, Result, Topic, TopicPartition};

pub(super) fn request(
    read_committed: bool,
    keys: &[Key],
    versions: &Versions,
    metadata: &Metadata,
) -> Result<Request> {
    let partitions = keys.iter().map(|key| {
        let epoch = metadata
            .leader(&key.partition)
            .and_then(|leader| leader.epoch);
        let ask = ListOffsetsPartition::default()
            .with_partition_index(key.partition.partition)
            .with_current_leader_epoch(LeaderEpoch::to_wire(epoch))
            .with_timestamp(match key.question {
                // Negative times have other meanings.
                Question::Time(millis) | Question::TimeOr(millis, _) => millis.max(0),
                Question::Latest | Question::EndBefore(_) => LATEST,
                Question::Earliest | Question::Committed => EARLIEST,
            });
        (&key.partition, ask)
    });
    let topics = by_topic(partitions).into_iter().map(|(topic, partitions)| {
        ListOffsetsTopic::default()
            .with_name(topic.to_wire())
            .with_partitions(partitions)
    });
    versions.request(Api::ListOffsets, |_| {
        ListOffsetsRequest::default()
            .with_replica_id(NOT_A_REPLICA.into())
            .with_isolation_level(read_committed.into())
            .with_topics(topics.collect())
    })
}

/// `failing` is the unexpected error of the last response, which has had its warning.
pub(super) fn read(
    response: ListOffsetsResponse,
    failing: &mut Option<ResponseError>,
    events: &mut VecDeque<LookupEvent>,
) -> Vec<Verdict> {
    let mut warned = failing.take();
    let mut verdicts = Vec::new();
    for topic in response.topics {
        let name = Topic::from_wire(&topic.name);
        for answer in topic.partitions {
            let partition = TopicPartition::new(&name, answer.partition_index);
            let verdict = match ResponseError::try_from_code(answer.error_code) {
                // The epoch that comes with it is not that of the record behind the position.
                None => Ok((answer.offset >= 0).then(|| Found {
                    position: Position::before(answer.offset),
                    timestamp: answer.timestamp,
                    metadata: String::new(),
                    origin: None,
                })),
                Some(ResponseError::UnsupportedForMessageFormat) => Ok(None),
                Some(error @ ResponseError::TopicAuthorizationFailed) => {
                    Err(Error::refused(Api::ListOffsets, &partition, error))
                }
                Some(error) => {
                    if !error.is_retriable() {
                        *failing = Some(error);
                        if warned.replace(error).is_none() {
                            warn!(%partition, %error, "ListOffsets failed in the broker; retrying");
                        }
                    }
                    events.push_back(LookupEvent::StaleMetadata);
                    continue;
                }
            };
            verdicts.push((partition, verdict));
        }
    }
    verdicts
}
