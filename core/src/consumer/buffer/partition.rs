//! Everything that the consumer keeps about one assigned partition.

use std::collections::BTreeMap;

use super::budget::{Budget, Parcel};
use super::ledger::{CommitMarks, Ledger};
use super::queue::{Marker, Queue};
use crate::backoff::Backoff;
use crate::consumer::status::{PartitionStatus, Waiting};
use crate::fetch::{LogEnds, Route};
use crate::record::Corruption;
use crate::{Error, Offset, Position, Time};

/// Ties a delivery to the circumstances that it was made in. One that no longer matches is stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    /// One period of owning one topic of this name.
    pub(super) tenure: u64,
    pub(super) seeks: u64,
}

#[derive(Debug)]
pub(super) enum Phase {
    /// Its position is being looked up.
    Positioning,
    Fetching,
    /// The log no longer has the next offset. What was fetched before is delivered first.
    OutOfRange,
    /// Only the application can say how to go on.
    Stopped(Error),
}

/// A reason to tell the application something, met at the front of the queue.
pub(super) enum Milestone {
    CaughtUp(Position),
    Corrupt(Corruption),
    OutOfRange(Position),
}

#[derive(Debug)]
pub(super) struct Partition {
    pub(super) stamp: Stamp,
    pub(super) route: Route,
    pub(super) phase: Phase,
    /// `None` until there is a position.
    pub(super) ledger: Option<Ledger>,
    pub(super) marks: CommitMarks,
    pub(super) queue: Queue,
    /// What was put back, by where it ends. It is still unfinished in the ledger.
    returned: BTreeMap<Offset, Parcel>,
    pub(super) retry: Backoff,
    pub(super) paused: bool,
    pub(super) revoking: bool,
    pub(super) ends: Option<LogEnds>,
    /// `CaughtUp` has been queued, and no record has come since.
    pub(super) at_end: bool,
    pub(super) last_error: Option<Error>,
    pub(super) standing: Standing,
    pub(super) standing_since: Time,
    /// Its place in the rota of partitions with something to deliver.
    pub(super) turn: Option<u64>,
}

/// What follows from the rest of a partition's state, kept so that changes can be noticed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Standing {
    pub(super) deliverable: bool,
    /// The application is not taking new records of it, so fetching and decoding would be waste.
    pub(super) held: bool,
}

impl Partition {
    pub(super) fn new(now: Time, tenure: u64, route: Route, retry: Backoff) -> Self {
        Self {
            stamp: Stamp { tenure, seeks: 0 },
            route,
            phase: Phase::Positioning,
            ledger: None,
            marks: CommitMarks::default(),
            queue: Queue::default(),
            returned: BTreeMap::new(),
            retry,
            paused: false,
            revoking: false,
            ends: None,
            at_end: false,
            last_error: None,
            standing: Standing::default(),
            standing_since: now,
            turn: None,
        }
    }

    /// Forgets the position, and makes every delivery so far stale.
    pub(super) fn restart(&mut self) {
        self.stamp.seeks += 1;
        self.phase = Phase::Positioning;
        self.ledger = None;
        self.queue = Queue::default();
        self.returned.clear();
        self.retry.reset();
    }

    pub(super) fn ledger_for(&mut self, stamp: Stamp) -> Option<&mut Ledger> {
        self.ledger.as_mut().filter(|_| self.stamp == stamp)
    }

    /// Where the next delivery starts.
    pub(super) fn position(&self) -> Option<Position> {
        let returned = self
            .returned
            .values()
            .next()
            .map(|parcel| parcel.chunk.from());
        returned.or(self.ledger.as_ref().map(Ledger::frontier))
    }

    /// Whether the application holds records that it has neither finished nor put back.
    pub(super) fn has_outstanding(&self) -> bool {
        self.ledger.as_ref().map_or(0, Ledger::unfinished_ranges) > self.returned.len()
    }

    /// Where to fetch from again so as to free this partition's memory, if it has some to free.
    ///
    /// What was put back goes too when it is paused, unless that would repeat finished records.
    pub(super) fn rewind_point(&self) -> Option<Position> {
        let frontier = self.ledger.as_ref()?.frontier();
        let first = self.position()?;
        let is_unbroken = || {
            let end = self.returned.values().try_fold(first, |at, parcel| {
                (parcel.chunk.from().offset() == at.offset()).then(|| parcel.chunk.next())
            });
            end == Some(frontier)
        };
        if self.paused && first != frontier && !self.has_outstanding() && is_unbroken() {
            return Some(first);
        }
        (self.queue.bytes() > 0).then_some(frontier)
    }

    /// The bytes that the application is expected to take soon.
    pub(super) fn waiting_bytes(&self) -> usize {
        if self.standing.held {
            0
        } else {
            self.queue.bytes()
        }
    }

    pub(super) fn derive_standing(&self, now: Time, max_unacknowledged: usize) -> Standing {
        let stopped = self.paused || self.revoking;
        if !self.returned.is_empty() {
            return Standing {
                deliverable: !stopped && self.retry.is_over(now),
                held: true,
            };
        }
        let held = stopped || self.unfinished_records() >= max_unacknowledged;
        let has_records =
            (self.queue.prospect(0)).is_some_and(|it| it.records > 0 || it.unchecked.is_some());
        Standing {
            deliverable: !held && has_records,
            held,
        }
    }

