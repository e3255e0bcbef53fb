//! One connection's fetching: its session, its request and the response to it.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchResponse;
use tracing::debug;

use super::cursor::{Context, Cursor, Pace, State};
use super::plan::{self, TAIL};
use super::session::{Ask, Session, SessionId};
use super::{FetchEvent, LaneId, LogEnds, validate};
use crate::backoff::Backoff;
use crate::config::FetchSettings;
use crate::time::to_millis;
use crate::wire::{self, Api, BrokerId, Reply, Request, Versions};
use crate::{Address, Error, Result, Time, Topic, TopicId, TopicPartition};

/// The last version that names topics. Later ones need their ids.
const LAST_VERSION_BY_NAME: i16 = 12;

/// A caught-up partition waits in a backlog lane until the tail lane returns, this long at a time.
const BACKLOG_WAIT: Duration = Duration::from_millis(20);

/// The fewest partitions that a backlog lane asks about, if it has that many.
const NARROWEST: usize = 8;

/// The most caught-up partitions that go along with a backlog. A broker looks at each in every
/// request, so hundreds would slow the backlog down. More than this take turns.
const MOST_RIDERS: usize = 8;

/// An unused lane gives up its session after this: a broker has only so many.
const RETIRE_AFTER: Duration = Duration::from_secs(5);

pub(super) type Cursors = BTreeMap<TopicPartition, Cursor>;

#[derive(Clone, Debug)]
pub(super) struct Lane {
    session: Session,
    in_flight: Option<InFlight>,
    backoff: Backoff,
    /// When its last response came. `None` if it has been retired since, or never used.
    pub(super) used_at: Option<Time>,
    /// How many partitions with a backlog to ask about. A broker opens the log of each, even after
    /// the response is full, so asking about many more than will fit only slows it down.
    breadth: usize,
}

#[derive(Clone, Debug)]
enum InFlight {
    Fetch(Sent),
    Validation,
}

#[derive(Clone, Debug)]
struct Sent {
    sent_at: Time,
    max_wait: Duration,
    max_bytes: usize,
    names: BTreeMap<TopicId, Topic>,
}

impl Lane {
    pub(super) fn new(backoff: Backoff) -> Self {
        Self {
            session: Session::default(),
            in_flight: None,
            backoff,
            used_at: None,
            breadth: NARROWEST,
        }
    }

    pub(super) fn is_free(&self) -> bool {
        self.in_flight.is_none()
    }

    pub(super) fn can_send(&self, now: Time) -> bool {
        self.is_free() && self.backoff.is_over(now)
    }

    /// The bytes that its request in flight may bring.
    pub(super) fn reserved(&self) -> usize {
        match &self.in_flight {
            Some(InFlight::Fetch(sent)) => sent.max_bytes,
            _ => 0,
        }
    }

    pub(super) fn next_deadline(&self, now: Time) -> Option<Time> {
        let retire_at = self.used_at.map(|at| at + RETIRE_AFTER);
        now.next_of([Some(self.backoff.until()), retire_at])
            .filter(|_| self.is_free())
    }

    pub(super) fn is_unused(&self, now: Time) -> bool {
        self.is_free() && self.used_at.is_some_and(|at| now >= at + RETIRE_AFTER)
    }

    /// Returns the session that the broker should now be told to close.
    pub(super) fn retire(&mut self) -> Option<SessionId> {
        self.used_at = None;
        std::mem::take(&mut self.session).id()
    }

