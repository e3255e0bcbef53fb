//! The settings that every client has.

use std::time::Duration;

use super::security::Security;
use super::{Builder, invalid, value};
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
    pub(crate) security: Security,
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

keys! {
    impl<T> Builder<T> => ClientConfig;

    /// Required: `host:port,...`. List several, or the client cannot start while that one is down.
    bootstrap_servers(&str): "bootstrap.servers" | "metadata.broker.list" = "",
        |c, v| addresses(v).map(|v| c.bootstrap = v);

    /// Names the client in the brokers' logs and quotas. Clients that share one share its quota.
    client_id(&str): "client.id" = "klamm",
        |c, v| value::name(v).map(|v| c.client_id = v);

    /// Ends a connection whose broker has gone silent, so that its requests can go elsewhere. Time
    /// for which a broker may hold a request on purpose is added.
    request_timeout(Duration): "request.timeout.ms" | "socket.timeout.ms" = "30000",
        |c, v| value::millis(v, 1).map(|v| c.request_timeout = v);

    /// Keeps a commit or a lookup from being retried for ever.
    default_api_timeout(Duration): "default.api.timeout.ms" = "60000",
        |c, v| value::millis(v, 1).map(|v| c.api_timeout = v);

    /// Gives up on an address that swallows packets. It covers connecting, TLS and the login.
    connection_setup_timeout(Duration): "socket.connection.setup.timeout.ms" = "10000",
        |c, v| value::millis(v, 1).map(|v| c.setup_timeout = v);

    /// Closes an idle connection before a load balancer drops it in silence, as that of Event Hubs
    /// does after 240 s. With -1 or 0, never.
    connections_max_idle(Duration): "connections.max.idle.ms" = "230000",
        |c, v| value::period_or_never(v, &["-1", "0"]).map(|v| c.max_idle = v);

    /// Bounds how long a new partition, or a new topic that matches a pattern, goes unread. With -1,
    /// metadata is refreshed only after errors.
    metadata_max_age(Duration):
        "metadata.max.age.ms" | "topic.metadata.refresh.interval.ms" = "300000",
        |c, v| value::period_or_never(v, &["-1"]).map(|v| c.metadata_max_age = v);

    /// While it is off, a misspelled topic is an error instead of a new, empty topic. Unlike
    /// Java's, it binds the producer too.
    allow_auto_create_topics(bool): "allow.auto.create.topics" = "false",
        |c, v| value::flag(v).map(|v| c.auto_create_topics = v);

    /// Keeps one response, or one batch once decompressed, from exhausting memory. Anything larger is
    /// an error, so it must exceed the largest batch in your topics.
    receive_message_max_bytes(usize): "receive.message.max.bytes" = "134217728",
        |c, v| value::at_least(v, 1024).map(|v| c.max_frame = v);

    /// Keeps a broker that is down from being dialled in a loop. It doubles with each failure.
    reconnect_backoff(Duration): "reconnect.backoff.ms" = "50",
        |c, v| value::millis(v, 0).map(|v| c.reconnect.first = v);

    /// Bounds that wait, and so how long a broker that is back goes unnoticed.
    reconnect_backoff_max(Duration): "reconnect.backoff.max.ms" = "1000",
        |c, v| value::millis(v, 0).map(|v| c.reconnect.longest = v);

    /// Keeps a refused request from being repeated in a loop. It doubles with each failure.
    retry_backoff(Duration): "retry.backoff.ms" = "100",
        |c, v| value::millis(v, 0).map(|v| c.retry.first = v);

    /// Bounds that wait, and so the delay after a leader election.
    retry_backoff_max(Duration): "retry.backoff.max.ms" = "1000",
        |c, v| value::millis(v, 0).map(|v| c.retry.longest = v);
}

fn addresses(list: &str) -> Result<Vec<Address>, String> {
    let mut addresses = Vec::new();
    for item in value::list(list) {
        // librdkafka also takes spaces between addresses, but "host 9092" is a slip.
        if item.split_whitespace().all(|part| part.contains(':')) && !item.contains(['=', '@']) {
            for part in item.split_whitespace() {
                addresses.push(value::address(part)?);
            }
        } else {
            addresses.push(value::address(item)?);
        }
    }
    Ok(addresses)
}
