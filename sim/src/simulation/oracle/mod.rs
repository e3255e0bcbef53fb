//! Checks what applications are given and what the coordinator accepts against the logs.
//!
//! It knows only what an application and the brokers can see, and nothing of the client's state.

mod cursor;
mod history;
mod sends;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use klamm_core::{CaughtUp, Gap, Record, TopicPartition};

use cursor::{Answers, Cursor, Facts};
use history::{History, RecordId};
pub(super) use sends::Sends;

use super::setup::{GROUP, MAX_POLL_INTERVAL, REQUEST_TIMEOUT, SESSION_TIMEOUT};
use super::{Assignor, Setup};
use crate::cluster::Question;
use crate::violation::{Checked, ensure};
use crate::{Cluster, Invariant, LogRecord, Violation};

/// Stands for one delivered record until it is finished or put back.
#[derive(Clone)]
pub(super) struct Ticket {
    pub(super) partition: TopicPartition,
    id: RecordId,
    stamp: u64,
}

/// What one run of a consumer has been told.
#[derive(Default)]
struct Witness {
    cursors: BTreeMap<TopicPartition, Cursor>,
    answers: BTreeMap<TopicPartition, Answers>,
    /// Partitions whose position may still move, though they deliver no more.
    handing_over: BTreeSet<TopicPartition>,
    /// Since when the coordinator has not counted it as a member.
    outside_since: Option<Duration>,
}

pub(super) struct Oracle {
    setup: Setup,
    histories: BTreeMap<TopicPartition, History>,
    /// By `client.id`.
    witnesses: BTreeMap<String, Witness>,
    commits_seen: usize,
    last_stamp: u64,
    /// A user's handler has the records, so acknowledgements cannot be seen.
    blind: bool,
    /// Something has happened that may make a handover fail.
    pub(super) disturbed: bool,
    /// A broker may have left a partition out of its metadata.
    pub(super) misinformed: bool,
}

/// # Following the cluster
impl Oracle {
    pub(super) fn new(setup: Setup, blind: bool) -> Self {
        Self {
            setup,
            histories: BTreeMap::new(),
            witnesses: BTreeMap::new(),
            commits_seen: 0,
            last_stamp: 0,
            blind,
            disturbed: false,
            misinformed: false,
        }
    }

    /// Call it after every change to a log.
    pub(super) fn follow_logs(&mut self, cluster: &Cluster) {
        for partition in cluster.partitions() {
            if let Some(log) = cluster.log(&partition) {
                self.histories
                    .entry(partition)
                    .or_default()
                    .follow(&log, !self.setup.read_uncommitted);
            }
        }
    }

    /// Call it whenever the brokers may have served a request.
    pub(super) fn follow_requests(&mut self, cluster: &mut Cluster) -> Checked {
        for told in cluster.take_told() {
            let history = self.histories.entry(told.partition.clone()).or_default();
            let answers = (self.witnesses.get_mut(&told.client_id))
                .map(|it| it.answers.entry(told.partition).or_default());
            if let (Question::Later, Some((offset, _))) = (told.question, told.answer) {
                history.waive_below(offset);
            }
            match (answers, told.question) {
                (Some(answers), Question::Committed) => {
                    let with_era =
                        |(offset, epoch)| (offset, (epoch >= 0).then(|| history.era(epoch)));
                    answers.committed = Some(told.answer.map(with_era));
                }
                (Some(answers), question) => answers
                    .listed
                    .extend(told.answer.map(|(at, _)| (question, at))),
                (None, _) => {}
            }
        }
        for commit in &cluster.commits(GROUP)[self.commits_seen..] {
            self.commits_seen += 1;
            self.history(&commit.partition)
                .check_commit(&commit.partition, commit)?;
        }
        Ok(())
    }

    pub(super) fn follow_members(&mut self, cluster: &Cluster) {
        let members = cluster
            .group(GROUP)
            .map_or_else(Vec::new, |group| group.members);
        for (name, witness) in &mut self.witnesses {
            let outside = !self.setup.manual_assignment
                && members.iter().all(|member| member.client_id != *name);
            witness.outside_since = outside.then(|| witness.outside_since.unwrap_or(cluster.now()));
        }
    }

    /// The first record of a partition that somebody has yet to finish.
    pub(super) fn first_unfinished(&self, partition: &TopicPartition) -> Option<i64> {
        let history = self.histories.get(partition)?;
        history.first_unfinished(i64::MAX, history.era(i32::MAX))
    }

    /// Whether an application has chosen to skip this offset.
    pub(super) fn is_waived(&self, partition: &TopicPartition, offset: i64) -> bool {
        (self.histories.get(partition)).is_some_and(|history| offset < history.waived_below)
    }

