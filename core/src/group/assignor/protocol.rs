//! The consumer protocol: what members and their leader tell each other through the coordinator.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicName,
    consumer_protocol_assignment, consumer_protocol_subscription,
};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};

use crate::{Topic, TopicPartition, wire};

/// Later versions only add fields at the end, so they are read as this one.
const VERSION: i16 = 3;

/// What a member asks for when it joins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subscription {
    /// The topics that it wants.
    pub topics: BTreeSet<Topic>,
    /// What its assignor sends: see [`super::Assignor::subscription_data`].
    pub user_data: Option<Bytes>,
    /// The partitions that it still reads, which it does only in a cooperative rebalance.
    pub owned: BTreeSet<TopicPartition>,
    /// The generation of its last assignment.
    pub generation: Option<i32>,
    /// Its `client.rack`.
    pub rack: Option<String>,
}

impl Subscription {
    /// The bytes for a JoinGroup request.
    ///
    /// A name of more than 32,767 bytes cannot be written, and is left out. No topic has one.
    pub fn encode(&self) -> Bytes {
        let topics = self.topics.iter().filter(|topic| fits(topic));
        let owned = by_topic(&self.owned).into_iter().map(|(topic, numbers)| {
            consumer_protocol_subscription::TopicPartition::default()
                .with_topic(topic.to_wire())
                .with_partitions(numbers)
        });
        let rack = self.rack.clone().filter(|rack| fits(rack));
        let message = ConsumerProtocolSubscription::default()
            .with_topics(topics.map(|topic| topic.to_wire().0).collect())
            .with_user_data(self.user_data.clone())
            .with_owned_partitions(owned.collect())
            .with_generation_id(self.generation.unwrap_or(-1))
            .with_rack_id(rack.map(StrBytes::from_string));
        encode(&message)
    }

    /// Reads a member's metadata from a JoinGroup response, in any version.
    ///
    /// # Errors
    ///
    /// When the bytes are not in the consumer protocol's format.
    pub fn decode(bytes: Bytes) -> Result<Self, MalformedData> {
        let message: ConsumerProtocolSubscription = decode(bytes, "subscription")?;
        let topics = message.topics.iter().map(|name| name.as_str().into());
        let owned = message.owned_partitions.iter();
        let rack = message.rack_id.filter(|rack| !rack.is_empty());
        Ok(Self {
            topics: topics.collect(),
            user_data: message.user_data,
            owned: flatten(owned.map(|each| (&each.topic, &each.partitions))),
            generation: Some(message.generation_id).filter(|&generation| generation >= 0),
            rack: rack.map(|rack| rack.to_string()),
        })
    }
}

/// What the leader gives a member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignment {
    /// The partitions that the member reads from now on.
    pub partitions: BTreeSet<TopicPartition>,
    /// What the leader's assignor sends to the member's.
    pub user_data: Option<Bytes>,
}

impl Assignment {
    /// The bytes for a SyncGroup request.
    pub fn encode(&self) -> Bytes {
        let topics = by_topic(&self.partitions)
            .into_iter()
            .map(|(topic, numbers)| {
                consumer_protocol_assignment::TopicPartition::default()
                    .with_topic(topic.to_wire())
                    .with_partitions(numbers)
            });
        let message = ConsumerProtocolAssignment::default()
            .with_assigned_partitions(topics.collect())
            .with_user_data(self.user_data.clone());
        encode(&message)
    }

    /// Reads a SyncGroup response's assignment, in any version.
    ///
    /// No bytes at all mean no partitions: the coordinator sends that to a member whom the leader
    /// left out.
    ///
    /// # Errors
    ///
    /// When the bytes are not in the consumer protocol's format.
    pub fn decode(bytes: Bytes) -> Result<Self, MalformedData> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let message: ConsumerProtocolAssignment = decode(bytes, "assignment")?;
        let topics = message.assigned_partitions.iter();
        Ok(Self {
            partitions: flatten(topics.map(|each| (&each.topic, &each.partitions))),
            user_data: message.user_data,
        })
    }
}

/// Another member sent a subscription or an assignment that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the {what} is not in the consumer protocol's format: {reason}")]
pub struct MalformedData {
    what: &'static str,
    reason: String,
}

/// Each topic that can be written, with its partitions' numbers.
pub(super) fn by_topic(partitions: &BTreeSet<TopicPartition>) -> Vec<(&Topic, Vec<i32>)> {
    let partitions = partitions.iter().filter(|each| fits(&each.topic));
    crate::topic::by_topic(partitions.map(|each| (each, each.partition)))
}

fn flatten<'a>(
    topics: impl Iterator<Item = (&'a TopicName, &'a Vec<i32>)>,
) -> BTreeSet<TopicPartition> {
    topics
        .flat_map(|(name, numbers)| {
            let topic = Topic::from_wire(name);
            let numbers = numbers.iter();
            numbers.map(move |&number| TopicPartition::new(&topic, number))
        })
        .collect()
}

fn fits(name: &str) -> bool {
    i16::try_from(name.len()).is_ok()
}

fn encode(message: &impl Encodable) -> Bytes {
    let mut out = BytesMut::new();
    out.put_i16(VERSION);
    message
        .encode(&mut out, VERSION)
        .expect("names fit, and user data is below 2 GiB");
    out.freeze()
}

fn decode<M: Decodable>(mut bytes: Bytes, what: &'static str) -> Result<M, MalformedData> {
    let message = match bytes.try_get_i16() {
        Ok(version @ 0..) => wire::decode(bytes, version.min(VERSION)),
        Ok(version) => Err(format!("its version is {version}")),
        Err(_) => Err("it has no version".to_owned()),
    };
    message.map_err(|reason| MalformedData { what, reason })
}
