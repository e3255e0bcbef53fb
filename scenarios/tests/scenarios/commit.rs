//! Every way to commit, and what becomes of a commit that fails.

use std::assert_matches;
use std::collections::BTreeMap;
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use klamm_core::{Checkpoint, CloseOptions, Committed, ConsumerHandle, Error, Position};
use klamm_scenarios::{
    Consumer, Kind, PATIENCE, Scenario, Wait, World, ms, numbered, offsets, wait_until,
};
use klamm_testkit::Commit;
use klamm_testkit::proxy::{Action, api};

use crate::support::{
    assert_says, at, await_held, commit_at, hold, partition_status, position, range, relayed_member,
};

pub(crate) fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(assignment_needs_no_group_but_committing_does),
        Scenario::in_group(a_commit_covers_everything_one_partition_or_one_record),
        Scenario::in_group(explicit_offsets_and_metadata_round_trip_without_moving_the_position),
        Scenario::in_group(auto_commit_leaves_an_explicit_commit_alone_until_newer_work),
        Scenario::in_group(each_partition_of_a_commit_has_its_own_result),
        Scenario::in_group(a_commit_that_times_out_may_still_be_stored),
        Scenario::in_group(a_detached_commit_that_fails_surfaces_from_poll),
        Scenario::in_group(background_commits_finish_before_a_later_commit_or_close),
        // Only klamm-std has a blocking wait, and knows its own threads.
        Scenario::in_group(waiting_inside_a_callback_fails_at_once).one_driver(),
        Scenario::in_group(a_commit_whose_reply_is_lost_never_overwrites_a_newer_one),
        Scenario::in_group(a_commit_that_a_rebalance_overtook_says_so_and_stores_nothing),
        Scenario::in_group(auto_commit_runs_on_rebalance_unsubscribe_and_close),
        Scenario::in_group(without_auto_commit_nothing_is_committed_unasked),
        Scenario::in_group(closing_with_no_coordinator_fails_each_commit_once_and_promptly),
        Scenario::new(a_start_waits_for_offsets_that_a_transaction_is_committing),
    ]
}

/// A member without auto commit that has acknowledged all ten records of each partition.
fn after_reading(world: &World, partitions: i32) -> (String, Consumer) {
    let topic = world.topic_with(partitions, 10);
    let mut consumer = world.consumer().manual_commit().subscribe([&topic]);
    consumer.read(10 * partitions as usize);
    (topic, consumer)
}

fn numbers(committed: Committed) -> Vec<i64> {
    committed.values().map(|it| it.offset().get()).collect()
}

fn too_much_metadata() -> Checkpoint {
    Checkpoint::new(Position::before(7), "x".repeat(5000))
}

fn assignment_needs_no_group_but_committing_does(world: &World) {
    let topic = world.topic_with(1, 10);
    let mut reader = world.reader().assign(&topic, [0]);
    let mut consumer = world.consumer().assign(&topic, [0]);

    assert_says(
        &reader.next_records().commit().wait().unwrap_err(),
        &["group.id"],
    );
    assert_says(
        &reader.committed([(&topic, 0)]).wait().unwrap_err(),
        &["group.id"],
    );
    consumer.next_records().commit().wait().unwrap();

    assert_eq!(world.committed(&topic), [Some(10)]);
}

fn a_commit_covers_everything_one_partition_or_one_record(world: &World) {
    let (topic, mut consumer) = after_reading(world, 3);
    let all = || (0..3).map(|partition| at(&topic, partition));
    assert_eq!(consumer.committed(all()).wait().unwrap(), BTreeMap::new());

    let stored = consumer.commit_partitions([(&topic, 1)]).wait().unwrap();
    assert_eq!(numbers(stored), [10]);
    assert_eq!(world.committed(&topic), [None, Some(10), None]);

    world.produce(&topic, numbered(2, 10..15));
    let records = consumer.next_records();
    records
        .commit_through(&records.iter().nth(1).unwrap())
        .wait()
        .unwrap();
    assert_eq!(world.committed(&topic), [None, Some(10), Some(12)]);

    records.ack();
    assert_eq!(
        numbers(consumer.commit_acknowledged().wait().unwrap()),
        [10, 15]
    );
    assert_eq!(world.committed(&topic), [Some(10), Some(10), Some(15)]);
    assert_eq!(
        world.commits(world.group(), &topic)[&2].leader_epoch,
        Some(0)
    );
}

fn explicit_offsets_and_metadata_round_trip_without_moving_the_position(world: &World) {
    let (topic, consumer) = after_reading(world, 2);
    let checkpoint = Checkpoint::new(Position::before(3), "Zeile 3 ✓");

    consumer
        .commit_offsets([((&topic, 0), checkpoint.clone())])
        .wait()
        .unwrap();

    let found = consumer
        .committed([(&topic, 0), (&topic, 1)])
        .wait()
        .unwrap();
    assert_eq!(found, [(at(&topic, 0), checkpoint)].into());
    let stored = &world.commits(world.group(), &topic)[&0];
    assert_eq!((stored.offset, stored.metadata.as_str()), (3, "Zeile 3 ✓"));
    assert_eq!(position(&consumer, &topic, 0), 10);
}

