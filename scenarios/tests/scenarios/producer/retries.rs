//! Whatever happens to a request, each record is written once and in order.

use std::assert_matches;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use klamm_core::{Error, ProducerRecord};
use klamm_scenarios::wire::{self, Tap};
use klamm_scenarios::{Producer, Relay, Scenario, Wait, World, ms, wait_until};
use klamm_testkit::proxy::{Action, api};

use super::{acknowledged, logged, noise, results, send};
use crate::support::{assert_says, hold, now_millis, range};

pub(super) fn all() -> Vec<Scenario> {
    let of_the_core = [
        Scenario::new(one_batch_goes_alone_and_then_five_at_a_time),
        Scenario::new(a_refusal_after_the_append_is_answered_with_the_same_bytes),
        Scenario::new(a_recognised_retry_keeps_each_records_own_timestamp),
        Scenario::new(batches_behind_a_refused_one_are_renumbered_in_order),
        Scenario::new(a_batch_in_doubt_is_split_without_risk_of_a_repeat),
        Scenario::new(the_last_epoch_is_followed_by_a_new_producer_id),
        Scenario::new(without_retries_a_lost_reply_is_reported),
        Scenario::new(a_forgotten_topics_new_records_are_not_taken_for_retries),
        Scenario::new(a_recreated_topic_is_written_from_its_start),
        Scenario::new(a_throttled_producer_holds_back),
        Scenario::new(moving_the_leader_repeats_and_reorders_nothing).three_brokers(),
    ];
    let of_every_driver = [Scenario::new(
        cuts_with_batches_in_flight_repeat_and_reorder_nothing,
    )];
    (of_the_core
        .map(Scenario::one_driver)
        .into_iter()
        .chain(of_every_driver))
    .collect()
}

/// A producer that puts each record in a batch of its own.
fn unbatched(world: &World, relay: &Relay) -> Producer {
    let setup = world.reader().via(relay).set("retry.backoff.ms", 5);
    setup
        .set("reconnect.backoff.ms", 5)
        .set("batch.size", 0)
        .producer()
}

fn batches(tap: &Tap<ProduceRequest>) -> Vec<Bytes> {
    let batch = |it: &ProduceRequest| it.topic_data[0].partition_data[0].records.clone();
    tap.requests().iter().filter_map(batch).collect()
}

/// A batch's producer id and epoch.
fn identity(batch: &Bytes) -> (i64, i16) {
    use bytes::Buf;
    let mut fields = &batch[43..];
    (fields.get_i64(), fields.get_i16())
}

/// Replaces the error of each Produce response with the next of `codes`, while they last.
fn answer_with(
    relay: &Relay,
    codes: impl IntoIterator<Item = ResponseError, IntoIter: Send + 'static>,
) {
    let mut codes = codes.into_iter();
    wire::on_response::<ProduceRequest>(relay, move |response| {
        if let Some(code) = codes.next() {
            response.responses[0].partition_responses[0].error_code = code.code();
        }
    });
}

fn one_batch_goes_alone_and_then_five_at_a_time(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    let setup = world.reader().via(&relay).set("batch.size", 0);
    let producer = setup.set("max.in.flight", 100).producer();
    hold(&relay, api::PRODUCE);

    let sends = send(&producer, &topic, 0..20);
    for expected in [1, 6] {
        wait_until("they arrive", || {
            relay.held() > 0 && relay.requests(api::PRODUCE) >= expected
        });
        thread::sleep(ms(100));
        assert_eq!(relay.requests(api::PRODUCE), expected);
        relay.release();
    }
    relay.heal();

    assert_eq!(acknowledged(sends), range(0..20));
}

fn cuts_with_batches_in_flight_repeat_and_reorder_nothing(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    let cut_every = |period: usize| {
        let mut frames = 0;
        move |_: &mut _| {
            frames += 1;
            if frames % period == 0 {
                Action::Cut
            } else {
                Action::Forward
            }
        }
    };
    relay.on_request(api::PRODUCE, cut_every(31));
    relay.on_response(api::PRODUCE, cut_every(11));
    let producer = unbatched(world, &relay);

    assert_eq!(acknowledged(send(&producer, &topic, 0..100)), range(0..100));
    assert_eq!(logged(world, &topic), range(0..100));
    assert!(producer.status().traffic.connection_failures >= 5);
}

