//! Klamm on smol, on its defaults: it polls, acknowledges, and commits in the background.

use anyhow::Result;
use bench_harness::{Pass, Tally};
use klamm_smol::{Consumer, ConsumerConfig};

fn main() -> Result<()> {
    bench_harness::run(|pass| smol::block_on(read(pass)))
}

async fn read(pass: &Pass<'_>) -> Result<()> {
    let mut consumer = Consumer::new(ConsumerConfig::from_pairs(pass.properties())?)?;
    consumer.subscribe([pass.topic])?;

    let mut tally = Tally::default();
    while tally.records < pass.records {
        let records = consumer.poll().await?;
        for record in &records {
            tally.add(record.offset().get(), record.key(), record.value());
        }
        records.ack();
    }
    pass.finish(tally)?;
    Ok(consumer.close().await?)
}
