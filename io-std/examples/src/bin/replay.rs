//! Prints a topic from some time to its end, and leaves every group's offsets as they are.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use klamm_examples::command_line;
use klamm_std::{Consumer, Event, Seek, Wait};

fn main() -> Result<()> {
    // A service's own settings can be reused: without its group, nothing can be committed.
    let ([topic, millis], config) = command_line(["TOPIC", "MILLIS"], &[("group.id", "")])?;
    let since = millis.parse().context("MILLIS counts from 1970")?;
    let mut consumer = Consumer::new(config)?;
    let mut behind = BTreeSet::from_iter(consumer.partitions(topic).wait()?);
    consumer.assign(&behind)?;
    for partition in &behind {
        consumer.seek(partition, Seek::Time(since))?;
    }

    while !behind.is_empty() {
        match consumer.poll_event(Duration::from_secs(1))? {
            Some(Event::Records(records)) => {
                for record in &records {
                    let value = String::from_utf8_lossy(record.value().unwrap_or_default());
                    println!("{} {} {value}", record.partition(), record.offset());
                }
            }
            Some(Event::CaughtUp(end)) => {
                behind.remove(&end.partition);
                consumer.pause([end.partition])?;
            }
            _ => {}
        }
    }
    Ok(consumer.close()?)
}
