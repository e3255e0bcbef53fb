//! Reading and setting a group's offsets from outside the group.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use kafka_protocol::messages::{
    GroupId, OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse,
};

use super::call::{Call, Recipient, Setback, Step, decode};
use super::groups::refusal;
use super::results::conclude;
use crate::client::Value;
use crate::cluster::Metadata;
use crate::commit::LAST_VERSION_BY_NAME;
use crate::topic::by_topic;
use crate::wire::{self, Api, Reply, Request, Versions};
use crate::{Checkpoint, Error, Position, Result, Topic, TopicPartition};

pub(crate) struct ReadOffsets {
    group: String,
    found: Option<BTreeMap<TopicPartition, Result<Checkpoint>>>,
}

impl ReadOffsets {
    pub(crate) fn new(group: String) -> Self {
        Self { group, found: None }
    }
}

impl Call for ReadOffsets {
    fn operation(&self) -> &'static str {
        "reading the group's offsets"
    }

    fn recipients(&mut self, _: &Metadata) -> Vec<Recipient> {
        let coordinator = || Recipient::Coordinator(self.group.clone());
        Vec::from_iter(self.found.is_none().then(coordinator))
    }

    fn request(&mut self, _: &Recipient, versions: &Versions) -> Result<Request> {
        versions.request(Api::OffsetFetch, |_| {
            OffsetFetchRequest::default()
                .with_group_id(GroupId(wire::text(&self.group)))
                .with_topics(None)
        })
    }

    fn read(&mut self, _: &Recipient, reply: Reply) -> Step {
        let response: OffsetFetchResponse = decode(reply)?;
        Setback::check(response.error_code, |error| {
            refusal(Api::OffsetFetch, &self.group, error, None)
        })?;
        let mut found = BTreeMap::new();
        for topic in response.topics {
            let name = Topic::from_wire(&topic.name);
            for answer in topic.partitions {
                let partition = TopicPartition::new(&name, answer.partition_index);
                let result = match ResponseError::try_from_code(answer.error_code) {
                    Some(error) => Err(Error::refused(Api::OffsetFetch, &partition, error)),
                    None if answer.committed_offset < 0 => continue,
                    None => Ok(Checkpoint::from_wire(&answer).0),
                };
                found.insert(partition, result);
            }
        }
        self.found = Some(found);
        Ok(())
    }

    fn finish(self: Box<Self>, cause: Option<Error>) -> Result<Value> {
        conclude(self.found.unwrap_or_default(), BTreeSet::new(), cause)
    }
}

pub(crate) struct SetOffsets {
    group: String,
    open: BTreeMap<TopicPartition, Checkpoint>,
    done: BTreeMap<TopicPartition, Result<()>>,
}

impl SetOffsets {
    pub(crate) fn new(group: String, mut open: BTreeMap<TopicPartition, Checkpoint>) -> Self {
        let mut done = BTreeMap::new();
        open.retain(|partition, checkpoint| {
            let illegal = |error| done.insert(partition.clone(), Err(error));
            check(partition, checkpoint.position)
                .and_then(|()| checkpoint.check_length(partition))
                .map_err(illegal)
                .is_ok()
        });
        Self { group, open, done }
    }
}

impl Call for SetOffsets {
    fn operation(&self) -> &'static str {
        "setting the group's offsets"
    }

    fn recipients(&mut self, _: &Metadata) -> Vec<Recipient> {
        let coordinator = || Recipient::Coordinator(self.group.clone());
        Vec::from_iter((!self.open.is_empty()).then(coordinator))
    }

    fn request(&mut self, _: &Recipient, versions: &Versions) -> Result<Request> {
        let partitions = (self.open.iter()).map(|(at, it)| (at, it.to_wire(at.partition)));
        let topics = by_topic(partitions).into_iter().map(|(topic, partitions)| {
            OffsetCommitRequestTopic::default()
                .with_name(topic.to_wire())
                .with_partitions(partitions)
        });
        versions.request_up_to(Api::OffsetCommit, LAST_VERSION_BY_NAME, |_| {
            OffsetCommitRequest::default()
                .with_group_id(GroupId(wire::text(&self.group)))
                .with_topics(topics.collect())
        })
    }

    fn read(&mut self, _: &Recipient, reply: Reply) -> Step {
        use ResponseError as E;
        let mut setback = None;
        for topic in decode::<OffsetCommitResponse>(reply)?.topics {
            let name = Topic::from_wire(&topic.name);
            for answer in topic.partitions {
                let partition = TopicPartition::new(&name, answer.partition_index);
                let refused = |it, why| Error::refused_with(Api::OffsetCommit, &partition, it, why);
                let result = match E::try_from_code(answer.error_code) {
                    None => Ok(()),
                    Some(error @ (E::UnknownMemberId | E::RebalanceInProgress)) => Err(refused(
                        error,
                        Some("the group has members; stop them first"),
                    )),
                    Some(error) if error.is_retriable() && error != E::UnknownTopicOrPartition => {
                        setback = Some(error);
                        continue;
                    }
                    Some(error) => Err(refused(error, None)),
                };
                if self.open.remove(&partition).is_some() {
                    self.done.insert(partition, result);
                }
            }
        }
        Setback::unless(self.open.is_empty(), setback)
    }

    fn finish(self: Box<Self>, cause: Option<Error>) -> Result<Value> {
        conclude(self.done, self.open.into_keys(), cause)
    }
}

/// A coordinator stores a negative offset, which then reads as no commit at all.
fn check(partition: &TopicPartition, position: Position) -> Result<()> {
    partition.topic.check_name()?;
    if position.offset().get() < 0 {
        let problem = format!("the offset {position} for {partition} is negative");
        return Err(Error::Misuse(problem));
    }
    Ok(())
}
