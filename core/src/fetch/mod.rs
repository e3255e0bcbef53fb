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
mod plan;
mod session;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchResponse;
use tracing::debug;

use self::cursor::{Context, Cursor, Pace, State};
use self::plan::{BACKLOG_WAIT, InFlight, Source, TAIL};
pub use self::session::SessionId;
use self::session::{Ask, Session};
use crate::backoff::{Backoff, BackoffConfig};
use crate::config::FetchSettings;
use crate::record::{Corruption, Slice};
use crate::time::to_millis;
use crate::wire::{self, Api, BrokerId, Reply, Request, Versions};
use crate::{
    Address, ConsumerConfig, Error, Leader, Offset, Position, Result, Time, Topic, TopicId,
    TopicPartition,
};

/// The last version that names topics. Later ones need their ids.
const LAST_VERSION_BY_NAME: i16 = 12;
/// The first version in which a broker checks the epoch of our position.
const FIRST_VERSION_WITH_DIVERGENCE: i16 = 12;

/// An unused lane gives up its session after this: a broker has only so many.
const RETIRE_AFTER: Duration = Duration::from_secs(5);

/// One connection to one broker, which has one fetch in flight at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// Bytes left for responses. The fetcher itself takes off those that it has in flight.
    pub free: usize,
    /// Bytes that the application could take now. Fetching only runs so far ahead of it.
    pub waiting: usize,
}

/// The bounds of a partition's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogEnds {
    /// The first offset that is kept.
    pub start: Offset,
    /// The high watermark or, under `read_committed`, the last stable offset.
    pub readable: Offset,
}

/// What a [`Fetcher`] tells its driver.
#[derive(Clone, Debug)]
pub enum FetchEvent {
    /// News of one partition.
    Partition(TopicPartition, Outcome),
    /// A broker's address, which a leader hint may refer to.
    Broker(BrokerId, Address),
    /// A lane is no longer needed. Close its connection, and its session if it has one.
    Retired(LaneId, Option<SessionId>),
    /// Refresh the metadata.
    StaleMetadata,
    /// Something that needs a person. Fetching is retried meanwhile.
    Error(Error),
}

