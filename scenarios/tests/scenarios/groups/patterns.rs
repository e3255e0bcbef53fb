//! Choosing topics by pattern, in the client or in the coordinator.

use klamm_core::{ConsumerHandle, Result};
use klamm_scenarios::GroupProtocol::{Classic, Consumer};
use klamm_scenarios::{Member, Scenario, World, ms, unique, wait_until};

use super::support::{announced, assert_refused_for_good, is_misuse, next_assigned, partitions};

pub(super) fn all() -> Vec<Scenario> {
    vec![
        Scenario::in_group(a_pattern_follows_topics_as_they_come_and_go),
        Scenario::in_group(a_broker_pattern_follows_topics_as_they_come_and_go).only(Consumer),
        Scenario::in_group(a_pattern_that_matches_nothing_yet_waits),
        Scenario::in_group(a_bad_pattern_is_refused_and_changes_nothing),
        Scenario::in_group(a_pattern_that_the_broker_refuses_is_fatal).only(Consumer),
        Scenario::in_group(a_broker_pattern_needs_the_consumer_protocol).only(Classic),
    ]
}

fn follows_topics(world: &World, subscribe: fn(&ConsumerHandle, &str) -> Result<()>) {
    let stem = unique("topic");
    let [old, new, longer] = ["1", "2", "1x"].map(|end| format!("{stem}.{end}"));
    world.topic_named(&old, 1);
    world.topic_named(&longer, 1);
    let setup = world.consumer().set("metadata.max.age.ms", 500);
    let member = Member::start(setup.open(), ms(0));
    let await_topics = |topics: &[&String]| {
        let all = topics.iter().flat_map(|it| partitions(it, [0])).collect();
        wait_until("it has those topics", || announced(&member) == all);
    };

    subscribe(&member, &format!(r"{stem}\.\d")).unwrap();
    await_topics(&[&old]);
    world.topic_named(&new, 1);
    world.produce_numbered(&new, 0..1, 0..3);
    await_topics(&[&old, &new]);
    wait_until("the new topic is read", || member.records().len() == 3);
    world.delete_topic(&old);
    await_topics(&[&new]);

    member.subscribe([&longer]).unwrap();
    await_topics(&[&longer]);
    assert_eq!(member.errors(), []);
}

fn a_pattern_follows_topics_as_they_come_and_go(world: &World) {
    follows_topics(world, ConsumerHandle::subscribe_pattern);
}

fn a_broker_pattern_follows_topics_as_they_come_and_go(world: &World) {
    follows_topics(world, ConsumerHandle::subscribe_broker_pattern);
}

fn a_pattern_that_matches_nothing_yet_waits(world: &World) {
    let topic = unique("topic");
    let mut consumer = world.consumer().set("metadata.max.age.ms", 500).open();
    consumer.subscribe_pattern(&format!("{topic}.*")).unwrap();
    consumer.idle_until("it has joined", |it| it.status().counters.rebalances > 0);

    world.topic_named(&topic, 1);
    world.produce_numbered(&topic, 0..1, 0..3);

    assert_eq!(consumer.read(3).len(), 3);
}

fn a_bad_pattern_is_refused_and_changes_nothing(world: &World) {
    let topic = world.topic_with(1, 3);
    let mut consumer = world.consumer().subscribe([&topic]);

    assert!(is_misuse(consumer.subscribe_pattern("(orders")));
    assert!(is_misuse(consumer.subscribe_broker_pattern("")));

    assert_eq!(consumer.catch_up(1).len(), 3);
}

fn a_pattern_that_the_broker_refuses_is_fatal(world: &World) {
    let mut consumer = world.consumer().subscribe([world.topic(1)]);
    next_assigned(&mut consumer);

    consumer.subscribe_broker_pattern("(orders").unwrap();

    assert_refused_for_good(&mut consumer, "INVALID_REGULAR_EXPRESSION");
    consumer.close().unwrap();
    assert_eq!(world.describe_group(world.group()).members, []);
}

fn a_broker_pattern_needs_the_consumer_protocol(world: &World) {
    let consumer = world.consumer().open();
    assert!(is_misuse(consumer.subscribe_broker_pattern("orders.*")));
}
