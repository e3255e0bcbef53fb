//! Which of a partition's offsets are finished.
//!
//! It tracks ranges, not records: compaction and transactions leave holes. Everything below the
//! frontier has been handed out or was invisible, and is finished unless a range says otherwise.

use std::collections::VecDeque;

use crate::record::Chunk;
use crate::{Offset, Position};

/// Finished ranges are left in place until there are this many, and more than unfinished ones.
const LITTER: usize = 1024;

#[derive(Debug)]
pub(super) struct Ledger {
    frontier: Position,
    /// In log order. The first is unfinished.
    ranges: VecDeque<Range>,
    unfinished_ranges: usize,
    unfinished_records: usize,
}

#[derive(Debug)]
struct Range {
    from: Position,
    /// It names the range, and stays the same while the start moves up.
    end: Offset,
    /// `None` once it is finished.
    records: Option<u32>,
}

impl Ledger {
    pub(super) fn new(start: Position) -> Self {
        Self {
            frontier: start,
            ranges: VecDeque::new(),
            unfinished_ranges: 0,
            unfinished_records: 0,
        }
    }

    /// Where new deliveries go on.
    pub(super) fn frontier(&self) -> Position {
        self.frontier
    }

    /// The end of the finished prefix: the furthest position that is safe to commit.
    pub(super) fn acknowledged(&self) -> Position {
        self.ranges
            .front()
            .map_or(self.frontier, |range| range.from)
    }

    pub(super) fn unfinished_ranges(&self) -> usize {
        self.unfinished_ranges
    }

    pub(super) fn unfinished_records(&self) -> usize {
        self.unfinished_records
    }

    /// Where the unfinished range that ends at `end` starts now.
    pub(super) fn start_of(&self, end: Offset) -> Option<Position> {
        Some(self.ranges[self.find(end)?].from)
    }

    /// Moves the frontier over offsets that hold nothing for the application.
    pub(super) fn skip_to(&mut self, position: Position) {
        self.frontier = position;
    }

    pub(super) fn hand_out(&mut self, chunk: &Chunk) {
        self.frontier = chunk.next();
        self.open(chunk.from(), chunk.next(), chunk.len() as u32);
    }

    /// Lets each record of `chunk` be finished on its own, in place of the chunk's range.
    pub(super) fn split(&mut self, chunk: &Chunk) {
        let Some(at) = self.find(chunk.next().offset()) else {
            return;
        };
        let mut later = self.ranges.split_off(at + 1);
        let finished = self.ranges[at].from.offset();
        self.close(at);
        self.ranges.pop_back();
        for spot in chunk.spots() {
            if spot.next.offset() > finished {
                self.open(spot.from, spot.next, 1);
            }
        }
        self.ranges.append(&mut later);
        self.tidy();
    }

    /// Finishes the range that ends at `end`, and says whether it was unfinished.
    pub(super) fn finish(&mut self, end: Offset) -> bool {
        let found = self.find(end).map(|at| self.close(at));
        self.tidy();
        found.is_some()
    }

    /// Finishes that range only up to `through`, and says whether that was news.
    pub(super) fn finish_prefix(&mut self, end: Offset, through: Position) -> bool {
        let range = self.find(end).map(|at| &mut self.ranges[at]);
        let range = range.filter(|range| range.from.offset() < through.offset());
        range.map(|range| range.from = through).is_some()
    }

    /// Finishes everything that was handed out below `position`.
    pub(super) fn finish_below(&mut self, position: Position) {
        while let Some(&Range { end, .. }) = self.ranges.front() {
            if end > position.offset() {
                self.finish_prefix(end, position);
                return;
            }
            self.finish(end);
        }
    }

    fn find(&self, end: Offset) -> Option<usize> {
        // Where each range is one record and the log has no holes, this is right.
        let guess = end.get().wrapping_sub(self.ranges.front()?.end.get()) as usize;
        let at = match self.ranges.get(guess) {
            Some(range) if range.end == end => guess,
            _ => self.ranges.binary_search_by_key(&end, |it| it.end).ok()?,
        };
        self.ranges[at].records.map(|_| at)
    }

    fn open(&mut self, from: Position, next: Position, records: u32) {
        self.unfinished_ranges += 1;
        self.unfinished_records += records as usize;
        let (end, records) = (next.offset(), Some(records));
        self.ranges.push_back(Range { from, end, records });
    }

    fn close(&mut self, at: usize) {
        if let Some(records) = self.ranges[at].records.take() {
            self.unfinished_ranges -= 1;
            self.unfinished_records -= records as usize;
        }
    }

    fn tidy(&mut self) {
        while self
            .ranges
            .pop_front_if(|it| it.records.is_none())
            .is_some()
        {}
        if self.ranges.len() - self.unfinished_ranges > self.unfinished_ranges.max(LITTER) {
            self.ranges.retain(|range| range.records.is_some());
        }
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
