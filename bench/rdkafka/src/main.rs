//! librdkafka through rdkafka's `BaseConsumer`, with a deep queue that refills promptly.

use std::time::Duration;

use anyhow::Result;
use bench_harness::{Pass, Tally};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message};

fn main() -> Result<()> {
    bench_harness::run(read)
}

fn read(pass: &Pass<'_>) -> Result<()> {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", pass.bootstrap)
        .set("group.id", &pass.group)
        .set("auto.offset.reset", "earliest")
        .set("isolation.level", "read_committed")
        .set("check.crcs", "true")
        .set("fetch.queue.backoff.ms", "2")
        .set("queued.min.messages", "500000")
        .set("queued.max.messages.kbytes", "131072");
    for (key, value) in pass.settings {
        config.set(*key, *value);
    }
    let consumer: BaseConsumer = config.create()?;
    consumer.subscribe(&[pass.topic])?;

    let mut tally = Tally::default();
    while tally.records < pass.records {
        if let Some(message) = consumer.poll(Duration::from_secs(1)).transpose()? {
            tally.add(message.offset(), message.key(), message.payload());
        }
    }
    pass.finish(tally)
}
