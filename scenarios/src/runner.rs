//! Turns scenarios into tests.

use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, io, thread};

use klamm_testkit::GroupProtocol;
use libtest_mimic::{Arguments, Failed, Trial};

use crate::backend::{real, sim};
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
    let mut cases: Vec<_> = scenarios.into_iter().flat_map(Case::matrix).collect();
    // Those that take turns on a broker then follow each other, and it can end after the last.
    cases.sort_by_key(|case| (case.on_kafka, case.scenario.site));
    let trials = cases.into_iter().map(Case::into_trial).collect();
    let conclusion = libtest_mimic::run(&Arguments::from_args(), trials);
    real::stop_private_brokers();
    conclusion.exit_code()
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

    fn into_trial(self) -> Trial {
        let ignored = self.on_kafka || self.is_full();
        Trial::test(self.name(), move || self.run()).with_ignored_flag(ignored)
    }

    fn run(&self) -> Result<(), Failed> {
        if self.on_kafka {
            real::lend(self.scenario.site, |backend| self.run_on(backend))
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
        thread.join().map_err(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied());
            text.unwrap_or("it panicked").into()
        })
    }
}
