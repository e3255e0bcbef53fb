//! Lesson 2: a restart goes on from what was committed, and from nothing else.
//!
//! Run it twice on the topics of lesson 1. The second run reads all 21 records again after no commit,
//! none after a full one, and 15 after a commit of only the partitions numbered 1.

use anyhow::Result;
use klamm_examples::Settings;
use klamm_std::typed::{Text, Typed};
use klamm_std::{Consumer, ConsumerConfig, Wait};

use crate::backlog::read_backlog;

pub(crate) enum Which {
    Nothing,
    All,
    Ones,
}

pub(crate) fn run(prefix: &str, settings: Settings, which: Which) -> Result<()> {
    let config = ConsumerConfig::builder().pairs(settings);
    let mut consumer = Consumer::new(config.enable_auto_commit(false).build()?)?;
    consumer.subscribe([1, 2, 3].map(|number| format!("{prefix}{number}")))?;

    read_backlog(&mut consumer, |records| {
        // This acknowledges each record. Only a commit tells the group.
        Typed::new(Text, Text).process(records, |it| {
            println!("{} {} {}", it.record.topic_partition(), it.key, it.value);
            Ok(())
        })
    })?;

    match which {
        Which::Nothing => {}
        Which::All => _ = consumer.commit_acknowledged().wait()?,
        Which::Ones => {
            let ones = consumer
                .assignment()
                .into_iter()
                .filter(|it| it.partition == 1);
            consumer.commit_partitions(ones).wait()?;
        }
    }
    Ok(consumer.close()?)
}
