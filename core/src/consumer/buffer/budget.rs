//! The one memory budget, `fetch.buffer.bytes`.
//!
//! Memory is counted for as long as anything refers to it, by guards that travel with the bytes. A
//! quarter is kept back for decompression, or a budget full of compressed frames could never drain.

use crate::Pool;
use crate::memory::{Charge, Meter};
use crate::record::Chunk;

/// What one job decompresses, and how far such jobs run ahead. Both are sized to stay in cache.
const JOB_OUTPUT: usize = 512 << 10;
const DECODE_AHEAD: usize = 4 << 20;

/// Records that have left the queue, with their claim on the budget.
#[derive(Debug)]
pub(crate) struct Parcel {
    pub(crate) chunk: Chunk,
    _charge: Charge,
}

#[derive(Clone, Debug)]
pub(crate) struct Budget {
    limit: usize,
    /// Any slice of a response pins the whole of it.
    frames: Pool,
    decoded: Pool,
    /// Deliveries that the application holds. They lie within `frames` and `decoded`.
    borrowed: Meter,
    /// Owned records and those that were put back, which have been copied out.
    copied: Meter,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit,
            frames: Pool::new(limit - limit / 4),
            decoded: Pool::new(limit / 4),
            borrowed: Meter::default(),
            copied: Meter::default(),
        }
    }

    pub(crate) fn frame_pool(&self) -> Pool {
        self.frames.clone()
    }

    pub(super) fn decode_pool(&self) -> Pool {
        self.decoded.clone()
    }

    pub(super) fn lend(&self, chunk: Chunk) -> Parcel {
        let _charge = self.borrowed.charge(chunk.size());
        Parcel { chunk, _charge }
    }

    /// Counts a chunk that has been detached from its frame.
    pub(crate) fn count_copy(&self, chunk: Chunk) -> Parcel {
        let _charge = self.copied.charge(chunk.size() + size_of::<Parcel>());
        Parcel { chunk, _charge }
    }

    pub(crate) fn used(&self) -> usize {
        self.frames.frozen() + self.copied.get() + self.decoded.lent()
    }

    /// What only the application can free.
    pub(super) fn held_by_application(&self) -> usize {
        self.borrowed.get() + self.copied.get()
    }

    pub(super) fn job_output(&self) -> usize {
        JOB_OUTPUT.min(self.limit / 32)
    }

    pub(super) fn free_for_fetching(&self) -> usize {
        let decoding = self.decoded.lent().max(self.limit / 4);
        self.limit
            .saturating_sub(self.frames.frozen() + self.copied.get() + decoding)
    }

    /// Whether another job may decompress beside the `running` ones, if `each` takes that much.
    ///
    /// `fetching` is the room that requests in flight have taken. With `starving`, the application
    /// has nothing else to read.
    pub(super) fn may_decompress(
        &self,
        running: usize,
        each: usize,
        fetching: usize,
        starving: bool,
    ) -> bool {
        let decoded = self.decoded.lent() + running * each;
        let others = self.frames.frozen() + self.copied.get() + fetching;
        let allowance = self.limit.saturating_sub(others).max(self.limit / 4);
        if starving && running == 0 {
            // One batch always gets through, however large, unless the application can make room.
            return decoded + self.job_output() <= allowance || self.borrowed.get() == 0;
        }
        decoded + each <= allowance && decoded.saturating_sub(self.borrowed.get()) < DECODE_AHEAD
    }

    /// Gives idle buffers back to the system.
    pub(super) fn trim(&self) {
        self.frames.trim();
        self.decoded.trim();
    }
}
