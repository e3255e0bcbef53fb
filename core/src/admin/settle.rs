//! Waiting until the brokers have taken up what the controller has decided.
//!
//! The controller answers once a change is in its log. Each broker learns of it later, and then
//! takes a while more to open the partitions that it leads. So each is asked for its metadata, and
//! then for an offset in those partitions.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use super::call::{Setback, Step, decode};
use super::describe::{self, PartitionDescription, TopicDescription};
use crate::cluster::Metadata;
use crate::wire::{Api, BrokerId, LATEST, NOT_A_REPLICA, Reply, Request, Versions};
use crate::{Error, Result, Topic, TopicId};

/// What every broker must come to say of a topic.
#[derive(Clone, Copy)]
pub(super) enum Goal {
    Created {
        id: Option<TopicId>,
        /// With any other number of partitions, somebody else has created it.
        only_with: Option<i32>,
    },
    Deleted(Option<TopicId>),
    Grown {
        from: usize,
        to: usize,
    },
}

#[derive(Default)]
pub(super) struct Settling {
    goals: BTreeMap<Topic, Goal>,
    /// Topics that no broker has been asked about yet.
    fresh: Vec<Topic>,
    behind: BTreeMap<BrokerId, Backlog>,
    /// Topics that turned out to be somebody else's.
    foreign: BTreeSet<Topic>,
}

/// What one broker has yet to show.
#[derive(Default)]
struct Backlog {
    unseen: BTreeSet<Topic>,
    /// The new partitions that it leads.
    unopened: BTreeMap<Topic, Vec<i32>>,
}

impl Backlog {
    fn is_empty(&self) -> bool {
        self.unseen.is_empty() && self.unopened.is_empty()
    }
}

impl Settling {
    pub(super) fn expect(&mut self, topic: &Topic, goal: Goal) {
        self.goals.insert(topic.clone(), goal);
        self.fresh.push(topic.clone());
    }

    /// A broker that is down catches up before it serves again.
    pub(super) fn excuse(&mut self, broker: BrokerId) {
        self.behind.remove(&broker);
    }

    /// The brokers that are still to be asked.
    pub(super) fn brokers(&mut self, metadata: &Metadata) -> impl Iterator<Item = BrokerId> {
        for topic in self.fresh.drain(..) {
            for (broker, _) in metadata.brokers() {
                let backlog = self.behind.entry(broker).or_default();
                backlog.unseen.insert(topic.clone());
            }
        }
        self.behind
            .retain(|&broker, backlog| !backlog.is_empty() && metadata.address(broker).is_some());
        self.behind.keys().copied()
    }

    pub(super) fn request(&mut self, broker: BrokerId, versions: &Versions) -> Result<Request> {
        let backlog = self.behind.entry(broker).or_default();
        if backlog.unopened.is_empty() {
            return describe::request(Some(&backlog.unseen), versions);
        }
        let topics = backlog.unopened.iter().map(|(topic, partitions)| {
            let partitions = partitions.iter().map(|&index| {
                ListOffsetsPartition::default()
                    .with_partition_index(index)
                    .with_timestamp(LATEST)
            });
            ListOffsetsTopic::default()
                .with_name(topic.to_wire())
                .with_partitions(partitions.collect())
        });
        versions.request(Api::ListOffsets, |_| {
            ListOffsetsRequest::default()
                .with_replica_id(NOT_A_REPLICA.into())
                .with_topics(topics.collect())
        })
    }

    pub(super) fn read(&mut self, broker: BrokerId, reply: Reply) -> Step {
        let Some(backlog) = self.behind.get_mut(&broker) else {
            return Ok(());
        };
        if matches!(reply, Reply::Response { api, .. } if api == Api::ListOffsets) {
            for answer in decode::<ListOffsetsResponse>(reply)?.topics {
                let codes = answer.partitions.iter().map(|it| it.error_code);
                let mut errors = codes.filter_map(ResponseError::try_from_code);
                if !errors.any(|error| error.is_retriable()) {
                    backlog.unopened.remove(answer.name.as_str());
                }
            }
            // The leader may have moved, so these start again from the metadata.
            let unopened = std::mem::take(&mut backlog.unopened);
            backlog.unseen.extend(unopened.into_keys());
        } else {
            for (topic, seen) in describe::read(reply)? {
                let Some(goal) = self.goals.get(&topic) else {
                    continue;
                };
                if goal.is_foreign(&seen) {
                    self.foreign.insert(topic.clone());
                }
                if let Some(new) = goal.new_partitions(&seen)
                    && backlog.unseen.remove(&topic)
                {
                    let led = new.iter().filter(|it| it.leader == Some(broker));
                    let led: Vec<_> = led.map(|it| it.partition).collect();
                    (backlog.unopened).extend((!led.is_empty()).then_some((topic, led)));
                }
            }
        }
        if backlog.unopened.is_empty() && !backlog.unseen.is_empty() {
            let reason = format!("broker {broker} lags behind, or a partition has no leader");
            return Err(Setback::Retry(reason));
        }
        Ok(())
    }

    /// `cause` fails the topics that some broker has yet to show.
    pub(super) fn results(
        &self,
        cause: Option<&Error>,
    ) -> impl Iterator<Item = (Topic, Result<()>)> {
        self.goals.keys().cloned().map(move |topic| {
            let lacks =
                |it: &Backlog| it.unseen.contains(&topic) || it.unopened.contains_key(&topic);
            let is_behind = self.behind.values().any(lacks) || self.fresh.contains(&topic);
            let result = match cause.filter(|_| is_behind) {
                _ if self.foreign.contains(&topic) => Err(Error::TopicExists {
                    topic: topic.clone(),
                }),
                Some(cause) => Err(Error::Unsettled {
                    topic: topic.clone(),
                    cause: cause.clone().into(),
                }),
                None => Ok(()),
            };
            (topic, result)
        })
    }
}

impl Goal {
    /// The partitions that the change has added, once `seen` shows it and each has a leader.
    fn new_partitions(self, seen: &Result<TopicDescription>) -> Option<&[PartitionDescription]> {
        let differ = |a: Option<TopicId>, b| a.zip(b).is_some_and(|(a, b)| a != b);
        let new: &[_] = match (self, seen) {
            (Self::Deleted(_), Err(Error::UnknownTopic { .. })) => &[],
            // We may not see the topic, so there is nothing to wait for.
            (_, Err(error)) if !error.is_retriable() => &[],
            (Self::Deleted(id), Ok(topic)) if differ(id, topic.id) => &[],
            (Self::Created { id, .. }, Ok(topic)) if !differ(id, topic.id) => {
                Some(&topic.partitions).filter(|all| !all.is_empty())?
            }
            (Self::Grown { from, to }, Ok(topic)) => topic.partitions.get(from.min(to)..to)?,
            _ => return None,
        };
        new.iter().all(|it| it.leader.is_some()).then_some(new)
    }

    fn is_foreign(self, seen: &Result<TopicDescription>) -> bool {
        let (Self::Created { only_with, .. }, Ok(topic)) = (self, seen) else {
            return false;
        };
        let wanted = only_with.and_then(|count| usize::try_from(count).ok());
        wanted.is_some_and(|count| count != topic.partitions.len())
    }
}
