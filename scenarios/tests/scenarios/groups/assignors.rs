//! Who gets which partitions, and what each member is told.

use std::collections::BTreeMap;

use klamm_core::assignor::{self, Assignment, Assignor};
use klamm_core::{Topic, TopicPartition};
use klamm_scenarios::GroupProtocol::{Classic, Consumer};
use klamm_scenarios::{Member, Note, Scenario, Setup, World, ms, wait_until};

use super::support::{
    ENDLESS, Partitions, STRATEGY, UNUSUAL_BROKER, assert_refused_for_good, await_shares, changes,
    incremental, partitions, standing,
};
use super::team::Team;

const REMOTE: &str = "group.remote.assignor";

pub(super) fn all() -> Vec<Scenario> {
    vec![
        Scenario::in_group(range_gives_a_member_the_same_numbers_of_each_topic),
        Scenario::in_group(round_robin_deals_across_topics).only(Classic),
        Scenario::in_group(sticky_moves_only_what_it_must).only(Classic),
        Scenario::in_group(incremental_assignors_move_only_what_they_must),
        Scenario::in_group(an_eager_rebalance_announces_everything).only(Classic),
        Scenario::in_group(an_incremental_rebalance_announces_only_what_moves),
        Scenario::in_group(a_group_rolls_from_eager_to_cooperative).only(Classic),
        Scenario::in_group(an_applications_own_assignor_is_obeyed).only(Classic),
        Scenario::in_group(an_assignor_that_gives_a_partition_twice_is_fatal)
            .only(Classic)
            .session(ENDLESS),
        Scenario::in_group(an_assignor_that_the_group_lacks_is_fatal),
        Scenario::in_group(the_coordinator_uses_the_uniform_assignor_when_asked).only(Consumer),
        Scenario::in_group(a_member_too_many_is_refused_for_good).broker_with(UNUSUAL_BROKER),
    ]
}

/// The partition numbers that each of two members has of two topics of three, in order of names.
fn layout(world: &World, setup: &Setup, sizes: [usize; 2]) -> Vec<Vec<i32>> {
    let topics = [world.topic(3), world.topic(3)];
    let members = [(); 2].map(|()| setup.spawn(&topics));
    let shares = await_shares(&members.each_ref(), &sizes);
    let numbers = |share: &Partitions| share.iter().map(|it| it.partition).collect();
    let mut layout: Vec<_> = shares.iter().map(numbers).collect();
    layout.sort();
    layout
}

fn range_gives_a_member_the_same_numbers_of_each_topic(world: &World) {
    let setup = match world.protocol() {
        Classic => world.consumer().set(STRATEGY, "range"),
        Consumer => world.consumer().set(REMOTE, "range"),
    };
    let expected = [vec![0, 1, 0, 1], vec![2, 2]];
    assert_eq!(layout(world, &setup, [4, 2]), expected);
}

fn round_robin_deals_across_topics(world: &World) {
    let setup = world.consumer().set(STRATEGY, "roundrobin");
    assert_eq!(layout(world, &setup, [3, 3]), [[0, 2, 1], [1, 0, 2]]);
}

fn the_coordinator_uses_the_uniform_assignor_when_asked(world: &World) {
    let topics = [world.topic(3), world.topic(3)];
    let setup = world.consumer().set(REMOTE, "uniform");
    let members = [(); 2].map(|()| setup.spawn(&topics));

    await_shares(&members.each_ref(), &[3, 3]);
    assert_eq!(world.await_stable(2).assignor, "uniform");
}

/// Members come and go under traffic. One that stays only loses partitions to a newcomer, and only
/// gains from a leaver.
fn moves_only_what_it_must(world: &World, setup: &Setup) {
    let mut team = Team::new(world);
    team.under_traffic(|team| {
        let mut before = Vec::new();
        for _ in 0..3 {
            team.add(setup);
            let after = team.settle();
            assert!((after.iter().zip(&before)).all(|(now, then)| now.is_subset(then)));
            team.progress();
            before = after;
        }
        team.close_oldest();
        let after = team.settle();
        assert!((after.iter().zip(&before[1..])).all(|(now, then)| now.is_superset(then)));
    });
    team.finish(Vec::new());
}

fn sticky_moves_only_what_it_must(world: &World) {
    moves_only_what_it_must(world, &world.consumer().set(STRATEGY, "sticky"));
}

fn incremental_assignors_move_only_what_they_must(world: &World) {
    moves_only_what_it_must(world, &incremental(world));
}

/// What a member is told as a second one comes and goes, with all partitions and those it kept.
fn changes_around_a_visit(world: &World, setup: &Setup) -> (Vec<Note>, Partitions, Partitions) {
    let topic = world.topic(4);
    let host = setup.spawn([&topic]);
    await_shares(&[&host], &[4]);
    let mut visitor = setup.spawn([&topic]);
    let kept = await_shares(&[&host, &visitor], &[2, 2]).remove(0);
    visitor.close().unwrap();
    await_shares(&[&host], &[4]);
    (changes(&host), partitions(&topic, 0..4), kept)
}

