//! Choosing topics by name, and changing one's mind.

use std::assert_matches;

use klamm_core::{Error, Event, MemberState};
use klamm_scenarios::{Member, Scenario, World, ms, offsets, unique, wait_until};
use klamm_testkit::proxy::Action;

use super::support::{
    Partitions, UNUSUAL_BROKER, announced, await_shares, heartbeat_api, incremental, is_misuse,
    next_assigned, next_revoking, partitions, standing, without_timer,
};

pub(super) fn all() -> Vec<Scenario> {
    vec![
        Scenario::in_group(a_subscription_grows_shrinks_and_clears),
        Scenario::in_group(a_dropped_topic_is_handed_over_at_once),
        Scenario::in_group(a_topic_that_is_dropped_and_taken_back_at_once_goes_on),
        Scenario::in_group(unsubscribing_commits_what_is_acknowledged_and_leaves),
        Scenario::in_group(unsubscribing_without_auto_commit_commits_nothing),
        Scenario::in_group(subscribing_right_after_unsubscribing_repeats_nothing),
        Scenario::in_group(an_invalid_topic_still_allows_unsubscribing_and_closing),
        Scenario::in_group(a_missing_topic_is_reported_and_read_once_it_exists),
        Scenario::in_group(a_topic_is_created_only_when_that_is_allowed)
            .broker_with(UNUSUAL_BROKER),
        Scenario::in_group(added_partitions_are_shared_and_read_from_their_start),
        Scenario::in_group(members_with_different_topics_each_get_their_own),
    ]
}

fn a_subscription_grows_shrinks_and_clears(world: &World) {
    let [first, second] = [(); 2].map(|()| world.topic_with(2, 3));
    let member = world.consumer().spawn([&first]);
    let await_topics = |topics: &[&String]| {
        let all: Partitions = topics.iter().flat_map(|it| partitions(it, 0..2)).collect();
        wait_until("it has those topics", || announced(&member) == all);
    };
    await_topics(&[&first]);

    member.subscribe([&first, &second]).unwrap();
    await_topics(&[&first, &second]);
    wait_until("both are read", || member.records().len() >= 12);
    member.subscribe([&second]).unwrap();
    await_topics(&[&second]);
    member.subscribe([""; 0]).unwrap();

    assert_eq!(member.assignment(), Partitions::new());
    wait_until("it has left", || {
        world.describe_group(world.group()).members.is_empty()
    });
    assert_eq!(member.records().len(), 12);
    assert_eq!(member.errors(), []);
}

fn a_dropped_topic_is_handed_over_at_once(world: &World) {
    let (dropped, kept, relay) = (world.topic_with(1, 10), world.topic(1), world.relay());
    let setup = without_timer(incremental(world)).set("max.poll.records", 1);
    let mut consumer = setup.via(&relay).subscribe([&dropped, &kept]);
    consumer.read(4);

    // The coordinator has no say in it.
    relay.on_request(heartbeat_api(world), |_| Action::Hold);
    consumer.subscribe([&kept]).unwrap();
    assert_eq!(
        *next_revoking(&mut consumer).partitions(),
        partitions(&dropped, [0])
    );
    relay.heal();

    wait_until("it is committed", || world.committed(&dropped) == [Some(4)]);
    world.produce_numbered(&kept, 0..1, 0..1);
    assert_eq!(consumer.read(1)[0].at.topic.as_str(), kept);
}

fn a_topic_that_is_dropped_and_taken_back_at_once_goes_on(world: &World) {
    let (topic, other) = (world.topic_with(1, 10), world.topic(1));
    let setup = without_timer(incremental(world)).set("max.poll.records", 1);
    let mut consumer = setup.subscribe([&topic]);
    consumer.read(4);

    consumer.subscribe([&other]).unwrap();
    consumer.subscribe([&topic]).unwrap();

    assert_eq!(offsets(&consumer.read(6), 0), [4, 5, 6, 7, 8, 9]);
}

/// Acknowledges four records of five and unsubscribes. Gives where the next owner starts.
fn unsubscribe_midway(world: &World, auto_commit: bool) -> i64 {
    let topic = world.topic_with(1, 10);
    let setup = without_timer(world.consumer()).set("max.poll.records", 1);
    let mut consumer = (setup.set("enable.auto.commit", auto_commit)).subscribe([&topic]);
    consumer.read(4);
    let unfinished = consumer.next_records();

    consumer.unsubscribe().unwrap();
    assert_eq!(consumer.assignment(), Partitions::new());
    unfinished.ack();
    consumer.idle_until("it is out", |it| standing(it).state == MemberState::Outside);
    assert_eq!(world.describe_group(world.group()).members, []);

    world.consumer().subscribe([&topic]).catch_up(1)[0].offset
}

