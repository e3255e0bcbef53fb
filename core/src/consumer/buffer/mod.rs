//! The data path, from fetch responses to deliveries and their acknowledgements.
//!
//! ```text
//!   Fetcher ─ slices ─▶ queue ─ jobs ─▶ chunks ─ deliver() ─▶ application
//!                                          ▲                      │
//!                                          └── put back ──────────┴── ack ─▶ ledger
//! ```

mod budget;
mod delivery;
mod index;
mod intake;
mod jobs;
mod ledger;
mod partition;
mod queue;
mod table;

use fastrand::Rng;

pub(crate) use self::budget::Budget;
pub(crate) use self::delivery::Part;
use self::intake::{HOLD_LIMIT, Intake};
pub(crate) use self::jobs::{Decode, Ticket};
use self::ledger::{CommitMarks, Ledger};
use self::partition::{Partition, Phase};
use self::queue::{Queue, SegmentId, Tail};
pub(super) use self::table::Table;
use super::event::{CaughtUp, Gap, GapCause};
use crate::backoff::{Backoff, BackoffConfig};
use crate::cluster::Metadata;
use crate::fetch::{Fetcher, LaneId, LogEnds, Outcome, Room, Route};
use crate::record::{Corruption, Decoded, Slice};
use crate::{ConsumerConfig, Error, Position, Time, TopicPartition};

/// What the data path cannot settle by itself.
pub(crate) enum ReaderEvent {
    CaughtUp(CaughtUp),
    Gap(Gap),
    /// Everything before this position has been delivered, and the log no longer has it.
    OutOfRange(TopicPartition, Position),
    Truncated(TopicPartition, Position, Position),
    /// The topic is a new one of the same name. The position, if any, was in the old one.
    Recreated(TopicPartition, Option<Position>),
    Error(Error),
}

/// Reads the assigned partitions: keeps the fetcher, the table and the budget in step.
pub(super) struct Reader {
    pub(super) fetcher: Fetcher,
    pub(super) table: Table,
    intake: Intake,
    max_poll_records: usize,
    retry: BackoffConfig,
    rng: Rng,
    last_tenure: u64,
    last_segment: SegmentId,
}

// Which partitions are read, and from where.
impl Reader {
    pub(super) fn new(config: &ConsumerConfig, mut rng: Rng) -> Self {
        Self {
            fetcher: Fetcher::new(config, rng.u64(..)),
            table: Table::new(config.delivery.max_unacknowledged),
            intake: Intake::new(config),
            max_poll_records: config.delivery.max_poll_records,
            retry: config.client.retry,
            rng,
            last_tenure: 0,
            last_segment: SegmentId::default(),
        }
    }

    /// Adds a partition that has no position yet.
    pub(super) fn add(&mut self, name: &TopicPartition, metadata: &Metadata) {
        self.last_tenure += 1;
        let retry = Backoff::new(self.retry, self.rng.u64(..));
        let partition = Partition::new(
            self.table.now,
            self.last_tenure,
            route(metadata, name),
            retry,
        );
        self.table.insert(name.clone(), partition);
    }

    pub(super) fn remove(&mut self, name: &TopicPartition) {
        self.table.remove(name);
        self.fetcher.stop(name);
    }

    /// Drops the position and everything that was fetched or delivered from it.
    pub(super) fn restart(&mut self, name: &TopicPartition) {
        self.table.update(name, Partition::restart);
        self.fetcher.stop(name);
    }

    /// Reads on from `position`. A move forwards leaves unfinished work as it is.
    pub(super) fn start(&mut self, name: &TopicPartition, position: Position) {
        self.table.update(name, |partition| {
            match &mut partition.ledger {
                Some(ledger) if ledger.frontier().offset() <= position.offset() => {
                    ledger.skip_to(position);
                }
                ledger => {
                    if ledger.is_some() {
                        partition.restart();
                    }
                    partition.ledger = Some(Ledger::new(position));
                }
            }
            partition.queue = Queue::default();
            partition.phase = Phase::Fetching;
            partition.at_end = false;
            self.fetcher.start(name, position, partition.route);
            self.fetcher.set_wanted(name, !partition.standing.held);
        });
    }

