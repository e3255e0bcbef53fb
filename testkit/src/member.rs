//! Other clients as members of a group.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use anyhow::{Result, bail};
use serde::Deserialize;

use crate::group::{Commit, GroupProtocol, TopicPartition};
use crate::kafka::Kafka;
use crate::node::{DEFAULT_VERSION, escape};
use crate::process::{Process, Scratch, tail};
use crate::support::{lock, must, poll};
use crate::tools;

/// How partitions are shared out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Assignor {
    /// Under either protocol.
    Range,
    /// Classic only.
    RoundRobin,
    /// Classic and Java only.
    Sticky,
    /// Classic only.
    CooperativeSticky,
    /// KIP-848 only.
    Uniform,
}

impl Assignor {
    /// Its name on the wire, which is also librdkafka's.
    pub fn name(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::RoundRobin => "roundrobin",
            Self::Sticky => "sticky",
            Self::CooperativeSticky => "cooperative-sticky",
            Self::Uniform => "uniform",
        }
    }
}

/// What a [`Member`] reports.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(tag = "name", rename_all = "snake_case")]
pub enum Event {
    /// The consumer exists.
    StartupComplete,
    /// It gained partitions.
    PartitionsAssigned {
        /// Those that it gained.
        partitions: BTreeSet<TopicPartition>,
    },
    /// It gave partitions up, or lost them.
    PartitionsRevoked {
        /// Those that it no longer owns.
        partitions: BTreeSet<TopicPartition>,
    },
    /// It processed a record.
    RecordData(Consumed),
    /// A commit ended.
    OffsetsCommitted {
        /// What it asked to commit.
        offsets: Vec<Commit>,
        /// Whether the coordinator agreed.
        success: bool,
    },
    /// It closed.
    ShutdownComplete,
    /// One of the summaries that only Java prints.
    #[serde(other)]
    Other,
}

/// A record that a [`Member`] processed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Consumed {
    /// The topic's name.
    pub topic: String,
    /// The partition's index.
    pub partition: i32,
    /// Its offset.
    pub offset: i64,
    /// The key, as text.
    pub key: Option<String>,
    /// The value, as text.
    pub value: Option<String>,
}

#[derive(Debug, Clone, Copy)]
enum Client {
    Java,
    Librdkafka,
}

/// The settings of a [`Member`].
#[derive(Debug)]
#[must_use]
pub struct MemberBuilder {
    client: Client,
    topic: String,
    protocol: GroupProtocol,
    assignor: Assignor,
    settings: BTreeMap<String, String>,
}

impl MemberBuilder {
    fn new(client: Client, kafka: &Kafka, group: &str, topic: &str) -> Self {
        let builder = Self {
            client,
            topic: topic.to_owned(),
            protocol: GroupProtocol::Classic,
            assignor: Assignor::Range,
            settings: BTreeMap::new(),
        };
        builder
            .set("bootstrap.servers", kafka.bootstrap())
            .set("group.id", group)
            .set("auto.offset.reset", "earliest")
            .set("isolation.level", "read_committed")
    }

    /// Sets the group protocol, by default the classic one.
    pub fn protocol(mut self, protocol: GroupProtocol) -> Self {
        self.protocol = protocol;
        self
    }

    /// Sets the assignor, by default range.
    pub fn assignor(mut self, assignor: Assignor) -> Self {
        self.assignor = assignor;
        self
    }

