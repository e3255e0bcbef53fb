//! Groups written as text, and playing a rebalance.

use std::collections::{BTreeMap, BTreeSet};

use klamm_core::group::assignor::{Assignment, Assignor, Member, Subscription, assign};
use klamm_core::{Topic, TopicPartition};

pub(crate) type Topics = BTreeMap<Topic, i32>;

pub(crate) fn topics(counts: &[(&str, i32)]) -> Topics {
    let counts = counts.iter();
    counts.map(|&(name, count)| (name.into(), count)).collect()
}

/// Reads `"a0 b1"` as partition 0 of topic `a` and partition 1 of topic `b`.
pub(crate) fn partitions(text: &str) -> BTreeSet<TopicPartition> {
    let partition = |word: &str| TopicPartition::new(&word[..1], word[1..].parse().unwrap());
    text.split_whitespace().map(partition).collect()
}

pub(crate) fn member(id: &str, topics: &str) -> Member {
    Member {
        id: id.to_owned(),
        instance_id: None,
        subscription: Subscription {
            topics: topics.split_whitespace().map(Topic::from).collect(),
            ..Subscription::default()
        },
    }
}

/// Makes the member's subscription what it would be after it was given `held`.
pub(crate) fn remember(
    assignor: &dyn Assignor,
    member: &mut Member,
    held: &BTreeSet<TopicPartition>,
    generation: i32,
) {
    let subscription = &mut member.subscription;
    subscription.user_data = assignor.subscription_data(held, generation, None);
    if assignor.is_cooperative() {
        subscription.owned = held.clone();
        subscription.generation = Some(generation);
    }
}

/// Plays one round, after which the members remember what they got.
pub(crate) fn rebalance(
    assignor: &dyn Assignor,
    members: &mut [Member],
    topics: &Topics,
    generation: i32,
) -> Vec<Assignment> {
    let assignments = assign(assignor, members, topics).unwrap();
    for (member, assignment) in members.iter_mut().zip(&assignments) {
        remember(assignor, member, &assignment.partitions, generation);
    }
    assignments
}
