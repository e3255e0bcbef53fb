//! Listing and describing topics.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{self, MetadataRequest, MetadataResponse};

use super::call::{Call, Recipient, Setback, Step, decode};
use super::results::conclude;
use crate::client::Value;
use crate::cluster::Metadata;
use crate::wire::{Api, BrokerId, Reply, Request, Versions};
use crate::{Error, Result, Topic, TopicId};

/// A topic, as one broker sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicDescription {
    /// Tells it from an earlier topic of the same name. Brokers before Kafka 2.8 give none.
    pub id: Option<TopicId>,
    /// Whether it is Kafka's own, such as `__consumer_offsets`.
    pub is_internal: bool,
    /// Its partitions, in order.
    pub partitions: Vec<PartitionDescription>,
}

/// Where a partition lives.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionDescription {
    /// Its number, from 0.
    pub partition: i32,
    /// `None` during an election, or while every replica is down.
    pub leader: Option<BrokerId>,
    /// The brokers that hold it, the preferred leader first.
    pub replicas: Vec<BrokerId>,
    /// The replicas that have kept up with the leader.
    pub in_sync: Vec<BrokerId>,
}

/// What one broker has said of each topic.
pub(super) type View = BTreeMap<Topic, Result<TopicDescription>>;

pub(crate) struct DescribeTopics {
    /// `None` for every topic that there is.
    open: Option<BTreeSet<Topic>>,
    done: View,
}

impl DescribeTopics {
    pub(crate) fn all() -> Self {
        let (open, done) = (None, View::new());
        Self { open, done }
    }

    pub(crate) fn named(mut topics: BTreeSet<Topic>) -> Self {
        let illegal = |topic: &Topic| Some((topic.clone(), Err(topic.check_name().err()?)));
        let done: View = topics.iter().filter_map(illegal).collect();
        topics.retain(|topic| !done.contains_key(topic));
        let open = Some(topics);
        Self { open, done }
    }
}

impl Call for DescribeTopics {
    fn operation(&self) -> &'static str {
        "describing topics"
    }

    fn recipients(&mut self, _: &Metadata) -> Vec<Recipient> {
        let is_open = self.open.as_ref().is_none_or(|open| !open.is_empty());
        Vec::from_iter(is_open.then_some(Recipient::Any))
    }

    fn request(&mut self, _: &Recipient, versions: &Versions) -> Result<Request> {
        request(self.open.as_ref(), versions)
    }

    fn read(&mut self, _: &Recipient, reply: Reply) -> Step {
        let view = read(reply)?;
        let open = (self.open).get_or_insert_with(|| view.keys().cloned().collect());
        let mut setback = None;
        for (topic, found) in view {
            match found {
                Err(Error::Refused { code, .. }) if code.is_retriable() => {
                    setback = Some(code.known());
                }
                found => (self.done).extend(open.take(&topic).map(|topic| (topic, found))),
            }
        }
        Setback::unless(open.is_empty(), setback)
    }

    fn finish(self: Box<Self>, cause: Option<Error>) -> Result<Value> {
        conclude(self.done, self.open.unwrap_or_default(), cause)
    }
}

/// Asks about these topics or about all, and creates none.
pub(super) fn request<'a>(
    topics: Option<impl IntoIterator<Item = &'a Topic>>,
    versions: &Versions,
) -> Result<Request> {
    let name = |topic: &Topic| MetadataRequestTopic::default().with_name(Some(topic.to_wire()));
    versions.request(Api::Metadata, |_| {
        MetadataRequest::default()
            .with_topics(topics.map(|topics| topics.into_iter().map(name).collect()))
            .with_allow_auto_topic_creation(false)
    })
}

pub(super) fn read(reply: Reply) -> Step<View> {
    let response: MetadataResponse = decode(reply)?;
    // A broker that is still starting lists no brokers, and knows nothing of topics either.
    if response.error_code != 0 || response.brokers.is_empty() {
        return Err(Setback::Retry("the broker has no metadata yet".into()));
    }
    let topics = response.topics.iter().filter_map(|news| {
        let topic = Topic::from_wire(news.name.as_ref()?);
        let found = match ResponseError::try_from_code(news.error_code) {
            None => Ok(description(news)),
            Some(error) => Err(refusal(Api::Metadata, &topic, error, None)),
        };
        Some((topic, found))
    });
    Ok(topics.collect())
}

pub(super) fn refusal(
    api: Api,
    topic: &Topic,
    error: ResponseError,
    message: Option<&str>,
) -> Error {
    let topic = topic.clone();
    match error {
        ResponseError::TopicAlreadyExists => Error::TopicExists { topic },
        ResponseError::UnknownTopicOrPartition | ResponseError::UnknownTopicId => {
            Error::UnknownTopic { topic }
        }
        _ => Error::refused_with(api, format_args!("topic {topic:?}"), error, message),
    }
}

fn description(topic: &MetadataResponseTopic) -> TopicDescription {
    let brokers = |ids: &[messages::BrokerId]| {
        let ids = ids.iter().filter_map(|id| BrokerId::new(id.0));
        ids.collect()
    };
    let partitions = topic.partitions.iter().map(|it| PartitionDescription {
        partition: it.partition_index,
        leader: BrokerId::new(it.leader_id.0),
        replicas: brokers(&it.replica_nodes),
        in_sync: brokers(&it.isr_nodes),
    });
    let mut partitions: Vec<_> = partitions.collect();
    partitions.sort_by_key(|it| it.partition);
    TopicDescription {
        id: TopicId::from_wire(topic.topic_id),
        is_internal: topic.is_internal,
        partitions,
    }
}
