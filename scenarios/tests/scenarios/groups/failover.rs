//! Brokers that stop and coordinators that move. None of it is a reason to rebalance.

use std::assert_matches;
use std::time::{Duration, Instant};

use klamm_core::{CloseOptions, ConsumerHandle, Error, Position};
use klamm_scenarios::{Scenario, Setup, Wait, World, eventually, ms, offsets, unique, wait_until};
use klamm_testkit::proxy::{Action, api};

use super::support::{
    await_shares, changes, incremental, next_revoking, once, standing, without_timer,
};
use super::team::Team;

/// The longest that a broker allows under the consumer protocol.
const SESSION: Duration = Duration::from_secs(60);

pub(super) fn all() -> Vec<Scenario> {
    let restarts = [
        Scenario::in_group(a_broker_restart_disturbs_no_member).own_broker(),
        Scenario::in_group(closing_is_bounded_with_the_broker_down)
            .own_broker()
            .full(),
        Scenario::in_group(a_moving_coordinator_disturbs_no_member).three_brokers(),
        Scenario::in_group(a_handover_ends_well_when_the_coordinator_moves).three_brokers(),
        Scenario::in_group(a_handover_ends_well_when_the_coordinator_dies)
            .three_brokers()
            .full(),
        Scenario::in_group(a_member_leaves_through_the_new_coordinator).three_brokers(),
        Scenario::in_group(a_killed_coordinator_disturbs_no_member).three_brokers(),
        Scenario::in_group(a_rolling_restart_of_brokers_disturbs_no_member)
            .three_brokers()
            .full(),
    ];
    restarts.map(|scenario| scenario.session(SESSION)).into()
}

/// A busy machine can take over a minute to restart a broker. The coordinator counts sessions
/// afresh once it is back, so only the member's own limits have to span that.
fn patient(world: &World) -> Setup {
    let setup = world.consumer().set("session.timeout.ms", 600_000);
    setup.set("default.api.timeout.ms", 600_000)
}

fn coordinator(world: &World, consumer: &ConsumerHandle) -> i32 {
    let address = eventually("it has one", || standing(consumer).coordinator);
    let mut brokers = (1..).zip(world.addresses());
    let found = brokers.find(|(_, it)| it.to_string() == address.to_string());
    found.expect("it is a broker").0
}

/// One restart serves four checks, since restarts are slow.
fn a_broker_restart_disturbs_no_member(world: &World) {
    let (topic, late_topic) = (world.topic_with(2, 5), unique("topic"));
    let members = [
        patient(world).set("group.instance.id", "static"),
        patient(world),
    ];
    let members = members.map(|setup| setup.spawn([&topic]));
    await_shares(&members.each_ref(), &[1, 1]);
    world.await_stable(2);
    let states = || {
        members
            .each_ref()
            .map(|it| (standing(it).identity, changes(it)))
    };
    let before = states();
    let in_new_group = || patient(world).set("group.id", world.new_group());
    let early = in_new_group().spawn([&late_topic]);
    let mut seeker = in_new_group().manual_commit().subscribe([&topic]);
    seeker.read(10);

    world.stop_broker(1);
    let commit = seeker.commit_acknowledged();
    seeker.seek((&topic, 1), Position::before(3)).unwrap();
    world.start_broker(1);

    let committed = commit.wait().unwrap();
    assert!(committed.values().map(|it| it.offset().get()).eq([5, 5]));
    assert_eq!(offsets(&seeker.read(2), 1), [3, 4]);

    world.topic_named(&late_topic, 1);
    world.produce_numbered(&late_topic, 0..1, 0..2);
    wait_until("the late topic is read", || early.records().len() == 2);

    world.produce_numbered(&topic, 0..2, 5..8);
    wait_until("the members have committed the rest", || {
        world.committed(&topic) == [Some(8); 2]
    });
    assert_eq!(states(), before);
    assert_eq!(members.iter().flat_map(|it| it.records()).count(), 16);
    assert_eq!(members.each_ref().map(|it| it.errors()), [[], []]);
}

