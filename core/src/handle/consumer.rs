//! Every call on a consumer other than polling and closing.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use super::engine::Engine;
use super::pending::Pending;
use super::records::Records;
use super::shared::Shared;
use crate::client::Value;
use crate::cluster::Refresh;
use crate::consumer::{Answers, Budget, Consumer, Query, Question, Subscription};
use crate::{
    Checkpoint, Committed, ConsumerConfig, Error, Position, Result, Seek, Status, Topic,
    TopicPartition,
};

/// Controls a consumer from any thread. Every adapter's `Consumer` derefs to it.
///
/// A call that returns a `Result` takes effect at once and never waits. One that needs a broker
/// returns a [`Pending`]. After `close`, both kinds fail with [`Error::Closed`].
///
/// A `Pending` fails with [`Error::Timeout`] at its deadline, or with what a broker refused. It is
/// safe to drop, and the call then goes on.
#[derive(Clone)]
pub struct ConsumerHandle(Arc<Inner>);

struct Inner {
    shared: Arc<Shared<Consumer>>,
    budget: Budget,
    has_group: bool,
}

/// The bounds of a partition's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Watermarks {
    /// Before the first record that is kept.
    pub start: Position,
    /// After the last record that can be read. Under `read_committed`, an open transaction ends it.
    pub end: Position,
}

impl Watermarks {
    /// How many offsets lie between the two. Compaction and transactions leave fewer records.
    pub fn span(self) -> u64 {
        // The two are looked up apart, so retention can move the start past this end.
        u64::try_from(self.end.get().saturating_sub(self.start.get())).unwrap_or(0)
    }
}

/// The first record at or after some time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TimedPosition {
    /// Where to seek in order to read it.
    pub position: Position,
    /// Its timestamp, in milliseconds since 1970.
    pub timestamp: i64,
}

/// # Choosing what to read
impl ConsumerHandle {
    /// Shares `topics` with the group from the next poll on, in place of any earlier subscription.
    ///
    /// # Errors
    ///
    /// Without a `group.id`, after [`Self::assign`], or for an illegal name. A topic that does not
    /// exist is reported by `poll`, and read once it does.
    pub fn subscribe(&self, topics: impl IntoIterator<Item = impl Into<Topic>>) -> Result<()> {
        let subscription = Subscription::topics(topics.into_iter().map(Into::into).collect())?;
        self.with(|consumer| consumer.subscribe(subscription))
    }

    /// Subscribes to every topic whose whole name matches the regular expression `pattern`.
    ///
    /// New topics are noticed within `metadata.max.age.ms`.
    ///
    /// # Errors
    ///
    /// As [`Self::subscribe`], and when `pattern` does not parse.
    pub fn subscribe_pattern(&self, pattern: &str) -> Result<()> {
        let subscription = Subscription::pattern(pattern)?;
        self.with(|consumer| consumer.subscribe(subscription))
    }

    /// As [`Self::subscribe_pattern`], but the coordinator matches, in RE2's syntax.
    ///
    /// # Errors
    ///
    /// As [`Self::subscribe`], and without `group.protocol=consumer`. A pattern that the broker
    /// refuses is a fatal error from `poll`.
    pub fn subscribe_broker_pattern(&self, pattern: &str) -> Result<()> {
        if pattern.is_empty() {
            return Err(Error::Misuse("the pattern is empty".into()));
        }
        self.with(|consumer| consumer.subscribe(Subscription::BrokerPattern(pattern.to_owned())))
    }

    /// Stops reading at once, whether by subscription or by assignment, and leaves the group.
    /// With auto commit on, what is acknowledged is committed first.
    ///
    /// # Errors
    ///
    /// Only when the consumer is closed.
    pub fn unsubscribe(&self) -> Result<()> {
        self.with(|consumer| consumer.subscribe(Subscription::Nothing))
    }

