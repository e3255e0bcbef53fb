//! One partition's batches, which are written once and in order.
//!
//! A broker takes a producer's batches only in sequence, and recognises its last five. So a batch
//! is sent again with the same stamp until its fate is known.
//!
//! A batch that will never be written as stamped leaves a hole, behind which nothing is taken. The
//! sequence is then *broken*. Each batch in doubt is sent once more to learn its fate, and only
//! then do the others start again in a new epoch, where a broker would not recognise them.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::batch::{Batch, RecordId, State, Written};
use super::identity::Identity;
use super::jobs::{Piece, Task};
use super::verdict::{Failure, Remedy, Verdict};
use crate::backoff::Backoff;
use crate::record::{self, BatchProducer};
use crate::wire::{Api, BrokerId};
use crate::{Error, Time, TopicPartition};

/// A broker that has forgotten a producer takes any sequence number, so a second batch could
/// overtake a refused first. Several travel together only this soon after a write.
const TRUST: Duration = Duration::from_secs(10);

/// What the settings mean for a partition.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rules {
    /// How far from the oldest unfinished batch one may be sent.
    pub(super) window: usize,
    pub(super) retries: usize,
}

pub(super) struct Partition {
    pub(super) name: TopicPartition,
    leader: Option<BrokerId>,
    pub(super) batches: VecDeque<Batch>,
    /// The size of the last batch, which the next is likely to reach.
    pub(super) usual_size: usize,
    /// Requests that carry a batch of ours, which may have expired since.
    in_flight: usize,
    trusted_until: Time,
    backoff: Backoff,
    /// The last batch that has been sent. Only those up to it have anything to sort out.
    sent_through: u64,
    last_written: RecordId,
    /// The next batch's stamp.
    next_stamp: Option<BatchProducer>,
    is_broken: bool,
    /// The first batch of this sequence that has gone, and is known never to have been written.
    hole: Option<RecordId>,
}

impl Partition {
    pub(super) fn new(name: TopicPartition, backoff: Backoff) -> Self {
        Self {
            name,
            leader: None,
            batches: VecDeque::new(),
            usual_size: 0,
            in_flight: 0,
            trusted_until: Time::ZERO,
            backoff,
            sent_through: 0,
            last_written: RecordId::default(),
            next_stamp: None,
            is_broken: false,
            hole: None,
        }
    }

    pub(super) fn leader(&self) -> Option<BrokerId> {
        self.leader
    }

