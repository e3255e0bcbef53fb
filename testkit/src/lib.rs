//! Real Kafka on loopback, for Klamm's tests and benchmarks.
//!
//! Nothing here uses Klamm: topics are written, read back and inspected by the Java client, so it
//! can judge ours.
//!
//! ```no_run
//! use klamm_testkit::{shared, unique};
//!
//! let kafka = shared();
//! let topic = kafka.create_topic(2);
//! kafka.produce_numbered(&topic, 0..2, 0..7);
//! let group = unique("group");
//! // ... consume from `kafka.bootstrap()` ...
//! assert_eq!(kafka.committed_offsets(&group, &topic), [Some(7), Some(7)]);
//! ```
//!
//! | A test needs | It uses |
//! |---|---|
//! | Topics and groups of its own | [`shared`] |
//! | To stop, configure or proxy a broker | [`Broker`] |
//! | Leader and coordinator moves | [`Cluster`] |
//! | TLS, SASL or ACLs | [`SecureBroker`] |
//! | Another client in its group | [`Member`] |
//!
//! Mark such a test `#[ignore = "needs real Kafka"]` and run it with `cargo xtask test`. Calls
//! panic when they fail, as assertions do. Every child process ends with its owner, even if that
//! is killed.

mod broker;
mod builder;
mod cluster;
mod group;
mod helper;
mod kafka;
mod member;
mod node;
mod port;
mod process;
mod producer;
pub mod proxy;
mod record;
mod security;
mod support;
pub mod tools;
mod topic;

pub use broker::{Broker, BrokerBuilder};
pub use builder::Builder;
pub use cluster::{Cluster, ClusterBuilder};
pub use group::{Commit, Group, GroupMember, GroupProtocol, TopicPartition};
pub use kafka::{BOOTSTRAP_VAR, Kafka, shared};
pub use member::{Assignor, Consumed, Event, Member, MemberBuilder};
pub use node::{DEFAULT_VERSION, Node, VERSION_VAR, kafka_version};
pub use port::Port;
pub use process::{Process, Scratch};
pub use producer::{Codec, Producer, ProducerBuilder};
pub use record::{Header, Record, StoredRecord};
pub use security::{Listener, SecureBroker, TlsListener};
pub use support::{PATIENCE, eventually, lock, unique, wait_until};
pub use topic::{PartitionState, TopicBuilder};
