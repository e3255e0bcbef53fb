//! The assigned partitions: where each stands, what it delivers, and what may be committed.

use std::collections::{BTreeMap, VecDeque};

use super::budget::Budget;
use super::index::Index;
use super::partition::{Partition, Phase};
use super::queue::SegmentId;
use super::{Part, ReaderEvent};
use crate::commit::Entry;
use crate::consumer::status::PartitionStatus;
use crate::fetch::LaneId;
use crate::record::Corruption;
use crate::{Error, Offset, Position, Result, Time, TopicPartition};

/// A delivery stops growing here, so that it is still in cache when the application reads it.
const DELIVERY_BYTES: usize = 1 << 20;

/// How much one poll checks, over all partitions, so that this too stays in cache.
const CHECK_BYTES: usize = 256 << 10;

pub(crate) struct Table {
    pub(super) now: Time,
    pub(super) max_unacknowledged: usize,
    partitions: BTreeMap<TopicPartition, Partition>,
    pub(super) index: Index,
}

impl Table {
    pub(super) fn new(max_unacknowledged: usize) -> Self {
        Self {
            now: Time::ZERO,
            max_unacknowledged,
            partitions: BTreeMap::new(),
            index: Index::default(),
        }
    }

    pub(super) fn get(&self, name: &TopicPartition) -> Option<&Partition> {
        self.partitions.get(name)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&TopicPartition, &Partition)> {
        self.partitions.iter()
    }

    pub(super) fn insert(&mut self, name: TopicPartition, partition: Partition) {
        self.remove(&name);
        self.partitions.insert(name, partition);
    }

    pub(super) fn remove(&mut self, name: &TopicPartition) {
        if let Some(partition) = self.partitions.remove(name) {
            self.index.remove(&partition);
        }
    }

    /// Changes a partition, then draws the consequences.
    pub(super) fn update<T>(
        &mut self,
        name: &TopicPartition,
        change: impl FnOnce(&mut Partition) -> T,
    ) -> Option<T> {
        let partition = self.partitions.get_mut(name)?;
        self.index.waiting_bytes -= partition.waiting_bytes();
        let outcome = change(partition);
        self.index
            .settle(self.now, self.max_unacknowledged, name, partition);
        Some(outcome)
    }

    pub(crate) fn len(&self) -> usize {
        self.partitions.len()
    }

    pub(crate) fn partitions(&self) -> impl Iterator<Item = &TopicPartition> {
        self.iter().map(|(name, _)| name)
    }

    pub(crate) fn contains(&self, name: &TopicPartition) -> bool {
        self.get(name).is_some()
    }

    /// Stops a partition until the application seeks.
    pub(crate) fn stop(&mut self, name: &TopicPartition, error: Error) {
        self.update(name, |partition| {
            partition.phase = Phase::Stopped(error.clone())
        });
        self.report(name, error);
    }

    pub(crate) fn report(&mut self, name: &TopicPartition, error: Error) {
        self.update(name, |partition| partition.last_error = Some(error.clone()));
        self.index.events.push_back(ReaderEvent::Error(error));
    }

    /// Why partitions have stopped.
    pub(crate) fn stoppages(&self) -> impl Iterator<Item = &Error> {
        self.iter()
            .filter_map(|(_, partition)| match &partition.phase {
                Phase::Stopped(error) if !partition.paused => Some(error),
                _ => None,
            })
    }

    pub(crate) fn corruption(&self, name: &TopicPartition) -> Option<&Corruption> {
        match &self.get(name)?.phase {
            Phase::Stopped(Error::Corrupt { corruption, .. }) => Some(corruption),
            _ => None,
        }
    }

    pub(crate) fn set_paused(&mut self, name: &TopicPartition, paused: bool) {
        self.update(name, |partition| partition.paused = paused);
    }

    pub(crate) fn paused(&self) -> Vec<TopicPartition> {
        let paused = self.iter().filter(|(_, partition)| partition.paused);
        paused.map(|(name, _)| name.clone()).collect()
    }

    pub(crate) fn start_revoking(&mut self, name: &TopicPartition) {
        self.update(name, |partition| partition.revoking = true);
    }

    /// Where the next delivery starts, unless that is being looked up. An error if it cannot be.
    pub(crate) fn position(&self, name: &TopicPartition) -> Option<Result<Position>> {
        let Some(partition) = self.get(name) else {
            return Some(Err(Error::not_assigned(name)));
        };
        match (partition.position(), &partition.phase) {
            (None, Phase::Stopped(error)) => Some(Err(error.clone())),
            (position, _) => position.map(Ok),
        }
    }

    pub(crate) fn status(&self, name: &TopicPartition) -> Option<PartitionStatus> {
        Some(self.get(name)?.status(self.max_unacknowledged))
    }

    pub(crate) fn statuses(&self) -> BTreeMap<TopicPartition, PartitionStatus> {
        let bound = self.max_unacknowledged;
        self.iter()
            .map(|(name, partition)| (name.clone(), partition.status(bound)))
            .collect()
    }

    pub(crate) fn poll_event(&mut self) -> Option<ReaderEvent> {
        self.index.events.pop_front()
    }
}

