//! Where a partition starts: its commit, a seek, or `auto.offset.reset`.

use std::collections::BTreeMap;

use super::buffer::Reader;
use super::event::GapCause;
use super::lookup::{Asker, Found, Lookups, Purpose, Question};
use crate::cluster::Metadata;
use crate::config::Reset;
use crate::{ConsumerConfig, Error, Position, Topic, TopicId, TopicPartition};

/// Where to go on reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Seek {
    /// The first record that the log still has.
    Beginning,
    /// The next record to be written.
    End,
    /// This position.
    To(Position),
    /// The first record at or after this time, in milliseconds since 1970, or else the end.
    Time(i64),
}

impl From<Position> for Seek {
    fn from(position: Position) -> Self {
        Self::To(position)
    }
}

pub(super) struct Starts {
    policy: Reset,
    has_group: bool,
    /// How many partitions each topic had when we first looked for it.
    first_seen: BTreeMap<Topic, (Option<TopicId>, i32)>,
    /// The last refresh listed every topic, so one that it lacked is new.
    saw_all: bool,
    /// Where the policy put partitions that have no commit. Asking again after a rebalance would
    /// skip what was written in between.
    resolved: BTreeMap<TopicPartition, Position>,
    /// Those of them that are new. Until they are committed, a crash would lose their start.
    pub(super) just_resolved: Vec<TopicPartition>,
}

/// The parts of the consumer that a start acts on.
pub(super) struct Scene<'a> {
    pub(super) reader: &'a mut Reader,
    pub(super) lookups: &'a mut Lookups,
    pub(super) unix_millis: i64,
}

impl Starts {
    pub(super) fn new(config: &ConsumerConfig) -> Self {
        Self {
            policy: config.delivery.reset,
            has_group: config.group.id.is_some(),
            first_seen: BTreeMap::new(),
            saw_all: false,
            resolved: BTreeMap::new(),
            just_resolved: Vec::new(),
        }
    }

    pub(super) fn handle_metadata(&mut self, metadata: &Metadata) {
        for topic in metadata.missing() {
            self.first_seen.entry(topic.clone()).or_insert((None, 0));
        }
        let saw_all = std::mem::replace(&mut self.saw_all, metadata.lists_all());
        for (topic, info) in metadata.topics() {
            let count = if saw_all && self.saw_all {
                0
            } else {
                info.partition_count()
            };
            let shape = (info.id, count);
            let first = self.first_seen.entry(topic.clone()).or_insert(shape);
            if first.0.is_some() && first.0 != info.id {
                // All of a recreated topic is newer than this consumer.
                *first = (info.id, 0);
                self.resolved
                    .retain(|partition, _| partition.topic != *topic);
            }
        }
    }

    /// Forgets topics that are no longer read.
    pub(super) fn retain(&mut self, is_read: impl Fn(&Topic) -> bool) {
        self.saw_all &= self.first_seen.keys().all(&is_read);
        self.first_seen.retain(|topic, _| is_read(topic));
        self.resolved
            .retain(|partition, _| is_read(&partition.topic));
    }

    pub(super) fn assigned(&self, scene: &mut Scene<'_>, partition: &TopicPartition) {
        let asker = Asker::Partition(Purpose::Assignment);
        if self.has_group {
            scene.lookups.ask(partition, asker, Question::Committed);
        } else {
            self.apply_policy(scene, partition, Purpose::Assignment);
        }
    }

    pub(super) fn seek(&self, scene: &mut Scene<'_>, partition: &TopicPartition, to: Seek) {
        scene.reader.restart(partition);
        scene.lookups.cancel_for(partition);
        let question = match to {
            Seek::To(position) => return scene.reader.start(partition, position),
            Seek::Beginning => Question::Earliest,
            Seek::End => Question::Latest,
            Seek::Time(millis) => Question::EndBefore(millis),
        };
        scene
            .lookups
            .ask(partition, Asker::Partition(Purpose::Seek), question);
    }

