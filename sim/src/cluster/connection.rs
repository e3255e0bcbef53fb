//! The brokers' ends of connections, each serving one request at a time.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ResponseHeader;
use kafka_protocol::protocol::{Encodable, HeaderVersion, StrBytes};
use tracing::warn;

use super::requests::WaitingFetch;
use super::{Answer, Fault, Flavour};

/// Names a connection to a [`Cluster`](super::Cluster). Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(u64);

/// Something to pass on to a client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClusterOutput {
    /// One whole response, with its length prefix.
    Reply(ConnectionId, Bytes),
    /// The broker closed the connection.
    Closed(ConnectionId),
}

/// A request that is being served: where it came from and how to answer it.
#[derive(Clone)]
pub(super) struct Call {
    pub(super) connection: ConnectionId,
    pub(super) broker: i32,
    pub(super) correlation_id: i32,
    pub(super) version: i16,
    pub(super) client_id: StrBytes,
    pub(super) fault: Option<Fault>,
}

impl Call {
    /// Fails with the error that a test asked for, if any.
    pub(super) fn injected(&self) -> Answer {
        match self.fault {
            Some(Fault::Error(code)) => ResponseError::try_from_code(code).map_or(Ok(()), Err),
            _ => Ok(()),
        }
    }

    /// Takes the last partition out of a reply, if a test asked for that.
    pub(super) fn omit<T>(&self, partitions: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut partitions = Vec::from_iter(partitions);
        partitions.pop_if(|_| self.fault == Some(Fault::Omit));
        partitions
    }

    pub(super) fn throttle_ms(&self) -> i32 {
        match self.fault {
            Some(Fault::Throttle(time)) => time.as_millis().try_into().unwrap_or(i32::MAX),
            _ => 0,
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "broker {} to {}", self.broker, self.client_id)
    }
}

struct Connection {
    broker: i32,
    unread: BytesMut,
    idle_since: Duration,
    state: State,
}

enum State {
    Idle,
    /// A handler or a group holds the call.
    Serving,
    /// Nothing gets through any more.
    Forgotten,
    LongPoll(Box<WaitingFetch>),
    /// Ignored for a while, perhaps with a reply held back.
    Muted {
        until: Duration,
        reply: Option<Bytes>,
    },
}

#[derive(Default)]
pub(super) struct Connections {
    flavour: Flavour,
    open: BTreeMap<ConnectionId, Connection>,
    opened: u64,
    /// Connections that may have a request to serve, in order of arrival.
    ready: VecDeque<ConnectionId>,
    outputs: VecDeque<ClusterOutput>,
    now: Duration,
}

impl Connections {
    pub(super) fn new(flavour: Flavour) -> Self {
        Self {
            flavour,
            ..Self::default()
        }
    }

    pub(super) fn open(&mut self, broker: i32) -> ConnectionId {
        self.opened += 1;
        let id = ConnectionId(self.opened);
        let connection = Connection {
            broker,
            unread: BytesMut::new(),
            idle_since: self.now,
            state: State::Idle,
        };
        self.open.insert(id, connection);
        id
    }

    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    pub(super) fn receive(&mut self, id: ConnectionId, bytes: &[u8]) {
        let Some(connection) = self.open.get_mut(&id) else {
            return;
        };
        match connection.state {
            State::Idle if self.now - connection.idle_since >= self.flavour.max_idle() => {
                connection.state = State::Forgotten;
            }
            State::Forgotten => {}
            _ => {
                connection.unread.extend_from_slice(bytes);
                self.ready.push_back(id);
            }
        }
    }

    pub(super) fn forget(&mut self, id: ConnectionId) {
        self.open.remove(&id);
    }

    pub(super) fn close(&mut self, id: ConnectionId) {
        if self.open.remove(&id).is_some() {
            self.outputs.push_back(ClusterOutput::Closed(id));
        }
    }

    pub(super) fn close_all(&mut self, broker: i32) {
        let closed = self.open.extract_if(.., |_, open| open.broker == broker);
        self.outputs
            .extend(closed.map(|(id, _)| ClusterOutput::Closed(id)));
    }

