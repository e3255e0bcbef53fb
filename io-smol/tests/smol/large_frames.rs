//! Frames so large that the driver lends their socket to a blocking thread.

use std::assert_matches;
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};

use klamm_smol::{Consumer, ConsumerConfig};
use smol::{Async, Task};

use crate::support::{DEADLINE, Fixture, PARTITION, run};

const LARGE: usize = 900 << 10;

/// A consumer, and its connection from a broker that has begun a large frame and then stalled.
fn stalled_in_a_frame(broker: &TcpListener) -> (Consumer, Task<()>, TcpStream) {
    let address = broker.local_addr().unwrap().to_string();
    // No timeout of the client's may end the connection in a test's place.
    let config = ConsumerConfig::builder()
        .bootstrap_servers(&address)
        .set("socket.connection.setup.timeout.ms", "600000")
        .set("request.timeout.ms", "600000");
    let (consumer, driver) = Consumer::with_driver(config.build().unwrap()).unwrap();
    let driver = smol::spawn(driver);
    consumer.assign([PARTITION]).unwrap();

    let (mut stream, _) = broker.accept().unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    let mut length = [0; 4];
    stream.read_exact(&mut length).unwrap();
    let mut request = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut request).unwrap();
    stream.write_all(&(LARGE as u32).to_be_bytes()).unwrap();
    stream.write_all(&vec![0; LARGE - 1]).unwrap();
    (consumer, driver, stream)
}

#[test]
fn large_records_arrive_whole_and_their_socket_serves_on() {
    let kafka = Fixture::with_records(0);
    let mut consumer = kafka.subscribed(&[]);

    for size in [LARGE, 10, LARGE + 1] {
        let value = Vec::from_iter((0..size).map(|at| (at % 251) as u8));
        (kafka.0.cluster().append(PARTITION, [value.clone()])).unwrap();

        let records = run(consumer.poll()).unwrap();
        assert!(records.iter().map(|it| it.value()).eq([Some(&value[..])]));
        records.ack();
    }
}

#[test]
fn dropping_the_driver_ends_a_read_that_has_stalled() {
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    let (_consumer, driver, mut stream) = stalled_in_a_frame(&broker);

    run(driver.cancel());

    // Bytes that were still unread turn the end into a reset.
    let end = stream.read(&mut [0]).map_err(|error| error.kind());
    assert_matches!(end, Ok(0) | Err(ErrorKind::ConnectionReset));
}

#[test]
fn a_frame_that_is_cut_short_has_the_broker_dialled_again() {
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    let (_consumer, _driver, stream) = stalled_in_a_frame(&broker);

    drop(stream);

    run(Async::new(broker).unwrap().accept()).unwrap();
}
