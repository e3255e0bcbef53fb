//! Every call on an admin client.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use super::engine::Engine;
use super::pending::Pending;
use super::shared::Shared;
use crate::admin::{
    Admin, Call, Change, ChangeTopics, DescribeGroups, DescribeTopics, ListGroups, ReadOffsets,
    SetOffsets,
};
use crate::{
    AdminConfig, Checkpoint, Error, GroupDescription, GroupListing, NewTopic, Result, Results,
    Topic, TopicDescription, TopicPartition,
};

/// Manages topics and groups from any thread. Every adapter's `Admin` derefs to it.
///
/// Calls run side by side, and retry for up to `default.api.timeout.ms`. Most give [`Results`], with
/// an outcome for each item. Such a call fails as a whole only when no item has an outcome of its
/// own, as when no broker can be reached.
///
/// Each call has started when it returns its [`Pending`]. That is safe to drop, and the call then
/// goes on.
#[derive(Clone)]
pub struct AdminHandle(Arc<Shared<Admin>>);

/// # Topics
///
/// A change ends once every broker that can be reached shows it, and the leaders of new partitions
/// answer. A lost reply is retried, and does not turn a success into a refusal.
impl AdminHandle {
    /// Creates topics, which can be used as soon as this ends. One whose name is taken gives
    /// [`Error::TopicExists`], unless it is wanted only [if missing](NewTopic::if_missing). Naming a
    /// topic twice fails the call.
    pub fn create_topics(
        &self,
        topics: impl IntoIterator<Item = NewTopic>,
    ) -> Pending<Results<Topic>> {
        let topics = topics.into_iter().map(|it| (it.name.clone(), it));
        self.change(distinct(topics).map(Change::Create))
    }

    /// Deletes topics, with their records and the offsets that groups have committed for them. One
    /// that does not exist gives [`Error::UnknownTopic`].
    pub fn delete_topics(
        &self,
        topics: impl IntoIterator<Item = impl Into<Topic>>,
    ) -> Pending<Results<Topic>> {
        self.change(Ok(Change::Delete(names(topics))))
    }

    /// Adds partitions until each topic has the given total, which must be more than it has now.
    /// Keys map to other partitions afterwards. Naming a topic twice fails the call.
    #[doc(alias = "create_partitions", alias = "add_partitions")]
    pub fn grow_topics(
        &self,
        totals: impl IntoIterator<Item = (impl Into<Topic>, i32)>,
    ) -> Pending<Results<Topic>> {
        let totals = totals.into_iter().map(|(it, total)| (it.into(), total));
        self.change(distinct(totals).map(Change::Grow))
    }

    /// Every topic that this client may see, Kafka's own included.
    pub fn list_topics(&self) -> Pending<Results<Topic, TopicDescription>> {
        self.start(DescribeTopics::all())
    }

    /// The partitions of topics, with their leaders and replicas. A topic that does not exist gives
    /// [`Error::UnknownTopic`], and is never created.
    pub fn describe_topics(
        &self,
        topics: impl IntoIterator<Item = impl Into<Topic>>,
    ) -> Pending<Results<Topic, TopicDescription>> {
        self.start(DescribeTopics::named(names(topics)))
    }
}

/// # Groups
impl AdminHandle {
    /// Every group that this client may see, by id. It fails unless every broker answers, because
    /// each knows only its own groups. For a moment after a group has changed its coordinator,
    /// Kafka may leave it out.
    pub fn list_groups(&self) -> Pending<BTreeMap<String, GroupListing>> {
        self.start(ListGroups::default())
    }

    /// The state and members of groups, under either protocol. A group that does not exist gives
    /// [`Error::UnknownGroup`].
    pub fn describe_groups(
        &self,
        groups: impl IntoIterator<Item = impl Into<String>>,
    ) -> Pending<Results<String, GroupDescription>> {
        self.start(DescribeGroups::new(groups.into_iter().map(Into::into)))
    }

    /// All that a group has committed, which is nothing if it does not exist.
    pub fn group_offsets(
        &self,
        group: impl Into<String>,
    ) -> Pending<Results<TopicPartition, Checkpoint>> {
        self.start(ReadOffsets::new(group.into()))
    }

    /// Commits positions or [checkpoints](Checkpoint) for a group, which is created if need be. The
    /// coordinator refuses while the group has members.
    #[doc(alias = "alter_consumer_group_offsets")]
    pub fn set_group_offsets(
        &self,
        group: impl Into<String>,
        offsets: impl IntoIterator<Item = (impl Into<TopicPartition>, impl Into<Checkpoint>)>,
    ) -> Pending<Results<TopicPartition>> {
        let offsets = offsets.into_iter().map(|(at, to)| (at.into(), to.into()));
        self.start(SetOffsets::new(group.into(), offsets.collect()))
    }

    fn change(&self, change: Result<Change>) -> Pending<Results<Topic>> {
        Pending::start(&self.0, |admin, op| {
            let call = ChangeTopics::new(change?, admin.controller_timeout());
            admin.start(op, Box::new(call))
        })
    }

    fn start<T: 'static>(&self, call: impl Call + 'static) -> Pending<T> {
        Pending::start(&self.0, |admin, op| admin.start(op, Box::new(call)))
    }
}

impl fmt::Debug for AdminHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AdminHandle").finish_non_exhaustive()
    }
}

/// An admin client without a driver: what an adapter's `Admin` wraps. It derefs to the handle.
///
/// Dropping it starts a close, which the driver finishes in the background.
#[derive(Debug)]
pub struct AdminClient(AdminHandle);

impl AdminClient {
    /// Creates an admin client, and the engine that a driver must run for it. Fill `seed` from the
    /// system's randomness.
    pub fn new(config: AdminConfig, seed: [u8; 32]) -> (Self, Engine) {
        let shared = Shared::new(Admin::new(config, seed));
        let engine = Engine::new(shared.clone());
        (Self(AdminHandle(shared)), engine)
    }

    /// Gives the calls under way ten seconds to end, and closes the connections.
    ///
    /// It fails if they take longer, or with the first detached call that failed as a whole.
    pub fn close(&mut self) -> Pending<()> {
        Pending::start_closing(&self.0.0, std::time::Duration::MAX, Admin::close)
    }
}

impl Deref for AdminClient {
    type Target = AdminHandle;

    fn deref(&self) -> &AdminHandle {
        &self.0
    }
}

impl Drop for AdminClient {
    fn drop(&mut self) {
        self.close().detach();
    }
}

fn names(topics: impl IntoIterator<Item = impl Into<Topic>>) -> BTreeSet<Topic> {
    topics.into_iter().map(Into::into).collect()
}

fn distinct<T>(items: impl Iterator<Item = (Topic, T)>) -> Result<BTreeMap<Topic, T>> {
    let mut map = BTreeMap::new();
    for (topic, item) in items {
        if map.insert(topic.clone(), item).is_some() {
            return Err(Error::Misuse(format!("topic {topic:?} is named twice")));
        }
    }
    Ok(map)
}