    pub(super) fn out_of_range(
        &self,
        scene: &mut Scene<'_>,
        partition: &TopicPartition,
        at: Position,
    ) {
        self.apply_policy(
            scene,
            partition,
            Purpose::Reset(at.offset(), GapCause::OutOfRange),
        );
    }

    pub(super) fn truncated(
        &self,
        scene: &mut Scene<'_>,
        partition: &TopicPartition,
        at: Position,
        end: Position,
    ) {
        match self.policy {
            Reset::None => self.out_of_range(scene, partition, at),
            _ => scene.reader.jump(partition, at, end, GapCause::Truncated),
        }
    }

    pub(super) fn recreated(
        &self,
        scene: &mut Scene<'_>,
        partition: &TopicPartition,
        at: Option<Position>,
    ) {
        match (at, scene.lookups.cancel_for(partition)) {
            (Some(at), _) => {
                let purpose = Purpose::Reset(at.offset(), GapCause::TopicRecreated);
                self.apply_policy(scene, partition, purpose);
            }
            // A seek, or the gap of an earlier recreation, is still owed: of the new topic.
            (None, Some(key)) if key.asker != Asker::Partition(Purpose::Assignment) => {
                let question = match key.question {
                    Question::TimeOr(millis, _) => Question::EndBefore(millis),
                    other => other,
                };
                scene.lookups.ask(partition, key.asker, question);
            }
            (None, _) => self.assigned(scene, partition),
        }
    }

    pub(super) fn handle_answer(
        &mut self,
        scene: &mut Scene<'_>,
        partition: &TopicPartition,
        purpose: Purpose,
        question: Question,
        found: Option<Found>,
    ) {
        let position = match (question, found.map(|found| found.position)) {
            (Question::EndBefore(millis), Some(end)) => {
                let next = Question::TimeOr(millis, end.offset());
                return scene
                    .lookups
                    .ask(partition, Asker::Partition(purpose), next);
            }
            (_, Some(position)) => position,
            (Question::TimeOr(_, end), None) => Position::before(end.get()),
            (_, None) => {
                return match self.resolved.get(partition) {
                    Some(&start) => scene.reader.start(partition, start),
                    None => self.apply_policy(scene, partition, purpose),
                };
            }
        };
        match (purpose, question) {
            (Purpose::Reset(from, cause), _) => {
                return scene
                    .reader
                    .jump(partition, Position::before(from.get()), position, cause);
            }
            (_, Question::Committed) => scene.reader.table.note_stored(partition, position),
            (Purpose::Assignment, Question::Latest | Question::TimeOr(..)) => {
                self.resolved.insert(partition.clone(), position);
                self.just_resolved.push(partition.clone());
            }
            _ => {}
        }
        scene.reader.start(partition, position);
    }

    fn apply_policy(&self, scene: &mut Scene<'_>, partition: &TopicPartition, purpose: Purpose) {
        // Whatever is in a partition that appeared while we were reading was written since then.
        let is_new = match purpose {
            Purpose::Reset(_, cause) => cause == GapCause::TopicRecreated,
            _ => (self.first_seen.get(&partition.topic))
                .is_some_and(|&(_, count)| partition.partition >= count),
        };
        let question = match self.policy {
            Reset::None => {
                let partition = partition.clone();
                let error = match purpose {
                    Purpose::Reset(from, _) => Error::OutOfRange {
                        partition: partition.clone(),
                        position: Position::before(from.get()),
                    },
                    _ => Error::NoOffset {
                        partition: partition.clone(),
                    },
                };
                return scene.reader.table.stop(&partition, error);
            }
            Reset::Earliest => Question::Earliest,
            Reset::Latest if is_new => Question::Earliest,
            Reset::Latest => Question::Latest,
            Reset::ByDuration(age) => {
                let age = i64::try_from(age.as_millis()).unwrap_or(i64::MAX);
                Question::EndBefore(scene.unix_millis.saturating_sub(age))
            }
        };
        scene
            .lookups
            .ask(partition, Asker::Partition(purpose), question);
    }
}
