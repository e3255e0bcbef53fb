//! Who owns a partition, when a member that missed a generation claims it too.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use crate::TopicPartition;

/// The newest claim to a partition.
pub(super) struct Owner {
    generation: Option<i32>,
    /// The index of the member that made it, or `None` if several did.
    pub(super) member: Option<usize>,
}

impl Owner {
    pub(super) fn is(&self, member: usize) -> bool {
        self.member == Some(member)
    }
}

/// Takes each member's partitions with the generation in which it got them.
pub(super) fn owners<'a>(
    claims: impl Iterator<Item = (&'a BTreeSet<TopicPartition>, Option<i32>)>,
) -> BTreeMap<&'a TopicPartition, Owner> {
    let mut owners = BTreeMap::new();
    for (member, (partitions, generation)) in claims.enumerate() {
        let claim = || Owner {
            generation,
            member: Some(member),
        };
        let contest = |owner: &mut Owner| match generation.cmp(&owner.generation) {
            Ordering::Greater => *owner = claim(),
            Ordering::Equal => owner.member = None,
            Ordering::Less => {}
        };
        for partition in partitions {
            owners
                .entry(partition)
                .and_modify(contest)
                .or_insert_with(claim);
        }
    }
    owners
}
