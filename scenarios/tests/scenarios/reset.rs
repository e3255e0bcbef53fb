//! Where a partition starts when it has no commit, or its log has changed under it.

use std::assert_matches;

use klamm_core::{Error, GapCause, Position, Seek, Waiting};
use klamm_scenarios::{Consumer, Scenario, Setup, Wait, World, numbered, offsets, wait_until};
use klamm_testkit::Record;

use crate::support::{assert_says, at, jumps, now_millis, partition_status, range};

pub(crate) fn all() -> Vec<Scenario> {
    vec![
        Scenario::in_group(a_new_group_starts_where_its_policy_says),
        Scenario::in_group(an_expired_commit_resets_by_the_policy_with_a_gap),
        Scenario::in_group(without_a_policy_a_new_group_waits_for_a_seek),
        Scenario::in_group(without_a_policy_an_expired_commit_waits_for_a_seek),
        Scenario::new(retention_that_overtakes_a_reader_gives_a_gap),
        Scenario::new(a_seek_beyond_the_end_resets_with_a_gap),
        Scenario::in_group(latest_is_resolved_once_and_committed),
        Scenario::in_group(
            the_start_that_latest_gave_is_committed_at_once_and_outlasts_a_reconnection,
        ),
        Scenario::new(a_recreated_topic_is_read_from_its_start_with_a_gap),
        Scenario::in_group(a_group_never_commits_old_offsets_to_a_recreated_topic),
        Scenario::in_group(a_deleted_topic_neither_breaks_poll_nor_keeps_its_commit),
    ]
}

/// Each policy, and where it starts in an [`aged_topic`].
const POLICIES: [(&str, i64); 4] = [
    ("earliest", 3),
    ("by_duration:PT1H", 6),
    ("by_duration:PT1M", 10),
    ("latest", 10),
];

/// Offsets below 3 have expired, those below 6 are a day old, and those below 10 half an hour.
fn aged_topic(world: &World) -> String {
    let topic = world.topic(1);
    let minutes = |offset| if offset < 6 { 24 * 60 } else { 30 };
    let record = |offset| Record::to(0).timestamp(now_millis() - minutes(offset) * 60_000);
    world.produce(&topic, (0..10).map(record).collect());
    world.delete_records(&topic, 0, 3);
    topic
}

fn new_group(world: &World, policy: &str) -> Setup {
    let setup = world.consumer().set("group.id", world.new_group());
    setup.set("auto.offset.reset", policy)
}

fn with_commit_at_1(setup: &Setup, topic: &str) -> Consumer {
    let commit = [(at(topic, 0), Position::before(1))];
    setup.open().commit_offsets(commit).wait().unwrap();
    setup.subscribe([topic])
}

fn a_new_group_starts_where_its_policy_says(world: &World) {
    let topic = aged_topic(world);
    for (policy, start) in POLICIES {
        let mut consumer = new_group(world, policy).subscribe([&topic]);

        assert_eq!(
            offsets(&consumer.catch_up(1), 0),
            range(start..10),
            "{policy}"
        );
        assert_eq!(consumer.gaps(), []);
    }
}

fn an_expired_commit_resets_by_the_policy_with_a_gap(world: &World) {
    let topic = aged_topic(world);
    for (policy, start) in POLICIES {
        let mut consumer = with_commit_at_1(&new_group(world, policy), &topic);

        assert_eq!(
            offsets(&consumer.catch_up(1), 0),
            range(start..10),
            "{policy}"
        );
        assert_eq!(jumps(consumer.gaps()), [(GapCause::OutOfRange, 1, start)]);
    }
}

#[track_caller]
fn assert_waits_for_a_seek(mut consumer: Consumer, topic: &str, error: &Error) {
    assert_says(error, &[&format!("{topic}-0"), "auto.offset.reset is none"]);
    assert_eq!(partition_status(&consumer, topic, 0).waiting, Waiting::Seek);
    assert_eq!(&consumer.next_error(), error, "it is said again");

    consumer.seek((topic, 0), Seek::Beginning).unwrap();
    assert_eq!(offsets(&consumer.catch_up(1), 0), range(3..10));
}

fn without_a_policy_a_new_group_waits_for_a_seek(world: &World) {
    let topic = aged_topic(world);
    let mut consumer = new_group(world, "none").subscribe([&topic]);

    let error = consumer.next_error();

    assert_matches!(error, Error::NoOffset { .. });
    assert_eq!(consumer.position((&topic, 0)).wait(), Err(error.clone()));
    assert_waits_for_a_seek(consumer, &topic, &error);
}

fn without_a_policy_an_expired_commit_waits_for_a_seek(world: &World) {
    let topic = aged_topic(world);
    let mut consumer = with_commit_at_1(&new_group(world, "none"), &topic);

    let error = consumer.next_error();

    assert_says(&error, &["offset 1 is not in the log"]);
    assert_waits_for_a_seek(consumer, &topic, &error);
}

