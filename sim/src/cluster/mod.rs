//! Brokers, logs and a group coordinator as one value that maps request bytes to response bytes.

mod batch;
mod broker;
mod config;
mod connection;
mod control;
mod flavour;
mod group;
mod inject;
mod log;
mod observe;
mod producers;
mod release;
mod requests;
mod session;
mod topic;
mod witness;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use klamm_core::Api;
use uuid::Uuid;

pub use batch::{Append, LogRecord, Message};
pub use config::ClusterConfig;
pub use connection::{ClusterOutput, ConnectionId};
pub use control::ControlError;
pub use flavour::Flavour;
pub use group::{Commit, GroupInfo, GroupState, MemberInfo};
pub use inject::{Fault, Injection};
pub use log::Outcome;
pub use observe::PartitionInfo;
pub use release::Release;
pub(crate) use witness::{LogView, Produced, Question, Told};

use broker::Brokers;
use connection::Connections;
use group::{Context, Coordinator};
use inject::Injections;
use topic::Topics;

/// A Kafka cluster with no sockets, threads or clock of its own.
///
/// The same configuration and the same calls give the same bytes. To drive it, [`connect`], pass
/// on what the client writes with [`receive`], and drain [`poll`] after that, after any control
/// and after each [`advance`] of the clock. [`Server`](crate::Server) does this over loopback.
///
/// Brokers are numbered from 1. The replicas of a partition share one log, so a write is
/// replicated at once, and one broker coordinates all groups.
///
/// [`connect`]: Self::connect
/// [`receive`]: Self::receive
/// [`poll`]: Self::poll
/// [`advance`]: Self::advance
pub struct Cluster {
    config: ClusterConfig,
    now: Duration,
    rng: Rng,
    brokers: Brokers,
    topics: Topics,
    coordinator: Coordinator,
    connections: Connections,
    injections: Injections,
    request_counts: BTreeMap<Api, u64>,
    next_producer_id: i64,
    /// The offsets that clients were given, if anyone is checking.
    told: Option<Vec<Told>>,
    /// The batches that producers have had appended, if anyone is checking.
    produced: Option<Vec<Produced>>,
}

impl Cluster {
    /// A cluster with running brokers and no topics.
    pub fn new(config: ClusterConfig) -> Self {
        Self {
            now: Duration::ZERO,
            rng: Rng::with_seed(config.seed),
            brokers: Brokers::new(config.brokers.get()),
            topics: Topics::default(),
            coordinator: Coordinator::new(1),
            connections: Connections::new(config.flavour),
            injections: Injections::default(),
            request_counts: BTreeMap::new(),
            // Clear of the small ids that tests choose for their transactions.
            next_producer_id: 1_000_000,
            told: None,
            produced: None,
            config,
        }
    }

    /// Opens a connection, or gives `None` if no such broker is running.
    pub fn connect(&mut self, broker: i32) -> Option<ConnectionId> {
        self.brokers
            .is_up(broker)
            .then(|| self.connections.open(broker))
    }

    /// Takes bytes that a client wrote. They need not end where a request does.
    pub fn receive(&mut self, connection: ConnectionId, bytes: &[u8]) {
        self.connections.receive(connection, bytes);
    }

    /// Forgets a connection that the client closed, and its unanswered requests.
    pub fn disconnect(&mut self, connection: ConnectionId) {
        self.connections.forget(connection);
    }

    /// Serves what can be served, and gives the next thing to pass on to a client.
    pub fn poll(&mut self) -> Option<ClusterOutput> {
        loop {
            if let Some(output) = self.connections.next_output() {
                return Some(output);
            }
            let revision = self.topics.revision();
            if let Some(fetch) = self.connections.next_fetch(self.now, revision) {
                requests::resume_fetch(self, fetch);
            } else {
                let (connection, broker, frame) = self.connections.next_request()?;
                requests::dispatch(self, connection, broker, frame);
            }
        }
    }

    /// Moves the clock forward to `now`, the time since the cluster started.
    pub fn advance(&mut self, now: Duration) {
        self.now = self.now.max(now);
        self.connections.advance(self.now);
        let (coordinator, mut context) = self.coordinate();
        coordinator.expire(&mut context);
    }

    /// The time since the cluster started.
    pub fn now(&self) -> Duration {
        self.now
    }

    /// When the cluster next needs [`advance`](Self::advance).
    pub fn next_deadline(&self) -> Option<Duration> {
        let connections = self.connections.next_deadline();
        let groups = self.coordinator.next_deadline();
        connections.into_iter().chain(groups).min()
    }

    /// The cluster's wall clock, in milliseconds since 1970.
    pub fn timestamp(&self) -> i64 {
        self.config.start_timestamp + self.now.as_millis() as i64
    }

    fn is(&self, flavour: Flavour) -> bool {
        self.config.flavour == flavour
    }

    /// The coordinator, beside the parts of the cluster that it uses.
    fn coordinate(&mut self) -> (&mut Coordinator, Context<'_>) {
        let context = Context {
            now: self.now,
            config: &self.config,
            topics: &self.topics,
            rng: &mut self.rng,
            connections: &mut self.connections,
        };
        (&mut self.coordinator, context)
    }
}

impl Default for Cluster {
    fn default() -> Self {
        Self::new(ClusterConfig::default())
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster")
            .field("config", &self.config)
            .field("now", &self.now)
            .finish_non_exhaustive()
    }
}

/// What a broker answers: a value, or one of Kafka's error codes.
type Answer<T = ()> = Result<T, ResponseError>;

fn error_code<T>(answer: &Answer<T>) -> i16 {
    answer.as_ref().err().map_or(0, ResponseError::code)
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

fn millis(millis: i32) -> Duration {
    Duration::from_millis(millis.max(0) as u64)
}

fn random_uuid(rng: &mut Rng) -> Uuid {
    Uuid::from_u128(rng.u128(2..))
}

/// Copies a slice of a request, so that keeping it does not keep the request.
fn detach(bytes: &[u8]) -> Bytes {
    Bytes::copy_from_slice(bytes)
}
