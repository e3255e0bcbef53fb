//! Narrow windows and rare combinations, each set up on purpose.

use std::assert_matches;
use std::time::Duration;

use klamm_core::{Error, Event, Seek};
use klamm_sim::{Api, ClusterConfig, Fault, Injection, Release, SimConsumer, World};

const SECOND: Duration = Duration::from_secs(1);
const NOT_LEADER_OR_FOLLOWER: i16 = 6;
const COORDINATOR_LOAD_IN_PROGRESS: i16 = 14;
const UNKNOWN_MEMBER_ID: i16 = 25;

fn world_with(partitions: i32) -> World {
    let mut world = World::default();
    world.cluster().create_topic("t", partitions).unwrap();
    world
}

fn read_one(world: &mut World, consumer: &mut SimConsumer) {
    world.cluster().append(("t", 0), ["v"]).unwrap();
    let records = world.poll(consumer, 5 * SECOND).unwrap();
    assert_eq!(records.len(), 1);
    records.ack();
}

fn refuse_commits(world: &mut World, code: i16, times: u64) {
    let refusal = Injection::new(Api::OffsetCommit, Fault::Error(code));
    world.cluster().inject(refusal.times(times));
}

#[test]
fn a_seek_by_time_keeps_a_record_written_while_it_is_looked_up() {
    let mut world = world_with(1);
    let mut consumer = world.consumer([("client.id", "a")]).unwrap();
    consumer.assign([("t", 0)]).unwrap();
    assert!(world.poll(&mut consumer, SECOND).unwrap().is_empty());
    world.set_latency(&consumer, SECOND / 10);

    let lookups = world.cluster().requests(Api::ListOffsets);
    consumer
        .seek(("t", 0), Seek::Time(world.cluster().timestamp()))
        .unwrap();
    let asked = |world: &mut World| world.cluster().requests(Api::ListOffsets) > lookups;
    world
        .run_until(SECOND, |world| asked(world).then_some(()))
        .unwrap();

    read_one(&mut world, &mut consumer);
}

#[test]
fn a_topic_created_after_subscribing_is_read_from_its_start_even_with_latest() {
    for by_pattern in [false, true] {
        let mut world = World::default();
        let settings = [
            ("group.id", "g"),
            ("auto.offset.reset", "latest"),
            ("metadata.max.age.ms", "1000"),
        ];
        let mut consumer = world.consumer(settings).unwrap();
        if by_pattern {
            consumer.subscribe_pattern("t.*").unwrap();
        } else {
            consumer.subscribe(["t"]).unwrap();
        }
        assert!(world.poll(&mut consumer, SECOND / 4).unwrap().is_empty());

        world.cluster().create_topic("t", 1).unwrap();

        read_one(&mut world, &mut consumer);
    }
}

#[test]
fn a_commit_from_before_the_subscription_settles_before_the_group_is_joined() {
    let mut world = world_with(1);
    let mut consumer = world.consumer([("group.id", "g")]).unwrap();
    consumer.assign([("t", 0)]).unwrap();
    read_one(&mut world, &mut consumer);
    refuse_commits(&mut world, COORDINATOR_LOAD_IN_PROGRESS, 4);

    consumer.unsubscribe().unwrap();
    consumer.subscribe(["t"]).unwrap();

    assert!(world.poll(&mut consumer, SECOND).unwrap().is_empty());
    assert_eq!(world.cluster().requests(Api::JoinGroup), 0);
    assert!(world.poll(&mut consumer, 5 * SECOND).unwrap().is_empty());
    assert_eq!(world.cluster().committed("g", ("t", 0)), Some(1));
    assert_eq!(consumer.assignment().len(), 1);
}

#[test]
fn a_commit_by_name_is_not_retried_onto_a_recreated_topic() {
    let mut world = World::new(ClusterConfig {
        release: Release::V3_3,
        ..ClusterConfig::default()
    });
    world.cluster().create_topic("t", 1).unwrap();
    let mut consumer = world
        .consumer([("group.id", "g"), ("metadata.max.age.ms", "100")])
        .unwrap();
    consumer.subscribe(["t"]).unwrap();
    read_one(&mut world, &mut consumer);
    refuse_commits(&mut world, COORDINATOR_LOAD_IN_PROGRESS, 4);

    world.cluster().delete_topic("t").unwrap();
    assert!(world.poll(&mut consumer, SECOND).unwrap().is_empty());
    world.cluster().create_topic("t", 1).unwrap();

    read_one(&mut world, &mut consumer);
}

#[test]
fn a_truncation_right_after_a_skipped_batch_is_noticed() {
    let mut world = world_with(1);
    world.cluster().append(("t", 0), ["bad"]).unwrap();
    world.cluster().corrupt(("t", 0), 0).unwrap();
    let mut consumer = world.consumer([("client.id", "a")]).unwrap();
    consumer.assign([("t", 0)]).unwrap();
    assert!(world.poll(&mut consumer, SECOND).is_err());
    consumer.skip_corrupt(("t", 0)).unwrap();

    world.cluster().truncate(("t", 0), 0).unwrap();
    world.cluster().append(("t", 0), ["a", "b"]).unwrap();

    assert_eq!(world.poll(&mut consumer, 5 * SECOND).unwrap().len(), 2);
}

