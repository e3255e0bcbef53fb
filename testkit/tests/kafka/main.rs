//! The testkit does to real Kafka what it says.

mod brokers;
mod members;
mod records;
