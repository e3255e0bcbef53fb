//! Replies that come late or never, in the middle of a rebalance.

use std::sync::mpsc;

use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest as Heartbeat, JoinGroupRequest};
use klamm_core::assignor::Subscription;
use klamm_scenarios::GroupProtocol::{Classic, Consumer};
use klamm_scenarios::wire::{self, Tap};
use klamm_scenarios::{Member, Note, PATIENCE, Scenario, Wait, World, ms, offsets, wait_until};
use klamm_testkit::proxy::{Action, api};

use super::support::{
    announced, await_shares, changes, incremental, next_assigned, next_lost, next_revoking, once,
    partitions, standing, without_timer,
};
use super::team::{PARTITIONS, Team};

pub(super) fn all() -> Vec<Scenario> {
    vec![
        Scenario::in_group(a_commit_that_meets_a_new_generation_keeps_its_partition),
        Scenario::in_group(kept_partitions_start_although_a_rebalance_overtook_their_lookup),
        Scenario::in_group(a_subscription_that_changes_during_a_join_takes_effect).only(Classic),
        Scenario::in_group(what_is_released_during_a_join_finds_an_owner).only(Classic),
        Scenario::in_group(partitions_added_during_a_join_are_assigned).only(Classic),
        Scenario::in_group(a_topic_that_metadata_lacks_is_taken_once_it_is_known).only(Consumer),
        Scenario::in_group(lost_replies_cost_no_record_and_no_partition),
        Scenario::new(an_automatic_commit_that_is_delayed_never_follows_a_newer_one),
        Scenario::in_group(a_topic_that_comes_to_match_during_a_join_is_taken_after_it)
            .only(Classic),
        Scenario::in_group(claims_from_a_missed_generation_take_nothing_from_their_owners)
            .only(Classic),
        Scenario::in_group(the_heartbeat_after_a_lost_reply_carries_every_field).only(Consumer),
        Scenario::in_group(a_member_that_is_fenced_while_revoking_starts_afresh).only(Consumer),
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

fn an_automatic_commit_that_is_delayed_never_follows_a_newer_one(world: &World) {
    let (topic, relay) = (world.topic_with(1, 20), world.relay());
    let setup = world.consumer().via(&relay).set("max.poll.records", 10);
    let mut consumer = setup.set("auto.commit.interval.ms", 10).subscribe([&topic]);
    let first = consumer.next_records();
    wait_until("its start is stored", || {
        consumer.status().counters.commits > 0
    });
    relay.on_request(api::OFFSET_COMMIT, once(Action::Hold));
    first.ack();
    wait_until("the timer's commit is held", || relay.held() == 1);

    let sent = relay.requests(api::OFFSET_COMMIT);
    let newer = consumer.next_records().commit();
    consumer.idle_for(ms(200));
    assert_eq!(
        relay.requests(api::OFFSET_COMMIT),
        sent,
        "it waits its turn"
    );
    relay.release();

    newer.wait().unwrap();
    consumer.close().unwrap();
    assert_eq!(world.committed(&topic), [Some(20)]);
}

fn a_topic_that_comes_to_match_during_a_join_is_taken_after_it(world: &World) {
    let (stem, relay) = (world.topic(1), world.relay());
    relay.on_request(api::SYNC_GROUP, once(Action::Hold));
    let setup = world.consumer().via(&relay).set("metadata.max.age.ms", 200);
    let member = Member::start(setup.open(), ms(0));
    member.subscribe_pattern(&format!("{stem}.*")).unwrap();
    wait_until("the join is half done", || relay.held() == 1);
    let joins = relay.requests(api::JOIN_GROUP);

    world.topic_named(&format!("{stem}.late"), 1);
    let asked = relay.requests(api::METADATA);
    wait_until("it has heard", || relay.requests(api::METADATA) > asked + 1);
    assert_eq!(relay.requests(api::JOIN_GROUP), joins);
    relay.release();

    await_shares(&[&member], &[2]);
}

/// Klamm drops its claims when it is expelled, so the relay speaks for a client that does not.
fn claims_from_a_missed_generation_take_nothing_from_their_owners(world: &World) {
    let (mut team, relay) = (Team::new(world), world.relay());
    let everything = partitions(&team.topic, 0..PARTITIONS as i32);
    wire::on_request(&relay, move |join: &mut JoinGroupRequest| {
        let metadata = &mut join.protocols[0].metadata;
        let mut claim = Subscription::decode(metadata.clone()).unwrap();
        if claim.generation.is_none() {
            (claim.owned, claim.generation) = (everything.clone(), Some(1));
            claim.user_data = None;
            *metadata = claim.encode();
        }
    });
    team.under_traffic(|team| {
        let mut before = Vec::new();
        for setup in [
            incremental(world),
            incremental(world),
            incremental(world).via(&relay),
        ] {
            team.add(&setup);
            let after = team.settle();
            assert!((after.iter().zip(&before)).all(|(now, then)| now.is_subset(then)));
            team.progress();
            before = after;
        }
    });
    team.finish(Vec::new());
}

fn is_full(heartbeat: &Heartbeat) -> bool {
    let has_lists =
        heartbeat.subscribed_topic_names.is_some() && heartbeat.topic_partitions.is_some();
    has_lists && heartbeat.rebalance_timeout_ms > 0
}

fn the_heartbeat_after_a_lost_reply_carries_every_field(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    let member = world.consumer().via(&relay).spawn([&topic]);
    await_shares(&[&member], &[1]);
    let heartbeats = Tap::<Heartbeat>::on(&relay);
    wait_until("it repeats nothing", || {
        heartbeats.saw(|it| it.topic_partitions.is_none())
    });

    let heartbeats = Tap::<Heartbeat>::on(&relay);
    relay.on_response(api::CONSUMER_GROUP_HEARTBEAT, once(Action::Cut));

    wait_until("it repeats all", || {
        heartbeats.saw(|it| is_full(it) && it.member_epoch > 0)
    });
    assert_eq!(changes(&member), [Note::Assigned(partitions(&topic, [0]))]);
}

fn a_member_that_is_fenced_while_revoking_starts_afresh(world: &World) {
    let (topic, relay) = (world.topic(2), world.relay());
    let mut first = world.consumer().via(&relay).subscribe([&topic]);
    next_assigned(&mut first);
    let second = world.consumer().spawn([&topic]);
    let outdated = next_revoking(&mut first);

    // An epoch that the coordinator never gave has it fence the member.
    let ((sender, heartbeats), mut excess) = (mpsc::channel(), Some(100));
    wire::on_request(&relay, move |heartbeat: &mut Heartbeat| {
        match excess.take() {
            Some(excess) => heartbeat.member_epoch += excess,
            None => _ = sender.send(heartbeat.clone()),
        }
    });

    assert_eq!(next_lost(&mut first), partitions(&topic, 0..2));
    let next = heartbeats.recv_timeout(PATIENCE).unwrap();
    assert!(is_full(&next));
    assert_eq!(
        (next.member_epoch, next.topic_partitions),
        (0, Some(Vec::new()))
    );
    let share = next_assigned(&mut first).partitions().clone();
    drop(outdated);
    let rest = &partitions(&topic, 0..2) - &share;
    first.idle_until("each has one", |it| {
        it.assignment() == share && second.assignment() == rest
    });
    assert_eq!(share.len(), 1);
}
