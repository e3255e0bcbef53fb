//! Turning a violation into something that a person can work with.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::run::Run;
use super::{Report, Scenario, Setup, Step, Trial};
use crate::violation::Checked;
use crate::{Invariant, Violation, timeline};

/// How much of the timeline a failure prints.
const LINES_SHOWN: usize = 80;

/// A scenario that breaks an invariant. It prints as its seed, its steps and how it ended.
#[derive(Clone)]
pub struct Failure(Box<Details>);

#[derive(Clone)]
struct Details {
    seed: Option<u64>,
    violation: Violation,
    scenario: Scenario,
    timeline: Vec<String>,
}

impl Failure {
    /// The seed that the scenario came from, before it was shrunk.
    pub fn seed(&self) -> Option<u64> {
        self.0.seed
    }

    /// What went wrong.
    pub fn violation(&self) -> &Violation {
        &self.0.violation
    }

    /// A scenario in which it does.
    pub fn scenario(&self) -> &Scenario {
        &self.0.scenario
    }

    /// All that happened in that scenario, a line at a time.
    pub fn timeline(&self) -> &[String] {
        &self.0.timeline
    }

    fn new(
        seed: Option<u64>,
        scenario: Scenario,
        violation: Violation,
        trial: Option<&Trial>,
    ) -> Self {
        let mut timeline = timeline::record(|| drop(attempt(&scenario, trial)));
        timeline.push(format!("{:18}{violation}", ""));
        Self(Box::new(Details {
            seed,
            violation,
            scenario,
            timeline,
        }))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details {
            seed,
            violation,
            scenario,
            timeline,
        } = &*self.0;
        match seed {
            Some(seed) => writeln!(f, "seed {seed} breaks {violation}")?,
            None => writeln!(f, "the scenario breaks {violation}")?,
        }
        writeln!(f, "\n{:?}", scenario.setup)?;
        scenario
            .steps
            .iter()
            .try_for_each(|step| writeln!(f, "    {step:?}"))?;
        let hidden = timeline.len().saturating_sub(LINES_SHOWN);
        write!(f, "\n  seconds")?;
        if hidden > 0 {
            write!(f, "         ({hidden} earlier lines are left out)")?;
        }
        timeline[hidden..]
            .iter()
            .try_for_each(|line| write!(f, "\n{line}"))
    }
}

/// As `Display`, since this is what `unwrap` and a test that returns an error print.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}

pub(super) fn check(scenario: &Scenario, trial: Option<&Trial>) -> Result<Report, Failure> {
    attempt(scenario, trial)
        .map_err(|violation| Failure::new(None, scenario.clone(), violation, trial))
}

pub(super) fn check_seed(seed: u64, trial: Option<&Trial>) -> Result<Report, Failure> {
    let scenario = Scenario::from_seed(seed);
    attempt(&scenario, trial).map_err(|violation| {
        let mut shrinker = Shrinker {
            scenario,
            violation,
            trial,
        };
        shrinker.shrink();
        Failure::new(Some(seed), shrinker.scenario, shrinker.violation, trial)
    })
}

fn attempt(scenario: &Scenario, trial: Option<&Trial>) -> Checked<Report> {
    catch_unwind(AssertUnwindSafe(|| Run::play(scenario, trial))).unwrap_or_else(|panic| {
        let message = (panic.downcast_ref::<String>().map(String::as_str))
            .or(panic.downcast_ref::<&str>().copied());
        Err(Invariant::Errors.broken(format!("a panic: {}", message.unwrap_or("with no message"))))
    })
}

struct Shrinker<'a> {
    scenario: Scenario,
    violation: Violation,
    trial: Option<&'a Trial>,
}

impl Shrinker<'_> {
    /// Keeps every simplification that breaks the same invariant, until none does.
    fn shrink(&mut self) {
        loop {
            let before = self.scenario.clone();
            self.remove_steps();
            for index in 0..self.scenario.steps.len() {
                self.try_change(|scenario| {
                    if let Step::Append {
                        batches,
                        large,
                        codec,
                        ..
                    } = &mut scenario.steps[index]
                    {
                        (*batches, *large, *codec) = (1, false, Default::default());
                    }
                });
            }
            for simplify in SIMPLER_SETUPS {
                self.try_change(|scenario| simplify(&mut scenario.setup));
            }
            if self.scenario == before {
                return;
            }
        }
    }

    fn remove_steps(&mut self) {
        let mut len = self.scenario.steps.len();
        while len > 0 {
            let mut end = self.scenario.steps.len();
            while end > 0 {
                let start = end.saturating_sub(len);
                self.try_change(|scenario| drop(scenario.steps.drain(start..end)));
                end = start;
            }
            len /= 2;
        }
    }

    fn try_change(&mut self, change: impl FnOnce(&mut Scenario)) {
        let mut candidate = self.scenario.clone();
        change(&mut candidate);
        if candidate != self.scenario
            && let Err(violation) = attempt(&candidate, self.trial)
            && violation.invariant == self.violation.invariant
        {
            (self.scenario, self.violation) = (candidate, violation);
        }
    }
}

const SIMPLER_SETUPS: &[fn(&mut Setup)] = &[
    |setup| setup.consumers = setup.consumers.saturating_sub(1).max(1),
    |setup| setup.brokers = setup.brokers.saturating_sub(1).max(1),
    |setup| setup.partitions = setup.partitions.saturating_sub(1).max(1),
    |setup| setup.static_members = false,
    |setup| setup.manual_commits = false,
    |setup| setup.read_uncommitted = false,
    |setup| setup.reset_to_latest = false,
    |setup| setup.small_memory = false,
    |setup| setup.small_fetches = false,
    |setup| setup.racks = false,
    |setup| setup.producer = None,
    |setup| {
        setup
            .producer
            .iter_mut()
            .for_each(|it| it.codec = Default::default())
    },
    |setup| {
        setup
            .producer
            .iter_mut()
            .for_each(|it| it.small_memory = false)
    },
    |setup| {
        setup
            .producer
            .iter_mut()
            .for_each(|it| it.late_epoch = false)
    },
    |setup| setup.manual_assignment = false,
    |setup| setup.moving_brokers = false,
    |setup| setup.flavour = Default::default(),
    |setup| setup.slow_decoding = false,
];
