//! Sharing topics with other members, and committing what is finished.

use klamm_scenarios::{
    Member, Process, Scenario, Wait, World, assert_each_once, distinct, ms, places, wait_until,
};
use klamm_testkit::Port;

pub(crate) fn all() -> Vec<Scenario> {
    vec![
        Scenario::in_group(a_group_reads_everything_again_until_it_commits),
        Scenario::in_group(a_clean_handover_under_auto_commit_repeats_nothing),
        Scenario::in_group(the_sample_loop_loses_nothing_when_a_member_is_killed).session(ms(4000)),
        Scenario::in_group(the_sample_loop_repeats_nothing_as_members_join_and_leave),
        Scenario::in_group(the_sample_loop_runs_through_a_broker_restart)
            .own_broker()
            .session(ms(60_000)),
        Scenario::in_group(the_sample_loop_starts_with_its_first_address_dead),
        Scenario::in_group(the_sample_loop_keeps_its_place_with_a_slow_handler).session(ms(4000)),
    ]
}

fn a_group_reads_everything_again_until_it_commits(world: &World) {
    let topics = [1, 2, 2].map(|partitions| world.topic(partitions));
    world.produce_numbered(&topics[0], 0..1, 0..7);
    for topic in &topics[1..] {
        world.produce_numbered(topic, 0..1, 0..4);
        world.produce_numbered(topic, 1..2, 4..7);
    }
    let start = || world.consumer().manual_commit().subscribe(&topics);

    let mut first = start();
    let seen = first.catch_up(5);
    assert_eq!(distinct([places(&seen)]), 21);
    first.close().unwrap();
    assert_eq!(world.committed(&topics[0]), [None]);

    let mut second = start();
    assert_eq!(distinct([places(&second.read(21))]), 21);
    second.commit_acknowledged().wait().unwrap();
    second.close().unwrap();
    assert_eq!(world.committed(&topics[0]), [Some(7)]);
    assert_eq!(world.committed(&topics[2]), [Some(4), Some(3)]);

    assert_eq!(start().catch_up(5), []);
}

fn a_clean_handover_under_auto_commit_repeats_nothing(world: &World) {
    let topic = world.topic_with(4, 500);
    let setup = world.consumer().set("max.poll.records", 10).pace(ms(2));

    let mut first = setup.spawn([&topic]);
    wait_until("the first reads", || !first.records().is_empty());
    let mut second = setup.spawn([&topic]);
    world.await_stable(2);
    world.produce_numbered(&topic, 0..4, 500..600);
    wait_until("the second reads", || !second.records().is_empty());
    first.close().unwrap();
    let seen = |second: &Member| [places(&first.records()), places(&second.records())];
    wait_until("all is read", || distinct(seen(&second)) == 2400);
    second.close().unwrap();

    assert_each_once(world, &topic, seen(&second));
    assert_eq!(world.committed(&topic), [Some(600); 4]);
    assert_eq!([first.errors(), second.errors()].concat(), []);
}

fn the_sample_loop_loses_nothing_when_a_member_is_killed(world: &World) {
    let topic = world.topic(4);
    let setup = world.consumer().manual_commit();
    let setup = setup.set("max.poll.records", 20).pace(ms(2));
    let mut members = [(); 2].map(|()| setup.spawn_process(&[&topic]));
    world.await_stable(2);

    world.produce_numbered(&topic, 0..4, 0..500);
    wait_until("it is mid-stream", || members[0].places().len() > 30);
    members[0].kill();
    world.produce_numbered(&topic, 0..4, 500..510);
    wait_until("all is read", || {
        distinct(members.iter().map(Process::places)) == 2040
    });
    members[1].close();

    assert_eq!(world.committed(&topic), [Some(510); 4]);
}

fn the_sample_loop_repeats_nothing_as_members_join_and_leave(world: &World) {
    let topic = world.topic_with(6, 300);
    let setup = world.consumer().manual_commit();
    let setup = setup.set("max.poll.records", 20).pace(ms(2));
    let mut members = Vec::new();
    for joined in 1..=3 {
        members.push(setup.spawn_process(&[&topic]));
        world.await_stable(members.len());
        world.produce_numbered(&topic, 0..6, 200 + joined * 100..300 + joined * 100);
        wait_until("it reads", || !members.last().unwrap().places().is_empty());
    }

    members[0].close();
    members[1].close();
    let seen = |members: &[Process]| members.iter().map(Process::places).collect::<Vec<_>>();
    wait_until("all is read", || distinct(seen(&members)) == 3600);
    members[2].close();

    assert_each_once(world, &topic, seen(&members));
    assert_eq!(world.committed(&topic), [Some(600); 6]);
}

fn the_sample_loop_runs_through_a_broker_restart(world: &World) {
    let topic = world.topic_with(2, 1000);
    let setup = world.consumer().manual_commit();
    let setup = setup.set("max.poll.records", 20).pace(ms(2));
    let mut member = setup.spawn_process(&[&topic]);
    wait_until("it is mid-stream", || member.places().len() > 50);

    world.restart_broker(1);
    world.produce_numbered(&topic, 0..2, 1000..1100);
    wait_until("all is read", || distinct([member.places()]) == 2200);
    member.close();

    assert_each_once(world, &topic, [member.places()]);
    assert_eq!(world.committed(&topic), [Some(1100); 2]);
}

fn the_sample_loop_starts_with_its_first_address_dead(world: &World) {
    let topic = world.topic_with(2, 7);
    let dead = Port::reserve();
    let servers = format!("{},{}", dead.address(), world.bootstrap());
    let setup = world.consumer().manual_commit();

    let mut member = setup
        .set("bootstrap.servers", servers)
        .spawn_process(&[&topic]);
    wait_until("all is read", || member.places().len() >= 14);
    member.close();

    assert_each_once(world, &topic, [member.places()]);
    assert_eq!(world.committed(&topic), [Some(7); 2]);
}

/// The first delivery takes six seconds, so only heartbeats can keep the session of four.
fn the_sample_loop_keeps_its_place_with_a_slow_handler(world: &World) {
    let topic = world.topic_with(1, 70);
    let setup = world.consumer().manual_commit();
    let setup = setup.set("max.poll.records", 60).pace(ms(100));
    let mut member = setup.spawn_process(&[&topic]);
    wait_until("it has begun", || !member.places().is_empty());
    let before = world.await_stable(1).members;

    wait_until("all is read", || distinct([member.places()]) == 70);
    assert_eq!(world.await_stable(1).members, before);
    member.close();

    assert_each_once(world, &topic, [member.places()]);
    assert_eq!(world.committed(&topic), [Some(70)]);
}
