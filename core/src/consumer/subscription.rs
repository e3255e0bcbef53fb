//! What the application has asked to read, and whether it exists.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use regex_lite::Regex;
use tracing::warn;

use crate::cluster::{Metadata, Refresh};
use crate::group::Wanted;
use crate::wire::Api;
use crate::{Error, Result, Time, Topic, TopicPartition};

/// News of a topic that was just created takes a moment to reach every broker.
const CREATION_GRACE: Duration = Duration::from_millis(500);

/// Kafka's limit on a topic's name.
const LONGEST_NAME: usize = 249;

#[derive(Debug, Default)]
pub(crate) enum Subscription {
    #[default]
    Nothing,
    /// The application assigns partitions itself.
    Manual,
    Topics(BTreeSet<Topic>),
    /// Matched here, once a refresh that lists all topics has been seen.
    Pattern(Regex, Option<Refresh>),
    BrokerPattern(String),
}

impl Subscription {
    pub(crate) fn topics(topics: BTreeSet<Topic>) -> Result<Self> {
        topics.iter().try_for_each(check_name)?;
        Ok(if topics.is_empty() {
            Self::Nothing
        } else {
            Self::Topics(topics)
        })
    }

    /// As in Java, a pattern must match a whole name.
    pub(crate) fn pattern(pattern: &str) -> Result<Self> {
        Regex::new(pattern)
            .and_then(|_| Regex::new(&format!("^(?:{pattern})$")))
            .map(|regex| Self::Pattern(regex, None))
            .map_err(|error| Error::Misuse(format!("{pattern:?} is not a pattern: {error}")))
    }

    pub(super) fn is_grouped(&self) -> bool {
        !matches!(self, Self::Nothing | Self::Manual)
    }

    pub(super) fn needs_all_topics(&self) -> bool {
        matches!(self, Self::Pattern(..) | Self::BrokerPattern(_))
    }

    pub(super) fn named_topics(&self) -> impl Iterator<Item = &Topic> {
        let named = match self {
            Self::Topics(topics) => Some(topics),
            _ => None,
        };
        named.into_iter().flatten()
    }

    /// What to ask of the group, once that is known.
    pub(super) fn wanted(&self, metadata: &Metadata, exclude_internal: bool) -> Option<Wanted> {
        let mut wanted = Wanted::default();
        match self {
            Self::Nothing | Self::Manual => return None,
            Self::Topics(topics) => wanted.topics.clone_from(topics),
            Self::BrokerPattern(pattern) => wanted.pattern = Some(pattern.clone()),
            Self::Pattern(regex, listing) => {
                listing.filter(|&listing| metadata.has_seen(listing))?;
                let matches = metadata.topics().iter().filter(|(name, topic)| {
                    !(exclude_internal && topic.is_internal) && regex.is_match(name)
                });
                wanted.topics = matches.map(|(name, _)| name.clone()).collect();
            }
        }
        Some(wanted)
    }
}

pub(crate) fn check_name(topic: &Topic) -> Result<()> {
    let legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let is_reserved = matches!(topic.as_str(), "." | "..");
    if (1..=LONGEST_NAME).contains(&topic.len()) && topic.chars().all(legal) && !is_reserved {
        return Ok(());
    }
    Err(Error::Misuse(format!(
        "{topic:?} is not a topic name, which has 1 to {LONGEST_NAME} ASCII letters, digits, dots, \
         underscores and hyphens, and is not . or .."
    )))
}

/// A topic, or one of its partitions, that has to exist.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Need {
    pub(super) topic: Topic,
    partition: Option<i32>,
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
pub(super) struct Absences {
    since: BTreeMap<Need, Time>,
    /// Topics that have existed. One that is deleted while it is read does not fail a poll.
    seen: BTreeSet<Topic>,
}

impl Absences {
    pub(super) fn was_seen(&self, need: &Need, error: &Error) -> bool {
        matches!(error, Error::UnknownTopic { .. }) && self.seen.contains(&need.topic)
    }

    /// Call after each refresh. Returns the needs that are not going to be met by waiting.
    pub(super) fn check(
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
            if count.is_some_and(|count| need.partition.is_none_or(|index| index < count)) {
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
