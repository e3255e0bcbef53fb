//! The simulator on loopback. Each scenario has its own.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::num::NonZeroU8;
use std::ops::Range;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use klamm_core::TopicPartition;
use klamm_core::record::Compression;
use klamm_sim::{
    Append, ClusterConfig, GroupState, LogRecord, MemberInfo, Message, Outcome, Server,
};
use klamm_testkit::{Codec, Commit, GroupMember, Header, Record, StoredRecord};

use super::{Backend, GroupView, Kind, TopicSpec, Writer, numbered};
use crate::Scenario;
use crate::scenario::Site;

pub(crate) fn start(scenario: &Scenario) -> Box<dyn Backend> {
    let mut config = ClusterConfig {
        consumer_session_timeout: scenario.session,
        ..ClusterConfig::default()
    };
    if scenario.site != Site::ThreeBrokers {
        config.brokers = NonZeroU8::MIN;
    }
    if let Site::Configured(properties) = scenario.site {
        for &(key, value) in properties {
            configure(&mut config, key, value);
        }
    }
    let server = Server::start(config).unwrap();
    let addresses = server.bootstrap_servers();
    Box::new(Sim {
        addresses: addresses.split(',').map(|it| it.parse().unwrap()).collect(),
        server,
        next_producer: AtomicU16::new(1),
    })
}

fn configure(config: &mut ClusterConfig, key: &str, value: &str) {
    match key {
        "auto.create.topics.enable" => config.auto_create_topics = value.parse().unwrap(),
        "group.max.size" | "group.consumer.max.size" => {
            config.max_group_size = value.parse().unwrap();
        }
        "max.incremental.fetch.session.cache.slots" => {
            config.max_fetch_sessions = value.parse().unwrap();
        }
        // It never closes an idle connection, so the scenario has its relay do that.
        "connections.max.idle.ms" => {}
        _ => panic!("the simulator has nothing like {key}"),
    }
}

struct Sim {
    server: Server,
    addresses: Vec<SocketAddr>,
    next_producer: AtomicU16,
}

impl Sim {
    fn partitions(&self, topic: &str) -> Vec<TopicPartition> {
        let mut partitions = self.server.cluster().partitions();
        partitions.retain(|partition| partition.topic == topic);
        partitions
    }

    fn producer(&self, how: Append) -> Box<dyn Writer + '_> {
        Box::new(Producer {
            server: &self.server,
            how,
            written: BTreeSet::new(),
        })
    }
}

impl Backend for Sim {
    fn addresses(&self) -> Vec<SocketAddr> {
        self.addresses.clone()
    }

    fn create_topic(&self, name: &str, spec: &TopicSpec) {
        let mut cluster = self.server.cluster();
        cluster.create_topic(name, spec.partitions).unwrap();
        if let Some((_, bytes)) =
            (spec.settings.iter()).find(|(key, _)| *key == "max.message.bytes")
        {
            cluster.limit_batches(name, bytes.parse().unwrap()).unwrap();
        }
    }

    fn delete_topic(&self, topic: &str) {
        self.server.cluster().delete_topic(topic).unwrap();
    }

    fn grow_topic(&self, topic: &str, total: i32) {
        self.server.cluster().grow_topic(topic, total).unwrap();
    }

