//! Real Kafka on loopback, for tests and benchmarks.
