//! Deciding what to commit and when, and telling those who wait for the result.

use std::collections::BTreeMap;
use std::time::Duration;

use tracing::warn;

use super::buffer::Table;
use super::outbox::Outbox;
use crate::client::OpId;
use crate::commit::{CommitId, Committer, Entry};
use crate::{CommitError, ConsumerConfig, Error, Position, Result, Time, TopicPartition};

/// Unchanged positions are stored again this often, because unused offsets expire.
const RENEWAL: Duration = Duration::from_secs(3600);

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

/// The position that a commit stored for each of its partitions.
pub type Committed = BTreeMap<TopicPartition, Position>;

pub(super) type Entries = Vec<(TopicPartition, Result<Entry>)>;

pub(super) struct Commits {
    pub(super) committer: Committer,
    /// `None` with auto commit off.
    interval: Option<Duration>,
    next_automatic: Option<Time>,
    next_renewal: Option<Time>,
    callers: BTreeMap<CommitId, OpId>,
}

impl Commits {
    pub(super) fn new(config: &ConsumerConfig, seed: u64) -> Option<Self> {
        let interval = config.group.auto_commit_interval.max(SHORTEST_INTERVAL);
        Some(Self {
            committer: Committer::new(config, seed)?,
            interval: config.group.auto_commit.then_some(interval),
            next_automatic: None,
            next_renewal: None,
            callers: BTreeMap::new(),
        })
    }

    pub(super) fn submit(&mut self, op: OpId, entries: Entries) {
        self.callers.insert(self.committer.submit(entries), op);
    }

    /// With auto commit on, commits what is finished of `partitions`.
    pub(super) fn commit_automatically<'a>(
        &mut self,
        table: &mut Table,
        partitions: impl IntoIterator<Item = &'a TopicPartition>,
    ) {
        if self.interval.is_some() {
            let entries = acknowledged(table, partitions, true);
            if !entries.is_empty() {
                self.committer.submit(entries);
            }
        }
    }

    pub(super) fn handle_timeout(&mut self, now: Time, table: &mut Table) {
        if let Some(interval) = self.interval
            && now >= *self.next_automatic.get_or_insert(now + interval)
        {
            self.next_automatic = Some(now + interval);
            let partitions: Vec<_> = table.partitions().cloned().collect();
            if now >= *self.next_renewal.get_or_insert(now + RENEWAL) {
                self.next_renewal = None;
                partitions
                    .iter()
                    .for_each(|partition| table.doubt_stored(partition, None));
            }
            // Behind a coordinator that is down, these would only pile up.
            if self.committer.queued() <= self.callers.len() {
                self.commit_automatically(table, &partitions);
            }
        }
        self.committer.handle_timeout(now);
    }

    /// Passes a result on, and returns the error if there was one.
    pub(super) fn finish(
        &mut self,
        now: Time,
        id: CommitId,
        results: BTreeMap<TopicPartition, Result<Position>>,
        table: &mut Table,
        outbox: &mut Outbox,
    ) -> Option<Error> {
        for (partition, result) in &results {
            match result {
                Ok(position) => table.note_stored(partition, *position),
                Err(error) => table.doubt_stored(partition, Some(error)),
            }
        }
        let result: Result<Committed> = if results.values().all(Result::is_ok) {
            outbox.counters.commits += 1;
            Ok(results
                .into_iter()
                .filter_map(|(at, result)| Some((at, result.ok()?)))
                .collect())
        } else {
            outbox.counters.commit_failures += 1;
            Err(Error::Commit(CommitError { results }))
        };

        let failure = result.as_ref().err().cloned();
        match (self.callers.remove(&id), result) {
            (Some(op), result) => outbox.finish(op, result),
            (None, Ok(_)) => {}
            (None, Err(error)) => {
                warn!(%error, "an automatic commit failed");
                if needs_a_person(&error) {
                    outbox.alert(now, error);
                }
            }
        }
        failure
    }

    pub(super) fn next_deadline(&self, now: Time) -> Option<Time> {
        now.next_of([self.next_automatic, self.committer.next_deadline(now)])
    }
}

/// The entries that commit the finished prefixes of `partitions`.
pub(super) fn acknowledged<'a>(
    table: &mut Table,
    partitions: impl IntoIterator<Item = &'a TopicPartition>,
    if_needed: bool,
) -> Entries {
    let entry = |at: &TopicPartition| Some((at.clone(), Ok(table.prepare_commit(at, if_needed)?)));
    partitions.into_iter().filter_map(entry).collect()
}

fn needs_a_person(error: &Error) -> bool {
    match error {
        Error::Commit(commit) => commit.failures().any(|(_, error)| needs_a_person(error)),
        _ => !error.is_retriable() && !error.is_rebalanced(),
    }
}