    /// Moves a position for a reason other than a seek, and says so.
    pub(super) fn jump(
        &mut self,
        name: &TopicPartition,
        from: Position,
        to: Position,
        cause: GapCause,
    ) {
        // Going back makes deliveries stale, so unfinished ones that the log still has come again.
        let acknowledged = self
            .table
            .acknowledged(name)
            .filter(|_| to.offset() < from.offset());
        let to = acknowledged
            .filter(|at| at.offset() < to.offset())
            .unwrap_or(to);
        self.table.index.events.push_back(ReaderEvent::Gap(Gap {
            partition: name.clone(),
            from,
            to,
            cause,
        }));
        self.start(name, to);
    }

    /// Follows leaders and topic ids. Says whether every partition has a leader.
    pub(super) fn handle_metadata(&mut self, metadata: &Metadata) -> bool {
        let routes = self
            .table
            .iter()
            .map(|(name, partition)| (name, partition, route(metadata, name)));
        let moved = routes.filter(|(_, partition, route)| partition.route != *route);
        for (name, route) in moved
            .map(|(name, _, route)| (name.clone(), route))
            .collect::<Vec<_>>()
        {
            self.reroute(&name, route);
        }
        self.table
            .iter()
            .all(|(_, partition)| partition.route.leader.broker.is_some())
    }

    pub(super) fn reroute(&mut self, name: &TopicPartition, mut route: Route) {
        let recreated = self.table.update(name, |partition| {
            // A deleted topic's id is kept, to tell it from the next one of its name.
            let old_id = partition.route.topic_id;
            route.topic_id = route.topic_id.or(old_id);
            partition.route = route;
            if old_id.is_none() || old_id == route.topic_id {
                return None;
            }
            let position = partition.position();
            self.last_tenure += 1;
            partition.stamp.tenure = self.last_tenure;
            (partition.marks, partition.ends) = (CommitMarks::default(), None);
            Some(ReaderEvent::Recreated(name.clone(), position))
        });
        match recreated.flatten() {
            Some(event) => {
                self.restart(name);
                self.table.index.events.push_back(event);
            }
            None => self.fetcher.set_route(name, route),
        }
    }
}

// Data on its way through.
impl Reader {
    pub(super) fn budget(&self) -> &Budget {
        &self.intake.budget
    }

    pub(super) fn set_time(&mut self, now: Time) {
        self.table.now = now;
    }

    /// The lanes that have a request, of which the caller sends those that [`Self::room_for`] allows.
    pub(super) fn due_lanes(&mut self) -> Vec<LaneId> {
        for name in std::mem::take(&mut self.table.index.flipped) {
            if let Some(partition) = self.table.get(&name) {
                self.fetcher.set_wanted(&name, !partition.standing.held);
            }
        }
        self.intake.blocked_lane = None;
        self.fetcher.due_lanes(self.table.now)
    }

    pub(super) fn room_for(&mut self, lane: LaneId) -> Option<Room> {
        let room = self.intake.room(&self.table);
        let fits = self.fetcher.fits(lane, room);
        self.intake.blocked_lane = (!fits).then_some((lane, room));
        fits.then_some(room)
    }

    pub(super) fn handle_outcome(&mut self, name: &TopicPartition, outcome: Outcome) {
        match outcome {
            Outcome::Fetched {
                lane,
                slices,
                corrupt,
                ends,
            } => self.enqueue(name, lane, slices, corrupt, ends),
            Outcome::OutOfRange => _ = self.table.update(name, |p| p.phase = Phase::OutOfRange),
            Outcome::Truncated(end) => self.handle_truncation(name, end),
            Outcome::Failed(error) => self.table.report(name, error),
            Outcome::Moved(_) => {}
        }
    }

    pub(super) fn has_job(&mut self) -> bool {
        self.intake
            .next_job(&mut self.table, &self.fetcher, None)
            .is_some()
    }

    pub(super) fn take_job(&mut self, only: Option<LaneId>) -> Option<Decode> {
        let (lane, id) = self.intake.next_job(&mut self.table, &self.fetcher, only)?;
        let name = self.table.index.backlog.remove(lane, id)?;
        self.intake.start_job(&mut self.table, name, lane, id)
    }

