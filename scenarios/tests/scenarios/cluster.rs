//! Reading on while leaders, replicas and addresses change.

use std::assert_matches;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{FetchRequest, MetadataRequest};
use klamm_core::{Error, GapCause};
use klamm_scenarios::wire::Tap;
use klamm_scenarios::{
    Kind, Relay, Scenario, World, assert_each_once, distinct, ms, numbered, offsets, places,
    unique, wait_until, wire,
};
use klamm_testkit::proxy::{Action, api};
use klamm_testkit::{Cluster, Record};

use crate::raw::Raw;
use crate::support::{await_held, hold, hold_fetches_with, jumps, range};

pub(crate) fn all() -> Vec<Scenario> {
    vec![
        Scenario::in_group(moving_leaders_and_the_coordinator_repeats_and_loses_nothing)
            .three_brokers(),
        Scenario::new(a_leader_hint_is_followed_without_metadata)
            .three_brokers()
            .kafka4(),
        Scenario::new(a_rack_is_served_by_its_follower_while_that_lives).three_brokers(),
        Scenario::new(a_follower_that_falls_behind_is_left_when_its_lease_ends).three_brokers(),
        Scenario::new(a_topic_that_moves_away_is_forgotten_by_its_old_session).three_brokers(),
        Scenario::new(an_old_leaders_reply_that_lands_late_repeats_nothing).three_brokers(),
        Scenario::new(three_brokers_that_have_all_moved_are_found_again).three_brokers(),
        Scenario::new(truncation_is_reported_even_after_the_log_has_regrown).three_brokers(),
        Scenario::in_group(a_cluster_that_has_moved_is_found_through_the_bootstrap_address),
        Scenario::new(a_broker_can_send_its_clients_back_to_the_bootstrap_address).kafka4(),
    ]
}

fn moving_leaders_and_the_coordinator_repeats_and_loses_nothing(world: &World) {
    let topic = world.topic_with(2, 100);
    let setup = world.consumer().set("auto.commit.interval.ms", 50);
    let mut member = setup
        .set("max.poll.records", 10)
        .pace(ms(2))
        .spawn([&topic]);
    wait_until("it reads", || !member.records().is_empty());

    for broker in [2, 3, 1] {
        world.move_leader(&topic, broker % 2, broker);
        world.produce_numbered(&topic, 0..2, 0..100);
        world.move_coordinator(broker);
    }
    wait_until("all is read", || {
        distinct([places(&member.records())]) == 800
    });
    let counters = member.status().counters;
    member.close().unwrap();

    assert_each_once(world, &topic, [places(&member.records())]);
    assert_eq!(world.committed(&topic), [Some(400); 2]);
    assert_eq!(
        (member.errors(), counters.gaps, counters.losses),
        (vec![], 0, 0)
    );
}

fn a_leader_hint_is_followed_without_metadata(world: &World) {
    let (topic, relay) = (world.topic_with(1, 5), world.relay());
    let mut reader = world.reader().via(&relay).assign(&topic, [0]);
    reader.catch_up(1);
    relay
        .brokers()
        .iter()
        .for_each(|proxy| hold(proxy, api::METADATA));

    world.move_leader(&topic, 0, world.leader(&topic, 0).unwrap() % 3 + 1);
    world.produce(&topic, numbered(0, 5..8));

    assert_eq!(offsets(&reader.read(3), 0), range(5..8));
}

fn a_rack_is_served_by_its_follower_while_that_lives(world: &World) {
    let (topic, relay) = (world.topic_with(1, 5), world.relay());
    world.move_leader(&topic, 0, 1);
    let setup = world
        .reader()
        .via(&relay)
        .set("client.rack", Cluster::rack(2));
    let served = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&served);
    relay.broker(2).on_response(api::FETCH, move |frame| {
        flag.fetch_or(frame.replace(b"nearby", b"nearby"), Ordering::Relaxed);
        Action::Forward
    });
    let mut reader = setup.assign(&topic, [0]);
    reader.read(5);
    reader.idle_until("it asks the follower", |_| {
        relay.broker(2).requests(api::FETCH) > 0
    });

    world.produce(&topic, vec![Record::to(0).value("nearby")]);
    assert_eq!(reader.read(1)[0].text(), "nearby");
    assert!(served.load(Ordering::Relaxed));

    world.stop_broker(2);
    world.produce(&topic, numbered(0, 6..9));
    assert_eq!(offsets(&reader.read(3), 0), range(6..9));
    assert_eq!(reader.gaps(), []);
}

