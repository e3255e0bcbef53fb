//! A Kafka client on [`smol`]: the API of `klamm-std`, awaited, plus a stream.
//!
//! ```no_run
//! use klamm_smol::{Consumer, ConsumerConfig};
//!
//! # smol::block_on(async {
//! let config = ConsumerConfig::from_pairs([
//!     ("bootstrap.servers", "localhost:9092"),
//!     ("group.id", "billing"),
//! ])?;
//! let mut consumer = Consumer::new(config)?;
//! consumer.subscribe(["orders"])?;
//! # let running = || false;
//! while running() {
//!     let records = consumer.poll().await?;
//!     for record in &records {
//!         println!("{} at {}", record.topic_partition(), record.offset());
//!     }
//!     records.commit().await?;
//! }
//! consumer.close().await
//! # })?;
//! # Ok::<(), klamm_smol::Error>(())
//! ```
//!
//! Every future here is `Send`, works under any executor, Tokio included, and may be dropped at any
//! point: the [`Driver`] alone owns the sockets. Name resolution, codecs, callbacks and the slow
//! parts of a login run on smol's pool for blocking work.
//!
//! The features `gzip`, `lz4`, `snappy`, `zstd`, `tls` and `files` are on by default, and `json` and
//! `avro` are off. [`klamm_core`](klamm_core#features) says what each gives.

#![warn(clippy::missing_errors_doc)]

mod admin;
mod callbacks;
mod clock;
mod consumer;
mod decoders;
mod driver;
mod producer;
mod socket;
mod stream;

pub use klamm_core::api::*;

pub use self::admin::Admin;
pub use self::consumer::Consumer;
pub use self::driver::Driver;
pub use self::producer::Producer;
pub use self::stream::RecordStream;

/// Has the README's snippet compiled.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
