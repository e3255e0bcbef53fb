//! Turns scenarios into tests.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{env, io, thread};

use klamm_testkit::GroupProtocol;
use libtest_mimic::{Arguments, Failed, Trial};

use crate::backend::real::Host;
use crate::backend::sim;
use crate::scenario::Site;
use crate::{Backend, Driver, Scenario, World, process};

/// A scenario that takes longer is stuck in a call that should have had a deadline.
const HANG: Duration = Duration::from_secs(240);

/// The test binary's `main`. It takes libtest's arguments.
pub fn main(scenarios: impl IntoIterator<Item = Scenario>) -> ExitCode {
    if let Ok(level) = env::var("KLAMM_LOG") {
        let level: tracing::Level = level.parse().expect("KLAMM_LOG names a level");
        let log = tracing_subscriber::fmt().with_max_level(level);
        log.with_writer(io::stderr).init();
    }
    if let Some(code) = process::run_if_child() {
        return code;
    }
    let args = arguments();
    let mut cases: Vec<_> = scenarios.into_iter().flat_map(Case::matrix).collect();
    cases.sort_by_key(|case| (case.on_kafka, case.scenario.site));

    // Those that take turns on brokers of their own mostly wait. So they run beside the others
    // from the start, in a queue for clusters and one for lone brokers, and are reported last.
    let mut queues = [Vec::new(), Vec::new()];
    let mut trials = Vec::new();
    for case in cases {
        let (turn, trial) = case.into_trial();
        if let Some(turn) = turn
            && !(args.list || args.is_filtered_out(&trial) || args.is_ignored(&trial))
        {
            queues[usize::from(turn.case.scenario.site == Site::ThreeBrokers)].push(turn);
        }
        trials.push(trial);
    }
    thread::scope(|scope| {
        for queue in queues {
            scope.spawn(|| take_turns(queue));
        }
        libtest_mimic::run(&args, trials).exit_code()
    })
}

/// libtest's arguments. Unlike libtest, its mimic does not read `RUST_TEST_THREADS` by itself.
pub fn arguments() -> Arguments {
    let mut args = Arguments::from_args();
    let threads = env::var("RUST_TEST_THREADS").ok();
    let threads = threads.map(|text| text.parse().expect("RUST_TEST_THREADS is a number"));
    args.test_threads = args.test_threads.or(threads);
    args
}

/// A case on brokers of its own, and where its trial waits for the outcome.
struct Turn {
    case: Case,
    outcome: Sender<Result<(), Failed>>,
}

fn take_turns(queue: Vec<Turn>) {
    let mut host = Host::default();
    for Turn { case, outcome } in queue {
        let result = catch_unwind(AssertUnwindSafe(|| case.run(&mut host)));
        let result = result.unwrap_or_else(|panic| Err(explain(&*panic)));
        outcome.send(result).expect("its trial waits");
    }
}

fn explain(panic: &(dyn Any + Send)) -> Failed {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied());
    text.unwrap_or("it panicked").into()
}

/// One cell of the matrix.
struct Case {
    scenario: Scenario,
    on_kafka: bool,
    protocol: Option<GroupProtocol>,
    driver: Driver,
}

impl Case {
    fn matrix(scenario: Scenario) -> Vec<Self> {
        let backends = [(false, scenario.on_sim), (true, scenario.on_kafka)];
        let mut cases = Vec::new();
        for (on_kafka, _) in backends.into_iter().filter(|(_, wanted)| *wanted) {
            for &protocol in &scenario.protocols {
                cases.extend(scenario.drivers.iter().map(|&driver| Self {
                    scenario: scenario.clone(),
                    on_kafka,
                    protocol,
                    driver,
                }));
            }
        }
        cases
    }

    fn is_full(&self) -> bool {
        let scenario = &self.scenario;
        if self.on_kafka && scenario.is_long {
            return true;
        }
        // Drivers hold no protocol logic, so one cell of each cheap scenario tries them enough.
        let is_first_cell = self.on_kafka == scenario.on_kafka
            && self.protocol == scenario.protocols[0]
            && scenario.site == Site::Shared;
        self.driver.name != Driver::ALL[0].name && !is_first_cell
    }

    fn name(&self) -> String {
        let needs_kafka4 =
            self.scenario.needs_kafka4 || self.protocol == Some(GroupProtocol::Consumer);
        let backend = match (self.on_kafka, needs_kafka4) {
            (false, _) => "sim",
            (true, false) => "kafka",
            (true, true) => "kafka4",
        };
        let parts = [
            self.is_full().then_some("full"),
            Some(self.scenario.name),
            Some(backend),
            self.protocol.map(crate::world::protocol_name),
            Some(self.driver.name),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("::")
    }

    /// The trial runs the case itself, unless that has to wait for its turn.
    fn into_trial(self) -> (Option<Turn>, Trial) {
        let (name, ignored) = (self.name(), self.on_kafka || self.is_full());
        let (turn, trial) = if self.on_kafka && self.scenario.site != Site::Shared {
            let (outcome, awaited) = mpsc::channel();
            let (case, trial) = (self, Trial::test(name, move || awaited.recv()?));
            (Some(Turn { case, outcome }), trial)
        } else {
            (
                None,
                Trial::test(name, move || self.run(&mut Host::default())),
            )
        };
        (turn, trial.with_ignored_flag(ignored))
    }

    fn run(&self, host: &mut Host) -> Result<(), Failed> {
        if self.on_kafka {
            host.lend(self.scenario.site, |backend| self.run_on(backend))
        } else {
            self.run_on(sim::start(&self.scenario))
        }
    }

    /// Runs on a thread with the test's name, which a panic then shows.
    fn run_on(&self, backend: Box<dyn Backend>) -> Result<(), Failed> {
        let (body, session) = (self.scenario.body, self.scenario.session);
        let (protocol, driver) = (self.protocol, self.driver);
        let (alive, ended) = mpsc::channel::<()>();
        let thread = thread::Builder::new().name(self.name()).spawn(move || {
            let _alive = alive;
            body(&World::new(backend, protocol, driver, session));
        })?;
        if ended.recv_timeout(HANG) == Err(RecvTimeoutError::Timeout) {
            return Err(format!("it hangs: no end after {HANG:?}").into());
        }
        thread.join().map_err(|panic| explain(&*panic))
    }
}
