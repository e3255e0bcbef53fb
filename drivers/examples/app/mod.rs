//! The application that both examples run. It is the same whichever driver it has.

use std::future::poll_fn;
use std::time::Instant;

use anyhow::{Result, anyhow, bail};
use klamm_core::{CloseOptions, ConsumerConfig, Engine, Poller, Time};

/// Gives an engine, and an application that needs it driven: one that prints at least COUNT
/// records, commits them and closes.
pub(crate) fn from_args(origin: Instant) -> Result<(Engine, impl Future<Output = Result<()>>)> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [brokers, group, topic, count] = args.as_slice() else {
        bail!("usage: BROKERS GROUP TOPIC COUNT");
    };
    let mut left: usize = count
        .parse()
        .map_err(|_| anyhow!("COUNT is not a number"))?;
    let settings = [("bootstrap.servers", brokers.as_str()), ("group.id", group)];
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(|error| anyhow!(error))?;

    let (mut consumer, engine) = Poller::new(ConsumerConfig::from_pairs(settings)?, seed);
    consumer.subscribe([topic.as_str()])?;
    let application = async move {
        let now = || Time::new(origin.elapsed());
        while left > 0 {
            let records = poll_fn(|cx| consumer.poll_records(now(), cx.waker())).await?;
            for record in &records {
                let value = record.value().unwrap_or_default().escape_ascii();
                println!(
                    "{} at {}: {value}",
                    record.topic_partition(),
                    record.offset()
                );
            }
            left = left.saturating_sub(records.len());
            records.commit().await?;
        }
        Ok(consumer.close(CloseOptions::default()).await?)
    };
    Ok((engine, application))
}