    /// Takes a whole request from an idle connection, which is then busy until it is answered.
    pub(super) fn next_request(&mut self) -> Option<(ConnectionId, i32, Bytes)> {
        while let Some(id) = self.ready.pop_front() {
            let Some(connection) = self.open.get_mut(&id) else {
                continue;
            };
            let (State::Idle, Some(prefix)) = (&connection.state, connection.unread.first_chunk())
            else {
                continue;
            };
            let len = u32::from_be_bytes(*prefix) as usize;
            let limit = self.flavour.max_request_bytes();
            let frame = if len > limit {
                warn!("a request of {len} bytes is over the limit of {limit}");
                // Being unreadable, this closes the connection.
                Bytes::new()
            } else if connection.unread.len() >= 4 + len {
                connection.unread.advance(4);
                connection.unread.split_to(len).freeze()
            } else {
                continue;
            };
            connection.state = State::Serving;
            return Some((id, connection.broker, frame));
        }
        None
    }

    pub(super) fn park(&mut self, fetch: Box<WaitingFetch>) {
        self.enter(fetch.call.connection, State::LongPoll(fetch));
    }

    /// Takes a long poll that has run out of time, or has not seen this revision of the topics.
    pub(super) fn next_fetch(&mut self, now: Duration, revision: u64) -> Option<Box<WaitingFetch>> {
        self.open.values_mut().find_map(|connection| {
            match std::mem::replace(&mut connection.state, State::Serving) {
                State::LongPoll(fetch) if fetch.deadline <= now || fetch.revision != revision => {
                    Some(fetch)
                }
                state => {
                    connection.state = state;
                    None
                }
            }
        })
    }

    pub(super) fn reply<R: Encodable + HeaderVersion>(&mut self, call: &Call, response: &R) {
        let id = call.connection;
        if !self.open.contains_key(&id) {
            return;
        }
        let frame = encode(call, response);
        match call.fault {
            Some(Fault::LoseReply) => self.close(id),
            Some(Fault::Delay(time)) => self.mute(id, time, Some(frame)),
            Some(Fault::Throttle(time)) => {
                self.outputs.push_back(ClusterOutput::Reply(id, frame));
                self.mute(id, time, None);
            }
            _ => {
                self.outputs.push_back(ClusterOutput::Reply(id, frame));
                self.finish(id);
            }
        }
    }

    /// Lets a connection go on to its next request.
    pub(super) fn finish(&mut self, id: ConnectionId) {
        self.enter(id, State::Idle);
        self.ready.push_back(id);
    }

    pub(super) fn next_output(&mut self) -> Option<ClusterOutput> {
        self.outputs.pop_front()
    }

    pub(super) fn advance(&mut self, now: Duration) {
        self.now = now;
        for (&id, connection) in &mut self.open {
            if let State::Muted { until, reply } = &mut connection.state
                && *until <= now
            {
                let reply = reply.take().map(|frame| ClusterOutput::Reply(id, frame));
                self.outputs.extend(reply);
                (connection.state, connection.idle_since) = (State::Idle, now);
                self.ready.push_back(id);
            }
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        let deadlines = self.open.values().filter_map(|open| match &open.state {
            State::Idle | State::Serving | State::Forgotten => None,
            State::LongPoll(fetch) => Some(fetch.deadline),
            State::Muted { until, .. } => Some(*until),
        });
        deadlines.min()
    }

    fn mute(&mut self, id: ConnectionId, time: Duration, reply: Option<Bytes>) {
        let until = self.now.saturating_add(time);
        self.enter(id, State::Muted { until, reply });
    }

    fn enter(&mut self, id: ConnectionId, state: State) {
        if let Some(connection) = self.open.get_mut(&id) {
            (connection.state, connection.idle_since) = (state, self.now);
        }
    }
}

fn encode<R: Encodable + HeaderVersion>(call: &Call, response: &R) -> Bytes {
    let mut frame = BytesMut::with_capacity(256);
    frame.put_u32(0);
    ResponseHeader::default()
        .with_correlation_id(call.correlation_id)
        .encode(&mut frame, R::header_version(call.version))
        .and_then(|()| response.encode(&mut frame, call.version))
        .expect("handlers set only the fields that the request's version has");
    let len = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&len.to_be_bytes());
    frame.freeze()
}