fn a_refusal_after_the_append_is_answered_with_the_same_bytes(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    let tap = Tap::on(&relay);
    let codes = [
        ResponseError::RequestTimedOut,
        ResponseError::NotEnoughReplicasAfterAppend,
        ResponseError::NotLeaderOrFollower,
    ];
    answer_with(&relay, codes);
    let producer = unbatched(world, &relay);

    assert_eq!(acknowledged(send(&producer, &topic, 0..3)), range(0..3));

    assert_eq!(logged(world, &topic), range(0..3));
    let batches = batches(&tap);
    assert!(batches[..4].iter().all(|batch| *batch == batches[0]));
    assert_eq!(batches.len(), 6);
}

fn a_recognised_retry_keeps_each_records_own_timestamp(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    answer_with(&relay, [ResponseError::RequestTimedOut]);
    let producer = world
        .reader()
        .via(&relay)
        .set("linger.ms", 100_000)
        .producer();
    let times = [now_millis() - 1000, now_millis()];

    let sends = times.map(|at| {
        producer
            .send(ProducerRecord::to(&topic).timestamp(at))
            .unwrap()
    });
    producer.flush().wait().unwrap();

    assert_eq!(sends.map(|it| it.wait().unwrap().timestamp()), times);
}

/// Has the broker refuse one batch while four more are in flight behind it.
fn leave_a_hole(producer: &Producer, relay: &Relay, topic: &str, first: i64) {
    acknowledged(send(producer, topic, first..first + 1));
    hold(relay, api::PRODUCE);
    let before = relay.requests(api::PRODUCE);
    let oversized = producer
        .send(ProducerRecord::to(topic).value(noise(3000)))
        .unwrap();
    let behind = send(producer, topic, first + 1..first + 10);
    wait_until("five are in flight", || {
        relay.requests(api::PRODUCE) == before + 5
    });
    // The refusal arrives, and the replies after it are lost.
    let mut replies = 0;
    wait_until("the refusal is held", || relay.held() > 0);
    relay.on_response(api::PRODUCE, move |_| {
        replies += 1;
        if replies == 1 {
            Action::Cut
        } else {
            Action::Forward
        }
    });
    relay.release();

    assert_says(&oversized.wait().unwrap_err(), &["MESSAGE_TOO_LARGE"]);
    assert_eq!(acknowledged(behind), range(first + 1..first + 10));
}

fn batches_behind_a_refused_one_are_renumbered_in_order(world: &World) {
    let (topic, relay) = (
        world.topic_set(1, &[("max.message.bytes", "2000")]),
        world.relay(),
    );

    leave_a_hole(&unbatched(world, &relay), &relay, &topic, 0);

    assert_eq!(logged(world, &topic), range(0..10));
}

fn a_batch_in_doubt_is_split_without_risk_of_a_repeat(world: &World) {
    use ResponseError::{MessageTooLarge, RequestTimedOut};
    let send_in_one_batch = |topic: &str, codes: Vec<ResponseError>| {
        let relay = world.relay();
        answer_with(&relay, codes);
        let producer = world
            .reader()
            .via(&relay)
            .set("linger.ms", 100_000)
            .producer();
        let sends = send(&producer, topic, 0..500);
        producer.flush().wait().unwrap();
        sends
    };

    let never_written = world.topic_set(1, &[("max.message.bytes", "2000")]);
    let sends = send_in_one_batch(&never_written, vec![RequestTimedOut]);
    assert_eq!(acknowledged(sends), range(0..500));
    assert_eq!(logged(world, &never_written), range(0..500));

    // As if the limit had been lowered between the attempts.
    let written = world.topic(1);
    let sends = send_in_one_batch(&written, vec![RequestTimedOut, MessageTooLarge]);
    assert!(
        results(sends)
            .into_iter()
            .all(|it| it.unwrap_err().may_be_written())
    );
    assert_eq!(logged(world, &written), range(0..500));
}