    pub(super) fn is_corrupt(
        &self,
        partition: &TopicPartition,
        mut offsets: std::ops::Range<i64>,
    ) -> bool {
        (self.histories.get(partition))
            .is_some_and(|history| offsets.any(|at| history.is_corrupt(at)))
    }

    pub(super) fn is_paused(&self, partition: &TopicPartition) -> bool {
        let mut cursors = self
            .witnesses
            .values()
            .filter_map(|it| it.cursors.get(partition));
        cursors.any(|cursor| cursor.paused)
    }

    fn history(&mut self, partition: &TopicPartition) -> &mut History {
        self.histories.entry(partition.clone()).or_default()
    }
}

/// # Following an application
impl Oracle {
    pub(super) fn start(&mut self, who: &str) {
        self.witnesses.insert(who.to_owned(), Witness::default());
    }

    pub(super) fn end(&mut self, who: &str) {
        self.witnesses.remove(who);
    }

    /// Ends an application whose last commits may still be on their way.
    pub(super) fn vanish(&mut self, who: &str) {
        self.end(who);
        // Without a generation, nothing keeps them from landing after its successor's.
        if self.setup.manual_assignment {
            self.histories.values_mut().for_each(|it| it.steered = true);
        }
    }

    pub(super) fn owned(&self, who: &str) -> BTreeSet<TopicPartition> {
        self.witnesses[who].cursors.keys().cloned().collect()
    }

    pub(super) fn unfinished(&self, who: &str) -> usize {
        self.witnesses[who]
            .cursors
            .values()
            .map(Cursor::unfinished)
            .sum()
    }

    pub(super) fn assigned(&mut self, who: &str, partitions: &BTreeSet<TopicPartition>) -> Checked {
        for partition in partitions {
            self.witness(who).handing_over.remove(partition);
            let cursor = Cursor::asking(self.stamp(), Question::Committed);
            let twice = self
                .witness(who)
                .cursors
                .insert(partition.clone(), cursor)
                .is_some();
            ensure!(
                !twice,
                Ownership,
                "{who} was assigned {partition}, which it had"
            );
        }
        self.witness(who).outside_since = None;
        Ok(())
    }

    /// Ends ownership. A `clean` end commits what is finished, unless something disturbs it.
    pub(super) fn released(
        &mut self,
        who: &str,
        partitions: &BTreeSet<TopicPartition>,
        clean: bool,
    ) {
        for partition in partitions {
            if let Some(cursor) = self
                .witness(who)
                .cursors
                .remove(partition)
                .filter(|_| clean)
            {
                self.witness(who).handing_over.insert(partition.clone());
                let history = self.history(partition);
                history.handed_over = history.handed_over.max(cursor.finished());
            }
        }
    }

    pub(super) fn delivered(
        &mut self,
        who: &str,
        record: Record<'_>,
        now: Duration,
    ) -> Checked<Ticket> {
        let (partition, offset) = (record.topic_partition(), record.offset().get());
        let blind = self.blind;
        self.check_ownership(who, partition, now)?;
        let ticket = self.with_cursor(who, partition, |cursor, facts| {
            let id = facts.history.identify(&LogRecord::from(record));
            let id = id.ok_or_else(|| {
                Invariant::Delivery.broken(format!("offset {offset} is not in the visible log"))
            })?;
            ensure!(
                !cursor.paused,
                Ownership,
                "offset {offset} came while it was paused"
            );
            cursor.deliver(id, facts, blind)?;
            Ok(Ticket {
                partition: partition.clone(),
                id,
                stamp: cursor.stamp,
            })
        })?;
        let history = &self.histories[partition];
        let may_repeat = self.disturbed || blind || history.steered || history.was_cut();
        ensure!(
            may_repeat || offset >= history.handed_over,
            Handover,
            "{who} got offset {offset} of {partition}, which was finished before a clean handover"
        );
        Ok(ticket)
    }

    pub(super) fn finished(&mut self, who: &str, ticket: &Ticket) {
        self.history(&ticket.partition).finish(ticket.id);
        if let Some(cursor) = self.current(who, ticket) {
            cursor.finish(ticket.id.0);
        }
    }

    pub(super) fn put_back(&mut self, who: &str, ticket: &Ticket) {
        if let Some(cursor) = self.current(who, ticket) {
            cursor.put_back(ticket.id.0);
        }
    }

    /// A handler has stored a record.
    pub(super) fn stored(&mut self, partition: &TopicPartition, record: &LogRecord) {
        let history = self.history(partition);
        if let Some(id) = history.identify(record) {
            history.finish(id);
        }
    }

