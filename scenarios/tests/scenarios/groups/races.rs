//! Replies that come late or never, in the middle of a rebalance.

use klamm_scenarios::GroupProtocol::{Classic, Consumer};
use klamm_scenarios::{Note, Scenario, Wait, World, ms, offsets, wait_until};
use klamm_testkit::proxy::{Action, api};

use super::support::{
    announced, await_shares, changes, incremental, once, partitions, standing, without_timer,
};
use super::team::Team;

pub(super) fn all() -> Vec<Scenario> {
    vec![
        Scenario::in_group(a_commit_that_meets_a_new_generation_keeps_its_partition),
        Scenario::in_group(kept_partitions_start_although_a_rebalance_overtook_their_lookup),
        Scenario::in_group(a_subscription_that_changes_during_a_join_takes_effect).only(Classic),
        Scenario::in_group(what_is_released_during_a_join_finds_an_owner).only(Classic),
        Scenario::in_group(partitions_added_during_a_join_are_assigned).only(Classic),
        Scenario::in_group(a_topic_that_metadata_lacks_is_taken_once_it_is_known).only(Consumer),
        Scenario::in_group(lost_replies_cost_no_record_and_no_partition),
    ]
}

fn a_commit_that_meets_a_new_generation_keeps_its_partition(world: &World) {
    let (topic, relay) = (world.topic_with(1, 3), world.relay());
    let setup = incremental(world).manual_commit();
    let mut keeper = setup.clone().via(&relay).subscribe([&topic]);
    keeper.read(3);
    let generation = |it: &_| standing(it).identity.map(|it| it.generation);
    let before = generation(&keeper);

    relay.on_request(api::OFFSET_COMMIT, once(Action::Hold));
    let commit = keeper.commit_acknowledged();
    wait_until("the commit is held", || relay.held() == 1);
    let _other = setup.spawn([world.topic(1)]);
    keeper.idle_until("a new generation", |it| generation(it) > before);
    relay.release();

    commit.wait().unwrap();
    assert_eq!(world.committed(&topic), [Some(3)]);
    assert_eq!(keeper.assignment(), partitions(&topic, [0]));
    assert_eq!(keeper.status().counters.losses, 0);
}

fn kept_partitions_start_although_a_rebalance_overtook_their_lookup(world: &World) {
    let (topic, relay) = (world.topic_with(2, 3), world.relay());
    relay.on_response(api::OFFSET_FETCH, once(Action::Hold));
    let first = incremental(world).via(&relay).spawn([&topic]);
    wait_until("the lookup is held", || relay.held() == 1);

    let second = incremental(world).spawn([&topic]);
    let kept = await_shares(&[&first, &second], &[1, 1]).remove(0);
    relay.release();

    wait_until("the first reads", || first.records().len() >= 3);
    let kept = kept.first().unwrap().partition;
    assert_eq!(offsets(&first.records(), kept), [0, 1, 2]);
}

fn a_subscription_that_changes_during_a_join_takes_effect(world: &World) {
    let (old, new, relay) = (world.topic_with(1, 9), world.topic(1), world.relay());
    let setup = without_timer(incremental(world)).set("max.poll.records", 1);
    let mut consumer = setup.via(&relay).subscribe([&old]);
    consumer.read(4);
    relay.on_request(api::SYNC_GROUP, once(Action::Hold));
    let _other = incremental(world).spawn([world.topic(1)]);
    wait_until("the join is half done", || relay.held() == 1);

    consumer.subscribe([&new]).unwrap();
    consumer.idle_for(ms(200));
    relay.release();

    consumer.idle_until("it has the new topic alone", |it| {
        it.assignment() == partitions(&new, [0])
    });
    assert_eq!(world.committed(&old), [Some(4)]);
}

/// The leader holds back a partition that was claimed, until its claimant rejoins.
fn what_is_released_during_a_join_finds_an_owner(world: &World) {
    let (topic, relay) = (world.topic(2), world.relay());
    let first = incremental(world).via(&relay).spawn([&topic]);
    await_shares(&[&first], &[2]);
    relay.on_request(api::SYNC_GROUP, once(Action::Hold));
    let second = incremental(world).spawn([&topic]);
    wait_until("the join is half done", || relay.held() == 1);

    first.subscribe([world.topic(1)]).unwrap();
    wait_until("it has released both", || first.assignment().is_empty());
    first.subscribe([&topic]).unwrap();
    relay.release();

    await_shares(&[&first, &second], &[1, 1]);
}

fn partitions_added_during_a_join_are_assigned(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    relay.on_request(api::SYNC_GROUP, once(Action::Hold));
    let setup = world.consumer().via(&relay);
    let member = setup.spawn([&topic]);
    wait_until("the join is half done", || relay.held() == 1);

    // This is the only refresh that it makes for minutes.
    world.grow_topic(&topic, 2);
    assert_eq!(member.partitions(&topic).wait().unwrap().len(), 2);
    relay.release();

    await_shares(&[&member], &[2]);
}

fn a_topic_that_metadata_lacks_is_taken_once_it_is_known(world: &World) {
    let (known, late, relay) = (world.topic(1), world.topic_with(1, 3), world.relay());
    let member = world.consumer().via(&relay).spawn([&known]);
    await_shares(&[&member], &[1]);

    relay.on_response(api::METADATA, |_| Action::Hold);
    member.subscribe([&known, &late]).unwrap();
    wait_until("the coordinator has assigned both", || {
        let members = world.describe_group(world.group()).members;
        members.iter().any(|it| it.assignment.len() == 2)
    });
    let heartbeats = || relay.requests(api::CONSUMER_GROUP_HEARTBEAT);
    let sent = heartbeats();
    wait_until("the member has heard", || heartbeats() > sent + 1);
    assert_eq!(announced(&member), partitions(&known, [0]));
    relay.heal();

    wait_until("it is read", || member.records().len() == 3);
    let both = [&known, &late].map(|topic| Note::Assigned(partitions(topic, [0])));
    assert_eq!(changes(&member), both);
}

fn lost_replies_cost_no_record_and_no_partition(world: &World) {
    let relay = world.relay();
    for api in [
        api::CONSUMER_GROUP_HEARTBEAT,
        api::HEARTBEAT,
        api::SYNC_GROUP,
        api::OFFSET_COMMIT,
    ] {
        let mut replies = [Action::Forward, Action::Cut, Action::Forward]
            .into_iter()
            .cycle();
        relay.on_response(api, move |_| replies.next().unwrap());
    }
    let mut team = Team::new(world);
    team.under_traffic(|team| {
        team.add(&incremental(world).via(&relay));
        for _ in 0..2 {
            team.settle();
            team.progress();
            team.add(&incremental(world));
        }
        team.settle();
        team.progress();
    });
    relay.heal();
    team.finish(Vec::new());
}
