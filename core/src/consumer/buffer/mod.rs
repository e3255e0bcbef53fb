//! The data path, from fetch responses to deliveries and their acknowledgements.
//!
//! ```text
//!   Fetcher ─ slices ─▶ queue ─ jobs ─▶ chunks ─ deliver() ─▶ application
//!                                          ▲                      │
//!                                          └── put back ──────────┴── ack ─▶ ledger
//! ```

mod budget;
mod delivery;
mod intake;
mod jobs;
mod ledger;
mod partition;
mod queue;
mod table;

use std::collections::BTreeMap;

use fastrand::Rng;

pub(crate) use self::budget::Budget;
pub(crate) use self::delivery::Part;
use self::intake::{HOLD_LIMIT, Intake};
pub(crate) use self::jobs::{Decode, Ticket};
use self::ledger::{CommitMarks, Ledger};
use self::partition::{Partition, Phase};
use self::queue::{Queue, SegmentId, Tail};
use self::table::Table;
use super::event::{CaughtUp, Gap, GapCause};
use super::status::PartitionStatus;
use crate::backoff::{Backoff, BackoffConfig};
use crate::cluster::Metadata;
use crate::commit::Entry;
use crate::fetch::{Fetcher, LaneId, LogEnds, Outcome, Room, Route};
use crate::record::{Corruption, Decoded, Slice};
use crate::{ConsumerConfig, Error, Offset, Position, Result, Time, TopicPartition};

/// What the data path cannot settle by itself.
pub(super) enum ReaderEvent {
    CaughtUp(CaughtUp),
    Gap(Gap),
    /// Everything before this position has been delivered, and the log no longer has it.
    OutOfRange(TopicPartition, Position),
    Truncated(TopicPartition, Position, Position),
    /// The topic is a new one of the same name. The position, if any, was in the old one.
    Recreated(TopicPartition, Option<Position>),
    Error(Error),
}

/// Reads the assigned partitions.
pub(super) struct Reader {
    pub(super) fetcher: Fetcher,
    table: Table,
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

    pub(super) fn partitions(&self) -> impl Iterator<Item = &TopicPartition> {
        self.table.iter().map(|(name, _)| name)
    }

