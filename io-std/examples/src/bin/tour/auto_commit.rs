//! Lesson 3: commit each second, and start from the earliest record when there is nowhere else.

use std::time::Duration;

use anyhow::Result;
use klamm_examples::{Settings, running};
use klamm_std::config::Reset;
use klamm_std::{Consumer, ConsumerConfig, Event};

pub(crate) fn run(topic: &str, settings: Settings) -> Result<()> {
    let config = ConsumerConfig::builder()
        .pairs(settings)
        .enable_auto_commit(true)
        .auto_commit_interval(Duration::from_secs(1))
        // For a new group, and for a commit whose records have expired.
        .auto_offset_reset(Reset::Earliest);
    let mut consumer = Consumer::new(config.build()?)?;
    consumer.subscribe([topic])?;

    while running() {
        match consumer.poll_event(Duration::from_millis(100))? {
            Some(Event::Records(records)) => {
                for record in &records {
                    println!("read {}", record.offset());
                }
                // The timer commits only what has been acknowledged.
                records.ack();
            }
            // Records have expired unread, which never happens in silence.
            Some(Event::Gap(gap)) => println!("missed {} to {}", gap.from, gap.to),
            _ => {}
        }
    }
    Ok(consumer.close()?)
}
