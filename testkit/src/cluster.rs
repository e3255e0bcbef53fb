//! Three brokers and a controller.

use std::ops::Deref;
use std::sync::Arc;
use std::thread;

use anyhow::Result;
use serde_json::json;

use crate::builder::Builder;
use crate::kafka::Kafka;
use crate::node::{CONTROLLER_ID, Node, Role, new_cluster_id};
use crate::port::Port;
use crate::proxy::Proxy;
use crate::support::{must, unique, wait_until};

const PROPERTIES: [(&str, &str); 7] = [
    ("offsets.topic.replication.factor", "3"),
    ("transaction.state.log.replication.factor", "3"),
    ("broker.session.timeout.ms", "2000"),
    ("broker.heartbeat.interval.ms", "300"),
    ("replica.lag.time.max.ms", "2000"),
    // Leaders stay where a test put them.
    ("auto.leader.rebalance.enable", "false"),
    (
        "replica.selector.class",
        "org.apache.kafka.common.replica.RackAwareReplicaSelector",
    ),
];

/// Brokers 1, 2 and 3, in racks `rack-1` to `rack-3`, killed on drop. It derefs to [`Kafka`].
///
/// The controller is a fourth process, so that failover goes on whichever broker is killed.
#[derive(Debug)]
pub struct Cluster {
    kafka: Kafka,
    /// Indexed by node id, so the controller comes first.
    nodes: Vec<Node>,
    _controller: Port,
}

impl Cluster {
    /// The brokers' ids.
    pub const BROKERS: [i32; 3] = [1, 2, 3];

    /// Where the coordinator stores commits. It has one partition.
    pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

    /// Starts a cluster with the default settings.
    #[track_caller]
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// Configures a cluster.
    pub fn builder() -> ClusterBuilder {
        PROPERTIES
            .into_iter()
            .fold(Builder::new(), |builder, (key, value)| {
                builder.set(key, value)
            })
    }

    /// The `broker.rack` of a broker.
    pub fn rack(id: i32) -> String {
        format!("rack-{id}")
    }

    /// A broker's process, to stop, kill, freeze or restart. Id 0 is the controller.
    #[track_caller]
    pub fn node(&mut self, id: i32) -> &mut Node {
        let node = self.nodes.iter_mut().find(|node| node.id() == id);
        node.expect("node ids run from 0 to 3")
    }

    /// The proxies' addresses, as `bootstrap.servers`.
    #[track_caller]
    pub fn proxy_bootstrap(&self) -> String {
        addresses(&self.nodes, |node| node.proxy().address())
    }

    /// The proxies, from broker 1's, for a thread that does not have the cluster.
    pub fn proxies(&self) -> Vec<Arc<Proxy>> {
        self.nodes.iter().filter_map(Node::shared_proxy).collect()
    }

    /// Makes `broker` lead a partition. If it has no replica, it takes over the first one.
    #[track_caller]
    pub fn move_leader(&self, topic: &str, partition: i32, broker: i32) {
        let args = json!({ "topic": topic, "partition": partition, "broker": broker });
        self.call::<()>("move_leader", args);
    }

    /// The broker that coordinates every group, unless none does at the moment.
    #[track_caller]
    pub fn coordinator(&self) -> Option<i32> {
        self.partitions(Self::OFFSETS_TOPIC)[0].leader
    }

    /// Makes `broker` coordinate every group.
    #[track_caller]
    pub fn move_coordinator(&self, broker: i32) {
        self.move_leader(Self::OFFSETS_TOPIC, 0, broker);
    }

    /// Waits until every replica of `topic` is in sync, as after a restart.
    #[track_caller]
    pub fn await_in_sync(&self, topic: &str) {
        wait_until("every replica is in sync", || {
            let partitions = self.partitions(topic);
            partitions
                .iter()
                .all(|partition| partition.in_sync.len() == partition.replicas.len())
        });
    }
}

impl Deref for Cluster {
    type Target = Kafka;

    fn deref(&self) -> &Kafka {
        &self.kafka
    }
}

/// The settings of a [`Cluster`].
pub type ClusterBuilder = Builder<Cluster>;

impl ClusterBuilder {
    /// Starts the cluster and waits until each broker knows the others.
    #[track_caller]
    pub fn start(self) -> Cluster {
        let controller = Port::reserve();
        let nodes = must(self.start_nodes(&controller));
        let kafka = Kafka::at(addresses(&nodes, Node::address));
        kafka.call::<()>("await_brokers", json!({ "count": Cluster::BROKERS.len() }));
        // The first look-up creates the offsets topic, which needs all three brokers.
        kafka.committed(&unique("group"));
        Cluster {
            kafka,
            nodes,
            _controller: controller,
        }
    }

    fn start_nodes(&self, controller: &Port) -> Result<Vec<Node>> {
        let cluster_id = new_cluster_id();
        let start = |id| {
            let mut options = self.0.clone();
            let role = if id == CONTROLLER_ID {
                options.proxied = false;
                Role::Controller
            } else {
                let rack = options.properties.entry("broker.rack".to_owned());
                rack.or_insert(Cluster::rack(id));
                Role::Broker
            };
            let mut node = Node::create(id, role, &cluster_id, controller, options)?;
            node.await_started()?;
            Ok(node)
        };
        thread::scope(|scope| {
            let ids = [CONTROLLER_ID].into_iter().chain(Cluster::BROKERS);
            let threads: Vec<_> = ids.map(|id| scope.spawn(move || start(id))).collect();
            let nodes = threads.into_iter().map(thread::ScopedJoinHandle::join);
            nodes.map(|node| node.expect("no panic")).collect()
        })
    }
}

fn addresses(nodes: &[Node], address: impl Fn(&Node) -> String) -> String {
    let brokers = nodes.iter().filter(|node| node.id() != CONTROLLER_ID);
    brokers.map(address).collect::<Vec<_>>().join(",")
}
