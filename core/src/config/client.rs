//! The settings that every client has.

use std::time::Duration;

use super::{Key, Settings, invalid, value};
use crate::backoff::BackoffConfig;
use crate::{Address, Result};

/// How to find, reach and talk to a cluster.
#[derive(Clone, Debug, Default)]
pub(crate) struct ClientConfig {
    pub(crate) bootstrap: Vec<Address>,
    pub(crate) client_id: Option<String>,
    pub(crate) request_timeout: Duration,
    pub(crate) api_timeout: Duration,
    pub(crate) setup_timeout: Duration,
    pub(crate) max_idle: Duration,
    pub(crate) metadata_max_age: Duration,
    pub(crate) auto_create_topics: bool,
    pub(crate) max_frame: usize,
    pub(crate) reconnect: BackoffConfig,
    pub(crate) retry: BackoffConfig,
}

impl ClientConfig {
    pub(super) fn check(&self) -> Result<()> {
        if self.bootstrap.is_empty() {
            return Err(invalid(
                "bootstrap.servers",
                "is required, as host:port,...",
            ));
        }
        Ok(())
    }
}

impl Settings for ClientConfig {
    const KEYS: &[Key<Self>] = &[
        Key {
            names: &["bootstrap.servers", "metadata.broker.list"],
            default: "",
            set: |c, v| addresses(v).map(|v| c.bootstrap = v),
        },
        Key {
            names: &["client.id"],
            default: "klamm",
            set: |c, v| value::name(v).map(|v| c.client_id = v),
        },
        Key {
            names: &["request.timeout.ms", "socket.timeout.ms"],
            default: "30000",
            set: |c, v| value::millis(v, 1).map(|v| c.request_timeout = v),
        },
        Key {
            names: &["default.api.timeout.ms"],
            default: "60000",
            set: |c, v| value::millis(v, 1).map(|v| c.api_timeout = v),
        },
        Key {
            names: &["socket.connection.setup.timeout.ms"],
            default: "10000",
            set: |c, v| value::millis(v, 1).map(|v| c.setup_timeout = v),
        },
        Key {
            names: &["connections.max.idle.ms"],
            default: "540000",
            set: |c, v| idle_limit(v).map(|v| c.max_idle = v),
        },
        Key {
            names: &["metadata.max.age.ms", "topic.metadata.refresh.interval.ms"],
            default: "300000",
            set: |c, v| value::millis(v, 1).map(|v| c.metadata_max_age = v),
        },
        Key {
            names: &["allow.auto.create.topics"],
            default: "false",
            set: |c, v| value::flag(v).map(|v| c.auto_create_topics = v),
        },
        Key {
            names: &["receive.message.max.bytes"],
            default: "134217728",
            set: |c, v| value::at_least(v, 1024).map(|v| c.max_frame = v),
        },
        Key {
            names: &["reconnect.backoff.ms"],
            default: "50",
            set: |c, v| value::millis(v, 0).map(|v| c.reconnect.first = v),
        },
        Key {
            names: &["reconnect.backoff.max.ms"],
            default: "1000",
            set: |c, v| value::millis(v, 0).map(|v| c.reconnect.longest = v),
        },
        Key {
            names: &["retry.backoff.ms"],
            default: "100",
            set: |c, v| value::millis(v, 0).map(|v| c.retry.first = v),
        },
        Key {
            names: &["retry.backoff.max.ms"],
            default: "1000",
            set: |c, v| value::millis(v, 0).map(|v| c.retry.longest = v),
        },
    ];
}

fn addresses(list: &str) -> Result<Vec<Address>, String> {
    value::list(list).map(value::address).collect()
}

/// Java writes "never" as -1, and librdkafka as 0.
fn idle_limit(millis: &str) -> Result<Duration, String> {
    match millis {
        "-1" | "0" => Ok(Duration::MAX),
        _ => value::millis(millis, 1),
    }
}
