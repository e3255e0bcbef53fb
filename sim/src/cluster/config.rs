//! What is fixed when a cluster starts.

use std::num::NonZeroU8;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::{Flavour, Release};

/// A cluster's size and broker settings.
///
/// The defaults are Kafka's, except that groups form and heartbeat faster, to keep tests short.
#[derive(Clone, Debug)]
pub struct ClusterConfig {
    /// Decides topic ids, member ids and fetch session ids.
    pub seed: u64,
    /// How many brokers there are. Broker `n` is in rack `rack-n`.
    pub brokers: NonZeroU8,
    /// The Kafka release whose request versions and rules the brokers follow.
    pub release: Release,
    /// The service whose quirks the brokers have.
    pub flavour: Flavour,
    /// The wall clock at the start, in milliseconds since 1970.
    pub start_timestamp: i64,
    /// `auto.create.topics.enable`, off by default.
    pub auto_create_topics: bool,
    /// `max.incremental.fetch.session.cache.slots`.
    pub max_fetch_sessions: usize,
    /// `group.initial.rebalance.delay.ms`, zero by default.
    pub initial_rebalance_delay: Duration,
    /// The session timeouts that a classic member may ask for, from 1 s by default.
    pub session_timeouts: RangeInclusive<Duration>,
    /// `group.max.size` and `group.consumer.max.size`.
    pub max_group_size: usize,
    /// `group.consumer.session.timeout.ms`.
    pub consumer_session_timeout: Duration,
    /// `group.consumer.heartbeat.interval.ms`, 100 ms by default.
    pub consumer_heartbeat_interval: Duration,
    /// How long a new coordinator takes to load its groups.
    pub coordinator_load_time: Duration,
}

impl Default for ClusterConfig {
    fn default() -> Self {
        Self {
            seed: 0,
            brokers: const { NonZeroU8::new(3).unwrap() },
            release: Release::default(),
            flavour: Flavour::default(),
            start_timestamp: 1_800_000_000_000,
            auto_create_topics: false,
            max_fetch_sessions: 1000,
            initial_rebalance_delay: Duration::ZERO,
            session_timeouts: Duration::from_secs(1)..=Duration::from_secs(1800),
            max_group_size: usize::MAX,
            consumer_session_timeout: Duration::from_secs(45),
            consumer_heartbeat_interval: Duration::from_millis(100),
            coordinator_load_time: Duration::from_millis(50),
        }
    }
}
