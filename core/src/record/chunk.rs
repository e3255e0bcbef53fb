//! Validated records, ready to deliver.

use std::fmt;
use std::iter::FusedIterator;

use bytes::Bytes;

use super::Record;
use super::aborted::Aborted;
use super::batch::{BatchHeader, Context, HEADER_LEN};
use super::fields::Fields;
use crate::{Offset, Position, TopicPartition};

/// Validated records that cover one range of a partition's log. Cloning it copies no record.
///
/// The range may hold offsets with nothing to deliver, and even no record at all.
#[derive(Clone)]
pub struct Chunk {
    /// From the first record to the end of the last, with any batch headers and hidden batches
    /// that lie between them.
    pub(super) bytes: Bytes,
    pub(super) start: Start,
    pub(super) len: usize,
    pub(super) aborted: Aborted,
    pub(super) from: Position,
    pub(super) next: Position,
}

/// The batch that some bytes start in the middle of.
#[derive(Clone, Copy)]
pub(super) struct Start {
    pub(super) batch: Context,
    /// How many of its records come before the next header.
    pub(super) left: usize,
}

/// Where one record lies in its chunk, and the range of the log that it stands for.
#[derive(Clone, Copy)]
pub(crate) struct Spot {
    at: usize,
    end: usize,
    start: Start,
    pub(crate) from: Position,
    pub(crate) next: Position,
}

/// As much of a [`Spot`] as it takes to read and to acknowledge its record.
#[derive(Clone, Copy)]
pub(crate) struct Bookmark {
    at: usize,
    batch: Context,
    pub(crate) end: Offset,
}

impl Spot {
    #[inline]
    pub(crate) fn bookmark(self) -> Bookmark {
        Bookmark {
            at: self.at,
            batch: self.start.batch,
            end: self.next.offset(),
        }
    }
}

impl Start {
    pub(super) const NONE: Self = Self {
        batch: Context::NONE,
        left: 0,
    };
}

impl Chunk {
    /// Where the range starts.
    #[inline]
    pub fn from(&self) -> Position {
        self.from
    }

    /// Where the range ends: what to commit once every record is finished.
    #[inline]
    pub fn next(&self) -> Position {
        self.next
    }

    /// The number of records.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the range has no record to deliver.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The size in bytes, decompressed. The buffer that the chunk pins may be larger.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The records, in order, labelled as coming from `partition`.
    #[inline]
    pub fn iter<'a>(&'a self, partition: &'a TopicPartition) -> ChunkIter<'a> {
        ChunkIter {
            partition,
            cursor: self.cursor(),
        }
    }

    /// The part from `position` on. A position outside the range counts as its nearer end.
    #[must_use]
    pub fn skip_to(&self, position: Position) -> Self {
        let from = match position.offset() {
            offset if offset < self.from.offset() => self.from,
            offset if offset > self.next.offset() => self.next,
            _ => position,
        };
        let mut cursor = self.cursor();
        let mut ahead = cursor.clone();
        while let Some(fields) = ahead.next()
            && ahead.at.batch.offset(fields.offset_delta) < from.offset().get()
        {
            cursor = ahead.clone();
        }
        cursor.seek_record();
        Self {
            bytes: self.bytes.slice_ref(cursor.bytes),
            start: cursor.at,
            len: cursor.len,
            aborted: self.aborted.clone(),
            from,
            next: self.next,
        }
    }

    /// A copy with bytes of its own, which pins no frame and no pooled buffer.
    #[must_use]
    pub fn detach(&self) -> Self {
        Self {
            bytes: Bytes::copy_from_slice(&self.bytes),
            aborted: self.aborted.clone(),
            ..*self
        }
    }

