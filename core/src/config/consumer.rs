//! The settings of a consumer.

use std::sync::Arc;
use std::time::Duration;

use super::{ClientConfig, Key, Settings, invalid, value};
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
}

impl ConsumerConfig {
    /// Reads keys and values as the Java client spells them. A later pair overrides an earlier one.
    ///
    /// # Errors
    ///
    /// [`Error::Config`](crate::Error::Config) names a key that is unknown, missing or wrong.
    pub fn from_pairs<K: AsRef<str>, V: AsRef<str>>(
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self> {
        let mut config = Self {
            client: ClientConfig::with_defaults()?,
            group: GroupSettings::with_defaults()?,
            fetch: FetchSettings::with_defaults()?,
            delivery: DeliverySettings::with_defaults()?,
        };
        for (key, value) in pairs {
            let (key, value) = (key.as_ref().trim(), value.as_ref());
            let known = config.client.apply(key, value)?
                || config.group.apply(key, value)?
                || config.fetch.apply(key, value)?
                || config.delivery.apply(key, value)?;
            if !known {
                return Err(invalid(key, "is not a key that this consumer knows"));
            }
        }
        config.client.check()?;
        config.group.check()?;
        Ok(config)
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum GroupProtocol {
    #[default]
    Classic,
    Consumer,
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

impl Settings for GroupSettings {
    const KEYS: &[Key<Self>] = &[
        Key {
            names: &["group.id"],
            default: "",
            set: |c, v| value::name(v).map(|v| c.id = v),
        },
        Key {
            names: &["group.instance.id"],
            default: "",
            set: |c, v| value::name(v).map(|v| c.instance_id = v),
        },
        Key {
            names: &["group.protocol"],
            default: "classic",
            set: |c, v| protocol(v).map(|v| c.protocol = v),
        },
        Key {
            names: &["partition.assignment.strategy"],
            default: "range,cooperative-sticky",
            set: |c, v| assignors(v).map(|v| c.assignors = v),
        },
        Key {
            names: &["group.remote.assignor"],
            default: "",
            set: |c, v| value::name(v).map(|v| c.remote_assignor = v),
        },
        Key {
            names: &["session.timeout.ms"],
            default: "45000",
            set: |c, v| value::millis(v, 10).map(|v| c.session_timeout = v),
        },
        Key {
            names: &["heartbeat.interval.ms"],
            default: "",
            set: |c, v| optional(v, |v| value::millis(v, 1)).map(|v| c.heartbeat_interval = v),
        },
        Key {
            names: &["max.poll.interval.ms"],
            default: "300000",
            set: |c, v| value::millis(v, 10).map(|v| c.max_poll_interval = v),
        },
        Key {
            names: &["handover.grace.ms"],
            default: "5000",
            set: |c, v| value::millis(v, 0).map(|v| c.handover_grace = v),
        },
        Key {
            names: &["enable.auto.commit"],
            default: "true",
            set: |c, v| value::flag(v).map(|v| c.auto_commit = v),
        },
        Key {
            names: &["auto.commit.interval.ms"],
            default: "5000",
            set: |c, v| value::millis(v, 0).map(|v| c.auto_commit_interval = v),
        },
    ];
}

#[derive(Clone, Debug, Default)]
pub(crate) struct FetchSettings {
    pub(crate) read_committed: bool,
    pub(crate) rack: Option<String>,
    pub(crate) min_bytes: usize,
    pub(crate) max_bytes: usize,
    pub(crate) max_wait: Duration,
    /// Unset, it grows with the backlog.
    pub(crate) partition_max_bytes: Option<usize>,
    pub(crate) memory: usize,
}

impl Settings for FetchSettings {
    const KEYS: &[Key<Self>] = &[
        Key {
            names: &["isolation.level"],
            default: "read_committed",
            set: |c, v| isolation(v).map(|v| c.read_committed = v),
        },
        Key {
            names: &["client.rack"],
            default: "",
            set: |c, v| value::name(v).map(|v| c.rack = v),
        },
        Key {
            names: &["fetch.min.bytes"],
            default: "1",
            set: |c, v| value::at_least(v, 0).map(|v| c.min_bytes = v),
        },
        Key {
            names: &["fetch.max.bytes"],
            default: "52428800",
            set: |c, v| value::at_least(v, 0).map(|v| c.max_bytes = v),
        },
        Key {
            names: &["fetch.max.wait.ms", "fetch.wait.max.ms"],
            default: "500",
            set: |c, v| value::millis(v, 0).map(|v| c.max_wait = v),
        },
        Key {
            names: &["max.partition.fetch.bytes", "fetch.message.max.bytes"],
            default: "",
            set: |c, v| optional(v, |v| value::at_least(v, 0)).map(|v| c.partition_max_bytes = v),
        },
        Key {
            names: &["fetch.buffer.bytes"],
            default: "67108864",
            set: |c, v| value::at_least(v, 64 << 10).map(|v| c.memory = v),
        },
    ];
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Reset {
    #[default]
    Earliest,
    Latest,
    ByDuration(Duration),
    None,
}

impl Settings for DeliverySettings {
    const KEYS: &[Key<Self>] = &[
        Key {
            names: &["auto.offset.reset"],
            default: "earliest",
            set: |c, v| reset(v).map(|v| c.reset = v),
        },
        Key {
            names: &["check.crcs"],
            default: "true",
            set: |c, v| value::flag(v).map(|v| c.check_crcs = v),
        },
        Key {
            names: &["max.poll.records"],
            default: "500",
            set: |c, v| value::at_least(v, 1).map(|v| c.max_poll_records = v),
        },
        Key {
            names: &["max.unacknowledged.records"],
            default: "100000",
            set: |c, v| value::at_least(v, 1).map(|v| c.max_unacknowledged = v),
        },
        Key {
            names: &["exclude.internal.topics"],
            default: "true",
            set: |c, v| value::flag(v).map(|v| c.exclude_internal_topics = v),
        },
    ];
}

fn optional<T>(text: &str, read: fn(&str) -> Result<T, String>) -> Result<Option<T>, String> {
    (!text.is_empty()).then(|| read(text)).transpose()
}

fn protocol(name: &str) -> Result<GroupProtocol, String> {
    let choices = [
        ("classic", GroupProtocol::Classic),
        ("consumer", GroupProtocol::Consumer),
    ];
    value::one_of(name, &choices)
}

fn isolation(level: &str) -> Result<bool, String> {
    value::one_of(
        level,
        &[("read_committed", true), ("read_uncommitted", false)],
    )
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
            "{policy:?} is not one of earliest, latest, none, by_duration:PT1H"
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
        .collect()
}
