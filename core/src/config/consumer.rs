//! The settings of a consumer.

use std::sync::Arc;
use std::time::Duration;

use super::value::{Choice, ToText};
use super::{Builder, ClientConfig, invalid, value};
use crate::Result;
use crate::group::assignor::{Assignor, CooperativeSticky, Range, RoundRobin, Sticky};

/// A consumer's checked settings.
///
/// ```
/// # use klamm_core::ConsumerConfig;
/// let config = ConsumerConfig::from_pairs([
///     ("bootstrap.servers", "localhost:9092"),
///     ("group.id", "billing"),
/// ])?;
/// # Ok::<(), klamm_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ConsumerConfig {
    pub(crate) client: ClientConfig,
    pub(crate) group: GroupSettings,
    pub(crate) fetch: FetchSettings,
    pub(crate) delivery: DeliverySettings,
    warnings: Vec<String>,
}

constructors!(ConsumerConfig);

impl ConsumerConfig {
    /// The `group.id`, if there is one.
    pub fn group_id(&self) -> Option<&str> {
        self.group.id.as_deref()
    }

    /// Offers `assignor` to the group, in place of `partition.assignment.strategy`.
    ///
    /// Only the classic protocol assigns in the client.
    #[must_use]
    pub fn with_assignor(mut self, assignor: impl Assignor) -> Self {
        self.group.assignors = vec![Arc::new(assignor)];
        self
    }
}

impl Builder<ConsumerConfig> {
    /// Checks the settings, and reads the certificates that they name.
    ///
    /// # Errors
    ///
    /// [`Error::Config`](crate::Error::Config) names a key that is missing, wrong, misspelled or
    /// beyond what Klamm can honour. Any other key only gives a [warning](ConsumerConfig::warnings).
    pub fn build(self) -> Result<ConsumerConfig> {
        let ((group, fetch, delivery), client, warnings) = self.assemble(
            |source| {
                let group: GroupSettings = source.read()?;
                let (fetch, delivery) = (source.read()?, source.read()?);
                Ok((group, fetch, delivery))
            },
            |(group, ..)| group.check(),
        )?;
        Ok(ConsumerConfig {
            client,
            group,
            fetch,
            delivery,
            warnings,
        })
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct GroupSettings {
    pub(crate) id: Option<String>,
    pub(crate) instance_id: Option<String>,
    pub(crate) protocol: GroupProtocol,
    pub(crate) assignors: Vec<Arc<dyn Assignor>>,
    pub(crate) remote_assignor: Option<String>,
    pub(crate) session_timeout: Duration,
    heartbeat_interval: Option<Duration>,
    pub(crate) max_poll_interval: Duration,
    pub(crate) handover_grace: Duration,
    pub(crate) auto_commit: bool,
    pub(crate) auto_commit_interval: Duration,
}

/// How a group shares out its partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GroupProtocol {
    /// One member assigns for all. Every broker has it.
    #[default]
    Classic,
    /// The broker assigns (KIP-848). It needs Kafka 4.
    Consumer,
}

impl Choice for GroupProtocol {
    const NAMES: &[(&str, Self)] = &[("classic", Self::Classic), ("consumer", Self::Consumer)];
}

impl GroupSettings {
    pub(crate) fn heartbeat_interval(&self) -> Duration {
        let usual = Duration::from_secs(3).min(self.session_timeout / 3);
        self.heartbeat_interval.unwrap_or(usual)
    }

