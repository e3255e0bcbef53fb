//! A fetch session (KIP-227): the broker remembers a lane's partitions, and we send only changes.

use std::collections::BTreeMap;

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};

use super::LogEnds;
use super::cursor::Cursor;
use crate::config::FetchSettings;
use crate::topic::by_topic;
use crate::{LeaderEpoch, Position, TopicId, TopicPartition};

/// The first version in which a broker checks the epoch of our position.
const FIRST_VERSION_WITH_DIVERGENCE: i16 = 12;

const NO_SESSION: i32 = 0;
/// Opens a session, and closes the one that the request names.
const OPENING_EPOCH: i32 = 0;
const CLOSING_EPOCH: i32 = -1;

/// Names a session on one broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SessionId(i32);

impl SessionId {
    pub(super) fn closing_request(self) -> FetchRequest {
        FetchRequest::default()
            .with_session_id(self.0)
            .with_session_epoch(CLOSING_EPOCH)
    }
}

/// What is asked of one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Ask {
    topic_id: Option<TopicId>,
    position: Position,
    leader_epoch: Option<LeaderEpoch>,
    max_bytes: i32,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Session {
    id: i32,
    epoch: i32,
    by_id: bool,
    known: BTreeMap<TopicPartition, Known>,
}

#[derive(Clone, Debug)]
struct Known {
    ask: Ask,
    /// The broker leaves a partition out of a response while these stay the same.
    ends: Option<LogEnds>,
}

impl Session {
    pub(super) fn id(&self) -> Option<SessionId> {
        (self.id != NO_SESSION).then_some(SessionId(self.id))
    }

    /// The request that makes the session hold exactly `asks`, which come in order of priority.
    pub(super) fn request(
        &mut self,
        asks: Vec<(TopicPartition, Ask)>,
        by_id: bool,
    ) -> FetchRequest {
        let renamed = |(partition, ask): &(TopicPartition, Ask)| {
            self.known
                .get(partition)
                .is_some_and(|known| known.ask.topic_id != ask.topic_id)
        };
        if self.by_id != by_id || asks.iter().any(renamed) {
            self.restart();
        }
        self.by_id = by_id;
        if self.epoch == OPENING_EPOCH {
            self.known.clear();
        }

        let mut dropped = std::mem::take(&mut self.known);
        let mut changed = Vec::new();
        for (partition, ask) in asks {
            let before = dropped.remove(&partition);
            if before.as_ref().is_none_or(|before| before.ask != ask) {
                changed.push((partition.clone(), ask));
            }
            let ends = before.and_then(|before| before.ends);
            self.known.insert(partition, Known { ask, ends });
        }

        let changed = changed.iter().map(|(at, ask)| (at, (at.partition, ask)));
        let topics = by_topic(changed).into_iter().map(|(topic, asks)| {
            FetchTopic::default()
                .with_topic(topic.to_wire())
                .with_topic_id(TopicId::to_wire(asks[0].1.topic_id))
                .with_partitions(
                    asks.into_iter()
                        .map(|(index, ask)| ask.to_wire(index))
                        .collect(),
                )
        });
        let dropped = dropped
            .iter()
            .map(|(at, known)| (at, (at.partition, known.ask.topic_id)));
        let forgotten = by_topic(dropped).into_iter().map(|(topic, partitions)| {
            ForgottenTopic::default()
                .with_topic(topic.to_wire())
                .with_topic_id(TopicId::to_wire(partitions[0].1))
                .with_partitions(partitions.into_iter().map(|(index, _)| index).collect())
        });
        FetchRequest::default()
            .with_session_id(self.id)
            .with_session_epoch(self.epoch)
            .with_topics(topics.collect())
            .with_forgotten_topics_data(forgotten.collect())
    }

    /// Takes the session id of a response with no error.
    pub(super) fn advance(&mut self, id: i32) {
        if id == NO_SESSION {
            // The broker has no room for a session. After an incremental request it may instead be
            // throttling us, so the id stays, for the next request to close.
            if self.epoch == OPENING_EPOCH {
                self.id = NO_SESSION;
            }
            return self.restart();
        }
        self.id = id;
        self.epoch = self.epoch.checked_add(1).unwrap_or(1);
    }

    /// Makes the next request a full one.
    pub(super) fn restart(&mut self) {
        self.epoch = OPENING_EPOCH;
    }

    pub(super) fn note_ends(&mut self, partition: &TopicPartition, ends: Option<LogEnds>) {
        if let Some(known) = self.known.get_mut(partition) {
            known.ends = ends;
        }
    }

    pub(super) fn holds(&self, partition: &TopicPartition) -> bool {
        self.known.contains_key(partition)
    }

    /// The partitions of the last request, each with what was last heard of its log.
    pub(super) fn partitions(&self) -> impl Iterator<Item = (&TopicPartition, Option<LogEnds>)> {
        self.known
            .iter()
            .map(|(partition, known)| (partition, known.ends))
    }
}

impl Ask {
    pub(super) fn new(
        cursor: &Cursor,
        settings: &FetchSettings,
        version: i16,
        max_bytes: i32,
    ) -> Self {
        let epoch = cursor.epoch_to_check(settings);
        let epoch = epoch.filter(|_| version >= FIRST_VERSION_WITH_DIVERGENCE);
        Self {
            topic_id: cursor.route.topic_id,
            position: cursor.position.with_leader_epoch(epoch),
            leader_epoch: cursor.route.leader.epoch,
            max_bytes,
        }
    }

    fn to_wire(self, index: i32) -> FetchPartition {
        FetchPartition::default()
            .with_partition(index)
            .with_current_leader_epoch(LeaderEpoch::to_wire(self.leader_epoch))
            .with_fetch_offset(self.position.offset().get())
            .with_last_fetched_epoch(LeaderEpoch::to_wire(self.position.leader_epoch()))
            .with_partition_max_bytes(self.max_bytes)
    }
}
