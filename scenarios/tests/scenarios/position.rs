//! Assigning, seeking, pausing and asking.

use std::assert_matches;

use klamm_core::{Error, Event, MemberState, Position, Seek, Waiting};
use klamm_scenarios::{Scenario, Seen, Wait, World, ms, numbered, offsets, unique, wait_until};
use klamm_testkit::Record;
use klamm_testkit::proxy::api;

use crate::support::{assert_says, at, await_held, hold, partition_status, position, range};

pub(crate) fn all() -> Vec<Scenario> {
    vec![
        Scenario::in_group(a_seek_goes_to_the_start_the_middle_a_time_or_the_end),
        Scenario::in_group(a_partition_that_is_not_assigned_cannot_be_sought_or_paused),
        Scenario::in_group(a_seek_under_the_assigned_guard_comes_before_any_record),
        Scenario::in_group(assignment_starts_from_the_commit_unless_a_seek_overrides_it),
        Scenario::new(reassigning_keeps_the_positions_of_partitions_that_stay),
        Scenario::new(a_seek_discards_its_partitions_records_in_flight_and_no_others),
        Scenario::new(a_late_lookup_does_not_undo_a_newer_seek),
        Scenario::new(records_in_flight_wait_for_a_paused_partition_and_give_way_to_a_seek),
        Scenario::in_group(pause_stops_delivery_and_resume_goes_on_exactly),
        Scenario::in_group(subscribing_to_another_topic_clears_a_pause),
        Scenario::in_group(lookups_give_the_start_the_end_and_times),
        Scenario::in_group(a_position_lookup_obeys_its_timeout_and_ends_at_close),
        Scenario::new(lag_needs_no_request),
        Scenario::in_group(the_status_follows_a_partition_from_poll_to_commit),
    ]
}

/// Ten records, where the one at offset `n` has the time `1000 * (n + 1)`.
fn timed_topic(world: &World, partitions: i32) -> String {
    let topic = world.topic(partitions);
    let record = |n: i64| Record::to(0).timestamp(1000 * (n + 1));
    world.produce(&topic, (0..10).map(record).collect());
    topic
}

fn a_seek_goes_to_the_start_the_middle_a_time_or_the_end(world: &World) {
    let topic = timed_topic(world, 1);
    world.delete_records(&topic, 0, 2);
    let mut consumer = world.consumer().subscribe([&topic]);
    consumer.read(8);

    for (seek, offset) in [
        (Seek::Beginning, 2),
        (Seek::To(Position::before(5)), 5),
        (Seek::Time(6500), 6),
        // On the wire, -1 would mean the end.
        (Seek::Time(-1), 2),
        (Seek::Time(99_000), 10),
        (Seek::End, 10),
    ] {
        consumer.seek((&topic, 0), seek).unwrap();
        assert_eq!(position(&consumer, &topic, 0), offset, "{seek:?}");
        assert_eq!(offsets(&consumer.catch_up(1), 0), range(offset..10));
    }
    assert_eq!(consumer.gaps(), []);
}

fn a_partition_that_is_not_assigned_cannot_be_sought_or_paused(world: &World) {
    let topic = world.topic_with(1, 1);
    let mut consumer = world.consumer().subscribe([&topic]);
    consumer.read(1);
    let other = at(&topic, 1);

    for error in [
        consumer.seek(&other, Seek::End).unwrap_err(),
        consumer.pause([at(&topic, 0), other.clone()]).unwrap_err(),
        consumer.position(&other).wait().unwrap_err(),
    ] {
        assert_matches!(error, Error::NotAssigned { .. });
        assert_eq!(error.partition(), Some(&other));
    }
    assert!(consumer.paused().is_empty());
    assert_says(
        &consumer
            .seek((&topic, 0), Position::before(-1))
            .unwrap_err(),
        &["negative"],
    );
}

fn a_seek_under_the_assigned_guard_comes_before_any_record(world: &World) {
    let topic = timed_topic(world, 1);
    let mut consumer = world.consumer().subscribe([&topic]);

    let guard = consumer.next_event("the assignment", |event| match event {
        Event::Assigned(guard) => Some(guard).filter(|it| !it.partitions().is_empty()),
        other => panic!("{other:?}"),
    });
    consumer.idle_until("records are ready", |it| it.lag((&topic, 0)) == Some(10));
    consumer.seek((&topic, 0), Seek::Time(8000)).unwrap();
    drop(guard);

    assert_eq!(offsets(&consumer.catch_up(1), 0), range(7..10));
}

fn assignment_starts_from_the_commit_unless_a_seek_overrides_it(world: &World) {
    let topic = world.topic_with(3, 10);
    let setup = world.consumer().manual_commit();
    let commits = [0, 1].map(|partition| (at(&topic, partition), Position::before(4)));
    setup.open().commit_offsets(commits).wait().unwrap();

    let mut consumer = setup.assign(&topic, 0..3);
    consumer.seek((&topic, 1), Position::before(8)).unwrap();
    let seen = consumer.catch_up(3);

    let read = [0, 1, 2].map(|partition| offsets(&seen, partition));
    assert_eq!(read, [range(4..10), range(8..10), range(0..10)]);
    assert_eq!(world.describe_group(world.group()).members, []);
}

