use std::cell::Cell;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use klamm_smol::{Consumer, ConsumerConfig};
use smol::future::{FutureExt, yield_now, zip};
use smol::stream::StreamExt;
use smol::{LocalExecutor, channel};

use crate::support::{DEADLINE, Fixture, PARTITION, members, offsets, run};

/// Reads `count` records, by polling and from the stream in turn, and closes.
async fn consume(mut consumer: Consumer, count: usize) -> Vec<i64> {
    consumer.subscribe([PARTITION.0]).unwrap();
    let mut seen = Vec::new();
    while seen.len() < count {
        let records = match seen.len() % 2 {
            0 => consumer.poll().await.unwrap(),
            _ => consumer.stream().next().await.unwrap().unwrap(),
        };
        seen.extend(offsets(&records));
        records.commit().await.unwrap();
    }
    consumer.close().await.unwrap();
    seen
}

const ONE_AT_A_TIME: &[(&str, &str)] = &[("max.poll.records", "1")];

#[test]
fn a_placed_driver_shares_a_thread_with_its_consumer_and_ends_with_it() {
    let kafka = Fixture::with_records(3);
    let (consumer, driver) = Consumer::with_driver(kafka.config(ONE_AT_A_TIME)).unwrap();
    let executor = LocalExecutor::new();

    let both = zip(executor.spawn(consume(consumer, 3)), executor.spawn(driver));
    let (seen, ()) = run(executor.run(both));

    assert_eq!(seen, [0, 1, 2]);
    assert_eq!(kafka.committed(), Some(3));
    kafka.block_until(|cluster| members(cluster) == 0 && cluster.connections() == 0);
}

#[tokio::test]
async fn tokio_can_run_the_consumer() {
    let kafka = Fixture::with_records(3);
    let consumer = Consumer::new(kafka.config(ONE_AT_A_TIME)).unwrap();

    let seen = tokio::time::timeout(DEADLINE, tokio::spawn(consume(consumer, 3))).await;

    assert_eq!(seen.unwrap().unwrap(), [0, 1, 2]);
    assert_eq!(kafka.committed(), Some(3));
}

#[tokio::test]
async fn tokio_can_run_the_driver_too() {
    let kafka = Fixture::with_records(3);
    let (consumer, driver) = Consumer::with_driver(kafka.config(ONE_AT_A_TIME)).unwrap();

    let both = zip(tokio::spawn(consume(consumer, 3)), tokio::spawn(driver));
    let (seen, driver) = tokio::time::timeout(DEADLINE, both).await.unwrap();

    assert_eq!(seen.unwrap(), [0, 1, 2]);
    driver.unwrap();
}

#[test]
fn a_backlog_does_not_starve_the_executors_other_tasks() {
    let kafka = Fixture::with_records(200);
    let mut consumer = kafka.subscribed(ONE_AT_A_TIME);
    let turns = Cell::new(0);
    let neighbour = async {
        loop {
            turns.set(turns.get() + 1);
            yield_now().await;
        }
    };
    run(consumer.poll()).unwrap().ack();

    let work = async {
        for _ in 0..20 {
            consumer.poll().await.unwrap().ack();
            thread::sleep(Duration::from_millis(2));
        }
    };
    run(work.or(neighbour));

    assert!(turns.get() >= 19, "it had {} turns", turns.get());
}

#[test]
fn callbacks_that_block_or_panic_keep_their_order_and_hold_up_nothing_else() {
    let kafka = Fixture::with_records(1);
    let (mut consumer, driver) = Consumer::with_driver(kafka.config(&[])).unwrap();
    consumer.subscribe([PARTITION.0]).unwrap();
    let (release, released) = mpsc::channel();
    let (called, calls) = channel::unbounded();

    let application = async {
        consumer.poll().await.unwrap().ack();
        let first = called.clone();
        consumer.commit_acknowledged().then(move |_| {
            first.try_send("first starts").unwrap();
            released.recv_timeout(DEADLINE).unwrap_or(());
            first.try_send("first ends").unwrap();
            panic!("a callback's own bug");
        });
        assert_eq!(calls.recv().await, Ok("first starts"));
        let second = consumer.commit_acknowledged();
        second.then(move |_| called.try_send("second").unwrap());

        kafka.append(1);
        consumer.poll().await.unwrap().commit().await.unwrap();
        consumer.close().await.unwrap();
        assert!(calls.is_empty());
    };
    run(zip(application, driver));
    release.send(()).unwrap();

    assert_eq!(run(calls.collect::<Vec<_>>()), ["first ends", "second"]);
}

#[test]
fn a_broker_is_found_by_name() {
    let kafka = Fixture::with_records(1);
    let named = kafka
        .0
        .bootstrap_servers()
        .replace("127.0.0.1", "localhost");
    assert!(named.starts_with("localhost:"), "{named}");
    let settings = [
        ("bootstrap.servers", named.as_str()),
        ("group.id", "billing"),
    ];
    let consumer = Consumer::new(ConsumerConfig::from_pairs(settings).unwrap()).unwrap();

    assert_eq!(run(consume(consumer, 1)), [0]);
}
