//! A deterministic Kafka cluster for tests.
//!
//! [`Cluster`] is the brokers as a plain value on a virtual clock, with controls for what is hard
//! to arrange on real ones. [`Server`] serves it on loopback to any Kafka client.

mod cluster;
mod server;

pub use cluster::{
    Api, Append, Cluster, ClusterConfig, ClusterOutput, Commit, ConnectionId, ControlError, Fault,
    GroupInfo, GroupState, Injection, LogRecord, MemberInfo, Message, Outcome, PartitionInfo,
    Release,
};
pub use server::Server;
