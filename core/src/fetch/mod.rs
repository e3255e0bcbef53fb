//! Fetch: reading partitions from their brokers, one response after another.
//!
//! Each partition goes through these states:
//!
//! ```text
//!    start()           due_lanes()            poll_request()
//!   ─────────▶ Idle ───────────────▶ Planned ────────────────▶ In flight
//!               ▲                                                │   │
//!               ├──── records: the position moves past them ─────┤   │ out of range, truncated
//!               ├──── nothing new ───────────────────────────────┤   │ or unreadable
//!               └──── lost or refused: backoff ──────────────────┘   ▼
//!                                                                  Halted
//!
//!   From any state: start() ──▶ Idle, and the answer to what was in flight is discarded
//! ```
//!
//! Only batch headers are read here, so that the next request can leave at once. Checking and
//! decompressing are left to [`Slice::decode`].

mod cursor;
mod lane;
mod plan;
mod session;
mod validate;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fastrand::Rng;

use self::cursor::{Context, Cursor};
use self::lane::{Cursors, Lane};
use self::plan::Source;
pub use self::session::SessionId;
use crate::backoff::{Backoff, BackoffConfig};
use crate::config::FetchSettings;
use crate::record::{Corruption, Slice};
use crate::wire::{Api, BrokerId, Reply, Request, Versions};
use crate::{
    Address, ConsumerConfig, Error, Leader, Offset, Position, Result, Time, TopicId, TopicPartition,
};

/// One connection to one broker, which has one fetch in flight at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneId {
    broker: BrokerId,
    index: u8,
}

impl LaneId {
    /// The broker.
    pub fn broker(self) -> BrokerId {
        self.broker
    }

    /// Which of that broker's lanes this is.
    pub fn index(self) -> u8 {
        self.index
    }

    pub(crate) fn new(broker: BrokerId, index: u8) -> Self {
        Self { broker, index }
    }
}

/// Where a partition is to be found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// Its topic's id, if the cluster has them.
    pub topic_id: Option<TopicId>,
    /// Its leader.
    pub leader: Leader,
}

/// The state of the memory budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    /// Bytes left for responses. The fetcher itself takes off those that it has in flight.
    pub free: usize,
    /// Bytes that the application could take now. Fetching only runs so far ahead of it.
    pub waiting: usize,
}

/// The bounds of a partition's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogEnds {
    /// The first offset that is kept.
    pub start: Offset,
    /// The high watermark or, under `read_committed`, the last stable offset.
    pub readable: Offset,
}

/// What a [`Fetcher`] tells its driver.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum FetchEvent {
    /// News of one partition.
    Partition(TopicPartition, Outcome),
    /// A broker's address, which a leader hint may refer to.
    Broker(BrokerId, Address),
    /// A lane is no longer needed. Close its connection, and its session if it has one.
    Retired(LaneId, Option<SessionId>),
    /// Refresh the metadata.
    StaleMetadata,
    /// This broker leads in an epoch that is over. Refresh the metadata, from another if possible.
    Outdated(BrokerId),
    /// Something that needs a person. Fetching is retried meanwhile.
    Error(Error),
}

/// What a broker said of one partition.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// The log from the last position on, which may be nothing.
    Fetched {
        /// Where it was read.
        lane: LaneId,
        /// Whole batches, with no hole between them or since the last ones.
        slices: Vec<Slice>,
        /// What follows them cannot be read, and the partition has halted.
        corrupt: Option<Corruption>,
        /// The log's bounds, if the broker gave them.
        ends: Option<LogEnds>,
    },
    /// The position is not in the log. The partition has halted.
    OutOfRange,
    /// What was read beyond this position is no longer in the log. The partition has halted.
    Truncated(Position),
    /// The route is out of date. The broker may have named the new leader.
    Moved(Option<Leader>),
    /// Something that needs a person. The partition is retried meanwhile.
    Failed(Error),
}

/// Fetches partitions, as a pure state machine. See the [module](self).
#[derive(Clone, Debug)]
pub struct Fetcher {
    settings: FetchSettings,
    retry: BackoffConfig,
    follower_lease: Duration,
    rng: Rng,
    cursors: Cursors,
    sources: BTreeMap<BrokerId, Source>,
    due: Vec<LaneId>,
    /// Planning visits every partition, so it is repeated only after a change or at this time.
    replan_at: Option<Time>,
    events: VecDeque<FetchEvent>,
}

impl Fetcher {
    /// A fetcher with no partitions.
    pub fn new(config: &ConsumerConfig, seed: u64) -> Self {
        Self {
            settings: config.fetch.clone(),
            retry: config.client.retry,
            follower_lease: config.client.metadata_max_age,
            rng: Rng::with_seed(seed),
            cursors: BTreeMap::new(),
            sources: BTreeMap::new(),
            due: Vec::new(),
            replan_at: None,
            events: VecDeque::new(),
        }
    }

    /// Reads `partition` from `position` on, wherever it was before.
    pub fn start(&mut self, partition: &TopicPartition, position: Position, route: Route) {
        let backoff = Backoff::new(self.retry, self.rng.u64(..));
        self.cursors
            .insert(partition.clone(), Cursor::new(position, route, backoff));
        self.replan();
    }

    /// Forgets `partition`.
    pub fn stop(&mut self, partition: &TopicPartition) {
        self.cursors.remove(partition);
        self.replan();
    }