fn a_follower_that_falls_behind_is_left_when_its_lease_ends(world: &World) {
    let (topic, relay) = (world.topic_with(1, 5), world.relay());
    world.move_leader(&topic, 0, 1);
    let setup = world
        .reader()
        .via(&relay)
        .set("client.rack", Cluster::rack(2));
    let mut reader = setup.set("metadata.max.age.ms", 1000).assign(&topic, [0]);
    reader.read(5);
    reader.idle_until("it asks the follower", |_| {
        relay.broker(2).requests(api::FETCH) > 0
    });

    match world.kind() {
        Kind::Sim(server) => server.cluster().stall_follower((&topic, 0), 2).unwrap(),
        // A real follower cannot be made to lag and yet answer. So the relay withholds its
        // records, and keeps the leader from recommending it again.
        Kind::Kafka(_) => {
            wire::on_fetched(relay.broker(2), |it| it.records = None);
            wire::on_request(relay.broker(1), |it: &mut FetchRequest| {
                it.rack_id = "".into()
            });
        }
    }
    world.produce(&topic, numbered(0, 5..8));

    assert_eq!(offsets(&reader.read(3), 0), range(5..8));
    assert_eq!(reader.gaps(), []);
    assert_eq!(relay.broker(2).requests(api::LIST_OFFSETS), 0);
}

fn a_topic_that_moves_away_is_forgotten_by_its_old_session(world: &World) {
    let ([stays, moves], relay) = ([(); 2].map(|()| world.topic(1)), world.relay());
    let mut reader = world
        .reader()
        .via(&relay)
        .set("fetch.max.wait.ms", 50)
        .open();
    for topic in [&stays, &moves] {
        world.move_leader(topic, 0, 1);
    }
    reader.assign([(&stays, 0), (&moves, 0)]).unwrap();
    reader.catch_up(2);
    let fetches = Tap::<FetchRequest>::on(relay.broker(1));
    reader.idle_until("its session is steady", |_| {
        fetches.saw(|it| it.session_epoch > 2 && it.topics.is_empty())
    });
    let fetches = Tap::<FetchRequest>::on(relay.broker(1));

    world.move_leader(&moves, 0, 2);

    reader.idle_until("a fetch forgets the topic by its id", |_| {
        fetches.saw(|it| matches!(&it.forgotten_topics_data[..], [one] if !one.topic_id.is_nil()))
    });
    for topic in [&stays, &moves] {
        world.produce(topic, numbered(0, 0..1));
        assert_eq!(reader.read(1)[0].at.topic.as_str(), topic);
    }
}

/// The first fetch at a new leader is also what checks the position against its log.
fn an_old_leaders_reply_that_lands_late_repeats_nothing(world: &World) {
    let (topic, relay) = (world.topic_with(1, 5), world.relay());
    let (old, new) = (relay.broker(1), relay.broker(2));
    world.move_leader(&topic, 0, 1);
    let setup = world.reader().via(&relay).set("metadata.max.age.ms", 100);
    let mut reader = setup.assign(&topic, [0]);
    reader.read(5);
    for proxy in [old, new] {
        hold_fetches_with(proxy, "twice");
    }
    world.produce(&topic, vec![Record::to(0).value("twice")]);
    await_held(old);
    world.move_leader(&topic, 0, 2);
    await_held(new);

    old.heal();
    reader.idle_for(ms(200));
    new.heal();

    world.produce(&topic, numbered(0, 6..8));
    assert_eq!(offsets(&reader.read(3), 0), range(5..8));
    reader.idle_for(ms(200));
}

/// A topic with ten records, of which only the leader has the last five.
fn topic_with_fragile_tail(world: &World) -> String {
    let topic = unique("topic");
    match world.kind() {
        Kind::Kafka(kafka) => {
            let builder = kafka.topic(&topic).assignment(&[&[1, 2]]);
            builder.set("unclean.leader.election.enable", true).create();
        }
        Kind::Sim(_) => world.topic_named(&topic, 1),
    }
    world.produce(&topic, numbered(0, 0..5));
    world.stop_broker(2);
    world.produce(&topic, numbered(0, 5..10));
    topic
}

