//! The buffer that a compressed slice is decoded into.
//!
//! Batches are laid end to end, each as its header and then its plain records, so that one iterator
//! reads this buffer and a fetched frame alike. The headers' lengths are stale here, which is
//! harmless: they are only needed to skip hidden batches, and those are left out.

use bytes::Bytes;

use super::batch::{Batch, HEADER_LEN};
use super::codec::{Decompressor, Failure, Size};
use super::{CorruptionCause, Limits};
use crate::{Buffer, Pool};

/// Buffers above this size come in multiples of it, so that the pool holds few different sizes.
const GRAIN: usize = 32 << 10;
/// A loose upper bound on a batch's size is followed up to this much...
const MODEST_GUESS: usize = 1 << 20;
/// ...or up to this many times the compressed size. Beyond that, the data has to prove it.
const MODEST_RATIO: usize = 16;
const GROWTH: usize = 4;

pub(super) struct Output<'a> {
    pool: &'a Pool,
    target: usize,
    max_batch: usize,
    decompressor: &'a mut Decompressor,
    buffer: Option<Buffer>,
    used: usize,
    /// The highest compression ratio so far, rounded up.
    ratio: usize,
}

impl<'a> Output<'a> {
    pub(super) fn new(limits: &Limits, pool: &'a Pool, decompressor: &'a mut Decompressor) -> Self {
        Self {
            pool,
            target: limits.output,
            // No batch could have been written with more.
            max_batch: limits.max_batch.min(i32::MAX as usize - GRAIN),
            decompressor,
            buffer: None,
            used: 0,
            ratio: 1,
        }
    }

    /// Adds a batch, and returns where its plain records start and those records.
    ///
    /// `None` means that there is no room, which never happens to the first batch. The buffer is
    /// sized for that one and some of the `later` ones.
    pub(super) fn append<'b>(
        &mut self,
        batch: Batch<'_>,
        later: impl Iterator<Item = Batch<'b>>,
    ) -> Result<Option<(usize, &[u8])>, CorruptionCause> {
        let start = self.used + HEADER_LEN;
        let room = self.room_for(batch)?;
        if self.buffer.is_none() {
            let mut capacity = self.plan(room, later);
            while !self.write(batch, capacity)? {
                self.buffer = None;
                let grown = capacity.saturating_mul(GROWTH);
                capacity = grown.min(HEADER_LEN + self.max_batch);
            }
        } else {
            let capacity = self.buffer.as_deref().map_or(0, <[u8]>::len);
            let likely = room.min(batch.size().saturating_mul(self.ratio));
            if likely > capacity - self.used || !self.write(batch, capacity)? {
                return Ok(None);
            }
        }
        let end = self.used;
        Ok(self.buffer.as_ref().map(|all| (start, &all[start..end])))
    }

    /// Shares the first `len` bytes. They move rather than pin a buffer that is half empty.
    pub(super) fn finish(self, len: usize) -> Bytes {
        match self.buffer {
            Some(buffer) if len >= buffer.len() / 2 => buffer.freeze(),
            Some(buffer) if len > 0 => {
                let mut smaller = self.pool.take(len);
                smaller.copy_from_slice(&buffer[..len]);
                smaller.freeze()
            }
            _ => Bytes::new(),
        }
    }

    /// The room to set aside for a batch, header included.
    fn room_for(&self, batch: Batch<'_>) -> Result<usize, CorruptionCause> {
        let body = batch.body();
        if !batch.header.is_compressed() {
            return Ok(batch.size());
        }
        let records = match batch.header.compression()?.plain_size(body) {
            Size::AtLeast(size) if size > self.max_batch => return Err(self.too_large()),
            Size::AtLeast(size) => size,
            Size::AtMost(size) => {
                let modest = body.len().saturating_mul(MODEST_RATIO);
                let modest = modest.max(self.target.min(MODEST_GUESS));
                size.min(modest).min(self.max_batch)
            }
        };
        Ok(HEADER_LEN + records)
    }

    /// The size of a buffer for a batch that needs `first`, and for those that fit after it.
    fn plan<'b>(&self, first: usize, later: impl Iterator<Item = Batch<'b>>) -> usize {
        let mut total = first;
        for room in later.map_while(|batch| self.room_for(batch).ok()) {
            if room > self.target.saturating_sub(total) {
                break;
            }
            total += room;
        }
        if total > GRAIN {
            total = total.next_multiple_of(GRAIN);
        }
        total
    }

    /// Returns whether the batch fitted. If there is no buffer yet, one of `capacity` is taken.
    fn write(&mut self, batch: Batch<'_>, capacity: usize) -> Result<bool, CorruptionCause> {
        let buffer = self.buffer.get_or_insert_with(|| self.pool.take(capacity));
        let Some((header, room)) = buffer[self.used..].split_first_chunk_mut() else {
            return Ok(false);
        };
        *header = *batch.header.as_bytes();

        let codec = batch.header.compression()?;
        let capped = batch.header.is_compressed() && room.len() >= self.max_batch;
        let room = if capped {
            &mut room[..self.max_batch]
        } else {
            room
        };
        match self.decompressor.decompress(codec, batch.body(), room) {
            Ok(len) => {
                self.used += HEADER_LEN + len;
                self.ratio = self.ratio.max((HEADER_LEN + len).div_ceil(batch.size()));
                Ok(true)
            }
            Err(Failure::Full) if capped => Err(self.too_large()),
            Err(Failure::Full) => Ok(false),
            Err(Failure::Invalid(reason)) => Err(CorruptionCause::Codec { codec, reason }),
        }
    }

    fn too_large(&self) -> CorruptionCause {
        CorruptionCause::TooLarge {
            limit: self.max_batch,
        }
    }
}
