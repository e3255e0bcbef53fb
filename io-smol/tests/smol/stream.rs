use std::assert_matches;
use std::time::Duration;

use klamm_smol::{Consumer, Error};
use smol::Timer;
use smol::future::zip;
use smol::stream::StreamExt;

use crate::support::{Fixture, PARTITION, offsets, run};

#[test]
fn a_stream_gives_a_backlog_and_then_waits_for_more() {
    let kafka = Fixture::with_records(4);
    let mut consumer = kafka.subscribed(&[("max.poll.records", "2")]);

    let seen = run(async {
        let mut stream = consumer.stream().map(|records| {
            let records = records.unwrap();
            let seen = offsets(&records);
            records.ack();
            seen
        });
        let mut seen: Vec<_> = (&mut stream).take(2).collect().await;
        let produce = async {
            Timer::after(Duration::from_millis(50)).await;
            kafka.append(1);
        };
        seen.extend(zip(stream.next(), produce).await.0);
        seen
    });
    run(consumer.close()).unwrap();

    assert_eq!(seen, [vec![0, 1], vec![2, 3], vec![4]]);
    assert_eq!(kafka.committed(), Some(5));
}

#[test]
fn a_stream_goes_on_after_an_error_that_is_not_fatal() {
    let kafka = Fixture::with_records(2);
    let mut consumer = kafka.subscribed(&[]);
    let mut stream = consumer.stream();

    drop(run(stream.next()).unwrap().unwrap());

    let error = run(stream.next()).unwrap().unwrap_err();
    assert_matches!(error, Error::Unacknowledged { .. });
    assert_eq!(offsets(&run(stream.next()).unwrap().unwrap()), [0, 1]);
}

#[test]
fn a_stream_ends_after_a_fatal_error() {
    let kafka = Fixture::with_records(0);
    let (mut consumer, driver) = Consumer::with_driver(kafka.config(&[])).unwrap();
    consumer.subscribe([PARTITION.0]).unwrap();
    drop(driver);

    let items: Vec<_> = run(consumer.stream().take(5).collect());

    assert_matches!(items[..], [Err(Error::Closed)], "{items:?}");
}
