//! Klamm on its defaults: it polls, acknowledges, and commits in the background.

use std::time::Duration;

use anyhow::Result;
use bench_harness::{Pass, Tally};
use klamm_std::{Consumer, ConsumerConfig};

fn main() -> Result<()> {
    bench_harness::run(read)
}

fn read(pass: &Pass<'_>) -> Result<()> {
    let mut consumer = Consumer::new(ConsumerConfig::from_pairs(pass.properties())?)?;
    consumer.subscribe([pass.topic])?;

    let mut tally = Tally::default();
    while tally.records < pass.records {
        let records = consumer.poll(Duration::from_secs(1))?;
        for record in &records {
            tally.add(record.offset().get(), record.key(), record.value());
        }
        records.ack();
    }
    pass.finish(tally)?;
    Ok(consumer.close()?)
}
