//! librdkafka through rdkafka's `BaseConsumer` and `BaseProducer`, with deep queues.

use std::time::Duration;

use anyhow::{Result, ensure};
use bench_harness::{Pass, Tally};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message};

fn main() -> Result<()> {
    bench_harness::run(|pass| match pass.job {
        "write" => write(&pass),
        _ => consume(&pass),
    })
}

fn config(pass: &Pass<'_>, tuning: &[(&str, &str)]) -> ClientConfig {
    let pairs = tuning.iter().copied().chain(pass.properties());
    pairs
        .map(|(key, value)| (key.into(), value.into()))
        .collect()
}

fn consume(pass: &Pass<'_>) -> Result<()> {
    let tuning = [
        ("auto.offset.reset", "earliest"),
        ("isolation.level", "read_committed"),
        ("check.crcs", "true"),
        ("fetch.queue.backoff.ms", "2"),
        ("queued.min.messages", "500000"),
        ("queued.max.messages.kbytes", "131072"),
    ];
    let consumer: BaseConsumer = config(pass, &tuning).create()?;
    consumer.subscribe(&pass.topics)?;

    let (commits, listens) = (pass.job == "commit", pass.job == "listen");
    let (mut tally, mut delays) = (Tally::default(), Vec::new());
    while tally.records < pass.records {
        if let Some(message) = consumer.poll(Duration::from_secs(1)).transpose()? {
            tally.add(message.offset(), message.key(), message.payload());
            if commits {
                consumer.commit_message(&message, CommitMode::Sync)?;
            } else if listens {
                delays.push(bench_harness::delay(message.payload())?);
            }
        }
    }
    pass.finish_with(tally, &delays)
}

fn write(pass: &Pass<'_>) -> Result<()> {
    let tuning = [
        ("enable.idempotence", "true"),
        ("partitioner", "murmur2_random"),
        ("queue.buffering.max.messages", "500000"),
    ];
    let producer: BaseProducer = config(pass, &tuning).create()?;
    for (n, line) in pass.lines().enumerate() {
        let mut record = BaseRecord::to(pass.topics[0])
            .key(line.key)
            .payload(line.value);
        if line.source.is_some() {
            let (key, value) = ("source", line.source);
            record =
                record.headers(OwnedHeaders::new_with_capacity(1).insert(Header { key, value }));
        }
        while let Err((error, returned)) = producer.send(record) {
            ensure!(
                error.rdkafka_error_code() == Some(RDKafkaErrorCode::QueueFull),
                error
            );
            producer.poll(Duration::from_millis(1));
            record = returned;
        }
        if n % 64 == 0 {
            producer.poll(Duration::ZERO);
        }
    }
    // Its own flush looks only every 100 ms.
    while producer.in_flight_count() > 0 {
        producer.poll(Duration::from_millis(1));
    }
    pass.finish(Tally::count(pass.records))
}
