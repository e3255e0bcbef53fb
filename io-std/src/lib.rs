//! A Kafka client on blocking `std::net` sockets: no poller, no async runtime.
//!
//! ```no_run
//! use std::time::Duration;
//! use klamm_std::{Consumer, ConsumerConfig, Wait};
//!
//! let config = ConsumerConfig::from_pairs([
//!     ("bootstrap.servers", "localhost:9092"),
//!     ("group.id", "billing"),
//!     ("enable.auto.commit", "false"),
//! ])?;
//! let mut consumer = Consumer::new(config)?;
//! consumer.subscribe(["orders", "refunds"])?;
//! # let running = || false;
//! while running() {
//!     let records = consumer.poll(Duration::from_secs(1))?;
//!     for record in &records {
//!         println!("{}-{} at {}", record.topic(), record.partition(), record.offset());
//!     }
//!     if let Err(error) = records.commit().wait() {
//!         eprintln!("these records may be read again: {error}");
//!     }
//! }
//! consumer.close()?;
//! # Ok::<(), klamm_std::Error>(())
//! ```
//!
//! Each connection has a thread that reads it, so a stalled socket delays nobody else. Heartbeats
//! and prefetching go on while the application works.
//!
//! The features `gzip`, `lz4`, `snappy`, `zstd`, `tls` and `files` are on by default, and `json` and
//! `avro` are off. [`klamm_core`](klamm_core#features) says what each gives.

#![warn(clippy::missing_errors_doc)]

mod admin;
mod alarm;
mod callbacks;
mod consumer;
mod driver;
mod producer;
mod socket;
mod wait;
mod workers;

pub use klamm_core::api::*;

pub use self::admin::Admin;
pub use self::consumer::Consumer;
pub use self::producer::Producer;
pub use self::wait::Wait;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Nothing here is left half changed by a panic, and shutting down must still get through.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has the README's snippet compiled.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
