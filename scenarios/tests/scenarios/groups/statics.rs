//! Members with a `group.instance.id`.

use klamm_core::CloseOptions;
use klamm_scenarios::GroupProtocol::{Classic, Consumer};
use klamm_scenarios::{Note, Scenario, Setup, World, ms, offsets, wait_until};
use klamm_testkit::proxy::{Action, api};

use super::support::{
    assert_refused_for_good, await_shares, changes, next_assigned, next_lost, once, partitions,
};
use super::team::Team;

pub(super) fn all() -> Vec<Scenario> {
    vec![
        Scenario::in_group(restarting_static_members_takes_nothing_from_the_others),
        Scenario::in_group(a_restarted_static_member_notices_new_partitions),
        Scenario::in_group(a_static_member_keeps_its_place_unless_it_leaves_for_good),
        Scenario::in_group(a_static_member_that_stays_away_loses_its_place).session(ms(4000)),
        Scenario::in_group(a_static_member_that_stops_polling_comes_back),
        Scenario::in_group(a_static_member_whose_first_reply_is_lost_still_joins),
        Scenario::in_group(a_duplicate_instance_id_fences_the_old_member).only(Classic),
        Scenario::in_group(a_duplicate_instance_id_is_refused_to_the_new_member).only(Consumer),
    ]
}

pub(super) fn named(world: &World, instance: &str) -> Setup {
    world.consumer().set("group.instance.id", instance)
}

fn restarting_static_members_takes_nothing_from_the_others(world: &World) {
    let names = ["leader", "second", "third"];
    let mut team = Team::new(world);
    team.under_traffic(|team| {
        for name in names {
            team.add(&named(world, name));
            team.settle();
        }
        let mut shares = team.settle();
        for name in names {
            let others: Vec<_> = team.members[1..].iter().map(changes).collect();
            team.close_oldest();
            team.progress();
            team.add(&named(world, name));

            shares.rotate_left(1);
            assert_eq!(team.settle(), shares);
            team.progress();
            assert_eq!(
                Vec::from_iter(team.members[..2].iter().map(changes)),
                others
            );
        }
    });
    team.finish(Vec::new());
}

fn a_restarted_static_member_notices_new_partitions(world: &World) {
    let topic = world.topic(1);
    let setup = named(world, "only").set("metadata.max.age.ms", 500);
    let mut before = setup.spawn([&topic]);
    await_shares(&[&before], &[1]);
    before.close().unwrap();
    let mut after = setup.spawn([&topic]);
    await_shares(&[&after], &[1]);

    world.grow_topic(&topic, 2);
    assert_eq!(await_shares(&[&after], &[2]), [partitions(&topic, 0..2)]);

    after.close().unwrap();
    world.grow_topic(&topic, 3);
    await_shares(&[&setup.spawn([&topic])], &[3]);
}

fn a_static_member_keeps_its_place_unless_it_leaves_for_good(world: &World) {
    let topic = world.topic(1);
    let members_after = |options| {
        let mut consumer = named(world, "only").subscribe([&topic]);
        next_assigned(&mut consumer);
        consumer.close_with(options).unwrap();
        world.describe_group(world.group()).members.len()
    };

    assert_eq!(members_after(CloseOptions::default()), 1);
    assert_eq!(
        members_after(CloseOptions::default().leave_permanently()),
        0
    );
}

fn a_static_member_that_stays_away_loses_its_place(world: &World) {
    let topic = world.topic(2);
    let [mut absent, present] = ["absent", "present"].map(|it| named(world, it).spawn([&topic]));
    await_shares(&[&absent, &present], &[1, 1]);

    absent.close().unwrap();

    await_shares(&[&present], &[2]);
}

fn a_static_member_that_stops_polling_comes_back(world: &World) {
    let topic = world.topic_with(1, 2);
    let setup = named(world, "only").set("max.poll.interval.ms", 2000);
    let mut consumer = setup.subscribe([&topic]);
    consumer.read(2);

    wait_until("it gives up", || consumer.assignment().is_empty());
    world.produce_numbered(&topic, 0..1, 2..3);

    assert_eq!(next_lost(&mut consumer), partitions(&topic, [0]));
    assert_eq!(offsets(&consumer.read(1), 0), [2]);
}

fn a_static_member_whose_first_reply_is_lost_still_joins(world: &World) {
    let (topic, relay) = (world.topic_with(1, 2), world.relay());
    // The coordinator is loaded by now, so the lost reply is one that admitted the member.
    assert_eq!(world.committed(&topic), [None]);
    for join in [api::JOIN_GROUP, api::CONSUMER_GROUP_HEARTBEAT] {
        relay.on_response(join, once(Action::Cut));
    }

    let mut consumer = named(world, "only").via(&relay).subscribe([&topic]);

    assert_eq!(offsets(&consumer.read(2), 0), [0, 1]);
}

fn a_duplicate_instance_id_fences_the_old_member(world: &World) {
    let topic = world.topic(1);
    let mut old = named(world, "twin").subscribe([&topic]);
    next_assigned(&mut old);

    let new = named(world, "twin").spawn([&topic]);

    assert_eq!(next_lost(&mut old), partitions(&topic, [0]));
    assert_refused_for_good(&mut old, "FENCED_INSTANCE_ID");
    let for_good = CloseOptions::default().leave_permanently();
    old.close_with(for_good).unwrap();
    await_shares(&[&new], &[1]);
    world.await_stable(1);
    assert_eq!(changes(&new), [Note::Assigned(partitions(&topic, [0]))]);
}

fn a_duplicate_instance_id_is_refused_to_the_new_member(world: &World) {
    let topic = world.topic(1);
    let old = named(world, "twin").spawn([&topic]);
    await_shares(&[&old], &[1]);

    let mut new = named(world, "twin").subscribe([&topic]);

    assert_refused_for_good(&mut new, "UNRELEASED_INSTANCE_ID");
    new.close().unwrap();
    world.produce_numbered(&topic, 0..1, 0..1);
    wait_until("the old one reads", || old.records().len() == 1);
    assert_eq!(changes(&old), [Note::Assigned(partitions(&topic, [0]))]);
}