    /// Asks for up to `size` bytes of the partitions that are planned for this lane, unless a
    /// position must be validated first.
    ///
    /// Even when this fails, the request counts as in flight.
    pub(super) fn request(
        &mut self,
        context: &Context<'_>,
        cursors: &mut Cursors,
        versions: &Versions,
        size: usize,
    ) -> Result<Request> {
        if let Some(request) = validate::request(context, cursors, versions) {
            self.in_flight = Some(InFlight::Validation);
            return request;
        }
        let (id, settings) = (context.lane, context.settings);
        let chosen = self.choose(id, cursors);
        let by_id = chosen
            .iter()
            .all(|(_, cursor)| cursor.route.topic_id.is_some());
        let limit = if by_id {
            i16::MAX
        } else {
            LAST_VERSION_BY_NAME
        };
        let version = versions.pick(Api::Fetch, limit).unwrap_or_default();

        let (max_wait, min_bytes) = match id.index {
            // Whether a partition has caught up should be known at once.
            _ if chosen.iter().any(|(_, c)| c.pace == Pace::Unknown) => (Duration::ZERO, 1),
            TAIL => (settings.max_wait, settings.min_bytes.min(size)),
            // A backlog is answered at once, unless it is in tiered storage. Before 3.8, Kafka
            // gives that read up when the wait ends.
            _ if chosen.iter().any(|(_, c)| c.pace == Pace::Behind) => (settings.max_wait, 1),
            _ => (shortest_wait(settings), 1),
        };
        let max_bytes = clamp(plan::partition_size(settings, size, chosen.len()));
        let mut names = BTreeMap::new();
        let mut asks = Vec::with_capacity(chosen.len());
        for (partition, cursor) in chosen {
            cursor.send(context.now, id);
            if let Some(topic_id) = cursor.route.topic_id {
                names
                    .entry(topic_id)
                    .or_insert_with(|| partition.topic.clone());
            }
            asks.push((
                partition.clone(),
                Ask::new(cursor, settings, version, max_bytes),
            ));
        }
        self.in_flight = Some(InFlight::Fetch(Sent {
            sent_at: context.now,
            max_wait,
            max_bytes: size,
            names,
        }));

        let request = (self.session.request(asks, version > LAST_VERSION_BY_NAME))
            .with_max_wait_ms(to_millis(max_wait))
            .with_min_bytes(clamp(min_bytes))
            .with_max_bytes(clamp(size))
            .with_isolation_level(settings.read_committed.into())
            .with_rack_id(wire::text(settings.rack.as_deref().unwrap_or_default()));
        let request = versions.request_up_to(Api::Fetch, limit, |_| request)?;
        Ok(request.held_for(max_wait))
    }

    pub(super) fn handle_reply(
        &mut self,
        context: &Context<'_>,
        cursors: &mut Cursors,
        reply: Reply,
        events: &mut VecDeque<FetchEvent>,
    ) {
        let Some(sent) = self.in_flight.take() else {
            return;
        };
        self.used_at = Some(context.now);
        let InFlight::Fetch(sent) = sent else {
            return validate::handle_reply(context, cursors, reply, events);
        };
        let (id, elapsed) = (context.lane, context.now - sent.sent_at);

        let response = reply.decode(|error| events.push_back(FetchEvent::Error(error)));
        let response = response.filter(|response| is_accepted(id, response, events));
        let answered = response.is_some();
        let mut progressed = false;
        if let Some(response) = response {
            progressed = self.accept(context, cursors, &sent, response, events);
        } else {
            self.session.restart();
        }

        for (partition, ends) in self.session.partitions() {
            if let Some(cursor) = in_flight(cursors, partition, id)
                && let Some(outcome) = cursor.handle_silence(id, ends.filter(|_| answered))
            {
                events.push_back(FetchEvent::Partition(partition.clone(), outcome));
                progressed = true;
            }
        }

        // A broker that returns early with nothing would otherwise be asked in a tight loop.
        let waited =
            elapsed >= sent.max_wait / 2 && sent.max_wait >= shortest_wait(context.settings);
        if progressed || answered && waited {
            self.backoff.reset();
        } else {
            self.backoff.fail(context.now);
        }
    }

