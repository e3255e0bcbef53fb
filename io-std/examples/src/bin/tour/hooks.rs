//! Lesson 7: a blocking send, a partitioner of our own, and two interceptors.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use klamm_examples::Settings;
use klamm_std::{
    Error, Interceptor, Partitioner, Producer, ProducerConfig, ProducerRecord, Receipt, Wait,
};

/// Sends urgent records to the last partition, and the others to the first.
struct FastLane;

impl Partitioner for FastLane {
    fn partition(&self, record: &ProducerRecord<'_>, partition_count: i32) -> Option<i32> {
        let is_urgent = record.key.as_deref() == Some(b"urgent");
        Some(if is_urgent { partition_count - 1 } else { 0 })
    }
}

/// Says on every record where it comes from.
struct Stamp;

impl Interceptor for Stamp {
    fn on_send(&self, record: &mut ProducerRecord<'_>) {
        record.add_header("source", "tour");
    }
}

/// Counts the records that were written.
#[derive(Default)]
struct Tally(AtomicU64);

impl Interceptor for Tally {
    fn on_acknowledgement(&self, _topic: &str, result: Result<&Receipt, &Error>) {
        self.0.fetch_add(result.is_ok().into(), Ordering::Relaxed);
    }
}

pub(crate) fn run(topic: &str, settings: Settings) -> Result<()> {
    let tally = Arc::new(Tally::default());
    let config = ProducerConfig::builder()
        .pairs(settings)
        .partitioner(FastLane)
        .interceptor(Stamp)
        .interceptor(tally.clone());
    let producer = Producer::new(config.build()?)?;

    for key in ["normal", "urgent", "normal"] {
        // Waiting for each record is simple, and costs a round trip a record.
        let receipt = producer.send(ProducerRecord::to(topic).key(key))?.wait()?;
        println!("{key} is in partition {}", receipt.partition());
    }
    producer.close()?;
    println!("{} were written", tally.0.load(Ordering::Relaxed));
    Ok(())
}
