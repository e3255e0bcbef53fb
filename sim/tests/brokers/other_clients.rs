//! The Java client and librdkafka against the simulator.

use std::collections::BTreeSet;
use std::time::Duration;

use klamm_core::record::Compression;
use klamm_sim::{Append, ClusterConfig, GroupState, Outcome, Release, Server};
use klamm_testkit::{Assignor, Codec, GroupProtocol, Member, shared, tools, wait_until};

const BOOTSTRAP: &str = "bootstrap.servers";

fn start(release: Release, partitions: i32) -> Server {
    let server = Server::start(ClusterConfig {
        release,
        ..ClusterConfig::default()
    })
    .unwrap();
    server.cluster().create_topic("t", partitions).unwrap();
    server
}

fn values(server: &Server, topic: &str) -> Vec<u64> {
    let cluster = server.cluster();
    let values = cluster
        .records((topic, 0))
        .unwrap()
        .map(|record| record.value.as_deref().unwrap());
    values
        .map(|value| str::from_utf8(value).unwrap().parse().unwrap())
        .collect()
}

#[test]
#[ignore = "needs real Kafka"]
fn java_produces_with_every_codec() {
    let server = start(Release::V4_4, 1);
    for (codec, first) in Codec::ALL.into_iter().zip((0..).step_by(100)) {
        let producer = shared()
            .producer()
            .set(BOOTSTRAP, server.bootstrap_servers());
        producer
            .codec(codec)
            .open()
            .send_numbered("t", [0], first..first + 100);
    }
    assert_eq!(values(&server, "t"), Vec::from_iter(0..500));
}

#[test]
#[ignore = "needs real Kafka"]
fn librdkafka_produces_with_every_codec() {
    let server = start(Release::V4_4, 1);
    let script = tools::repository().join("sim/tests/brokers/produce.py");
    let status = tools::python()
        .unwrap()
        .arg(script)
        .args([&server.bootstrap_servers(), "t"])
        .status();
    assert!(status.unwrap().success());
    assert_eq!(values(&server, "t"), Vec::from_iter(0..500));
}

#[test]
#[ignore = "needs real Kafka"]
fn java_reads_what_the_simulator_calls_visible() {
    let server = start(Release::V4_4, 1);
    let mut cluster = server.cluster();
    for (round, compression) in (0..20).zip(Compression::ALL.into_iter().cycle()) {
        let transaction = (round % 2 == 0).then_some(round % 4);
        let records = (0..4).map(|index| (format!("key {}", round * index % 23), "value"));
        cluster
            .append_with(
                ("t", 0),
                Append {
                    compression,
                    transaction,
                },
                records,
            )
            .unwrap();
        let outcome = if round % 3 == 0 {
            Outcome::Abort
        } else {
            Outcome::Commit
        };
        cluster
            .end_transaction(("t", 0), (round + 1) % 4, outcome)
            .unwrap();
        if round == 12 {
            cluster.compact(("t", 0)).unwrap();
        }
    }
    cluster
        .end_transaction(("t", 0), 2, Outcome::Commit)
        .unwrap();
    let visible: Vec<_> = cluster
        .records(("t", 0))
        .unwrap()
        .map(|it| it.offset)
        .collect();
    assert!(
        visible.len() > 20
            && visible.len() < cluster.uncommitted_records(("t", 0)).unwrap().count()
    );
    drop(cluster);

    let java = Member::java(shared(), "g", "t")
        .set(BOOTSTRAP, server.bootstrap_servers())
        .start();
    wait_until("Java has read it all", || {
        java.records().last().map(|it| it.offset) >= visible.last().copied()
    });
    assert_eq!(
        Vec::from_iter(java.records().iter().map(|it| it.offset)),
        visible
    );
}

#[test]
#[ignore = "needs real Kafka"]
fn java_and_librdkafka_share_a_classic_group() {
    share_a_group(
        Release::V4_4,
        GroupProtocol::Classic,
        Assignor::CooperativeSticky,
    );
    share_a_group(Release::V3_3, GroupProtocol::Classic, Assignor::Range);
}

#[test]
#[ignore = "needs real Kafka"]
fn java_and_librdkafka_share_a_consumer_group() {
    share_a_group(Release::V4_4, GroupProtocol::Consumer, Assignor::Uniform);
    share_a_group(Release::V4_4, GroupProtocol::Consumer, Assignor::Range);
}

/// Both read and commit, also after a broker stops, and then one takes over from the other.
fn share_a_group(release: Release, protocol: GroupProtocol, assignor: Assignor) {
    let server = start(release, 4);
    let write_and_await_commits = |end| {
        for partition in 0..4 {
            server
                .cluster()
                .append(("t", partition), ["record"; 5])
                .unwrap();
        }
        assert!(server.wait_until(Duration::from_secs(60), |cluster| {
            (0..4).all(|partition| cluster.committed("g", ("t", partition)) == Some(end))
        }));
    };
    let [mut java, mut librdkafka] = [Member::java, Member::librdkafka].map(|member| {
        member(shared(), "g", "t")
            .set(BOOTSTRAP, server.bootstrap_servers())
            .protocol(protocol)
            .assignor(assignor)
            .start()
    });
    wait_until("each has two partitions", || {
        java.assignment().len() == 2
            && librdkafka.assignment().len() == 2
            && server.cluster().group("g").unwrap().state == GroupState::Stable
    });
    assert_eq!(
        server.cluster().group("g").unwrap().assignor,
        assignor.name()
    );
    write_and_await_commits(5);
    server.cluster().stop_broker(2).unwrap();
    write_and_await_commits(10);
    librdkafka.stop();
    // A commit that a rebalance overtakes fails, and Java's tool does not repeat it.
    wait_until("Java has taken over", || {
        java.assignment().len() == 4
            && server.cluster().group("g").unwrap().state == GroupState::Stable
    });
    write_and_await_commits(15);
    java.stop();

    assert_eq!((java.records().len(), librdkafka.records().len()), (40, 20));
    assert_eq!(
        BTreeSet::from_iter([java.records(), librdkafka.records()].concat()).len(),
        60
    );
    assert_eq!(
        server.cluster().group("g").unwrap().state,
        GroupState::Empty
    );
}
