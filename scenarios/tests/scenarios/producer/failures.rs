//! A record that fails does so alone, in time, and with word of whether it may have been written.

use std::assert_matches;
use std::thread;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, InitProducerIdRequest, MetadataRequest,
};
use klamm_core::{Error, ProducerRecord};
use klamm_scenarios::{Scenario, Wait, World, ms, unique, wait_until, wire};
use klamm_testkit::Port;
use klamm_testkit::proxy::api;

use super::{acknowledged, logged, noise, results, send};
use crate::support::{assert_says, await_held, hold, range};

const SMALL_LIMIT: &[(&str, &str)] = &[("max.message.bytes", "2000")];

pub(super) fn all() -> Vec<Scenario> {
    let of_the_core = [
        Scenario::new(a_record_that_cannot_be_sent_is_refused_at_once).sim_only(),
        Scenario::new(a_missing_topic_or_partition_is_named_and_may_come_later),
        Scenario::new(a_topic_without_partitions_acknowledges_nothing),
        Scenario::new(a_record_that_the_topic_refuses_fails_alone).kafka_only(),
        Scenario::new(an_unwatched_failure_surfaces_once_from_flush_or_close),
        Scenario::new(a_flush_that_was_given_up_leaves_its_failures_to_the_next),
        Scenario::new(a_timeout_that_nobody_read_hides_no_failure).sim_only(),
        Scenario::new(a_deadline_says_which_records_may_have_been_written),
        Scenario::new(a_refused_producer_id_is_named),
        Scenario::new(a_broker_that_lacks_a_feature_is_named),
    ];
    let of_every_driver = [
        Scenario::new(an_unreachable_broker_is_named).sim_only(),
        Scenario::new(batches_are_split_until_an_oversized_record_fails_alone),
        Scenario::new(a_full_buffer_holds_a_send_until_there_is_room),
        Scenario::new(a_full_buffer_refuses_a_send_after_its_wait),
        Scenario::new(close_keeps_its_deadline_and_says_what_was_left),
    ];
    (of_the_core
        .map(Scenario::one_driver)
        .into_iter()
        .chain(of_every_driver))
    .collect()
}

fn a_record_that_cannot_be_sent_is_refused_at_once(world: &World) {
    let topic = world.topic(1);
    let producer = world.reader().set("buffer.memory", 500_000).producer();
    let record = || ProducerRecord::to(&topic);

    for (record, cause) in [
        (record().value(vec![0; 1 << 20]), "max.request.size"),
        (record().header("h", vec![0; 500_000]), "buffer.memory"),
        (record().timestamp(-1), "negative"),
        (record().partition(-1), "negative"),
        (ProducerRecord::to("no spaces"), "not a topic name"),
    ] {
        let error = producer.send(record).unwrap_err();
        assert_says(&error, &[cause]);
        assert!(!error.may_be_written() && !error.is_retriable());
    }

    assert_eq!(acknowledged(send(&producer, &topic, 0..1)), [0]);
    producer.close().unwrap();
}

fn a_missing_topic_or_partition_is_named_and_may_come_later(world: &World) {
    let (topic, producer) = (unique("missing"), world.reader().producer());

    let error = producer.send(ProducerRecord::to(&topic)).unwrap_err();
    assert_matches!(error, Error::UnknownTopic { .. });

    world.topic_named(&topic, 2);
    assert_eq!(acknowledged(send(&producer, &topic, 0..1)), [0]);
    let error = producer
        .send(ProducerRecord::to(&topic).partition(2))
        .unwrap_err();
    assert_says(&error, &[&topic, "-2 does not exist", "has 2"]);
}

fn a_topic_without_partitions_acknowledges_nothing(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    wire::on_response::<MetadataRequest>(&relay, |response| {
        (response.topics.iter_mut()).for_each(|topic| topic.partitions.clear());
    });
    let producer = world
        .reader()
        .via(&relay)
        .set("retry.backoff.max.ms", 100)
        .set("max.block.ms", 2000)
        .producer();

    let error = producer
        .send(ProducerRecord::to(&topic).key("k"))
        .unwrap_err();

    assert_matches!(error, Error::NoMetadata { .. });
    assert!(relay.requests(api::METADATA) > 2, "it stopped asking");
}