    /// Sets a property of the client, such as `client.id` or `group.instance.id`.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.insert(key.to_owned(), value.to_string());
        self
    }

    /// Starts the member and waits until its consumer exists, not until it has joined.
    #[track_caller]
    pub fn start(self) -> Member {
        must(self.try_start())
    }

    fn try_start(mut self) -> Result<Member> {
        if self.protocol == GroupProtocol::Classic {
            for (key, value) in [
                ("session.timeout.ms", "3000"),
                ("heartbeat.interval.ms", "100"),
            ] {
                let setting = self.settings.entry(key.to_owned());
                setting.or_insert(value.to_owned());
            }
        }
        let scratch = Scratch::new("member")?;
        let log = scratch.path().join("member.log");
        let mut command = match self.client {
            Client::Java => self.java(scratch.path())?,
            Client::Librdkafka => self.librdkafka()?,
        };
        command.stdout(Stdio::piped()).stderr(File::create(&log)?);
        let mut process = Process::spawn(&mut command)?;

        let events = Arc::default();
        let reader = read_events(process.take_stdout(), Arc::clone(&events));
        let started = || lock(&events).contains(&Event::StartupComplete);
        poll(|| (started() || reader.is_finished()).then_some(()));
        if !started() {
            bail!("the member did not start. Its log ends:\n{}", tail(&log));
        }
        Ok(Member {
            running: Some((process, reader)),
            events,
            _scratch: scratch,
        })
    }

    fn java(&self, dir: &Path) -> Result<Command> {
        let file = dir.join("member.properties");
        let settings = self.settings.iter();
        let lines = settings.map(|(key, value)| format!("{key}={}\n", escape(value)));
        fs::write(&file, lines.collect::<String>())?;

        let mut java = tools::testkit_java(DEFAULT_VERSION)?;
        java.args(tools::LIGHT_JVM)
            .args(["Tether", "org.apache.kafka.tools.VerifiableConsumer"])
            .args(["--verbose", "--topic", &self.topic, "--command-config"])
            .arg(file);
        // The tool overrides these properties with its flags, or with their defaults.
        for (flag, key) in [
            ("--bootstrap-server", "bootstrap.servers"),
            ("--group-id", "group.id"),
            ("--reset-policy", "auto.offset.reset"),
        ] {
            java.args([flag, &self.settings[key]]);
        }
        match self.protocol {
            GroupProtocol::Classic => java.arg("--assignment-strategy").arg(format!(
                "org.apache.kafka.clients.consumer.{:?}Assignor",
                self.assignor
            )),
            GroupProtocol::Consumer => java
                .args(["--group-protocol", "consumer"])
                .args(["--group-remote-assignor", self.assignor.name()]),
        };
        Ok(java)
    }

    fn librdkafka(&self) -> Result<Command> {
        let assignor = self.assignor.name();
        let mut python = tools::python()?;
        python
            .arg(tools::repository().join("testkit/python/member.py"))
            .arg(&self.topic);
        match self.protocol {
            GroupProtocol::Classic => {
                python.arg(format!("partition.assignment.strategy={assignor}"))
            }
            GroupProtocol::Consumer => python
                .arg("group.protocol=consumer")
                .arg(format!("group.remote.assignor={assignor}")),
        };
        let settings = self.settings.iter();
        python.args(settings.map(|(key, value)| format!("{key}={value}")));
        Ok(python)
    }
}

/// A group member in its own process, killed on drop. It reads from the earliest offset with
/// `read_committed`, and commits after each poll.
#[derive(Debug)]
pub struct Member {
    running: Option<(Process, JoinHandle<()>)>,
    events: Arc<Mutex<Vec<Event>>>,
    _scratch: Scratch,
}

impl Member {
    /// Configures Java's VerifiableConsumer.
    pub fn java(kafka: &Kafka, group: &str, topic: &str) -> MemberBuilder {
        MemberBuilder::new(Client::Java, kafka, group, topic)
    }

    /// Configures a librdkafka consumer.
    pub fn librdkafka(kafka: &Kafka, group: &str, topic: &str) -> MemberBuilder {
        MemberBuilder::new(Client::Librdkafka, kafka, group, topic)
    }

    /// All that it has reported so far, in order.
    pub fn events(&self) -> Vec<Event> {
        lock(&self.events).clone()
    }

    /// The records that it has processed so far, in order.
    pub fn records(&self) -> Vec<Consumed> {
        let events = lock(&self.events);
        let records = events.iter().filter_map(|event| match event {
            Event::RecordData(record) => Some(record.clone()),
            _ => None,
        });
        records.collect()
    }

    /// The partitions that it believes it owns, in ascending order.
    pub fn assignment(&self) -> Vec<i32> {
        let mut owned = BTreeSet::new();
        for event in lock(&self.events).iter() {
            match event {
                Event::PartitionsAssigned { partitions } => owned.extend(partitions.clone()),
                Event::PartitionsRevoked { partitions } => owned = &owned - partitions,
                _ => {}
            }
        }
        owned.iter().map(|owned| owned.partition).collect()
    }

    /// Has it commit and leave the group. Its events are complete afterwards.
    #[track_caller]
    pub fn stop(&mut self) {
        self.end(|process| must(process.terminate()));
    }

    /// Ends it without a word to the group. Its events are complete afterwards.
    #[track_caller]
    pub fn kill(&mut self) {
        self.end(drop);
    }

    #[track_caller]
    fn end(&mut self, how: impl FnOnce(Process)) {
        let (process, reader) = self.running.take().expect("the member runs");
        how(process);
        reader.join().expect("the member printed only events");
    }
}

fn read_events(output: ChildStdout, events: Arc<Mutex<Vec<Event>>>) -> JoinHandle<()> {
    thread::spawn(move || {
        for line in BufReader::new(output).lines().map_while(Result::ok) {
            match serde_json::from_str(&line) {
                Ok(event) => lock(&events).push(event),
                // A kill can cut the last line short.
                Err(error) if error.is_eof() => {}
                Err(error) => panic!("{line:?} is not an event: {error}"),
            }
        }
    })
}