fn the_last_epoch_is_followed_by_a_new_producer_id(world: &World) {
    let (topic, relay) = (
        world.topic_set(1, &[("max.message.bytes", "2000")]),
        world.relay(),
    );
    let mut epochs = [i16::MAX - 1].into_iter();
    wire::on_response::<InitProducerIdRequest>(&relay, move |response| {
        if response.error_code == 0 {
            response.producer_epoch = epochs.next().unwrap_or(0);
        }
    });
    let (tap, producer) = (Tap::on(&relay), unbatched(world, &relay));

    leave_a_hole(&producer, &relay, &topic, 0);
    leave_a_hole(&producer, &relay, &topic, 10);

    assert_eq!(logged(world, &topic), range(0..20));
    let mut used: Vec<_> = batches(&tap).iter().map(identity).collect();
    used.dedup();
    let (old, new) = (used[0].0, used[2].0);
    assert_eq!(used, [(old, i16::MAX - 1), (old, i16::MAX), (new, 0)]);
    assert_ne!(old, new);
}

fn without_retries_a_lost_reply_is_reported(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    relay.on_response(api::PRODUCE, |_| Action::Cut);
    let producer = world.reader().via(&relay).set("retries", 0).producer();

    let error = results(send(&producer, &topic, 0..1))
        .remove(0)
        .unwrap_err();
    assert_matches!(error, Error::MaybeWritten { .. });

    relay.heal();
    assert_eq!(acknowledged(send(&producer, &topic, 1..2)), [1]);
}

fn a_forgotten_topics_new_records_are_not_taken_for_retries(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    let tap = Tap::on(&relay);
    let producer = world
        .reader()
        .via(&relay)
        .set("metadata.max.idle.ms", 20)
        .producer();

    let mut sent = 0;
    wait_until("the topic has been forgotten", || {
        assert_eq!(
            acknowledged(send(&producer, &topic, sent..sent + 1)),
            [sent]
        );
        sent += 1;
        thread::sleep(ms(100));
        batches(&tap).last().map(identity).unwrap().1 > 1
    });

    assert_eq!(logged(world, &topic), range(0..sent));
}

fn a_recreated_topic_is_written_from_its_start(world: &World) {
    let (topic, producer) = (
        world.topic(1),
        world.reader().set("batch.size", 0).producer(),
    );
    acknowledged(send(&producer, &topic, 0..5));

    world.delete_topic(&topic);
    world.topic_named(&topic, 1);

    assert_eq!(acknowledged(send(&producer, &topic, 5..15)), range(0..10));
    assert_eq!(logged(world, &topic), range(5..15));
}

fn a_throttled_producer_holds_back(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    let answers = Arc::new(Mutex::new(Vec::new()));
    let sink = answers.clone();
    wire::on_response::<ProduceRequest>(&relay, move |response| {
        response.throttle_time_ms = 300;
        sink.lock().unwrap().push(Instant::now());
    });

    acknowledged(send(&unbatched(world, &relay), &topic, 0..2));

    let answers = answers.lock().unwrap();
    assert!(answers[1] - answers[0] >= ms(300));
}

fn moving_the_leader_repeats_and_reorders_nothing(world: &World) {
    let topic = world.topic(1);
    let producer = world.reader().set("batch.size", 0).producer();
    let is_over = AtomicBool::new(false);

    let sent = thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let mut sent = 0;
            while !is_over.load(Ordering::Relaxed) {
                let offsets = acknowledged(send(&producer, &topic, sent..sent + 20));
                assert_eq!(offsets, range(sent..sent + 20));
                sent += 20;
            }
            sent
        });
        for _ in 0..3 {
            let before = producer.status().records_written;
            world.move_leader(&topic, 0, world.leader(&topic, 0).unwrap() % 3 + 1);
            wait_until("it writes", || {
                producer.status().records_written > before + 20
            });
        }
        is_over.store(true, Ordering::Relaxed);
        sender.join().unwrap()
    });

    assert_eq!(logged(world, &topic), range(0..sent));
}
