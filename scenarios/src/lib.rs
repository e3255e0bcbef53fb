//! Runs each scenario on every backend, group protocol and driver.
//!
//! A scenario is a function of a [`World`], listed once as a [`Scenario`]:
//!
//! ```no_run
//! use klamm_scenarios::{Scenario, Wait, World};
//!
//! pub(crate) fn all() -> Vec<Scenario> {
//!     vec![Scenario::in_group(a_commit_is_stored)]
//! }
//!
//! fn a_commit_is_stored(world: &World) {
//!     let topic = world.topic_with(1, 7);
//!     let mut consumer = world.consumer().subscribe([&topic]);
//!     consumer.read(7);
//!     consumer.commit_acknowledged().wait().unwrap();
//!     assert_eq!(world.committed(&topic), [Some(7)]);
//! }
//! ```
//!
//! It becomes tests named `FILE::SCENARIO::BACKEND[::PROTOCOL]::DRIVER`. The backend is `sim`,
//! `kafka`, or `kafka4` where Kafka 3 will not do. Long ones start with `full::`.
//!
//! | A scenario needs | It uses |
//! |---|---|
//! | Topics, records, commits, broker faults | The [`Backend`] that its world derefs to |
//! | A consumer that it polls itself | [`Setup::subscribe`] or [`Setup::assign`] |
//! | A member that runs beside it | [`Setup::spawn`] |
//! | A producer | [`Setup::producer`] |
//! | A member to kill | [`Setup::spawn_process`] |
//! | Faults on one consumer's connections | [`World::relay`] |
//!
//! `KLAMM_LOG=debug` prints the client's log.

mod admin;
mod backend;
mod check;
mod consumer;
mod driver;
mod member;
mod process;
mod producer;
mod relay;
mod runner;
mod scenario;
pub mod wire;
mod world;

use std::time::Duration;

pub use klamm_std::Wait;
use klamm_testkit::lock;
pub use klamm_testkit::{GroupProtocol, PATIENCE, eventually, unique, wait_until};

pub use self::admin::Administering;
pub use self::backend::{Backend, GroupView, Kind, TopicSpec, Writer, numbered};
pub use self::check::{Place, assert_each_once, distinct, offsets, places};
pub use self::consumer::{Consumer, Note, Seen};
pub use self::driver::{Driver, Polling};
pub use self::member::{Entry, Member};
pub use self::process::Process;
pub use self::producer::{Producer, Producing};
pub use self::relay::Relay;
pub use self::runner::{arguments, main};
pub use self::scenario::Scenario;
pub use self::world::{Setup, World};

/// Short for [`Duration::from_millis`].
pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}
