//! One batch, from its first record to its outcome.
//!
//! ```text
//!        seal()           poll()            written, or failed for good
//! Open ─────────▶ Ready ─────────▶ InFlight ───────────────────────────▶ Settled
//!   │             ▲   ▲               │ │
//!   └──▶ Away ────┘   └──── retry ────┘ │ too large, or some records are bad
//!  compress ▲                           │
//!           └───────── split ───────────┘
//! ```

use bytes::Bytes;

use crate::record::{self, BatchProducer, BatchWriter};
use crate::{Error, Offset, Result, Time};

/// Names a record, and a batch by its first. The order is that in which batches were opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RecordId {
    /// Counts the batches that the producer has opened. The pieces of one share it.
    pub(super) serial: u64,
    pub(super) index: u32,
}

impl RecordId {
    pub(super) fn plus(self, records: u32) -> Self {
        let index = self.index + records;
        Self { index, ..self }
    }
}

pub(super) struct Batch {
    pub(super) id: RecordId,
    pub(super) count: u32,
    pub(super) opened_at: Time,
    pub(super) state: State,
    /// Its size before compression.
    pub(super) plain_size: usize,
    /// What it counts for against `buffer.memory`.
    pub(super) charge: usize,
    /// What its bytes say, from the first attempt until the partition's sequence restarts.
    pub(super) stamp: Option<BatchProducer>,
    /// An attempt may have been written, or may still be on its way.
    pub(super) in_doubt: bool,
    /// Its only doubt is that of the batch that it was split from.
    pub(super) inherits_doubt: bool,
    pub(super) failures: usize,
    /// Why the last attempt failed.
    pub(super) trouble: Option<Box<Error>>,
}

pub(super) enum State {
    /// It takes records until it is sealed. Once ripe, it no longer lingers.
    Open {
        writer: BatchWriter,
        is_ripe: bool,
    },
    /// A job is compressing or splitting it.
    Away,
    Ready(Bytes),
    InFlight(Bytes),
    /// It waits only for the batches before it, so that results come in order.
    Settled(Result<Written, Box<Error>>),
}

/// What a broker said of a batch that it wrote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Written {
    pub(super) base_offset: Option<Offset>,
    pub(super) log_append_time: Option<i64>,
}

impl Batch {
    /// What a batch costs besides its bytes, roughly.
    pub(super) const OVERHEAD: usize = 512;

    pub(super) fn new(id: RecordId, count: u32, opened_at: Time, state: State) -> Self {
        Self {
            id,
            count,
            opened_at,
            state,
            plain_size: 0,
            charge: Self::OVERHEAD,
            stamp: None,
            in_doubt: false,
            inherits_doubt: false,
            failures: 0,
            trouble: None,
        }
    }

    /// Stamps a batch that is ready with `next`, and moves that on.
    pub(super) fn take_stamp(&mut self, next: &mut BatchProducer) {
        if let State::Ready(bytes) = &mut self.state {
            *bytes = record::restamp(std::mem::take(bytes), *next);
            self.stamp = Some(*next);
            // After the largest number comes 0.
            next.base_sequence = next.base_sequence.wrapping_add_unsigned(self.count) & i32::MAX;
        }
    }

    pub(super) fn is_settled(&self) -> bool {
        matches!(self.state, State::Settled(_))
    }

    /// Whether it has yet to be sent, or to be sent again.
    pub(super) fn is_waiting(&self) -> bool {
        !matches!(self.state, State::InFlight(_) | State::Settled(_))
    }

    /// Moves the state out, leaving [`State::Away`].
    pub(super) fn take_state(&mut self) -> State {
        std::mem::replace(&mut self.state, State::Away)
    }
}
