//! A deterministic Kafka cluster for tests.
//!
//! | To | Use |
//! |---|---|
//! | Run your handler on a group of consumers under random faults | [`Trial`] |
//! | Drive real consumers and producers call by call, on a virtual clock | [`World`] |
//! | Give any Kafka client a cluster on loopback | [`Server`] |
//! | Check the client itself against its invariants | [`Scenario`] |
//! | Put the brokers behind IO of your own | [`Cluster`] |
//!
//! A control or an observer of a [`Cluster`] fails with a [`ControlError`] when its broker, topic,
//! partition or offset does not exist, or when Kafka would refuse the change.
//!
//! [`ClusterConfig`], [`Setup`], [`ProducerSetup`], [`Append`] and [`Message`] may gain fields in any
//! release, so end their literals with `..Default::default()`.
//!
//! The features `proptest` and `arbitrary`, both on by default, make scenarios for those crates.

mod cluster;
mod server;
mod simulation;
mod timeline;
mod violation;
mod world;

pub use cluster::{
    Append, Cluster, ClusterConfig, ClusterOutput, Commit, ConnectionId, ControlError, Fault,
    Flavour, GroupInfo, GroupState, Injection, LogRecord, MemberInfo, Message, Outcome,
    PartitionInfo, Release,
};
pub use klamm_core::{Api, Compression};
pub use server::Server;
pub use simulation::{
    Assignor, Call, Failure, Finish, Guarantee, Habit, HandlerResult, ProducerSetup, ProducerStep,
    Report, Scenario, Setup, Step, Store, StoreError, Subscription, Trial,
};
pub use violation::{Invariant, Violation};
pub use world::{Process, ProcessId, SimConsumer, SimProducer, World};

/// Has the README's snippet compiled.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
