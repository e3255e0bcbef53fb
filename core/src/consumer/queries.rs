//! The application's questions about offsets and partitions, until each is answered.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Tag;
use super::assignment::Assignment;
use super::lookup::{Asker, Found, Key, Lookups, Question};
use super::outbox::Outbox;
use crate::client::{OpId, Value};
use crate::cluster::{Cluster, Need, Refresh};
use crate::{Error, Time, Topic, TopicPartition};

pub(crate) type Answers = BTreeMap<(TopicPartition, Question), Option<Found>>;

pub(crate) enum Query {
    /// `shape` makes the caller's result from the answers.
    Offsets {
        open: BTreeSet<(TopicPartition, Question)>,
        answers: Answers,
        shape: fn(Answers) -> Value,
    },
    Position(TopicPartition),
    /// Answered from a refresh that was asked for after the call.
    Partitions(Topic, Refresh),
}

pub(super) struct Queries {
    timeout: Duration,
    /// Each with its deadline, which is set when the driver next tells the time.
    open: BTreeMap<OpId, (Query, Option<Time>)>,
}

impl Queries {
    pub(super) fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            open: BTreeMap::new(),
        }
    }

    pub(super) fn start(&mut self, op: OpId, query: Query, lookups: &mut Lookups) {
        if let Query::Offsets { open, .. } = &query {
            for (partition, question) in open {
                lookups.ask(partition, Asker::Call(op), *question);
            }
        }
        self.open.insert(op, (query, None));
    }

    /// What must exist for the open queries to be answered.
    pub(super) fn needs(&self) -> impl Iterator<Item = Need> {
        self.open.values().flat_map(|(query, _)| query.needs())
    }

    pub(super) fn handle_answer(&mut self, op: OpId, key: Key, found: Option<Found>) {
        if let Some((Query::Offsets { open, answers, .. }, _)) = self.open.get_mut(&op) {
            let question = (key.partition, key.question);
            open.remove(&question);
            answers.insert(question, found);
        }
    }

    /// Fails the queries for which `cause` has an error.
    pub(super) fn fail(
        &mut self,
        lookups: &mut Lookups,
        outbox: &mut Outbox,
        cause: impl Fn(OpId, &Query) -> Option<Error>,
    ) {
        self.open.retain(|&op, (query, _)| {
            let Some(error) = cause(op, query) else {
                return true;
            };
            lookups.cancel_call(op);
            outbox.finished.push_back((op, Err(error)));
            false
        });
    }

    /// Finishes the queries that have their answer, and fails those that are out of time.
    pub(super) fn advance(
        &mut self,
        now: Time,
        cluster: &Cluster<Tag>,
        assignment: &mut Assignment,
        outbox: &mut Outbox,
    ) {
        let (table, metadata) = (&assignment.reader.table, &cluster.metadata);
        let mut late = BTreeSet::new();
        self.open.retain(|&op, (query, deadline)| {
            if now >= *deadline.get_or_insert(now + self.timeout) {
                late.insert(op);
            }
            let finished = match query {
                Query::Offsets {
                    open,
                    answers,
                    shape,
                } => (open.is_empty()).then(|| {
                    outbox
                        .finished
                        .push_back((op, Ok(shape(std::mem::take(answers)))))
                }),
                Query::Position(partition) => {
                    table.position(partition).map(|at| outbox.finish(op, at))
                }
                Query::Partitions(_, listing) if !metadata.has_seen(*listing) => None,
                Query::Partitions(topic, _) => metadata.topics().get(topic).map(|info| {
                    let all = (0..info.partition_count())
                        .map(|index| TopicPartition::new(&*topic, index));
                    outbox.finish(op, Ok(all.collect::<Vec<_>>()));
                }),
            };
            finished.is_none()
        });
        self.fail(&mut assignment.lookups, outbox, |op, _| {
            late.contains(&op).then(|| Error::Timeout {
                operation: "the lookup",
                cause: cluster.trouble(),
            })
        });
    }

    pub(super) fn next_deadline(&self, now: Time) -> Option<Time> {
        now.next_of(self.open.values().map(|(_, deadline)| *deadline))
    }
}

impl Query {
    pub(super) fn needs_coordinator(&self) -> bool {
        let is_committed = |(_, question): &(_, _)| *question == Question::Committed;
        matches!(self, Self::Offsets { open, .. } if open.iter().any(is_committed))
    }

    pub(super) fn needs(&self) -> Vec<Need> {
        match self {
            Self::Offsets { open, .. } => {
                open.iter().map(|(partition, _)| partition.into()).collect()
            }
            Self::Position(partition) => vec![partition.into()],
            Self::Partitions(topic, _) => vec![topic.into()],
        }
    }
}
