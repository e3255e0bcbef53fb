//! Sharing partitions between members.
//!
//! In the classic protocol each member sends a [`Subscription`], and the group's leader answers
//! each with an [`Assignment`]. The leader may be any client, so the built-in assignors use the
//! Java client's names and data formats.

mod balance;
mod claims;
mod eager;
mod protocol;
mod roster;
mod sticky;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use bytes::Bytes;

use crate::{Topic, TopicPartition};

pub use eager::{Range, RoundRobin};
pub use protocol::{Assignment, MalformedData, Subscription};
pub use sticky::{CooperativeSticky, Sticky};

/// A way to share partitions between a group's members.
pub trait Assignor: Debug + Send + Sync + 'static {
    /// The protocol name. A group uses an assignor whose name every member offers.
    fn name(&self) -> &str;

    /// Whether members keep their partitions during a rebalance, and give up only those that move.
    ///
    /// The assignor still returns the final result: [`assign`] holds back what has to move.
    fn is_cooperative(&self) -> bool {
        false
    }

    /// The user data to send with this member's subscription.
    ///
    /// `held` is its last assignment, even if that has since been revoked, and `generation` is that
    /// assignment's, or -1. `assignment_data` is the user data that came with it.
    fn subscription_data(
        &self,
        held: &BTreeSet<TopicPartition>,
        generation: i32,
        assignment_data: Option<&Bytes>,
    ) -> Option<Bytes> {
        let _ = (held, generation, assignment_data);
        None
    }

    /// Returns one assignment for each member, in the order of `members`.
    ///
    /// `topics` has the partition counts of the topics that exist.
    fn assign(&self, members: &[Member], topics: &BTreeMap<Topic, i32>) -> Vec<Assignment>;
}

/// A member of the group, as its leader sees it.
#[derive(Clone, Debug)]
pub struct Member {
    /// The id that the coordinator gave it.
    pub id: String,
    /// Its `group.instance.id`, if it is a static member.
    pub instance_id: Option<String>,
    /// What it asks for.
    pub subscription: Subscription,
}

/// An assignor returned a result that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidAssignment {
    /// There is not one assignment for each member.
    #[error("assignor {assignor:?} returned {assignments} assignments for {members} members")]
    Count {
        /// The assignor's name.
        assignor: String,
        /// How many assignments it returned.
        assignments: usize,
        /// How many members there are.
        members: usize,
    },
    /// A partition has two owners.
    #[error("assignor {assignor:?} gave {partition} to more than one member")]
    Duplicate {
        /// The assignor's name.
        assignor: String,
        /// The partition.
        partition: TopicPartition,
    },
    /// A partition does not exist.
    #[error("assignor {assignor:?} assigned {partition}, which does not exist")]
    Unknown {
        /// The assignor's name.
        assignor: String,
        /// The partition.
        partition: TopicPartition,
    },
}

/// Does a leader's work: runs the assignor and checks its result.
///
/// With a cooperative assignor, a partition that another member still owns goes to nobody for now.
/// Its owner revokes it and rejoins, and the next round grants it. Of several members that claim
/// a partition the one with the highest generation owns it, and on a tie all must give it up.
///
/// # Errors
///
/// When the assignor's result cannot be used.
pub fn assign(
    assignor: &dyn Assignor,
    members: &[Member],
    topics: &BTreeMap<Topic, i32>,
) -> Result<Vec<Assignment>, InvalidAssignment> {
    let mut assignments = assignor.assign(members, topics);
    check(assignor.name(), members, topics, &assignments)?;
    if assignor.is_cooperative() {
        let owners = claims::owners(members.iter().map(|member| {
            let subscription = &member.subscription;
            let generation = match assignor.name() {
                sticky::COOPERATIVE_NAME => sticky::cooperative_generation(subscription),
                _ => subscription.generation,
            };
            (&subscription.owned, generation)
        }));
        for (member, assignment) in assignments.iter_mut().enumerate() {
            let is_free = |partition: &_| owners.get(partition).is_none_or(|o| o.is(member));
            assignment.partitions.retain(is_free);
        }
    }
    Ok(assignments)
}

fn check(
    name: &str,
    members: &[Member],
    topics: &BTreeMap<Topic, i32>,
    assignments: &[Assignment],
) -> Result<(), InvalidAssignment> {
    if assignments.len() != members.len() {
        return Err(InvalidAssignment::Count {
            assignor: name.to_owned(),
            assignments: assignments.len(),
            members: members.len(),
        });
    }
    let mut seen = BTreeSet::new();
    for partition in assignments.iter().flat_map(|each| &each.partitions) {
        let count = topics.get(&partition.topic).copied().unwrap_or(0);
        if !(0..count).contains(&partition.partition) {
            return Err(InvalidAssignment::Unknown {
                assignor: name.to_owned(),
                partition: partition.clone(),
            });
        }
        if !seen.insert(partition) {
            return Err(InvalidAssignment::Duplicate {
                assignor: name.to_owned(),
                partition: partition.clone(),
            });
        }
    }
    Ok(())
}
