//! Reaching the right broker: connections, metadata and the coordinator.
//!
//! Nothing queues here. A client asks whether a route is ready, which dials it if need be, and
//! builds its request only then, from the state and the versions of that moment.

mod absence;
mod connection;
mod coordinator;
mod handshake;
mod metadata;
mod network;
mod peers;
mod reach;

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;

pub(crate) use self::absence::{Absences, Need};
use self::coordinator::Coordinator;
pub(crate) use self::coordinator::{coordinator_refusal, find_coordinator};
pub use self::metadata::Leader;
pub(crate) use self::metadata::{Interest, Metadata, Refresh};
pub(crate) use self::network::Lane;
pub use self::network::Traffic;
use self::network::{Network, Notice, Route};
use self::reach::Suspects;
use crate::backoff::Backoff;
use crate::config::ClientConfig;
use crate::sasl::{Errand, Fetched};
use crate::wire::{BrokerId, Reply, Request, Versions};
use crate::{Address, CloseReason, ConnId, Error, Input, Output, Pool, Result, Time};

/// How long one address may stay silent before the next is dialled beside it.
const DIAL_STAGGER: Duration = Duration::from_millis(250);

/// Whom a request is for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Target {
    /// Whichever broker is easiest to reach.
    Any,
    Coordinator(Lane),
    Broker(BrokerId, Lane),
}

pub(crate) enum ClusterEvent<T> {
    Reply(T, Reply),
    MetadataUpdated,
    BrokerFailed {
        broker: BrokerId,
        /// If so, only a connection is lost, and the broker may well be up.
        established: bool,
    },
    Error(Error),
}

enum Tag<T> {
    Metadata,
    FindCoordinator,
    Client(T),
}

pub(crate) struct Cluster<T> {
    pub(crate) metadata: Metadata,
    bootstrap: Vec<Address>,
    network: Network<Tag<T>>,
    suspects: Suspects,
    coordinator: Option<Coordinator>,
    /// Goes round the addresses to try when any broker will do.
    next_candidate: usize,
    next_dial_at: Time,
    /// The wall clock's milliseconds at a known moment.
    wall_clock: Option<(Time, i64)>,
    events: VecDeque<ClusterEvent<T>>,
}

impl<T> Cluster<T> {
    pub(crate) fn new(
        config: &ClientConfig,
        group: Option<&str>,
        pool: Pool,
        rng: &mut Rng,
        seed: [u8; 32],
    ) -> Self {
        let backoff = Backoff::new(config.retry, rng.u64(..));
        Self {
            metadata: Metadata::new(config, rng.u64(..)),
            bootstrap: config.bootstrap.clone(),
            network: Network::new(config.clone(), pool, rng.fork(), seed),
            suspects: Suspects::new(config),
            coordinator: group.map(|group| Coordinator::new(group.to_owned(), backoff)),
            next_candidate: 0,
            next_dial_at: Time::ZERO,
            wall_clock: None,
            events: VecDeque::new(),
        }
    }

    /// Sends what `build` makes, if `target` can take a request now. Otherwise this starts
    /// whatever it takes to get there, and the caller tries again after the next input or deadline.
    pub(crate) fn try_send(
        &mut self,
        now: Time,
        target: Target,
        build: impl FnOnce(&Versions, &Metadata) -> Option<(Request, T)>,
    ) -> bool {
        let Some(route) = self.route(now, target) else {
            return false;
        };
        let Some(versions) = self.network.ready(now, &route) else {
            return false;
        };
        if let Some((request, tag)) = build(versions, &self.metadata) {
            self.network.send(now, &route, &request, Tag::Client(tag));
        }
        true
    }

    /// Dials `target` ahead of its first request.
    pub(crate) fn prepare(&mut self, now: Time, target: Target) {
        self.try_send(now, target, |_, _| None);
    }

    /// Holds back requests to `target`, for a response whose throttle time a connection cannot see.
    pub(crate) fn throttle(&mut self, now: Time, target: Target, pause: Duration) {
        if !pause.is_zero()
            && let Some(route) = self.route(now, target)
        {
            self.network.throttle(now, &route, pause);
        }
    }

    /// Closes `lane` to one broker or to all. What is in flight on it is lost.
    pub(crate) fn hang_up(&mut self, lane: Lane, broker: Option<BrokerId>) {
        let address = broker.map(|broker| self.metadata.address(broker));
        self.network.hang_up_where(|route, _| {
            route.lane == lane && address.is_none_or(|address| address == Some(&route.address))
        });
    }

