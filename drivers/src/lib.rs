//! Two drivers to read and to copy, each one file on the public API of `klamm-core` alone.
//!
//! ```sh
//! cargo run --example mio -- localhost:9092 GROUP TOPIC COUNT
//! cargo run --example tokio -- localhost:9092 GROUP TOPIC COUNT
//! ```

pub mod on_mio;
pub mod on_tokio;
