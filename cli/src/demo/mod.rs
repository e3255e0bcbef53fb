//! `klamm demo`: a consumer is killed with work unfinished, and another takes over.
//!
//! Only the story is arranged. What is printed comes from the consumers' reports and the cluster.

mod process;
mod worker;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};
use std::num::NonZeroU8;
use std::ops::Range;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use klamm_sim::{ClusterConfig, Server};

use self::process::Process;
pub(crate) use self::worker::Worker;
use self::worker::{Place, Report};

const TOPIC: &str = "orders";
const GROUP: &str = "billing";
const PARTITIONS: Range<i32> = 0..2;
const OFFSETS: Range<i64> = 0..6;

const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn run() -> Result<()> {
    let server = Server::start(ClusterConfig {
        brokers: NonZeroU8::MIN,
        ..ClusterConfig::default()
    })?;
    server.cluster().create_topic(TOPIC, PARTITIONS.end)?;
    let brokers = server.bootstrap_servers();
    say(format_args!(
        "A simulated Kafka broker is at {brokers}. Two processes, A and B, share\n\
         its topic {TOPIC:?} in one group. Each commits a record after finishing it.\n"
    ))?;
    let (sender, reports) = mpsc::channel();
    let mut demo = Demo {
        server,
        reports,
        started: Instant::now(),
        shares: BTreeMap::new(),
        fates: BTreeMap::new(),
        is_stuck: false,
    };

    let a = Process::start('A', &brokers, None, sender.clone())?;
    demo.watch("A has joined", |demo| demo.shares.contains_key(&'A'))?;
    let b = Process::start('B', &brokers, Some(3), sender)?;
    demo.watch("A and B share the topic", |demo| {
        demo.shares
            .values()
            .filter(|share| share.len() == 1)
            .count()
            == 2
    })?;

    for partition in PARTITIONS {
        let orders = OFFSETS.map(|number| format!("order {number}"));
        let written = demo.server.cluster().append((TOPIC, partition), orders)?;
        let written = describe(written.map(|offset| (partition, offset)));
        demo.tell(format_args!("a producer writes {written}"))?;
    }
    demo.watch("B is stuck, and A has finished its share", |demo| {
        demo.is_stuck && demo.shares[&'A'].iter().all(|&it| demo.is_complete(it))
    })?;
    drop(b);
    demo.tell(format_args!("B is killed; {}", demo.commits()))?;

    demo.watch("everything is committed", |demo| {
        PARTITIONS.into_iter().all(|it| demo.is_complete(it))
    })?;
    a.stop()?;
    while let Ok((name, report)) = demo.reports.recv() {
        demo.note(name, report)?;
    }
    demo.tell(format_args!("A closes; {}", demo.commits()))?;
    demo.sum_up()
}

struct Demo {
    server: Server,
    reports: Receiver<(char, Report)>,
    started: Instant,
    /// The partitions that each consumer was last assigned.
    shares: BTreeMap<char, Vec<i32>>,
    fates: BTreeMap<Place, Fate>,
    is_stuck: bool,
}

/// The names of the consumers that a record has met, in order.
#[derive(Default)]
struct Fate {
    read_by: String,
    finished_by: String,
}

impl Demo {
    fn watch(&mut self, goal: &str, is_reached: impl Fn(&Self) -> bool) -> Result<()> {
        loop {
            match self.reports.recv_timeout(Duration::from_millis(20)) {
                Ok((name, report)) => self.note(name, report)?,
                Err(_) if is_reached(self) => return Ok(()),
                Err(error) => ensure!(
                    error == mpsc::RecvTimeoutError::Timeout && self.started.elapsed() < PATIENCE,
                    "gave up waiting until {goal}"
                ),
            }
        }
    }

    fn note(&mut self, name: char, report: Report) -> Result<()> {
        match report {
            Report::Assigned(partitions) => {
                let names = partitions.iter().map(|index| format!("{TOPIC}-{index}"));
                let names = Vec::from_iter(names).join(" and ");
                self.shares.insert(name, partitions);
                let names = if names.is_empty() { "nothing" } else { &names };
                self.tell(format_args!("{name} is assigned {names}"))
            }
            Report::Read(places) => {
                for &place in &places {
                    self.fates.entry(place).or_default().read_by.push(name);
                }
                self.tell(format_args!("{name} reads {}", describe(places)))
            }
            Report::Finished(place) => {
                self.fates.entry(place).or_default().finished_by.push(name);
                Ok(())
            }
            Report::Stuck(place) => {
                self.is_stuck = true;
                self.tell(format_args!("{name} gets stuck on {}", describe([place])))
            }
        }
    }

    fn committed(&self, partition: i32) -> Option<i64> {
        self.server.cluster().committed(GROUP, (TOPIC, partition))
    }

    fn is_complete(&self, partition: i32) -> bool {
        self.committed(partition) == Some(OFFSETS.end)
    }

    fn commits(&self) -> String {
        let commits =
            PARTITIONS.filter_map(|it| Some(format!("{TOPIC}-{it} at {}", self.committed(it)?)));
        format!("the commits are {}", Vec::from_iter(commits).join(" and "))
    }

    fn tell(&self, what: impl Display) -> Result<()> {
        let seconds = self.started.elapsed().as_secs_f64();
        say(format_args!("{seconds:5.1} s  {what}"))
    }

    fn sum_up(&self) -> Result<()> {
        let unseen = Fate::default();
        let fate = |place| self.fates.get(&place).unwrap_or(&unseen);
        let (mut offsets, mut read, mut finished) = (Vec::new(), Vec::new(), Vec::new());
        let mut all = Vec::new();
        for partition in PARTITIONS {
            let fates = OFFSETS.map(|offset| fate((partition, offset)));
            offsets.push(row(OFFSETS));
            read.push(row(fates.clone().map(|fate| &fate.read_by)));
            finished.push(row(fates.clone().map(|fate| &fate.finished_by)));
            all.extend(fates);
        }
        let width = offsets[0].len();
        let names = PARTITIONS.map(|it| format!("{:width$}", format!("{TOPIC}-{it}")));
        for (label, columns) in [
            ("", names.collect()),
            ("offset", offsets),
            ("read by", read),
            ("finished by", finished),
        ] {
            let gap = if label.is_empty() { "\n" } else { "" };
            say(format!("{gap}  {label:14}{}", columns.join("    ")).trim_end())?;
        }

        let count = |test: fn(&Fate) -> bool| all.iter().filter(|fate| test(fate)).count();
        let lost = count(|fate| fate.finished_by.is_empty());
        say(format_args!(
            "\n{} records: {} read again, {} finished twice, {lost} lost.",
            all.len(),
            count(|fate| fate.read_by.len() > 1),
            count(|fate| fate.finished_by.len() > 1),
        ))?;
        ensure!(lost == 0, "records were committed and never finished");
        Ok(())
    }
}

fn row(cells: impl Iterator<Item = impl Display>) -> String {
    cells.map(|cell| format!("{cell:<4}")).collect()
}

/// Such as "orders-1 offsets 3 to 5".
fn describe(places: impl IntoIterator<Item = Place>) -> String {
    let places = Vec::from_iter(places);
    let runs = places.chunk_by(|a, b| (a.0, a.1 + 1) == *b).map(|run| {
        let (partition, first) = run[0];
        match run[1..].last() {
            Some((_, last)) => format!("{TOPIC}-{partition} offsets {first} to {last}"),
            None => format!("{TOPIC}-{partition} offset {first}"),
        }
    });
    Vec::from_iter(runs).join(" and ")
}

fn say(line: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}