    pub(super) fn set_leader(&mut self, leader: Option<BrokerId>) {
        if std::mem::replace(&mut self.leader, leader) != leader {
            self.trusted_until = Time::ZERO;
            self.backoff.reset();
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.batches.is_empty() && self.in_flight == 0
    }

    pub(super) fn retry_at(&self) -> Time {
        self.backoff.until()
    }

    pub(super) fn find(&self, id: RecordId) -> Option<usize> {
        // It is nearly always among the first of what may be thousands.
        let early = self.batches.iter().take(8).position(|batch| batch.id == id);
        early.or_else(|| self.batches.binary_search_by_key(&id, |b| b.id).ok())
    }

    /// The batch to send next, unless the partition has to wait for a reply.
    pub(super) fn next(&self, now: Time, rules: Rules) -> Option<usize> {
        if self.in_flight > 0 && (self.is_broken || now >= self.trusted_until) {
            return None;
        }
        let probe = || self.sent().position(|b| b.in_doubt && b.is_waiting());
        let in_order = || (self.batches.iter().take(rules.window)).position(Batch::is_waiting);
        self.is_broken.then(probe).flatten().or_else(in_order)
    }

    /// Sends the batch that [`Self::next`] gave, if it is ready and can be stamped.
    pub(super) fn launch(&mut self, at: usize, identity: Option<&mut Identity>) -> Option<Bytes> {
        if !matches!(self.batches[at].state, State::Ready(_)) {
            return None;
        }
        if let Some(identity) = identity {
            self.stamp(at, identity)?;
        }
        let batch = &mut self.batches[at];
        let State::Ready(bytes) = batch.take_state() else {
            unreachable!("it was ready a moment ago");
        };
        (batch.state, batch.inherits_doubt) = (State::InFlight(bytes.clone()), false);
        self.sent_through = self.sent_through.max(batch.id.serial);
        self.in_flight += 1;
        Some(bytes)
    }

    /// Gives the work that has to be done before the batch can go again.
    pub(super) fn handle_verdict(
        &mut self,
        now: Time,
        (broker, id): (BrokerId, RecordId),
        verdict: Verdict,
        rules: Rules,
    ) -> Option<Task> {
        self.in_flight -= 1;
        let at = self.find(id).filter(|&at| !self.batches[at].is_settled())?;
        let task = match verdict {
            Verdict::Written(written) => {
                self.succeed(at, written);
                if at == 0 && self.leader == Some(broker) {
                    self.trusted_until = now + TRUST;
                    self.backoff.reset();
                }
                None
            }
            Verdict::Failed(failure) => {
                self.trusted_until = Time::ZERO;
                // The batches of one flight fail together, and a new leader need not be waited for.
                if self.backoff.is_over(now) && self.leader.is_none_or(|leader| leader == broker) {
                    self.backoff.fail(now);
                }
                self.recover(at, failure, rules)
            }
        };
        self.fail_overtaken();
        task
    }

    /// Gives up on a batch, whatever its state.
    pub(super) fn fail(&mut self, at: usize, cause: Error) {
        if self.batches[at].is_settled() {
            return;
        }
        self.batches[at].in_doubt |= matches!(self.batches[at].state, State::InFlight(_));
        self.leave_sequence(at);
        let batch = &mut self.batches[at];
        let error = Error::of_send(&self.name, batch.in_doubt, cause);
        batch.state = State::Settled(Err(error.into()));
    }

    pub(super) fn pop_settled(&mut self) -> Option<Batch> {
        self.batches.pop_front_if(|batch| batch.is_settled())
    }

    /// The batches that have been sent, and the pieces of those.
    fn sent(&self) -> impl Iterator<Item = &Batch> {
        (self.batches.iter()).take_while(|batch| batch.id.serial <= self.sent_through)
    }

    fn stamp(&mut self, at: usize, identity: &mut Identity) -> Option<()> {
        if self.next_stamp.is_none() || self.is_broken && !self.batches[at].in_doubt {
            self.next_stamp = Some(identity.begin(self.next_stamp)?);
            (self.is_broken, self.hole) = (false, None);
            let sent = self.sent().count();
            self.batches.range_mut(..sent).for_each(|b| b.stamp = None);
        }
        if self.batches[at].stamp.is_none() {
            self.batches[at].take_stamp(self.next_stamp.as_mut()?);
        }
        Some(())
    }

    fn succeed(&mut self, at: usize, mut written: Written) {
        let batch = &mut self.batches[at];
        // Of a batch that it already has, a broker gives the latest timestamp, whatever its type.
        if let State::InFlight(bytes) = &batch.state
            && batch.in_doubt
        {
            (written.log_append_time).take_if(|time| Some(*time) == record::max_timestamp(bytes));
        }
        batch.state = State::Settled(Ok(written));
        let id = batch.id;
        self.last_written = self.last_written.max(id);

        // The broker has taken a piece, so it has not got the whole and can no longer take it.
        let is_sibling = |batch: &&mut Batch| batch.id.serial == id.serial && batch.inherits_doubt;
        for piece in self.batches.range_mut(at + 1..).take_while(is_sibling) {
            (piece.in_doubt, piece.inherits_doubt) = (false, false);
        }
    }

    fn recover(&mut self, at: usize, failure: Failure, rules: Rules) -> Option<Task> {
        let Failure { error, remedy, .. } = failure;
        let batch = &mut self.batches[at];
        let State::InFlight(bytes) = batch.take_state() else {
            unreachable!("only a batch that is in flight gets a verdict");
        };
        batch.state = State::Ready(bytes.clone());
        batch.in_doubt |= failure.in_doubt;

        let pieces = match remedy {
            Remedy::Resequence if batch.stamp.is_some() => {
                self.resequence(at, error, rules);
                return None;
            }
            Remedy::Retry => {
                self.retry(at, error, rules);
                return None;
            }
            // Only their sequence numbers keep the pieces from repeating what was written.
            _ if batch.in_doubt && batch.stamp.is_none() => None,
            Remedy::Remove(culprits) if !batch.in_doubt => Piece::around(batch.count, culprits),
            Remedy::Halve | Remedy::Remove(_) => Piece::halves(batch.count),
            Remedy::Resequence | Remedy::None => None,
        };
        // The refusal was of these bytes, so what is left of the partition need not wait.
        self.backoff.reset();
        let Some(pieces) = pieces else {
            self.fail(at, error);
            return None;
        };
        if !self.batches[at].in_doubt {
            self.leave_sequence(at);
        }
        self.batches[at].state = State::Away;
        Some(Task::Split(bytes, pieces))
    }

    fn retry(&mut self, at: usize, error: Error, rules: Rules) {
        let batch = &mut self.batches[at];
        batch.failures += 1;
        if batch.failures > rules.retries {
            self.fail(at, error);
        } else {
            batch.trouble = Some(error.into());
        }
    }

    /// The batch is not among the broker's last, and is not the next that it expects.
    fn resequence(&mut self, at: usize, error: Error, rules: Rules) {
        let id = self.batches[at].id;
        let mut earlier = self.batches.range(..at).filter(|batch| !batch.is_settled());
        let is_first = earlier.clone().next().is_none();
        let is_behind_hole = self.hole.is_some_and(|hole| hole < id);
        if self.is_broken && (is_behind_hole || earlier.any(|batch| !batch.in_doubt)) {
            // No attempt at it can ever be taken.
            self.batches[at].in_doubt = false;
            self.backoff.reset();
        } else if is_first && self.batches[at].in_doubt {
            // The log has lost it, or a restart has left the broker remembering only a later one.
            self.fail(at, error);
        } else if is_first && !std::mem::replace(&mut self.is_broken, true) {
            self.retry(at, error, rules);
        }
    }

    /// The batch is not going to be sent with its stamp again.
    fn leave_sequence(&mut self, at: usize) {
        let batch = &mut self.batches[at];
        if batch.stamp.take().is_some() {
            self.is_broken = true;
            if !batch.in_doubt {
                self.hole = Some(self.hole.map_or(batch.id, |hole| hole.min(batch.id)));
            }
        }
    }

    /// A broker that has lost our state may take a batch after refusing the one before, which can
    /// then no longer be written in order.
    fn fail_overtaken(&mut self) {
        if self.next_stamp.is_none() {
            return;
        }
        for at in 0..self
            .batches
            .partition_point(|batch| batch.id < self.last_written)
        {
            if self.batches[at].is_waiting() && !self.batches[at].in_doubt {
                let code = ResponseError::OutOfOrderSequenceNumber;
                let why = Some("the broker took later records first");
                self.fail(at, Error::refused_with(Api::Produce, &self.name, code, why));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backoff::BackoffConfig;
    use crate::record::{BatchOptions, BatchWriter};

    #[test]
    fn after_the_largest_sequence_number_comes_zero() {
        let backoff = Backoff::new(BackoffConfig::default(), 0);
        let mut partition = Partition::new(TopicPartition::new("t", 0), backoff.clone());
        partition.next_stamp = Some(BatchProducer {
            id: 7,
            epoch: 3,
            base_sequence: i32::MAX - 4,
        });
        for (serial, count) in [(1, 3), (2, 3), (3, 1)] {
            let empty = State::Ready(BatchWriter::new(BatchOptions::default()).finish());
            let batch = Batch::new(RecordId { serial, index: 0 }, count, Time::ZERO, empty);
            partition.batches.push_back(batch);
        }

        let mut identity = Identity::new(backoff);
        let sent = [0, 1, 2].map(|at| partition.launch(at, Some(&mut identity)).unwrap());

        let sequence = |batch: Bytes| i32::from_be_bytes(*batch[53..].first_chunk().unwrap());
        assert_eq!(sent.map(sequence), [i32::MAX - 4, i32::MAX - 1, 1]);
    }
}