    pub(super) fn gap(&mut self, who: &str, gap: &Gap) -> Checked {
        if self.witness(who).handing_over.contains(&gap.partition) {
            return Ok(());
        }
        let stamp = self.stamp();
        self.with_cursor(who, &gap.partition, |cursor, facts| {
            cursor.jump(gap, facts, stamp)
        })
    }

    pub(super) fn caught_up(&mut self, who: &str, at: &CaughtUp) -> Checked {
        let position = at.position.offset().get();
        self.with_cursor(who, &at.partition, |cursor, facts| {
            cursor.check_reached(position, facts.history)
        })
    }

    /// The application seeks to an offset, or to the answer to a question.
    pub(super) fn sought(
        &mut self,
        who: &str,
        partition: &TopicPartition,
        to: Result<i64, Question>,
    ) {
        let mut cursor = match to {
            Ok(offset) => Cursor::at(self.stamp(), offset),
            Err(question) => Cursor::asking(self.stamp(), question),
        };
        self.steer(partition, to.unwrap_or(0));
        let witness = self.witness(who);
        cursor.paused = witness.cursors[partition].paused;
        witness.cursors.insert(partition.clone(), cursor);
        let answers = witness.answers.entry(partition.clone()).or_default();
        (answers.committed, answers.before_seek) = (None, answers.listed.len());
    }

    pub(super) fn committed_explicitly(
        &mut self,
        who: &str,
        partition: &TopicPartition,
        offset: i64,
    ) {
        self.steer(partition, offset);
        if let Some(cursor) = self.witness(who).cursors.get_mut(partition) {
            cursor.finish_below(offset);
        }
    }

    /// Gives whether the partition is now paused.
    pub(super) fn toggle_pause(&mut self, who: &str, partition: &TopicPartition) -> bool {
        self.witness(who)
            .cursors
            .get_mut(partition)
            .is_some_and(|cursor| {
                cursor.paused = !cursor.paused;
                cursor.paused
            })
    }

    fn check_ownership(&self, who: &str, partition: &TopicPartition, now: Duration) -> Checked {
        // A cooperative member reads on while its join is held, and cannot tell that from silence.
        let limit = match self.setup.assignor {
            Assignor::CooperativeSticky => 2 * (MAX_POLL_INTERVAL + REQUEST_TIMEOUT),
            _ => Duration::ZERO,
        };
        let outside = self.witnesses[who]
            .outside_since
            .map_or(Duration::ZERO, |since| now - since);
        ensure!(
            outside <= SESSION_TIMEOUT + limit,
            Ownership,
            "{who} delivers {outside:?} after the group dropped it"
        );
        let mut others = self
            .witnesses
            .iter()
            .filter(|(other, _)| *other != who && !self.disturbed);
        let rival = others.find(|(_, witness)| witness.cursors.contains_key(partition));
        ensure!(
            rival.is_none(),
            Ownership,
            "{who} delivers {partition}, which {:?} has",
            rival.map(|it| it.0)
        );
        Ok(())
    }

    fn with_cursor<T>(
        &mut self,
        who: &str,
        partition: &TopicPartition,
        check: impl FnOnce(&mut Cursor, &mut Facts<'_>) -> Checked<T>,
    ) -> Checked<T> {
        let witness = self
            .witnesses
            .get_mut(who)
            .expect("a running application has a witness");
        let cursor = witness.cursors.get_mut(partition);
        let cursor = cursor.ok_or_else(|| {
            Invariant::Ownership.broken(format!(
                "{who} heard of {partition}, which it does not have"
            ))
        })?;
        let mut facts = Facts {
            history: self.histories.entry(partition.clone()).or_default(),
            answers: witness.answers.entry(partition.clone()).or_default(),
            // Even under `latest`, a partition that is newer than the consumer starts at its start.
            policy: &[Question::Earliest, Question::Later]
                [..1 + usize::from(self.setup.reset_to_latest)],
        };
        check(cursor, &mut facts).map_err(|Violation { invariant, detail }| {
            invariant.broken(format!("{who}, reading {partition}: {detail}"))
        })
    }

    fn current(&mut self, who: &str, ticket: &Ticket) -> Option<&mut Cursor> {
        let cursor = self.witness(who).cursors.get_mut(&ticket.partition);
        cursor.filter(|cursor| cursor.stamp == ticket.stamp)
    }

    fn steer(&mut self, partition: &TopicPartition, offset: i64) {
        let history = self.history(partition);
        history.steered = true;
        history.waive_below(offset);
    }

    fn witness(&mut self, who: &str) -> &mut Witness {
        self.witnesses
            .get_mut(who)
            .expect("a running application has a witness")
    }

    fn stamp(&mut self) -> u64 {
        self.last_stamp += 1;
        self.last_stamp
    }
}