fn an_unreachable_broker_is_named(world: &World) {
    let dead = Port::reserve();
    let producer = world
        .reader()
        .set("bootstrap.servers", dead.address())
        .producer();

    for _ in 0..2 {
        let error = producer.send(ProducerRecord::to("orders")).unwrap_err();
        assert_says(&error, &[&dead.address().to_string(), "bootstrap.servers"]);
    }
    producer.close().unwrap();
}

fn batches_are_split_until_an_oversized_record_fails_alone(world: &World) {
    for codec in ["none", "zstd"] {
        let topic = world.topic_set(1, SMALL_LIMIT);
        let setup = world
            .reader()
            .set("batch.size", 500_000)
            .set("linger.ms", 100_000);
        let producer = setup.set("compression.type", codec).producer();

        let mut fitting = send(&producer, &topic, 0..1500);
        let oversized = producer
            .send(ProducerRecord::to(&topic).value(noise(3000)))
            .unwrap();
        fitting.extend(send(&producer, &topic, 1500..3000));
        producer.flush().wait().unwrap();

        let error = oversized.wait().unwrap_err();
        assert_matches!(error, Error::NotWritten { .. });
        assert_says(&error, &[&topic, "MESSAGE_TOO_LARGE"]);
        assert_eq!(acknowledged(fitting), range(0..3000));
        assert_eq!(logged(world, &topic), range(0..3000));
    }
}

fn a_record_that_the_topic_refuses_fails_alone(world: &World) {
    let topic = world.topic_set(1, &[("cleanup.policy", "compact")]);
    let producer = world.reader().set("linger.ms", 100_000).producer();
    let record = |n: i64| {
        let key = (n % 3 != 0).then(|| n.to_string());
        ProducerRecord::to(&topic).key(key).value(n.to_string())
    };

    let sends = (0..7).map(|n| producer.send(record(n)).unwrap()).collect();
    producer.flush().wait().unwrap();

    let errors: Vec<_> = results(sends).into_iter().filter_map(Result::err).collect();
    assert_eq!(errors.len(), 3);
    for error in errors {
        assert_says(&error, &["not written", "INVALID_RECORD", "without key"]);
    }
    assert_eq!(logged(world, &topic), [1, 2, 4, 5]);
}

fn an_unwatched_failure_surfaces_once_from_flush_or_close(world: &World) {
    let (topic, producer) = (world.topic_set(1, SMALL_LIMIT), world.reader().producer());
    let doomed = || {
        producer
            .send(ProducerRecord::to(&topic).value(noise(3000)))
            .unwrap()
    };

    let (watched, forgotten) = (doomed(), doomed());
    doomed().detach();
    doomed().detach();
    let error = producer.flush().wait().unwrap_err();
    assert_matches!(
        error,
        Error::Unwatched {
            count: 2,
            in_doubt: 0,
            ..
        }
    );
    assert_says(&error, &[&topic, "MESSAGE_TOO_LARGE"]);

    watched.wait().unwrap_err();
    producer.flush().wait().unwrap();

    drop(forgotten);
    let error = producer.close().unwrap_err();
    assert_matches!(error, Error::Unwatched { count: 1, .. });
}

fn a_flush_that_was_given_up_leaves_its_failures_to_the_next(world: &World) {
    let (topic, relay) = (world.topic_set(1, SMALL_LIMIT), world.relay());
    let producer = world.reader().via(&relay).producer();
    hold(&relay, api::PRODUCE);
    producer
        .send(ProducerRecord::to(&topic).value(noise(3000)))
        .unwrap()
        .detach();

    let error = producer.flush().timeout(ms(100)).wait().unwrap_err();
    assert_matches!(error, Error::Timeout { .. });
    let next = producer.flush();
    relay.heal();

    assert_says(&next.wait().unwrap_err(), &["MESSAGE_TOO_LARGE"]);
}

fn a_timeout_that_nobody_read_hides_no_failure(world: &World) {
    let (topic, relay) = (world.topic_set(1, SMALL_LIMIT), world.relay());
    let producer = world.reader().via(&relay).producer();
    hold(&relay, api::PRODUCE);
    let doomed = || ProducerRecord::to(&topic).value(noise(3000));
    let [at_once, early, late] = [(); 3].map(|()| producer.send(doomed()).unwrap());
    drop(send(&producer, &topic, 0..100));

    at_once.timeout(ms(1)).detach();
    let (early, late) = (early.timeout(ms(1)), late.timeout(ms(1)));
    producer.flush().timeout(ms(50)).wait().unwrap_err();
    drop(early);
    relay.heal();
    wait_until("all three have failed", || {
        producer.status().records_failed == 3
    });
    drop(late);

    let error = producer.close().unwrap_err();
    assert_matches!(error, Error::Unwatched { count: 3, .. });
}