    pub(crate) fn shut_down(&mut self) {
        self.network.hang_up_where(|_, _| true);
    }

    pub(crate) fn coordinator_moved(&mut self) {
        if let Some(coordinator) = &mut self.coordinator {
            coordinator.forget();
        }
    }

    pub(crate) fn coordinator(&self) -> Option<&Address> {
        self.coordinator.as_ref()?.address()
    }

    /// The broker and lane of an open connection.
    pub(crate) fn locate(&self, conn: ConnId) -> Option<(BrokerId, Lane)> {
        let route = self.network.route_of(conn)?;
        Some((self.broker_at(&route.address)?, route.lane))
    }

    pub(crate) fn round_trip(&self, broker: BrokerId) -> Option<Duration> {
        let address = self.metadata.address(broker)?;
        self.network.peers.round_trip(address)
    }

    pub(crate) fn has_wall_clock(&self) -> bool {
        self.wall_clock.is_some()
    }

    pub(crate) fn unix_millis(&self, now: Time) -> i64 {
        let (at, millis) = self.wall_clock.unwrap_or_default();
        millis.saturating_add(i64::try_from((now - at).as_millis()).unwrap_or(i64::MAX))
    }

    pub(crate) fn traffic(&self) -> Traffic {
        self.network.traffic()
    }

    /// The connection trouble that most likely explains a timeout.
    pub(crate) fn trouble(&self) -> Option<String> {
        let (address, outage) = self.network.peers.latest_outage()?;
        Some(format!("{address}: {}", outage.reason))
    }

    /// Since when every address that we know has been failing.
    pub(crate) fn down_since(&self) -> Option<Time> {
        self.candidates().try_fold(Time::ZERO, |latest, address| {
            Some(latest.max(self.network.peers.outage(address)?.since))
        })
    }

    pub(crate) fn handle(&mut self, now: Time, input: Input) {
        if let Input::WallClock(millis) = input {
            self.wall_clock = Some((now, millis));
        }
        self.network.handle(now, input);
    }

    pub(crate) fn handle_timeout(&mut self, now: Time) {
        self.network.handle_timeout(now);
    }

    pub(crate) fn take_errand(&mut self, now: Time) -> Option<Errand> {
        self.network.take_errand(now)
    }

    /// It takes effect at the next [`Self::handle_timeout`].
    pub(crate) fn finish_errand(&mut self, fetched: Fetched) {
        self.network.finish_errand(fetched);
    }

    pub(crate) fn poll_event(&mut self, now: Time) -> Option<ClusterEvent<T>> {
        while self.events.is_empty() {
            match self.network.poll_notice()? {
                Notice::Reply(tag, reply) => self.handle_reply(now, tag, reply),
                Notice::Failed {
                    address,
                    reason,
                    established,
                } => self.handle_failure(now, &address, &reason, established),
            }
        }
        self.events.pop_front()
    }

    /// Sends the cluster's own requests. Call it after the client's, which may have asked for some.
    pub(crate) fn send_lookups(&mut self, now: Time) {
        if self.metadata.is_due(now) {
            self.send_lookup(now, Tag::Metadata, |metadata, _, versions| {
                Some(metadata.request(now, versions))
            });
        }
        if self.coordinator.as_ref().is_some_and(|c| c.is_due(now)) {
            self.send_lookup(now, Tag::FindCoordinator, |_, coordinator, versions| {
                Some(coordinator?.request(now, versions))
            });
        }
    }

    pub(crate) fn poll_output(&mut self) -> Option<Output> {
        self.network.poll_output()
    }

    pub(crate) fn next_deadline(&self, now: Time) -> Option<Time> {
        now.next_of([
            self.network.next_deadline(now),
            self.metadata.next_deadline(now),
            self.coordinator.as_ref().map(Coordinator::retry_at),
            Some(self.next_dial_at),
        ])
    }

    fn send_lookup(
        &mut self,
        now: Time,
        tag: Tag<T>,
        build: impl FnOnce(
            &mut Metadata,
            Option<&mut Coordinator>,
            &Versions,
        ) -> Option<Result<Request>>,
    ) {
        let Some(route) = self.any_route(now) else {
            return;
        };
        let versions = self.network.ready(now, &route);
        match versions.and_then(|v| build(&mut self.metadata, self.coordinator.as_mut(), v)) {
            Some(Ok(request)) => self.network.send(now, &route, &request, tag),
            Some(Err(error)) => self.events.push_back(ClusterEvent::Error(error)),
            None => {}
        }
    }

