//! Names of topics and partitions.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use base64::display::Base64Display;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use crate::{Error, Result};

/// Kafka's limit on a topic's name.
const LONGEST_NAME: usize = 249;

/// A topic's name. Cloning it is cheap, and it compares with strings.
///
/// ```
/// # use klamm_core::TopicPartition;
/// let partition = TopicPartition::new("orders", 3);
/// assert!(partition.topic == "orders" && "refunds" != partition.topic);
///
/// let (topic, name) = (&partition.topic, String::from("orders"));
/// assert!(topic == "orders" && "orders" == topic);
/// assert!(topic == &name && &name == topic);
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Topic(Arc<str>);

impl Topic {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn check_name(&self) -> Result<()> {
        let legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let is_reserved = matches!(self.as_str(), "." | "..");
        if (1..=LONGEST_NAME).contains(&self.len()) && self.chars().all(legal) && !is_reserved {
            return Ok(());
        }
        Err(Error::Misuse(format!(
            "{self:?} is not a topic name, which has 1 to {LONGEST_NAME} ASCII letters, digits, dots, \
         underscores and hyphens, and is not . or .."
        )))
    }

    pub(crate) fn to_wire(&self) -> TopicName {
        TopicName(StrBytes::from_string(self.0.to_string()))
    }

    pub(crate) fn from_wire(name: &TopicName) -> Self {
        Self::from(name.as_str())
    }

    /// The topic that a response means. Newer versions give only its id, one of those `asked`.
    pub(crate) fn from_response(
        id: Uuid,
        name: &TopicName,
        asked: &BTreeMap<TopicId, Self>,
    ) -> Self {
        let by_id = TopicId::from_wire(id).and_then(|id| asked.get(&id));
        by_id.cloned().unwrap_or_else(|| Self::from_wire(name))
    }
}

impl From<&str> for Topic {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

impl From<String> for Topic {
    fn from(name: String) -> Self {
        Self(name.into())
    }
}

impl From<&String> for Topic {
    fn from(name: &String) -> Self {
        Self::from(name.as_str())
    }
}

impl From<&Topic> for Topic {
    fn from(topic: &Topic) -> Self {
        topic.clone()
    }
}

impl Deref for Topic {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for Topic {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Topic {
    fn borrow(&self) -> &str {
        &self.0
    }
}

macro_rules! compare_with {
    ($($text:ty),*) => {$(
        impl PartialEq<$text> for Topic {
            fn eq(&self, other: &$text) -> bool {
                self[..] == other[..]
            }
        }

        impl PartialEq<Topic> for $text {
            fn eq(&self, other: &Topic) -> bool {
                self[..] == other[..]
            }
        }
    )*};
}

compare_with!(str, &str, String);

impl fmt::Debug for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.as_str(), f)
    }
}

/// Tells a topic from an earlier one of the same name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicId(Uuid);

impl TopicId {
    /// The id with these bytes, or `None` for Kafka's all-zero "no id".
    pub fn new(bytes: [u8; 16]) -> Option<Self> {
        Self::from_wire(Uuid::from_bytes(bytes))
    }

    /// The id's bytes.
    pub const fn to_bytes(self) -> [u8; 16] {
        self.0.into_bytes()
    }

    pub(crate) fn from_wire(id: Uuid) -> Option<Self> {
        (!id.is_nil()).then_some(Self(id))
    }

    pub(crate) fn to_wire(id: Option<Self>) -> Uuid {
        id.map_or(Uuid::nil(), |id| id.0)
    }
}

/// In base 64, as Kafka's tools print it.
impl fmt::Display for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Base64Display::new(self.0.as_bytes(), &BASE64_URL_SAFE_NO_PAD).fmt(f)
    }
}

impl fmt::Debug for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TopicId({self})")
    }
}

/// One partition of one topic. It prints as `orders-3`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    /// The topic.
    pub topic: Topic,
    /// The partition's number, from 0.
    pub partition: i32,
}

impl TopicPartition {
    /// Names a partition.
    pub fn new(topic: impl Into<Topic>, partition: i32) -> Self {
        Self {
            topic: topic.into(),
            partition,
        }
    }
}

impl<T: Into<Topic>> From<(T, i32)> for TopicPartition {
    fn from((topic, partition): (T, i32)) -> Self {
        Self::new(topic, partition)
    }
}

impl From<&TopicPartition> for TopicPartition {
    fn from(partition: &TopicPartition) -> Self {
        partition.clone()
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}

impl fmt::Debug for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Nests per-partition items under their topics, as requests carry them.
///
/// The order is kept, because a broker fills a fetch in that order. A topic whose partitions are
/// not next to each other appears more than once.
pub(crate) fn by_topic<'a, T>(
    items: impl IntoIterator<Item = (&'a TopicPartition, T)>,
) -> Vec<(&'a Topic, Vec<T>)> {
    let mut topics: Vec<(&Topic, Vec<T>)> = Vec::new();
    for (partition, item) in items {
        match topics.last_mut() {
            Some((topic, items)) if **topic == partition.topic => items.push(item),
            _ => topics.push((&partition.topic, vec![item])),
        }
    }
    topics
}
