//! Validating records, and deciding in the same pass where chunks end.

use std::ops::Range;

use bytes::Bytes;

use super::CorruptionCause;
use super::aborted::Aborted;
use super::batch::{BatchHeader, Context};
use super::chunk::{Chunk, Start};
use super::fields::Fields;
use crate::Position;

/// The most bytes in a chunk of several records.
const CHUNK_SIZE: usize = 1 << 20;

/// Takes a slice's batches in order, and notes where in their buffer each chunk lies.
pub(super) struct Chunker {
    max_records: usize,
    closed: Vec<Draft>,
    open: Draft,
    /// Where the open chunk ends so far.
    position: Position,
}

#[derive(Clone)]
struct Draft {
    from: Position,
    bytes: Range<usize>,
    start: Start,
    len: usize,
}

impl Draft {
    fn new(from: Position) -> Self {
        Self {
            from,
            bytes: 0..0,
            start: Start::NONE,
            len: 0,
        }
    }
}

impl Chunker {
    pub(super) fn new(from: Position, max_records: usize) -> Self {
        Self {
            max_records: max_records.max(1),
            closed: Vec::new(),
            open: Draft::new(from),
            position: from,
        }
    }

    pub(super) fn position(&self) -> Position {
        self.position
    }

    /// Where in the buffer the last chunk ends.
    pub(super) fn end(&self) -> usize {
        self.open.bytes.end
    }

    /// Adds a batch's plain `records`, which lie at `at` in the buffer: all of them, or none.
    #[inline]
    pub(super) fn add(
        &mut self,
        header: BatchHeader<'_>,
        records: &[u8],
        at: usize,
    ) -> Result<(), CorruptionCause> {
        let mut validator = Validator::new(header, records)?;
        let end = at + records.len();
        let open = &mut self.open;
        if open.len > 0
            && validator.left <= self.max_records - open.len
            && end - open.bytes.start <= CHUNK_SIZE
        {
            let taken = validator.take(usize::MAX, usize::MAX)?;
            validator.finish()?;
            open.len += taken;
            open.bytes.end = end;
            return Ok(());
        }

        let before = (self.closed.len(), self.open.clone(), self.position);
        let added = self.add_in_parts(header.context(), validator, end);
        if added.is_err() {
            self.closed.truncate(before.0);
            (_, self.open, self.position) = before;
        }
        added
    }

    /// Moves past a batch, whether or not it was added.
    #[inline]
    pub(super) fn pass(&mut self, header: BatchHeader<'_>) {
        self.position = header.advance(self.position);
    }

    pub(super) fn finish(mut self, buffer: &Bytes, aborted: &Aborted) -> Vec<Chunk> {
        if self.open.from != self.position {
            self.close();
        }
        let ends = self.closed.iter().skip(1).map(|draft| draft.from);
        let drafts = self.closed.iter().zip(ends.chain([self.position]));
        drafts
            .map(|(draft, next)| Chunk {
                bytes: buffer.slice(draft.bytes.clone()),
                start: draft.start,
                len: draft.len,
                aborted: aborted.clone(),
                from: draft.from,
                next,
            })
            .collect()
    }

    /// Adds a batch that starts a chunk or does not fit in the open one. Its bytes end at `end`.
    #[inline(never)]
    fn add_in_parts(
        &mut self,
        batch: Context,
        mut validator: Validator<'_>,
        end: usize,
    ) -> Result<(), CorruptionCause> {
        validator.skip_below(
            self.position
                .offset()
                .get()
                .saturating_sub(batch.base_offset),
        )?;
        while validator.left > 0 {
            let at = end - validator.bytes.len();
            let open = &mut self.open;
            if open.len == 0 {
                open.bytes = at..at;
                open.start = Start {
                    batch,
                    left: validator.left,
                };
            }
            let room = CHUNK_SIZE.saturating_sub(at - open.bytes.start);
            let mut taken = validator.take(self.max_records - open.len, room)?;
            if taken == 0 {
                if open.len > 0 {
                    self.close();
                    continue;
                }
                // A record that is too big for any chunk goes alone.
                taken = validator.take(1, usize::MAX)?;
            }
            open.len += taken;
            open.bytes.end = end - validator.bytes.len();
            self.position = batch.position_after(validator.next_delta - 1);
        }
        validator.finish()
    }

    fn close(&mut self) {
        let full = std::mem::replace(&mut self.open, Draft::new(self.position));
        self.closed.push(full);
    }
}

/// Checks one batch's records, a run at a time.
struct Validator<'a> {
    bytes: &'a [u8],
    count: usize,
    left: usize,
    /// The lowest and the highest offset delta that the next record may have.
    next_delta: usize,
    last_delta: usize,
}

impl<'a> Validator<'a> {
    #[inline]
    fn new(header: BatchHeader<'_>, records: &'a [u8]) -> Result<Self, CorruptionCause> {
        let count = header.count();
        let count = usize::try_from(count).map_err(|_| CorruptionCause::RecordCount { count })?;
        Ok(Self {
            bytes: records,
            count,
            left: count,
            next_delta: 0,
            last_delta: header.last_offset_delta() as usize,
        })
    }

    /// Checks as many records as fit in `records` and `size`, and returns how many that was.
    #[inline(always)]
    fn take(&mut self, records: usize, size: usize) -> Result<usize, CorruptionCause> {
        let records = records.min(self.left);
        let must_remain = self.bytes.len().saturating_sub(size);
        let (mut bytes, mut next_delta, mut taken) = (self.bytes, self.next_delta, 0);
        while taken < records {
            let mut rest = bytes;
            let Some(delta) = check(&mut rest, next_delta, self.last_delta) else {
                return Err(fault(self.count, self.left - taken, bytes));
            };
            if rest.len() < must_remain {
                break;
            }
            (bytes, next_delta) = (rest, delta + 1);
            taken += 1;
        }
        (self.bytes, self.next_delta) = (bytes, next_delta);
        self.left -= taken;
        Ok(taken)
    }

    /// Checks and leaves out the records before `delta`: a fetch starts at the start of a batch.
    fn skip_below(&mut self, delta: i64) -> Result<(), CorruptionCause> {
        let delta = usize::try_from(delta).unwrap_or(0);
        while self.left > 0
            && Fields::read(&mut { self.bytes }).is_some_and(|next| next.offset_delta < delta)
        {
            self.take(1, usize::MAX)?;
        }
        Ok(())
    }

    #[inline]
    fn finish(self) -> Result<(), CorruptionCause> {
        if !self.bytes.is_empty() {
            return Err(fault(self.count, 0, self.bytes));
        }
        Ok(())
    }
}

/// Takes one record off `bytes`, and returns its offset delta if it is sound.
#[inline(always)]
fn check(bytes: &mut &[u8], lowest: usize, highest: usize) -> Option<usize> {
    let fields = Fields::read(bytes)?;
    let delta = fields.offset_delta;
    (lowest <= delta && delta <= highest && fields.has_valid_headers()).then_some(delta)
}

/// What is wrong when `left` of `count` records cannot be made of `bytes`.
#[cold]
fn fault(count: usize, left: usize, bytes: &[u8]) -> CorruptionCause {
    if left == 0 || bytes.is_empty() {
        let count = count as i32;
        return CorruptionCause::RecordCount { count };
    }
    let index = count - left;
    CorruptionCause::Record { index }
}
