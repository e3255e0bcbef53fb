//! The assigned partitions, and the indexes that keep a poll from visiting them all.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::budget::Budget;
use super::jobs::Backlog;
use super::partition::{Milestone, Partition, Phase};
use super::queue::SegmentId;
use super::{Part, ReaderEvent};
use crate::consumer::event::CaughtUp;
use crate::fetch::LaneId;
use crate::record::Chunk;
use crate::{Error, Time, TopicPartition};

/// A delivery stops growing here, so that it is still in cache when the application reads it.
const DELIVERY_BYTES: usize = 1 << 20;

/// How much one poll checks, over all partitions, so that this too stays in cache.
const CHECK_BYTES: usize = 256 << 10;

pub(super) struct Table {
    pub(super) now: Time,
    pub(super) max_unacknowledged: usize,
    partitions: BTreeMap<TopicPartition, Partition>,
    pub(super) index: Index,
}

/// What is derived from the partitions. Only [`Table::update`] and its kin keep it true.
#[derive(Default)]
pub(super) struct Index {
    /// Whose turn it is to deliver. An entry may have stopped being deliverable.
    rota: VecDeque<TopicPartition>,
    pub(super) deliverable: usize,
    pub(super) waiting_bytes: usize,
    pub(super) backlog: Backlog,
    /// When partitions that were put back may be delivered again.
    pub(super) retries: BTreeSet<(Time, TopicPartition)>,
    /// Those that have become held, or stopped being so, since the fetcher was told.
    pub(super) flipped: Vec<TopicPartition>,
    pub(super) events: VecDeque<ReaderEvent>,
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

    pub(super) fn select(&self, pick: impl Fn(&Partition) -> bool) -> Vec<TopicPartition> {
        let picked = self.iter().filter(|(_, partition)| pick(partition));
        picked.map(|(name, _)| name.clone()).collect()
    }

    pub(super) fn insert(&mut self, name: TopicPartition, partition: Partition) {
        self.remove(&name);
        self.partitions.insert(name, partition);
    }

    pub(super) fn remove(&mut self, name: &TopicPartition) {
        if let Some(partition) = self.partitions.remove(name) {
            self.index.deliverable -= usize::from(partition.standing.deliverable);
            self.index.waiting_bytes -= partition.waiting_bytes();
            if partition.in_rota {
                self.index.rota.retain(|other| other != name);
            }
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

    /// The uncompressed segments that the next delivery will need.
    pub(super) fn unchecked(&self, max_records: usize) -> Vec<(TopicPartition, LaneId, SegmentId)> {
        let mut unchecked = Vec::new();
        let (mut records, mut bytes) = (0, 0);
        let rota = self.index.rota.iter().take(max_records);
        for (name, partition) in rota.filter_map(|name| Some((name, self.get(name)?))) {
            if partition.standing.held {
                continue;
            }
            records += partition.queue.front().map_or(0, Chunk::len);
            if let Some((lane, id, size)) = partition.queue.unchecked_front() {
                unchecked.push((name.clone(), lane, id));
                bytes += size;
            }
            if records >= max_records || bytes >= CHECK_BYTES {
                break;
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
            && let Some(name) = self.index.rota.pop_front()
        {
            let Some(partition) = self.partitions.get_mut(&name) else {
                continue;
            };
            let waiting_before = partition.waiting_bytes();
            let parcel = partition.take(max_records - records, budget);
            if parcel.is_none() && partition.standing.deliverable {
                // Its records are unchecked or do not fit, so it keeps its turn for the next delivery.
                self.index.rota.push_front(name);
                break;
            }
            partition.in_rota = false;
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

    pub(super) fn handle_timeout(&mut self) {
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

impl Index {
    /// Expects the partition's waiting bytes to have been taken off, and adds them back.
    fn settle(
        &mut self,
        now: Time,
        bound: usize,
        name: &TopicPartition,
        partition: &mut Partition,
    ) {
        while let Some(milestone) = partition.next_milestone() {
            let name = name.clone();
            self.events.push_back(match milestone {
                Milestone::CaughtUp(position) => ReaderEvent::CaughtUp(CaughtUp {
                    partition: name,
                    position,
                }),
                Milestone::OutOfRange(position) => ReaderEvent::OutOfRange(name, position),
                Milestone::Corrupt(corruption) => {
                    let error = Error::Corrupt {
                        partition: name,
                        corruption,
                    };
                    partition.phase = Phase::Stopped(error.clone());
                    partition.last_error = Some(error.clone());
                    ReaderEvent::Error(error)
                }
            });
        }

        let standing = partition.derive_standing(now, bound);
        let before = std::mem::replace(&mut partition.standing, standing);
        self.waiting_bytes += partition.waiting_bytes();
        if standing != before {
            partition.standing_since = now;
            self.deliverable += usize::from(standing.deliverable);
            self.deliverable -= usize::from(before.deliverable);
        }
        if standing.deliverable && !std::mem::replace(&mut partition.in_rota, true) {
            self.rota.push_back(name.clone());
        }
        if standing.held != before.held {
            self.flipped.push(name.clone());
            // Jobs are dropped from the backlog while their partition is held.
            for (lane, id) in partition.queue.compressed_segments() {
                self.backlog.insert(lane, id, name);
            }
        }
    }
}