    /// Where the next request for `partition` starts.
    pub fn position(&self, partition: &TopicPartition) -> Option<Position> {
        self.cursors.get(partition).map(|cursor| cursor.position)
    }

    /// Tells where a started partition is now.
    pub fn set_route(&mut self, partition: &TopicPartition, route: Route) {
        if self
            .cursors
            .get_mut(partition)
            .is_some_and(|cursor| cursor.reroute(route))
        {
            self.replan();
        }
    }

    /// Leaves a started partition out of requests, or puts it back. What is in flight still comes.
    pub fn set_wanted(&mut self, partition: &TopicPartition, wanted: bool) {
        if let Some(cursor) = self
            .cursors
            .get_mut(partition)
            .filter(|c| c.wanted != wanted)
        {
            cursor.wanted = wanted;
            self.replan();
        }
    }

    /// Tells how far away a broker with a due lane is. A distant one is asked for more at a time.
    pub fn set_round_trip(&mut self, broker: BrokerId, round_trip: Duration) {
        if let Some(source) = self.sources.get_mut(&broker) {
            source.round_trip = round_trip;
        }
    }

    /// `broker` cannot be reached, so partitions that follow it go back to their leaders.
    pub fn handle_unreachable(&mut self, now: Time, broker: BrokerId) {
        self.cursors
            .values_mut()
            .for_each(|cursor| cursor.avoid_follower(now, broker));
        self.replan();
    }

    /// The lanes that have a request, the most urgent first. Call it by [`Self::next_deadline`].
    pub fn due_lanes(&mut self, now: Time) -> Vec<LaneId> {
        if self.replan_at.is_some_and(|at| now >= at) {
            let (retry, rng) = (self.retry, &mut self.rng);
            let new_source = || Source::new(|| Backoff::new(retry, rng.u64(..)));
            self.due = plan::plan(now, &mut self.cursors, &mut self.sources, new_source);
            self.retire_lanes(|lane| lane.is_unused(now));
            self.replan_at = self.next_change(now);
        }
        self.due.clone()
    }

    /// Whether `lane`'s request fits in `room`.
    pub fn fits(&self, lane: LaneId, room: Room) -> bool {
        plan::response_size(&self.settings, &self.sources, lane, room).is_some()
    }

    /// The bytes that the requests in flight may bring.
    pub fn reserved(&self) -> usize {
        plan::reserved(&self.sources)
    }

    /// The request of a lane that is due and fits, for a broker that speaks `versions`.
    pub fn poll_request(
        &mut self,
        now: Time,
        lane: LaneId,
        versions: &Versions,
        room: Room,
    ) -> Option<Request> {
        let place = self.due_lanes(now).iter().position(|&due| due == lane)?;
        let size = plan::response_size(&self.settings, &self.sources, lane, room)?;
        self.due.remove(place);
        let context = Context::new(now, lane, &self.settings, self.follower_lease);
        let source = self.sources.get_mut(&lane.broker)?;
        let request = source
            .lane(lane)
            .request(&context, &mut self.cursors, versions, size);
        request
            .map_err(|error| {
                self.events.push_back(FetchEvent::Error(error));
                self.handle_reply(now, lane, Reply::Lost);
            })
            .ok()
    }

    /// Takes the outcome of `lane`'s request. With none in flight, it does nothing.
    pub fn handle_reply(&mut self, now: Time, lane: LaneId, reply: Reply) {
        let context = Context::new(now, lane, &self.settings, self.follower_lease);
        if let Some(source) = self.sources.get_mut(&lane.broker) {
            source
                .lane(lane)
                .handle_reply(&context, &mut self.cursors, reply, &mut self.events);
            self.replan();
        }
    }

    /// The next thing that the driver must know. Drain it after every other call.
    pub fn poll_event(&mut self) -> Option<FetchEvent> {
        self.events.pop_front()
    }

    /// When [`Self::due_lanes`] may next change by itself.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        now.next_of([self.replan_at])
    }

    /// Forgets every partition and retires every lane.
    pub fn close(&mut self) {
        self.cursors.clear();
        self.due.clear();
        self.retire_lanes(|_| true);
        self.sources.clear();
    }

    /// The request that closes a retired session. Any connection to its broker will do.
    ///
    /// # Errors
    ///
    /// When `versions` has no Fetch that Klamm speaks.
    pub fn closing_request(session: SessionId, versions: &Versions) -> Result<Request> {
        versions.request(Api::Fetch, |_| session.closing_request())
    }

    fn replan(&mut self) {
        self.replan_at = Some(Time::ZERO);
    }

    fn next_change(&self, now: Time) -> Option<Time> {
        let lanes = self.sources.values().flat_map(|source| &source.lanes);
        let cursors = self
            .cursors
            .values()
            .map(|cursor| Some(cursor.backoff.until()));
        now.next_of(lanes.map(|lane| lane.next_deadline(now)).chain(cursors))
    }

    fn retire_lanes(&mut self, retires: impl Fn(&Lane) -> bool) {
        for (&broker, source) in &mut self.sources {
            for (index, lane) in (0..).zip(&mut source.lanes) {
                let id = LaneId { broker, index };
                if retires(lane) && !self.due.contains(&id) {
                    self.events
                        .push_back(FetchEvent::Retired(id, lane.retire()));
                }
            }
        }
    }
}
