//! A producer's keys.

use std::assert_matches;
use std::time::Duration;

use klamm_core::config::Builder;
use klamm_core::{Error, ProducerConfig};

fn base() -> Builder<ProducerConfig> {
    ProducerConfig::builder().bootstrap_servers("localhost:9092")
}

#[test]
fn librdkafkas_spellings_mean_what_javas_do() {
    let java = base().pairs([
        ("acks", "all"),
        ("linger.ms", "20"),
        ("compression.type", "zstd"),
        ("delivery.timeout.ms", "9223372036854775807"),
        ("max.request.size", "2000000"),
        ("retries", "3"),
    ]);
    let librdkafka = base().pairs([
        ("request.required.acks", "-1"),
        ("queue.buffering.max.ms", "20.0"),
        ("compression.codec", "ZSTD"),
        ("message.timeout.ms", "0"),
        ("message.max.bytes", "2000000"),
        ("message.send.max.retries", "3"),
    ]);

    let [java, librdkafka, usual] =
        [java, librdkafka, base()].map(|it| format!("{:?}", it.build().unwrap()));
    assert_eq!(java, librdkafka);
    assert_ne!(java, usual);
}

#[test]
fn a_fraction_of_a_millisecond_is_rounded_up_and_so_does_not_mean_never() {
    let typed = base().connections_max_idle(Duration::from_micros(500));
    let text = base().set("connections.max.idle.ms", "1");

    let [typed, text] = [typed, text].map(|it| format!("{:?}", it.build().unwrap()));
    assert_eq!(typed, text);
}

#[test]
fn a_consumers_keys_and_standard_serializers_pass_quietly() {
    let config = base().pairs([
        ("group.id", "billing"),
        ("auto.offset.reset", "latest"),
        ("transactional.id", ""),
        (
            "key.serializer",
            "org.apache.kafka.common.serialization.StringSerializer",
        ),
    ]);

    assert_eq!(config.build().unwrap().warnings(), [""; 0]);
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    for (key, value, advice) in [
        (
            "transactional.id",
            "payments",
            "transactions are not supported",
        ),
        ("partitioner.class", "com.example.ByRegion", "Partitioner"),
        ("partitioner", "fnv1a", "murmur2_random"),
        ("enable.idempotence", "true", "acks=all"),
        ("delivery.timeout.ms", "5", "linger.ms"),
        ("linger", "5", "did you mean linger.ms"),
        ("linger.ms", "-0.5", "whole number"),
    ] {
        let error = base().set("acks", "1").set(key, value).build().unwrap_err();

        assert_matches!(&error, Error::Config { key: named, .. } if named == key);
        assert!(error.to_string().contains(advice), "{error}");
    }
}
