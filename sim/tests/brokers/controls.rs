//! What a client sees after each control.

use std::net::TcpStream;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{ApiVersionsRequest, FindCoordinatorRequest};
use klamm_sim::{Api, Append, ClusterConfig, Fault, Injection, Outcome, Release, Server};
use uuid::Uuid;

use crate::wire::{Wire, fetch, from, only, sizes};

const T0: (&str, i32) = ("t", 0);

/// Three brokers with topic `t`, a connection to its leader, and its id.
fn start() -> (Server, Wire, Uuid) {
    let server = Server::start(ClusterConfig::default()).unwrap();
    server.cluster().create_topic("t", 1).unwrap();
    let mut wire = dial(&server, 1);
    let id = wire.describe("t").topic_id;
    (server, wire, id)
}

fn dial(server: &Server, broker: usize) -> Wire {
    Wire::to(
        server
            .bootstrap_servers()
            .split(',')
            .nth(broker - 1)
            .unwrap(),
    )
}

fn offsets(server: &Server) -> Vec<i64> {
    server
        .cluster()
        .records(T0)
        .unwrap()
        .map(|record| record.offset)
        .collect()
}

#[test]
fn an_unclean_election_shows_as_a_diverging_epoch() {
    let (server, mut old_leader, id) = start();
    server.cluster().append(T0, ["a", "b"]).unwrap();
    server.cluster().append(T0, ["c", "d"]).unwrap();
    assert_eq!(server.cluster().truncate(T0, 3), Ok(2));
    server.cluster().append(T0, ["x", "y", "z"]).unwrap();

    let refused = only(old_leader.call(16, &fetch(id, [from(0, 4).with_current_leader_epoch(0)])));
    assert_eq!(refused.error_code, FencedLeaderEpoch.code());
    assert_eq!(
        (
            refused.current_leader.leader_id.0,
            refused.current_leader.leader_epoch
        ),
        (2, 1)
    );
    let diverged = dial(&server, 2).fetch_one(id, from(0, 4).with_last_fetched_epoch(0));
    assert_eq!(
        (
            diverged.diverging_epoch.epoch,
            diverged.diverging_epoch.end_offset
        ),
        (0, 2)
    );
}

#[test]
fn read_committed_stops_at_an_open_transaction_and_lists_aborted_ones() {
    let (server, mut wire, id) = start();
    for producer in [7, 8] {
        let how = Append {
            transaction: Some(producer),
            ..Append::default()
        };
        server.cluster().append_with(T0, how, ["a"]).unwrap();
    }
    server
        .cluster()
        .end_transaction(T0, 7, Outcome::Abort)
        .unwrap();

    let data = only(wire.call(13, &fetch(id, [from(0, 0)]).with_isolation_level(1)));
    assert_eq!((data.last_stable_offset, data.high_watermark), (1, 3));
    assert_eq!(data.aborted_transactions.unwrap()[0].producer_id.0, 7);
    assert_eq!(offsets(&server), [0; 0]);
    server
        .cluster()
        .end_transaction(T0, 8, Outcome::Commit)
        .unwrap();
    assert_eq!(offsets(&server), [1]);
}

#[test]
fn compaction_and_retention_remove_records_and_keep_offsets() {
    let (server, mut wire, id) = start();
    for keys in [
        &["a", "b", "c", "d"][..],
        &["x"],
        &["c", "d", "x"],
        &["newest"],
    ] {
        server
            .cluster()
            .append(T0, keys.iter().map(|key| (key, "value")))
            .unwrap();
    }
    server.cluster().compact(T0).unwrap();
    assert_eq!(offsets(&server), [0, 1, 5, 6, 7, 8]);

    server.cluster().expire(T0, 6).unwrap();
    assert_eq!(offsets(&server), [6, 7, 8]);
    assert_eq!(
        wire.fetch_one(id, from(0, 5)).error_code,
        OffsetOutOfRange.code()
    );
}

#[test]
fn the_leader_sends_a_client_to_the_replica_in_its_rack_while_that_keeps_up() {
    let (server, mut wire, id) = start();
    let request = fetch(id, [from(0, 0)]).with_rack_id("rack-3".into());
    assert_eq!(only(wire.call(13, &request)).preferred_read_replica.0, 3);

    server.cluster().stall_follower(T0, 3).unwrap();
    server.cluster().append(T0, ["a"]).unwrap();
    assert_eq!(only(wire.call(13, &request)).preferred_read_replica.0, -1);
    assert_eq!(
        dial(&server, 3).fetch_one(id, from(0, 1)).error_code,
        OffsetOutOfRange.code()
    );
}

