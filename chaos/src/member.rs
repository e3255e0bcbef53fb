//! The application in a member's process, which is this same binary. It closes when its standard
//! input does.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, io, thread};

use anyhow::{Context, Result};
use fastrand::Rng;
use klamm_scenarios::{Driver, Polling, ms};
use klamm_std::{
    CloseOptions, Committed, ConsumerConfig, ConsumerHandle, Event, MemberState, OwnedRecord,
    Pending, Record, Records, TopicPartition, Wait,
};
use serde::{Deserialize, Serialize};
use tracing::{Level, warn};

use crate::history::{End, Step};
use crate::journal::{Entry, Journal};
use crate::{Millis, TOPIC, now};

pub(crate) const MEMBER_FLAG: &str = "--be-a-chaos-member";

/// What a member is started with.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Brief {
    pub(crate) driver: String,
    pub(crate) habit: Habit,
    pub(crate) settings: Vec<(String, String)>,
    pub(crate) seed: u64,
    pub(crate) journal: PathBuf,
    /// It acknowledges the record with this value without processing it.
    pub(crate) withhold: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) enum Habit {
    /// It processes each delivery and waits for its commit.
    CommitEach,
    /// It finishes records late and out of order, as a worker pool does, under auto commit.
    OutOfOrder,
}

/// Is a member, if this process was started as one. Call it first in `main`.
pub fn run_if_member() -> Option<ExitCode> {
    let mut args = env::args().skip(1);
    args.next().filter(|flag| flag == MEMBER_FLAG)?;
    let log = tracing_subscriber::fmt().with_max_level(Level::DEBUG);
    log.with_writer(io::stderr).init();
    if let Err(error) = run(&args.next()?) {
        eprintln!("the member failed: {error:#}");
        return Some(ExitCode::FAILURE);
    }
    Some(ExitCode::SUCCESS)
}

fn run(brief: &str) -> Result<()> {
    let brief: Brief = serde_json::from_str(brief)?;
    let driver = Driver::ALL.iter().find(|it| it.name == brief.driver);
    let config = ConsumerConfig::from_pairs(brief.settings.clone())?;
    let mut consumer = (driver.context("no such driver")?.open)(config)?;
    let mut member = Member {
        handle: consumer.clone(),
        journal: Journal::create(&brief.journal)?,
        rng: Rng::with_seed(brief.seed),
        brief,
        owned: BTreeMap::new(),
        tenures: 0,
        no_news_at: now(),
        handover: None,
        losses: 0,
        in_hand: Vec::new(),
    };
    consumer.subscribe([TOPIC])?;
    let input = thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    while !input.is_finished() {
        member.step(&mut *consumer)?;
    }
    member.close(consumer)
}

struct Member {
    brief: Brief,
    handle: ConsumerHandle,
    journal: Journal,
    rng: Rng,
    /// The tenure of each partition, and how many there have been.
    owned: BTreeMap<i32, usize>,
    tenures: usize,
    /// When no event was last waiting.
    no_news_at: Millis,
    handover: Option<Handover>,
    /// How many `Lost` events have been seen.
    losses: u64,
    /// Unfinished records, each with when it is due and its tenure.
    in_hand: Vec<(Millis, usize, OwnedRecord)>,
}

struct Handover {
    partitions: BTreeSet<TopicPartition>,
    commit_failures_before: u64,
}

impl Member {
    fn step(&mut self, consumer: &mut dyn Polling) -> Result<()> {
        let polled_at = now();
        match consumer.poll_event(ms(100)) {
            Ok(Some(Event::Records(records))) => {
                self.no_news_at = polled_at;
                self.take(records)?;
            }
            Ok(Some(event)) => self.note(event)?,
            Ok(None) => self.no_news_at = polled_at,
            Err(error) if error.is_fatal() => return Err(error.into()),
            Err(error) => self.trouble(format!("a poll failed: {error}"))?,
        }
        self.finish_until(now())?;
        if self.handover.is_some() {
            let status = self.handle.status();
            let is_over = (status.group).is_some_and(|it| it.state != MemberState::Revoking);
            if is_over && status.counters.losses == self.losses {
                self.conclude_handover()?;
            }
        }
        Ok(())
    }

