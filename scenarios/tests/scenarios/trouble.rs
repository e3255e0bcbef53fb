//! What needs a person gets an error that names the cause, and never looks like an empty topic.

use std::assert_matches;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Instant;

use klamm_core::{CloseOptions, Error, GapCause, Waiting};
use klamm_scenarios::{
    Consumer, Relay, Scenario, Wait, World, ms, numbered, offsets, unique, wait_until,
};
use klamm_testkit::proxy::{Action, api};
use klamm_testkit::{Port, Record};

use crate::support::{assert_says, at, jumps, partition_status, range, records_after_errors};

pub(crate) fn all() -> Vec<Scenario> {
    vec![
        Scenario::in_group(an_unreachable_broker_is_named).sim_only(),
        Scenario::new(a_web_server_is_not_taken_for_kafka).sim_only(),
        Scenario::new(a_port_that_stays_silent_times_out).sim_only(),
        Scenario::new(a_port_that_hangs_up_is_named).sim_only(),
        Scenario::in_group(a_wrong_advertised_listener_is_named_until_it_is_mended),
        Scenario::in_group(a_missing_topic_is_named_and_read_once_it_exists),
        Scenario::new(a_missing_partition_is_named),
        Scenario::in_group(a_corrupt_batch_stops_its_partition_alone_until_it_is_skipped),
        Scenario::new(a_batch_that_was_damaged_in_transit_is_read_after_a_seek),
        Scenario::in_group(close_keeps_its_deadline_with_the_broker_down).own_broker(),
        Scenario::in_group(close_keeps_its_deadline_with_the_broker_silent),
    ]
}

/// A port on which `serve` answers every connection.
fn impostor(serve: fn(TcpStream) -> io::Result<()>) -> SocketAddr {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || listener.incoming().flatten().map(serve).for_each(drop));
    address
}

/// Polls and questions both fail with the address and `cause`, and closing does not hang.
#[track_caller]
fn assert_unreachable(world: &World, address: SocketAddr, cause: &str) {
    let setup = world.consumer().set("bootstrap.servers", address);
    let setup = setup.set("socket.connection.setup.timeout.ms", 2000);
    let mut consumer = setup.subscribe(["orders"]);

    let from_poll = consumer.next_error();
    let from_question = consumer.partitions("orders").wait().unwrap_err();

    for error in [from_poll, from_question] {
        assert_matches!(error, Error::Unreachable { .. });
        assert_says(&error, &[&address.to_string(), cause, "bootstrap.servers"]);
    }
    consumer.close().unwrap();
}

fn an_unreachable_broker_is_named(world: &World) {
    let dead = Port::reserve();
    assert_unreachable(world, dead.address(), "refused");
}

