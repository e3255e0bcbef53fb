//! A deterministic Kafka cluster for tests.