    /// Moves past whatever is at the front of the queue and is not a record.
    pub(super) fn next_milestone(&mut self) -> Option<Milestone> {
        if self.paused || self.revoking || !self.returned.is_empty() {
            return None;
        }
        let ledger = self.ledger.as_mut()?;
        while let Some(marker) = self.queue.pop_marker() {
            match marker {
                Marker::Hidden(end) => ledger.skip_to(end),
                Marker::CaughtUp => return Some(Milestone::CaughtUp(ledger.frontier())),
                Marker::Corrupt(corruption) => return Some(Milestone::Corrupt(corruption)),
            }
        }
        if self.queue.is_empty() && matches!(self.phase, Phase::OutOfRange) {
            self.phase = Phase::Positioning;
            return Some(Milestone::OutOfRange(ledger.frontier()));
        }
        None
    }

    /// The next records, if the partition is deliverable and there are at most `limit` of them.
    pub(super) fn take(&mut self, limit: usize, budget: &Budget) -> Option<Parcel> {
        if !self.standing.deliverable {
            return None;
        }
        if let Some(returned) = self.returned.first_entry() {
            return (returned.get().chunk.len() <= limit).then(|| returned.remove());
        }
        self.queue.front().filter(|chunk| chunk.len() <= limit)?;
        let chunk = self.queue.pop_front()?;
        self.ledger.as_mut()?.hand_out(&chunk);
        Some(budget.lend(chunk))
    }

    /// Finishes the delivered range that ends at `end`, wholly or up to `through`.
    pub(super) fn acknowledge(&mut self, stamp: Stamp, end: Offset, through: Option<Position>) {
        let Some(ledger) = self.ledger_for(stamp) else {
            return;
        };
        let before = ledger.acknowledged();
        let is_news = match through {
            Some(through) => ledger.finish_prefix(end, through),
            None => ledger.finish(end),
        };
        // Others finishing says nothing of the record that keeps failing.
        if ledger.acknowledged() != before {
            self.retry.reset();
        }
        self.marks.overridden &= !is_news;
    }

    /// Takes back what is unfinished of `parcel`, and returns its first offset.
    pub(super) fn put_back(&mut self, now: Time, stamp: Stamp, parcel: Parcel) -> Option<Offset> {
        self.ledger_for(stamp)?;
        let first = self.keep_unfinished(parcel)?;
        // The parts of one delivery come back together, and count as one failure.
        if self.retry.is_over(now) {
            self.retry.fail(now);
        }
        Some(first)
    }

    /// The application commits `position` itself, which finishes what it was given below that.
    pub(super) fn override_commit(&mut self, position: Position) {
        self.marks.overridden = true;
        if let Some(ledger) = &mut self.ledger {
            ledger.finish_below(position);
        }
        for parcel in std::mem::take(&mut self.returned).into_values() {
            self.keep_unfinished(parcel);
        }
    }

    pub(super) fn status(&self, max_unacknowledged: usize) -> PartitionStatus {
        let position = self.position();
        let behind = |(ends, at): (LogEnds, Position)| ends.readable.get() - at.offset().get();
        let waiting = match &self.phase {
            _ if self.revoking => Waiting::Handover,
            _ if self.paused => Waiting::Resume,
            _ if self.standing.deliverable => Waiting::Poll,
            _ if !self.returned.is_empty() => Waiting::RetryBackoff,
            Phase::Stopped(_) => Waiting::Seek,
            _ if self.unfinished_records() >= max_unacknowledged => Waiting::Acknowledgements,
            _ if !self.queue.is_empty() => Waiting::Decoding,
            _ if self.route.leader.broker.is_none() => Waiting::Leader,
            Phase::Positioning | Phase::OutOfRange => Waiting::Position,
            Phase::Fetching if self.at_end => Waiting::NewRecords,
            Phase::Fetching => Waiting::Fetch,
        };
        PartitionStatus {
            leader: self.route.leader.broker,
            position,
            acknowledged: self.ledger.as_ref().map(Ledger::acknowledged),
            committed: self.marks.stored,
            lag: self
                .ends
                .zip(position)
                .map(|at| behind(at).max(0).unsigned_abs()),
            unacknowledged_records: self.unfinished_records(),
            buffered_bytes: self.queue.bytes(),
            waiting,
            since: self.standing_since,
            last_error: self.last_error.clone(),
        }
    }

    fn unfinished_records(&self) -> usize {
        self.ledger.as_ref().map_or(0, Ledger::unfinished_records)
    }

    fn keep_unfinished(&mut self, mut parcel: Parcel) -> Option<Offset> {
        let ledger = self.ledger.as_mut()?;
        let end = parcel.chunk.next().offset();
        let from = ledger.start_of(end)?;
        if from != parcel.chunk.from() {
            parcel.chunk = parcel.chunk.skip_to(from);
        }
        if parcel.chunk.is_empty() {
            ledger.finish(end);
            return None;
        }
        self.returned.insert(end, parcel);
        Some(from.offset())
    }
}
