//! barnabas on a current-thread Tokio runtime. It always checks CRCs, and does not commit.

use anyhow::{Result, ensure};
use barnabas_core::RangeAssignor;
use barnabas_tokio::{Consumer, EARLIEST, IsolationLevel, Tokio};
use bench_harness::{Pass, Tally};

fn main() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    bench_harness::run(|pass| runtime.block_on(read(pass)))
}

async fn read(pass: &Pass<'_>) -> Result<()> {
    ensure!(pass.settings.is_empty(), "barnabas takes no settings");
    let bootstrap = [pass.bootstrap.to_owned()];
    let isolation = IsolationLevel::ReadCommitted;
    let mut consumer = Consumer::new(Tokio, &bootstrap, "bench", isolation).await?;
    let topics = vec![pass.topic.to_owned()];
    consumer
        .subscribe(&pass.group, topics, Box::new(RangeAssignor), EARLIEST)
        .await?;

    let mut tally = Tally::default();
    while tally.records < pass.records {
        for partition in consumer.poll().await? {
            for record in partition.iter() {
                let (key, value) = (record.key(), record.value());
                tally.add(record.offset(), key.as_deref(), value.as_deref());
            }
        }
    }
    pass.finish(tally)?;
    Ok(consumer.unsubscribe().await?)
}