    /// The partitions of the next request: those that have waited longest come first.
    fn choose<'a>(
        &self,
        id: LaneId,
        cursors: &'a mut Cursors,
    ) -> Vec<(&'a TopicPartition, &'a mut Cursor)> {
        let planned = cursors
            .iter_mut()
            .filter(|(_, cursor)| cursor.state == State::Planned(id));
        let mut chosen: Vec<_> = planned.collect();
        let is_behind = |(_, cursor): &(_, &mut Cursor)| cursor.pace == Pace::Behind;
        if chosen.iter().any(is_behind) {
            let mut behind: Vec<_> = chosen.extract_if(.., |it| is_behind(it)).collect();
            keep_first(&mut behind, self.breadth, |cursor| cursor.served_at);
            let is_rider = |(_, cursor): &mut (_, &mut Cursor)| cursor.pace == Pace::CaughtUp;
            let mut riders: Vec<_> = chosen.extract_if(.., is_rider).collect();
            keep_first(&mut riders, MOST_RIDERS, |cursor| cursor.asked_at);
            chosen.extend(behind.into_iter().chain(riders));
        }
        chosen.sort_by_key(|(_, cursor)| cursor.served_at);
        chosen
    }

    /// Says whether any partition got further.
    fn accept(
        &mut self,
        context: &Context<'_>,
        cursors: &mut Cursors,
        sent: &Sent,
        response: FetchResponse,
        events: &mut VecDeque<FetchEvent>,
    ) -> bool {
        self.session.advance(response.session_id);
        for node in &response.node_endpoints {
            let broker =
                BrokerId::new(node.node_id.0).zip(Address::from_wire(&node.host, node.port));
            events.extend(broker.map(|(id, address)| FetchEvent::Broker(id, address)));
        }

        let (mut progressed, mut served, mut bytes) = (false, 0, 0);
        for topic in response.responses {
            let name = Topic::from_response(topic.topic_id, &topic.topic, &sent.names);
            for answer in topic.partitions {
                let partition = TopicPartition::new(&name, answer.partition_index);
                let ends = LogEnds::read(&answer, context.settings.read_committed);
                self.session.note_ends(&partition, ends);
                let is_first = bytes == 0;
                let size = answer.records.as_ref().map_or(0, |records| records.len());
                served += usize::from(size > 0);
                bytes += size;

                let Some(cursor) = in_flight(cursors, &partition, context.lane) else {
                    // It was stopped or restarted meanwhile, which is no fault of the broker's.
                    progressed |= self.session.holds(&partition);
                    continue;
                };
                // A partition that is refused backs off by itself, and must not slow the others.
                let refused = answer.error_code != 0;
                let state = |c: &Cursor| (c.position, c.pace, c.source(context.now));
                let before = state(cursor);
                events.extend(cursor.handle_answer(&partition, answer, is_first, context));
                progressed |= refused || cursor.state == State::Halted || before != state(cursor);
            }
        }

        let wanted = if bytes >= sent.max_bytes / 2 {
            served
        } else {
            self.breadth
        };
        self.breadth = wanted.saturating_mul(2).max(NARROWEST);
        progressed
    }
}

pub(super) fn in_flight<'a>(
    cursors: &'a mut Cursors,
    partition: &TopicPartition,
    lane: LaneId,
) -> Option<&'a mut Cursor> {
    cursors
        .get_mut(partition)
        .filter(|cursor| cursor.state == State::InFlight(lane))
}

/// Keeps the `count` partitions whose `time` is earliest, in any order.
fn keep_first(
    partitions: &mut Vec<(&TopicPartition, &mut Cursor)>,
    count: usize,
    time: fn(&Cursor) -> Time,
) {
    if partitions.len() > count {
        partitions.select_nth_unstable_by_key(count, |(name, cursor)| (time(cursor), *name));
        partitions.truncate(count);
    }
}

fn is_accepted(lane: LaneId, response: &FetchResponse, events: &mut VecDeque<FetchEvent>) -> bool {
    let Some(error) = ResponseError::try_from_code(response.error_code) else {
        return true;
    };
    debug!(broker = %lane.broker, %error, "the fetch session has ended");
    if error == ResponseError::FetchSessionTopicIdError {
        events.push_back(FetchEvent::StaleMetadata);
    } else if !error.is_retriable() {
        let error = Error::refused(Api::Fetch, format_args!("broker {}", lane.broker), error);
        events.push_back(FetchEvent::Error(error));
    }
    false
}

fn shortest_wait(settings: &FetchSettings) -> Duration {
    settings.max_wait.min(BACKLOG_WAIT)
}

fn clamp(bytes: usize) -> i32 {
    i32::try_from(bytes).unwrap_or(i32::MAX)
}
