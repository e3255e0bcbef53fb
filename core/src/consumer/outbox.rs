//! What waits for the application: events, errors, and the results of its calls.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::buffer::Part;
use super::event::{CaughtUp, Gap};
use super::status::Counters;
use crate::client::{OpId, Value};
use crate::{Error, Offset, Result, Time, TopicPartition};

/// A lasting problem is reported again this often, so it never passes for an empty topic.
pub(super) const REMINDER: Duration = Duration::from_secs(1);

/// An application that is not polling gains nothing from a longer list.
const MAX_ERRORS: usize = 64;

/// What a poll gives, before the handle wraps it.
pub(crate) enum News {
    Records(Vec<Part>),
    Assigned(BTreeSet<TopicPartition>),
    Revoking(BTreeSet<TopicPartition>, GuardId),
    Lost(BTreeSet<TopicPartition>),
    Gap(Gap),
    CaughtUp(CaughtUp),
}

/// Names the guard of one revocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GuardId(pub(super) u64);

#[derive(Default)]
pub(super) struct Outbox {
    pub(super) fatal: Option<Error>,
    /// Where each delivery that was dropped unacknowledged starts. The next poll reports one.
    dropped: Vec<(TopicPartition, Offset)>,
    events: VecDeque<News>,
    errors: VecDeque<Error>,
    /// An error has been given since the last records were.
    records_are_owed: bool,
    /// The errors of the last [`REMINDER`].
    recent: VecDeque<(Time, Error)>,
    pub(super) finished: VecDeque<(OpId, Result<Value>)>,
    pub(super) counters: Counters,
}

impl Outbox {
    pub(super) fn has_news(&self) -> bool {
        self.fatal.is_some()
            || !(self.dropped.is_empty() && self.events.is_empty() && self.errors.is_empty())
    }

    pub(super) fn push(&mut self, event: News) {
        self.events.push_back(event);
    }

    pub(super) fn finish<T: Send + 'static>(&mut self, op: OpId, result: Result<T>) {
        self.finished
            .push_back((op, result.map(|value| Box::new(value) as Value)));
    }

    pub(super) fn note_dropped(&mut self, partition: TopicPartition, offset: Offset) {
        self.dropped.push((partition, offset));
    }

    /// Queues `error` for a poll, unless that would only repeat one.
    pub(super) fn alert(&mut self, now: Time, error: Error) {
        if let Error::Fatal(_) = error {
            self.fatal.get_or_insert(error);
            return;
        }
        while self
            .recent
            .pop_front_if(|(at, _)| now - *at >= REMINDER)
            .is_some()
        {}
        let repeats = self.errors.contains(&error) || self.recent.iter().any(|(_, e)| *e == error);
        if !repeats && self.errors.len().max(self.recent.len()) < MAX_ERRORS {
            self.recent.push_back((now, error.clone()));
            self.errors.push_back(error);
        }
    }

    /// Withdraws what a seek or a removal has made untrue of `partitions`.
    pub(super) fn retract(&mut self, is_affected: impl Fn(&TopicPartition) -> bool) {
        self.dropped
            .retain(|(partition, _)| !is_affected(partition));
        self.events
            .retain(|news| !matches!(news, News::CaughtUp(at) if is_affected(&at.partition)));
        self.retract_errors(|error| error.partition().is_some_and(&is_affected));
    }

    pub(super) fn retract_errors(&mut self, is_outdated: impl Fn(&Error) -> bool) {
        self.errors.retain(|error| !is_outdated(error));
    }

    pub(super) fn note_delivery(&mut self, parts: &[Part]) {
        self.counters.records += parts.iter().map(|p| p.chunk().len() as u64).sum::<u64>();
        self.records_are_owed &= parts.is_empty();
    }

    /// What comes before any records. Errors take turns with them: an application that rests after
    /// each error would otherwise never get past the reminders of one stopped partition.
    pub(super) fn pop(&mut self, has_records: bool) -> Option<Result<News>> {
        if let Some((partition, offset)) = self.dropped.drain(..).next() {
            return Some(Err(Error::Unacknowledged { partition, offset }));
        }
        if let Some(news) = self
            .events
            .pop_front()
            .map(Ok)
            .or_else(|| self.fatal.clone().map(Err))
        {
            return Some(news);
        }
        let error = self
            .errors
            .pop_front_if(|_| !(has_records && self.records_are_owed))?;
        self.records_are_owed = true;
        Some(Err(error))
    }
}