    /// One detached chunk for each record. Together they cover this chunk's range, if it has any.
    pub fn singles(&self) -> impl Iterator<Item = Self> + '_ {
        self.spots().map(|spot| self.copy(spot, 1))
    }

    /// A detached chunk of the record at `bookmark`.
    pub(crate) fn single(&self, bookmark: &Bookmark) -> Self {
        let spot = self.spots().find(|spot| spot.at == bookmark.at);
        self.copy(spot.expect("the bookmark is this chunk's"), 1)
    }

    /// Gives detached chunks of up to `size` bytes, or of one record, that together cover this one.
    pub(crate) fn copy_in_blocks(&self, size: usize, mut take: impl FnMut(Self)) {
        let mut spots = self.spots();
        let Some(mut block) = spots.next() else {
            return;
        };
        let mut len = 1;
        for spot in spots {
            if spot.end - block.at > size {
                take(self.copy(block, len));
                (block, len) = (spot, 0);
            }
            (block.end, block.next, len) = (spot.end, spot.next, len + 1);
        }
        take(self.copy(block, len));
    }

    #[inline]
    pub(crate) fn record_at<'a>(
        &'a self,
        bookmark: &Bookmark,
        partition: &'a TopicPartition,
    ) -> Record<'a> {
        Record {
            partition,
            batch: bookmark.batch,
            fields: Fields::read(&mut &self.bytes[bookmark.at..]).expect("it has been validated"),
        }
    }

    #[inline]
    pub(crate) fn spots(&self) -> Spots<'_> {
        Spots {
            chunk: self,
            cursor: self.cursor(),
            position: self.from,
        }
    }

    /// A detached chunk of the `len` records that `span` stretches over.
    fn copy(&self, span: Spot, len: usize) -> Self {
        Self {
            bytes: Bytes::copy_from_slice(&self.bytes[span.at..span.end]),
            start: span.start,
            len,
            aborted: self.aborted.clone(),
            from: span.from,
            next: span.next,
        }
    }

    #[inline]
    fn cursor(&self) -> Cursor<'_> {
        Cursor {
            bytes: &self.bytes,
            at: self.start,
            len: self.len,
            aborted: &self.aborted,
        }
    }
}

impl fmt::Debug for Chunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chunk")
            .field("from", &self.from)
            .field("next", &self.next)
            .field("len", &self.len)
            .field("size", &self.size())
            .finish()
    }
}

/// The records of a [`Chunk`].
#[derive(Clone)]
pub struct ChunkIter<'a> {
    partition: &'a TopicPartition,
    cursor: Cursor<'a>,
}

impl<'a> Iterator for ChunkIter<'a> {
    type Item = Record<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Record<'a>> {
        let fields = self.cursor.next()?;
        Some(Record {
            partition: self.partition,
            batch: self.cursor.at.batch,
            fields,
        })
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.cursor.len, Some(self.cursor.len))
    }
}

impl ExactSizeIterator for ChunkIter<'_> {}

impl FusedIterator for ChunkIter<'_> {}

impl fmt::Debug for ChunkIter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChunkIter")
            .field("partition", self.partition)
            .field("len", &self.cursor.len)
            .finish()
    }
}

/// The [`Spot`] of each record of a chunk.
pub(crate) struct Spots<'a> {
    chunk: &'a Chunk,
    cursor: Cursor<'a>,
    position: Position,
}

impl Iterator for Spots<'_> {
    type Item = Spot;

    // Each caller wants only a few of the fields, and inlining drops the rest.
    #[inline(always)]
    fn next(&mut self) -> Option<Spot> {
        let (chunk, cursor) = (self.chunk, &mut self.cursor);
        cursor.seek_record()?;
        let (at, start) = (chunk.size() - cursor.bytes.len(), cursor.at);
        let fields = cursor.next()?;
        let next = match cursor.len {
            0 => chunk.next,
            _ => start.batch.position_after(fields.offset_delta),
        };
        Some(Spot {
            at,
            end: chunk.size() - cursor.bytes.len(),
            start,
            from: std::mem::replace(&mut self.position, next),
            next,
        })
    }
}

/// A place in a chunk. The bytes were validated, so only their end makes a method return `None`.
#[derive(Clone)]
struct Cursor<'a> {
    bytes: &'a [u8],
    at: Start,
    len: usize,
    aborted: &'a Aborted,
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    fn next(&mut self) -> Option<Fields<'a>> {
        self.seek_record()?;
        self.len -= 1;
        self.at.left -= 1;
        Fields::read(&mut self.bytes)
    }

    /// Steps over headers and hidden batches, so that the bytes start with a record.
    #[inline(always)]
    fn seek_record(&mut self) -> Option<()> {
        if self.len == 0 {
            return None;
        }
        while self.at.left == 0 {
            let header = BatchHeader::read(self.bytes)?;
            if self.aborted.hides(header) {
                self.bytes = self.bytes.get(header.size()..)?;
                continue;
            }
            self.bytes = &self.bytes[HEADER_LEN..];
            self.at = Start {
                batch: header.context(),
                left: header.count() as usize,
            };
        }
        Some(())
    }
}