fn retention_that_overtakes_a_reader_gives_a_gap(world: &World) {
    let (topic, relay) = (world.topic_with(1, 5), world.relay());
    let mut reader = world.reader().via(&relay).assign(&topic, [0]);
    reader.catch_up(1);

    relay.cut_all();
    world.produce(&topic, numbered(0, 5..20));
    world.delete_records(&topic, 0, 12);
    relay.heal();

    assert_eq!(offsets(&reader.read(8), 0), range(12..20));
    assert_eq!(jumps(reader.gaps()), [(GapCause::OutOfRange, 5, 12)]);
    assert_eq!(reader.status().counters.gaps, 1);
}

fn a_seek_beyond_the_end_resets_with_a_gap(world: &World) {
    let topic = world.topic_with(1, 5);
    let mut reader = world.reader().assign(&topic, [0]);

    reader.seek((&topic, 0), Position::before(99)).unwrap();

    assert_eq!(offsets(&reader.read(5), 0), range(0..5));
    assert_eq!(jumps(reader.gaps()), [(GapCause::OutOfRange, 99, 0)]);
}

fn latest_is_resolved_once_and_committed(world: &World) {
    let topic = world.topic_with(1, 5);
    let setup = world.consumer().set("auto.offset.reset", "latest");
    let mut first = setup.subscribe([&topic]);
    assert_eq!(first.catch_up(1), []);
    first.close().unwrap();

    world.produce(&topic, numbered(0, 5..8));

    assert_eq!(
        offsets(&setup.subscribe([&topic]).catch_up(1), 0),
        range(5..8)
    );
}

fn the_start_that_latest_gave_is_committed_at_once_and_outlasts_a_reconnection(world: &World) {
    let (topic, relay) = (world.topic_with(1, 5), world.relay());
    let setup = world
        .consumer()
        .via(&relay)
        .set("auto.offset.reset", "latest");
    let mut consumer = setup
        .set("auto.commit.interval.ms", 3_600_000)
        .subscribe([&topic]);
    assert_eq!(consumer.catch_up(1), []);
    wait_until("a crash would lose nothing", || {
        world.committed(&topic) == [Some(5)]
    });

    relay.cut_all();
    world.produce(&topic, numbered(0, 5..8));
    relay.heal();

    assert_eq!(offsets(&consumer.read(3), 0), range(5..8));
}

/// Replaces the topic with one whose 20 records say 100 to 119.
fn recreate(world: &World, topic: &str) {
    world.delete_topic(topic);
    world.topic_named(topic, 1);
    world.produce(topic, numbered(0, 100..120));
}

fn a_recreated_topic_is_read_from_its_start_with_a_gap(world: &World) {
    let (topic, relay) = (world.topic_with(1, 5), world.relay());
    let setup = world
        .reader()
        .via(&relay)
        .set("auto.offset.reset", "latest");
    let mut reader = setup.assign(&topic, [0]);
    reader.catch_up(1);

    relay.cut_all();
    recreate(world, &topic);
    relay.heal();

    let seen = reader.read(20);
    assert_eq!((offsets(&seen, 0), seen[0].text()), (range(0..20), "100"));
    assert_eq!(jumps(reader.gaps()), [(GapCause::TopicRecreated, 5, 0)]);
}

fn a_group_never_commits_old_offsets_to_a_recreated_topic(world: &World) {
    let topic = world.topic_with(1, 5);
    let mut consumer = world.consumer().subscribe([&topic]);
    let old = consumer.next_records();

    recreate(world, &topic);
    old.ack();

    let new = consumer.next_records();
    assert_eq!(new.iter().next().unwrap().value(), Some(&b"100"[..]));
    assert!(world.committed(&topic)[0] <= Some(0));
    new.commit().wait().unwrap();
    assert_eq!(world.committed(&topic), [Some(20)]);
}

fn a_deleted_topic_neither_breaks_poll_nor_keeps_its_commit(world: &World) {
    let [kept, deleted] = [(); 2].map(|()| world.topic_with(1, 3));
    let mut consumer = world.consumer().subscribe([&kept, &deleted]);
    consumer.read(6);
    consumer.commit_acknowledged().wait().unwrap();
    assert_eq!(world.committed(&deleted), [Some(3)]);

    world.delete_topic(&deleted);
    consumer.idle_until("the partition is given up", |it| {
        it.assignment() == [at(&kept, 0)].into()
    });
    world.produce(&kept, numbered(0, 3..5));

    assert_eq!(offsets(&consumer.read(2), 0), range(3..5));
    consumer.close().unwrap();
    assert_eq!(world.committed(&kept), [Some(5)]);
    wait_until("its commit is gone", || {
        world.commits(world.group(), &deleted).is_empty()
    });
}
