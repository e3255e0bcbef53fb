//! Members in a fixed order, and who subscribes to what.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::{Assignment, Member};
use crate::{Topic, TopicPartition};

/// Numbers the members by rank, so that results do not depend on the order in which they joined.
pub(super) struct Roster<'a> {
    /// Each rank's index in the caller's list.
    indices: Vec<usize>,
    pub(super) members: Vec<&'a Member>,
    /// The topics that exist and have a subscriber, by name.
    pub(super) topics: Vec<Wanted<'a>>,
}

pub(super) struct Wanted<'a> {
    pub(super) topic: &'a Topic,
    pub(super) partitions: usize,
    /// Their ranks, ascending.
    pub(super) subscribers: Vec<usize>,
}

impl Wanted<'_> {
    pub(super) fn partition(&self, number: usize) -> TopicPartition {
        TopicPartition::new(self.topic, number as i32)
    }
}

impl<'a> Roster<'a> {
    pub(super) fn new(members: &'a [Member], topics: &'a BTreeMap<Topic, i32>) -> Self {
        let mut indices = Vec::from_iter(0..members.len());
        indices.sort_by_cached_key(|&index| rank(&members[index]));
        let members = Vec::from_iter(indices.iter().map(|&index| &members[index]));

        let mut topics = Vec::from_iter(topics.iter().map(|(topic, &count)| Wanted {
            topic,
            partitions: count.max(0) as usize,
            subscribers: Vec::new(),
        }));
        for (rank, member) in members.iter().enumerate() {
            let mut from = 0;
            for topic in &member.subscription.topics {
                match gallop(&topics[from..], topic) {
                    Ok(found) => {
                        topics[from + found].subscribers.push(rank);
                        from += found + 1;
                    }
                    Err(passed) => from += passed,
                }
            }
        }
        topics.retain(|wanted| !wanted.subscribers.is_empty());
        Self {
            indices,
            members,
            topics,
        }
    }

    /// Turns partitions, each with its member's rank, into assignments in the caller's order.
    pub(super) fn assignments(
        &self,
        placed: impl IntoIterator<Item = (usize, TopicPartition)>,
    ) -> Vec<Assignment> {
        let mut assignments = vec![Assignment::default(); self.members.len()];
        for (rank, partition) in placed {
            assignments[self.indices[rank]].partitions.insert(partition);
        }
        assignments
    }
}

/// Static members come first, by instance id, since their member ids change when they restart.
/// Java compares strings by UTF-16 unit.
fn rank(member: &Member) -> (bool, Vec<u16>) {
    let name = member.instance_id.as_ref().unwrap_or(&member.id);
    (member.instance_id.is_none(), name.encode_utf16().collect())
}

/// A binary search that is quickest near the front, where a sorted subscription's next topic is.
fn gallop(topics: &[Wanted<'_>], topic: &Topic) -> Result<usize, usize> {
    let (mut start, mut probe) = (0, 0);
    while let Some(wanted) = topics.get(probe) {
        match wanted.topic.cmp(topic) {
            Ordering::Less => (start, probe) = (probe + 1, 2 * probe + 1),
            Ordering::Equal => return Ok(probe),
            Ordering::Greater => break,
        }
    }
    topics[start..probe.min(topics.len())]
        .binary_search_by(|wanted| wanted.topic.cmp(topic))
        .map(|found| start + found)
        .map_err(|passed| start + passed)
}
