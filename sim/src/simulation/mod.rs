//! Whole simulations: a scenario's steps in a [`World`](crate::World), with every invariant checked.

mod app;
mod calls;
mod failure;
mod generate;
mod kit;
mod messages;
mod oracle;
mod run;
mod setup;
mod step;
mod store;
mod writer;

use std::time::Duration;

pub use failure::Failure;
pub use kit::{HandlerResult, Trial};
pub use setup::{Assignor, Guarantee, ProducerSetup, Setup};
pub use step::{Call, Finish, Habit, ProducerStep, Step, Subscription};
pub use store::{Store, StoreError};

/// A cluster, a group of consumers, perhaps a producer, and what happens to them.
///
/// After its last step the faults end one by one, and every record must then be finished and
/// committed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scenario {
    /// What stays the same throughout.
    pub setup: Setup,
    /// What happens, in order.
    pub steps: Vec<Step>,
}

/// What a scenario that kept every invariant amounted to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// A hash of every byte on the network, and of when it was sent.
    pub digest: u64,
    /// How much time was simulated.
    pub duration: Duration,
    /// How many records were delivered, repeats included.
    pub deliveries: u64,
    /// How many offsets the coordinator stored.
    pub commits: u64,
    /// How many sends were acknowledged.
    pub receipts: u64,
    /// How many sends failed.
    pub failed_sends: u64,
}

impl Scenario {
    /// Runs it with simulated applications. To run your own handler, see [`Trial`].
    ///
    /// # Errors
    ///
    /// When an [`Invariant`](crate::Invariant) is broken.
    pub fn run(&self) -> Result<Report, Failure> {
        failure::check(self, None)
    }

    /// Runs the scenario of a seed, and shrinks it if it fails.
    ///
    /// # Errors
    ///
    /// When an [`Invariant`](crate::Invariant) is broken.
    pub fn run_seed(seed: u64) -> Result<Report, Failure> {
        failure::check_seed(seed, None)
    }

    /// Runs it, and gives all that happened, a line at a time.
    pub fn timeline(&self) -> Vec<String> {
        let mut failure = None;
        let lines = crate::timeline::record(|| failure = self.run().err());
        failure.map_or(lines, |failure| failure.timeline().to_vec())
    }
}