fn a_web_server_is_not_taken_for_kafka(world: &World) {
    let address = impostor(|mut socket| {
        socket.read_exact(&mut [0; 4])?;
        socket.write_all(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n")?;
        io::copy(&mut socket, &mut io::sink()).map(drop)
    });
    assert_unreachable(
        world,
        address,
        "not a Kafka broker: its answer begins \"HTTP",
    );
}

fn a_port_that_stays_silent_times_out(world: &World) {
    let address = impostor(|mut socket| io::copy(&mut socket, &mut io::sink()).map(drop));
    assert_unreachable(world, address, "timed out");
}

/// With the request unread, the client sees a reset in place of an orderly end.
fn a_port_that_hangs_up_is_named(world: &World) {
    let after_reading = impostor(|mut socket| socket.read(&mut [0; 4096]).map(drop));
    let without_reading = impostor(|socket| socket.peek(&mut [0]).map(drop));
    for address in [after_reading, without_reading] {
        assert_unreachable(world, address, "not be a Kafka broker");
    }
}

fn a_wrong_advertised_listener_is_named_until_it_is_mended(world: &World) {
    let topic = world.topic_with(1, 7);
    let (relay, dead) = (world.relay(), Port::reserve());
    relay.advertise(1, dead.address());
    let mut consumer = world.consumer().via(&relay).subscribe([&topic]);

    let error = consumer.next_error();
    assert_says(
        &error,
        &[&dead.address().to_string(), "advertised.listeners"],
    );

    relay.advertise(1, world.addresses()[0]);
    assert_eq!(records_after_errors(&mut consumer).len(), 7);
}

fn a_missing_topic_is_named_and_read_once_it_exists(world: &World) {
    let topic = unique("missing");
    let mut consumer = world.consumer().subscribe([&topic]);

    let error = consumer.next_error();
    assert_matches!(error, Error::UnknownTopic { .. });
    assert_says(&error, &[&topic, "does not exist"]);

    world.topic_named(&topic, 2);
    world.produce_numbered(&topic, 0..2, 0..3);
    wait_until("it is found", || consumer.partitions(&topic).wait().is_ok());
    consumer.read(6);
}

fn a_missing_partition_is_named(world: &World) {
    let topic = world.topic(2);
    let mut reader = world.reader().assign(&topic, [5]);

    assert_says(
        &reader.next_error(),
        &[&format!("{topic}-5 does not exist"), "has 2"],
    );
}

/// Partition 0 has batches at 0, 3 and 5, and the relay damages the one in the middle.
fn corrupt_topic(world: &World) -> (String, Relay) {
    let topic = world.topic_with(2, 3);
    let precious = Record::to(0).value("precious");
    world.produce(&topic, vec![precious.clone(), precious]);
    world.produce(&topic, numbered(0, 5..8));
    let relay = world.relay();
    relay.on_response(api::FETCH, |frame| {
        frame.replace(b"precious", b"tampered");
        Action::Forward
    });
    (topic, relay)
}

fn a_corrupt_batch_stops_its_partition_alone_until_it_is_skipped(world: &World) {
    let (topic, relay) = corrupt_topic(world);
    let mut consumer = world.consumer().via(&relay).subscribe([&topic]);

    let (before, error) = consumer.read_until_error();
    assert_eq!(offsets(&before, 0), range(0..3));
    assert_matches!(error, Error::Corrupt { .. });
    assert_says(
        &error,
        &[
            &format!("{topic}-0"),
            "offsets 3 to 4",
            "CRC",
            "skip_corrupt",
        ],
    );
    let status = partition_status(&consumer, &topic, 0);
    assert_eq!(
        (status.waiting, status.last_error),
        (Waiting::Seek, Some(error))
    );

    // Pausing only silences the reminders of that error.
    consumer.pause([at(&topic, 0)]).unwrap();
    world.produce(&topic, numbered(1, 3..6));
    let others = consumer.read(6 - offsets(&before, 1).len());
    assert_eq!(offsets(&[before, others].concat(), 1), range(0..6));
    consumer.commit_acknowledged().wait().unwrap();
    assert_eq!(world.committed(&topic), [Some(3), Some(6)]);
    consumer.skip_corrupt((&topic, 1)).unwrap_err();

    consumer.resume([at(&topic, 0)]).unwrap();
    assert_eq!(
        consumer.skip_corrupt((&topic, 0)).unwrap().offset().get(),
        5
    );
    assert_eq!(offsets(&consumer.read(3), 0), range(5..8));
    assert_eq!(jumps(consumer.gaps()), [(GapCause::Skipped, 3, 5)]);
}

fn a_batch_that_was_damaged_in_transit_is_read_after_a_seek(world: &World) {
    let (topic, relay) = corrupt_topic(world);
    let mut reader = world.reader().via(&relay).assign(&topic, [0]);
    let (_, Error::Corrupt { corruption, .. }) = reader.read_until_error() else {
        panic!("the error is not about the batch");
    };

    relay.heal();
    reader.seek((&topic, 0), corruption.start()).unwrap();

    assert_eq!(offsets(&reader.read(5), 0), range(3..8));
}

/// The last commit cannot be stored, which closing must say.
#[track_caller]
fn assert_closes_in_time(consumer: Consumer) {
    let began = Instant::now();
    let outcome = consumer.close_with(CloseOptions::default().timeout(ms(1500)));

    assert!(began.elapsed() < ms(5000), "{:?}", began.elapsed());
    assert_says(&outcome.unwrap_err(), &["commit failed", "timed out"]);
}

fn close_keeps_its_deadline_with_the_broker_down(world: &World) {
    let topic = world.topic_with(1, 7);
    let mut consumer = world.consumer().subscribe([&topic]);
    let records = consumer.next_records();

    world.kill_broker(1);
    records.ack();

    assert_closes_in_time(consumer);
}

fn close_keeps_its_deadline_with_the_broker_silent(world: &World) {
    let (topic, relay) = (world.topic_with(1, 7), world.relay());
    let mut consumer = world.consumer().via(&relay).subscribe([&topic]);
    let records = consumer.next_records();

    relay.silence_all();
    records.ack();

    assert_closes_in_time(consumer);
}
