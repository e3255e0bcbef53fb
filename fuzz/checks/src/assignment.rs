use std::collections::{BTreeMap, BTreeSet};

use arbitrary::{Result, Unstructured};
use bytes::Bytes;
use klamm_core::group::assignor::{
    Assignment, Assignor, CooperativeSticky, Member, Range, RoundRobin, Sticky, Subscription,
    assign,
};
use klamm_core::{Topic, TopicPartition};

use crate::edit::Edit;

/// The last is never created.
const TOPICS: [&str; 4] = ["a", "b", "c", "missing"];

/// What other members send is read or refused, and never leads to a wrong assignment.
pub fn assignment(data: &[u8]) -> Result<()> {
    let bytes = Bytes::copy_from_slice(data);
    if let Ok(assignment) = Assignment::decode(bytes.clone()) {
        assert_eq!(Assignment::decode(assignment.encode()), Ok(assignment));
    }
    if let Ok(subscription) = Subscription::decode(bytes) {
        assert_eq!(
            Subscription::decode(subscription.encode()),
            Ok(subscription)
        );
    }

    let mut input = Unstructured::new(data);
    let assignors: [&dyn Assignor; 4] = [&Range, &RoundRobin, &Sticky, &CooperativeSticky];
    let assignor = *input.choose(&assignors)?;
    let mut topics = BTreeMap::new();
    for name in &TOPICS[..3] {
        topics.insert(Topic::from(*name), input.int_in_range(0..=9)?);
    }
    let mut members = Vec::new();
    for index in 0..input.int_in_range(1..=6)? {
        let instance_id = input.arbitrary::<Option<u8>>()?.map(|id| id.to_string());
        if let Ok(subscription) = Subscription::decode(subscription(&mut input, assignor)?) {
            members.push(Member {
                id: format!("member-{index}"),
                instance_id,
                subscription,
            });
        }
    }

    // A cooperative assignor grants what has to move only in the round after its owner let go.
    let mut assignments = assign(assignor, &members, &topics).unwrap();
    if assignor.is_cooperative() {
        for (member, assignment) in members.iter_mut().zip(assignments) {
            let subscription = &mut member.subscription;
            subscription.user_data = assignor.subscription_data(&assignment.partitions, 9, None);
            subscription.owned = assignment.partitions;
            subscription.generation = Some(9);
        }
        assignments = assign(assignor, &members, &topics).unwrap();
    }

    let wants = |member: &Member, topic: &Topic| member.subscription.topics.contains(topic);
    for (member, assignment) in members.iter().zip(&assignments) {
        let mut partitions = assignment.partitions.iter();
        assert!(partitions.all(|partition| wants(member, &partition.topic)));
    }
    // `assign` has refused duplicates and inventions, so equal counts mean that none is left out.
    topics.retain(|topic, _| members.iter().any(|member| wants(member, topic)));
    let assigned = assignments.iter().map(|each| each.partitions.len() as i32);
    assert_eq!(assigned.sum::<i32>(), topics.values().sum::<i32>());
    Ok(())
}

/// A member's JoinGroup metadata, with any claims and perhaps damaged.
fn subscription(input: &mut Unstructured<'_>, assignor: &dyn Assignor) -> Result<Bytes> {
    let wanted = input.arbitrary::<u8>()?;
    let topics = (TOPICS.iter().enumerate()).filter(|(bit, _)| wanted & (1 << bit) == 0);
    let mut owned = BTreeSet::new();
    for _ in 0..input.int_in_range(0..=12)? {
        let topic = *input.choose(&TOPICS)?;
        owned.insert(TopicPartition::new(topic, input.int_in_range(-1..=10)?));
    }
    let generation = *input.choose(&[1, 2, 0, -1, i32::MAX])?;
    let subscription = Subscription {
        topics: topics.map(|(_, &name)| name.into()).collect(),
        user_data: assignor.subscription_data(&owned, generation, None),
        owned,
        generation: Some(generation),
        rack: None,
    };
    let mut bytes = Vec::from(subscription.encode());
    for _ in 0..input.int_in_range(0..=2)? {
        Edit::read(input)?.apply(&mut bytes, 0);
    }
    Ok(bytes.into())
}