fn elect_the_stale_replica(world: &World, topic: &str) {
    world.kill_broker(1);
    world.start_broker(2);
    if let Kind::Sim(server) = world.kind() {
        server.cluster().truncate((topic, 0), 5).unwrap();
        world.move_leader(topic, 0, 2);
    }
    wait_until("broker 2 leads", || {
        if let Kind::Kafka(_) = world.kind() {
            Raw::new(world, topic).elect_uncleanly();
        }
        world.leader(topic, 0) == Some(2)
    });
}

fn truncation_is_reported_even_after_the_log_has_regrown(world: &World) {
    world.move_coordinator(3);
    let (topic, relay) = (topic_with_fragile_tail(world), world.relay());
    let reader = |policy| {
        world
            .reader()
            .via(&relay)
            .set("auto.offset.reset", policy)
            .assign(&topic, [0])
    };
    let (mut lenient, mut strict) = (reader("earliest"), reader("none"));
    strict
        .seek((&topic, 0), klamm_core::Seek::Beginning)
        .unwrap();
    let other_group = world.consumer().set("group.id", world.new_group());
    for consumer in [&mut lenient, &mut strict] {
        consumer.read(10);
    }
    for group in [&world.consumer(), &other_group] {
        let mut member = group.subscribe([&topic]);
        member.read(10);
        member.close().unwrap();
    }

    relay.brokers().iter().for_each(|proxy| proxy.cut_all());
    elect_the_stale_replica(world, &topic);
    // A commit that is beyond the end for now is no reason to start all over.
    let mut early = other_group.subscribe([&topic]);
    assert_eq!(early.catch_up(1), []);
    assert_eq!(jumps(early.gaps()), [(GapCause::Truncated, 10, 5)]);
    world.produce(&topic, numbered(0, 105..115));
    relay.brokers().iter().for_each(|proxy| proxy.heal());

    for mut consumer in [lenient, world.consumer().subscribe([&topic])] {
        let seen = consumer.read(10);
        assert_eq!((offsets(&seen, 0), seen[0].text()), (range(5..15), "105"));
        assert_eq!(jumps(consumer.gaps()), [(GapCause::Truncated, 10, 5)]);
    }
    let error = strict.next_error();
    assert_matches!(error, Error::OutOfRange { .. });
}

/// Has `front` send those who bootstrap from it to a new way into the cluster.
fn redirect(world: &World, front: &Relay) -> Relay {
    let entrance = world.relay();
    for (broker, proxy) in (1..).zip(entrance.brokers()) {
        front.advertise(broker, proxy.address().parse().unwrap());
    }
    entrance
}

fn a_cluster_that_has_moved_is_found_through_the_bootstrap_address(world: &World) {
    let (topic, front) = (world.topic_with(1, 5), world.relay());
    let old = redirect(world, &front);
    let mut consumer = world.consumer().via(&front).subscribe([&topic]);
    consumer.read(5);

    let new = redirect(world, &front);
    old.brokers().iter().for_each(|proxy| proxy.cut_all());
    world.produce(&topic, numbered(0, 5..8));

    assert_eq!(offsets(&consumer.read(3), 0), range(5..8));
    consumer.close().unwrap();
    assert!(new.brokers().iter().any(|it| it.requests(api::FETCH) > 0));
    assert_eq!(world.committed(&topic), [Some(8)]);
}

fn three_brokers_that_have_all_moved_are_found_again(world: &World) {
    a_cluster_that_has_moved_is_found_through_the_bootstrap_address(world);
}

fn a_broker_can_send_its_clients_back_to_the_bootstrap_address(world: &World) {
    let (topic, front) = (world.topic_with(1, 5), world.relay());
    let old = redirect(world, &front);
    let setup = world.reader().via(&front).set("metadata.max.age.ms", 100);
    let mut reader = setup.assign(&topic, [0]);
    reader.read(5);
    front.cut_all();
    reader.idle_until("it asks the broker", |_| old.requests(api::METADATA) > 0);

    let new = redirect(world, &front);
    front.heal();
    wire::on_response::<MetadataRequest>(&old, |response| {
        response.error_code = ResponseError::RebootstrapRequired.code();
    });

    reader.idle_until("it fetches from the new address", |_| {
        new.requests(api::FETCH) > 0
    });
    world.produce(&topic, numbered(0, 5..8));
    assert_eq!(offsets(&reader.read(3), 0), range(5..8));
}