    fn route(&mut self, now: Time, target: Target) -> Option<Route> {
        let (address, lane) = match target {
            Target::Any => return self.any_route(now),
            Target::Coordinator(lane) => {
                let coordinator = self.coordinator.as_mut()?;
                coordinator.want();
                (coordinator.address()?, lane)
            }
            Target::Broker(broker, lane) => {
                if self.metadata.address(broker).is_none() {
                    self.metadata.refresh();
                }
                (self.metadata.address(broker)?, lane)
            }
        };
        let address = address.clone();
        Some(Route { address, lane })
    }

    /// An open control connection, or else the next address that is worth dialling.
    fn any_route(&mut self, now: Time) -> Option<Route> {
        let open = self
            .network
            .lane(Lane::Control)
            .filter(|(_, c)| c.is_established());
        if let Some((route, _)) = open.min_by_key(|(_, connection)| !connection.is_idle()) {
            return Some(route.clone());
        }
        if now < self.next_dial_at {
            return None;
        }
        let candidates: Vec<_> = self.candidates().cloned().collect();
        for _ in 0..candidates.len() {
            let route = Route {
                address: candidates[self.next_candidate % candidates.len()].clone(),
                lane: Lane::Control,
            };
            self.next_candidate += 1;
            if self.network.can_dial(now, &route) {
                self.next_dial_at = now + DIAL_STAGGER;
                return Some(route);
            }
        }
        None
    }

    /// Bootstrap addresses stay in the round, so a cluster that has wholly moved is found again.
    fn candidates(&self) -> impl Iterator<Item = &Address> {
        let brokers = self.metadata.brokers().map(|(_, address)| address);
        brokers.chain(&self.bootstrap)
    }

    fn broker_at(&self, address: &Address) -> Option<BrokerId> {
        let mut brokers = self.metadata.brokers();
        brokers.find(|(_, at)| *at == address).map(|(id, _)| id)
    }

    fn forget_coordinator_at(&mut self, address: &Address) {
        if self.coordinator() == Some(address) {
            self.coordinator_moved();
        }
    }

    fn handle_reply(&mut self, now: Time, tag: Tag<T>, reply: Reply) {
        let mut report = |error| self.events.push_back(ClusterEvent::Error(error));
        match tag {
            Tag::Client(tag) => self.events.push_back(ClusterEvent::Reply(tag, reply)),
            Tag::Metadata => self.handle_metadata(now, reply),
            Tag::FindCoordinator => {
                let response = reply.decode(&mut report);
                if let Some(coordinator) = &mut self.coordinator {
                    coordinator
                        .handle_response(now, response)
                        .unwrap_or_else(report);
                }
            }
        }
    }

    fn handle_metadata(&mut self, now: Time, reply: Reply) {
        let answered = reply != Reply::Lost;
        let response = reply.decode(|error| self.events.push_back(ClusterEvent::Error(error)));
        let before: Vec<_> = self.metadata.brokers().map(|(_, at)| at.clone()).collect();
        if self.metadata.handle_response(now, response) {
            // A broker that has left the cluster may have died in silence, holding our requests.
            for gone in before {
                if self.broker_at(&gone).is_none() {
                    self.network.hang_up_where(|route, _| route.address == gone);
                    self.forget_coordinator_at(&gone);
                }
            }
            let known: Vec<_> = self
                .candidates()
                .chain(self.coordinator())
                .cloned()
                .collect();
            self.network.peers.retain(|address| known.contains(address));
            self.events.push_back(ClusterEvent::MetadataUpdated);
        } else if answered {
            // This broker cannot help, or tells us to bootstrap again (KIP-1102). Try the next.
            self.network
                .hang_up_where(|route, idle| idle && route.lane == Lane::Control);
        }
    }

    fn handle_failure(&mut self, now: Time, at: &Address, reason: &CloseReason, established: bool) {
        self.next_dial_at = now;
        self.metadata.refresh();
        self.forget_coordinator_at(at);
        let failed = |broker| ClusterEvent::BrokerFailed {
            broker,
            established,
        };
        self.events.extend(self.broker_at(at).map(failed));

        let error = match reason {
            CloseReason::Protocol(detail) if established => Some(Error::malformed(
                format_args!("a response from {at}"),
                detail,
            )),
            _ => reach::shut_out(at, reason).or_else(|| {
                let (peers, metadata) = (&self.network.peers, &self.metadata);
                self.suspects
                    .handle_failure(now, at, peers, metadata, &self.bootstrap)
            }),
        };
        self.events.extend(error.map(ClusterEvent::Error));
    }
}