fn reassigning_keeps_the_positions_of_partitions_that_stay(world: &World) {
    let topic = world.topic_with(3, 5);
    let mut reader = world.reader().assign(&topic, 0..2);
    reader.read(10);

    reader.assign([(&topic, 1), (&topic, 2)]).unwrap();
    world.produce_numbered(&topic, 0..3, 5..6);
    let seen = reader.read(7);

    assert_eq!(
        [offsets(&seen, 1), offsets(&seen, 2)],
        [range(5..6), range(0..6)]
    );
}

fn a_seek_discards_its_partitions_records_in_flight_and_no_others(world: &World) {
    let (topic, relay) = (world.topic_with(2, 10), world.relay());
    let setup = world.reader().via(&relay).set("fetch.max.wait.ms", 20_000);
    let mut reader = setup.assign(&topic, 0..2);
    wait_until("both are buffered", || {
        (0..2).all(|it| reader.lag((&topic, it)) == Some(10))
    });
    hold(&relay, api::FETCH);
    world.produce_numbered(&topic, 0..2, 10..20);
    await_held(&relay);

    reader.seek((&topic, 0), Position::before(15)).unwrap();
    relay.heal();
    let seen = reader.read(25);

    assert_eq!(
        [offsets(&seen, 0), offsets(&seen, 1)],
        [range(15..20), range(0..20)]
    );
}

fn a_late_lookup_does_not_undo_a_newer_seek(world: &World) {
    let topic = world.topic_with(1, 10);
    for api in [api::OFFSET_FETCH, api::LIST_OFFSETS] {
        let relay = world.relay();
        hold(&relay, api);
        let mut consumer = world
            .consumer()
            .manual_commit()
            .via(&relay)
            .assign(&topic, [0]);
        await_held(&relay);

        consumer.seek((&topic, 0), Position::before(6)).unwrap();
        assert_eq!(offsets(&consumer.read(4), 0), range(6..10));
        relay.heal();
        // These follow the late answer on its connection.
        consumer.committed([(&topic, 0)]).wait().unwrap();
        consumer.watermarks([(&topic, 0)]).wait().unwrap();

        assert_eq!(position(&consumer, &topic, 0), 10);
    }
}

fn records_in_flight_wait_for_a_paused_partition_and_give_way_to_a_seek(world: &World) {
    let topic = world.topic_with(1, 10);
    for (seek, next) in [(None, 0), (Some(Position::before(6)), 6)] {
        let relay = world.relay();
        hold(&relay, api::FETCH);
        let mut reader = world.reader().via(&relay).assign(&topic, [0]);
        await_held(&relay);

        seek.inspect(|&to| reader.seek((&topic, 0), to).unwrap());
        reader.pause([(&topic, 0)]).unwrap();
        relay.heal();
        reader.idle_for(ms(300));
        reader.resume([(&topic, 0)]).unwrap();

        assert_eq!(offsets(&reader.catch_up(1), 0), range(next..10));
    }
}

fn pause_stops_delivery_and_resume_goes_on_exactly(world: &World) {
    let topic = world.topic(2);
    world.produce(&topic, numbered(0, 0..10));
    let mut consumer = world
        .consumer()
        .set("max.poll.records", 4)
        .subscribe([&topic]);
    consumer.read(4);

    consumer.pause([(&topic, 0)]).unwrap();
    world.produce_numbered(&topic, 0..2, 10..13);
    assert_eq!(offsets(&consumer.read(3), 1), range(0..3));
    consumer.idle_for(ms(300));
    assert_eq!(consumer.paused(), [at(&topic, 0)].into());
    assert_eq!(
        partition_status(&consumer, &topic, 0).waiting,
        Waiting::Resume
    );
    consumer.resume([(&topic, 0)]).unwrap();
    assert_eq!(offsets(&consumer.read(9), 0), range(4..13));

    consumer.pause([(&topic, 0)]).unwrap();
    consumer.seek((&topic, 0), Position::before(11)).unwrap();
    consumer.idle_for(ms(300));
    consumer.resume([(&topic, 0)]).unwrap();
    assert_eq!(offsets(&consumer.read(2), 0), range(11..13));
}

fn subscribing_to_another_topic_clears_a_pause(world: &World) {
    let [first, second] = [(); 2].map(|()| world.topic_with(1, 3));
    let mut consumer = world.consumer().subscribe([&first]);
    consumer.read(3);
    consumer.pause([(&first, 0)]).unwrap();
    world.produce(&first, numbered(0, 3..5));

    consumer.subscribe([&second]).unwrap();
    consumer.read(3);
    assert!(consumer.paused().is_empty());
    consumer.subscribe([&first]).unwrap();

    assert_eq!(offsets(&consumer.read(2), 0), range(3..5));
}