fn a_full_buffer_holds_a_send_until_there_is_room(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    let producer = world
        .reader()
        .via(&relay)
        .set("buffer.memory", 2000)
        .producer();
    hold(&relay, api::PRODUCE);

    let offsets = thread::scope(|scope| {
        let sender = scope.spawn(|| acknowledged(send(&producer, &topic, 0..1000)));
        await_held(&relay);
        thread::sleep(ms(100));
        assert!(producer.status().records_sent < 200);
        relay.heal();
        sender.join().unwrap()
    });

    assert_eq!(offsets, range(0..1000));
}

fn a_full_buffer_refuses_a_send_after_its_wait(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    let setup = world.reader().via(&relay).set("buffer.memory", 2000);
    let producer = setup.set("max.block.ms", 200).producer();
    let record = || ProducerRecord::to(&topic).value(&[0; 1000]);
    hold(&relay, api::PRODUCE);
    wait_until("the topic is known", || producer.send(record()).is_ok());

    let error = producer.send(record()).unwrap_err();

    assert_matches!(error, Error::BufferFull { .. });
    assert!(!error.may_be_written());
    relay.heal();
    producer.close().unwrap();
    assert_eq!(world.end_offsets(&topic), [1]);
}

fn a_deadline_says_which_records_may_have_been_written(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    let producer = world
        .reader()
        .via(&relay)
        .set("delivery.timeout.ms", 4000)
        .producer();
    acknowledged(send(&producer, &topic, 0..1));
    hold(&relay, api::PRODUCE);

    let in_flight = send(&producer, &topic, 1..2).remove(0);
    await_held(&relay);
    relay.cut_all();
    wait_until("it has noticed", || {
        producer.status().traffic.connection_failures > 1
    });
    let unsent = send(&producer, &topic, 2..3).remove(0);

    let (in_flight, unsent) = (in_flight.wait().unwrap_err(), unsent.wait().unwrap_err());
    assert!(in_flight.may_be_written() && !unsent.may_be_written());
    assert_says(&unsent, &["delivery.timeout.ms", &relay.address()]);
    relay.heal();
    assert_eq!(acknowledged(send(&producer, &topic, 3..4)), [2]);
    assert_eq!(logged(world, &topic), [0, 1, 3]);
}

fn close_keeps_its_deadline_and_says_what_was_left(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    let producer = world.reader().via(&relay).producer();
    hold(&relay, api::PRODUCE);
    drop(send(&producer, &topic, 0..1));
    await_held(&relay);
    drop(send(&producer, &topic, 1..4));

    let error = producer.close_within(ms(100)).unwrap_err();

    assert_matches!(
        error,
        Error::Unwatched {
            count: 4,
            in_doubt: 1,
            ..
        }
    );
    assert_says(&error, &["closing timed out"]);
}

fn a_refused_producer_id_is_named(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    wire::on_response::<InitProducerIdRequest>(&relay, |response| {
        response.error_code = ResponseError::ClusterAuthorizationFailed.code();
    });
    let producer = world.reader().via(&relay).producer();

    let error = send(&producer, &topic, 0..1).remove(0).wait().unwrap_err();
    assert_says(&error, &["not written", "CLUSTER_AUTHORIZATION_FAILED"]);

    relay.heal();
    assert_eq!(acknowledged(send(&producer, &topic, 0..1)), [0]);
}

fn a_broker_that_lacks_a_feature_is_named(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    wire::on_response::<ApiVersionsRequest>(&relay, |response| {
        (response.api_keys).retain(|api| api.api_key != ApiKey::InitProducerId as i16);
        let produce = response
            .api_keys
            .iter_mut()
            .find(|it| it.api_key == api::PRODUCE);
        produce.unwrap().max_version = 3;
    });
    let plain = world.reader().via(&relay).set("enable.idempotence", false);
    let zstd = plain.clone().set("compression.type", "zstd");

    for (setup, feature) in [
        (world.reader().via(&relay), "enable.idempotence"),
        (zstd, "zstd"),
    ] {
        let error = send(&setup.producer(), &topic, 0..1)
            .remove(0)
            .wait()
            .unwrap_err();
        assert_says(&error, &["not written", "does not support", feature]);
    }
    assert_eq!(acknowledged(send(&plain.producer(), &topic, 0..1)), [0]);
}
