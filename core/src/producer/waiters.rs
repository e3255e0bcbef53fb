//! Sends that wait for metadata or for memory.

use std::collections::{BTreeMap, BTreeSet};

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
    deadlines: BTreeSet<(Time, OpId)>,
    /// Those who want memory, and have yet to be granted it.
    in_line: BTreeSet<OpId>,
    claimed: usize,
    granted: usize,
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
        if let Want::Memory(bytes) = want {
            self.claimed += bytes;
            self.in_line.insert(op);
        }
        self.deadlines.insert((deadline, op));
        self.all.insert(op, (want, deadline));
    }

    pub(super) fn remove(&mut self, op: OpId) -> Option<Want> {
        let (want, deadline) = self.all.remove(&op)?;
        self.deadlines.remove(&(deadline, op));
        self.in_line.remove(&op);
        self.claimed -= want.bytes();
        if let Want::Granted(bytes) = want {
            self.granted -= bytes;
        }
        Some(want)
    }

    pub(super) fn pop_expired(&mut self, now: Time) -> Option<(OpId, Want)> {
        let &(_, op) = self.deadlines.first().filter(|&&(at, _)| now >= at)?;
        Some((op, self.remove(op)?))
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

    /// Sets memory aside for the first in line, if there is enough of `free` left.
    pub(super) fn grant(&mut self, free: usize) -> Option<OpId> {
        let (want, _) = self.all.get_mut(self.in_line.first()?)?;
        let bytes = Some(want.bytes()).filter(|bytes| self.granted + bytes <= free)?;
        *want = Want::Granted(bytes);
        self.granted += bytes;
        self.in_line.pop_first()
    }

    /// Removes those for whom `outcome` has one.
    pub(super) fn end<T>(&mut self, outcome: impl Fn(&Want) -> Option<T>) -> Vec<(OpId, T)> {
        let ended = (self.all.iter()).filter_map(|(&op, (want, _))| Some((op, outcome(want)?)));
        let ended: Vec<_> = ended.collect();
        ended.iter().for_each(|&(op, _)| _ = self.remove(op));
        ended
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.deadlines.first().map(|&(at, _)| at)
    }
}
