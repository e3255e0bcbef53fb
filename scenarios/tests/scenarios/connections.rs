//! Connections that fail, idle or fall silent, and calls that are given up half way.

use std::time::{Duration, Instant};

use kafka_protocol::messages::MetadataRequest;
use klamm_core::{Checkpoint, ConsumerHandle, Position};
use klamm_scenarios::{Kind, Scenario, Wait, World, ms, numbered, offsets, wait_until, wire};
use klamm_testkit::proxy::{Action, api};

use crate::support::{commit_at, range, records_after_errors};

const IMPATIENT_BROKER: &[(&str, &str)] = &[("connections.max.idle.ms", "2000")];

pub(crate) fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(lookups_and_fetches_that_fail_in_transit_never_move_the_position)
            .one_driver(),
        Scenario::new(a_name_that_does_not_resolve_never_moves_the_position),
        Scenario::new(an_idle_connection_is_retired_and_dialled_again).one_driver(),
        Scenario::new(a_connection_that_the_broker_closed_as_idle_fails_no_call)
            .broker_with(IMPATIENT_BROKER)
            .one_driver()
            .full(),
        Scenario::new(connections_that_are_dropped_in_silence_are_replaced),
        Scenario::new(calls_that_are_given_up_while_they_are_written_spoil_no_connection),
        Scenario::new(a_poll_gives_the_records_that_are_queued_behind_an_event),
    ]
}

/// The first fetch also checks the position's leader epoch.
fn lookups_and_fetches_that_fail_in_transit_never_move_the_position(world: &World) {
    let topic = world.topic_with(2, 10);
    let setup = world.consumer().manual_commit();
    let mut first = setup.clone().set("max.poll.records", 4).assign(&topic, [0]);
    first.next_records().commit().wait().unwrap();

    for api in [api::OFFSET_FETCH, api::LIST_OFFSETS, api::FETCH] {
        let relay = world.relay();
        let mut faults = [Action::Cut, Action::Silence, Action::Cut].into_iter();
        relay.on_response(api, move |_| faults.next().unwrap_or(Action::Forward));
        let setup = setup.clone().via(&relay).set("request.timeout.ms", 2000);
        let mut consumer = setup.assign(&topic, 0..2);

        let seen = consumer.catch_up(2);

        assert_eq!(
            [offsets(&seen, 0), offsets(&seen, 1)],
            [range(4..10), range(0..10)]
        );
        assert!(relay.requests(api) > 3 && consumer.gaps().is_empty());
    }
}

fn a_name_that_does_not_resolve_never_moves_the_position(world: &World) {
    let (topic, relay) = (world.topic_with(1, 10), world.relay());
    let setup = world.consumer().set("auto.offset.reset", "latest");
    commit_at(&setup.open(), &topic, 4).wait().unwrap();
    // The system refuses such a name without asking a name server.
    wire::on_response::<MetadataRequest>(&relay, |it| it.brokers[0].host = "no\0where".into());

    let mut consumer = setup.via(&relay).assign(&topic, [0]);
    wait_until("it has failed thrice", || {
        consumer.status().traffic.connection_failures >= 3
    });
    assert_eq!(relay.requests(api::FETCH), 0);
    relay.heal();

    let records = records_after_errors(&mut consumer);
    assert_eq!(records.iter().next().unwrap().offset().get(), 4);
    assert_eq!(consumer.gaps(), []);
}

fn an_idle_connection_is_retired_and_dialled_again(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    let setup = world.consumer().via(&relay);
    let consumer = setup.set("connections.max.idle.ms", 300).open();
    commit_at(&consumer, &topic, 1).wait().unwrap();

    wait_until("none is left", || relay.open_connections() == 0);

    commit_at(&consumer, &topic, 2).wait().unwrap();
    assert_eq!(consumer.status().traffic.connection_failures, 0);
}

fn a_connection_that_the_broker_closed_as_idle_fails_no_call(world: &World) {
    let (topic, relay) = (world.topic_with(1, 5), world.relay());
    let mut consumer = world.consumer().via(&relay).open();
    commit_at(&consumer, &topic, 1).wait().unwrap();

    let accepted = relay.accepted_connections();
    if let Kind::Sim(_) = world.kind() {
        relay.cut();
    }
    wait_until("they have been closed", || {
        relay.open_connections() == 0 || relay.accepted_connections() > accepted
    });

    commit_at(&consumer, &topic, 2).wait().unwrap();
    consumer.assign([(&topic, 0)]).unwrap();
    assert_eq!(offsets(&consumer.read(3), 0), range(2..5));
}

fn connections_that_are_dropped_in_silence_are_replaced(world: &World) {
    let (topic, relay) = (world.topic_with(1, 5), world.relay());
    let setup = world.consumer().via(&relay).set("request.timeout.ms", 2000);
    let mut consumer = setup.assign(&topic, [0]);
    consumer.read(5);

    relay.silence();
    world.produce(&topic, numbered(0, 5..8));

    consumer.commit_acknowledged().wait().unwrap();
    assert_eq!(offsets(&consumer.read(3), 0), range(5..8));
}

/// Each of these commits is 40 KB, which a driver does not write in passing.
fn calls_that_are_given_up_while_they_are_written_spoil_no_connection(world: &World) {
    let (topic, relay) = (world.topic(10), world.relay());
    let mut consumer = world
        .consumer()
        .manual_commit()
        .via(&relay)
        .assign(&topic, [0]);
    consumer.catch_up(1);
    let handle = ConsumerHandle::clone(&consumer);
    let commit = |offset| {
        let checkpoint = Checkpoint::new(Position::before(offset), "x".repeat(4000));
        handle.commit_offsets((0..10).map(|it| ((&topic, it), checkpoint.clone())))
    };
    relay.delay_requests(ms(2));

    for offset in 1..30 {
        let patience = Duration::from_micros(100 * offset as u64);
        drop(commit(offset).timeout(patience).wait());
        assert!(consumer.poll(patience).unwrap().is_empty());
    }

    commit(30).wait().unwrap();
    assert_eq!(world.committed(&topic), [Some(30); 10]);
    assert_eq!(consumer.status().traffic.connection_failures, 0);
}

/// Nothing more comes from the broker for twenty seconds, so nothing else could wake the poll.
fn a_poll_gives_the_records_that_are_queued_behind_an_event(world: &World) {
    let topic = world.topic(2);
    world.produce(&topic, numbered(1, 0..3));
    let setup = world.reader().set("fetch.max.wait.ms", 20_000);
    let mut reader = setup.assign(&topic, 0..2);
    wait_until("one has caught up, and the other has records", || {
        [0, 1].map(|it| reader.lag((&topic, it))) == [Some(0), Some(3)]
    });

    let began = Instant::now();
    assert_eq!(reader.poll(ms(20_000)).unwrap().len(), 3);
    assert!(began.elapsed() < ms(4000), "{:?}", began.elapsed());
}
