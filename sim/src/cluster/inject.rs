//! Faults that strike chosen requests.

use std::time::Duration;

use super::Api;

/// What happens to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// It has no effect, and is answered with this Kafka error code.
    Error(i16),
    /// It has no effect, and the connection closes.
    Disconnect,
    /// It takes effect, but the connection closes in place of the reply.
    LoseReply,
    /// It takes effect, and the reply is held back this long.
    Delay(Duration),
    /// It is over quota: the reply says so, has no records if it answers a fetch, and the broker
    /// ignores the connection this long.
    Throttle(Duration),
    /// Its reply leaves out the last partition of each topic. It strikes Metadata (sparing a topic
    /// of one partition), OffsetFetch, ListOffsets and OffsetForLeaderEpoch.
    Omit,
    /// Its reply lists no brokers, like that of one which is still starting. It strikes Metadata.
    NoBrokers,
    /// Its reply gives every partition this leader epoch. It strikes Metadata.
    LeaderEpoch(i32),
    /// It takes effect, and is answered with this Kafka error code. It strikes Produce.
    ErrorAfterAppend(i16),
    /// The producer starts in this epoch. It strikes InitProducerId.
    ProducerEpoch(i16),
}

/// A [`Fault`] and the requests that it strikes.
///
/// ```
/// # use klamm_sim::{Api, Cluster, Fault, Injection};
/// # let mut cluster = Cluster::default();
/// const NOT_COORDINATOR: i16 = 16;
/// cluster.inject(Injection::new(Api::OffsetCommit, Fault::Error(NOT_COORDINATOR)).times(3));
/// ```
#[derive(Clone, Debug)]
pub struct Injection {
    api: Api,
    fault: Fault,
    broker: Option<i32>,
    client_id: Option<String>,
    times: u64,
}

impl Injection {
    /// Strikes the next request of one kind.
    pub fn new(api: Api, fault: Fault) -> Self {
        Self {
            api,
            fault,
            broker: None,
            client_id: None,
            times: 1,
        }
    }

    /// Strikes this many requests in place of one.
    #[must_use]
    pub fn times(mut self, times: u64) -> Self {
        self.times = times;
        self
    }

    /// Spares requests to other brokers.
    #[must_use]
    pub fn on_broker(mut self, broker: i32) -> Self {
        self.broker = Some(broker);
        self
    }

    /// Spares requests with another `client.id`.
    #[must_use]
    pub fn for_client(mut self, client_id: impl Into<String>) -> Self {
        self.client_id = Some(client_id.into());
        self
    }
}

/// The injections that have not run out, oldest first.
#[derive(Default)]
pub(super) struct Injections(Vec<Injection>);

impl Injections {
    pub(super) fn add(&mut self, injection: Injection) {
        if injection.times > 0 {
            self.0.push(injection);
        }
    }

    pub(super) fn take(&mut self, api: Api, broker: i32, client_id: &str) -> Option<Fault> {
        let index = self.0.iter().position(|injection| {
            injection.api == api
                && injection.broker.is_none_or(|id| id == broker)
                && injection
                    .client_id
                    .as_ref()
                    .is_none_or(|id| id == client_id)
        })?;
        let fault = self.0[index].fault;
        self.0[index].times -= 1;
        self.0.retain(|injection| injection.times > 0);
        Some(fault)
    }
}
