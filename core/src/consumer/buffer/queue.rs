//! A partition's fetched data, in log order, on its way from raw batches to deliveries.

use std::collections::VecDeque;

use crate::Position;
use crate::fetch::LaneId;
use crate::record::{Chunk, Corruption, Decoded, Rest, Slice};

/// A trickle of records makes segments below this size, of which one delivery should take many.
const SMALL_SEGMENT: usize = 8 << 10;

/// Names a segment. Those that arrive later have greater ids, whatever their partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SegmentId(u64);

impl SegmentId {
    pub(super) fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    segments: VecDeque<Segment>,
    /// As fetched, before decompression.
    bytes: usize,
    caught_up_markers: usize,
}

/// What a delivery would find at one segment.
pub(super) struct Prospect {
    /// The records of its next chunk.
    pub(super) records: usize,
    /// It needs only checking, of this many bytes, before it can be delivered.
    pub(super) unchecked: Option<(LaneId, SegmentId, usize)>,
    /// It is so small that the delivery will want the next segment too.
    pub(super) is_small: bool,
}

/// One slice of a response: the chunks decoded so far, then the rest of it.
#[derive(Debug)]
struct Segment {
    id: SegmentId,
    size: usize,
    chunks: VecDeque<Chunk>,
    tail: Tail,
}

#[derive(Debug)]
pub(super) enum Tail {
    Raw(Slice, LaneId),
    Decoding(LaneId),
    Done,
    /// Everything before this is all that the log had.
    CaughtUp,
    Corrupt(Corruption),
}

/// What may be at the front of a queue besides records.
pub(super) enum Marker {
    /// Offsets up to this position hold nothing visible.
    Hidden(Position),
    CaughtUp,
    Corrupt(Corruption),
}

impl Segment {
    fn is_caught_up(&self) -> bool {
        matches!(self.tail, Tail::CaughtUp)
    }
}

impl Queue {
    pub(super) fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn push(&mut self, id: SegmentId, tail: Tail) {
        // A delivery ends at each of these. A reader that is behind a trickle would get one
        // response a poll and never catch up, so only the oldest and the newest are kept.
        if self.caught_up_markers > 1 && self.segments.pop_back_if(|it| it.is_caught_up()).is_some()
        {
            self.caught_up_markers -= 1;
        }
        self.caught_up_markers += usize::from(matches!(tail, Tail::CaughtUp));
        let size = match &tail {
            Tail::Raw(slice, _) => slice.size(),
            _ => 0,
        };
        self.bytes += size;
        self.segments.push_back(Segment {
            id,
            size,
            chunks: VecDeque::new(),
            tail,
        });
    }

    pub(super) fn laborious_segments(&self) -> impl Iterator<Item = (LaneId, SegmentId)> {
        self.segments
            .iter()
            .filter_map(|segment| match &segment.tail {
                Tail::Raw(slice, lane) if slice.is_laborious() => Some((*lane, segment.id)),
                _ => None,
            })
    }

    /// What is left of the segment, if it is still there and waits for a job.
    pub(super) fn job_input(&self, id: SegmentId) -> Option<&Slice> {
        match &self.segments[self.find(id)?].tail {
            Tail::Raw(slice, _) if slice.is_laborious() => Some(slice),
            _ => None,
        }
    }

    pub(super) fn start_decoding(&mut self, id: SegmentId, lane: LaneId) -> Option<Slice> {
        let index = self.find(id)?;
        let tail = &mut self.segments[index].tail;
        match std::mem::replace(tail, Tail::Decoding(lane)) {
            Tail::Raw(slice, _) => Some(slice),
            other => {
                *tail = other;
                None
            }
        }
    }

    /// Returns what is left of the segment, unless it has been discarded meanwhile.
    pub(super) fn finish_decoding(&mut self, id: SegmentId, decoded: Decoded) -> Option<&Tail> {
        let index = self.find(id)?;
        let segment = &mut self.segments[index];
        let Tail::Decoding(lane) = segment.tail else {
            return None;
        };
        segment.chunks.extend(decoded.chunks);
        segment.tail = match decoded.rest {
            Rest::Done => Tail::Done,
            Rest::More(slice) => Tail::Raw(slice, lane),
            Rest::Corrupt(corruption) => Tail::Corrupt(corruption),
        };
        if let Tail::Corrupt(_) = segment.tail {
            for unreachable in self.segments.drain(index + 1..) {
                self.bytes -= unreachable.size;
                self.caught_up_markers -= usize::from(unreachable.is_caught_up());
            }
        }
        Some(&self.segments[index].tail)
    }

    /// The next records, once [`Self::pop_marker`] has nothing more.
    pub(super) fn front(&self) -> Option<&Chunk> {
        self.segments
            .front()?
            .chunks
            .front()
            .filter(|chunk| !chunk.is_empty())
    }

    /// The segment `depth` from the front, if a delivery could take it without waiting for a job.
    pub(super) fn prospect(&self, depth: usize) -> Option<Prospect> {
        let segment = self.segments.get(depth)?;
        let (records, unchecked) = match (segment.chunks.front(), &segment.tail) {
            (Some(chunk), _) => (chunk.len(), None),
            (None, Tail::Raw(slice, lane)) if !slice.is_laborious() => {
                (0, Some((*lane, segment.id, slice.size())))
            }
            (None, _) => return None,
        };
        Some(Prospect {
            records,
            unchecked,
            is_small: segment.size < SMALL_SEGMENT,
        })
    }

    pub(super) fn pop_front(&mut self) -> Option<Chunk> {
        self.segments.front_mut()?.chunks.pop_front()
    }

    pub(super) fn pop_marker(&mut self) -> Option<Marker> {
        loop {
            let segment = self.segments.front_mut()?;
            if !segment.chunks.is_empty() {
                let hidden = segment.chunks.pop_front_if(|chunk| chunk.is_empty())?;
                return Some(Marker::Hidden(hidden.next()));
            }
            let undecoded = |s: &Segment| matches!(s.tail, Tail::Raw(..) | Tail::Decoding(_));
            let segment = self.segments.pop_front_if(|segment| !undecoded(segment))?;
            self.bytes -= segment.size;
            self.caught_up_markers -= usize::from(segment.is_caught_up());
            match segment.tail {
                Tail::CaughtUp => return Some(Marker::CaughtUp),
                Tail::Corrupt(corruption) => return Some(Marker::Corrupt(corruption)),
                _ => {}
            }
        }
    }

    fn find(&self, id: SegmentId) -> Option<usize> {
        self.segments
            .binary_search_by_key(&id, |segment| segment.id)
            .ok()
    }
}
