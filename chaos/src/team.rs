//! The processes of one consumer group.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use klamm_testkit::{GroupProtocol, Process};

use crate::history::{End, Tenure};
use crate::member::{Brief, Habit, MEMBER_FLAG};
use crate::{Options, SESSION_MS, journal, producer};

/// Members take these in turn as they start, so that every pair of adapter and habit comes up.
const KINDS: [(&str, Habit); 4] = [
    ("std", Habit::OutOfOrder),
    ("smol", Habit::CommitEach),
    ("smol", Habit::OutOfOrder),
    ("std", Habit::CommitEach),
];

pub(crate) struct Team {
    /// The group is named after its assignor.
    pub(crate) name: &'static str,
    protocol: GroupProtocol,
    bootstrap: String,
    dir: PathBuf,
    options: Options,
    /// Each with its number.
    running: Vec<(usize, Process)>,
    /// For each member that has been started, whether it was killed.
    killed: Vec<bool>,
    troubles: Vec<String>,
}

impl Team {
    pub(crate) const SIZE: usize = 3;

    /// A group for each assignor of the protocols that `options` name.
    pub(crate) fn start_all(options: &Options, bootstrap: &str, dir: &Path) -> Result<Vec<Self>> {
        let groups = [
            ("range", GroupProtocol::Classic),
            ("cooperative-sticky", GroupProtocol::Classic),
            ("uniform", GroupProtocol::Consumer),
        ];
        let is_wanted = |(_, it): &(_, _)| options.protocol.is_none_or(|only| only == *it);
        let start = |(name, protocol)| {
            let mut team = Self {
                name,
                protocol,
                bootstrap: bootstrap.to_owned(),
                dir: dir.to_owned(),
                options: *options,
                running: Vec::new(),
                killed: Vec::new(),
                troubles: Vec::new(),
            };
            team.fill()?;
            Ok(team)
        };
        groups.into_iter().filter(is_wanted).map(start).collect()
    }

    /// Starts new members in place of those that have ended.
    pub(crate) fn fill(&mut self) -> Result<()> {
        while self.running.len() < Self::SIZE {
            let number = self.killed.len();
            let mut command = Command::new(env::current_exe()?);
            command
                .args([MEMBER_FLAG, &serde_json::to_string(&self.brief(number))?])
                .stderr(File::create(self.file(number, "log"))?);
            // It may be killed before it has made its own.
            File::create(self.file(number, "journal"))?;
            self.running.push((number, Process::spawn(&mut command)?));
            self.killed.push(false);
        }
        Ok(())
    }

    pub(crate) fn name_of(&self, slot: usize) -> String {
        self.member_name(self.running[slot].0)
    }

    pub(crate) fn process(&mut self, slot: usize) -> &mut Process {
        &mut self.running[slot].1
    }

    pub(crate) fn kill(&mut self, slot: usize) {
        let (number, mut process) = self.running.remove(slot);
        self.killed[number] = process.exit_status().is_none();
        if !self.killed[number] {
            self.blame(number, "ended by itself");
        }
    }

    pub(crate) fn close(&mut self, slot: usize) {
        let (number, process) = self.running.remove(slot);
        if let Err(error) = process.finish() {
            self.blame(number, &format!("did not close: {error:#}"));
        }
    }

    /// Closes every member, and gives the tenures of all that there have been.
    pub(crate) fn disband(mut self, troubles: &mut Vec<String>) -> Result<Vec<Tenure>> {
        while !self.running.is_empty() {
            self.close(0);
        }
        let mut all = Vec::new();
        for number in 0..self.killed.len() {
            let path = self.file(number, "journal");
            let tenures = journal::read(&path, &self.member_name(number), troubles)?;
            if !self.killed[number] && tenures.iter().any(|it| it.end == End::Killed) {
                self.blame(number, "was not killed, yet ended with partitions");
            }
            all.extend(tenures);
        }
        troubles.append(&mut self.troubles);
        Ok(all)
    }

    fn brief(&self, number: usize) -> Brief {
        let (driver, habit) = KINDS[number % KINDS.len()];
        let (name, session) = (self.member_name(number), SESSION_MS.to_string());
        let auto_commit = (habit == Habit::OutOfOrder).to_string();
        let mut settings = vec![
            ("bootstrap.servers", &*self.bootstrap),
            ("client.id", &name),
            ("group.id", self.name),
            ("session.timeout.ms", &session),
            ("enable.auto.commit", &auto_commit),
            ("auto.commit.interval.ms", "1000"),
            ("request.timeout.ms", "5000"),
            ("metadata.max.age.ms", "3000"),
            ("max.poll.interval.ms", "25000"),
            ("handover.grace.ms", "15000"),
        ];
        settings.extend(match self.protocol {
            GroupProtocol::Classic => [
                ("partition.assignment.strategy", self.name),
                ("heartbeat.interval.ms", "500"),
            ],
            GroupProtocol::Consumer => [
                ("group.protocol", "consumer"),
                ("group.remote.assignor", self.name),
            ],
        });
        let own = |(key, value): (&str, &str)| (key.to_owned(), value.to_owned());
        Brief {
            driver: driver.to_owned(),
            habit,
            settings: settings.into_iter().map(own).collect(),
            seed: self.options.seed ^ number as u64,
            journal: self.file(number, "journal"),
            withhold: self.options.withhold.then(|| producer::value("std", 10)),
        }
    }

    fn blame(&mut self, number: usize, what: &str) {
        let member = self.member_name(number);
        self.troubles.push(format!("{member} {what}"));
    }

    fn member_name(&self, number: usize) -> String {
        format!("{}-{number}", self.name)
    }

    fn file(&self, number: usize, extension: &str) -> PathBuf {
        let stem = self.dir.join(self.member_name(number));
        stem.with_extension(extension)
    }
}
