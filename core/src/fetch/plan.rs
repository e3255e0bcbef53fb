//! Which lane each partition goes in, and how much a lane asks for.
//!
//! One connection leaves the broker idle while we read, and us idle while it sends. So a backlog is
//! split over two lanes that never wait long. Partitions that have caught up share the tail lane,
//! whose long poll then holds up nobody who has records to read.

use std::collections::BTreeMap;
use std::time::Duration;

use super::cursor::{Cursor, Pace, State};
use super::lane::{Cursors, Lane};
use super::{LaneId, Room};
use crate::Time;
use crate::backoff::Backoff;
use crate::config::FetchSettings;
use crate::wire::BrokerId;

pub(super) const TAIL: u8 = 0;
const BACKLOG: [u8; 2] = [1, 2];

/// Java's limit for one partition, and ours for a whole tail request.
const TAIL_BYTES: usize = 1 << 20;

/// Larger responses are no faster from a near broker, and fall out of the cache. With its
/// headers, one of this size fills two huge pages.
const NEAR_WINDOW: usize = (4 << 20) - (32 << 10);

/// A distant broker is asked for what this many bytes a second would bring in one round trip.
const ASSUMED_RATE: f64 = 1e9;

/// How many responses may wait for the application, or be in flight, per broker with a backlog.
const PREFETCH_DEPTH: usize = 4;

/// What we keep about one broker.
#[derive(Clone, Debug)]
pub(super) struct Source {
    pub(super) lanes: [Lane; 3],
    pub(super) round_trip: Duration,
    has_backlog: bool,
}

/// One broker's partitions, counted.
#[derive(Default)]
struct Census {
    in_lane: [usize; 3],
    /// A caught-up partition is in flight in a backlog lane.
    straggler: bool,
    has_backlog: bool,
}

impl Source {
    pub(super) fn new(mut backoff: impl FnMut() -> Backoff) -> Self {
        Self {
            lanes: std::array::from_fn(|_| Lane::new(backoff())),
            round_trip: Duration::ZERO,
            has_backlog: false,
        }
    }

    pub(super) fn lane(&mut self, id: LaneId) -> &mut Lane {
        &mut self.lanes[usize::from(id.index)]
    }

    fn is_free(&self, index: u8) -> bool {
        self.lanes[usize::from(index)].is_free()
    }
}

/// Plans a lane for every partition that can be fetched, and returns the lanes that can go now.
pub(super) fn plan(
    now: Time,
    cursors: &mut Cursors,
    sources: &mut BTreeMap<BrokerId, Source>,
    mut new_source: impl FnMut() -> Source,
) -> Vec<LaneId> {
    let mut census = BTreeMap::<BrokerId, Census>::new();
    for cursor in cursors.values_mut() {
        if let State::Planned(_) = cursor.state {
            cursor.state = State::Idle;
        }
        if let Some(broker) = cursor.source(now).filter(|_| cursor.wanted) {
            census.entry(broker).or_default().count(cursor);
        }
    }
    for (broker, source) in sources.iter_mut() {
        source.has_backlog = census.get(broker).is_some_and(|census| census.has_backlog);
    }

    let mut due = Vec::new();
    for cursor in cursors.values_mut() {
        let can_go = cursor.wanted && cursor.state == State::Idle && cursor.backoff.is_over(now);
        let Some(broker) = cursor.source(now).filter(|_| can_go) else {
            continue;
        };
        let source = sources.entry(broker).or_insert_with(&mut new_source);
        let census = census.entry(broker).or_default();
        let index = census.place(cursor, source);
        let id = LaneId { broker, index };
        cursor.state = State::Planned(id);

        // The tail lane waits for stragglers, or they would never meet it free.
        let held_back = index == TAIL && census.straggler;
        if source.lane(id).can_send(now) && !held_back && !due.contains(&id) {
            due.push(id);
        }
    }
    // When memory is short, small requests go first, and then whoever has waited longest.
    due.sort_by_key(|id| {
        let lane = &sources[&id.broker].lanes[usize::from(id.index)];
        (id.index != TAIL, lane.used_at)
    });
    due
}

impl Census {
    fn count(&mut self, cursor: &Cursor) {
        let behind = cursor.pace == Pace::Behind;
        self.has_backlog |= behind;
        self.straggler |=
            !behind && matches!(cursor.state, State::InFlight(id) if id.index != TAIL);
        if let Some(index) = cursor.backlog_lane.filter(|_| behind) {
            self.in_lane[usize::from(index)] += 1;
        }
    }

    fn place(&mut self, cursor: &mut Cursor, source: &Source) -> u8 {
        let load = |index: u8| self.in_lane[usize::from(index)];
        let [first, second] = BACKLOG;
        let lighter = if load(second) < load(first) {
            second
        } else {
            first
        };
        if cursor.pace != Pace::Behind {
            cursor.backlog_lane = None;
            let mut lanes = [TAIL, first, second].into_iter();
            return lanes
                .find(|&index| source.is_free(index))
                .unwrap_or(lighter);
        }
        match cursor.backlog_lane {
            Some(own) if load(own) <= load(lighter) + 1 => return own,
            Some(own) => self.in_lane[usize::from(own)] -= 1,
            None => {}
        }
        self.in_lane[usize::from(lighter)] += 1;
        cursor.backlog_lane = Some(lighter);
        lighter
    }
}

/// How much `lane` may ask for, or `None` when it must wait for memory.
pub(super) fn response_size(
    settings: &FetchSettings,
    sources: &BTreeMap<BrokerId, Source>,
    lane: LaneId,
    room: Room,
) -> Option<usize> {
    let reserved = reserved(sources);
    let free = room.free.saturating_sub(reserved);
    if lane.index == TAIL {
        // Long polls hold their room while nothing comes, so together they get only a share.
        let share = settings.memory / 4 / sources.len().max(1);
        let size = TAIL_BYTES
            .max(settings.min_bytes)
            .min(share)
            .min(settings.max_bytes);
        return (size <= free).then_some(size);
    }

    let window = |source: &Source| {
        let wanted = ((source.round_trip.as_secs_f64() * ASSUMED_RATE) as usize).max(NEAR_WINDOW);
        wanted.min(settings.memory / 6).min(settings.max_bytes)
    };
    let size = window(sources.get(&lane.broker)?);
    let backlogs = sources.values().filter(|source| source.has_backlog);
    let prefetch = backlogs.map(window).sum::<usize>().max(size) * PREFETCH_DEPTH;
    let far_ahead = room.waiting > 0 && room.waiting + reserved + size > prefetch;
    (!far_ahead && size / 2 <= free).then_some(size.min(free))
}

/// The limit for each of `count` partitions in a response of `size` bytes.
pub(super) fn partition_size(settings: &FetchSettings, size: usize, count: usize) -> usize {
    // Rounded, because every change is one more entry in an incremental request.
    let grown = (size / count.max(1)).next_power_of_two().max(TAIL_BYTES);
    settings.partition_max_bytes.unwrap_or(grown)
}

/// The bytes that the requests in flight may bring.
pub(super) fn reserved(sources: &BTreeMap<BrokerId, Source>) -> usize {
    let lanes = sources.values().flat_map(|source| &source.lanes);
    lanes.map(Lane::reserved).sum()
}