    fn note(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Assigned(assigned) => {
                // A cooperative round assigns while its handover is still under way.
                let is_back = |it: &Handover| !it.partitions.is_disjoint(assigned.partitions());
                if self.handover.as_ref().is_some_and(is_back) {
                    self.conclude_handover()?;
                }
                for partition in assigned.partitions().iter().map(|it| it.partition) {
                    if self.owned.insert(partition, self.tenures).is_some() {
                        self.trouble(format!("partition {partition} was assigned twice"))?;
                    }
                    self.tenures += 1;
                    self.journal.write(&Entry::Assigned {
                        partition,
                        not_before: self.no_news_at,
                        at: now(),
                    })?;
                }
            }
            Event::Revoking(revoking) => {
                let commit_failures_before = self.handle.status().counters.commit_failures;
                let handover = self.handover.get_or_insert(Handover {
                    partitions: BTreeSet::new(),
                    commit_failures_before,
                });
                handover.partitions.extend(revoking.partitions().clone());
                if self.brief.habit == Habit::CommitEach {
                    await_commit(self.handle.commit_partitions(revoking.partitions()));
                }
            }
            Event::Lost(partitions) => {
                self.losses += 1;
                self.end(&partitions, End::Fenced)?;
            }
            Event::Gap(gap) => self.trouble(gap.to_string())?,
            _ => {}
        }
        Ok(())
    }

    /// A member that is fenced once the partitions have left the application gets no `Lost`. Its
    /// last commit fails instead.
    fn conclude_handover(&mut self) -> Result<()> {
        let Some(handover) = self.handover.take() else {
            return Ok(());
        };
        let failures = self.handle.status().counters.commit_failures;
        let is_clean = failures == handover.commit_failures_before;
        let end = if is_clean { End::Released } else { End::Fenced };
        self.end(&handover.partitions, end)
    }

    fn end(&mut self, partitions: &BTreeSet<TopicPartition>, end: End) -> Result<()> {
        for name in partitions {
            if let Some(tenure) = self.owned.remove(&name.partition) {
                self.journal.write(&Entry::Ended(tenure, end, now()))?;
            }
        }
        Ok(())
    }

    fn take(&mut self, records: Records) -> Result<()> {
        let mut tenures = Vec::new();
        for record in &records {
            let tenure = self.owned.get(&record.partition());
            let tenure = *tenure.context("a record came from a partition that is not assigned")?;
            self.journal
                .write(&Entry::Delivered(tenure, step(record)))?;
            tenures.push(tenure);
        }
        if self.brief.habit == Habit::OutOfOrder {
            for (record, tenure) in records.into_owned().into_iter().zip(tenures) {
                let longest = if self.rng.u8(..50) == 0 { 3000 } else { 300 };
                let due = now() + self.rng.i64(0..longest);
                self.in_hand.push((due, tenure, record));
            }
            return Ok(());
        }
        // A kill or a freeze then often finds it with work undone.
        thread::sleep(ms(self.rng.u64(50..300)));
        for (record, tenure) in records.iter().zip(tenures) {
            self.process(tenure, record)?;
        }
        await_commit(records.commit());
        Ok(())
    }

    fn finish_until(&mut self, time: Millis) -> Result<()> {
        let due = self.in_hand.extract_if(.., |(due, ..)| *due <= time);
        for (_, tenure, owned) in due.collect::<Vec<_>>() {
            self.process(tenure, owned.record())?;
            owned.ack();
        }
        Ok(())
    }

    fn process(&mut self, tenure: usize, record: Record<'_>) -> Result<()> {
        let step = step(record);
        if self.brief.withhold.as_ref() == Some(&step.value) {
            return Ok(());
        }
        self.journal.write(&Entry::Finished(tenure, step))
    }

    fn close(mut self, consumer: Box<dyn Polling>) -> Result<()> {
        self.finish_until(Millis::MAX)?;
        if self.brief.habit == Habit::CommitEach {
            self.handle.commit_acknowledged().detach();
        }
        let end = match consumer.close(CloseOptions::default().timeout(ms(45_000))) {
            Ok(()) if self.handle.status().counters.losses == self.losses => End::Released,
            Err(error) if !error.is_rebalanced() => return Err(error.into()),
            _ => End::Fenced,
        };
        if end == End::Released {
            self.conclude_handover()?;
        }
        let owned = self.owned.keys().map(|&it| TopicPartition::new(TOPIC, it));
        self.end(&owned.collect(), end)
    }

    fn trouble(&mut self, what: String) -> Result<()> {
        self.journal.write(&Entry::Trouble(what))
    }
}

fn await_commit(commit: Pending<Committed>) {
    if let Err(error) = commit.wait() {
        warn!(%error, "these records may be read again");
    }
}

fn step(record: Record<'_>) -> Step {
    Step {
        offset: record.offset().get(),
        value: String::from_utf8_lossy(record.value().unwrap_or_default()).into_owned(),
        at: now(),
    }
}
