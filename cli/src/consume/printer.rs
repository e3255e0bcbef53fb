//! Writing deliveries to stdout, and acknowledging them only once they are flushed.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Write};
use std::ops::ControlFlow;

use anyhow::{Context, Result};
use klamm_std::{ConsumerHandle, Event, MemberState, Records, TopicPartition};
use tracing::warn;

use super::format::Format;
use super::meter::Meter;
use super::start::Start;

pub(super) struct Printer {
    pub(super) consumer: ConsumerHandle,
    pub(super) format: Format,
    pub(super) start: Start,
    pub(super) remaining: usize,
    pub(super) exit_at_end: bool,
    pub(super) meter: Option<Meter>,
    pub(super) progress: Progress,
}

#[derive(Default)]
pub(super) struct Progress {
    /// `-o` applies once. A partition that comes back after a rebalance goes on from its commit.
    started: BTreeSet<TopicPartition>,
    /// What is assigned and has not caught up. `None` while an assignment is awaited.
    behind: Option<BTreeSet<TopicPartition>>,
    buffer: Vec<u8>,
}

impl Printer {
    pub(super) fn handle(&mut self, event: Option<Event>) -> Result<ControlFlow<()>> {
        match event {
            Some(Event::Records(records)) => return self.print(records),
            Some(Event::Assigned(assigned)) => self.add(assigned.partitions())?,
            Some(Event::Revoking(revoking)) => self.finish(revoking.partitions()),
            Some(Event::Lost(partitions)) => self.finish(&partitions),
            Some(Event::CaughtUp(at)) => self.finish(&[at.partition].into()),
            _ => {}
        }
        Ok(stop_if(
            self.remaining == 0 || self.exit_at_end && self.is_at_end(),
        ))
    }

    pub(super) fn add(&mut self, partitions: &BTreeSet<TopicPartition>) -> Result<()> {
        if self.consumer.assignment().is_empty() {
            warn!("the group has no partition for this member yet");
        }
        let new = partitions
            .iter()
            .filter(|&p| self.progress.started.insert(p.clone()));
        self.start.apply(&self.consumer, new.cloned().collect())?;
        self.progress
            .behind
            .get_or_insert_default()
            .extend(partitions.iter().cloned());
        Ok(())
    }

    fn finish(&mut self, partitions: &BTreeSet<TopicPartition>) {
        if let Some(behind) = &mut self.progress.behind {
            partitions
                .iter()
                .for_each(|partition| _ = behind.remove(partition));
        }
    }

    fn is_at_end(&self) -> bool {
        self.progress
            .behind
            .as_ref()
            .is_some_and(BTreeSet::is_empty)
            && {
                // In the middle of a rebalance, having nothing to read means nothing.
                let status = self.consumer.status();
                let settled = |state| matches!(state, MemberState::Stable | MemberState::Outside);
                status.group.is_none_or(|group| settled(group.state))
                    && !status.partitions.is_empty()
                    && status
                        .partitions
                        .values()
                        .all(|partition| partition.lag.is_some())
            }
    }

    fn print(&mut self, records: Records) -> Result<ControlFlow<()>> {
        let buffer = &mut self.progress.buffer;
        buffer.clear();
        let printed = records.iter().take(self.remaining);
        let count = printed.len();
        let last = printed
            .inspect(|record| self.format.write(record, buffer))
            .last();

        let mut stdout = io::stdout().lock();
        match stdout.write_all(buffer).and_then(|()| stdout.flush()) {
            Ok(()) if count == records.len() => records.ack(),
            Ok(()) => {
                last.iter().for_each(|last| records.ack_through(last));
                records.retry();
            }
            Err(error) => {
                records.retry();
                return match error.kind() {
                    ErrorKind::BrokenPipe => Ok(ControlFlow::Break(())),
                    _ => Err(error).context("cannot write to stdout"),
                };
            }
        }
        self.remaining -= count;
        if let Some(meter) = &mut self.meter {
            meter.advance(count, self.remaining, &self.consumer);
        }
        Ok(stop_if(self.remaining == 0))
    }
}

fn stop_if(done: bool) -> ControlFlow<()> {
    if done {
        ControlFlow::Break(())
    } else {
        ControlFlow::Continue(())
    }
}
