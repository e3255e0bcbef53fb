//! What waits for the application: events, errors, and the results of its calls.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::buffer::Part;
use super::event::{CaughtUp, Gap};
use super::status::Counters;
use crate::client::{OpId, Value};
use crate::cluster::Metadata;
use crate::{Error, Offset, Result, Time, TlsFault, TopicPartition};

/// A lasting problem is reported again this often, so it never passes for an empty topic.
const REMINDER: Duration = Duration::from_secs(1);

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
    /// Where a delivery that was dropped unacknowledged starts. The next poll reports one.
    dropped: BTreeMap<TopicPartition, Offset>,
    /// By their number, in the order in which they came.
    events: BTreeMap<u64, News>,
    last_event: u64,
    /// Where in `events` each partition's `CaughtUp`s are.
    caught_up: BTreeSet<(TopicPartition, u64)>,
    /// The `Assigned` events that the application holds.
    assigned_guards: usize,
    errors: VecDeque<Error>,
    remind_at: Time,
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

    /// Nothing is delivered while the application holds an `Assigned` event.
    pub(super) fn is_guarded(&self) -> bool {
        self.assigned_guards > 0
    }

    pub(super) fn drop_assigned_guard(&mut self) {
        self.assigned_guards -= 1;
    }

    pub(super) fn push(&mut self, event: News) {
        self.last_event += 1;
        if let News::CaughtUp(at) = &event {
            self.caught_up
                .insert((at.partition.clone(), self.last_event));
        }
        self.events.insert(self.last_event, event);
    }

    pub(super) fn finish<T: Send + 'static>(&mut self, op: OpId, result: Result<T>) {
        self.finished
            .push_back((op, result.map(|value| Box::new(value) as Value)));
    }

    pub(super) fn note_dropped(&mut self, partition: TopicPartition, offset: Offset) {
        self.dropped.entry(partition).or_insert(offset);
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

    /// Repeats the errors of stopped partitions, which would otherwise look merely idle. Returns
    /// when it next will.
    pub(super) fn remind<'a>(
        &mut self,
        now: Time,
        stoppages: impl Iterator<Item = &'a Error>,
    ) -> Time {
        if now >= self.remind_at {
            stoppages.for_each(|error| self.alert(now, error.clone()));
            self.remind_at = now + REMINDER;
        }
        self.remind_at
    }

    /// Withdraws what fresh `metadata` shows to be over.
    pub(super) fn retract_disproved(&mut self, metadata: &Metadata) {
        self.retract_errors(|error| match error {
            Error::Unreachable { setting, .. } => *setting == "bootstrap.servers",
            Error::Tls { fault, .. } => *fault == TlsFault::NotSpoken,
            Error::UnknownTopic { topic } => metadata.topics().contains_key(topic),
            _ => false,
        });
    }

    /// Withdraws what a seek or a removal has made untrue of `partitions`.
    pub(super) fn retract<'a>(&mut self, partitions: impl IntoIterator<Item = &'a TopicPartition>) {
        for partition in partitions {
            self.dropped.remove(partition);
            let own = (partition.clone(), 0)..(partition.clone(), u64::MAX);
            for (_, number) in self.caught_up.extract_if(own, |_| true) {
                self.events.remove(&number);
            }
            self.retract_errors(|error| error.partition() == Some(partition));
        }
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
        if let Some((partition, offset)) = std::mem::take(&mut self.dropped).pop_first() {
            return Some(Err(Error::Unacknowledged { partition, offset }));
        }
        if let Some(news) = self
            .pop_event()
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

    fn pop_event(&mut self) -> Option<News> {
        let (number, event) = self.events.pop_first()?;
        if let News::CaughtUp(at) = &event {
            self.caught_up.remove(&(at.partition.clone(), number));
        }
        self.assigned_guards += usize::from(matches!(event, News::Assigned(_)));
        Some(event)
    }
}
