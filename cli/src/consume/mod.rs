//! `klamm consume`.

mod format;
mod meter;
mod printer;
mod start;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use klamm_std::{Consumer, ConsumerConfig, TopicPartition, Wait};

use self::format::Format;
use self::meter::Meter;
use self::printer::{Printer, Progress};
use self::start::Start;
use crate::connection::Connection;
use crate::ending::{self, Ending};

/// How soon a signal is noticed.
const POLL_TIMEOUT: Duration = Duration::from_millis(50);

/// After a signal, how long a write may take before it counts as stuck on a full pipe.
const LAST_WRITE: Duration = Duration::from_secs(1);

#[derive(Args)]
pub(crate) struct Consume {
    #[command(flatten)]
    connection: Connection,
    /// Topics to read
    #[arg(short, long = "topic", value_name = "TOPIC", required = true, num_args = 1..)]
    topics: Vec<String>,
    /// Share the topics with this group, and commit what has been written
    #[arg(short = 'G', long)]
    group: Option<String>,
    /// Read only this partition. With -G it is committed, but the group is not joined
    #[arg(short, long, value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Where to start: beginning, end, stored, OFFSET, -COUNT (before the end) or s@MILLIS
    #[arg(short, long, default_value = "stored", allow_negative_numbers = true)]
    offset: Start,
    /// Exit after this many records
    #[arg(short, long)]
    count: Option<usize>,
    /// Exit once every partition has caught up
    #[arg(short, long)]
    exit: bool,
    /// How to print a record: %t topic, %p partition, %o offset, %T timestamp, %k key, %s value,
    /// %K and %S their sizes (-1 for null), %h headers, \n, \t
    #[arg(short, long, default_value = r"%s\n")]
    format: Format,
    /// Print one JSON object a line. Bytes that are not UTF-8 become {"base64": "..."}
    #[arg(short = 'J', long, conflicts_with = "format")]
    json: bool,
}

/// The main thread takes the consumer to close it, even while a write blocks the other.
struct Session {
    consumer: Mutex<Option<Consumer>>,
    stopping: AtomicBool,
}

impl Consume {
    pub(crate) fn run(self) -> Result<()> {
        let group = self.group.iter().map(|group| ("group.id", group));
        let config = self.connection.config(ConsumerConfig::builder())?;
        let config = config.pairs(group).build()?;
        let in_group = config.group_id().is_some();
        let session = Arc::new(Session {
            consumer: Mutex::new(Some(Consumer::new(config)?)),
            stopping: AtomicBool::new(false),
        });

        let reading = session.clone();
        let endings = ending::watch(move || self.read(&reading, in_group))?;

        let mut ending = endings.recv()?;
        if let Ending::Signal = ending {
            session.stopping.store(true, Ordering::Relaxed);
            ending = endings.recv_timeout(LAST_WRITE).unwrap_or(Ending::Signal);
        }
        let closed = session.with(Option::take).map_or(Ok(()), Consumer::close);
        if let Ending::Finished(outcome) = ending {
            outcome?;
        }
        closed.context("what was last written may be read again")
    }

    fn read(self, session: &Session, in_group: bool) -> Result<()> {
        let Some(consumer) = session.with(|consumer| consumer.as_deref().cloned()) else {
            return Ok(());
        };
        // Asking first also keeps a missing topic from passing for an empty one.
        let mut partitions = BTreeSet::new();
        let lookups: Vec<_> = self
            .topics
            .iter()
            .map(|topic| consumer.partitions(topic))
            .collect();
        for (topic, lookup) in self.topics.iter().zip(lookups) {
            let all = lookup.wait()?;
            partitions.extend(
                self.partition
                    .map_or(all, |only| vec![TopicPartition::new(topic, only)]),
            );
        }

        let mut printer = Printer {
            consumer: consumer.clone(),
            format: if self.json { Format::Json } else { self.format },
            start: self.offset,
            remaining: self.count.unwrap_or(usize::MAX),
            exit_at_end: self.exit,
            meter: self.exit.then(Meter::if_watched).flatten(),
            progress: Progress::default(),
        };
        if in_group && self.partition.is_none() {
            consumer.subscribe(&self.topics)?;
        } else {
            consumer.assign(&partitions)?;
            printer.add(&partitions)?;
        }

        while !session.stopping.load(Ordering::Relaxed)
            && let Some(event) = session.with(|c| c.as_mut().map(|c| c.poll_event(POLL_TIMEOUT)))
            && printer.handle(event?)?.is_continue()
        {}
        Ok(())
    }
}

impl Session {
    fn with<T>(&self, act: impl FnOnce(&mut Option<Consumer>) -> T) -> T {
        act(&mut self.consumer.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
