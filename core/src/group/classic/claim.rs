//! What a member tells the leader when it joins.

use std::collections::BTreeSet;

use bytes::Bytes;

use crate::group::assignor::{Assignor, Subscription};
use crate::{Topic, TopicPartition};

#[derive(Clone, Debug, Default)]
pub(super) struct Claim {
    /// The topics of the last JoinGroup. Wanting others takes another.
    pub(super) topics: BTreeSet<Topic>,
    /// The partitions that the last JoinGroup said we own.
    pub(super) owned: BTreeSet<TopicPartition>,
    /// The last assignment outlives its revocation, for sticky assignors.
    pub(super) last: Option<LastAssignment>,
}

#[derive(Clone, Debug)]
pub(super) struct LastAssignment {
    pub(super) generation: i32,
    pub(super) partitions: BTreeSet<TopicPartition>,
    pub(super) user_data: Option<Bytes>,
}

impl Claim {
    pub(super) fn subscription(&self, assignor: &dyn Assignor, rack: Option<&str>) -> Subscription {
        let user_data = match &self.last {
            Some(last) => {
                let data = last.user_data.as_ref();
                assignor.subscription_data(&last.partitions, last.generation, data)
            }
            None => assignor.subscription_data(&BTreeSet::new(), -1, None),
        };
        Subscription {
            topics: self.topics.clone(),
            user_data,
            owned: self.owned.clone(),
            generation: self.last.as_ref().map(|last| last.generation),
            rack: rack.map(str::to_owned),
        }
    }
}