fn unsubscribing_commits_what_is_acknowledged_and_leaves(world: &World) {
    assert_eq!(unsubscribe_midway(world, true), 4);
}

fn unsubscribing_without_auto_commit_commits_nothing(world: &World) {
    assert_eq!(unsubscribe_midway(world, false), 0);
}

fn subscribing_right_after_unsubscribing_repeats_nothing(world: &World) {
    let topic = world.topic_with(1, 6);
    let setup = without_timer(world.consumer()).set("max.poll.records", 1);
    let mut consumer = setup.subscribe([&topic]);

    for first in [0, 2, 4] {
        assert_eq!(offsets(&consumer.read(2), 0), [first, first + 1]);
        consumer.unsubscribe().unwrap();
        consumer.subscribe([&topic]).unwrap();
    }
}

fn an_invalid_topic_still_allows_unsubscribing_and_closing(world: &World) {
    let topic = world.topic_with(1, 2);
    let mut consumer = world.consumer().subscribe([&topic]);

    for invalid in ["two words", "", ".", "..", &"x".repeat(250)] {
        assert!(is_misuse(consumer.subscribe([invalid])), "{invalid:?}");
    }
    assert_eq!(consumer.read(2).len(), 2, "the subscription stands");

    consumer.subscribe([unique("missing")]).unwrap();
    assert_matches!(consumer.next_error(), Error::UnknownTopic { .. });
    consumer.unsubscribe().unwrap();
    consumer.idle_for(ms(200));
    consumer.close().unwrap();
}

fn a_missing_topic_is_reported_and_read_once_it_exists(world: &World) {
    let (missing, present) = (unique("topic"), world.topic_with(1, 2));
    let member = world.consumer().spawn([&missing, &present]);
    wait_until("it is reported, and the other topic is read", || {
        !member.errors().is_empty() && member.records().len() == 2
    });

    world.topic_named(&missing, 2);
    world.produce_numbered(&missing, 0..2, 0..3);

    wait_until("it is read", || member.records().len() == 8);
    for error in member.errors() {
        assert_matches!(&error, Error::UnknownTopic { topic, .. } if **topic == missing);
    }
}

fn a_topic_is_created_only_when_that_is_allowed(world: &World) {
    let topic = unique("topic");
    let mut wary = world.consumer().subscribe([&topic]);
    // The broker has been asked many times by the second report.
    for _ in 0..2 {
        assert_matches!(wary.next_error(), Error::UnknownTopic { .. });
    }
    wary.close().unwrap();

    let setup = world.consumer().set("allow.auto.create.topics", true);
    let added = setup.subscribe([&topic]).poll_until("the topic", |polled| {
        match polled {
            Ok(Some(Event::Assigned(guard))) => guard.partitions().first().cloned(),
            // A slow broker goes on calling the topic unknown while it creates it.
            Ok(_) | Err(Error::UnknownTopic { .. }) => None,
            Err(error) => panic!("{error}"),
        }
    });
    assert_eq!(added.topic.as_str(), topic);
}

fn added_partitions_are_shared_and_read_from_their_start(world: &World) {
    let topic = world.topic_with(2, 5);
    let setup = incremental(world).set("auto.offset.reset", "latest");
    let setup = setup.set("metadata.max.age.ms", 500);
    let mut first = setup.subscribe([&topic]);
    assert_eq!(first.catch_up(2), []);

    world.grow_topic(&topic, 4);
    world.produce_numbered(&topic, 2..4, 0..3);
    assert_eq!(
        *next_assigned(&mut first).partitions(),
        partitions(&topic, 2..4)
    );
    let seen = first.read(6);
    assert_eq!([offsets(&seen, 2), offsets(&seen, 3)], [[0, 1, 2]; 2]);

    let first = Member::start(first, ms(0));
    let second = setup.spawn([&topic]);
    world.grow_topic(&topic, 6);
    wait_until("each has half", || {
        first.assignment().len() == 3 && second.assignment().len() == 3
    });
}

fn members_with_different_topics_each_get_their_own(world: &World) {
    let (own, foreign) = (world.topic(1), world.topic(2));
    let setup = world.consumer().set("metadata.max.age.ms", 500);
    let oldest = setup.spawn([&own]);
    await_shares(&[&oldest], &[1]);

    let other = setup.spawn([&foreign]);
    await_shares(&[&oldest, &other], &[1, 2]);
    // Under the classic protocol only the leader can notice this, though it does not read it.
    world.grow_topic(&foreign, 3);

    assert_eq!(
        await_shares(&[&oldest, &other], &[1, 3]),
        [partitions(&own, [0]), partitions(&foreign, 0..3)]
    );
}
