//! Real Kafka, through the testkit.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use klamm_testkit::{
    Broker, Cluster, Codec, Commit, Kafka, Node, Producer, Record, StoredRecord, shared,
};
use libtest_mimic::Failed;

use super::{Backend, GroupView, Kind, TopicSpec, Writer};
use crate::lock;
use crate::scenario::Site;

/// Lends scenarios their sites, one after another. It keeps the last one's brokers for the next.
#[derive(Default)]
pub(crate) struct Host(Option<(Site, Arc<Mutex<Private>>)>);

impl Host {
    /// Runs a scenario on its site, which is started on first use and mended between uses.
    pub(crate) fn lend(
        &mut self,
        site: Site,
        scenario: impl FnOnce(Box<dyn Backend>) -> Result<(), Failed>,
    ) -> Result<(), Failed> {
        if site == Site::Shared {
            return scenario(Real::at(shared().bootstrap(), None));
        }
        let private = match self.0.take().filter(|(kept, _)| *kept == site) {
            Some((_, private)) => private,
            None => Arc::new(Mutex::new(Private::start(site))),
        };
        let bootstrap = lock(&private).mend();
        let outcome = scenario(Real::at(&bootstrap, Some(Arc::clone(&private))));
        if outcome.is_ok() {
            self.0 = Some((site, private));
        } else {
            lock(&private).each_node(Node::keep_logs);
        }
        outcome
    }
}

enum Private {
    One(Box<Broker>),
    Three(Cluster),
}

impl Private {
    fn start(site: Site) -> Self {
        let properties = match site {
            Site::ThreeBrokers => return Self::Three(Cluster::start()),
            Site::Configured(properties) => properties,
            Site::Shared | Site::OwnBroker => &[],
        };
        let set = |builder: klamm_testkit::BrokerBuilder, &(key, value)| builder.set(key, value);
        Self::One(Box::new(
            properties.iter().fold(Broker::builder(), set).start(),
        ))
    }

    /// Starts what the last scenario left stopped, and gives the bootstrap addresses.
    fn mend(&mut self) -> String {
        let mut addresses = Vec::new();
        self.each_node(|node| {
            if !node.is_running() {
                node.restart();
            }
            addresses.push(node.address());
        });
        addresses.join(",")
    }

    fn each_node(&mut self, mut visit: impl FnMut(&mut Node)) {
        match self {
            Self::One(broker) => visit(broker.node()),
            Self::Three(cluster) => {
                (Cluster::BROKERS.iter()).for_each(|&id| visit(cluster.node(id)))
            }
        }
    }
}

struct Real {
    kafka: Kafka,
    private: Option<Arc<Mutex<Private>>>,
}

impl Real {
    fn at(bootstrap: &str, private: Option<Arc<Mutex<Private>>>) -> Box<Self> {
        let kafka = Kafka::at(bootstrap.to_owned());
        Box::new(Self { kafka, private })
    }

    fn with_node(&self, id: i32, act: impl FnOnce(&mut Node)) {
        let private = self.private.as_ref();
        match &mut *lock(private.expect("the scenario must ask for brokers of its own")) {
            Private::One(broker) => act(broker.node()),
            Private::Three(cluster) => act(cluster.node(id)),
        }
    }

    fn with_cluster(&self, act: impl FnOnce(&Cluster)) {
        match self.private.as_deref().map(lock).as_deref() {
            Some(Private::Three(cluster)) => act(cluster),
            _ => panic!("the scenario must ask for three brokers"),
        }
    }
}

impl Backend for Real {
    fn addresses(&self) -> Vec<SocketAddr> {
        let addresses = self.kafka.bootstrap().split(',');
        addresses.map(|text| text.parse().unwrap()).collect()
    }

    fn create_topic(&self, name: &str, spec: &TopicSpec) {
        let mut topic = self.kafka.topic(name).partitions(spec.partitions);
        for (key, value) in spec.settings {
            topic = topic.set(key, value);
        }
        topic.replicas(self.addresses().len() as i16).create();
    }

    fn delete_topic(&self, topic: &str) {
        self.kafka.delete_topic(topic);
    }

    fn grow_topic(&self, topic: &str, total: i32) {
        self.kafka.grow_topic(topic, total);
    }

    fn writer(&self, codec: Codec) -> Box<dyn Writer + '_> {
        Box::new(self.kafka.producer().codec(codec).open())
    }

    fn transaction(&self) -> Box<dyn Writer + '_> {
        let producer = self.kafka.producer().transactional().open();
        producer.begin();
        Box::new(producer)
    }

    fn produce_padded(
        &self,
        topic: &str,
        partitions: Range<i32>,
        numbers: Range<u64>,
        size: usize,
    ) {
        let producer = self.kafka.producer().set("batch.size", 16_384).open();
        producer.send_padded(topic, partitions, numbers, size);
    }

    fn delete_records(&self, topic: &str, partition: i32, before: i64) {
        self.kafka.delete_records(topic, partition, before);
    }

    fn end_offsets(&self, topic: &str) -> Vec<i64> {
        self.kafka.end_offsets(topic)
    }

    fn read(&self, topic: &str) -> Vec<StoredRecord> {
        self.kafka.read(topic)
    }

    fn commits(&self, group: &str, topic: &str) -> BTreeMap<i32, Commit> {
        let commits = self.kafka.committed(group).into_iter();
        (commits.filter(|commit| commit.topic == topic))
            .map(|commit| (commit.partition, commit))
            .collect()
    }

    fn describe_group(&self, group: &str) -> GroupView {
        let view = |group: klamm_testkit::Group| GroupView {
            is_stable: group.state == "Stable",
            assignor: group.assignor,
            members: group.members,
        };
        self.kafka
            .describe_group(group)
            .map(view)
            .unwrap_or_default()
    }

    fn set_consumer_session(&self, group: &str, timeout: Duration) {
        (self.kafka).configure_group(group, "consumer.session.timeout.ms", timeout.as_millis());
    }

    fn stop_broker(&self, broker: i32) {
        self.with_node(broker, Node::stop);
    }

    fn kill_broker(&self, broker: i32) {
        self.with_node(broker, Node::kill);
    }

    fn start_broker(&self, broker: i32) {
        self.with_node(broker, Node::restart);
    }

    fn leader(&self, topic: &str, partition: i32) -> Option<i32> {
        let leader = self.kafka.partitions(topic)[partition as usize].leader;
        // A lone broker is its own controller, and has that one's id of 0.
        leader.map(|id| id.max(1))
    }

    fn move_leader(&self, topic: &str, partition: i32, broker: i32) {
        self.with_cluster(|cluster| cluster.move_leader(topic, partition, broker));
    }

    fn move_coordinator(&self, broker: i32) {
        self.with_cluster(|cluster| cluster.move_coordinator(broker));
    }

    fn kind(&self) -> Kind<'_> {
        Kind::Kafka(&self.kafka)
    }
}

impl Writer for Producer<'_> {
    fn send(&mut self, topic: &str, records: Vec<Record>) {
        Producer::send(self, topic, records);
    }

    fn commit(self: Box<Self>) {
        Producer::commit(&self);
    }

    fn abort(self: Box<Self>) {
        Producer::abort(&self);
    }
}
