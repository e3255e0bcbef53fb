//! Work that is not acknowledged is never committed, and comes again.

use std::assert_matches;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;
use std::time::Instant;

use klamm_core::{Error, OwnedRecord, Position, Records, Waiting};
use klamm_scenarios::{Consumer, Scenario, Seen, Wait, World, ms, numbered, offsets, wait_until};

use crate::support::{partition_status, range};

pub(crate) fn all() -> Vec<Scenario> {
    vec![
        Scenario::in_group(a_break_commits_none_of_its_delivery),
        Scenario::in_group(an_error_commits_only_what_came_before_it),
        Scenario::in_group(a_panic_commits_only_what_came_before_it),
        Scenario::in_group(a_panic_that_drops_the_consumer_commits_no_unfinished_record),
        Scenario::new(the_timer_has_committed_nothing_unfinished_when_a_member_is_killed),
        Scenario::in_group(a_dropped_delivery_is_named_once_and_comes_again),
        Scenario::in_group(what_is_retried_comes_before_newer_records_after_a_backoff),
        Scenario::in_group(process_resumes_at_the_record_that_failed),
        Scenario::in_group(a_commit_stops_at_the_first_unfinished_owned_record),
        Scenario::in_group(too_much_unfinished_work_holds_one_partition_and_keeps_the_member),
        Scenario::new(a_reader_without_a_group_needs_no_acknowledgements),
    ]
}

/// With auto commit running often, finishes offsets 0 to 9 and gives the delivery of 10 to 19.
fn second_delivery(world: &World) -> (String, Consumer, Records) {
    let topic = world.topic_with(1, 10);
    let setup = world.consumer().set("auto.commit.interval.ms", 10);
    let mut consumer = setup.subscribe([&topic]);
    consumer.read(10);
    world.produce(&topic, numbered(0, 10..20));
    let records = consumer.next_records();
    assert_eq!(records.len(), 10);
    (topic, consumer, records)
}

/// Neither the timer nor closing commits past `offset`, and the next member starts there.
#[track_caller]
fn assert_stops_at(world: &World, topic: &str, consumer: Consumer, offset: i64) {
    wait_until("the timer commits", || {
        world.committed(topic)[0] >= Some(offset)
    });
    consumer.close().unwrap();
    assert_successor_starts_at(world, topic, offset);
}

#[track_caller]
fn assert_successor_starts_at(world: &World, topic: &str, offset: i64) {
    assert_eq!(world.committed(topic), [Some(offset)]);
    let seen = world.consumer().subscribe([topic]).catch_up(1);
    assert_eq!(offsets(&seen, 0), range(offset..20));
}

fn a_break_commits_none_of_its_delivery(world: &World) {
    let (topic, consumer, records) = second_delivery(world);

    for record in &records {
        if record.offset().get() == 14 {
            break;
        }
    }
    drop(records);

    assert_stops_at(world, &topic, consumer, 10);
}

fn an_error_commits_only_what_came_before_it(world: &World) {
    let (topic, consumer, records) = second_delivery(world);

    let outcome = records.process(|record| match record.offset().get() {
        14 => Err("the database is down"),
        _ => Ok(()),
    });

    assert_eq!(outcome, Err("the database is down"));
    assert_stops_at(world, &topic, consumer, 14);
}

/// Unwinds as a panic does, without its message in the test's output.
fn panic_at_14(record: klamm_core::Record<'_>) -> Result<(), ()> {
    if record.offset().get() == 14 {
        resume_unwind(Box::new("a bug in the handler"));
    }
    Ok(())
}

fn a_panic_commits_only_what_came_before_it(world: &World) {
    let (topic, consumer, records) = second_delivery(world);

    catch_unwind(AssertUnwindSafe(|| records.process(panic_at_14))).unwrap_err();

    assert_stops_at(world, &topic, consumer, 14);
}

fn a_panic_that_drops_the_consumer_commits_no_unfinished_record(world: &World) {
    let (topic, consumer, records) = second_delivery(world);

    let application = thread::spawn(move || {
        let _consumer = consumer;
        records.iter().try_for_each(panic_at_14).unwrap();
        records.ack();
    });
    application.join().unwrap_err();

    wait_until("it has left", || {
        world.describe_group(world.group()).members.is_empty()
    });
    assert_successor_starts_at(world, &topic, 10);
}

/// The timer fires a hundred times in each delivery of ten records.
fn the_timer_has_committed_nothing_unfinished_when_a_member_is_killed(world: &World) {
    let topic = world.topic_with(1, 1000);
    let setup = world.consumer().set("auto.commit.interval.ms", 10);
    let setup = setup.set("max.poll.records", 10).pace(ms(100));
    let mut member = setup.spawn_process(&[&topic]);

    wait_until("it is in its second delivery", || {
        member.places().len() >= 13
    });
    member.kill();

    let committed = world.committed(&topic)[0].unwrap();
    assert!(
        (10..=member.places().len() as i64).contains(&committed),
        "{committed}"
    );
}

