//! All of a client's connections: dialling, deadlines and logins.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use tracing::debug;

use super::connection::Connection;
use super::peers::Peers;
use crate::config::ClientConfig;
use crate::sasl::{Errand, Fetched, Login};
use crate::wire::{Reply, Request, Versions};
use crate::{Address, CloseReason, ConnId, Input, Link, Output, Pool, Time};

/// A broker serves one request at a time per connection, so what may wait long gets its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    /// Metadata and other lookups.
    Control,
    /// Membership. A JoinGroup is held for as long as the rebalance takes.
    Group,
    /// Commits, and reading them back.
    Offsets,
    Fetch(u8),
    Produce,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Route {
    pub(super) address: Address,
    pub(super) lane: Lane,
}

pub(super) enum Notice<T> {
    Reply(T, Reply),
    /// A dial failed, or a connection ended with requests in flight.
    Failed {
        address: Address,
        reason: CloseReason,
        established: bool,
    },
}

/// What a client has sent and received since it was created.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Requests sent, handshakes included.
    pub requests: u64,
    /// Responses received.
    pub responses: u64,
    /// Bytes of the frames sent.
    pub bytes_sent: u64,
    /// Bytes of the frames received.
    pub bytes_received: u64,
    /// Connections dialled.
    pub connections: u64,
    /// Connections that could not be opened, or ended with requests in flight.
    pub connection_failures: u64,
}

/// A tag, with when its request was sent.
type Timed<T> = (Time, T);

pub(super) struct Network<T> {
    pub(super) peers: Peers,
    config: ClientConfig,
    pool: Pool,
    login: Option<Login>,
    /// The results of errands, until the driver next tells the time.
    fetched: Vec<Fetched>,
    routes: BTreeMap<Route, ConnId>,
    connections: BTreeMap<ConnId, (Route, Connection<Timed<T>>)>,
    outputs: VecDeque<Output>,
    notices: VecDeque<Notice<T>>,
    traffic: Traffic,
}

impl<T> Network<T> {
    pub(super) fn new(config: ClientConfig, pool: Pool, mut rng: Rng, seed: [u8; 32]) -> Self {
        let credentials = config.security.sasl.clone();
        Self {
            login: credentials.map(|credentials| Login::new(credentials, seed, rng.u64(..))),
            fetched: Vec::new(),
            peers: Peers::new(config.reconnect, rng),
            config,
            pool,
            routes: BTreeMap::new(),
            connections: BTreeMap::new(),
            outputs: VecDeque::new(),
            notices: VecDeque::new(),
            traffic: Traffic::default(),
        }
    }

    /// The broker's versions when `route` can take a request now. Otherwise it is dialled, or
    /// logs in again.
    pub(super) fn ready(&mut self, now: Time, route: &Route) -> Option<&Versions> {
        if self.can_dial(now, route) {
            self.dial(now, route);
        }
        if let Some(login) = &self.login {
            let id = *self.routes.get(route)?;
            let renewal = self.connections.get_mut(&id)?.1.renew(now, login);
            self.conclude(now, id, renewal);
        }
        self.connection(route)?.ready(now)
    }

    pub(super) fn can_dial(&self, now: Time, route: &Route) -> bool {
        !self.routes.contains_key(route) && self.peers.is_rested(now, &route.address)
    }

    /// The routes in `lane`, open or still opening.
    pub(super) fn lane(&self, lane: Lane) -> impl Iterator<Item = (&Route, &Connection<Timed<T>>)> {
        let all = self.connections.values().map(|(route, conn)| (route, conn));
        all.filter(move |(route, _)| route.lane == lane)
    }

    /// Sends on a route that has just been found [ready](Self::ready).
    pub(super) fn send(&mut self, now: Time, route: &Route, request: &Request, tag: T) {
        let id = self.routes.get(route).copied();
        match id.and_then(|id| Some((id, self.connections.get_mut(&id)?))) {
            Some((id, (_, connection))) => {
                connection.send(now, request, (now, tag));
                self.flush(id);
            }
            None => self.notices.push_back(Notice::Reply(tag, Reply::Lost)),
        }
    }