    pub(super) fn contains(&self, name: &TopicPartition) -> bool {
        self.table.get(name).is_some()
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

    /// Stops a partition until the application seeks.
    pub(super) fn stop(&mut self, name: &TopicPartition, error: Error) {
        self.table.update(name, |partition| {
            partition.phase = Phase::Stopped(error.clone())
        });
        self.report(name, error);
    }

    pub(super) fn report(&mut self, name: &TopicPartition, error: Error) {
        self.table
            .update(name, |partition| partition.last_error = Some(error.clone()));
        self.table.index.events.push_back(ReaderEvent::Error(error));
    }

    /// Why partitions have stopped.
    pub(super) fn stoppages(&self) -> impl Iterator<Item = &Error> {
        self.table
            .iter()
            .filter_map(|(_, partition)| match &partition.phase {
                Phase::Stopped(error) if !partition.paused => Some(error),
                _ => None,
            })
    }

    pub(super) fn corruption(&self, name: &TopicPartition) -> Option<&Corruption> {
        match &self.table.get(name)?.phase {
            Phase::Stopped(Error::Corrupt { corruption, .. }) => Some(corruption),
            _ => None,
        }
    }

    pub(super) fn set_paused(&mut self, name: &TopicPartition, paused: bool) {
        self.table
            .update(name, |partition| partition.paused = paused);
    }

    pub(super) fn paused(&self) -> Vec<TopicPartition> {
        self.table.select(|partition| partition.paused)
    }

    pub(super) fn start_revoking(&mut self, name: &TopicPartition) {
        self.table
            .update(name, |partition| partition.revoking = true);
    }

    /// Where the next delivery starts, unless that is being looked up. An error if it cannot be.
    pub(super) fn position(&self, name: &TopicPartition) -> Option<Result<Position>> {
        let Some(partition) = self.table.get(name) else {
            return Some(Err(Error::not_assigned(name)));
        };
        match (partition.position(), &partition.phase) {
            (None, Phase::Stopped(error)) => Some(Err(error.clone())),
            (position, _) => position.map(Ok),
        }
    }

    pub(super) fn status(&self, name: &TopicPartition) -> Option<PartitionStatus> {
        Some(self.table.get(name)?.status(self.table.max_unacknowledged))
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

    pub(super) fn poll_event(&mut self) -> Option<ReaderEvent> {
        self.table.index.events.pop_front()
    }
}

// Data on its way in.
impl Reader {
    pub(super) fn budget(&self) -> &Budget {
        &self.intake.budget
    }

    pub(super) fn set_time(&mut self, now: Time) {
        self.table.now = now;
    }

    /// The lanes that have a request, of which the caller sends those that [`Self::room_for`] allows.
    pub(super) fn due_lanes(&mut self) -> Vec<LaneId> {
        for name in self.table.index.flipped.drain(..).collect::<Vec<_>>() {
            if let Some(partition) = self.table.get(&name) {
                self.fetcher.set_wanted(&name, !partition.standing.held);
            }
        }
        self.intake.blocked_lane = None;
        self.fetcher.due_lanes(self.table.now)
    }

    pub(super) fn room_for(&mut self, lane: LaneId) -> Option<Room> {
        let room =
            Some(self.intake.room(&self.table)).filter(|&room| self.fetcher.fits(lane, room));
        self.intake.blocked_lane = room.is_none().then_some(lane);
        room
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
            Outcome::Failed(error) => self.report(name, error),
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

    pub(super) fn handle_timeout(&mut self) {
        self.table.handle_timeout();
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

    pub(super) fn trim(&self) {
        self.intake.budget.trim();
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

    /// Whether the application's last call has made work for the driver.
    pub(super) fn take_needs_driver(&mut self) -> bool {
        self.intake.take_unblocked(&self.table, &self.fetcher)
            || !self.table.index.flipped.is_empty()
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
        let mut compressed = Vec::new();
        self.table.update(name, |partition| {
            let announce = at_end && !(partition.at_end && slices.is_empty());
            partition.at_end = at_end;
            partition.ends = ends.or(partition.ends);
            for slice in slices {
                let id = self.last_segment.advance();
                compressed.extend(slice.is_compressed().then_some(id));
                partition.queue.push(id, Tail::Raw(slice, lane));
            }
            if let Some(marker) = corrupt
                .map(Tail::Corrupt)
                .or(announce.then_some(Tail::CaughtUp))
            {
                partition.queue.push(self.last_segment.advance(), marker);
            }
        });
        compressed
            .into_iter()
            .for_each(|id| self.table.index.backlog.insert(lane, id, name));
    }

    fn handle_truncation(&mut self, name: &TopicPartition, end: Position) {
        match self.frontier(name) {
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

    fn frontier(&self, name: &TopicPartition) -> Option<Position> {
        Some(self.table.get(name)?.ledger.as_ref()?.frontier())
    }
}

// Deliveries, and what may be committed.
impl Reader {
    pub(super) fn is_deliverable(&self) -> bool {
        self.table.index.deliverable > 0
    }

    pub(super) fn deliver(&mut self) -> Vec<Part> {
        self.table
            .deliver(self.max_poll_records, &self.intake.budget)
    }

    /// Finishes `part`, wholly or up to `through`.
    pub(super) fn acknowledge(&mut self, part: &Part, through: Option<Position>) {
        self.table.update(&part.partition, |p| {
            p.acknowledge(part.stamp, part.end(), through)
        });
    }

    /// Has what is unfinished of `part` delivered again. Returns its start, if that will happen.
    pub(super) fn put_back(&mut self, part: Part) -> Option<(TopicPartition, Offset)> {
        let now = self.table.now;
        let (first, retry_at) = self.table.update(&part.partition, |partition| {
            let first = partition.put_back(now, part.stamp, part.parcel);
            (
                first.filter(|_| !partition.revoking),
                partition.retry.until(),
            )
        })?;
        self.table
            .index
            .retries
            .insert((retry_at, part.partition.clone()));
        Some((part.partition, first?))
    }

    /// Lets each of `pieces` be finished on its own, in place of `whole`.
    pub(super) fn split(&mut self, whole: &Part, pieces: &[Part]) {
        self.table.update(&whole.partition, |partition| {
            if let Some(ledger) = partition.ledger_for(whole.stamp) {
                ledger.split(whole.end(), pieces.iter().map(Part::chunk));
            }
        });
    }

    pub(super) fn has_outstanding(&self, name: &TopicPartition) -> bool {
        self.table.get(name).is_some_and(Partition::has_outstanding)
    }

    /// Whether the partition has been ours ever since `part` was delivered.
    pub(super) fn still_owns(&self, part: &Part) -> bool {
        self.table
            .get(&part.partition)
            .is_some_and(|p| p.stamp.tenure == part.stamp.tenure)
    }

    /// The entry that commits a partition's finished prefix, unless it has no position or, with
    /// `if_needed`, the coordinator has it already.
    pub(super) fn prepare_commit(
        &mut self,
        name: &TopicPartition,
        if_needed: bool,
    ) -> Option<Entry> {
        let acknowledged = self.acknowledged(name)?;
        self.table.update(name, |partition| {
            (!if_needed || partition.marks.lacks(acknowledged)).then(|| {
                partition.marks.submitted = Some(acknowledged.offset());
                Entry {
                    checkpoint: acknowledged.into(),
                    topic_id: partition.route.topic_id,
                }
            })
        })?
    }

    /// The application commits `position` itself.
    pub(super) fn override_commit(&mut self, name: &TopicPartition, position: Position) {
        self.table.update(name, |partition| {
            partition.marks.submitted = Some(position.offset());
            partition.override_commit(position);
        });
    }

    /// The coordinator holds `position`, as a commit or a lookup has shown.
    pub(super) fn note_stored(&mut self, name: &TopicPartition, position: Position) {
        self.table.update(name, |partition| {
            partition.marks.stored = Some(position);
            partition.marks.submitted.get_or_insert(position.offset());
        });
    }

    /// Makes the next automatic commit repeat the position, whatever the coordinator seems to hold.
    pub(super) fn doubt_stored(&mut self, name: &TopicPartition, error: Option<&Error>) {
        self.table.update(name, |partition| {
            partition.marks.submitted = None;
            partition.last_error = error.cloned().or(partition.last_error.take());
        });
    }

    pub(super) fn statuses(&self) -> BTreeMap<TopicPartition, PartitionStatus> {
        let bound = self.table.max_unacknowledged;
        self.table
            .iter()
            .map(|(name, partition)| (name.clone(), partition.status(bound)))
            .collect()
    }

    fn acknowledged(&self, name: &TopicPartition) -> Option<Position> {
        Some(self.table.get(name)?.ledger.as_ref()?.acknowledged())
    }
}

pub(super) fn route(metadata: &Metadata, name: &TopicPartition) -> Route {
    Route {
        topic_id: metadata.topic_id(&name.topic),
        leader: metadata.leader(name).unwrap_or_default(),
    }
}
