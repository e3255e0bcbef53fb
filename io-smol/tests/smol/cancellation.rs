use std::assert_matches;
use std::pin::pin;
use std::time::Duration;

use klamm_sim::{Api, Fault, Injection};
use klamm_smol::{CloseOptions, Consumer, Error, Event, Records};
use smol::future::{poll_once, yield_now};
use smol::stream::StreamExt;
use smol::{Timer, channel};

use crate::support::{Fixture, PARTITION, members, offsets, run};

/// Polls `future` up to `polls` times, and then drops it.
async fn cancel_after<T>(polls: usize, future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    for _ in 0..polls {
        if let Some(output) = poll_once(&mut future).await {
            return Some(output);
        }
        Timer::after(Duration::from_micros(100)).await;
    }
    None
}

async fn try_for_records(consumer: &mut Consumer, round: usize) -> Option<Records> {
    let polls = round % 4;
    match round % 3 {
        0 => Some(cancel_after(polls, consumer.poll()).await?.unwrap()),
        1 => cancel_after(polls, consumer.stream().try_next())
            .await?
            .unwrap(),
        _ => match cancel_after(polls, consumer.poll_event()).await?.unwrap() {
            Event::Records(records) => Some(records),
            _ => None,
        },
    }
}

#[test]
fn futures_dropped_at_every_point_lose_and_repeat_nothing() {
    let kafka = Fixture::with_records(10);
    let settings = [("enable.auto.commit", "false"), ("max.poll.records", "3")];
    let mut consumer = kafka.subscribed(&settings);
    let (mut seen, mut empty_handed) = (Vec::new(), 0);

    run(async {
        for round in 0.. {
            let Some(records) = try_for_records(&mut consumer, round).await else {
                empty_handed += 1;
                yield_now().await;
                continue;
            };
            seen.extend(offsets(&records));
            cancel_after(round % 5, records.commit())
                .await
                .transpose()
                .unwrap();
            match seen.len() {
                500.. => break,
                count if count % 10 == 0 => kafka.append(10),
                _ => {}
            }
        }
        consumer.close().await.unwrap();
    });

    assert_eq!(seen, Vec::from_iter(0..500));
    assert_eq!(kafka.committed(), Some(500));
    assert!(empty_handed > 50, "only {empty_handed} were cancelled");
}

#[test]
fn a_slow_caller_who_polls_each_future_once_still_gets_records() {
    let kafka = Fixture::with_records(5);
    let mut consumer = kafka.subscribed(&[("max.poll.records", "1")]);
    let mut seen = Vec::new();

    run(async {
        while seen.len() < 5 {
            if let Some(records) = poll_once(consumer.poll()).await.transpose().unwrap() {
                seen.extend(offsets(&records));
                records.ack();
            }
            Timer::after(Duration::from_millis(5)).await;
        }
    });

    assert_eq!(seen, [0, 1, 2, 3, 4]);
}

#[test]
fn records_held_by_a_cancelled_task_come_again() {
    let kafka = Fixture::with_records(3);
    let mut consumer = kafka.subscribed(&[]);

    run(async {
        let records = consumer.poll().await.unwrap();
        let worker = smol::spawn(async {
            std::future::pending::<()>().await;
            records.ack();
        });
        worker.cancel().await;

        let error = consumer.poll().await.unwrap_err();
        assert_matches!(error, Error::Unacknowledged { .. });
        assert_eq!(offsets(&consumer.poll().await.unwrap()), [0, 1, 2]);
    });
}

#[test]
fn a_close_that_is_never_awaited_commits_and_keeps_its_options() {
    let kafka = Fixture::with_records(3);
    let mut consumer = kafka.subscribed(&[("group.instance.id", "static")]);
    run(consumer.poll()).unwrap().ack();

    drop(consumer.close_with(CloseOptions::default().leave_permanently()));

    kafka.block_until(|cluster| cluster.requests(Api::LeaveGroup) == 1 && members(cluster) == 0);
    assert_eq!(kafka.committed(), Some(3));
}

#[test]
fn a_dropped_consumer_commits_leaves_and_hangs_up() {
    let kafka = Fixture::with_records(3);
    let mut consumer = kafka.subscribed(&[]);
    run(consumer.poll()).unwrap().ack();

    drop(consumer);

    kafka.block_until(|cluster| members(cluster) == 0 && cluster.connections() == 0);
    assert_eq!(kafka.committed(), Some(3));
}

#[test]
fn a_dropped_driver_fails_what_waits_and_commits_nothing() {
    let kafka = Fixture::with_records(3);
    let (mut consumer, driver) = Consumer::with_driver(kafka.config(&[])).unwrap();
    consumer.subscribe([PARTITION.0]).unwrap();
    let driver = smol::spawn(driver);
    let held = Injection::new(Api::OffsetFetch, Fault::Delay(Duration::from_secs(600)));

    run(async {
        let _unfinished = consumer.poll().await.unwrap();
        kafka.0.cluster().inject(held);
        let (sender, called_back) = channel::bounded(1);
        consumer.committed([PARTITION]).then(move |result| {
            let thread = std::thread::current().name().map(str::to_owned);
            sender.try_send((result, thread)).unwrap();
        });
        let awaited = consumer.committed([PARTITION]);
        driver.cancel().await;

        assert_matches!(awaited.await, Err(Error::Closed));
        assert_matches!(consumer.poll().await, Err(Error::Closed));
        let (result, thread) = called_back.recv().await.unwrap();
        assert_matches!(result, Err(Error::Closed));
        assert!(thread.unwrap().starts_with("blocking-"));
    });

    kafka.block_until(|cluster| cluster.connections() == 0);
    assert_eq!(kafka.committed(), None);
}
