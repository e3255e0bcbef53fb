//! Groups as their coordinator sees them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// One partition of one topic.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct TopicPartition {
    /// The topic's name.
    pub topic: String,
    /// The partition's index.
    pub partition: i32,
}

/// A committed offset.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Commit {
    /// The topic's name.
    pub topic: String,
    /// The partition's index.
    pub partition: i32,
    /// The next offset to read.
    pub offset: i64,
    /// The text stored with it.
    #[serde(default)]
    pub metadata: String,
    /// The leader epoch of the last record read.
    pub leader_epoch: Option<i32>,
}

impl Commit {
    /// A commit without metadata or leader epoch.
    pub fn new(topic: &str, partition: i32, offset: i64) -> Self {
        Self {
            topic: topic.to_owned(),
            partition,
            offset,
            metadata: String::new(),
            leader_epoch: None,
        }
    }
}

/// How members agree on an assignment.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum GroupProtocol {
    /// JoinGroup and SyncGroup, with a member as the leader.
    Classic,
    /// KIP-848, which needs Kafka 4.
    Consumer,
}

/// A consumer group.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct Group {
    /// Kafka's name for its state, such as `Stable`, `Empty` or `PreparingRebalance`.
    pub state: String,
    /// The group's type.
    pub protocol: GroupProtocol,
    /// The assignor in use, such as `range`.
    pub assignor: String,
    /// The id of the coordinating broker.
    pub coordinator: i32,
    /// Its members, in no particular order.
    pub members: Vec<GroupMember>,
}

impl Group {
    /// Whether the group has settled with this many members.
    pub fn is_stable_with(&self, members: usize) -> bool {
        self.state == "Stable" && self.members.len() == members
    }
}

/// A member of a [`Group`].
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct GroupMember {
    /// Its id in the group.
    pub member_id: String,
    /// Its `client.id`.
    pub client_id: String,
    /// Its `group.instance.id`.
    pub instance_id: Option<String>,
    /// The partitions that it owns.
    pub assignment: BTreeSet<TopicPartition>,
}
