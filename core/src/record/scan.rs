//! The walk over a response's batch headers.

use std::ops::Range;

use bytes::Bytes;

use super::aborted::{Aborted, AbortedTransaction, Tracker};
use super::batch::{self, Batch, BatchHeader, HEADER_LEN, MAGIC, at};
use super::{Corruption, CorruptionCause, Slice};
use crate::Position;

/// Each slice costs a trip through the engine's lock, so it holds a fraction of a millisecond's work.
const SLICE_SIZE: usize = 1 << 20;
const COMPRESSED_SLICE_SIZE: usize = 128 << 10;

/// What [`scan`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scan {
    /// The whole batches. They cover the log from the start position to `next`, with no holes.
    pub slices: Vec<Slice>,
    /// Where to fetch next: after the last whole batch, and never before the start position.
    ///
    /// No CRC has been checked yet. If a slice turns out to be corrupt, this and all later slices
    /// are void.
    pub next: Position,
    /// A header that cannot be read, right after the slices.
    pub corrupt: Option<Corruption>,
}

/// Cuts one partition's `records`, fetched at `from`, into slices. It reads only batch headers and
/// transaction markers.
///
/// `aborted` is the response's list, in any order, or empty to read uncommitted data. A last batch
/// that the fetch's size limit cut short is dropped.
pub fn scan(records: Bytes, from: Position, aborted: Vec<AbortedTransaction>) -> Scan {
    let mut transactions = Tracker::new(aborted);
    let mut slices = Vec::new();
    let mut run = Run::starting(0, from);
    // The first batch may start before `from`, so order is judged between batches only.
    let mut floor = 0;
    let corrupt = loop {
        let rest = &records[run.bytes.end..];
        let Some(batch) = Batch::read(rest).filter(|batch| is_sound(batch.header, floor)) else {
            break diagnose(rest, run.next, floor);
        };
        if !run.has_room_for(batch) {
            let following = Run::starting(run.bytes.end, run.next);
            slices.push(std::mem::replace(&mut run, following).into_slice(&records));
        }
        run.push(batch, transactions.is_aborted(batch));
        floor = batch.header.next_offset();
    };
    let next = run.next;
    if !run.bytes.is_empty() {
        slices.push(run.into_slice(&records));
    }
    Scan {
        slices,
        next,
        corrupt,
    }
}

#[inline]
fn is_sound(header: BatchHeader<'_>, floor: i64) -> bool {
    header.as_bytes()[at::MAGIC] == MAGIC
        && header.base_offset() >= floor
        && header.next_offset() > header.base_offset()
        && header.last_offset_delta() >= 0
}

/// Why `bytes` do not start with a sound batch, or `None` if they only end too soon.
#[cold]
fn diagnose(bytes: &[u8], from: Position, floor: i64) -> Option<Corruption> {
    let magic = *bytes.get(at::MAGIC)?;
    let length = i32::from_be_bytes(*bytes[at::LENGTH..].first_chunk()?);
    let following = usize::try_from(length)
        .ok()
        .and_then(|length| batch::base_offset(bytes.get(at::LEADER_EPOCH + length..)?));

    // These bytes may be no header at all. Two fields that agree are evidence that they are one.
    let end = BatchHeader::read(bytes)
        .filter(|header| header.last_offset_delta().checked_add(1) == Some(header.count()))
        .map(BatchHeader::next_offset);

    let (end, cause) = match magic {
        // An old message carries its last offset where a batch carries its first.
        0 | 1 if length >= SMALLEST_OLD_MESSAGE => (
            end.or(batch::base_offset(bytes)?.checked_add(1)),
            CorruptionCause::OldFormat { magic },
        ),
        _ if length < SMALLEST_BATCH => {
            let cause = CorruptionCause::Length { length };
            return Some(Corruption::new(from, end, cause));
        }
        MAGIC => {
            let header = BatchHeader::read(bytes).filter(|&header| !is_sound(header, floor))?;
            let cause = CorruptionCause::Offsets {
                base_offset: header.base_offset(),
                last_offset_delta: header.last_offset_delta(),
            };
            (end, cause)
        }
        _ => (end, CorruptionCause::UnknownFormat { magic }),
    };
    let end = end.map(|end| end.min(following.unwrap_or(end)));
    Some(Corruption::new(from, end, cause))
}

/// The least that the length field can say, in each format.
const SMALLEST_BATCH: i32 = (HEADER_LEN - at::LEADER_EPOCH) as i32;
const SMALLEST_OLD_MESSAGE: i32 = 14;

/// The batches that will make the next slice.
struct Run {
    bytes: Range<usize>,
    from: Position,
    next: Position,
    compressed: bool,
    aborted: Vec<Range<i64>>,
}

impl Run {
    fn starting(at: usize, from: Position) -> Self {
        Self {
            bytes: at..at,
            from,
            next: from,
            compressed: false,
            aborted: Vec::new(),
        }
    }

    fn has_room_for(&self, batch: Batch<'_>) -> bool {
        let limit = if self.compressed || batch.header.is_compressed() {
            COMPRESSED_SLICE_SIZE
        } else {
            SLICE_SIZE
        };
        self.bytes.is_empty() || self.bytes.end - self.bytes.start + batch.size() <= limit
    }

    fn push(&mut self, batch: Batch<'_>, aborted: bool) {
        let header = batch.header;
        self.bytes.end += batch.size();
        self.next = header.advance(self.next);
        self.compressed |= header.is_compressed();
        if aborted {
            match self.aborted.last_mut() {
                Some(last) if last.end == header.base_offset() => last.end = header.next_offset(),
                _ => self
                    .aborted
                    .push(header.base_offset()..header.next_offset()),
            }
        }
    }

    fn into_slice(self, records: &Bytes) -> Slice {
        Slice {
            following: batch::base_offset(&records[self.bytes.end..]),
            bytes: records.slice(self.bytes),
            from: self.from,
            next: self.next,
            compressed: self.compressed,
            aborted: Aborted::new(self.aborted),
        }
    }
}