    /// Reads exactly `partitions`, without joining a group. Those that were assigned already keep
    /// their positions. New ones start from their commit, or else by `auto.offset.reset`.
    ///
    /// # Errors
    ///
    /// After [`Self::subscribe`], or for an illegal name or number. A partition that does not exist
    /// is reported by `poll`.
    pub fn assign(
        &self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Result<()> {
        let partitions = collect(partitions);
        self.with(|consumer| consumer.assign(partitions))
    }

    /// The partitions that are being read.
    pub fn assignment(&self) -> BTreeSet<TopicPartition> {
        self.with(|consumer| consumer.assignment())
    }

    /// Makes `to` the place that `partition` is next delivered from, and that a commit would store.
    /// Its earlier deliveries need no acknowledgement any more.
    ///
    /// # Errors
    ///
    /// [`Error::NotAssigned`], or for a negative offset.
    pub fn seek(&self, partition: impl Into<TopicPartition>, to: impl Into<Seek>) -> Result<()> {
        let (partition, to) = (partition.into(), to.into());
        self.with(|consumer| consumer.seek(&partition, to))
    }

    /// Steps over the batch that [`Error::Corrupt`] named, and returns where reading goes on.
    /// Unlike a seek, this leaves earlier unfinished records unfinished.
    ///
    /// # Errors
    ///
    /// When `partition` has not stopped at a corrupt batch. A batch that only
    /// [lacks its codec](crate::CorruptionCause::MissingCodec) is not skipped: its error is given
    /// again.
    pub fn skip_corrupt(&self, partition: impl Into<TopicPartition>) -> Result<Position> {
        let partition = partition.into();
        self.with(|consumer| {
            let status = consumer.partition_status(&partition);
            if let Some(error) = status.and_then(|status| status.last_error)
                && matches!(&error, Error::Corrupt { corruption, .. } if !corruption.is_skippable())
            {
                return Err(error);
            }
            consumer.skip_corrupt(&partition)
        })
    }

    /// Stops delivering `partitions` until they are resumed or revoked. Keep polling meanwhile.
    ///
    /// # Errors
    ///
    /// [`Error::NotAssigned`], and then none is paused.
    pub fn pause(
        &self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Result<()> {
        let partitions: Vec<_> = collect(partitions);
        self.with(|consumer| consumer.set_paused(&partitions, true))
    }

    /// Delivers `partitions` again, from exactly where they stopped.
    ///
    /// # Errors
    ///
    /// [`Error::NotAssigned`], and then none is resumed.
    pub fn resume(
        &self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Result<()> {
        let partitions: Vec<_> = collect(partitions);
        self.with(|consumer| consumer.set_paused(&partitions, false))
    }

    /// The partitions that are paused.
    pub fn paused(&self) -> BTreeSet<TopicPartition> {
        self.with(|consumer| consumer.paused())
    }
}

/// # Committing
///
/// These need a `group.id`. A commit is stored after those that were asked for before it. If any of
/// its partitions fails, [`Error::Commit`] has the outcome of each.
impl ConsumerHandle {
    /// Commits the finished prefix of every partition where that has moved.
    pub fn commit_acknowledged(&self) -> Pending<Committed> {
        Pending::start(self.shared(), |consumer, op| {
            consumer.commit_acknowledged(op, None)
        })
    }

    /// Commits the finished prefixes of `partitions` alone.
    pub fn commit_partitions(
        &self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Pending<Committed> {
        let only = Some(collect(partitions));
        Pending::start(self.shared(), |consumer, op| {
            consumer.commit_acknowledged(op, only)
        })
    }

    /// Commits these positions or [checkpoints](Checkpoint), whatever has been finished.
    ///
    /// That acknowledges what was delivered below them, and automatic commits then leave those
    /// partitions alone until newer work is acknowledged. Reading goes on where it was. A member of
    /// a group can commit only the partitions that it has.
    pub fn commit_offsets(
        &self,
        offsets: impl IntoIterator<Item = (impl Into<TopicPartition>, impl Into<Checkpoint>)>,
    ) -> Pending<Committed> {
        let offsets = offsets
            .into_iter()
            .map(|(at, what)| (at.into(), what.into()))
            .collect();
        Pending::start(self.shared(), |consumer, op| {
            consumer.commit_offsets(op, offsets)
        })
    }
}

/// # Asking
///
/// Only `position` and `lag` need the partition to be assigned. A topic or partition that does not
/// exist fails the call.
impl ConsumerHandle {
    /// Where the next delivery of `partition` starts, once that has been looked up.
    pub fn position(&self, partition: impl Into<TopicPartition>) -> Pending<Position> {
        self.query(Query::Position(partition.into()))
    }

    /// What the group has committed. A partition with no commit is left out.
    pub fn committed(
        &self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Pending<BTreeMap<TopicPartition, Checkpoint>> {
        let questions = partitions
            .into_iter()
            .map(|at| (at.into(), Question::Committed));
        self.look_up(questions, |answers| {
            let found = answers.into_iter().filter_map(|((at, _), found)| {
                found.map(|found| (at, Checkpoint::new(found.position, found.metadata)))
            });
            Box::new(found.collect::<BTreeMap<_, _>>())
        })
    }

    /// Where each partition's log starts and ends.
    pub fn watermarks(
        &self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Pending<BTreeMap<TopicPartition, Watermarks>> {
        let both = |at: TopicPartition| [(at.clone(), Question::Earliest), (at, Question::Latest)];
        self.look_up(
            partitions.into_iter().map(Into::into).flat_map(both),
            |answers| {
                let mut marks = BTreeMap::new();
                // A partition's earliest answer sorts before its latest.
                for ((partition, _), found) in answers {
                    if let Some(at) = found.map(|found| found.position) {
                        marks
                            .entry(partition)
                            .or_insert(Watermarks { start: at, end: at })
                            .end = at;
                    }
                }
                Box::new(marks)
            },
        )
    }

    /// The first record of each partition at or after its time, in milliseconds since 1970.
    /// A partition with no such record is left out.
    pub fn offsets_for_times(
        &self,
        times: impl IntoIterator<Item = (impl Into<TopicPartition>, i64)>,
    ) -> Pending<BTreeMap<TopicPartition, TimedPosition>> {
        let questions = times
            .into_iter()
            .map(|(at, millis)| (at.into(), Question::Time(millis)));
        self.look_up(questions, |answers| {
            let found = answers.into_iter().filter_map(|((at, _), found)| {
                let (position, timestamp) = found.map(|found| (found.position, found.timestamp))?;
                Some((
                    at,
                    TimedPosition {
                        position,
                        timestamp,
                    },
                ))
            });
            Box::new(found.collect::<BTreeMap<_, _>>())
        })
    }

    /// The partitions that `topic` has now.
    pub fn partitions(&self, topic: impl Into<Topic>) -> Pending<Vec<TopicPartition>> {
        self.query(Query::Partitions(topic.into(), Refresh::default()))
    }

    /// How many offsets `partition` has left to deliver, as of its last fetch. It sends no request,
    /// and gives `None` before that first fetch.
    pub fn lag(&self, partition: impl Into<TopicPartition>) -> Option<u64> {
        let partition = partition.into();
        self.with(|consumer| consumer.partition_status(&partition))?
            .lag
    }

    /// A snapshot of the group, every partition and the counters. It sends no request.
    pub fn status(&self) -> Status {
        self.with(|consumer| consumer.status())
    }
}

impl ConsumerHandle {
    /// A delivery with no records, for a poll whose time is up.
    pub fn no_records(&self) -> Records {
        Records::new(Vec::new(), self.clone())
    }

    pub(super) fn new(config: ConsumerConfig, seed: [u8; 32]) -> (Self, Engine) {
        let has_group = config.group.id.is_some();
        let consumer = Consumer::new(config, seed);
        let budget = consumer.budget();
        let shared = Shared::new(consumer);
        let engine = Engine::new(shared.clone());
        let inner = Inner {
            shared,
            budget,
            has_group,
        };
        (Self(Arc::new(inner)), engine)
    }

    pub(super) fn shared(&self) -> &Arc<Shared<Consumer>> {
        &self.0.shared
    }

    pub(super) fn budget(&self) -> &Budget {
        &self.0.budget
    }

    pub(super) fn has_group(&self) -> bool {
        self.0.has_group
    }

    pub(super) fn with<T>(&self, call: impl FnOnce(&mut Consumer) -> T) -> T {
        self.shared().with(|state| call(&mut state.client))
    }

    fn query<T: 'static>(&self, query: Query) -> Pending<T> {
        Pending::start(self.shared(), |consumer, op| consumer.query(op, query))
    }

    fn look_up<T: 'static>(
        &self,
        questions: impl Iterator<Item = (TopicPartition, Question)>,
        shape: fn(Answers) -> Value,
    ) -> Pending<T> {
        self.query(Query::Offsets {
            open: questions.collect(),
            answers: Answers::new(),
            shape,
        })
    }
}

/// Runs the caller's iterator and conversions, which must not happen under the lock.
fn collect<C: FromIterator<TopicPartition>>(
    partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
) -> C {
    partitions.into_iter().map(Into::into).collect()
}

impl fmt::Debug for ConsumerHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConsumerHandle").finish_non_exhaustive()
    }
}
