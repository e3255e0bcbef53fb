//! A consumer of the demo: an ordinary program that tells on stdout what it does.

use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use klamm_std::{Consumer, ConsumerConfig, Event, Wait};
use serde::{Deserialize, Serialize};

use super::{GROUP, TOPIC};

/// A partition and an offset.
pub(super) type Place = (i32, i64);

#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    Assigned(Vec<i32>),
    Read(Vec<Place>),
    Finished(Place),
    Stuck(Place),
}

#[derive(Args)]
pub(crate) struct Worker {
    brokers: String,
    /// Never finish the record that comes after this many
    stuck_after: Option<usize>,
}

impl Worker {
    pub(crate) fn run(self) -> Result<()> {
        // The demo holds our stdin open, so we end with it however it ends.
        let demo = thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));

        let mut consumer = Consumer::new(ConsumerConfig::from_pairs([
            ("bootstrap.servers", self.brokers.as_str()),
            ("group.id", GROUP),
            ("enable.auto.commit", "false"),
            ("session.timeout.ms", "3000"),
            ("heartbeat.interval.ms", "100"),
        ])?)?;
        consumer.subscribe([TOPIC])?;
        let mut finished = 0;
        while !demo.is_finished() {
            match consumer.poll_event(Duration::from_millis(50))? {
                Some(Event::Assigned(assigned)) => {
                    let partitions = assigned.partitions().iter().map(|each| each.partition);
                    report(&Report::Assigned(partitions.collect()))?;
                }
                Some(Event::Records(records)) => {
                    let places = records.iter().map(|it| (it.partition(), it.offset().get()));
                    let places: Vec<_> = places.collect();
                    report(&Report::Read(places.clone()))?;
                    for (record, place) in records.iter().zip(places) {
                        if self.stuck_after == Some(finished) {
                            report(&Report::Stuck(place))?;
                            _ = demo.join();
                            return Ok(());
                        }
                        finished += 1;
                        report(&Report::Finished(place))?;
                        match records.commit_through(&record).wait() {
                            Err(error) if !error.is_rebalanced() => return Err(error.into()),
                            _ => {}
                        }
                    }
                    records.ack();
                }
                _ => {}
            }
        }
        Ok(consumer.close()?)
    }
}

fn report(report: &Report) -> Result<()> {
    Ok(writeln!(
        io::stdout(),
        "{}",
        serde_json::to_string(report)?
    )?)
}