    pub(super) fn throttle(&mut self, now: Time, route: &Route, pause: Duration) {
        let id = self.routes.get(route);
        if let Some((_, connection)) = id.and_then(|id| self.connections.get_mut(id)) {
            connection.throttle(now, pause);
        }
    }

    /// Closes what `unwanted` picks by route and idleness. Requests are lost, and nobody is blamed.
    pub(super) fn hang_up_where(&mut self, unwanted: impl Fn(&Route, bool) -> bool) {
        let picked = self
            .connections
            .iter()
            .filter(|(_, (route, c))| unwanted(route, c.is_idle()));
        for id in picked.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.close(id);
        }
    }

    pub(super) fn route_of(&self, id: ConnId) -> Option<&Route> {
        self.connections.get(&id).map(|(route, _)| route)
    }

    pub(super) fn handle(&mut self, now: Time, input: Input) {
        let (id, outcome) = match input {
            Input::Connected(id) => (id, self.handle_connected(now, id)),
            Input::Frame(id, frame) => (id, self.handle_frame(now, id, frame)),
            Input::Closed(id, reason) => (id, Err(reason)),
            Input::WallClock(_) => return,
        };
        self.conclude(now, id, outcome);
    }

    pub(super) fn take_errand(&mut self, now: Time) -> Option<Errand> {
        self.login.as_mut()?.take_errand(now)
    }

    pub(super) fn finish_errand(&mut self, fetched: Fetched) {
        self.fetched.push(fetched);
    }

    pub(super) fn handle_timeout(&mut self, now: Time) {
        while let Some(fetched) = self.fetched.pop() {
            self.resume_logins(now, fetched);
        }
        let mut ended = Vec::new();
        for (&id, (_, connection)) in &self.connections {
            if let Some((_, step)) = connection.deadline().filter(|&(at, _)| now >= at) {
                ended.push((id, Some(step)));
            } else if self.retire_at(connection).is_some_and(|at| now >= at) {
                ended.push((id, None));
            }
        }
        for (id, late_step) in ended {
            match late_step {
                Some(step) => self.fail(now, id, CloseReason::TimedOut(step)),
                None => self.close(id),
            }
        }
    }

    pub(super) fn next_deadline(&self, now: Time) -> Option<Time> {
        let connections = self.connections.values().flat_map(|(_, connection)| {
            [
                connection.deadline().map(|(at, _)| at),
                self.retire_at(connection),
                Some(connection.throttled_until()),
                Some(connection.held_until()),
            ]
        });
        let peers = [self.peers.next_deadline(now)];
        let login = self.login.iter().map(Login::next_deadline);
        now.next_of(connections.chain(peers).chain(login))
    }

    pub(super) fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    pub(super) fn poll_notice(&mut self) -> Option<Notice<T>> {
        self.notices.pop_front()
    }

    pub(super) fn traffic(&self) -> Traffic {
        self.traffic
    }

    fn connection(&self, route: &Route) -> Option<&Connection<Timed<T>>> {
        let (_, connection) = self.connections.get(self.routes.get(route)?)?;
        Some(connection)
    }

    /// We close an idle socket before a broker or a load balancer does so in silence.
    fn retire_at(&self, connection: &Connection<Timed<T>>) -> Option<Time> {
        Some(connection.idle_since()? + self.config.max_idle)
    }

    fn dial(&mut self, now: Time, route: &Route) {
        debug!(address = %route.address, lane = ?route.lane, "connecting");
        let id = ConnId(self.traffic.connections);
        self.traffic.connections += 1;
        self.routes.insert(route.clone(), id);
        let tls = self.config.security.tls.as_ref();
        let (session, progress, fault) = match tls.map(|tls| tls.open(route.address.host())) {
            None => (None, None, None),
            Some(Ok((session, progress))) => (Some(session), Some(progress), None),
            Some(Err(fault)) => (None, None, Some(fault)),
        };
        let connection = Connection::new(now, &self.config, progress);
        self.connections.insert(id, (route.clone(), connection));
        match fault {
            Some(fault) => self.fail(now, id, CloseReason::Tls(fault)),
            None => self.outputs.push_back(Output::Connect {
                conn: id,
                address: route.address.clone(),
                link: Link::new(self.pool.clone(), self.config.max_frame).with_tls(session),
            }),
        }
    }

    fn handle_connected(&mut self, now: Time, id: ConnId) -> Result<(), CloseReason> {
        let Some((route, connection)) = self.connections.get_mut(&id) else {
            return Ok(());
        };
        connection.handle_connected(now, self.peers.may_want_login(&route.address))
    }

    fn resume_logins(&mut self, now: Time, fetched: Fetched) {
        let Some(login) = &mut self.login else {
            return;
        };
        let errand = login.finish_errand(now, fetched).map_err(CloseReason::from);
        let waiting = self
            .connections
            .iter_mut()
            .filter(|(_, (_, c))| c.awaits_errand());
        let outcomes: Vec<_> = waiting
            .map(|(&id, (_, c))| (id, errand.clone().and_then(|()| c.resume(now, login))))
            .collect();
        for (id, outcome) in outcomes {
            self.conclude(now, id, outcome);
        }
    }

    fn conclude(&mut self, now: Time, id: ConnId, outcome: Result<(), CloseReason>) {
        match outcome {
            Ok(()) => self.flush(id),
            Err(reason) => self.fail(now, id, reason),
        }
    }

    fn handle_frame(&mut self, now: Time, id: ConnId, frame: Bytes) -> Result<(), CloseReason> {
        let Some((route, connection)) = self.connections.get_mut(&id) else {
            return Ok(());
        };
        self.traffic.responses += 1;
        self.traffic.bytes_received += frame.len() as u64;
        let answered = connection.handle_frame(now, frame, self.login.as_mut())?;
        if !connection.is_established() {
            return Ok(());
        }

        self.peers.note_reached(&route.address);
        if let Some(((sent_at, tag), reply)) = answered {
            self.peers.note_served(&route.address, now - sent_at);
            self.notices.push_back(Notice::Reply(tag, reply));
        }
        Ok(())
    }

    fn flush(&mut self, conn: ConnId) {
        let Some((_, connection)) = self.connections.get_mut(&conn) else {
            return;
        };
        while let Some(frame) = connection.take_frame() {
            self.traffic.requests += 1;
            self.traffic.bytes_sent += frame.len() as u64;
            self.outputs.push_back(Output::Send { conn, frame });
        }
    }

    fn fail(&mut self, now: Time, id: ConnId, reason: CloseReason) {
        let Some((route, connection)) = self.connections.get(&id) else {
            return;
        };
        let (address, established) = (route.address.clone(), connection.is_established());
        // Brokers close idle sockets as a matter of course.
        if !connection.is_idle() {
            // A broker that has worked is more likely to be restarting than to be set up otherwise.
            let reason = if self.peers.was_reached(&address) {
                reason
            } else {
                connection.explain(reason)
            };
            self.traffic.connection_failures += 1;
            self.peers.blame(now, &address, reason.clone(), established);
            self.notices.push_back(Notice::Failed {
                address,
                reason,
                established,
            });
        } else {
            // Still, a peer that hangs up after every handshake must not be redialled in a loop.
            self.peers.rest(now, &address);
        }
        self.close(id);
    }

    fn close(&mut self, id: ConnId) {
        let Some((route, connection)) = self.connections.remove(&id) else {
            return;
        };
        self.routes.remove(&route);
        self.outputs.push_back(Output::Close(id));
        let lost = connection.into_tags();
        self.notices
            .extend(lost.map(|(_, tag)| Notice::Reply(tag, Reply::Lost)));
    }
}
