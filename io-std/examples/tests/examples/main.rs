//! Each example, as a process of its own on real Kafka.

mod compacted_table;
mod program;
mod replay;
#[cfg(feature = "sqlite")]
mod sqlite_sink;
mod tour;
mod worker_pool;