fn a_dropped_delivery_is_named_once_and_comes_again(world: &World) {
    let (topic, mut consumer, records) = second_delivery(world);

    records.ack_through(&records.iter().nth(2).unwrap());
    drop(records);

    let error = consumer.next_error();
    assert_matches!(error, Error::Unacknowledged { .. });
    assert!(
        error
            .to_string()
            .contains(&format!("{topic}-0 from offset 13"))
    );
    assert_eq!(offsets(&consumer.read(7), 0), range(13..20));
}

fn what_is_retried_comes_before_newer_records_after_a_backoff(world: &World) {
    let (topic, mut consumer, mut records) = second_delivery(world);
    world.produce(&topic, numbered(0, 20..25));

    let began = Instant::now();
    for _ in 0..3 {
        records.retry();
        records = consumer.next_records();
        assert_eq!(offsets(&Seen::all(&records), 0)[..10], range(10..20));
    }

    // 100, 200 and 400 ms, less the jitter.
    assert!(began.elapsed() >= ms(350), "{:?}", began.elapsed());
    assert!(world.committed(&topic)[0] <= Some(10));
}

fn process_resumes_at_the_record_that_failed(world: &World) {
    let topic = world.topic_with(2, 10);
    let mut consumer = world.consumer().subscribe([&topic]);

    let (mut done, mut failures) = (Vec::new(), 0);
    while done.len() < 20 {
        let outcome = consumer.next_records().process(|record| {
            if (record.partition(), record.offset().get()) == (0, 4) && failures < 2 {
                return Err(());
            }
            done.push(Seen::from(record));
            Ok(())
        });
        failures += usize::from(outcome.is_err());
    }
    consumer.close().unwrap();

    assert_eq!(failures, 2);
    assert_eq!(
        [offsets(&done, 0), offsets(&done, 1)],
        [range(0..10), range(0..10)]
    );
    assert_eq!(world.committed(&topic), [Some(10); 2]);
}

fn a_commit_stops_at_the_first_unfinished_owned_record(world: &World) {
    let topic = world.topic_with(1, 10);
    let mut consumer = world.consumer().manual_commit().subscribe([&topic]);
    let mut owned = consumer.next_records().into_owned();
    assert_eq!(owned.len(), 10);
    let (seventh, third) = (owned.remove(7), owned.remove(3));

    thread::scope(|scope| {
        for record in owned.into_iter().rev() {
            scope.spawn(|| record.ack());
        }
    });
    consumer.commit_acknowledged().wait().unwrap();
    assert_eq!(world.committed(&topic), [Some(3)]);

    seventh.retry();
    third.commit().wait().unwrap();
    assert_eq!(world.committed(&topic), [Some(7)]);

    let again = consumer.next_records();
    assert_eq!(offsets(&Seen::all(&again), 0), [7]);
    again.commit().wait().unwrap();
    assert_eq!(world.committed(&topic), [Some(10)]);
}

fn too_much_unfinished_work_holds_one_partition_and_keeps_the_member(world: &World) {
    let topic = world.topic(2);
    world.produce_numbered(&topic, 0..1, 0..100);
    let setup = world.consumer().set("max.unacknowledged.records", 20);
    let mut consumer = setup.set("max.poll.interval.ms", 3000).subscribe([&topic]);

    let mut held = consumer.next_records().into_owned();
    assert_eq!(held.len(), 20);
    consumer.idle_for(ms(3500));
    let status = partition_status(&consumer, &topic, 0);
    assert_eq!(
        (status.waiting, status.unacknowledged_records),
        (Waiting::Acknowledgements, 20)
    );
    assert_eq!(
        status.acknowledged.map(Position::offset),
        Some(Position::before(0).offset())
    );
    world.produce_numbered(&topic, 1..2, 0..5);
    assert_eq!(offsets(&consumer.read(5), 1), range(0..5));

    held.reverse();
    held.into_iter().for_each(OwnedRecord::ack);
    assert_eq!(offsets(&consumer.read(80), 0), range(20..100));
    assert_eq!(consumer.status().counters.losses, 0);
}

fn a_reader_without_a_group_needs_no_acknowledgements(world: &World) {
    let topic = world.topic_with(1, 10);
    let mut reader = world
        .reader()
        .set("max.poll.records", 5)
        .assign(&topic, [0]);

    drop(reader.next_records());

    assert_eq!(offsets(&reader.read(5), 0), range(5..10));
}
