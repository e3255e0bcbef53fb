//! A function that runs in a process of its own, so that all which the process uses is its own.

use std::collections::BTreeMap;
use std::env;
use std::fmt::{Debug, Display};
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::str::FromStr;

use klamm_core::ConsumerConfig;
use klamm_scenarios::{Driver, Polling};

const CHILD_FLAG: &str = "--probe";
const PAUSE: &str = "pause";

/// What a probe has [reported](report).
pub(crate) type Figures = BTreeMap<String, u64>;

#[derive(Clone, Copy)]
pub(crate) struct Probe {
    pub(crate) name: &'static str,
    pub(crate) body: fn(&Args),
}

/// The settings that a probe was started with. Those with a dot in the key are the consumer's.
pub(crate) struct Args(BTreeMap<String, String>);

impl Probe {
    #[track_caller]
    pub(crate) fn run(self, args: &[(&str, &dyn Display)]) -> Figures {
        self.run_with(args, || {})
    }

    /// Calls `meanwhile` when the probe [pauses](pause).
    #[track_caller]
    pub(crate) fn run_with(
        self,
        args: &[(&str, &dyn Display)],
        mut meanwhile: impl FnMut(),
    ) -> Figures {
        let mut child = Command::new(env::current_exe().unwrap())
            .args([CHILD_FLAG, self.name])
            .args(args.iter().map(|(key, value)| format!("{key}={value}")))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut figures = Figures::new();
        for line in BufReader::new(child.stdout.take().unwrap()).lines() {
            if let Some((name, value)) = line.unwrap().rsplit_once('=') {
                figures.insert(name.to_owned(), value.parse().unwrap());
            } else {
                meanwhile();
                writeln!(child.stdin.as_ref().unwrap()).unwrap();
            }
        }
        assert!(child.wait().unwrap().success(), "the probe failed");
        figures
    }
}

impl Args {
    pub(crate) fn get<T: FromStr<Err: Debug>>(&self, key: &str) -> T {
        self.0[key].parse().unwrap()
    }

    pub(crate) fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        let pairs = self.0.iter().filter(|(key, _)| key.contains('.'));
        pairs.map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// A consumer on the `driver` that was named.
    pub(crate) fn consumer(&self, more: &[(&str, &str)]) -> Box<dyn Polling> {
        let config = ConsumerConfig::from_pairs(self.settings().chain(more.iter().copied()));
        let driver = Driver::ALL.iter().find(|it| it.name == self.0["driver"]);
        (driver.unwrap().open)(config.unwrap()).unwrap()
    }
}

/// Gives the test a figure.
pub(crate) fn report(name: &str, value: impl Display) {
    println!("{name}={value}");
}

/// Lets the test act, and waits until it has.
pub(crate) fn pause() {
    println!("{PAUSE}");
    let read = io::stdin().read_line(&mut String::new()).unwrap();
    assert!(read > 0, "the test has gone");
}

/// Says whether this process was started as one of `probes`, which has then run.
pub(crate) fn run_if_child(probes: &[Probe]) -> bool {
    let mut args = env::args().skip(1);
    if args.next().as_deref() != Some(CHILD_FLAG) {
        return false;
    }
    let name = args.next().unwrap();
    let pair = |arg: String| {
        let (key, value) = arg.split_once('=').unwrap();
        (key.to_owned(), value.to_owned())
    };
    let probe = probes.iter().find(|probe| probe.name == name).unwrap();
    (probe.body)(&Args(args.map(pair).collect()));
    true
}
