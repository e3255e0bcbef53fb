//! Which of a partition's offsets are finished.
//!
//! It tracks ranges, not records: compaction and transactions leave holes. Everything below the
//! frontier has been handed out or was invisible, and is finished unless a range says otherwise.

use std::collections::BTreeMap;

use crate::record::Chunk;
use crate::{Offset, Position};

#[derive(Debug)]
pub(super) struct Ledger {
    frontier: Position,
    /// By the offset at which each ends, which stays the same while its start moves up.
    unfinished: BTreeMap<Offset, Range>,
    unfinished_records: usize,
}

#[derive(Debug)]
struct Range {
    from: Position,
    records: usize,
}

impl Ledger {
    pub(super) fn new(start: Position) -> Self {
        Self {
            frontier: start,
            unfinished: BTreeMap::new(),
            unfinished_records: 0,
        }
    }

    /// Where new deliveries go on.
    pub(super) fn frontier(&self) -> Position {
        self.frontier
    }

    /// The end of the finished prefix: the furthest position that is safe to commit.
    pub(super) fn acknowledged(&self) -> Position {
        let first = self.unfinished.first_key_value();
        first.map_or(self.frontier, |(_, range)| range.from)
    }

    pub(super) fn unfinished_ranges(&self) -> usize {
        self.unfinished.len()
    }

    pub(super) fn unfinished_records(&self) -> usize {
        self.unfinished_records
    }

    /// Where the unfinished range that ends at `end` starts now.
    pub(super) fn start_of(&self, end: Offset) -> Option<Position> {
        self.unfinished.get(&end).map(|range| range.from)
    }

    /// Moves the frontier over offsets that hold nothing for the application.
    pub(super) fn skip_to(&mut self, position: Position) {
        self.frontier = position;
    }

    pub(super) fn hand_out(&mut self, chunk: &Chunk) {
        self.frontier = chunk.next();
        self.open(chunk);
    }

    /// Lets each of `pieces` be finished on its own, in place of the range that ends at `end`.
    pub(super) fn split<'a>(&mut self, end: Offset, pieces: impl Iterator<Item = &'a Chunk>) {
        if let Some(from) = self.start_of(end) {
            self.finish(end);
            let unfinished = pieces.filter(|piece| piece.next().offset() > from.offset());
            unfinished.for_each(|piece| self.open(piece));
        }
    }

    /// Finishes the range that ends at `end`, and says whether it was unfinished.
    pub(super) fn finish(&mut self, end: Offset) -> bool {
        let range = self.unfinished.remove(&end);
        range
            .map(|range| self.unfinished_records -= range.records)
            .is_some()
    }

    /// Finishes that range only up to `through`, and says whether that was news.
    pub(super) fn finish_prefix(&mut self, end: Offset, through: Position) -> bool {
        let range = self.unfinished.get_mut(&end);
        let range = range.filter(|range| range.from.offset() < through.offset());
        range.map(|range| range.from = through).is_some()
    }

    /// Finishes everything that was handed out below `position`.
    pub(super) fn finish_below(&mut self, position: Position) {
        while let Some((&end, _)) = self.unfinished.first_key_value() {
            if end > position.offset() {
                self.finish_prefix(end, position);
                return;
            }
            self.finish(end);
        }
    }

    fn open(&mut self, chunk: &Chunk) {
        let range = Range {
            from: chunk.from(),
            records: chunk.len(),
        };
        self.unfinished_records += range.records;
        self.unfinished.insert(chunk.next().offset(), range);
    }
}

/// Where a partition's commits stand, which decides whether an automatic one is needed.
#[derive(Debug, Default)]
pub(super) struct CommitMarks {
    /// What the coordinator is known to hold.
    pub(super) stored: Option<Position>,
    /// What it will hold once the commits under way succeed.
    pub(super) submitted: Option<Offset>,
    /// The application has committed a position of its own, and acknowledged nothing since.
    pub(super) overridden: bool,
}

impl CommitMarks {
    pub(super) fn lacks(&self, acknowledged: Position) -> bool {
        let offset = Some(acknowledged.offset());
        let is_stored = self.stored.map(Position::offset) == offset && self.submitted == offset;
        !self.overridden && !is_stored
    }
}