    fn check(&self) -> Result<()> {
        if self.heartbeat_interval() >= self.session_timeout {
            return Err(invalid(
                "heartbeat.interval.ms",
                "must be below session.timeout.ms",
            ));
        }
        if self.instance_id.is_some() && self.id.is_none() {
            return Err(invalid("group.instance.id", "needs a group.id"));
        }
        if self.remote_assignor.is_some() && self.protocol == GroupProtocol::Classic {
            return Err(invalid(
                "group.remote.assignor",
                "needs group.protocol=consumer",
            ));
        }
        Ok(())
    }
}

keys! {
    impl Builder<ConsumerConfig> => GroupSettings;

    /// The group to join and to commit for. Without one, a restart forgets every position.
    group_id(&str): "group.id" = "",
        |c, v| value::name(v).map(|v| c.id = v);

    /// Makes the member static, so that a restart within the session timeout causes no rebalance.
    /// Its partitions wait meanwhile. No two members may share one.
    group_instance_id(&str): "group.instance.id" = "",
        |c, v| value::name(v).map(|v| c.instance_id = v);

    /// `classic` or `consumer` (KIP-848, Kafka 4). With `consumer`, one slow member does not hold up
    /// a rebalance for the others.
    group_protocol(GroupProtocol): "group.protocol" = "classic",
        |c, v| value::choice(v).map(|v| c.protocol = v);

    /// Any of `range`, `roundrobin`, `sticky` and `cooperative-sticky`, or Java's classes for them,
    /// by preference. A classic group refuses a member that shares none with the rest.
    partition_assignment_strategy(&[&str]):
        "partition.assignment.strategy" = "range,cooperative-sticky",
        |c, v| assignors(v).map(|v| c.assignors = v);

    /// The broker's assignor under the consumer protocol. `range` keeps topics that are joined by
    /// key from being split between members.
    group_remote_assignor(&str): "group.remote.assignor" = "",
        |c, v| value::name(v).map(|v| c.remote_assignor = v);

    /// Bounds how long a dead member's partitions go unread. Too short, and a network hiccup evicts
    /// a live one. Under the consumer protocol the broker decides.
    session_timeout(Duration): "session.timeout.ms" = "45000",
        |c, v| value::millis(v, 10).map(|v| c.session_timeout = v);

    /// Bounds how late a classic member learns of a rebalance. Unset, it is 3000 or a third of the
    /// session timeout, whichever is less.
    heartbeat_interval(Duration): "heartbeat.interval.ms" = "",
        |c, v| value::optional(v, |v| value::millis(v, 1)).map(|v| c.heartbeat_interval = v);

    /// Takes the partitions from an application that has hung. It must exceed the longest time
    /// between two polls, or work is done twice.
    max_poll_interval(Duration): "max.poll.interval.ms" = "300000",
        |c, v| value::millis(v, 10).map(|v| c.max_poll_interval = v);

    /// Klamm's own. Keeps records that were handed to workers from holding up a rebalance for longer
    /// than this. Those still unacknowledged by then are read again by their next owner.
    handover_grace(Duration): "handover.grace.ms" = "5000",
        |c, v| value::millis(v, 0).map(|v| c.handover_grace = v);

    /// Commits what has been acknowledged: on a timer, before a handover and on close. With it off,
    /// whatever you do not commit is read again.
    enable_auto_commit(bool): "enable.auto.commit" = "true",
        |c, v| value::flag(v).map(|v| c.auto_commit = v);

    /// Bounds how much finished work is repeated after a crash.
    auto_commit_interval(Duration): "auto.commit.interval.ms" = "5000",
        |c, v| value::millis(v, 0).map(|v| c.auto_commit_interval = v);
}

#[derive(Clone, Debug, Default)]
pub(crate) struct FetchSettings {
    pub(crate) read_committed: bool,
    pub(crate) rack: Option<String>,
    pub(crate) check_truncation: bool,
    pub(crate) min_bytes: usize,
    pub(crate) max_bytes: usize,
    pub(crate) max_wait: Duration,
    /// Unset, it grows with the backlog.
    pub(crate) partition_max_bytes: Option<usize>,
    pub(crate) memory: usize,
}

/// Which transactional records are delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IsolationLevel {
    /// Those of committed transactions.
    ReadCommitted,
    /// Those of open and of aborted transactions too.
    ReadUncommitted,
}

impl Choice for IsolationLevel {
    const NAMES: &[(&str, Self)] = &[
        ("read_committed", Self::ReadCommitted),
        ("read_uncommitted", Self::ReadUncommitted),
    ];
}

keys! {
    impl Builder<ConsumerConfig> => FetchSettings;

    /// `read_committed` keeps the records of aborted transactions from being processed.
    /// `read_uncommitted` does not wait behind an open one.
    isolation_level(IsolationLevel): "isolation.level" = "read_committed",
        |c, v| value::choice(v).map(|v| c.read_committed = IsolationLevel::ReadCommitted == v);

    /// Lets brokers point to a replica in this rack, which avoids paying for traffic between zones.
    client_rack(&str): "client.rack" = "",
        |c, v| value::name(v).map(|v| c.rack = v);

    /// Klamm's own. Keeps records from being skipped when a new leader lacks some that were read
    /// (KIP-320). Turn it off only for a service whose leader epochs are wrong.
    check_truncation(bool): "check.truncation" = "true",
        |c, v| value::flag(v).map(|v| c.check_truncation = v);

    /// Keeps a trickle of records from costing a request each, at the price of latency.
    fetch_min_bytes(usize): "fetch.min.bytes" = "1",
        |c, v| value::at_least(v, 0).map(|v| c.min_bytes = v);

    /// Keeps one response from outlasting the request timeout on a slow link. A larger batch still
    /// arrives.
    fetch_max_bytes(usize): "fetch.max.bytes" = "52428800",
        |c, v| value::at_least(v, 0).map(|v| c.max_bytes = v);

    /// Bounds how long records wait for `fetch.min.bytes` to gather. Too short, and an idle consumer
    /// floods its brokers with requests.
    fetch_max_wait(Duration): "fetch.max.wait.ms" | "fetch.wait.max.ms" = "500",
        |c, v| value::millis(v, 0).map(|v| c.max_wait = v);

    /// Keeps one partition from filling a response. Unset, it grows with the backlog, so that a
    /// distant broker is not read a little per round trip.
    max_partition_fetch_bytes(usize): "max.partition.fetch.bytes" | "fetch.message.max.bytes" = "",
        |c, v| value::optional(v, |v| value::at_least(v, 0)).map(|v| c.partition_max_bytes = v);

    /// Klamm's own. Keeps a backlog from exhausting memory: it bounds fetches in flight, fetched data
    /// and decompressed data together. One oversized batch still gets through.
    fetch_buffer_bytes(usize): "fetch.buffer.bytes" = "67108864",
        |c, v| value::at_least(v, 64 << 10).map(|v| c.memory = v);
}

