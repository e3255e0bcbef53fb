//! The simulated brokers, judged by real Kafka and by other clients.

mod conformance;
mod controls;
mod other_clients;
mod stage;
mod wire;
