//! What a test can do to the cluster.

use std::ops::Range;

use kafka_protocol::ResponseError;
use klamm_core::TopicPartition;
use thiserror::Error;

use super::batch::Batch;
use super::broker::Broker;
use super::topic::Partition;
use super::{Append, Cluster, Injection, Injections, Message, Outcome, requests};

/// A control or an observer was given something that the cluster does not have or allow.
#[derive(Clone, Debug, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum ControlError {
    /// No broker has this id.
    #[error("there is no broker {0}")]
    UnknownBroker(i32),
    /// The broker must be running.
    #[error("broker {0} is stopped")]
    StoppedBroker(i32),
    /// The topic or the partition does not exist.
    #[error("there is no partition {0}")]
    UnknownPartition(TopicPartition),
    /// No batch holds this offset.
    #[error("{0} has no batch at offset {1}")]
    UnknownOffset(TopicPartition, i64),
    /// Kafka would refuse this change.
    #[error("cannot change topic {topic:?}: {reason}")]
    Topic {
        /// The topic's name.
        topic: String,
        /// What is wrong.
        reason: &'static str,
    },
}

type Result<T = ()> = std::result::Result<T, ControlError>;

/// # Topics and logs
impl Cluster {
    /// Creates a topic with up to three replicas. Leaders go round the brokers, from broker 1.
    pub fn create_topic(&mut self, topic: &str, partitions: i32) -> Result {
        let replication = self.brokers.all().count().min(3);
        (self.topics)
            .create(topic, partitions, replication, &self.brokers, &mut self.rng)
            .map(drop)
            .map_err(refused(topic))
    }

    /// Deletes a topic and the offsets committed for it.
    pub fn delete_topic(&mut self, topic: &str) -> Result {
        self.topics.delete(topic).map_err(refused(topic))?;
        self.coordinator.forget_topic(topic);
        Ok(())
    }

    /// Replaces a topic with an empty one of the same name and size, and a new id.
    pub fn recreate_topic(&mut self, topic: &str) -> Result {
        let partitions = self
            .topics
            .get(topic)
            .map_err(refused(topic))?
            .partitions
            .len();
        self.delete_topic(topic)?;
        self.create_topic(topic, partitions as i32)
    }

    /// Adds partitions to a topic until it has `total`.
    pub fn grow_topic(&mut self, topic: &str, total: i32) -> Result {
        let found = self.topics.get_mut(topic).map_err(refused(topic))?;
        found.check_growth(total).map_err(refused(topic))?;
        found.grow(total, &self.brokers);
        Ok(())
    }

    /// Appends one uncompressed batch, and gives its offsets.
    pub fn append(
        &mut self,
        partition: impl Into<TopicPartition>,
        messages: impl IntoIterator<Item = impl Into<Message>>,
    ) -> Result<Range<i64>> {
        self.append_with(partition, Append::default(), messages)
    }

    /// Appends one batch, compressed or inside a transaction, and gives its offsets.
    pub fn append_with(
        &mut self,
        partition: impl Into<TopicPartition>,
        how: Append,
        messages: impl IntoIterator<Item = impl Into<Message>>,
    ) -> Result<Range<i64>> {
        let now = self.timestamp();
        let Partition { log, epoch, .. } = self.partition_mut(partition.into())?;
        let first = log.end();
        let messages = messages.into_iter().map(Into::into);
        if let Some(batch) = Batch::of_messages(first, *epoch, now, how, messages) {
            log.append(batch);
        }
        Ok(first..log.end())
    }

    /// Appends the marker that ends a producer's transaction, even one that wrote nothing.
    pub fn end_transaction(
        &mut self,
        partition: impl Into<TopicPartition>,
        producer_id: u16,
        outcome: Outcome,
    ) -> Result {
        let now = self.timestamp();
        let Partition { log, epoch, .. } = self.partition_mut(partition.into())?;
        log.append(Batch::marker(log.end(), *epoch, now, producer_id, outcome));
        Ok(())
    }

