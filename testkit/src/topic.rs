//! Creating and describing topics.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::kafka::Kafka;

/// A topic to create: by default one partition with one replica.
#[derive(Debug, Serialize)]
#[must_use]
pub struct TopicBuilder<'a> {
    #[serde(skip)]
    kafka: &'a Kafka,
    name: String,
    partitions: i32,
    replicas: i16,
    assignment: Vec<Vec<i32>>,
    settings: BTreeMap<String, String>,
}

impl<'a> TopicBuilder<'a> {
    pub(crate) fn new(kafka: &'a Kafka, name: &str) -> Self {
        Self {
            kafka,
            name: name.to_owned(),
            partitions: 1,
            replicas: 1,
            assignment: Vec::new(),
            settings: BTreeMap::new(),
        }
    }

    /// Sets the number of partitions.
    pub fn partitions(mut self, partitions: i32) -> Self {
        self.partitions = partitions;
        self
    }

    /// Sets the replication factor.
    pub fn replicas(mut self, replicas: i16) -> Self {
        self.replicas = replicas;
        self
    }

    /// Names the brokers of each partition, leader first, in place of the two counts.
    pub fn assignment(mut self, brokers: &[&[i32]]) -> Self {
        self.assignment = brokers.iter().map(|replicas| replicas.to_vec()).collect();
        self
    }

    /// Sets a topic property, such as `cleanup.policy`.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.insert(key.to_owned(), value.to_string());
        self
    }

    /// Creates the topic, waits until every broker knows it and its leaders answer, and gives its
    /// name.
    #[track_caller]
    pub fn create(self) -> String {
        self.kafka.call::<()>("create_topic", json!(self));
        self.name
    }
}

/// Where a partition lives.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct PartitionState {
    /// The broker that leads it, if any does.
    pub leader: Option<i32>,
    /// The brokers that hold it, the preferred leader first.
    pub replicas: Vec<i32>,
    /// The replicas that are in sync.
    pub in_sync: Vec<i32>,
}
