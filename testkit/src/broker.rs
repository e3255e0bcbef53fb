//! A single broker that is its own controller.

use std::ops::Deref;
use std::path::PathBuf;

use anyhow::Result;

use crate::builder::Builder;
use crate::kafka::Kafka;
use crate::node::{CONTROLLER_ID, ExtraListener, Node, Role, new_cluster_id};
use crate::port::Port;
use crate::proxy::Proxy;
use crate::support::must;

/// A broker of one test's own, killed on drop. It derefs to [`Kafka`].
#[derive(Debug)]
pub struct Broker {
    kafka: Kafka,
    node: Node,
    _controller: Port,
}

impl Broker {
    /// Starts a broker with the default settings.
    #[track_caller]
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// Configures a broker.
    pub fn builder() -> BrokerBuilder {
        Builder::new()
    }

    /// The process, to stop, kill, freeze or restart.
    pub fn node(&mut self) -> &mut Node {
        &mut self.node
    }

    /// The proxy that [`Builder::proxied`] asked for.
    #[track_caller]
    pub fn proxy(&self) -> &Proxy {
        self.node.proxy()
    }
}

impl Deref for Broker {
    type Target = Kafka;

    fn deref(&self) -> &Kafka {
        &self.kafka
    }
}

/// The settings of a [`Broker`].
pub type BrokerBuilder = Builder<Broker>;

impl BrokerBuilder {
    /// Runs this release instead of [the one under test](crate::kafka_version).
    pub fn version(mut self, version: &str) -> Self {
        self.0.version = version.to_owned();
        self
    }

    /// Listens on this port instead of any free one.
    pub fn port(mut self, port: u16) -> Self {
        self.0.port = Some(port);
        self
    }

    /// Keeps its data in `dir`, from one broker to the next.
    pub fn data_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.0.data = Some(dir.into());
        self
    }

    /// Adds a listener on `port`, which it advertises under `host`.
    pub(crate) fn listener(mut self, name: &str, protocol: &str, host: &str, port: &Port) -> Self {
        self.0.listeners.push(ExtraListener {
            name: name.to_owned(),
            protocol: protocol.to_owned(),
            address: port.address().to_string(),
            advertised: format!("{host}:{}", port.address().port()),
        });
        self
    }

    /// Passes arguments to the tool that formats its storage.
    pub(crate) fn format_with(mut self, args: [&str; 2]) -> Self {
        self.0.format_args.extend(args.map(String::from));
        self
    }

    /// Starts the broker and waits until it serves.
    #[track_caller]
    pub fn start(self) -> Broker {
        must(self.try_start())
    }

    /// Like [`BrokerBuilder::start`], for callers that are not tests.
    pub fn try_start(self) -> Result<Broker> {
        let controller = Port::any()?;
        let cluster_id = new_cluster_id();
        let mut node = Node::create(CONTROLLER_ID, Role::Both, &cluster_id, &controller, self.0)?;
        node.await_started()?;
        Ok(Broker {
            kafka: Kafka::at(node.address()),
            node,
            _controller: controller,
        })
    }
}
