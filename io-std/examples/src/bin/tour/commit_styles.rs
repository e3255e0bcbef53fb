//! Lesson 4: commit in the background, or wait for the commit, but not for ever.
//!
//! Each record's value says how many milliseconds of work it is. Work that outlasts
//! `max.poll.interval.ms` costs the member its partitions, so a rebalance overtakes the commit.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use klamm_examples::{Settings, running};
use klamm_std::typed::{Nullable, Raw, Text, Typed};
use klamm_std::{Consumer, ConsumerConfig, Error, Records, Wait};

/// The loop goes on at once. Commits are stored in order, and `close` waits for the last.
pub(crate) fn in_background(records: Records) -> Result<()> {
    records.commit().then(|result| match result {
        Ok(_) => println!("committed"),
        Err(error) => println!("not committed: {error}"),
    });
    Ok(())
}

pub(crate) fn with_timeout(records: Records) -> Result<()> {
    match records.commit().timeout(Duration::from_secs(10)).wait() {
        Ok(_) => println!("committed"),
        // Do not retry: the partitions' next owner reads these records again.
        Err(error) if error.is_rebalanced() => println!("overtaken by a rebalance"),
        // The commit goes on, and may still be stored.
        Err(Error::Timeout { .. }) => println!("not confirmed in time"),
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

pub(crate) fn run(
    topic: &str,
    settings: Settings,
    commit: fn(Records) -> Result<()>,
) -> Result<()> {
    let config = ConsumerConfig::builder().pairs(settings);
    let mut consumer = Consumer::new(config.enable_auto_commit(false).build()?)?;
    consumer.subscribe([topic])?;

    while running() {
        let records = consumer.poll(Duration::from_millis(100))?;
        for record in &records {
            let job = Typed::new(Nullable(Raw), Text).decode(record)?;
            thread::sleep(Duration::from_millis(job.value.parse()?));
        }
        if !records.is_empty() {
            commit(records)?;
        }
    }
    Ok(consumer.close()?)
}