    /// Removes aborted records and those whose key has a newer value.
    ///
    /// This leaves holes, batches without their last records, and empty batches. The newest batch
    /// and open transactions are left alone. A marker is emptied once its records have gone.
    pub fn compact(&mut self, partition: impl Into<TopicPartition>) -> Result {
        self.partition_mut(partition.into())?.log.compact();
        Ok(())
    }

    /// Deletes the records below an offset, as retention does.
    pub fn expire(&mut self, partition: impl Into<TopicPartition>, before: i64) -> Result {
        self.partition_mut(partition.into())?.log.expire(before);
        Ok(())
    }

    /// Elects a leader that lacks the records from `offset` on, and gives the log's new end.
    ///
    /// That is lower than `offset` where a batch or a finished transaction would be split.
    pub fn truncate(&mut self, partition: impl Into<TopicPartition>, offset: i64) -> Result<i64> {
        let partition = partition.into();
        let leader = self.find_partition(&partition)?.candidate(&self.brokers);
        let found = self.partition_mut(partition)?;
        found.log.truncate(offset);
        found.elect(leader);
        found.log.cuts.push((found.epoch, found.log.end()));
        Ok(found.log.end())
    }

    /// Damages the batch that holds `offset` so that its CRC fails, and gives its offsets.
    pub fn corrupt(
        &mut self,
        partition: impl Into<TopicPartition>,
        offset: i64,
    ) -> Result<Range<i64>> {
        let partition = partition.into();
        let batch = (self.partition_mut(partition.clone())?.log.batch_mut(offset))
            .ok_or(ControlError::UnknownOffset(partition, offset))?;
        batch.corrupt();
        Ok(batch.base_offset..batch.next_offset)
    }

    /// Makes a partition forget its idempotent producers, as `producer.id.expiration.ms` does.
    pub fn forget_producers(&mut self, partition: impl Into<TopicPartition>) -> Result {
        self.partition_mut(partition.into())?.log.producers = Default::default();
        Ok(())
    }

    /// Sets a topic's `max.message.bytes`.
    pub fn limit_batches(&mut self, topic: &str, bytes: usize) -> Result {
        let found = self.topics.get_mut(topic).map_err(refused(topic))?;
        found.max_batch_bytes = bytes;
        Ok(())
    }

    fn partition_mut(&mut self, partition: TopicPartition) -> Result<&mut Partition> {
        (self.topics.get_mut(&partition.topic))
            .and_then(|topic| topic.partition_mut(partition.partition))
            .map_err(|_| ControlError::UnknownPartition(partition))
    }
}

/// # Brokers and faults
impl Cluster {
    /// Stops a broker. Other replicas take over its partitions, and another broker its groups.
    pub fn stop_broker(&mut self, broker: i32) -> Result {
        self.cut_connections(broker)?;
        self.evict_fetch_sessions(broker)?;
        self.thaw_metadata(broker)?;
        self.broker_mut(broker)?.up = false;
        self.fail_over();
        Ok(())
    }

    /// Starts a stopped broker. It takes only what nobody else leads or coordinates.
    pub fn start_broker(&mut self, broker: i32) -> Result {
        self.broker_mut(broker)?.up = true;
        self.fail_over();
        Ok(())
    }

    /// Changes the address that metadata gives for a broker.
    pub fn advertise(&mut self, broker: i32, host: &str, port: u16) -> Result {
        let broker = self.broker_mut(broker)?;
        broker.host = super::text(host);
        broker.port = port;
        Ok(())
    }

    /// Closes every connection to a broker.
    pub fn cut_connections(&mut self, broker: i32) -> Result {
        self.broker_mut(broker)?;
        self.connections.close_all(broker);
        Ok(())
    }

    /// Makes a broker the leader of a partition, in a new leader epoch.
    pub fn move_leader(&mut self, partition: impl Into<TopicPartition>, broker: i32) -> Result {
        self.check_running(broker)?;
        self.partition_mut(partition.into())?.elect(Some(broker));
        Ok(())
    }

