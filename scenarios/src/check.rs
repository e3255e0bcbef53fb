//! Comparing what was seen with what was written.

use std::collections::{BTreeMap, BTreeSet};

use klamm_core::TopicPartition;

use crate::{Seen, World};

/// A record's partition and offset.
pub type Place = (TopicPartition, i64);

/// Where each record is.
pub fn places(seen: &[Seen]) -> Vec<Place> {
    seen.iter().map(|it| (it.at.clone(), it.offset)).collect()
}

/// The offsets that were seen of one partition number, in order.
pub fn offsets(seen: &[Seen], partition: i32) -> Vec<i64> {
    let of_partition = seen.iter().filter(|it| it.at.partition == partition);
    of_partition.map(|it| it.offset).collect()
}

/// How many different records several members have handled.
pub fn distinct(members: impl IntoIterator<Item = Vec<Place>>) -> usize {
    members.into_iter().flatten().collect::<BTreeSet<_>>().len()
}

/// Asserts that the members together handled every record of `topic` once, and nothing else.
#[track_caller]
pub fn assert_each_once(world: &World, topic: &str, members: impl IntoIterator<Item = Vec<Place>>) {
    let mut surplus = BTreeMap::<Place, i32>::new();
    for place in members.into_iter().flatten() {
        *surplus.entry(place).or_default() += 1;
    }
    for stored in world.read(topic) {
        let partition = TopicPartition::new(topic, stored.record.partition);
        *surplus.entry((partition, stored.offset)).or_default() -= 1;
    }
    surplus.retain(|_, times| *times != 0);
    assert!(surplus.is_empty(), "missed (-) or repeated: {surplus:?}");
}
