//! Lesson 6: read one partition from offset 100, and start over when processing fails.
//!
//! Each value is a number, or `+N` to add to the last. Without that last number, the only way to get
//! it is to read from the beginning.

use std::time::Duration;

use anyhow::{Context, Result};
use klamm_examples::Settings;
use klamm_std::{Consumer, ConsumerConfig, Event, Position, Record, Seek};

pub(crate) fn run(topic: &str, settings: Settings) -> Result<()> {
    // Without a group, nothing is committed and nothing needs acknowledging.
    let config = ConsumerConfig::builder().pairs(settings).group_id("");
    let mut consumer = Consumer::new(config.build()?)?;
    let partition = (topic, 0);
    consumer.assign([partition])?;
    consumer.seek(partition, Position::before(100))?;

    let (mut total, mut has_started_over) = (None, false);
    loop {
        let records = match consumer.poll_event(Duration::from_secs(1))? {
            Some(Event::Records(records)) => records,
            Some(Event::CaughtUp(_)) => return Ok(consumer.close()?),
            _ => continue,
        };
        match records.iter().try_for_each(|it| apply(it, &mut total)) {
            Err(error) if !has_started_over => {
                println!("{error}; starting over");
                // What had been fetched beyond this is dropped.
                consumer.seek(partition, Seek::Beginning)?;
                (total, has_started_over) = (None, true);
            }
            outcome => outcome?,
        }
    }
}

fn apply(record: Record<'_>, total: &mut Option<i64>) -> Result<()> {
    let failure = || format!("cannot apply offset {}", record.offset());
    let text = str::from_utf8(record.value().unwrap_or_default()).with_context(failure)?;
    let base = if text.starts_with('+') {
        *total
    } else {
        Some(0)
    };
    let sum = base.and_then(|base| base.checked_add(text.parse().ok()?));
    println!(
        "{}: {}",
        record.offset(),
        total.insert(sum.with_context(failure)?)
    );
    Ok(())
}
