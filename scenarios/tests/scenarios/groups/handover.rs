//! Guards, and how long the group waits for the application.

use std::assert_matches;
use std::thread;
use std::time::Instant;

use klamm_core::{Error, Event, Position, Records, Seek, Waiting};
use klamm_scenarios::GroupProtocol::Classic;
use klamm_scenarios::{Member, Scenario, Setup, Wait, World, ms, offsets, places, wait_until};
use klamm_testkit::proxy::{Action, api};

use super::support::{
    await_shares, incremental, next_assigned, next_lost, next_revoking, partitions, without_timer,
};
use super::team::Team;

pub(super) fn all() -> Vec<Scenario> {
    vec![
        Scenario::in_group(new_partitions_can_be_inspected_sought_and_paused_first),
        Scenario::in_group(nothing_is_delivered_while_an_assignment_is_held),
        Scenario::in_group(seeking_through_an_assignment_that_has_ended_is_harmless),
        Scenario::in_group(a_commit_under_the_guard_is_where_the_next_owner_starts),
        Scenario::in_group(guards_may_outlast_the_session).session(ms(4000)),
        Scenario::in_group(a_handover_waits_for_deliveries_that_are_out),
        Scenario::in_group(a_handover_waits_for_its_commit_and_delivers_no_more),
        Scenario::in_group(work_that_outlasts_the_grace_is_repeated_and_never_committed),
        Scenario::in_group(a_guard_that_is_never_dropped_delays_the_group_for_a_while_only),
        Scenario::in_group(a_member_that_stalls_in_a_handover_is_put_out_and_recovers),
        Scenario::in_group(eager_members_come_and_go_without_waiting_for_each_other).only(Classic),
        Scenario::in_group(incremental_members_come_and_go_without_waiting_for_each_other),
    ]
}

fn new_partitions_can_be_inspected_sought_and_paused_first(world: &World) {
    let topic = world.topic_with(3, 5);
    let mut consumer = world.consumer().subscribe([&topic]);

    let assigned = next_assigned(&mut consumer);
    assert_eq!(*assigned.partitions(), partitions(&topic, 0..3));
    let start = consumer.position((&topic, 0)).wait().unwrap();
    assert_eq!(start.offset().get(), 0);
    assigned.seek((&topic, 1), Position::before(3)).unwrap();
    consumer.pause([(&topic, 2)]).unwrap();
    drop(assigned);

    let seen = consumer.catch_up(2);
    assert_eq!(offsets(&seen, 0), [0, 1, 2, 3, 4]);
    assert_eq!(offsets(&seen, 1), [3, 4]);
    assert_eq!(seen.len(), 7);
}

fn nothing_is_delivered_while_an_assignment_is_held(world: &World) {
    let topic = world.topic_with(1, 5);
    let mut consumer = world.consumer().subscribe([&topic]);

    let assigned = next_assigned(&mut consumer);
    consumer.idle_until("records are ready", |it| {
        (it.status().partitions.values()).all(|partition| partition.waiting == Waiting::Poll)
    });
    consumer.idle_for(ms(200));
    drop(assigned);

    assert_eq!(offsets(&consumer.read(5), 0), [0, 1, 2, 3, 4]);
}

fn seeking_through_an_assignment_that_has_ended_is_harmless(world: &World) {
    let topic = world.topic(1);
    let mut consumer = world.consumer().subscribe([&topic]);
    let assigned = next_assigned(&mut consumer);

    consumer.unsubscribe().unwrap();

    assert_eq!(assigned.seek((&topic, 0), Seek::End), Ok(()));
    let never_ours = assigned.seek((&topic, 1), Seek::End);
    assert_matches!(never_ours, Err(Error::NotAssigned { .. }));
}

fn a_commit_under_the_guard_is_where_the_next_owner_starts(world: &World) {
    let topic = world.topic_with(2, 5);
    let mut first = incremental(world).manual_commit().subscribe([&topic]);
    first.read(10);
    let second = incremental(world).manual_commit().spawn([&topic]);

    let revoking = next_revoking(&mut first);
    let moving = revoking.partitions().first().unwrap().clone();
    first.commit_partitions([&moving]).wait().unwrap();
    drop(revoking);
    let _first = Member::start(first, ms(0));

    world.produce_numbered(&topic, 0..2, 5..6);
    wait_until("the second reads", || !second.records().is_empty());
    assert_eq!(places(&second.records()), [(moving, 5)]);
}

fn guards_may_outlast_the_session(world: &World) {
    let topic = world.topic(2);
    let mut first = incremental(world).subscribe([&topic]);
    let assigned = next_assigned(&mut first);
    let second = incremental(world).spawn([&topic]);
    let revoking = next_revoking(&mut first);

    thread::sleep(ms(5000));
    assert_eq!(first.assignment(), partitions(&topic, 0..2));
    assert_eq!(second.assignment().len(), 0);
    let moving = revoking.partitions().clone();
    drop((assigned, revoking));

    first.idle_until("it has moved", |_| second.assignment() == moving);
    assert_eq!(first.status().counters.losses, 0);
}