fn auto_commit_leaves_an_explicit_commit_alone_until_newer_work(world: &World) {
    let topic = world.topic_with(1, 10);
    let setup = world.consumer().set("auto.commit.interval.ms", 10);
    let mut consumer = setup.subscribe([&topic]);
    consumer.read(10);

    commit_at(&consumer, &topic, 3).wait().unwrap();
    consumer.idle_for(ms(300));
    assert_eq!(world.committed(&topic), [Some(3)]);

    world.produce(&topic, numbered(0, 10..12));
    consumer.read(2);
    wait_until("the timer commits", || {
        world.committed(&topic) == [Some(12)]
    });
}

fn each_partition_of_a_commit_has_its_own_result(world: &World) {
    let (topic, consumer) = after_reading(world, 3);
    // A broker would close the connection on this.
    let beyond_the_protocol = Checkpoint::new(Position::before(7), "x".repeat(40_000));
    let commit = [
        ((&topic, 0), Position::before(4).into()),
        ((&topic, 1), too_much_metadata()),
        ((&topic, 2), beyond_the_protocol),
    ];

    let Err(Error::Commit(failure)) = consumer.commit_offsets(commit).wait() else {
        panic!("the commit did not fail by partition");
    };

    let results = failure.results();
    assert_eq!(results[&at(&topic, 0)], Ok(Position::before(4)));
    let unsent = results[&at(&topic, 2)].as_ref().unwrap_err();
    assert_says(unsent, &["OFFSET_METADATA_TOO_LARGE"]);
    let error = results[&at(&topic, 1)].as_ref().unwrap_err();
    assert_says(error, &["OFFSET_METADATA_TOO_LARGE"]);
    assert!(!error.is_retriable() && !error.is_fatal());
    assert_eq!(
        partition_status(&consumer, &topic, 1).last_error.as_ref(),
        Some(error)
    );
    assert_eq!(world.committed(&topic), [Some(4), None, None]);
}

fn a_commit_that_times_out_may_still_be_stored(world: &World) {
    let (topic, relay, mut consumer) = relayed_member(world, 10);
    relay.on_request(api::OFFSET_COMMIT, |_| Action::Hold);

    let late = consumer.next_records().commit().timeout(ms(200)).wait();
    assert_matches!(late, Err(Error::Timeout { .. }));
    await_held(&relay);
    assert_eq!(world.committed(&topic), [None]);
    relay.heal();

    wait_until("it is stored", || world.committed(&topic) == [Some(10)]);
}

fn a_detached_commit_that_fails_surfaces_from_poll(world: &World) {
    let (topic, mut consumer) = after_reading(world, 1);

    consumer.commit_acknowledged().detach();
    consumer
        .commit_offsets([((&topic, 0), too_much_metadata())])
        .detach();

    assert_says(
        &consumer.next_error(),
        &[&format!("{topic}-0"), "OFFSET_METADATA_TOO_LARGE"],
    );
    assert_eq!(world.committed(&topic), [Some(10)]);
}

fn background_commits_finish_before_a_later_commit_or_close(world: &World) {
    let (topic, consumer) = after_reading(world, 1);
    let (sender, results) = mpsc::channel();
    let in_background = |offset| {
        let sender = sender.clone();
        commit_at(&consumer, &topic, offset).then(move |it| {
            thread::sleep(ms(20));
            sender.send(it.map(numbers)).unwrap();
        });
    };

    (1..4).for_each(in_background);
    commit_at(&consumer, &topic, 4).wait().unwrap();
    assert_eq!(consumer.status().counters.commits, 4);
    assert_eq!(world.committed(&topic), [Some(4)]);
    (5..8).for_each(in_background);
    consumer.close().unwrap();

    assert_eq!(world.committed(&topic), [Some(7)]);
    // A program may exit as soon as close returns, so the callbacks must have run by then.
    let called: Vec<_> = results.try_iter().flat_map(Result::unwrap).collect();
    assert_eq!(called, [1, 2, 3, 5, 6, 7]);
}

fn waiting_inside_a_callback_fails_at_once(world: &World) {
    let (topic, consumer) = after_reading(world, 1);
    let (sender, results) = mpsc::channel();
    let (handle, name) = (ConsumerHandle::clone(&consumer), topic.clone());

    consumer.commit_acknowledged().then(move |_| {
        sender.send(commit_at(&handle, &name, 3).wait()).unwrap();
    });

    assert_says(
        &results.recv_timeout(PATIENCE).unwrap().unwrap_err(),
        &["callback", "then()"],
    );
    wait_until("that commit goes on detached", || {
        world.committed(&topic) == [Some(3)]
    });
}

fn a_commit_whose_reply_is_lost_never_overwrites_a_newer_one(world: &World) {
    let (topic, relay, mut consumer) = relayed_member(world, 10);
    consumer.read(10);
    hold(&relay, api::OFFSET_COMMIT);
    let older = commit_at(&consumer, &topic, 4);
    await_held(&relay);

    let newer = commit_at(&consumer, &topic, 8);
    relay.cut();
    relay.heal();

    newer.wait().unwrap();
    older.wait().unwrap();
    consumer.close().unwrap();
    assert_eq!(world.committed(&topic), [Some(8)]);
}