#[test]
fn a_topic_that_is_recreated_twice_in_a_row_still_gives_a_gap() {
    let mut world = world_with(1);
    let mut consumer = world.consumer([("metadata.max.age.ms", "100")]).unwrap();
    consumer.assign([("t", 0)]).unwrap();
    read_one(&mut world, &mut consumer);
    let refusal = Injection::new(Api::ListOffsets, Fault::Error(NOT_LEADER_OR_FOLLOWER));
    world.cluster().inject(refusal.times(6));

    for _ in 0..2 {
        world.cluster().recreate_topic("t").unwrap();
        world.run_for(SECOND * 3 / 2);
    }

    let mut next = || world.poll_event(&mut consumer, 10 * SECOND).unwrap();
    assert!(std::iter::from_fn(&mut next).any(|event| matches!(event, Event::Gap(_))));
}

#[test]
fn being_fenced_while_leaving_keeps_a_manual_assignment() {
    let mut world = world_with(1);
    let mut consumer = world.consumer([("group.id", "g")]).unwrap();
    consumer.subscribe(["t"]).unwrap();
    read_one(&mut world, &mut consumer);
    refuse_commits(&mut world, UNKNOWN_MEMBER_ID, 1);

    consumer.unsubscribe().unwrap();
    consumer.assign([("t", 0)]).unwrap();

    let again = world.poll(&mut consumer, 5 * SECOND).unwrap();
    assert_eq!(again.len(), 1);
    again.ack();
}

#[test]
fn a_member_that_is_evicted_while_its_join_is_held_stops_reading() {
    let mut world = world_with(1);
    world.cluster().create_topic("u", 1).unwrap();
    let settings = [
        ("group.id", "g"),
        ("partition.assignment.strategy", "cooperative-sticky"),
    ];
    let mut consumer = world.consumer(settings).unwrap();
    consumer.subscribe(["t"]).unwrap();
    read_one(&mut world, &mut consumer);
    world
        .cluster()
        .inject(Injection::new(Api::JoinGroup, Fault::Delay(200 * SECOND)));
    consumer.subscribe(["t", "u"]).unwrap();
    world.run_for(SECOND);
    refuse_commits(&mut world, UNKNOWN_MEMBER_ID, 1);

    let commit = world.wait(consumer.commit_acknowledged());

    assert!(commit.unwrap_err().is_rebalanced());
    let mut next = || world.poll_event(&mut consumer, SECOND).unwrap();
    assert!(std::iter::from_fn(&mut next).any(|event| matches!(event, Event::Lost(_))));
}

#[test]
fn an_application_that_rests_after_each_error_still_gets_the_healthy_partitions() {
    let mut world = world_with(2);
    world.cluster().append(("t", 0), ["bad"]).unwrap();
    world.cluster().corrupt(("t", 0), 0).unwrap();
    let mut consumer = world.consumer([("client.id", "a")]).unwrap();
    consumer.assign([("t", 0), ("t", 1)]).unwrap();
    let error = world.poll(&mut consumer, SECOND).unwrap_err();
    assert_matches!(error, Error::Corrupt { .. });

    world.cluster().append(("t", 1), ["good"]).unwrap();
    world.run_for(3 * SECOND);

    assert_eq!(world.poll(&mut consumer, SECOND).unwrap().len(), 1);
    assert!(world.poll(&mut consumer, SECOND).is_err());
}

#[test]
fn records_put_back_on_paused_partitions_do_not_starve_the_others() {
    let mut world = world_with(12);
    for partition in 0..12 {
        world
            .cluster()
            .append(("t", partition), ["v".repeat(10_000)])
            .unwrap();
    }
    let mut consumer = world.consumer([("fetch.buffer.bytes", "65536")]).unwrap();
    consumer
        .assign((0..12).map(|partition| ("t", partition)))
        .unwrap();

    while consumer.paused().len() < 12 {
        let records = world.poll(&mut consumer, 5 * SECOND).unwrap();
        assert!(
            !records.is_empty(),
            "only {:?} were read",
            consumer.paused()
        );
        consumer
            .pause(records.iter().map(|record| record.topic_partition()))
            .unwrap();
        records.retry();
    }

    consumer.resume(consumer.paused()).unwrap();
    let polls = std::iter::repeat_with(|| world.poll(&mut consumer, 5 * SECOND).unwrap().len());
    assert_eq!(polls.take_while(|&count| count > 0).sum::<usize>(), 12);
}

#[test]
fn a_static_member_outlives_a_coordinator_that_never_stored_its_new_id() {
    let mut world = world_with(1);
    let start = |world: &mut World, instance| {
        let settings = [("group.id", "g"), ("group.instance.id", instance)];
        let mut consumer = world.consumer(settings).unwrap();
        consumer.subscribe(["t"]).unwrap();
        assert!(
            world
                .poll(&mut consumer, Duration::ZERO)
                .unwrap()
                .is_empty()
        );
        consumer
    };
    let mut first = start(&mut world, "a");
    read_one(&mut world, &mut first);
    world.close(first).unwrap();
    // It comes back during a rebalance, whose outcome only the leader's SyncGroup would store.
    let lost = Injection::new(Api::SyncGroup, Fault::Disconnect);
    world.cluster().inject(lost.times(2));
    let _other = start(&mut world, "b");
    world.run_for(SECOND);
    let syncs = world.cluster().requests(Api::SyncGroup);
    let mut again = start(&mut world, "a");
    let syncing = |world: &mut World| world.cluster().requests(Api::SyncGroup) > syncs;
    world
        .run_until(SECOND, |world| syncing(world).then_some(()))
        .unwrap();

    world.cluster().move_coordinator(2).unwrap();

    assert!(world.poll(&mut again, 10 * SECOND).unwrap().is_empty());
    read_one(&mut world, &mut again);
}
