//! Sends that wait for metadata or for memory.

use std::collections::BTreeMap;

use crate::Time;
use crate::client::OpId;
use crate::cluster::Need;

pub(super) enum Want {
    Metadata(Need),
    Memory(usize),
    /// The memory is set aside, and the sender has been told.
    Granted(usize),
}

/// Newcomers may pass those who wait, but only with memory that leaves enough for them all. So a
/// large record is never starved, and senders do not end up taking turns.
#[derive(Default)]
pub(super) struct Waiters {
    /// Oldest first, each with when it gives up.
    all: BTreeMap<OpId, (Want, Time)>,
    claimed: usize,
}

impl Want {
    fn bytes(&self) -> usize {
        match self {
            Self::Metadata(_) => 0,
            Self::Memory(bytes) | Self::Granted(bytes) => *bytes,
        }
    }
}

impl Waiters {
    pub(super) fn insert(&mut self, op: OpId, want: Want, deadline: Time) {
        self.claimed += want.bytes();
        self.all.insert(op, (want, deadline));
    }

    pub(super) fn remove(&mut self, op: OpId) -> Option<Want> {
        let (want, _) = self.all.remove(&op)?;
        self.claimed -= want.bytes();
        Some(want)
    }

    /// The memory that is spoken for.
    pub(super) fn claimed(&self) -> usize {
        self.claimed
    }

    pub(super) fn needs(&self) -> impl Iterator<Item = &Need> {
        self.all.values().filter_map(|(want, _)| match want {
            Want::Metadata(need) => Some(need),
            _ => None,
        })
    }

    /// Sets `free` memory aside for as many as it serves, and gives those who have yet to be told.
    pub(super) fn grant(&mut self, mut free: usize) -> Vec<OpId> {
        let mut granted = Vec::new();
        for (&op, (want, _)) in &mut self.all {
            let Some(left) = free.checked_sub(want.bytes()) else {
                break;
            };
            free = left;
            if let Want::Memory(bytes) = *want {
                *want = Want::Granted(bytes);
                granted.push(op);
            }
        }
        granted
    }

    /// Removes those for whom `outcome` has one.
    pub(super) fn end<T>(&mut self, outcome: impl Fn(&Want, Time) -> Option<T>) -> Vec<(OpId, T)> {
        let all = self.all.iter();
        let ended = all.filter_map(|(&op, (want, deadline))| Some((op, outcome(want, *deadline)?)));
        let ended: Vec<_> = ended.collect();
        ended.iter().for_each(|&(op, _)| _ = self.remove(op));
        ended
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.all.values().map(|&(_, deadline)| deadline).min()
    }
}
