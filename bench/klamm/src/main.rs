//! Klamm on its defaults. Besides the usual jobs, it reads through each of its other interfaces.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bench_harness::{Pass, Tally};
use klamm_std::typed::{Raw, Text, Typed};
use klamm_std::{
    Consumer, ConsumerConfig, Producer, ProducerConfig, ProducerRecord, Record, Records, Wait,
};

const POLL: Duration = Duration::from_secs(1);

fn main() -> Result<()> {
    bench_harness::run(|pass| match pass.job {
        "read" => consume(&pass, read),
        "process" => consume(&pass, process),
        "owned" => consume(&pass, owned),
        "typed" => consume(&pass, typed),
        "commit" => consume(&pass, commit),
        "listen" => listen(&pass),
        "idle" => idle(pass),
        "write" => write(&pass),
        "trickle" => trickle(&pass),
        job => bail!("there is no job {job}"),
    })
}

fn subscribe(pass: &Pass<'_>) -> Result<Consumer> {
    let consumer = Consumer::new(ConsumerConfig::from_pairs(pass.properties())?)?;
    consumer.subscribe(pass.topics.iter().copied())?;
    Ok(consumer)
}

fn consume(pass: &Pass<'_>, handle: impl Fn(Records, &mut Tally) -> Result<()>) -> Result<()> {
    let (mut consumer, mut tally) = (subscribe(pass)?, Tally::default());
    while tally.records < pass.records {
        handle(consumer.poll(POLL)?, &mut tally)?;
    }
    pass.finish(tally)?;
    Ok(consumer.close()?)
}

#[inline]
fn add(tally: &mut Tally, record: Record<'_>) {
    tally.add(record.offset().get(), record.key(), record.value());
}

fn read(records: Records, tally: &mut Tally) -> Result<()> {
    for record in &records {
        add(tally, record);
    }
    records.ack();
    Ok(())
}

fn process(records: Records, tally: &mut Tally) -> Result<()> {
    records.process(|record| {
        add(tally, record);
        Ok(())
    })
}

/// Has each value checked as UTF-8.
fn typed(records: Records, tally: &mut Tally) -> Result<()> {
    Typed::new(Raw, Text).process(records, |it| {
        tally.add(
            it.record.offset().get(),
            Some(it.key),
            Some(it.value.as_bytes()),
        );
        Ok(())
    })
}

/// Acknowledges each pair of records the wrong way round.
fn owned(records: Records, tally: &mut Tally) -> Result<()> {
    let mut owned = records.into_owned();
    owned.chunks_mut(2).for_each(<[_]>::reverse);
    for one in owned {
        add(tally, one.record());
        one.ack();
    }
    Ok(())
}

fn commit(records: Records, tally: &mut Tally) -> Result<()> {
    for record in &records {
        add(tally, record);
        records.commit_through(&record).wait()?;
    }
    records.ack();
    Ok(())
}

fn listen(pass: &Pass<'_>) -> Result<()> {
    let (mut consumer, mut delays) = (subscribe(pass)?, Vec::new());
    while delays.len() < pass.records as usize {
        (consumer.poll(POLL)?)
            .process(|record| bench_harness::delay(record.value()).map(|it| delays.push(it)))?;
    }
    pass.finish_with(Tally::count(pass.records), &delays)?;
    Ok(consumer.close()?)
}

/// Reads the topic, and then is timed while it polls for ten seconds.
fn idle(mut pass: Pass<'_>) -> Result<()> {
    let (mut consumer, mut tally) = (subscribe(&pass)?, Tally::default());
    while tally.records < pass.records {
        read(consumer.poll(POLL)?, &mut tally)?;
    }
    pass.restart();
    for _ in 0..10 {
        read(consumer.poll(POLL)?, &mut tally)?;
    }
    pass.finish(tally)?;
    Ok(consumer.close()?)
}

fn write(pass: &Pass<'_>) -> Result<()> {
    let producer = Producer::new(ProducerConfig::from_pairs(pass.properties())?)?;
    for line in pass.lines() {
        let mut record = ProducerRecord::to(pass.topics[0])
            .key(line.key)
            .value(line.value);
        if let Some(source) = line.source {
            record.add_header("source", source);
        }
        producer.send(record)?.detach();
    }
    producer.flush().wait()?;
    pass.finish(Tally::count(pass.records))?;
    Ok(producer.close()?)
}

/// Writes what every client listens to: a record each millisecond.
fn trickle(pass: &Pass<'_>) -> Result<()> {
    let config = ProducerConfig::builder().pairs(pass.properties());
    let producer = Producer::new(config.linger(Duration::ZERO).build()?)?;
    let start = Instant::now();
    for n in 0..pass.records {
        thread::sleep(Duration::from_millis(n).saturating_sub(start.elapsed()));
        let record = ProducerRecord::to(pass.topics[0]).key(n.to_string());
        producer
            .send(record.value(bench_harness::micros_since_1970().to_string()))?
            .detach();
    }
    Ok(producer.close()?)
}