fn a_commit_that_a_rebalance_overtook_says_so_and_stores_nothing(world: &World) {
    let (topic, other) = (world.topic_with(1, 10), world.topic(1));
    let setup = world
        .consumer()
        .manual_commit()
        .set("handover.grace.ms", 100);
    let mut consumer = setup.subscribe([&topic]);
    let slow = consumer.next_records();

    // The partition goes to another member, which gets further, and comes back.
    consumer.subscribe([&other]).unwrap();
    consumer.idle_until("it is taken away", |it| {
        it.assignment() == [at(&other, 0)].into()
    });
    let member = klamm_scenarios::Member::start(consumer, ms(0));
    world.produce(&topic, numbered(0, 10..15));
    let mut successor = world.consumer().subscribe([&topic]);
    successor.read(15);
    successor.close().unwrap();
    member.subscribe([&topic]).unwrap();
    wait_until("it is back", || {
        member.assignment() == [at(&topic, 0)].into()
    });
    let error = slow.commit().wait().unwrap_err();

    assert!(error.is_rebalanced() && !error.is_fatal(), "{error}");
    assert_says(&error, &[&format!("{topic}-0"), "keep polling"]);
    assert_eq!(world.committed(&topic), [Some(15)]);
    assert_eq!(member.errors(), []);
}

/// Java does not commit on unsubscribe, since it cannot know what is finished. Klamm knows.
fn auto_commit_runs_on_rebalance_unsubscribe_and_close(world: &World) {
    let (topic, other) = (world.topic_with(1, 3), world.topic_with(1, 1));
    let setup = world.consumer().set("auto.commit.interval.ms", 3_600_000);
    let mut consumer = setup.subscribe([&topic]);
    consumer.read(3);
    assert_eq!(world.committed(&topic), [None]);

    consumer.subscribe([&other]).unwrap();
    consumer.read(1);
    assert_eq!(world.committed(&topic), [Some(3)]);

    consumer.unsubscribe().unwrap();
    wait_until("it has left", || {
        world.describe_group(world.group()).members.is_empty()
    });
    assert_eq!(world.committed(&other), [Some(1)]);

    world.produce(&topic, numbered(0, 3..5));
    consumer.subscribe([&topic]).unwrap();
    assert_eq!(offsets(&consumer.read(2), 0), range(3..5));
    consumer.close().unwrap();
    assert_eq!(world.committed(&topic), [Some(5)]);
}

fn without_auto_commit_nothing_is_committed_unasked(world: &World) {
    let (topic, mut consumer) = after_reading(world, 1);
    let other = world.topic_with(1, 1);

    consumer.subscribe([&other]).unwrap();
    consumer.read(1);
    consumer.unsubscribe().unwrap();
    consumer.close().unwrap();

    assert_eq!(
        [world.committed(&topic), world.committed(&other)],
        [[None], [None]]
    );
}

fn closing_with_no_coordinator_fails_each_commit_once_and_promptly(world: &World) {
    let (topic, relay, mut consumer) = relayed_member(world, 10);
    consumer.read(10);
    relay.cut_all();
    let (sender, results) = mpsc::channel();
    for offset in 1..4 {
        let sender = sender.clone();
        commit_at(&consumer, &topic, offset).then(move |it| sender.send(it.is_ok()).unwrap());
    }
    drop(sender);

    let began = Instant::now();
    consumer
        .close_with(CloseOptions::default().timeout(PATIENCE))
        .unwrap_err();

    assert!(began.elapsed() < PATIENCE / 4, "{:?}", began.elapsed());
    assert_eq!(results.iter().collect::<Vec<_>>(), [false; 3]);
    assert_eq!(world.committed(&topic), [None]);
}

fn a_start_waits_for_offsets_that_a_transaction_is_committing(world: &World) {
    let (topic, relay) = (world.topic_with(1, 10), world.relay());
    let (group, partition) = (world.group(), at(&topic, 0));
    commit_at(&world.consumer().open(), &topic, 2)
        .wait()
        .unwrap();
    let finish: Box<dyn FnOnce()> = match world.kind() {
        Kind::Kafka(kafka) => {
            let producer = kafka.producer().transactional().open();
            producer.begin();
            producer.send_offsets(group, &[Commit::new(&topic, 0, 6)]);
            Box::new(move || producer.commit())
        }
        Kind::Sim(server) => {
            commit_at(&world.consumer().open(), &topic, 6)
                .wait()
                .unwrap();
            server.cluster().set_offset_pending(group, &partition, true);
            Box::new(|| {
                server
                    .cluster()
                    .set_offset_pending(group, &partition, false)
            })
        }
    };

    let mut consumer = world.consumer().via(&relay).assign(&topic, [0]);
    consumer.idle_until("it has asked thrice", |_| {
        relay.requests(api::OFFSET_FETCH) >= 3
    });
    finish();

    assert_eq!(offsets(&consumer.catch_up(1), 0), range(6..10));
}
