use std::pin::pin;
use std::time::Duration;

use klamm_sim::Api;
use klamm_smol::Event;
use smol::future::poll_once;

use crate::support::{Fixture, members, offsets, run, within};

const IMPATIENT: &[(&str, &str)] = &[("max.poll.interval.ms", "3000")];

#[test]
fn heartbeats_go_on_while_the_application_and_the_global_executor_are_blocked() {
    let kafka = Fixture::with_records(1);
    let mut consumer = kafka.subscribed(&[]);

    let on_global_executor = smol::spawn(async move {
        let records = consumer.poll().await.unwrap();
        kafka.block_for_heartbeats(10);
        records.commit().await.unwrap();
        kafka.committed()
    });

    // Unlike smol's own, this `block_on` does not lend its thread to the reactor.
    assert_eq!(smol::future::block_on(on_global_executor), Some(1));
}

#[test]
fn a_poll_that_is_awaited_on_an_idle_topic_is_never_evicted() {
    let kafka = Fixture::with_records(1);
    let mut consumer = kafka.subscribed(IMPATIENT);
    run(consumer.poll()).unwrap().ack();
    let joins = kafka.0.cluster().requests(Api::JoinGroup);

    let idle = run(within(Duration::from_secs(7), consumer.poll()));

    assert!(idle.is_none(), "{idle:?}");
    let cluster = kafka.0.cluster();
    assert_eq!(cluster.requests(Api::LeaveGroup), 0);
    assert_eq!(cluster.requests(Api::JoinGroup), joins);
}

#[test]
fn a_poll_that_is_kept_but_abandoned_is_evicted_and_a_later_one_rejoins() {
    let kafka = Fixture::with_records(1);
    let mut consumer = kafka.subscribed(IMPATIENT);
    run(async { consumer.poll().await.unwrap().commit().await.unwrap() });

    {
        let mut abandoned = pin!(consumer.poll());
        // The first poll may only yield.
        for _ in 0..2 {
            assert!(run(poll_once(&mut abandoned)).is_none());
        }
        kafka.block_until(|cluster| members(cluster) == 0);
    }
    assert_eq!(kafka.0.cluster().requests(Api::LeaveGroup), 1);
    kafka.append(1);

    let mut was_lost = false;
    let records = loop {
        match run(consumer.poll_event()).unwrap() {
            Event::Lost(_) => was_lost = true,
            Event::Records(records) => break records,
            _ => {}
        }
    };
    assert!(was_lost);
    assert_eq!(offsets(&records), [1]);
}