fn a_handover_waits_for_deliveries_that_are_out(world: &World) {
    let topic = world.topic_with(2, 1);
    let setup = without_timer(incremental(world)).set("max.poll.records", 1);
    let mut first = setup.set("handover.grace.ms", 600_000).subscribe([&topic]);
    let out = [first.next_records(), first.next_records()];
    let second = incremental(world).spawn([&topic]);

    let moving = next_revoking(&mut first).partitions().clone();
    first.idle_for(ms(500));
    assert_eq!(second.assignment().len(), 0);
    let moving = moving.first().unwrap();
    assert_eq!(first.status().partitions[moving].waiting, Waiting::Handover);
    out.into_iter().for_each(|records| records.ack());

    first.idle_until("it has moved", |_| second.assignment().len() == 1);
    world.produce_numbered(&topic, 0..2, 1..2);
    wait_until("the second reads", || !second.records().is_empty());
    assert_eq!(places(&second.records()), [(moving.clone(), 1)]);
}

fn a_handover_waits_for_its_commit_and_delivers_no_more(world: &World) {
    let (topic, relay) = (world.topic_with(2, 20), world.relay());
    let setup = without_timer(incremental(world)).set("max.poll.records", 1);
    let mut first = setup.via(&relay).subscribe([&topic]);
    let mut seen = first.read(6);
    relay.on_request(api::OFFSET_COMMIT, |_| Action::Hold);

    let second = incremental(world).spawn([&topic]);
    wait_until("one partition is on its way", || {
        (first.status().partitions.values()).any(|it| it.waiting == Waiting::Handover)
    });
    let moving = next_revoking(&mut first).partitions().clone();
    let moving = moving.first().unwrap().partition;
    let rest = first.catch_up(1);
    assert_eq!(offsets(&rest, moving), [0; 0]);
    wait_until("the commit is held", || relay.held() == 1);
    first.idle_for(ms(500));
    assert_eq!(second.assignment().len(), 0);
    relay.heal();

    first.idle_until("the second has read to the end", |_| {
        second.records().last().is_some_and(|it| it.offset == 19)
    });
    seen.extend(second.records());
    assert_eq!(offsets(&seen, moving), Vec::from_iter(0..20));
}

fn work_that_outlasts_the_grace_is_repeated_and_never_committed(world: &World) {
    let topic = world.topic_with(2, 1);
    let setup = incremental(world).set("max.poll.records", 1);
    let mut first = setup.set("handover.grace.ms", 200).subscribe([&topic]);
    let out = [first.next_records(), first.next_records()];

    // The partition goes to a second member, which gets further with it, and comes back.
    let mut second = incremental(world).spawn([&topic]);
    let moving = next_revoking(&mut first).partitions().clone();
    let moving = moving.first().unwrap().clone();
    world.produce_numbered(&topic, moving.partition..moving.partition + 1, 1..3);
    first.idle_until("the second has read it", |_| second.records().len() == 3);
    assert_eq!(offsets(&second.records(), moving.partition), [0, 1, 2]);
    second.close().unwrap();
    first.idle_until("it is back", |it| it.assignment().len() == 2);

    let is_late = |records: &Records| records.iter().all(|it| *it.topic_partition() == moving);
    let late = out.into_iter().find(is_late).unwrap();
    let error = late.commit().wait().unwrap_err();
    assert!(error.is_rebalanced() && !error.is_fatal(), "{error}");
    first.close().unwrap();
    assert_eq!(world.committed(&topic)[moving.partition as usize], Some(3));
}

fn a_guard_that_is_never_dropped_delays_the_group_for_a_while_only(world: &World) {
    let topic = world.topic(2);
    let setup = incremental(world).set("max.poll.interval.ms", 8000);
    let mut first = setup.set("handover.grace.ms", 0).subscribe([&topic]);
    next_assigned(&mut first);

    let began = Instant::now();
    let second = incremental(world).spawn([&topic]);
    let revoking = next_revoking(&mut first);
    first.idle_until("it has moved", |_| {
        second.assignment() == *revoking.partitions()
    });

    assert!(began.elapsed() >= ms(6400), "{:?}", began.elapsed());
    assert_eq!(first.assignment().len(), 1);
    assert_eq!(first.status().counters.losses, 0);
}

fn a_member_that_stalls_in_a_handover_is_put_out_and_recovers(world: &World) {
    let topic = world.topic(2);
    let setup = incremental(world).set("max.poll.interval.ms", 3000);
    let mut first = setup.subscribe([&topic]);
    next_assigned(&mut first);
    let second = incremental(world).spawn([&topic]);

    let revoking = next_revoking(&mut first);
    await_shares(&[&second], &[2]);
    let kept = &partitions(&topic, 0..2) - revoking.partitions();
    drop(revoking);

    assert!(next_lost(&mut first).is_superset(&kept));
    let back = first.next_event("its return", |event| match event {
        Event::Assigned(guard) => guard.partitions().first().cloned(),
        _ => None,
    });
    world.produce_numbered(&topic, 0..2, 0..1);
    assert_eq!(places(&first.read(1)), [(back, 0)]);
}

/// Each change comes while the group is still busy with the last.
fn churn(world: &World, setup: &Setup) {
    let mut team = Team::new(world);
    team.under_traffic(|team| {
        (0..3).for_each(|_| team.add(setup));
        for pause in [0, 20, 50, 100, 110, 130, 200, 250] {
            team.add(setup);
            thread::sleep(ms(pause));
            team.close_oldest();
        }
        team.settle();
        team.progress();
    });
    team.finish(Vec::new());
}

fn eager_members_come_and_go_without_waiting_for_each_other(world: &World) {
    churn(world, &world.consumer());
}

fn incremental_members_come_and_go_without_waiting_for_each_other(world: &World) {
    churn(world, &incremental(world));
}