#[test]
fn a_stopped_broker_hands_over_its_partitions_and_groups() {
    let (server, mut wire, _) = start();
    server.cluster().freeze_metadata(3).unwrap();
    server.cluster().stop_broker(1).unwrap();

    assert!(wire.is_closed() && dial(&server, 1).is_closed());
    assert_eq!(dial(&server, 2).describe("t").partitions[0].leader_id.0, 2);
    assert_eq!(dial(&server, 3).describe("t").partitions[0].leader_id.0, 1);
    assert_eq!(
        dial(&server, 3)
            .call(3, &FindCoordinatorRequest::default())
            .node_id
            .0,
        2
    );
}

#[test]
fn a_recreated_topic_has_a_new_id_and_no_records() {
    let (server, mut wire, id) = start();
    server.cluster().append(T0, ["a"]).unwrap();
    server.cluster().recreate_topic("t").unwrap();

    assert_eq!(
        wire.fetch_one(id, from(0, 0)).error_code,
        UnknownTopicId.code()
    );
    assert_eq!(offsets(&server), [0; 0]);
}

#[test]
fn injected_faults_strike_in_order_and_run_out() {
    let (server, mut wire, id) = start();
    let pause = Duration::from_millis(50);
    server.cluster().append(T0, ["a"]).unwrap();
    server
        .cluster()
        .inject(Injection::new(Api::Fetch, Fault::Disconnect).on_broker(2));
    for fault in [
        Fault::Error(KafkaStorageError.code()),
        Fault::Throttle(pause),
    ] {
        server
            .cluster()
            .inject(Injection::new(Api::Fetch, fault).for_client("wire"));
    }

    assert_eq!(
        wire.fetch_one(id, from(0, 0)).error_code,
        KafkaStorageError.code()
    );
    let started = Instant::now();
    let throttled = wire.call(13, &fetch(id, [from(0, 0)]));
    assert_eq!(
        (throttled.throttle_time_ms, sizes(&throttled)),
        (50, vec![])
    );
    assert_eq!(wire.fetch_one(id, from(0, 0)).high_watermark, 1);
    assert!(started.elapsed() >= pause);
    assert_eq!(server.cluster().requests(Api::Fetch), 3);
}

#[test]
fn an_older_release_names_its_newest_api_versions() {
    let server = Server::start(ClusterConfig {
        release: Release::V3_3,
        ..Default::default()
    })
    .unwrap();
    let mut wire = dial(&server, 1);
    wire.send(4, &ApiVersionsRequest::default());
    let refusal = wire.receive::<ApiVersionsRequest>(0);
    assert_eq!(
        (refusal.error_code, refusal.api_keys[0].max_version),
        (UnsupportedVersion.code(), 3)
    );
}

#[test]
fn an_unreadable_request_closes_its_connection_alone() {
    let (server, mut healthy, _) = start();
    for bytes in [
        &[0, 0, 0, 1, 0][..],
        &[0x7f, 0, 0, 0],
        &[0, 0, 0, 8, 0, 1, 0, 13, 0, 0, 0, 0],
    ] {
        let mut wire = dial(&server, 1);
        wire.write(bytes);
        assert!(wire.is_closed());
    }
    assert_eq!(healthy.describe("t").error_code, 0);
}

#[test]
fn a_control_names_what_is_wrong() {
    let mut cluster = klamm_sim::Cluster::default();
    let error = cluster.append(T0, ["a"]).unwrap_err();
    assert_eq!(error.to_string(), "there is no partition t-0");
    assert_eq!(
        cluster.stop_broker(9).unwrap_err().to_string(),
        "there is no broker 9"
    );
    assert!(
        cluster
            .create_topic("no spaces", 1)
            .unwrap_err()
            .to_string()
            .contains("ASCII letters")
    );
}

#[test]
fn dropping_the_server_ends_a_long_poll() {
    let (server, mut wire, id) = start();
    let _idle = TcpStream::connect(server.cluster().addresses().next().unwrap().1).unwrap();
    wire.send(
        13,
        &fetch(id, [from(0, 0)])
            .with_min_bytes(1)
            .with_max_wait_ms(60_000),
    );
    assert!(server.wait_until(
        Duration::from_secs(30),
        |cluster| cluster.requests(Api::Fetch) == 1
    ));

    drop(server);
    assert!(wire.is_closed());
}
