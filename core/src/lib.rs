//! A Kafka client as state machines over bytes: no socket, clock, thread or randomness of its own.
//!
//! Most programs want an adapter such as `klamm-std`, which re-exports what they need from here.
//! Use this crate directly to drive the client from your own runtime, or to test its parts.
//!
//! # Driving it
//!
//! [`Poller::new`] gives the application's end of a consumer and its [`Engine`], and [`Sender::new`]
//! does so for a producer. A driver does what the engine asks, and tells it what happened.
//! Each socket's bytes pass through a [`Link`].
//!
//! ```
//! use std::task::Waker;
//! use klamm_core::{CloseReason, ConsumerConfig, Input, Output, Poller, Time};
//!
//! let config = ConsumerConfig::from_pairs([("bootstrap.servers", "localhost:9092")])?;
//! let (consumer, engine) = Poller::new(config, [7; 32]);
//! let (now, waker) = (Time::ZERO, Waker::noop());
//!
//! let wake_at = loop {
//!     match engine.poll(now, waker) {
//!         Output::Connect { conn, address, link } => {
//!             // Open a socket and keep `link` with it. Then report `Input::Connected`, an
//!             // `Input::Frame` for each frame that the link gives, and at last:
//!             engine.handle(now, Input::Closed(conn, CloseReason::Io("refused".into())));
//!         }
//!         Output::Send { conn, frame } => { /* link.send(frame), and write */ }
//!         Output::Close(conn) => { /* drop the socket */ }
//!         Output::Call(callback) => callback.run(),
//!         Output::Errand(errand) => errand.run(),
//!         Output::Sleep { until } => break until,
//!         Output::Done => return Ok(()),
//!     }
//! };
//! while let Some(job) = engine.take_job() {
//!     job.run();
//! }
//! // Wait for a socket, the waker or `wake_at`, and go round again.
//! assert!(wake_at > Some(now));
//! # Ok::<(), klamm_core::Error>(())
//! ```
//!
//! # The three machines
//!
//! [`group::Membership`], [`fetch::Fetcher`] and [`commit::Committer`] are plain values that give
//! requests and take responses as [wire bytes](wire). They never call each other, so each can be
//! driven or property-tested alone.
//!
//! # Features
//!
//! | Feature | Default | Gives |
//! |---|---|---|
//! | `gzip`, `lz4`, `snappy`, `zstd` | On | That codec. Without it, its `compression.type` is refused, and a partition stops with an error at its first such batch |
//! | `tls` | On | TLS, through rustls |
//! | `files` | On | Reading `.properties` files, PEM files and the system's root certificates |
//! | `json`, `avro` | Off | Those formats for typed records, through serde |

#![warn(clippy::missing_errors_doc)]

mod admin;
mod backoff;
mod client;
mod cluster;
pub mod commit;
pub mod config;
mod consumer;
mod driver;
mod error;
mod exchange;
pub mod fetch;
pub mod group;
mod handle;
mod link;
mod memory;
mod offset;
mod producer;
pub mod record;
mod sasl;
mod time;
mod tls;
mod topic;
pub mod typed;
pub mod wire;

pub use self::api::*;
pub use self::cluster::Leader;
pub use self::driver::{Callback, ConnId, Errand, Input, Output};
pub use self::exchange::Exchange;
pub use self::handle::{AdminClient, Engine, Job, Poller, Sender, Sending};
pub use self::link::{Link, ReadBuf};
pub use self::memory::{Buffer, Pool};

/// What an application uses, whichever driver it has. Adapters re-export all of it.
pub mod api {
    pub use crate::admin::{
        GroupDescription, GroupListing, MemberDescription, NewTopic, PartitionDescription, Results,
        TopicDescription,
    };
    pub use crate::cluster::Traffic;
    pub use crate::commit::Checkpoint;
    pub use crate::config::{self, AdminConfig, ConsumerConfig, ProducerConfig};
    pub use crate::consumer::{
        CaughtUp, CloseOptions, Committed, Counters, Gap, GapCause, GroupStatus, PartitionStatus,
        Seek, Status, Waiting,
    };
    pub use crate::driver::{Address, CloseReason, IoFault};
    pub use crate::error::{CommitError, Error, ErrorCode, RecordPart, Result};
    pub use crate::group::{Identity, MemberState, assignor};
    pub use crate::handle::{
        AdminHandle, Assigned, ConsumerHandle, Event, OwnedRecord, Pending, ProducerHandle,
        Records, RecordsIter, Revoking, TimedPosition, Watermarks,
    };
    pub use crate::offset::{LeaderEpoch, Offset, Position};
    pub use crate::producer::{
        Interceptor, Partitioner, Payload, ProducerRecord, ProducerStatus, Receipt,
    };
    pub use crate::record::{
        Compression, Corruption, CorruptionCause, Header, Headers, Record, TimestampType,
    };
    pub use crate::sasl::{AuthFault, Token, TokenError};
    pub use crate::time::Time;
    pub use crate::tls::TlsFault;
    pub use crate::topic::{Topic, TopicId, TopicPartition};
    pub use crate::typed;
    pub use crate::wire::{Api, BrokerId};
}