fn closing_is_bounded_with_the_broker_down(world: &World) {
    let topic = world.topic_with(1, 3);
    let mut consumer = without_timer(world.consumer()).subscribe([&topic]);
    consumer.read(3);
    world.kill_broker(1);

    let began = Instant::now();
    let outcome = consumer.close_with(CloseOptions::default().timeout(ms(40_000)));

    assert!(began.elapsed() < ms(15_000), "{:?}", began.elapsed());
    assert_matches!(outcome, Err(Error::Commit(_)));
}

/// Two members read and commit through each of `faults`, which is told who coordinates.
fn undisturbed_by(world: &World, faults: usize, mut fault: impl FnMut(usize, i32)) {
    let setup = patient(world).set("auto.commit.interval.ms", 100);
    let mut team = Team::new(world);
    team.under_traffic(|team| {
        for _ in 0..2 {
            team.add(&setup);
            team.settle();
        }
        let rebalances = || Vec::from_iter(team.members.iter().map(changes));
        let before = rebalances();
        for round in 0..faults {
            fault(round, coordinator(world, &team.members[0]));
            team.progress();
            for member in &team.members {
                let commits = || member.status().counters.commits;
                let made = commits();
                wait_until("it commits again", || commits() > made);
            }
        }
        assert_eq!(rebalances(), before);
    });
    team.finish(Vec::new());
}

fn a_moving_coordinator_disturbs_no_member(world: &World) {
    undisturbed_by(world, 3, |_, broker| world.move_coordinator(broker % 3 + 1));
}

fn a_killed_coordinator_disturbs_no_member(world: &World) {
    undisturbed_by(world, 1, |_, broker| world.kill_broker(broker));
}

fn a_rolling_restart_of_brokers_disturbs_no_member(world: &World) {
    undisturbed_by(world, 3, |round, _| world.restart_broker(round as i32 + 1));
}

fn a_handover_ends_well_when_the_coordinator_moves(world: &World) {
    hands_over_despite(world, || world.move_coordinator(2));
}

fn a_handover_ends_well_when_the_coordinator_dies(world: &World) {
    hands_over_despite(world, || world.kill_broker(1));
}

/// `fault` strikes broker 1, the coordinator, while a handover's last commit is on its way there.
fn hands_over_despite(world: &World, fault: impl FnOnce()) {
    let (topic, relay) = (world.topic_with(2, 3), world.relay());
    world.move_coordinator(1);
    let setup = without_timer(incremental(world));
    let mut first = setup.clone().via(&relay).subscribe([&topic]);
    first.read(6);
    relay.on_request(api::OFFSET_COMMIT, once(Action::Hold));
    let second = setup.spawn([&topic]);

    let moving = next_revoking(&mut first).partitions().clone();
    wait_until("the last commit is on its way", || relay.held() == 1);
    fault();
    relay.release();

    first.idle_until("it has moved", |_| second.assignment() == moving);
    let moving = moving.first().unwrap().partition;
    assert_eq!(world.committed(&topic)[moving as usize], Some(3));
    assert_eq!(first.status().counters.losses, 0);
}

fn a_member_leaves_through_the_new_coordinator(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    world.move_coordinator(1);
    let setup = world.consumer().manual_commit().via(&relay);
    let mut consumer = setup.subscribe([&topic]);
    consumer.catch_up(1);

    for api in [api::LEAVE_GROUP, api::CONSUMER_GROUP_HEARTBEAT] {
        relay.on_request(api, once(Action::Hold));
    }
    consumer.unsubscribe().unwrap();
    wait_until("its next word is held", || relay.held() == 1);
    world.move_coordinator(2);
    relay.release();
    consumer.close().unwrap();

    assert_eq!(world.describe_group(world.group()).members, []);
}
