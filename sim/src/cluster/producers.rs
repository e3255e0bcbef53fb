//! What a partition remembers of idempotent producers.

use std::collections::{BTreeMap, VecDeque};

use kafka_protocol::ResponseError;

use super::Answer;
use super::batch::Batch;

/// How many of a producer's last batches a broker recognises when they come again.
const REMEMBERED_BATCHES: usize = 5;

/// It outlives retention and compaction, as Kafka's does.
#[derive(Default)]
pub(super) struct Producers(BTreeMap<i64, Producer>);

#[derive(Default)]
struct Producer {
    epoch: i16,
    /// The last batches of that epoch, oldest first.
    batches: VecDeque<Written>,
}

struct Written {
    /// Its first sequence number, and the one after its last.
    sequences: (i32, i32),
    base_offset: i64,
}

impl Producers {
    /// Checks a batch's epoch and sequence, and gives its base offset if it was written before.
    pub(super) fn check(&self, batch: &Batch) -> Answer<Option<i64>> {
        // A producer that the partition does not know may start at any sequence.
        let Some(known) = self.0.get(&batch.producer.id) else {
            return Ok(None);
        };
        if batch.producer.epoch < known.epoch {
            return Err(ResponseError::InvalidProducerEpoch);
        }
        let mut expected = 0;
        if batch.producer.epoch == known.epoch {
            let mut earlier = known.batches.iter();
            if let Some(same) = earlier.find(|it| it.sequences == batch.sequences()) {
                return Ok(Some(same.base_offset));
            }
            expected = known.batches.back().map_or(0, |last| last.sequences.1);
        }
        let in_order = batch.producer.base_sequence == expected;
        in_order
            .then_some(None)
            .ok_or(ResponseError::OutOfOrderSequenceNumber)
    }

    /// A broker that starts reads a snapshot, which has only each producer's last batch.
    pub(super) fn reload(&mut self) {
        for known in self.0.values_mut() {
            known.batches.drain(..known.batches.len().saturating_sub(1));
        }
    }

    pub(super) fn note(&mut self, batch: &Batch) {
        if batch.producer.id < 0 || batch.producer.base_sequence < 0 {
            return;
        }
        let known = self.0.entry(batch.producer.id).or_default();
        if std::mem::replace(&mut known.epoch, batch.producer.epoch) != known.epoch {
            known.batches.clear();
        }
        if known.batches.len() == REMEMBERED_BATCHES {
            known.batches.pop_front();
        }
        known.batches.push_back(Written {
            sequences: batch.sequences(),
            base_offset: batch.base_offset,
        });
    }
}
