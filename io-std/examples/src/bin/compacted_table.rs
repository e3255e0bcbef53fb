//! Loads a compacted topic into a table, prints it once it is complete, then follows it.
//!
//! Comparing the last record's offset with the end of the log would wait for ever on an empty
//! partition, or on one that ends in a transaction marker. `CaughtUp` comes for those too.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use klamm_examples::{command_line, running};
use klamm_std::{Consumer, Event, Record, Wait};

type Table = BTreeMap<String, String>;

fn main() -> Result<()> {
    // Every instance needs every partition, from the start. With no group, nothing needs an ack.
    let own = [("group.id", ""), ("auto.offset.reset", "earliest")];
    let ([topic], config) = command_line(["TOPIC"], &own)?;
    let mut consumer = Consumer::new(config)?;
    let mut behind = BTreeSet::from_iter(consumer.partitions(topic).wait()?);
    consumer.assign(&behind)?;

    let mut table = Table::new();
    while !behind.is_empty() {
        match consumer.poll_event(Duration::from_secs(1))? {
            Some(Event::Records(records)) => records.iter().for_each(|r| apply(&mut table, r)),
            Some(Event::CaughtUp(end)) => _ = behind.remove(&end.partition),
            _ => {}
        }
    }
    println!("loaded {table:?}");

    while running() {
        for record in &consumer.poll(Duration::from_millis(100))? {
            apply(&mut table, record);
            println!("now {table:?}");
        }
    }
    Ok(consumer.close()?)
}

fn apply(table: &mut Table, record: Record<'_>) {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let key = text(record.key().unwrap_or_default());
    match record.value() {
        Some(value) => table.insert(key, text(value)),
        None => table.remove(&key),
    };
}
