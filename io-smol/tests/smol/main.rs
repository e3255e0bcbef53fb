//! What is peculiar to awaiting, against the simulator on loopback. The scenarios that every driver
//! must pass run on real Kafka.

mod cancellation;
mod executors;
mod large_frames;
mod liveness;
mod login;
mod producer;
mod stream;
mod support;
