//! Lesson 5: integer keys and Avro values, with a commit after each record that carries metadata.

use anyhow::Result;
use klamm_examples::Settings;
use klamm_std::typed::{Avro, I32, Typed};
use klamm_std::{
    Checkpoint, Consumer, ConsumerConfig, ConsumerHandle, Producer, ProducerConfig, Wait,
};
use serde::{Deserialize, Serialize};

use crate::backlog::read_backlog;

const SCHEMA: &str = r#"{"type": "record", "name": "User", "fields": [
    {"name": "name", "type": "string"},
    {"name": "age", "type": "int"}
]}"#;

#[derive(Serialize, Deserialize)]
struct User {
    name: String,
    age: i32,
}

pub(crate) fn send(topic: &str, settings: Settings) -> Result<()> {
    let users = Typed::new(I32, Avro::<User>::new(SCHEMA)?);
    let producer = Producer::new(ProducerConfig::from_pairs(settings)?)?;
    for id in 0..3 {
        let (name, age) = (format!("user-{id}"), 30 + id);
        let user = User { name, age };
        producer.send(users.encode(topic, &id, &user)?)?.detach();
    }
    // This fails if any of the detached sends has.
    Ok(producer.close()?)
}

pub(crate) fn read(topic: &str, settings: Settings) -> Result<()> {
    let users = Typed::new(I32, Avro::<User>::new(SCHEMA)?);
    let config = ConsumerConfig::builder().pairs(settings);
    let mut consumer = Consumer::new(config.enable_auto_commit(false).build()?)?;
    consumer.subscribe([topic])?;

    let handle = ConsumerHandle::clone(&consumer);
    read_backlog(&mut consumer, |records| {
        users.process(records, |user| {
            println!("{}: {} is {}", user.key, user.value.name, user.value.age);
            // The position after the record, or a restart would repeat it.
            let next = Checkpoint::new(user.record.next_position(), format!("after {}", user.key));
            handle
                .commit_offsets([(user.record.topic_partition(), next)])
                .wait()?;
            Ok(())
        })
    })?;

    for commit in consumer.committed(consumer.assignment()).wait()?.values() {
        println!("committed {} ({})", commit.position, commit.metadata);
    }
    Ok(consumer.close()?)
}
