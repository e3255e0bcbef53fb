//! Lesson 1: create three topics, and send seven records to each, with a callback.

use anyhow::Result;
use klamm_examples::Settings;
use klamm_std::{Admin, AdminConfig, NewTopic, Producer, ProducerConfig, ProducerRecord, Wait};

pub(crate) fn run(prefix: &str, settings: Settings) -> Result<()> {
    let topics = [1, 2, 3].map(|number| format!("{prefix}{number}"));
    let admin = Admin::new(AdminConfig::from_pairs(settings.clone())?)?;
    let new = topics.iter().zip([1, 2, 2]);
    let new = new.map(|(name, partitions)| NewTopic::new(name).partitions(partitions));
    // Each topic has its own outcome, and `all` wants every one to be good.
    admin.create_topics(new).wait()?.all()?;

    let producer = Producer::new(ProducerConfig::from_pairs(settings)?)?;
    for topic in &topics {
        for number in 0..7 {
            let key = format!("key-{number}");
            let record = ProducerRecord::to(topic)
                .key(&key)
                .value(format!("value-{number}"));
            // The key's hash chooses the partition, exactly as in the Java client.
            producer.send(record)?.then(move |result| match result {
                Ok(receipt) => println!("{key} is in {}", receipt.topic_partition()),
                Err(error) => eprintln!("{key} failed: {error}"),
            });
        }
    }
    // Sending does not wait. Closing does, for the records and for their callbacks.
    Ok(producer.close()?)
}
