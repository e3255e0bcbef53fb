//! What keeps a poll from visiting every partition.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::ReaderEvent;
use super::jobs::Backlog;
use super::partition::{Milestone, Partition, Phase};
use crate::consumer::event::CaughtUp;
use crate::{Error, Time, TopicPartition};

/// What is derived from the partitions. Only `Table::update` and its kin keep it true.
#[derive(Default)]
pub(super) struct Index {
    /// Whose turn it is to deliver. An entry may have stopped being deliverable.
    pub(super) rota: BTreeMap<u64, TopicPartition>,
    last_turn: u64,
    pub(super) deliverable: usize,
    pub(super) waiting_bytes: usize,
    pub(super) backlog: Backlog,
    /// When partitions that were put back may be delivered again.
    pub(super) retries: BTreeSet<(Time, TopicPartition)>,
    /// Those that have become held, or stopped being so, since the fetcher was told.
    pub(super) flipped: Vec<TopicPartition>,
    pub(super) events: VecDeque<ReaderEvent>,
}

impl Index {
    pub(super) fn remove(&mut self, partition: &Partition) {
        self.deliverable -= usize::from(partition.standing.deliverable);
        self.waiting_bytes -= partition.waiting_bytes();
        if let Some(turn) = partition.turn {
            self.rota.remove(&turn);
        }
    }

    /// Expects the partition's waiting bytes to have been taken off, and adds them back.
    pub(super) fn settle(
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
        if standing.deliverable && partition.turn.is_none() {
            self.last_turn += 1;
            partition.turn = Some(self.last_turn);
            self.rota.insert(self.last_turn, name.clone());
        }
        if standing.held != before.held {
            self.flipped.push(name.clone());
            // Jobs are dropped from the backlog while their partition is held.
            for (lane, id) in partition.queue.laborious_segments() {
                self.backlog.insert(lane, id, name);
            }
        }
    }
}
