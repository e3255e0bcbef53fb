//! What a scenario needs, and where it runs.

use std::any::type_name;
use std::time::Duration;

use klamm_testkit::GroupProtocol;

use crate::{Driver, World};

/// A function to run over the matrix. It takes its name from that function.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scenario {
    pub(crate) name: &'static str,
    pub(crate) body: &'static dyn Body,
    pub(crate) protocols: Vec<Option<GroupProtocol>>,
    pub(crate) drivers: &'static [Driver],
    pub(crate) site: Site,
    pub(crate) session: Duration,
    pub(crate) on_sim: bool,
    pub(crate) on_kafka: bool,
    pub(crate) needs_kafka4: bool,
    pub(crate) is_long: bool,
}

/// The brokers that a scenario runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Site {
    Shared,
    OwnBroker,
    ThreeBrokers,
    Configured(&'static [(&'static str, &'static str)]),
}

pub(crate) trait Body: Fn(&World) + Sync {}

impl<F: Fn(&World) + Sync> Body for F {}

impl std::fmt::Debug for dyn Body {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("fn(&World)")
    }
}

impl Scenario {
    /// A scenario in which the group protocol plays no part.
    pub fn new<F: Fn(&World) + Sync + 'static>(body: F) -> Self {
        let path = type_name::<F>();
        Self {
            name: path.split_once("::").map_or(path, |(_crate, rest)| rest),
            body: Box::leak(Box::new(body)),
            protocols: vec![None],
            drivers: Driver::ALL,
            site: Site::Shared,
            session: Duration::from_secs(45),
            on_sim: true,
            on_kafka: true,
            needs_kafka4: false,
            is_long: false,
        }
    }

    /// A scenario that runs under each group protocol.
    pub fn in_group<F: Fn(&World) + Sync + 'static>(body: F) -> Self {
        Self {
            protocols: vec![Some(GroupProtocol::Classic), Some(GroupProtocol::Consumer)],
            ..Self::new(body)
        }
    }

    /// Runs under this protocol alone.
    pub fn only(mut self, protocol: GroupProtocol) -> Self {
        self.protocols = vec![Some(protocol)];
        self
    }

    /// For a scenario in which the driver plays no part.
    pub fn one_driver(mut self) -> Self {
        self.drivers = &Driver::ALL[..1];
        self
    }

    /// Sets the session timeout under either protocol, which is 45 s otherwise.
    pub fn session(mut self, timeout: Duration) -> Self {
        self.session = timeout;
        self
    }

    /// Has broker 1 to itself, to stop and start. Such scenarios take turns on one broker.
    pub fn own_broker(mut self) -> Self {
        self.site = Site::OwnBroker;
        self
    }

    /// Has brokers 1 to 3 to itself, in racks `rack-1` to `rack-3`. Such scenarios take turns.
    pub fn three_brokers(mut self) -> Self {
        self.site = Site::ThreeBrokers;
        self
    }

    /// Has a broker with these properties to itself. Scenarios with equal ones take turns on it.
    pub fn broker_with(mut self, properties: &'static [(&'static str, &'static str)]) -> Self {
        self.site = Site::Configured(properties);
        self
    }

    /// For what the simulator does not model. The scenario may use [`World::kafka`].
    pub fn kafka_only(mut self) -> Self {
        self.on_sim = false;
        self
    }

    /// For what needs no broker, or cannot be done to a real one. It may use [`World::sim`].
    pub fn sim_only(mut self) -> Self {
        self.on_kafka = false;
        self
    }

    /// Leaves out Kafka 3, as the consumer protocol does by itself.
    pub fn kafka4(mut self) -> Self {
        self.needs_kafka4 = true;
        self
    }

    /// Runs on real Kafka only with `--full`.
    pub fn full(mut self) -> Self {
        self.is_long = true;
        self
    }
}
