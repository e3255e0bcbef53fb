//! What a test can see of the cluster.

use klamm_core::TopicPartition;

use super::topic::Partition;
use super::{Api, Cluster, Commit, ControlError, GroupInfo, LogRecord};

/// A partition's leader and the bounds of its log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionInfo {
    /// The leader, unless every replica is stopped.
    pub leader: Option<i32>,
    /// The current leader epoch.
    pub leader_epoch: i32,
    /// The first offset that can be read.
    pub start: i64,
    /// The first offset of the oldest open transaction, or else `end`.
    pub last_stable: i64,
    /// The offset of the next record to be written.
    pub end: i64,
}

/// # Observers
impl Cluster {
    /// The id and advertised `host:port` of each broker, running or not.
    pub fn addresses(&self) -> impl Iterator<Item = (i32, String)> {
        (self.brokers.all()).map(|broker| (broker.id, format!("{}:{}", broker.host, broker.port)))
    }

    /// A value for `bootstrap.servers`.
    pub fn bootstrap_servers(&self) -> String {
        let addresses: Vec<_> = self.addresses().map(|(_, address)| address).collect();
        addresses.join(",")
    }

    /// Whether this broker exists and is not stopped.
    pub fn is_running(&self, broker: i32) -> bool {
        self.brokers.is_up(broker)
    }

    /// Every partition of every topic, in order.
    pub fn partitions(&self) -> Vec<TopicPartition> {
        let partitions = self.topics.iter().flat_map(|topic| {
            let indexes = 0..topic.partitions.len() as i32;
            indexes.map(|index| TopicPartition::new(topic.name.as_str(), index))
        });
        partitions.collect()
    }

    /// A partition's leader and the bounds of its log.
    pub fn partition(
        &self,
        partition: impl Into<TopicPartition>,
    ) -> Result<PartitionInfo, ControlError> {
        let found = self.find_partition(&partition.into())?;
        Ok(PartitionInfo {
            leader: found.leader,
            leader_epoch: found.epoch,
            start: found.log.start(),
            last_stable: found.log.last_stable(),
            end: found.log.end(),
        })
    }

    /// The records that a `read_committed` consumer is given, from the start of the log.
    pub fn records(
        &self,
        partition: impl Into<TopicPartition>,
    ) -> Result<impl Iterator<Item = &LogRecord>, ControlError> {
        Ok(self.find_partition(&partition.into())?.log.visible(0, true))
    }

    /// The records that a `read_uncommitted` consumer is given, from the start of the log.
    pub fn uncommitted_records(
        &self,
        partition: impl Into<TopicPartition>,
    ) -> Result<impl Iterator<Item = &LogRecord>, ControlError> {
        Ok(self
            .find_partition(&partition.into())?
            .log
            .visible(0, false))
    }

    /// The broker that coordinates all groups, unless every broker is stopped.
    pub fn coordinator(&self) -> Option<i32> {
        self.coordinator.broker()
    }

    /// A group's state and members.
    pub fn group(&self, group: &str) -> Option<GroupInfo> {
        Some(self.coordinator.group(group)?.describe(&self.topics))
    }

    /// The offset that a group has committed for a partition.
    pub fn committed(&self, group: &str, partition: impl Into<TopicPartition>) -> Option<i64> {
        let commit = self
            .coordinator
            .group(group)?
            .offsets
            .get(&partition.into())?;
        Some(commit.offset)
    }

    /// Every commit that was accepted for a group, oldest first.
    pub fn commits(&self, group: &str) -> &[Commit] {
        (self.coordinator.group(group)).map_or(&[], |group| &group.history)
    }

    /// How many fetch sessions the brokers hold.
    pub fn fetch_sessions(&self) -> usize {
        self.brokers.all().map(|broker| broker.sessions.len()).sum()
    }

    /// How many connections are open.
    pub fn connections(&self) -> usize {
        self.connections.len()
    }

    /// How many requests of one kind the brokers have read.
    pub fn requests(&self, api: Api) -> u64 {
        self.request_counts.get(&api).copied().unwrap_or(0)
    }

    pub(super) fn find_partition(
        &self,
        partition: &TopicPartition,
    ) -> Result<&Partition, ControlError> {
        (self.topics.get(&partition.topic))
            .and_then(|topic| topic.partition(partition.partition))
            .map_err(|_| ControlError::UnknownPartition(partition.clone()))
    }
}
