//! Stores each record exactly once, across kills and rebalances.
//!
//! Rows and positions change in one transaction, so the database alone says where to go on. The
//! group only shares out the partitions, and nothing is committed to Kafka.

use std::time::Duration;

use anyhow::Result;
use klamm_examples::{command_line, running};
use klamm_std::{Consumer, Event, Position, Records, Seek, TopicPartition};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS records (topic TEXT, part INTEGER, value BLOB);
    CREATE TABLE IF NOT EXISTS positions (
        topic TEXT, part INTEGER, next INTEGER NOT NULL, PRIMARY KEY (topic, part)
    );";

fn main() -> Result<()> {
    let own = [("enable.auto.commit", "false")];
    let ([topic, file], config) = command_line(["TOPIC", "FILE"], &own)?;
    let mut db = Connection::open(file)?;
    db.busy_timeout(Duration::from_secs(60))?;
    db.execute_batch(SCHEMA)?;

    let mut consumer = Consumer::new(config)?;
    consumer.subscribe([topic])?;
    while running() {
        match consumer.poll_event(Duration::from_millis(100))? {
            // Nothing is delivered until `assigned` is dropped.
            Some(Event::Assigned(assigned)) => {
                for partition in assigned.partitions() {
                    let stored = position(&db, partition)?;
                    assigned.seek(partition, stored.map_or(Seek::Beginning, Seek::To))?;
                }
            }
            Some(Event::Records(records)) => {
                store(&mut db, &records)?;
                records.ack();
            }
            _ => {}
        }
    }
    Ok(consumer.close()?)
}

fn store(db: &mut Connection, records: &Records) -> Result<()> {
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for record in records {
        // A member that stalls can lose a partition and still be writing it. Whichever of the two
        // owners comes second finds the position moved.
        let stored = position(&transaction, record.topic_partition())?;
        if stored.is_some_and(|stored| record.offset() < stored.offset()) {
            continue;
        }
        let (topic, partition) = (record.topic(), record.partition());
        transaction
            .prepare_cached("INSERT INTO records VALUES (?, ?, ?)")?
            .execute((topic, partition, record.value()))?;
        transaction
            .prepare_cached("REPLACE INTO positions VALUES (?, ?, ?)")?
            .execute((topic, partition, record.next_position().get()))?;
    }
    Ok(transaction.commit()?)
}

fn position(db: &Connection, of: &TopicPartition) -> Result<Option<Position>> {
    let mut select =
        db.prepare_cached("SELECT next FROM positions WHERE (topic, part) = (?, ?)")?;
    let next = select.query_row((of.topic.as_str(), of.partition), |row| row.get(0));
    Ok(next.optional()?.map(Position::before))
}
