//! Runs of whole batches, and decoding them.

use std::fmt;

use bytes::Bytes;

use super::aborted::Aborted;
use super::batch::{self, Batch, HEADER_LEN};
use super::chunker::Chunker;
use super::output::Output;
use super::{Chunk, Corruption, CorruptionCause, Decompressor};
use crate::{Pool, Position};

/// Less than this is checked in less time than it takes to hand it to another thread.
const WORTH_A_JOB: usize = 32 << 10;

/// What [`Slice::decode`] checks, and how much it produces.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Whether to check each batch's CRC, including those of batches that deliver nothing.
    pub check_crcs: bool,
    /// The most records in one chunk. Zero counts as one.
    pub max_records: usize,
    /// About how many bytes one call decompresses. It always takes at least one batch.
    pub output: usize,
    /// The most bytes that one batch's records may decompress to.
    pub max_batch: usize,
}

/// What one call of [`Slice::decode`] produced.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Decoded {
    /// They cover the log from the slice's start to where `rest` starts, with no holes.
    pub chunks: Vec<Chunk>,
    /// What comes after the chunks.
    pub rest: Rest,
}

/// The part of a slice that was not decoded.
#[derive(Clone, Debug)]
pub enum Rest {
    /// Nothing is left.
    Done,
    /// This did not fit in [`Limits::output`].
    More(Slice),
    /// The next batch cannot be read.
    Corrupt(Corruption),
}

/// A run of whole batches that any thread can decode on its own. It pins the response's frame.
#[derive(Clone)]
pub struct Slice {
    pub(super) bytes: Bytes,
    pub(super) from: Position,
    pub(super) next: Position,
    pub(super) compressed: bool,
    pub(super) aborted: Aborted,
    /// The base offset of the batch after these, if the response showed it.
    pub(super) following: Option<i64>,
}

impl Slice {
    /// Where the slice starts. Records before this position are not delivered.
    pub fn from(&self) -> Position {
        self.from
    }

    /// Where the slice ends.
    pub fn next(&self) -> Position {
        self.next
    }

    /// The size in bytes, as fetched.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Whether any batch is compressed. Only then does decoding take memory from the pool.
    pub fn is_compressed(&self) -> bool {
        self.compressed
    }

    /// Whether to decode it beside the application, and not on the application's own thread.
    pub(crate) fn is_laborious(&self) -> bool {
        self.compressed || self.size() >= WORTH_A_JOB
    }

    /// Checks, decompresses and validates batches. Each is validated whole before any of it is in
    /// a chunk.
    ///
    /// The chunks of a compressed slice share one buffer from `pool` and do not pin the frame.
    /// Those of an uncompressed slice point into the frame, and nothing is copied.
    pub fn decode(self, limits: &Limits, pool: &Pool) -> Decoded {
        self.decode_with(limits, pool, &mut Decompressor::default())
    }

    pub(crate) fn decode_with(
        self,
        limits: &Limits,
        pool: &Pool,
        decompressor: &mut Decompressor,
    ) -> Decoded {
        let mut chunker = Chunker::new(self.from, limits.max_records);
        if !self.compressed {
            let rest = self.walk(limits, &mut chunker, |chunker, batch, at| {
                chunker.add(batch.header, batch.body(), at + HEADER_LEN)?;
                Ok(true)
            });
            let chunks = chunker.finish(&self.bytes, &self.aborted);
            return Decoded { chunks, rest };
        }

        let mut output = Output::new(limits, pool, decompressor);
        let rest = self.walk(limits, &mut chunker, |chunker, batch, at| {
            let later = Batch::read_all(&self.bytes[at + batch.size()..])
                .filter(|batch| !self.aborted.hides(batch.header));
            let Some((at, records)) = output.append(batch, later)? else {
                return Ok(false);
            };
            chunker.add(batch.header, records, at)?;
            Ok(true)
        });
        let bytes = output.finish(chunker.end());
        let chunks = chunker.finish(&bytes, &Aborted::default());
        Decoded { chunks, rest }
    }

    /// Passes each batch that has something to deliver to `take`, along with where it starts,
    /// until that returns `false`.
    #[inline]
    fn walk(
        &self,
        limits: &Limits,
        chunker: &mut Chunker,
        mut take: impl FnMut(&mut Chunker, Batch<'_>, usize) -> Result<bool, CorruptionCause>,
    ) -> Rest {
        let mut at = 0;
        for batch in Batch::read_all(&self.bytes) {
            let header = batch.header;
            let mut step = || {
                // A damaged header could hide a batch that should be delivered, so check all.
                if limits.check_crcs {
                    batch.check_crc()?;
                }
                if self.aborted.hides(header) || header.next_offset() <= self.from.offset().get() {
                    return Ok(true);
                }
                take(chunker, batch, at)
            };
            match step() {
                Ok(true) => chunker.pass(header),
                Ok(false) => return Rest::More(self.tail(at, chunker.position())),
                Err(cause) => {
                    let following =
                        batch::base_offset(&self.bytes[at + batch.size()..]).or(self.following);
                    let from = chunker.position();
                    return Rest::Corrupt(Corruption::in_batch(from, header, following, cause));
                }
            }
            at += batch.size();
        }
        Rest::Done
    }

    fn tail(&self, at: usize, from: Position) -> Self {
        let bytes = self.bytes.slice(at..);
        let compressed = Batch::read_all(&bytes).any(|batch| batch.header.is_compressed());
        Self {
            bytes,
            from,
            compressed,
            aborted: self.aborted.clone(),
            ..*self
        }
    }
}

impl fmt::Debug for Slice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Slice")
            .field("from", &self.from)
            .field("next", &self.next)
            .field("size", &self.size())
            .field("compressed", &self.compressed)
            .finish()
    }
}