// Deliveries, and what may be committed.
impl Table {
    /// The small, uncompressed segments that the next delivery will need.
    pub(super) fn unchecked(&self, max_records: usize) -> Vec<(TopicPartition, LaneId, SegmentId)> {
        let mut unchecked = Vec::new();
        let (mut records, mut bytes) = (0, 0);
        let rota = self.index.rota.values().take(max_records);
        let rota = rota.filter_map(|name| Some((name, self.get(name)?, 0)));
        let mut fronts = rota.filter(|(_, partition, _)| !partition.standing.held);
        let mut deeper = VecDeque::new();
        while records < max_records
            && bytes < CHECK_BYTES
            && let Some((name, partition, depth)) = fronts.next().or_else(|| deeper.pop_front())
        {
            let Some(prospect) = partition.queue.prospect(depth) else {
                continue;
            };
            records += prospect.records;
            if let Some((lane, id, size)) = prospect.unchecked {
                unchecked.push((name.clone(), lane, id));
                bytes += size;
            }
            if prospect.is_small {
                deeper.push_back((name, partition, depth + 1));
            }
        }
        unchecked
    }

    /// Up to `max_records`, from the partitions whose turn it is.
    pub(super) fn deliver(&mut self, max_records: usize, budget: &Budget) -> Vec<Part> {
        let mut parts = Vec::new();
        let (mut records, mut bytes) = (0, 0);
        while records < max_records
            && bytes < DELIVERY_BYTES
            && let Some((turn, name)) = self.index.rota.pop_first()
        {
            let Some(partition) = self.partitions.get_mut(&name) else {
                continue;
            };
            let waiting_before = partition.waiting_bytes();
            let parcel = partition.take(max_records - records, budget);
            if parcel.is_none() && partition.standing.deliverable {
                // Its records are unchecked or do not fit, so it keeps its turn for the next delivery.
                self.index.rota.insert(turn, name);
                break;
            }
            partition.turn = None;
            let Some(parcel) = parcel else {
                continue;
            };
            partition.standing_since = self.now;
            self.index.waiting_bytes -= waiting_before;
            let events_before = self.index.events.len();
            self.index
                .settle(self.now, self.max_unacknowledged, &name, partition);
            records += parcel.chunk.len();
            bytes += parcel.chunk.size();
            parts.push(Part::new(name, partition.stamp, parcel));
            // Its later records must not overtake the news that it had caught up here.
            if self.index.events.len() > events_before && partition.standing.deliverable {
                break;
            }
        }
        parts
    }

    pub(crate) fn is_deliverable(&self) -> bool {
        self.index.deliverable > 0
    }

    /// Finishes the range of `part` that ends at `end`, wholly or up to `through`.
    pub(crate) fn acknowledge(&mut self, part: &Part, end: Offset, through: Option<Position>) {
        let finish = |partition: &mut Partition| partition.acknowledge(part.stamp, end, through);
        match self.partitions.get_mut(&part.partition) {
            // All that can follow from finished work is the end of a hold.
            Some(partition) if !partition.standing.held => finish(partition),
            _ => _ = self.update(&part.partition, finish),
        }
    }

    /// Has what is unfinished of `part` delivered again. Returns its start, if that will happen.
    pub(crate) fn put_back(&mut self, part: Part) -> Option<(TopicPartition, Offset)> {
        let now = self.now;
        let (first, retry_at) = self.update(&part.partition, |partition| {
            let first = partition.put_back(now, part.stamp, part.parcel);
            (
                first.filter(|_| !partition.revoking),
                partition.retry.until(),
            )
        })?;
        self.index
            .retries
            .insert((retry_at, part.partition.clone()));
        Some((part.partition, first?))
    }

    /// Lets each record of `whole` be finished on its own.
    pub(crate) fn split(&mut self, whole: &Part) {
        self.update(&whole.partition, |partition| {
            if let Some(ledger) = partition.ledger_for(whole.stamp) {
                ledger.split(whole.chunk());
            }
        });
    }

    pub(crate) fn has_outstanding(&self, name: &TopicPartition) -> bool {
        self.get(name).is_some_and(Partition::has_outstanding)
    }

    /// Whether the partition has been ours ever since `part` was delivered.
    pub(crate) fn still_owns(&self, part: &Part) -> bool {
        self.get(&part.partition)
            .is_some_and(|p| p.stamp.tenure == part.stamp.tenure)
    }

    /// The entry that commits a partition's finished prefix, unless it has no position or, with
    /// `if_needed`, the coordinator has it already.
    pub(crate) fn prepare_commit(
        &mut self,
        name: &TopicPartition,
        if_needed: bool,
    ) -> Option<Entry> {
        let acknowledged = self.acknowledged(name)?;
        self.update(name, |partition| {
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
    pub(crate) fn override_commit(&mut self, name: &TopicPartition, position: Position) {
        self.update(name, |partition| {
            partition.marks.submitted = Some(position.offset());
            partition.override_commit(position);
        });
    }

    /// The coordinator holds `position`, as a commit or a lookup has shown.
    pub(crate) fn note_stored(&mut self, name: &TopicPartition, position: Position) {
        self.update(name, |partition| {
            partition.marks.stored = Some(position);
            partition.marks.submitted.get_or_insert(position.offset());
        });
    }

    /// Makes the next automatic commit repeat the position, whatever the coordinator seems to hold.
    pub(crate) fn doubt_stored(&mut self, name: &TopicPartition, error: Option<&Error>) {
        self.update(name, |partition| {
            partition.marks.submitted = None;
            partition.last_error = error.cloned().or(partition.last_error.take());
        });
    }

    pub(super) fn acknowledged(&self, name: &TopicPartition) -> Option<Position> {
        Some(self.get(name)?.ledger.as_ref()?.acknowledged())
    }

    pub(super) fn frontier(&self, name: &TopicPartition) -> Option<Position> {
        Some(self.get(name)?.ledger.as_ref()?.frontier())
    }

    pub(crate) fn handle_timeout(&mut self) {
        while self
            .index
            .retries
            .first()
            .is_some_and(|(at, _)| *at <= self.now)
            && let Some((_, name)) = self.index.retries.pop_first()
        {
            self.update(&name, |_| ());
        }
    }
}
