//! Which partitions have a batch to send, to whom and when.
//!
//! A partition that has nothing, or waits for a reply, is not here and costs nothing.

use std::collections::{BTreeMap, BTreeSet};

use super::batch::RecordId;
use crate::wire::BrokerId;
use crate::{Time, TopicPartition};

/// Where a partition stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Turn {
    /// It goes with `broker`'s next request, and calls for one from `due` on.
    Listed {
        broker: BrokerId,
        batch: RecordId,
        due: Time,
    },
    /// It backs off until then.
    Resting(Time),
}

#[derive(Default)]
pub(super) struct Schedule {
    turns: BTreeMap<TopicPartition, Turn>,
    outlets: BTreeMap<BrokerId, Outlet>,
    resting: BTreeSet<(Time, TopicPartition)>,
}

/// What goes to one broker.
#[derive(Default)]
pub(super) struct Outlet {
    /// Oldest batch first, so that a request that cannot hold them all starves nobody.
    listed: BTreeMap<RecordId, TopicPartition>,
    dues: BTreeSet<(Time, RecordId)>,
    pub(super) in_flight: usize,
    /// The batches of the next request that went away to be compressed, oldest first.
    pub(super) awaited: Vec<(TopicPartition, RecordId)>,
}

impl Outlet {
    pub(super) fn first_from(&self, from: RecordId) -> Option<(RecordId, TopicPartition)> {
        let (&id, partition) = self.listed.range(from..).next()?;
        Some((id, partition.clone()))
    }

    pub(super) fn due_at(&self) -> Option<Time> {
        self.dues.first().map(|&(due, _)| due)
    }
}

impl Schedule {
    pub(super) fn set(&mut self, partition: &TopicPartition, turn: Option<Turn>) {
        let old = match (self.turns.get_mut(partition), turn) {
            (Some(old), Some(turn)) if *old == turn => return,
            (Some(old), Some(turn)) => Some(std::mem::replace(old, turn)),
            (Some(_), None) => self.turns.remove(partition),
            (None, Some(turn)) => self.turns.insert(partition.clone(), turn),
            (None, None) => return,
        };
        match old {
            Some(Turn::Listed { broker, batch, due }) => {
                let outlet = self.outlet(broker);
                outlet.listed.remove(&batch);
                outlet.dues.remove(&(due, batch));
            }
            Some(Turn::Resting(until)) => _ = self.resting.remove(&(until, partition.clone())),
            None => {}
        }
        match turn {
            Some(Turn::Listed { broker, batch, due }) => {
                let outlet = self.outlet(broker);
                outlet.listed.insert(batch, partition.clone());
                outlet.dues.insert((due, batch));
            }
            Some(Turn::Resting(until)) => _ = self.resting.insert((until, partition.clone())),
            None => {}
        }
    }

    pub(super) fn outlet(&mut self, broker: BrokerId) -> &mut Outlet {
        self.outlets.entry(broker).or_default()
    }

    /// The brokers that have something to send and room for a request, with when it is due.
    pub(super) fn open_outlets(
        &self,
        max_in_flight: usize,
    ) -> impl Iterator<Item = (BrokerId, Time)> {
        let open = (self.outlets.iter()).filter(move |(_, o)| o.in_flight < max_in_flight);
        open.filter_map(|(&broker, outlet)| Some((broker, outlet.due_at()?)))
    }

    /// The partition whose backoff ends first.
    pub(super) fn first_resting(&self) -> Option<&(Time, TopicPartition)> {
        self.resting.first()
    }
}
