//! Generated groups: validity, balance and stickiness.

use std::collections::BTreeSet;

use klamm_core::TopicPartition;
use klamm_core::group::assignor::{
    Assignment, Assignor, CooperativeSticky, Member, Range, RoundRobin, Sticky, assign,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, subsequence};
use proptest::test_runner::RngSeed;

use crate::support::*;

const NAMES: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];

/// A group in which partitions have earlier owners, who may no longer subscribe to them.
#[derive(Clone, Debug)]
struct Group {
    topics: Topics,
    subscriptions: Vec<Vec<&'static str>>,
    held: Vec<BTreeSet<TopicPartition>>,
}

fn group(topics: usize, partitions: i32, members: usize) -> impl Strategy<Value = Group> {
    // The last name is of a topic that does not exist.
    let names = &NAMES[..=topics];
    let subscriptions = prop_oneof![
        4 => vec(subsequence(names, 0..=topics), 1..=members),
        4 => vec(subsequence(names, 1..=2), 1..=members),
        1 => vec(Just(names.to_vec()), 1..=members),
    ];
    let owners = vec(any::<Index>(), topics * partitions as usize);
    (vec(0..=partitions, topics), subscriptions, owners).prop_map(
        |(counts, subscriptions, owners)| {
            let topics = Topics::from_iter(NAMES.map(Into::into).into_iter().zip(counts));
            let mut held = vec![BTreeSet::new(); subscriptions.len() + 1];
            for (partition, owner) in all(&topics).zip(owners) {
                owner.get_mut(&mut held).insert(partition);
            }
            held.pop();
            Group {
                topics,
                subscriptions,
                held,
            }
        },
    )
}

fn all(topics: &Topics) -> impl Iterator<Item = TopicPartition> {
    topics
        .iter()
        .flat_map(|(topic, &count)| (0..count).map(move |n| TopicPartition::new(topic, n)))
}

impl Group {
    fn members(&self, assignor: &dyn Assignor) -> Vec<Member> {
        let members = self.subscriptions.iter().zip(&self.held).enumerate();
        members
            .map(|(index, (topics, held))| {
                let mut member = member(&format!("m{index}"), &topics.join(" "));
                remember(assignor, &mut member, held, 1);
                member
            })
            .collect()
    }

    fn subscribers(&self, partition: &TopicPartition) -> Vec<usize> {
        let wants = |&member: &usize| self.subscriptions[member].contains(&&*partition.topic);
        (0..self.subscriptions.len()).filter(wants).collect()
    }

    fn wanted(&self) -> Vec<TopicPartition> {
        let partitions = all(&self.topics);
        partitions
            .filter(|each| !self.subscribers(each).is_empty())
            .collect()
    }

    #[track_caller]
    fn assert_complete(&self, assignments: &[Assignment]) {
        let mut placed = Vec::new();
        for (member, assignment) in assignments.iter().enumerate() {
            for partition in &assignment.partitions {
                assert!(self.subscribers(partition).contains(&member));
                placed.push(partition.clone());
            }
        }
        placed.sort();
        assert_eq!(placed, self.wanted());
    }

    /// Unevenness, and then the number of partitions that are new to their members.
    fn cost(&self, assignments: &[Assignment]) -> (usize, usize) {
        let sets = || assignments.iter().map(|each| &each.partitions);
        let new = sets().zip(&self.held).map(|(now, held)| (now - held).len());
        (sets().map(|set| set.len().pow(2)).sum(), new.sum())
    }

    /// The lowest cost of all ways to add `partitions` to `so_far`.
    fn best(&self, partitions: &[TopicPartition], so_far: &mut [Assignment]) -> (usize, usize) {
        let Some((partition, rest)) = partitions.split_first() else {
            return self.cost(so_far);
        };
        let costs = self.subscribers(partition).into_iter().map(|member| {
            so_far[member].partitions.insert(partition.clone());
            let cost = self.best(rest, so_far);
            so_far[member].partitions.remove(partition);
            cost
        });
        costs.min().unwrap()
    }

    /// The members that `giver` can relieve itself on, directly or through others.
    fn takers(&self, giver: usize, assignments: &[Assignment]) -> BTreeSet<usize> {
        let (mut reached, mut pending) = (BTreeSet::new(), vec![giver]);
        while let Some(member) = pending.pop() {
            let partitions = assignments[member].partitions.iter();
            let takers = partitions.flat_map(|partition| self.subscribers(partition));
            pending.extend(takers.filter(|&taker| reached.insert(taker)));
        }
        reached
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn each_wanted_partition_goes_to_one_subscriber_in_any_order_of_members(
        group in group(6, 8, 8),
    ) {
        for assignor in [&Range as &dyn Assignor, &RoundRobin, &Sticky] {
            let mut members = group.members(assignor);
            let assignments = assign(assignor, &members, &group.topics).unwrap();
            group.assert_complete(&assignments);

            members.reverse();
            let reversed = assign(assignor, &members, &group.topics).unwrap();
            prop_assert!(reversed.into_iter().rev().eq(assignments));
        }
    }

    #[test]
    fn no_assignment_is_more_even_or_as_even_and_stickier(group in group(4, 2, 4)) {
        let assignments = assign(&Sticky, &group.members(&Sticky), &group.topics).unwrap();
        let mut empty = vec![Assignment::default(); assignments.len()];
        prop_assert_eq!(group.cost(&assignments), group.best(&group.wanted(), &mut empty));
    }

    #[test]
    fn no_chain_of_handovers_could_even_out_two_members(group in group(7, 12, 10)) {
        let assignments = assign(&Sticky, &group.members(&Sticky), &group.topics).unwrap();
        let load = |member: usize| assignments[member].partitions.len();
        for giver in 0..assignments.len() {
            for taker in group.takers(giver, &assignments) {
                prop_assert!(load(giver) <= load(taker) + 1);
            }
        }
    }

    #[test]
    fn a_cooperative_rebalance_never_has_two_owners_and_ends_in_two_rounds(
        group in group(7, 12, 10),
    ) {
        let mut members = group.members(&CooperativeSticky);
        let [first, second, third] = [2, 3, 4].map(|generation| {
            rebalance(&CooperativeSticky, &mut members, &group.topics, generation)
        });

        let owned = BTreeSet::from_iter(group.held.iter().flatten());
        for ((held, first), second) in group.held.iter().zip(&first).zip(&second) {
            prop_assert!(first.partitions.difference(held).all(|new| !owned.contains(new)));
            prop_assert!(first.partitions.is_subset(&second.partitions));
        }
        group.assert_complete(&second);
        prop_assert_eq!(&second, &third);

        let eager = assign(&Sticky, &group.members(&Sticky), &group.topics).unwrap();
        prop_assert_eq!(group.cost(&second).0, group.cost(&eager).0);
    }
}
