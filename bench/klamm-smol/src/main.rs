//! Klamm on smol, on its defaults. Besides the usual jobs, it reads through its stream.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use bench_harness::{Pass, Tally};
use klamm_smol::{Consumer, ConsumerConfig, Producer, ProducerConfig, ProducerRecord, Records};
use smol::Timer;
use smol::future::FutureExt;
use smol::stream::StreamExt;

fn main() -> Result<()> {
    bench_harness::run(|pass| match pass.job {
        "write" => smol::block_on(write(&pass)),
        _ => smol::block_on(consume(pass)),
    })
}

async fn consume(mut pass: Pass<'_>) -> Result<()> {
    let mut consumer = Consumer::new(ConsumerConfig::from_pairs(pass.properties())?)?;
    consumer.subscribe(pass.topics.iter().copied())?;

    let (mut tally, mut delays) = (Tally::default(), Vec::new());
    while tally.records < pass.records {
        match pass.job {
            "read" | "idle" => read(consumer.poll().await?, &mut tally),
            "stream" => {
                let records = consumer.stream().next().await;
                read(records.context("the stream has ended")??, &mut tally);
            }
            "commit" => commit(consumer.poll().await?, &mut tally).await?,
            "listen" => consumer.poll().await?.process(|record| {
                tally.records += 1;
                bench_harness::delay(record.value()).map(|delay| delays.push(delay))
            })?,
            job => bail!("there is no job {job}"),
        }
    }
    if pass.job == "idle" {
        pass.restart();
        let timer = async { _ = Timer::after(Duration::from_secs(10)).await };
        async { _ = consumer.poll().await }.or(timer).await;
    }
    pass.finish_with(tally, &delays)?;
    Ok(consumer.close().await?)
}

fn read(records: Records, tally: &mut Tally) {
    for record in &records {
        tally.add(record.offset().get(), record.key(), record.value());
    }
    records.ack();
}

async fn commit(records: Records, tally: &mut Tally) -> Result<()> {
    for record in &records {
        tally.add(record.offset().get(), record.key(), record.value());
        records.commit_through(&record).await?;
    }
    records.ack();
    Ok(())
}

async fn write(pass: &Pass<'_>) -> Result<()> {
    let producer = Producer::new(ProducerConfig::from_pairs(pass.properties())?)?;
    for line in pass.lines() {
        let mut record = ProducerRecord::to(pass.topics[0])
            .key(line.key)
            .value(line.value);
        if let Some(source) = line.source {
            record.add_header("source", source);
        }
        producer.send(record).await?.detach();
    }
    producer.flush().await?;
    pass.finish(Tally::count(pass.records))?;
    Ok(producer.close().await?)
}