    /// The jobs that the poller runs itself. Checking plain batches takes about as long as reading
    /// them, and brings them into the cache of the thread that is about to.
    pub(super) fn take_checks(&mut self) -> Vec<Decode> {
        let unchecked = self.table.unchecked(self.max_poll_records).into_iter();
        let start = |(name, lane, id)| self.intake.start_job(&mut self.table, name, lane, id);
        unchecked.filter_map(start).collect()
    }

    pub(super) fn finish_job(&mut self, ticket: Ticket, decoded: Decoded) {
        if let Some(corrupt) = self.intake.finish_job(&mut self.table, ticket, decoded) {
            self.fetcher.stop(&corrupt);
        }
    }

    pub(super) fn deliver(&mut self) -> Vec<Part> {
        self.table
            .deliver(self.max_poll_records, &self.intake.budget)
    }

    /// When memory is short, takes it back from partitions that the application is not reading.
    pub(super) fn sweep(&mut self) -> bool {
        if !self.intake.should_sweep(&self.table, &self.fetcher) {
            return false;
        }
        let now = self.table.now;
        let hoarders: Vec<_> = (self.table.iter())
            .filter(|(_, it)| it.standing.held && now - it.standing_since >= HOLD_LIMIT)
            .filter_map(|(name, partition)| Some((name.clone(), partition.rewind_point()?)))
            .collect();
        hoarders.iter().for_each(|(name, at)| self.start(name, *at));
        !hoarders.is_empty()
    }

    pub(super) fn is_short_of_memory(&self) -> bool {
        self.intake.sweep_at().is_some()
    }

    pub(super) fn trim(&mut self) {
        self.intake.trim();
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        let now = self.table.now;
        let retry = self.table.index.retries.first().map(|(at, _)| *at);
        now.next_of([
            retry,
            self.intake.sweep_at(),
            self.fetcher.next_deadline(now),
        ])
    }

    /// Whether the application's last call has made room for a fetch or a job.
    pub(super) fn take_needs_driver(&mut self) -> bool {
        self.intake.take_unblocked(&self.table, &self.fetcher)
    }

    /// Whether partitions have been held or released since the fetches were last planned.
    pub(super) fn has_stale_plan(&self) -> bool {
        !self.table.index.flipped.is_empty()
    }

    fn enqueue(
        &mut self,
        name: &TopicPartition,
        lane: LaneId,
        slices: Vec<Slice>,
        corrupt: Option<Corruption>,
        ends: Option<LogEnds>,
    ) {
        let reached = self.fetcher.position(name).map(Position::offset);
        let at_end = corrupt.is_none() && ends.is_some_and(|ends| reached >= Some(ends.readable));
        let mut jobs = Vec::new();
        self.table.update(name, |partition| {
            let announce = at_end && !(partition.at_end && slices.is_empty());
            partition.at_end = at_end;
            partition.ends = ends.or(partition.ends);
            for slice in slices {
                let id = self.last_segment.advance();
                jobs.extend(slice.is_laborious().then_some(id));
                partition.queue.push(id, Tail::Raw(slice, lane));
            }
            if let Some(marker) = corrupt
                .map(Tail::Corrupt)
                .or(announce.then_some(Tail::CaughtUp))
            {
                partition.queue.push(self.last_segment.advance(), marker);
            }
        });
        jobs.into_iter()
            .for_each(|id| self.table.index.backlog.insert(lane, id, name));
    }

    fn handle_truncation(&mut self, name: &TopicPartition, end: Position) {
        match self.table.frontier(name) {
            Some(frontier) if frontier.offset() > end.offset() => {
                self.table
                    .update(name, |partition| partition.queue = Queue::default());
                let event = ReaderEvent::Truncated(name.clone(), frontier, end);
                self.table.index.events.push_back(event);
            }
            // The application never saw what is gone.
            Some(frontier) => self.start(name, frontier),
            None => {}
        }
    }
}

pub(super) fn route(metadata: &Metadata, name: &TopicPartition) -> Route {
    Route {
        topic_id: metadata.topic_id(&name.topic),
        leader: metadata.leader(name).unwrap_or_default(),
    }
}
