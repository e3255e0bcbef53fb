//! Threads that finish records in any order.
//!
//! Each record is acknowledged by the worker that finished it. Auto commit stores a partition's
//! finished prefix only, so a kill or a rebalance can repeat a job but never skip one.

use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use klamm_examples::{command_line, running};
use klamm_std::{Consumer, OwnedRecord, Record};

const WORKERS: usize = 8;

fn main() -> Result<()> {
    // These bound the queue: a partition with this much unfinished work delivers no more.
    let own = [
        ("max.unacknowledged.records", "32"),
        ("max.poll.records", "32"),
    ];
    let ([topic], config) = command_line(["TOPIC"], &own)?;
    let mut consumer = Consumer::new(config)?;
    consumer.subscribe([topic])?;

    let (queue, jobs) = mpsc::channel::<OwnedRecord>();
    let jobs = Mutex::new(jobs);
    let next_job = || jobs.lock().ok()?.recv().ok();
    thread::scope(|scope| {
        for _ in 0..WORKERS {
            scope.spawn(|| {
                while let Some(job) = next_job() {
                    work(job.record());
                    job.ack();
                }
            });
        }
        while running() {
            for job in consumer.poll(Duration::from_millis(100))?.into_owned() {
                queue.send(job)?;
            }
        }
        drop(queue);
        anyhow::Ok(())
    })?;

    // The workers have emptied the queue, so this commits all that was delivered.
    Ok(consumer.close()?)
}

/// Stands in for real work: the value says how many milliseconds it takes.
fn work(record: Record<'_>) {
    let value = String::from_utf8_lossy(record.value().unwrap_or_default());
    println!("started {} {}", record.partition(), record.offset());
    thread::sleep(Duration::from_millis(value.parse().unwrap_or(0)));
    println!("finished {} {}", record.partition(), record.offset());
}