/// What a broker said of one partition.
#[derive(Clone, Debug)]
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
    cursors: BTreeMap<TopicPartition, Cursor>,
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
            self.retire_lanes(now);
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
        self.request(now, lane, versions, size)
            .map_err(|error| {
                self.events.push_back(FetchEvent::Error(error));
                self.handle_reply(now, lane, Reply::Lost);
            })
            .ok()
    }

    /// Takes the outcome of `lane`'s request. With none in flight, it does nothing.
    pub fn handle_reply(&mut self, now: Time, id: LaneId, reply: Reply) {
        let Some(sent) = self
            .sources
            .get_mut(&id.broker)
            .and_then(|s| s.lane(id).in_flight.take())
        else {
            return;
        };
        self.replan();
        let response = reply.decode(|error| self.events.push_back(FetchEvent::Error(error)));
        let response = response.filter(|response| self.is_accepted(id, response));
        let answered = response.is_some();
        let mut progressed = response.is_some_and(|response| self.accept(now, id, &sent, response));

        let Some(source) = self.sources.get_mut(&id.broker) else {
            return;
        };
        let elapsed = now - sent.sent_at;
        if answered {
            source.fastest = Some(
                source
                    .fastest
                    .map_or(elapsed, |fastest| fastest.min(elapsed)),
            );
        }
        let lane = source.lane(id);
        lane.used_at = Some(now);
        if !answered {
            lane.session.restart();
        }
        for (partition, ends) in lane.session.partitions() {
            let cursor = self.cursors.get_mut(partition);
            if let Some(cursor) = cursor.filter(|cursor| cursor.state == State::InFlight(id))
                && let Some(outcome) = cursor.handle_silence(id, ends.filter(|_| answered))
            {
                self.events
                    .push_back(FetchEvent::Partition(partition.clone(), outcome));
                progressed = true;
            }
        }
        // A broker that returns early with nothing would otherwise be asked in a tight loop.
        let waited = elapsed >= sent.max_wait / 2 && sent.max_wait >= self.shortest_wait();
        let Some(lane) = self
            .sources
            .get_mut(&id.broker)
            .map(|source| source.lane(id))
        else {
            return;
        };
        if progressed || answered && waited {
            lane.backoff.reset();
        } else {
            lane.backoff.fail(now);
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
        for (broker, source) in std::mem::take(&mut self.sources) {
            for (index, lane) in (0..).zip(source.lanes) {
                let id = LaneId { broker, index };
                self.events
                    .push_back(FetchEvent::Retired(id, lane.session.id()));
            }
        }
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

    fn shortest_wait(&self) -> Duration {
        self.settings.max_wait.min(BACKLOG_WAIT)
    }

    fn next_change(&self, now: Time) -> Option<Time> {
        let lanes = self.sources.values().flat_map(|source| &source.lanes);
        let lanes = lanes
            .filter(|lane| lane.in_flight.is_none())
            .flat_map(|lane| {
                [
                    Some(lane.backoff.until()),
                    lane.used_at.map(|at| at + RETIRE_AFTER),
                ]
            });
        let cursors = self
            .cursors
            .values()
            .map(|cursor| Some(cursor.backoff.until()));
        now.next_of(lanes.chain(cursors))
    }

    fn retire_lanes(&mut self, now: Time) {
        for (&broker, source) in &mut self.sources {
            for (index, lane) in (0..).zip(&mut source.lanes) {
                let id = LaneId { broker, index };
                let unused = lane.in_flight.is_none() && !self.due.contains(&id);
                if unused
                    && lane
                        .used_at
                        .take_if(|at| now >= *at + RETIRE_AFTER)
                        .is_some()
                {
                    let session = std::mem::take(&mut lane.session);
                    self.events.push_back(FetchEvent::Retired(id, session.id()));
                }
            }
        }
    }

    fn request(
        &mut self,
        now: Time,
        id: LaneId,
        versions: &Versions,
        size: usize,
    ) -> Result<Request> {
        let planned = self
            .cursors
            .iter_mut()
            .filter(|(_, c)| c.state == State::Planned(id));
        let mut planned: Vec<_> = planned.collect();
        planned.sort_by_key(|(_, cursor)| cursor.served_at);

        let by_id = planned
            .iter()
            .all(|(_, cursor)| cursor.route.topic_id.is_some());
        let limit = if by_id {
            i16::MAX
        } else {
            LAST_VERSION_BY_NAME
        };
        let version = versions.pick(Api::Fetch, limit).unwrap_or_default();
        let max_wait = match id.index {
            // Whether a partition has caught up should be known at once.
            _ if planned
                .iter()
                .any(|(_, cursor)| cursor.pace == Pace::Unknown) =>
            {
                Duration::ZERO
            }
            TAIL => self.settings.max_wait,
            _ => self.settings.max_wait.min(BACKLOG_WAIT),
        };
        let min_bytes = if id.index == TAIL {
            self.settings.min_bytes.min(size)
        } else {
            1
        };
        let max_bytes = clamp(plan::partition_size(&self.settings, size, planned.len()));

        let mut names = BTreeMap::new();
        let mut asks = Vec::with_capacity(planned.len());
        for (partition, cursor) in planned {
            cursor.state = State::InFlight(id);
            let Route { topic_id, leader } = cursor.route;
            if let Some(topic_id) = topic_id {
                names
                    .entry(topic_id)
                    .or_insert_with(|| partition.topic.clone());
            }
            let epoch = cursor.position.leader_epoch();
            let epoch = epoch.filter(|_| version >= FIRST_VERSION_WITH_DIVERGENCE);
            let ask = Ask {
                topic_id,
                position: cursor.position.with_leader_epoch(epoch),
                leader_epoch: leader.epoch,
                max_bytes,
            };
            asks.push((partition.clone(), ask));
        }

        let lane = self
            .sources
            .get_mut(&id.broker)
            .map(|source| source.lane(id));
        let lane = lane.expect("planning made a source for every lane that is due");
        lane.in_flight = Some(InFlight {
            sent_at: now,
            max_wait,
            max_bytes: size,
            names,
        });
        let session: &mut Session = &mut lane.session;
        let request = (session.request(asks, version > LAST_VERSION_BY_NAME))
            .with_max_wait_ms(to_millis(max_wait))
            .with_min_bytes(clamp(min_bytes))
            .with_max_bytes(clamp(size))
            .with_isolation_level(self.settings.read_committed.into())
            .with_rack_id(wire::text(
                self.settings.rack.as_deref().unwrap_or_default(),
            ));
        let request = versions.request_up_to(Api::Fetch, limit, |_| request)?;
        Ok(request.held_for(max_wait))
    }

    fn is_accepted(&mut self, lane: LaneId, response: &FetchResponse) -> bool {
        let Some(error) = ResponseError::try_from_code(response.error_code) else {
            return true;
        };
        debug!(broker = %lane.broker, %error, "the fetch session has ended");
        if error == ResponseError::FetchSessionTopicIdError {
            self.events.push_back(FetchEvent::StaleMetadata);
        } else if !error.is_retriable() {
            let error = Error::refused(Api::Fetch, format_args!("broker {}", lane.broker), error);
            self.events.push_back(FetchEvent::Error(error));
        }
        false
    }

    /// Says whether any partition got further.
    fn accept(&mut self, now: Time, id: LaneId, sent: &InFlight, response: FetchResponse) -> bool {
        let Some(source) = self.sources.get_mut(&id.broker) else {
            return false;
        };
        let session = &mut source.lane(id).session;
        session.advance(response.session_id);
        for node in &response.node_endpoints {
            let broker =
                BrokerId::new(node.node_id.0).zip(Address::from_wire(&node.host, node.port));
            self.events
                .extend(broker.map(|(id, address)| FetchEvent::Broker(id, address)));
        }

        let context = Context {
            now,
            lane: id,
            read_committed: self.settings.read_committed,
            follower_lease: self.follower_lease,
        };
        let mut progressed = false;
        for topic in response.responses {
            let by_id = TopicId::from_wire(topic.topic_id).and_then(|id| sent.names.get(&id));
            let name = by_id
                .cloned()
                .unwrap_or_else(|| Topic::from_wire(&topic.topic));
            for answer in topic.partitions {
                let partition = TopicPartition::new(&name, answer.partition_index);
                session.note_ends(&partition, LogEnds::read(&answer, context.read_committed));
                let cursor = self.cursors.get_mut(&partition);
                let Some(cursor) = cursor.filter(|cursor| cursor.state == State::InFlight(id))
                else {
                    // It was stopped or restarted meanwhile, which is no fault of the broker's.
                    progressed |= session.holds(&partition);
                    continue;
                };
                // A partition that is refused backs off by itself, and must not slow the others.
                let refused = answer.error_code != 0;
                let before = (cursor.position, cursor.pace, cursor.source(now));
                self.events
                    .extend(cursor.handle_answer(&partition, answer, &context));
                progressed |= refused
                    || cursor.state == State::Halted
                    || before != (cursor.position, cursor.pace, cursor.source(now));
            }
        }
        progressed
    }
}

fn clamp(bytes: usize) -> i32 {
    i32::try_from(bytes).unwrap_or(i32::MAX)
}
