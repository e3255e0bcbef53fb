//! A group member in a process of its own, so that it can be killed for real.
//!
//! The child is this same binary. It runs the loop that the documentation shows, prints each record
//! that it has handled, and closes when its standard input does.

use std::env;
use std::error::Error;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, ExitCode, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use klamm_core::{Offset, TopicPartition};
use klamm_testkit::Process as Child;
use tracing::warn;

use crate::{Driver, Place, Setup, Wait, lock, ms};

const CHILD_FLAG: &str = "--be-a-member";

/// A member that commits after each delivery. It is killed on drop.
#[derive(Debug)]
pub struct Process {
    running: Option<(Child, JoinHandle<()>)>,
    handled: Arc<Mutex<Vec<Place>>>,
}

impl Process {
    pub(crate) fn start(setup: &Setup, topics: &[&str]) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .args([CHILD_FLAG, setup.driver.name, &topics.join(",")])
            .arg(setup.pace.as_millis().to_string())
            .args(setup.pairs.iter().flat_map(|(key, value)| [key, value]))
            .stdout(Stdio::piped());
        let mut child = Child::spawn(&mut command).unwrap();
        let lines = BufReader::new(child.take_stdout()).lines();
        let handled = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&handled);
        let reader = thread::spawn(move || {
            lines.for_each(|line| lock(&sink).push(parse(&line.unwrap())));
        });
        let running = Some((child, reader));
        Self { running, handled }
    }

    /// The records that it has handled, in order.
    pub fn places(&self) -> Vec<Place> {
        lock(&self.handled).clone()
    }

    /// Sends SIGKILL, and asserts that the member was still running.
    #[track_caller]
    pub fn kill(&mut self) {
        assert_eq!(self.child().exit_status(), None, "the member failed");
        self.end(drop);
    }

    /// Suspends it, as a long pause of its machine would.
    pub fn freeze(&mut self) {
        self.child().freeze().unwrap();
    }

    /// Undoes [`Self::freeze`].
    pub fn thaw(&mut self) {
        self.child().thaw().unwrap();
    }

    /// Has it close, and asserts that neither that nor any poll failed.
    #[track_caller]
    pub fn close(&mut self) {
        self.end(Child::finish).expect("the member closes");
    }

    fn child(&mut self) -> &mut Child {
        &mut self.running.as_mut().expect("the member runs").0
    }

    /// [`Self::places`] is complete afterwards.
    fn end<T>(&mut self, how: impl FnOnce(Child) -> T) -> T {
        let (child, reader) = self.running.take().expect("the member runs");
        let outcome = how(child);
        reader.join().unwrap();
        outcome
    }
}

fn parse(line: &str) -> Place {
    let [topic, partition, offset] = line.split(' ').collect::<Vec<_>>()[..] else {
        panic!("the member printed {line:?}");
    };
    let partition = TopicPartition::new(topic, partition.parse().unwrap());
    (partition, offset.parse().unwrap())
}

/// Is the member, if this process was started as one.
pub(crate) fn run_if_child() -> Option<ExitCode> {
    let args: Vec<_> = env::args().skip(1).collect();
    let [flag, driver, topics, pace, pairs @ ..] = &args[..] else {
        return None;
    };
    if flag != CHILD_FLAG {
        return None;
    }
    let setup = Setup {
        driver: *Driver::ALL.iter().find(|it| it.name == driver)?,
        pairs: (pairs.chunks(2).map(|it| (it[0].clone(), it[1].clone()))).collect(),
        pace: ms(pace.parse().unwrap()),
    };
    let outcome = sample_loop(&setup, topics.split(',').collect());
    Some(outcome.map_or_else(
        |error| {
            eprintln!("the member failed: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}

fn sample_loop(setup: &Setup, topics: Vec<&str>) -> Result<(), Box<dyn Error>> {
    let input = thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    let running = || !input.is_finished();
    let store =
        |topic: &str, partition, offset: Offset, key: Option<&[u8]>, value: Option<&[u8]>| {
            assert!(
                value
                    .zip(key)
                    .is_some_and(|(value, key)| value.starts_with(key))
            );
            thread::sleep(setup.pace);
            // One write, so that a kill cannot leave half a line.
            io::stdout().write_all(format!("{topic} {partition} {offset}\n").as_bytes())
        };

    let mut consumer = setup.open();
    consumer.subscribe(topics)?;
    while running() {
        let records = consumer.poll(Duration::from_secs(1))?;
        for record in &records {
            store(
                record.topic(),
                record.partition(),
                record.offset(),
                record.key(),
                record.value(),
            )?;
        }
        if let Err(error) = records.commit().wait() {
            warn!(%error, "these records may be read again");
        }
    }
    consumer.close()?;
    Ok(())
}