    /// Leaves a partition without a leader, until one is moved there or a broker stops or starts.
    pub fn unseat_leader(&mut self, partition: impl Into<TopicPartition>) -> Result {
        self.partition_mut(partition.into())?.elect(None);
        Ok(())
    }

    /// Stops a follower from copying a partition until the next election. It still serves reads.
    pub fn stall_follower(&mut self, partition: impl Into<TopicPartition>, broker: i32) -> Result {
        self.check_running(broker)?;
        let partition = self.partition_mut(partition.into())?;
        if partition.leader != Some(broker) {
            partition
                .lagging
                .entry(broker)
                .or_insert(partition.log.end());
        }
        Ok(())
    }

    /// Hands all groups to a broker, which loads them as they were last stored.
    pub fn move_coordinator(&mut self, broker: i32) -> Result {
        self.check_running(broker)?;
        let (coordinator, mut context) = self.coordinate();
        coordinator.move_to(Some(broker), &mut context);
        Ok(())
    }

    /// Makes a broker go on describing the topics as they are now.
    pub fn freeze_metadata(&mut self, broker: i32) -> Result {
        let topics = self.topics.iter();
        let topics = topics.map(|topic| requests::describe(topic, &self.brokers));
        self.broker_mut(broker)?.stale_topics = Some(topics.collect());
        Ok(())
    }

    /// Undoes [`freeze_metadata`](Self::freeze_metadata).
    pub fn thaw_metadata(&mut self, broker: i32) -> Result {
        self.broker_mut(broker)?.stale_topics = None;
        Ok(())
    }

    /// Makes a broker forget its fetch sessions.
    pub fn evict_fetch_sessions(&mut self, broker: i32) -> Result {
        self.broker_mut(broker)?.sessions = Default::default();
        Ok(())
    }

    /// Says whether an open transaction is committing a group's offset for a partition.
    ///
    /// While one is, a request for stable offsets is told to come back later.
    pub fn set_offset_pending(
        &mut self,
        group: &str,
        partition: impl Into<TopicPartition>,
        pending: bool,
    ) {
        let unstable = &mut self.coordinator.group_or_new(group).unstable;
        if pending {
            unstable.insert(partition.into());
        } else {
            unstable.remove(&partition.into());
        }
    }

    /// Lets a fault strike coming requests. Of several that match, the oldest strikes first.
    pub fn inject(&mut self, injection: Injection) {
        self.injections.add(injection);
    }

    /// Withdraws the injections that have not struck yet.
    pub fn clear_injections(&mut self) {
        self.injections = Injections::default();
    }

    fn fail_over(&mut self) {
        for partition in self.topics.partitions_mut() {
            let candidate = partition.candidate(&self.brokers);
            let led = partition.leader.is_some_and(|id| self.brokers.is_up(id));
            if !led && candidate != partition.leader {
                if partition.leader.is_none() {
                    partition.log.producers.reload();
                }
                partition.elect(candidate);
            }
        }
        if !self
            .coordinator
            .broker()
            .is_some_and(|id| self.brokers.is_up(id))
        {
            let successor = self.brokers.running().next().map(|broker| broker.id);
            let (coordinator, mut context) = self.coordinate();
            coordinator.move_to(successor, &mut context);
        }
    }

    fn broker_mut(&mut self, id: i32) -> Result<&mut Broker> {
        (self.brokers.get_mut(id)).ok_or(ControlError::UnknownBroker(id))
    }

    fn check_running(&mut self, id: i32) -> Result {
        let up = self.broker_mut(id)?.up;
        up.ok_or(ControlError::StoppedBroker(id))
    }
}

fn refused(topic: &str) -> impl FnOnce(ResponseError) -> ControlError {
    move |error| ControlError::Topic {
        topic: topic.to_owned(),
        reason: match error {
            ResponseError::TopicAlreadyExists => "it exists already",
            ResponseError::InvalidPartitions => "its partitions must grow, to at most 10,000",
            ResponseError::InvalidTopicException => {
                "a name is 1 to 249 ASCII letters, digits, dots, underscores or hyphens"
            }
            _ => "it does not exist",
        },
    }
}
