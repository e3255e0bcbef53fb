//! The Java client's view of a running cluster.

use std::collections::BTreeMap;
use std::env;
use std::ops::Range;
use std::sync::OnceLock;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::group::{Commit, Group};
use crate::helper;
use crate::producer::ProducerBuilder;
use crate::record::{Record, StoredRecord};
use crate::support::{must, unique};
use crate::topic::{PartitionState, TopicBuilder};

/// The variable in which `cargo xtask test` passes the shared broker's address.
pub const BOOTSTRAP_VAR: &str = "KLAMM_KAFKA";

/// About how many records the Java helper holds at once, so that a long log fits its heap.
const PAGE: usize = 20_000;

/// The broker that all tests share. Use [`unique`] names on it.
#[track_caller]
pub fn shared() -> &'static Kafka {
    static SHARED: OnceLock<Kafka> = OnceLock::new();
    let Ok(bootstrap) = env::var(BOOTSTRAP_VAR) else {
        panic!("this test needs a broker ({BOOTSTRAP_VAR} is not set): use `cargo xtask test`");
    };
    SHARED.get_or_init(|| Kafka::at(bootstrap))
}

/// Prepares and inspects a cluster through the Java client, never through a proxy.
#[derive(Debug)]
pub struct Kafka {
    bootstrap: String,
    session: u64,
}

impl Kafka {
    /// A view of the cluster that already runs at `bootstrap`.
    pub fn at(bootstrap: String) -> Self {
        let session = helper::next_id();
        Self { bootstrap, session }
    }

    /// The value for `bootstrap.servers`.
    pub fn bootstrap(&self) -> &str {
        &self.bootstrap
    }

    /// Creates a topic with a unique name and one replica, and gives the name.
    #[track_caller]
    pub fn create_topic(&self, partitions: i32) -> String {
        self.topic(&unique("topic")).partitions(partitions).create()
    }

    /// Configures a topic with exactly this name.
    pub fn topic(&self, name: &str) -> TopicBuilder<'_> {
        TopicBuilder::new(self, name)
    }

    /// Deletes a topic. Its name is free once this returns.
    #[track_caller]
    pub fn delete_topic(&self, topic: &str) {
        self.call::<()>("delete_topic", json!({ "topic": topic }));
    }

    /// Adds partitions until the topic has `total`.
    #[track_caller]
    pub fn grow_topic(&self, topic: &str, total: i32) {
        self.call::<()>("grow_topic", json!({ "topic": topic, "partitions": total }));
    }

    /// The leader and replicas of each partition.
    #[track_caller]
    pub fn partitions(&self, topic: &str) -> Vec<PartitionState> {
        self.call("describe_topic", json!({ "topic": topic }))
    }

    /// The high watermark of each partition.
    #[track_caller]
    pub fn end_offsets(&self, topic: &str) -> Vec<i64> {
        self.call("end_offsets", json!({ "topic": topic }))
    }

    /// Moves a partition's start to the offset `before`, as retention would.
    #[track_caller]
    pub fn delete_records(&self, topic: &str, partition: i32, before: i64) {
        let args = json!({ "topic": topic, "partition": partition, "before": before });
        self.call::<()>("delete_records", args);
    }

    /// Configures a producer: for codecs, transactions, or several sends with one producer id.
    pub fn producer(&self) -> ProducerBuilder<'_> {
        ProducerBuilder::new(self)
    }

    /// [Sends](crate::Producer::send) records with a new producer, and gives their offsets.
    #[track_caller]
    pub fn produce(&self, topic: &str, records: impl IntoIterator<Item = Record>) -> Vec<i64> {
        self.producer().open().send(topic, records)
    }

    /// [Sends numbered records](crate::Producer::send_numbered) with a new producer, in batches of
    /// Java's usual 16 KiB.
    #[track_caller]
    pub fn produce_numbered(
        &self,
        topic: &str,
        partitions: impl IntoIterator<Item = i32>,
        numbers: Range<u64>,
    ) {
        let producer = self.producer().set("batch.size", 16_384).open();
        producer.send_numbered(topic, partitions, numbers);
    }

    /// All that a `read_committed` Java consumer sees, ordered by partition and offset.
    #[track_caller]
    pub fn read(&self, topic: &str) -> Vec<StoredRecord> {
        self.read_with(topic, "read_committed")
    }

    /// Like [`Kafka::read`], with the records of open and aborted transactions.
    #[track_caller]
    pub fn read_uncommitted(&self, topic: &str) -> Vec<StoredRecord> {
        self.read_with(topic, "read_uncommitted")
    }

    /// All of a group's commits, ordered by topic and partition.
    #[track_caller]
    pub fn committed(&self, group: &str) -> Vec<Commit> {
        let mut commits: Vec<Commit> = self.call("committed", json!({ "group": group }));
        commits.sort();
        commits
    }

    /// A group's committed offset for each partition of a topic.
    #[track_caller]
    pub fn committed_offsets(&self, group: &str, topic: &str) -> Vec<Option<i64>> {
        let mut offsets = vec![None; self.partitions(topic).len()];
        for commit in self.committed(group) {
            if commit.topic == topic {
                offsets[commit.partition as usize] = Some(commit.offset);
            }
        }
        offsets
    }

    /// Overwrites commits of a group, which must have no members.
    #[track_caller]
    pub fn set_committed(&self, group: &str, commits: &[Commit]) {
        let args = json!({ "group": group, "commits": commits });
        self.call::<()>("set_committed", args);
    }

    /// The coordinator's view of a group, if it knows the group.
    #[track_caller]
    pub fn describe_group(&self, group: &str) -> Option<Group> {
        self.call("describe_group", json!({ "group": group }))
    }

    /// Sets a property of one group, such as `consumer.session.timeout.ms`. It needs Kafka 4.
    #[track_caller]
    pub fn configure_group(&self, group: &str, key: &str, value: impl ToString) {
        let args = json!({ "group": group, "key": key, "value": value.to_string() });
        self.call::<()>("configure_group", args);
    }

    /// Sets a quota such as `consumer_byte_rate` for a client id, or removes it.
    #[track_caller]
    pub fn set_quota(&self, client_id: &str, key: &str, value: Option<f64>) {
        let args = json!({ "client_id": client_id, "key": key, "value": value });
        self.call::<()>("set_quota", args);
    }

    #[track_caller]
    fn read_with(&self, topic: &str, isolation: &str) -> Vec<StoredRecord> {
        let (mut records, mut from) = (Vec::new(), BTreeMap::new());
        let mut is_full = true;
        while is_full {
            let args =
                json!({ "topic": topic, "isolation": isolation, "from": from, "size": PAGE });
            let page: Vec<StoredRecord> = self.call("read", args);
            from.extend(page.iter().map(|it| (it.record.partition, it.offset + 1)));
            is_full = page.len() >= PAGE;
            records.extend(page);
        }
        records.sort_by_key(|stored| (stored.record.partition, stored.offset));
        records
    }

    #[track_caller]
    pub(crate) fn call<T: DeserializeOwned>(&self, op: &str, args: Value) -> T {
        must(self.try_call(op, args))
    }

    pub(crate) fn try_call<T: DeserializeOwned>(&self, op: &str, args: Value) -> Result<T> {
        let reply = helper::call(self.session, &self.bootstrap, op, args)?;
        Ok(serde_json::from_value(reply)?)
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        if helper::is_started() {
            // This fails only if the helper is gone, and its clients with it.
            let _ = self.try_call::<()>("close_session", json!({}));
        }
    }
}