fn lookups_give_the_start_the_end_and_times(world: &World) {
    let topic = timed_topic(world, 2);
    world.delete_records(&topic, 0, 3);
    let consumer = world.consumer().open();
    let both = [at(&topic, 0), at(&topic, 1)];

    assert_eq!(consumer.partitions(&topic).wait().unwrap(), both);
    let marks = consumer.watermarks(&both).wait().unwrap().into_values();
    let marks = marks.map(|it| (it.start.get()..it.end.get(), it.span()));
    assert_eq!(marks.collect::<Vec<_>>(), [(3..10, 7), (0..0, 0)]);

    let find = |millis| {
        let lookup = consumer.offsets_for_times(both.iter().map(|at| (at, millis)));
        let found = lookup.wait().unwrap().into_values();
        (found.map(|it| (it.position.offset().get(), it.timestamp))).collect::<Vec<_>>()
    };
    assert_eq!([find(-1), find(0)], [[(3, 4000)]; 2]);
    assert_eq!(find(6000), [(5, 6000)]);
    assert_eq!(find(6001), [(6, 7000)]);
    assert_eq!(find(10_001), []);

    let missing = consumer.watermarks([(unique("missing"), 0)]).wait();
    assert_matches!(missing, Err(Error::UnknownTopic { .. }));
    let missing = consumer.watermarks([(&topic, 2)]).wait();
    assert_matches!(missing, Err(Error::UnknownPartition { .. }));
}

fn a_position_lookup_obeys_its_timeout_and_ends_at_close(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    hold(&relay, api::LIST_OFFSETS);
    let mut consumer = world.consumer().via(&relay).subscribe([&topic]);
    consumer.idle_until("the lookup is held", |_| relay.held() > 0);
    let ask = || consumer.position((&topic, 0));

    let late = ask().timeout(ms(200)).wait();
    assert_matches!(late, Err(Error::Timeout { .. }));
    assert_eq!(
        partition_status(&consumer, &topic, 0).waiting,
        Waiting::Position
    );
    drop(ask());
    let waiting = ask();
    consumer.close().unwrap();

    assert_eq!(waiting.wait(), Err(Error::Closed));
}

fn lag_needs_no_request(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    world.produce(&topic, numbered(0, 0..10));
    hold(&relay, api::FETCH);
    let mut reader = world
        .reader()
        .via(&relay)
        .set("max.poll.records", 4)
        .assign(&topic, [0]);
    await_held(&relay);
    assert_eq!(reader.lag((&topic, 0)), None);

    relay.heal();
    let lags =
        [4, 4, 2].map(|count| reader.read(count).len() as u64 + reader.lag((&topic, 0)).unwrap());
    assert_eq!(lags, [10, 6, 2]);
    world.produce(&topic, numbered(0, 10..15));
    wait_until("the lag grows", || reader.lag((&topic, 0)) == Some(5));

    assert_eq!(relay.requests(api::LIST_OFFSETS), 1);
}

fn the_status_follows_a_partition_from_poll_to_commit(world: &World) {
    let topic = world.topic(1);
    world.produce(&topic, numbered(0, 0..10));
    let setup = world.consumer().manual_commit().set("max.poll.records", 4);
    let mut consumer = setup.subscribe([&topic]);
    consumer.next_records().commit().wait().unwrap();
    consumer.next_records().ack();
    let before = partition_status(&consumer, &topic, 0);
    let held = consumer.next_records();
    assert_eq!(offsets(&Seen::all(&held), 0), [8, 9]);

    let status = consumer.status();
    let after = &status.partitions[&at(&topic, 0)];
    let marks = [after.committed, after.acknowledged, after.position];
    assert_eq!(marks.map(|it| it.unwrap().offset().get()), [4, 8, 10]);
    assert_eq!((before.waiting, before.lag), (Waiting::Poll, Some(2)));
    assert_eq!((after.waiting, after.lag), (Waiting::NewRecords, Some(0)));
    assert!(before.buffered_bytes > 0 && after.buffered_bytes == 0);
    assert!(before.since <= after.since && after.since <= status.now);
    assert_eq!(
        (after.unacknowledged_records, &after.last_error),
        (2, &None)
    );
    assert!(after.leader.is_some());
    assert_eq!((status.counters.records, status.counters.commits), (10, 1));
    assert!(status.counters.rebalances >= 1 && status.traffic.bytes_received > 0);

    let group = status.group.unwrap();
    assert_eq!(group.state, MemberState::Stable);
    assert_eq!(
        group.identity.unwrap().member_id,
        world.await_stable(1).members[0].member_id
    );
    assert_eq!(group.coordinator.unwrap().to_string(), world.bootstrap());
}
