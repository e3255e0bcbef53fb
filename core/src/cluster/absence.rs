//! Telling a topic that does not exist from one whose creation is still news.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use tracing::warn;

use super::Metadata;
use crate::wire::Api;
use crate::{Error, Time, Topic, TopicPartition};

/// News of a topic that was just created takes a moment to reach every broker.
const CREATION_GRACE: Duration = Duration::from_millis(500);

/// A topic, or one of its partitions, that has to exist.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Need {
    pub(crate) topic: Topic,
    pub(crate) partition: Option<i32>,
}

impl From<&Topic> for Need {
    fn from(topic: &Topic) -> Self {
        Self {
            topic: topic.clone(),
            partition: None,
        }
    }
}

impl From<&TopicPartition> for Need {
    fn from(partition: &TopicPartition) -> Self {
        Self {
            topic: partition.topic.clone(),
            partition: Some(partition.partition),
        }
    }
}

/// Watches for needs that metadata keeps failing to meet.
#[derive(Default)]
pub(crate) struct Absences {
    since: BTreeMap<Need, Time>,
    /// Topics that have existed. One that is deleted while it is read does not fail a poll.
    seen: BTreeSet<Topic>,
}

impl Absences {
    pub(crate) fn was_seen(&self, need: &Need, error: &Error) -> bool {
        matches!(error, Error::UnknownTopic { .. }) && self.seen.contains(&need.topic)
    }

    /// Call after each refresh. Returns the needs that are not going to be met by waiting.
    pub(crate) fn check(
        &mut self,
        now: Time,
        metadata: &mut Metadata,
        needs: BTreeSet<Need>,
    ) -> BTreeMap<Need, Error> {
        let before = std::mem::take(&mut self.since);
        let seen_before = std::mem::take(&mut self.seen);
        let mut absent = BTreeMap::new();
        for need in needs {
            let info = metadata.topics().get(&need.topic);
            let count = info.map(|info| info.partition_count());
            if count.is_some() || seen_before.contains(&need.topic) {
                self.seen.insert(need.topic.clone());
            }
            if count.is_some_and(|count| need.partition.unwrap_or(0) < count) {
                continue;
            }
            metadata.refresh();
            let Some(error) = explain(&need, count, metadata.refusal(&need.topic)) else {
                continue;
            };
            let since = before.get(&need).copied();
            if since.is_none() && need.partition.is_none() && self.was_seen(&need, &error) {
                warn!(topic = %need.topic, "the topic has been deleted");
            }
            let since = since.unwrap_or(now);
            self.since.insert(need.clone(), since);
            if now - since >= CREATION_GRACE || !error.is_retriable() {
                absent.insert(need, error);
            }
        }
        absent
    }
}

fn explain(need: &Need, count: Option<i32>, refusal: Option<ResponseError>) -> Option<Error> {
    let topic = need.topic.clone();
    if let Some((count, index)) = count.zip(need.partition) {
        let partition = TopicPartition::new(topic, index);
        return Some(Error::UnknownPartition { partition, count });
    }
    match refusal? {
        ResponseError::UnknownTopicOrPartition => Some(Error::UnknownTopic { topic }),
        error if error.is_retriable() => None,
        error => Some(Error::refused(
            Api::Metadata,
            format_args!("topic {topic:?}"),
            error,
        )),
    }
}
