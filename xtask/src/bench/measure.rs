//! One client on one workload: running it, and checking that it did the work.

use std::fs;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use klamm_testkit::{Kafka, unique};

use super::client::{self, Client, Pass};
use super::report::Measurement;
use super::workload::{Data, Job, ONE_RECORD, Workload};
use super::{directory, java};
use crate::shell::read;

/// Time for the slowest client to start and join, before the trickle begins.
const HEAD_START: Duration = Duration::from_secs(2);

/// A workload, ready to be run.
pub(super) struct Stage<'a> {
    pub(super) workload: &'a Workload,
    pub(super) kafka: &'a Kafka,
    /// What clients bootstrap from, and the settings that they need for that.
    pub(super) bootstrap: String,
    pub(super) access: Vec<String>,
    /// What a reader's tally must come to.
    pub(super) checksum: u64,
    pub(super) passes: usize,
    pub(super) klamm_settings: &'a [String],
}

impl Stage<'_> {
    pub(super) fn measure(&self, client: Client) -> Result<Measurement> {
        let (whole, one) = match self.workload.job {
            Job::Read => self.read(client, "read")?,
            Job::Commit => self.read(client, "commit")?,
            Job::Write => self.write(client)?,
            Job::Listen => (self.listen(client)?, Vec::new()),
            Job::Idle => {
                let mut command = self.command(client, "idle")?;
                (
                    client::passes(command.arg(target(&ONE_RECORD)), 1)?,
                    Vec::new(),
                )
            }
        };
        Measurement::new(self.workload, client, whole, one)
    }

    fn command(&self, client: Client, job: &str) -> Result<Command> {
        let mut command = client.command(job)?;
        command
            .arg(&self.bootstrap)
            .args(&self.access)
            .args(self.workload.settings);
        if client.is_peer() || client == Client::Floor {
            command.args(self.workload.tuning);
        } else {
            command.args(self.klamm_settings);
        }
        Ok(command)
    }

    /// Passes over `one` record and over each of `targets` in turn. Gives both, less the warm-up.
    fn alternate(
        &self,
        mut command: Command,
        one: &str,
        targets: &[String],
    ) -> Result<(Vec<Pass>, Vec<Pass>)> {
        command.args(targets.iter().flat_map(|target| [one, target]));
        let passes = client::passes(&mut command, 2 * targets.len())?;
        let pairs = passes.chunks(2).skip(targets.len() - self.passes);
        Ok(pairs.map(|pair| (pair[1].clone(), pair[0].clone())).unzip())
    }

    fn rounds(&self, client: Client) -> usize {
        self.passes + if client == Client::Java { 2 } else { 1 }
    }

    fn read(&self, client: Client, job: &str) -> Result<(Vec<Pass>, Vec<Pass>)> {
        let data = &self.workload.data;
        let targets = vec![target(data); self.rounds(client)];
        let passes = self.alternate(self.command(client, job)?, &target(&ONE_RECORD), &targets)?;
        // What a tool prints is only counted.
        let checksum = if self.workload.is_piped {
            0
        } else {
            self.checksum
        };
        (passes.0.iter()).try_for_each(|pass| check(pass, data.records, checksum))?;
        Ok(passes)
    }

    /// Each pass writes a new topic, and the Java client reads the last one back.
    fn write(&self, client: Client) -> Result<(Vec<Pass>, Vec<Pass>)> {
        let data = &self.workload.data;
        let sample = read(java("Content")?.arg(data.value.argument()))?;
        let file = directory().join("sample.txt");
        fs::write(&file, &sample)?;
        let create = |_| {
            self.kafka
                .topic(&unique("written"))
                .partitions(data.partitions)
                .create()
        };
        let topics: Vec<_> = (0..=self.rounds(client)).map(create).collect();
        let targets: Vec<_> = topics[1..]
            .iter()
            .map(|it| format!("{it}:{}", data.records))
            .collect();

        let mut command = self.command(client, "write")?;
        command.env("BENCH_SAMPLE", file);
        let passes = self
            .alternate(command, &format!("{}:1", topics[0]), &targets)
            .and_then(|passes| {
                let mut ends = Vec::new();
                for topic in &topics[1..] {
                    ends = self.kafka.end_offsets(topic);
                    let stored: i64 = ends.iter().sum();
                    ensure!(stored as u64 == data.records, "it wrote {stored} records");
                }
                let mut reader = Client::Java.command("read")?;
                reader.arg(self.kafka.bootstrap()).args(targets.last());
                check(
                    &client::passes(&mut reader, 1)?[0],
                    data.records,
                    checksum(&sample, data, &ends),
                )?;
                Ok(passes)
            });
        topics
            .iter()
            .for_each(|topic| self.kafka.delete_topic(topic));
        passes
    }

    fn listen(&self, client: Client) -> Result<Vec<Pass>> {
        let data = &self.workload.data;
        let topic = self
            .kafka
            .topic(&unique("written"))
            .partitions(data.partitions)
            .create();
        let target = format!("{topic}:{}", data.records);
        let (mut listener, mut writer) = (
            self.command(client, "listen")?,
            Client::Klamm.command("trickle")?,
        );
        let passes = thread::scope(|scope| {
            let listener = scope.spawn(|| client::passes(listener.arg(&target), 1));
            thread::sleep(HEAD_START);
            read(writer.args([&self.bootstrap, &target]))?;
            listener.join().expect("no panic")
        });
        self.kafka.delete_topic(&topic);
        passes
    }
}

/// A pass over all of `data`, as a client takes it.
pub(super) fn target(data: &Data) -> String {
    format!("{}:{}", data.topic_names().join(","), data.records)
}

fn check(pass: &Pass, records: u64, checksum: u64) -> Result<()> {
    ensure!(
        (pass.records, pass.checksum) == (records, checksum),
        "{} records with checksum {} were read, not {records} with checksum {checksum}",
        pass.records,
        pass.checksum,
    );
    Ok(())
}

/// A reader's tally of a topic that was written from `sample`, and whose partitions end at `ends`.
fn checksum(sample: &str, data: &Data, ends: &[i64]) -> u64 {
    let lines = sample.lines().map(|line| {
        let value = line.split('\t').nth(1).unwrap_or_default().as_bytes();
        let ends = value.first().into_iter().chain(value.last());
        (data.key_bytes + value.len()) as u64 + ends.map(|&byte| u64::from(byte)).sum::<u64>()
    });
    let lines: Vec<_> = lines.collect();
    let offsets: i64 = ends.iter().map(|end| end * (end - 1) / 2).sum();
    offsets as u64
        + lines
            .iter()
            .cycle()
            .take(data.records as usize)
            .sum::<u64>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_checksum_fails_the_run() {
        let pass = Pass {
            records: 3,
            checksum: 8,
            ..Pass::default()
        };

        let error = check(&pass, 3, 7).unwrap_err();

        assert!(error.to_string().contains("checksum 8"), "{error}");
    }
}
