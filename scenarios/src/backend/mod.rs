//! What a scenario can do to a cluster, real or simulated. Calls panic when they fail.

pub(crate) mod real;
pub(crate) mod sim;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use klamm_sim::Server;
use klamm_testkit::{Codec, Commit, GroupMember, Kafka, Record, StoredRecord};

/// A cluster. On real Kafka the Java client does all of this, so Klamm never judges itself.
pub trait Backend: Send + Sync {
    /// Where each broker listens, from broker 1.
    fn addresses(&self) -> Vec<SocketAddr>;

    /// Creates a topic, with a replica on every broker.
    fn create_topic(&self, name: &str, spec: &TopicSpec);

    /// Deletes a topic.
    fn delete_topic(&self, topic: &str);

    /// Adds partitions until the topic has `total`.
    fn grow_topic(&self, topic: &str, total: i32);

    /// A producer that compresses each batch.
    fn writer(&self, codec: Codec) -> Box<dyn Writer + '_>;

    /// A producer inside a new transaction.
    fn transaction(&self) -> Box<dyn Writer + '_>;

    /// Writes [numbered] records of at least `size` bytes, in batches of about 16 KiB.
    fn produce_padded(&self, topic: &str, partitions: Range<i32>, numbers: Range<u64>, size: usize);

    /// Moves a partition's start to the offset `before`, as retention would.
    fn delete_records(&self, topic: &str, partition: i32, before: i64);

    /// The high watermark of each partition.
    fn end_offsets(&self, topic: &str) -> Vec<i64>;

    /// What a `read_committed` consumer is given, ordered by partition and offset.
    fn read(&self, topic: &str) -> Vec<StoredRecord>;

    /// A group's commit for each partition of a topic that has one.
    fn commits(&self, group: &str, topic: &str) -> BTreeMap<i32, Commit>;

    /// The coordinator's view of a group, which is empty if it knows none.
    fn describe_group(&self, group: &str) -> GroupView;

    /// Sets how long a group's members under the consumer protocol may be silent.
    fn set_consumer_session(&self, group: &str, timeout: Duration);

    /// Shuts a broker down in order.
    fn stop_broker(&self, broker: i32);

    /// Ends a broker without warning.
    fn kill_broker(&self, broker: i32);

    /// Starts a broker again, and waits until it serves.
    fn start_broker(&self, broker: i32);

    /// The broker that leads a partition, if one does.
    fn leader(&self, topic: &str, partition: i32) -> Option<i32>;

    /// Makes one of three brokers lead a partition.
    fn move_leader(&self, topic: &str, partition: i32, broker: i32);

    /// Makes one of three brokers coordinate every group.
    fn move_coordinator(&self, broker: i32);

    /// What is behind this backend, for what only one kind can do.
    fn kind(&self) -> Kind<'_>;

    /// The value for `bootstrap.servers`.
    fn bootstrap(&self) -> String {
        let addresses: Vec<_> = self.addresses().iter().map(ToString::to_string).collect();
        addresses.join(",")
    }

    /// Writes one uncompressed batch to each partition that `records` name.
    fn produce(&self, topic: &str, records: Vec<Record>) {
        self.writer(Codec::None).send(topic, records);
    }

    /// Writes a [numbered] record for each of `numbers` to each of `partitions`.
    fn produce_numbered(&self, topic: &str, partitions: Range<i32>, numbers: Range<u64>) {
        self.produce_padded(topic, partitions, numbers, 0);
    }

    /// Stops a broker and starts it again.
    fn restart_broker(&self, broker: i32) {
        self.stop_broker(broker);
        self.start_broker(broker);
    }
}

/// The two backends.
#[derive(Clone, Copy, Debug)]
pub enum Kind<'a> {
    /// Real Kafka.
    Kafka(&'a Kafka),
    /// The simulator.
    Sim(&'a Server),
}

/// A producer. Dropping it leaves its transaction open.
pub trait Writer {
    /// Writes one batch to each partition that `records` name.
    fn send(&mut self, topic: &str, records: Vec<Record>);

    /// Commits its transaction, and waits for the markers.
    fn commit(self: Box<Self>);

    /// Aborts its transaction, and waits for the markers.
    fn abort(self: Box<Self>);
}

/// A topic to create.
#[derive(Clone, Copy, Debug)]
pub struct TopicSpec {
    /// How many partitions it has.
    pub partitions: i32,
    /// Its properties. The simulator has only `max.message.bytes`, and compacts when told.
    pub settings: &'static [(&'static str, &'static str)],
}

/// A group as its coordinator sees it.
#[derive(Clone, Debug, Default)]
pub struct GroupView {
    /// Whether it has members, and each has its final assignment.
    pub is_stable: bool,
    /// The assignor in use.
    pub assignor: String,
    /// Its members, in no particular order.
    pub members: Vec<GroupMember>,
}

/// Records for one partition, with each of `numbers` in decimal as key and value.
pub fn numbered(partition: i32, numbers: Range<u64>) -> Vec<Record> {
    let record = |n: u64| {
        Record::to(partition)
            .key(n.to_string())
            .value(n.to_string())
    };
    numbers.map(record).collect()
}
