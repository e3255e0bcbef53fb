//! When a member counts as gone, and how it comes back.

use klamm_core::MemberState;
use klamm_scenarios::{
    Note, Process, Relay, Scenario, World, assert_each_once, distinct, ms, offsets, places,
    wait_until,
};
use klamm_testkit::proxy::{Action, api};

use super::support::{
    await_shares, changes, heartbeat_api, incremental, next_assigned, next_lost, partitions,
    standing, without_timer,
};

pub(super) fn all() -> Vec<Scenario> {
    vec![
        Scenario::in_group(a_member_that_stops_polling_leaves_and_rejoins_at_its_next_poll),
        Scenario::in_group(waiting_inside_poll_counts_as_alive),
        Scenario::in_group(a_consumer_that_has_not_polled_yet_holds_up_nobody),
        Scenario::in_group(unfinished_work_holds_back_records_but_keeps_the_membership),
        Scenario::in_group(a_member_that_is_cut_off_stops_by_itself_and_returns).session(ms(4000)),
        Scenario::in_group(a_member_that_loses_only_its_coordinator_stops_by_itself_and_returns)
            .session(ms(4000))
            .one_driver(),
        Scenario::in_group(a_member_that_was_frozen_past_its_session_repeats_nothing)
            .session(ms(4000)),
    ]
}

fn a_member_that_stops_polling_leaves_and_rejoins_at_its_next_poll(world: &World) {
    let topic = world.topic_with(1, 5);
    let setup = without_timer(world.consumer()).set("max.poll.records", 1);
    let mut consumer = setup.set("max.poll.interval.ms", 2000).subscribe([&topic]);
    consumer.read(2);
    let slow = consumer.next_records();

    wait_until("it is out", || {
        standing(&consumer).state == MemberState::Outside
    });
    assert_eq!(world.describe_group(world.group()).members, []);
    assert_eq!(world.committed(&topic), [Some(2)]);
    slow.ack();

    assert_eq!(next_lost(&mut consumer), partitions(&topic, [0]));
    next_assigned(&mut consumer);
    assert_eq!(offsets(&consumer.read(3), 0), [2, 3, 4]);
}

fn waiting_inside_poll_counts_as_alive(world: &World) {
    let topic = world.topic(1);
    let setup = world.consumer().set("max.poll.interval.ms", 2000);
    let mut consumer = setup.subscribe([&topic]);
    consumer.catch_up(1);
    let before = consumer.status().counters;

    assert!(consumer.poll(ms(4500)).unwrap().is_empty());

    let after = consumer.status().counters;
    assert_eq!((after.rebalances, after.losses), (before.rebalances, 0));
}

fn a_consumer_that_has_not_polled_yet_holds_up_nobody(world: &World) {
    let topic = world.topic(2);
    let idle = world.consumer().subscribe([&topic]);

    let active = world.consumer().spawn([&topic]);

    await_shares(&[&active], &[2]);
    assert_eq!(standing(&idle).state, MemberState::Outside);
}

fn unfinished_work_holds_back_records_but_keeps_the_membership(world: &World) {
    let topic = world.topic_with(1, 3);
    let mut consumer = (world.consumer().set("max.poll.records", 1))
        .set("max.unacknowledged.records", 1)
        .set("max.poll.interval.ms", 2000)
        .subscribe([&topic]);

    let slow = consumer.next_records();
    consumer.idle_for(ms(3000));
    slow.ack();

    assert_eq!(offsets(&consumer.read(2), 0), [1, 2]);
    assert_eq!(consumer.status().counters.losses, 0);
}

fn a_member_that_is_cut_off_stops_by_itself_and_returns(world: &World) {
    stops_and_returns(world, |relay| relay.silence_all());
}

/// Its fetches go on working, so only its own clock can stop it.
fn a_member_that_loses_only_its_coordinator_stops_by_itself_and_returns(world: &World) {
    stops_and_returns(world, |relay| {
        for api in [heartbeat_api(world), api::JOIN_GROUP, api::OFFSET_COMMIT] {
            relay.on_request(api, |_| Action::Cut);
        }
    });
}

fn stops_and_returns(world: &World, fault: impl FnOnce(&Relay)) {
    let (topic, relay) = (world.topic(2), world.relay());
    // Short, so that connections which were made during the silence are soon given up.
    let setup = incremental(world).set("socket.connection.setup.timeout.ms", 2000);
    let cut_off = setup
        .set("request.timeout.ms", 5000)
        .via(&relay)
        .spawn([&topic]);
    let other = incremental(world).spawn([&topic]);
    let had = await_shares(&[&cut_off, &other], &[1, 1]).remove(0);

    fault(&relay);
    assert_eq!(await_shares(&[&cut_off, &other], &[0, 2])[0].len(), 0);
    assert_eq!(changes(&cut_off).last(), Some(&Note::Lost(had)));
    world.produce_numbered(&topic, 0..2, 0..3);
    wait_until("the other has read all", || other.records().len() == 6);
    relay.heal();

    let back = await_shares(&[&cut_off, &other], &[1, 1]).remove(0);
    world.produce_numbered(&topic, 0..2, 3..4);
    wait_until("it reads again", || !cut_off.records().is_empty());
    let partition = back.first().unwrap().partition;
    assert_eq!(offsets(&cut_off.records(), partition), [3]);
    assert_eq!(cut_off.errors(), []);
}

/// When it wakes, an answer with records that another member has since read is in its socket.
fn a_member_that_was_frozen_past_its_session_repeats_nothing(world: &World) {
    let topic = world.topic(2);
    let setup = incremental(world)
        .manual_commit()
        .set("fetch.max.wait.ms", 20_000);
    let mut sleeper = setup.spawn_process(&[&topic]);
    let other = incremental(world).spawn([&topic]);
    world.await_stable(2);
    await_shares(&[&other], &[1]);
    let handled = |sleeper: &Process| [sleeper.places(), places(&other.records())];
    world.produce_numbered(&topic, 0..2, 0..1);
    wait_until("both have read", || distinct(handled(&sleeper)) == 2);
    let own = sleeper.places()[0].0.partition as usize;
    wait_until("it has committed", || {
        world.committed(&topic)[own] == Some(1)
    });

    sleeper.freeze();
    world.produce_numbered(&topic, 0..2, 1..4);
    await_shares(&[&other], &[2]);
    wait_until("the other has read on", || distinct(handled(&sleeper)) == 8);
    sleeper.thaw();

    await_shares(&[&other], &[1]);
    world.produce_numbered(&topic, 0..2, 4..5);
    wait_until("all is read", || distinct(handled(&sleeper)) == 10);
    sleeper.close();
    assert_each_once(world, &topic, handled(&sleeper));
}
