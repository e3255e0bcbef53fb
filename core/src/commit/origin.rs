//! Tying a commit to the topic that was read, where the protocol cannot.
//!
//! Before version 10 a commit only names its topic. If that has been recreated without our hearing
//! of it, the offset lands on the new one, and the next owner would skip that many records. So the
//! commit's metadata says which topic it counts in, and whoever reads it back compares.

use std::fmt;

use uuid::Uuid;

use crate::TopicId;

const PREFIX: &str = "klamm-topic:";

/// One topic of one cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    /// A checksum, since a cluster's id may be any text and metadata has a limit.
    cluster: u32,
    topic: TopicId,
}

impl Origin {
    pub(crate) fn new(cluster: &str, topic: TopicId) -> Self {
        let cluster = crc_fast::crc32_iscsi(cluster.as_bytes());
        Self { cluster, topic }
    }

    /// The origin that a commit's metadata names, unless that is the application's own text.
    pub(crate) fn parse(metadata: &str) -> Option<Self> {
        let (cluster, topic) = metadata.strip_prefix(PREFIX)?.split_once(':')?;
        Some(Self {
            cluster: u32::from_str_radix(cluster, 16).ok()?,
            topic: TopicId::from_wire(Uuid::try_parse(topic).ok()?)?,
        })
    }

    /// A mirror copies commits, metadata and all, to a cluster whose topics have other ids. There
    /// they are meant to hold.
    pub(crate) fn is_replaced_by(self, current: Self) -> bool {
        self.cluster == current.cluster && self.topic != current.topic
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let topic = TopicId::to_wire(Some(self.topic)).simple();
        write!(f, "{PREFIX}{:08x}:{topic}", self.cluster)
    }
}