fn an_eager_rebalance_announces_everything(world: &World) {
    let (changes, all, kept) = changes_around_a_visit(world, &world.consumer());
    let expected = [
        Note::Assigned(all.clone()),
        Note::Revoking(all.clone()),
        Note::Assigned(kept.clone()),
        Note::Revoking(kept),
        Note::Assigned(all),
    ];
    assert_eq!(changes, expected);
}

fn an_incremental_rebalance_announces_only_what_moves(world: &World) {
    let (changes, all, kept) = changes_around_a_visit(world, &incremental(world));
    let moved = &all - &kept;
    let expected = [
        Note::Assigned(all),
        Note::Revoking(moved.clone()),
        Note::Assigned(moved),
    ];
    assert_eq!(changes, expected);
}

fn a_group_rolls_from_eager_to_cooperative(world: &World) {
    let mut team = Team::new(world);
    team.under_traffic(|team| {
        (0..2).for_each(|_| team.add(&world.consumer()));
        team.settle();
        assert_eq!(world.await_stable(2).assignor, "range");
        for _ in 0..2 {
            team.close_oldest();
            team.add(&incremental(world));
            team.settle();
            team.progress();
            assert_eq!(world.await_stable(2).assignor, "cooperative-sticky");
        }
    });
    team.finish(Vec::new());
}

/// Gives every partition to each member in the rack "active".
#[derive(Debug)]
struct ActiveTakesAll;

impl Assignor for ActiveTakesAll {
    fn name(&self) -> &str {
        "active-takes-all"
    }

    fn assign(
        &self,
        members: &[assignor::Member],
        topics: &BTreeMap<Topic, i32>,
    ) -> Vec<Assignment> {
        let of_topic = |(topic, &count)| (0..count).map(move |n| TopicPartition::new(topic, n));
        let share = |member: &assignor::Member| match member.subscription.rack.as_deref() {
            Some("active") => Assignment {
                partitions: topics.iter().flat_map(of_topic).collect(),
                user_data: None,
            },
            _ => Assignment::default(),
        };
        members.iter().map(share).collect()
    }
}

fn in_rack(world: &World, topic: &str, rack: &str) -> Member {
    let setup = world.consumer().set("client.rack", rack);
    let consumer = setup.open_with(|config| config.with_assignor(ActiveTakesAll));
    consumer.subscribe([topic]).unwrap();
    Member::start(consumer, ms(0))
}

fn an_applications_own_assignor_is_obeyed(world: &World) {
    let topic = world.topic(3);
    let standby = in_rack(world, &topic, "standby");
    world.await_stable(1);
    let active = in_rack(world, &topic, "active");

    let shares = await_shares(&[&standby, &active], &[0, 3]);
    assert_eq!(shares[1], partitions(&topic, 0..3));
    assert_eq!(world.await_stable(2).assignor, "active-takes-all");
    assert!(standing(&standby).is_leader && !standing(&active).is_leader);
}

fn an_assignor_that_gives_a_partition_twice_is_fatal(world: &World) {
    let topic = world.topic(1);
    let mut leader = in_rack(world, &topic, "active");
    await_shares(&[&leader], &[1]);
    let other = in_rack(world, &topic, "active");

    wait_until("the leader fails", || !leader.errors().is_empty());
    let mut leader = leader.stop();
    assert_refused_for_good(&mut leader, "to more than one member");

    // It does not keep the group waiting for its session to end.
    leader.close().unwrap();
    await_shares(&[&other], &[1]);
}

fn an_assignor_that_the_group_lacks_is_fatal(world: &World) {
    let topic = world.topic(1);
    let settled = world.consumer().spawn([&topic]);
    await_shares(&[&settled], &[1]);
    let (key, assignor, code) = match world.protocol() {
        Classic => (STRATEGY, "roundrobin", "INCONSISTENT_GROUP_PROTOCOL"),
        Consumer => (REMOTE, "unheard-of", "UNSUPPORTED_ASSIGNOR"),
    };

    let mut misfit = world.consumer().set(key, assignor).subscribe([&topic]);

    assert_refused_for_good(&mut misfit, code);
    misfit.close().unwrap();
    assert_eq!(changes(&settled).len(), 1);
}

fn a_member_too_many_is_refused_for_good(world: &World) {
    let topic = world.topic(2);
    let members = [(); 2].map(|()| world.consumer().spawn([&topic]));
    await_shares(&members.each_ref(), &[1, 1]);

    let mut third = world.consumer().subscribe([&topic]);

    assert_refused_for_good(&mut third, "GROUP_MAX_SIZE_REACHED");
    await_shares(&members.each_ref(), &[1, 1]);
}
