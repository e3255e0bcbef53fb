//! The group coordinator: membership under either protocol, and committed offsets.

mod assignor;
mod classic;
mod consumer;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use kafka_protocol::ResponseError;
use klamm_core::TopicPartition;

pub(super) use classic::{ClassicGroup, Identity, refuse_join, refuse_sync};
pub(super) use consumer::{ConsumerGroup, Standing};

use super::connection::{Call, Connections};
use super::topic::Topics;
use super::{Answer, ClusterConfig};

/// One offset that the coordinator accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Commit {
    /// The partition.
    pub partition: TopicPartition,
    /// The offset to read next.
    pub offset: i64,
    /// The leader epoch that came with it, or -1.
    pub leader_epoch: i32,
    /// The metadata that came with it.
    pub metadata: String,
    /// The `client.id` of its sender.
    pub client_id: String,
    /// The `client.id` of the member that the partition was assigned to at that moment.
    pub owner: Option<String>,
    /// When it arrived, on the cluster's clock.
    pub at: Duration,
}

/// A group as its coordinator sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Whether its members have settled.
    pub state: GroupState,
    /// The generation of a classic group, or the epoch of a consumer group.
    pub generation: i32,
    /// The assignor in use, or empty if there is none.
    pub assignor: String,
    /// The members, by id.
    pub members: Vec<MemberInfo>,
}

/// Whether a group's members have settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupState {
    /// There are no members.
    Empty,
    /// Some member does not have its final assignment yet.
    Rebalancing,
    /// Every member has its assignment.
    Stable,
}

/// A member as its coordinator sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemberInfo {
    /// Its member id.
    pub member_id: String,
    /// Its `group.instance.id`.
    pub instance_id: Option<String>,
    /// Its `client.id`.
    pub client_id: String,
    /// The partitions that it was last given, in order.
    pub partitions: Vec<TopicPartition>,
}

/// The parts of the cluster that a group uses.
pub(super) struct Context<'a> {
    pub(super) now: Duration,
    pub(super) config: &'a ClusterConfig,
    pub(super) topics: &'a Topics,
    pub(super) rng: &'a mut Rng,
    pub(super) connections: &'a mut Connections,
}

pub(super) enum Membership {
    Classic(Box<ClassicGroup>),
    Consumer(ConsumerGroup),
}

pub(super) struct Group {
    pub(super) membership: Membership,
    pub(super) offsets: BTreeMap<TopicPartition, Commit>,
    pub(super) history: Vec<Commit>,
    /// Partitions whose offset an open transaction is committing.
    pub(super) unstable: BTreeSet<TopicPartition>,
}

impl Group {
    /// The group under the classic protocol, to which it switches if it is empty.
    ///
    /// Protocols do not mix, as under `group.consumer.migration.policy=disabled`.
    pub(super) fn adopt_classic(&mut self) -> Answer<&mut ClassicGroup> {
        if matches!(&self.membership, Membership::Consumer(group) if group.is_empty()) {
            self.membership = Membership::Classic(Box::default());
        }
        match &mut self.membership {
            Membership::Classic(group) => Ok(group),
            Membership::Consumer(_) => Err(ResponseError::InconsistentGroupProtocol),
        }
    }

    /// The group under the consumer protocol, to which a joining member switches an empty one.
    pub(super) fn consumer(&mut self, joining: bool) -> Answer<&mut ConsumerGroup> {
        if joining && matches!(&self.membership, Membership::Classic(group) if group.is_empty()) {
            self.membership = Membership::Consumer(ConsumerGroup::default());
        }
        match &mut self.membership {
            Membership::Classic(_) => Err(ResponseError::GroupIdNotFound),
            Membership::Consumer(group) => Ok(group),
        }
    }

    pub(super) fn describe(&self, topics: &Topics) -> GroupInfo {
        match &self.membership {
            Membership::Classic(group) => group.describe(),
            Membership::Consumer(group) => group.describe(topics),
        }
    }

    /// Kafka's name for its state.
    pub(super) fn state_name(&self, topics: &Topics) -> &'static str {
        match (self.describe(topics).state, &self.membership) {
            (GroupState::Empty, _) => "Empty",
            (GroupState::Stable, _) => "Stable",
            (_, Membership::Consumer(_)) => "Reconciling",
            (_, Membership::Classic(group)) if group.is_completing() => "CompletingRebalance",
            (_, Membership::Classic(_)) => "PreparingRebalance",
        }
    }
}

pub(super) struct Coordinator {
    broker: Option<i32>,
    loaded_at: Duration,
    groups: BTreeMap<String, Group>,
}

impl Coordinator {
    pub(super) fn new(broker: i32) -> Self {
        Self {
            broker: Some(broker),
            loaded_at: Duration::ZERO,
            groups: BTreeMap::new(),
        }
    }

    pub(super) fn broker(&self) -> Option<i32> {
        self.broker
    }

    /// Checks that a request came to the coordinator, and that it is ready.
    pub(super) fn admit(&self, call: &Call, now: Duration) -> Answer {
        call.injected()?;
        if self.broker != Some(call.broker) {
            return Err(ResponseError::NotCoordinator);
        }
        let loaded = now >= self.loaded_at;
        loaded.ok_or(ResponseError::CoordinatorLoadInProgress)
    }

    pub(super) fn group(&self, id: &str) -> Option<&Group> {
        self.groups.get(id)
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = (&String, &Group)> {
        self.groups.iter()
    }

    pub(super) fn group_or_new(&mut self, id: &str) -> &mut Group {
        self.groups.entry(id.to_owned()).or_insert_with(|| Group {
            membership: Membership::Classic(Box::default()),
            offsets: BTreeMap::new(),
            history: Vec::new(),
            unstable: BTreeSet::new(),
        })
    }

    /// The group that a classic request other than a join is meant for.
    pub(super) fn classic(
        &mut self,
        call: &Call,
        id: &str,
        now: Duration,
    ) -> Answer<&mut ClassicGroup> {
        if id.is_empty() {
            return Err(ResponseError::InvalidGroupId);
        }
        self.admit(call, now)?;
        match self.groups.get_mut(id).map(|group| &mut group.membership) {
            Some(Membership::Classic(group)) => Ok(group),
            _ => Err(ResponseError::UnknownMemberId),
        }
    }

    pub(super) fn forget_topic(&mut self, topic: &str) {
        for group in self.groups.values_mut() {
            group
                .offsets
                .retain(|partition, _| partition.topic != topic);
        }
    }

    pub(super) fn move_to(&mut self, broker: Option<i32>, context: &mut Context<'_>) {
        self.broker = broker;
        self.loaded_at = context.now + context.config.coordinator_load_time;
        for group in self.groups.values_mut() {
            match &mut group.membership {
                Membership::Classic(group) => group.reload(self.loaded_at, context),
                Membership::Consumer(group) => group.reload(self.loaded_at, context),
            }
        }
    }

    pub(super) fn expire(&mut self, context: &mut Context<'_>) {
        if self.broker.is_none() {
            return;
        }
        for group in self.groups.values_mut() {
            match &mut group.membership {
                Membership::Classic(group) => group.expire(context),
                Membership::Consumer(group) => group.expire(context.now),
            }
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.broker?;
        let deadlines = self
            .groups
            .values()
            .filter_map(|group| match &group.membership {
                Membership::Classic(group) => group.next_deadline(),
                Membership::Consumer(group) => group.next_deadline(),
            });
        deadlines.min()
    }
}