#[derive(Clone, Debug, Default)]
pub(crate) struct DeliverySettings {
    pub(crate) reset: Reset,
    pub(crate) check_crcs: bool,
    pub(crate) max_poll_records: usize,
    pub(crate) max_unacknowledged: usize,
    pub(crate) exclude_internal_topics: bool,
}

/// Where to start when there is no committed offset, or the log no longer has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reset {
    /// At the oldest record.
    #[default]
    Earliest,
    /// At the end, skipping every record that is already there.
    Latest,
    /// At the first record that is no older than this.
    ByDuration(Duration),
    /// Nowhere: the partition reports an error, and waits for a seek.
    None,
}

impl ToText for Reset {
    fn to_text(&self) -> String {
        match self {
            Self::Earliest => "earliest".into(),
            Self::Latest => "latest".into(),
            Self::ByDuration(age) => format!("by_duration:PT{}S", age.as_secs_f64()),
            Self::None => "none".into(),
        }
    }
}

keys! {
    impl Builder<ConsumerConfig> => DeliverySettings;

    /// Where to start without a usable commit: `earliest`, `latest`, `by_duration:PT1H`, or `none`
    /// for an error. `latest` loses what is written to a new partition before it is noticed.
    auto_offset_reset(Reset): "auto.offset.reset" | "topic.auto.offset.reset" = "earliest",
        |c, v| reset(v).map(|v| c.reset = v);

    /// Keeps a batch that was damaged on disk or on the wire from being delivered.
    check_crcs(bool): "check.crcs" = "true",
        |c, v| value::flag(v).map(|v| c.check_crcs = v);

    /// Keeps the work of one poll within `max.poll.interval.ms`. It does not bound memory.
    max_poll_records(usize): "max.poll.records" = "500",
        |c, v| value::at_least(v, 1).map(|v| c.max_poll_records = v);

    /// Klamm's own. Holds a partition back when this many of its records await acknowledgement, so
    /// that one stuck worker does not leave ever more to repeat after a crash.
    max_unacknowledged_records(usize): "max.unacknowledged.records" = "100000",
        |c, v| value::at_least(v, 1).map(|v| c.max_unacknowledged = v);

    /// Keeps a pattern such as `.*` from matching `__consumer_offsets`.
    exclude_internal_topics(bool): "exclude.internal.topics" = "true",
        |c, v| value::flag(v).map(|v| c.exclude_internal_topics = v);
}

fn reset(policy: &str) -> Result<Reset, String> {
    let policy = policy.to_ascii_lowercase();
    if let Some(duration) = policy.strip_prefix("by_duration:") {
        return value::iso_duration(duration).map(Reset::ByDuration);
    }
    match policy.as_str() {
        "earliest" | "smallest" | "beginning" => Ok(Reset::Earliest),
        "latest" | "largest" | "end" => Ok(Reset::Latest),
        "none" | "error" => Ok(Reset::None),
        _ => Err(format!(
            "{} is not one of earliest, latest, none, by_duration:PT1H",
            value::shown(&policy)
        )),
    }
}

fn assignors(names: &str) -> Result<Vec<Arc<dyn Assignor>>, String> {
    let choices: [(&str, Arc<dyn Assignor>); 4] = [
        ("range", Arc::new(Range)),
        ("roundrobin", Arc::new(RoundRobin)),
        ("sticky", Arc::new(Sticky)),
        ("cooperative-sticky", Arc::new(CooperativeSticky)),
    ];
    let short = |name| match str::strip_prefix(name, "org.apache.kafka.clients.consumer.") {
        Some("CooperativeStickyAssignor") => "cooperative-sticky",
        Some(class) => class.trim_end_matches("Assignor"),
        None => name,
    };
    if value::list(names).next().is_none() {
        return Err("needs at least one assignor".into());
    }
    value::list(names)
        .map(|name| value::one_of(short(name), &choices))
        .collect::<Result<_, _>>()
        .map_err(|problem| problem + "; for an assignor of your own, call with_assignor")
}
