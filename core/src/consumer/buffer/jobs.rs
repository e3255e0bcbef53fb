//! Checking and decompressing, as jobs that run outside the lock.

use std::collections::BTreeMap;

use super::queue::SegmentId;
use crate::client::{Value, Work};
use crate::fetch::LaneId;
use crate::record::{Decoded, Decompressor, Limits, Rest, Slice};
use crate::{Pool, TopicPartition};

/// One slice to decode.
#[derive(Debug)]
pub(crate) struct Decode {
    pub(super) ticket: Ticket,
    pub(super) slice: Slice,
    pub(super) limits: Limits,
    pub(super) pool: Pool,
}

/// Says where the outcome of a [`Decode`] belongs.
#[derive(Debug)]
pub(crate) struct Ticket {
    pub(super) partition: TopicPartition,
    pub(super) segment: SegmentId,
    /// `None` for a slice that is only checked.
    pub(super) decompressor: Option<Decompressor>,
}

impl Decode {
    pub(crate) fn run(mut self) -> (Ticket, Decoded) {
        let decoded = match &mut self.ticket.decompressor {
            Some(tables) => self.slice.decode_with(&self.limits, &self.pool, tables),
            None => self.slice.decode(&self.limits, &self.pool),
        };
        (self.ticket, decoded)
    }
}

impl Work for Decode {
    fn run(self: Box<Self>) -> Value {
        Box::new(Decode::run(*self))
    }

    fn decline(self: Box<Self>) -> Value {
        let nothing = Decoded {
            chunks: Vec::new(),
            rest: Rest::More(self.slice),
        };
        Box::new((self.ticket, nothing))
    }
}

/// The segments that need a job, oldest first within the lane that read them.
///
/// An entry may outlive its segment. Whoever takes it checks.
#[derive(Debug, Default)]
pub(super) struct Backlog(BTreeMap<LaneId, BTreeMap<SegmentId, TopicPartition>>);

impl Backlog {
    pub(super) fn insert(&mut self, lane: LaneId, id: SegmentId, partition: &TopicPartition) {
        self.0
            .entry(lane)
            .or_default()
            .insert(id, partition.clone());
    }

    pub(super) fn oldest(
        &self,
        only: Option<LaneId>,
    ) -> Option<(LaneId, SegmentId, &TopicPartition)> {
        let lanes = self
            .0
            .iter()
            .filter(|(lane, _)| only.is_none_or(|only| only == **lane));
        let fronts = lanes.filter_map(|(&lane, segments)| {
            let (&id, partition) = segments.first_key_value()?;
            Some((lane, id, partition))
        });
        fronts.min_by_key(|&(_, id, _)| id)
    }

    pub(super) fn remove(&mut self, lane: LaneId, id: SegmentId) -> Option<TopicPartition> {
        self.0.get_mut(&lane)?.remove(&id)
    }
}