    fn writer(&self, codec: Codec) -> Box<dyn Writer + '_> {
        let compression = match codec {
            Codec::None => Compression::None,
            Codec::Gzip => Compression::Gzip,
            Codec::Snappy => Compression::Snappy,
            Codec::Lz4 => Compression::Lz4,
            Codec::Zstd => Compression::Zstd,
        };
        self.producer(Append {
            compression,
            ..Append::default()
        })
    }

    fn transaction(&self) -> Box<dyn Writer + '_> {
        self.producer(Append {
            transaction: Some(self.next_producer.fetch_add(1, Ordering::Relaxed)),
            ..Append::default()
        })
    }

    fn produce_padded(
        &self,
        topic: &str,
        partitions: Range<i32>,
        numbers: Range<u64>,
        size: usize,
    ) {
        let per_batch = (16_384 / (size + 20)).max(1);
        for partition in partitions {
            let mut records = numbered(partition, numbers.clone());
            for value in records.iter_mut().flat_map(|record| &mut record.value) {
                value.resize(size.max(value.len()), b'.');
            }
            for batch in records.chunks(per_batch) {
                self.produce(topic, batch.to_vec());
            }
        }
    }

    fn delete_records(&self, topic: &str, partition: i32, before: i64) {
        (self.server.cluster().expire((topic, partition), before)).unwrap();
    }

    fn end_offsets(&self, topic: &str) -> Vec<i64> {
        let end = |partition| self.server.cluster().partition(partition).unwrap().end;
        self.partitions(topic).into_iter().map(end).collect()
    }

    fn read(&self, topic: &str) -> Vec<StoredRecord> {
        let mut all = Vec::new();
        for at in self.partitions(topic) {
            let cluster = self.server.cluster();
            let records = cluster.records(&at).unwrap();
            all.extend(records.map(|record| stored(at.partition, record)));
        }
        all
    }

    fn commits(&self, group: &str, topic: &str) -> BTreeMap<i32, Commit> {
        let cluster = self.server.cluster();
        let current = cluster.commits(group).iter().filter(|commit| {
            commit.partition.topic == topic
                && cluster.committed(group, &commit.partition) == Some(commit.offset)
        });
        let convert = |commit: &klamm_sim::Commit| Commit {
            metadata: commit.metadata.clone(),
            leader_epoch: (commit.leader_epoch >= 0).then_some(commit.leader_epoch),
            ..Commit::new(topic, commit.partition.partition, commit.offset)
        };
        (current.map(convert))
            .map(|commit| (commit.partition, commit))
            .collect()
    }

    fn describe_group(&self, group: &str) -> GroupView {
        let view = |group: klamm_sim::GroupInfo| GroupView {
            is_stable: group.state == GroupState::Stable,
            assignor: group.assignor,
            members: group.members.into_iter().map(member).collect(),
        };
        let group = self.server.cluster().group(group);
        group.map(view).unwrap_or_default()
    }

    /// The cluster was started with it.
    fn set_consumer_session(&self, _: &str, _: Duration) {}

    fn stop_broker(&self, broker: i32) {
        self.server.cluster().stop_broker(broker).unwrap();
    }

    fn kill_broker(&self, broker: i32) {
        self.stop_broker(broker);
    }

    fn start_broker(&self, broker: i32) {
        self.server.cluster().start_broker(broker).unwrap();
    }

    fn leader(&self, topic: &str, partition: i32) -> Option<i32> {
        let found = self.server.cluster().partition((topic, partition));
        found.unwrap().leader
    }

    fn move_leader(&self, topic: &str, partition: i32, broker: i32) {
        (self
            .server
            .cluster()
            .move_leader((topic, partition), broker))
        .unwrap();
    }

    fn move_coordinator(&self, broker: i32) {
        self.server.cluster().move_coordinator(broker).unwrap();
    }

    fn kind(&self) -> Kind<'_> {
        Kind::Sim(&self.server)
    }
}

struct Producer<'a> {
    server: &'a Server,
    how: Append,
    written: BTreeSet<TopicPartition>,
}

impl Producer<'_> {
    fn end(self, outcome: Outcome) {
        let id = self.how.transaction.expect("it is in a transaction");
        let mut cluster = self.server.cluster();
        for partition in self.written {
            cluster.end_transaction(partition, id, outcome).unwrap();
        }
    }
}

impl Writer for Producer<'_> {
    fn send(&mut self, topic: &str, records: Vec<Record>) {
        let mut batches = BTreeMap::<_, Vec<_>>::new();
        for record in records {
            let partition = TopicPartition::new(topic, record.partition);
            batches.entry(partition).or_default().push(message(record));
        }
        let mut cluster = self.server.cluster();
        for (partition, batch) in batches {
            cluster.append_with(&partition, self.how, batch).unwrap();
            self.written.insert(partition);
        }
    }

    fn commit(self: Box<Self>) {
        self.end(Outcome::Commit);
    }

    fn abort(self: Box<Self>) {
        self.end(Outcome::Abort);
    }
}

fn message(record: Record) -> Message {
    let header = |header: Header| (header.key, header.value.map(Into::into));
    Message {
        key: record.key.map(Into::into),
        value: record.value.map(Into::into),
        headers: record.headers.into_iter().map(header).collect(),
        timestamp: record.timestamp,
    }
}

fn stored(partition: i32, record: &LogRecord) -> StoredRecord {
    let headers = record.headers.iter().map(|(key, value)| Header {
        key: key.clone(),
        value: value.clone().map(Into::into),
    });
    StoredRecord {
        offset: record.offset,
        leader_epoch: Some(record.leader_epoch),
        log_append_time: false,
        record: Record {
            partition,
            key: record.key.clone().map(Into::into),
            value: record.value.clone().map(Into::into),
            headers: headers.collect(),
            timestamp: Some(record.timestamp),
        },
    }
}

fn member(member: MemberInfo) -> GroupMember {
    let owned = |at: TopicPartition| klamm_testkit::TopicPartition {
        topic: at.topic.to_string(),
        partition: at.partition,
    };
    GroupMember {
        member_id: member.member_id,
        client_id: member.client_id,
        instance_id: member.instance_id,
        assignment: member.partitions.into_iter().map(owned).collect(),
    }
}
