//! The assignors that start afresh each time.

use std::collections::BTreeMap;

use super::roster::Roster;
use super::{Assignment, Assignor, Member};
use crate::Topic;

/// Cuts each topic into one run of partitions for each subscriber. Its name is `range`.
///
/// Topics with the same partition count and subscribers are cut alike, which suits joins. The first
/// members get each topic's remainder, so many small topics spread badly. Racks are not considered.
#[derive(Clone, Copy, Debug, Default)]
pub struct Range;

impl Assignor for Range {
    fn name(&self) -> &str {
        "range"
    }

    fn assign(&self, members: &[Member], topics: &BTreeMap<Topic, i32>) -> Vec<Assignment> {
        let roster = Roster::new(members, topics);
        let mut placed = Vec::new();
        for wanted in &roster.topics {
            let share = wanted.partitions / wanted.subscribers.len();
            let remainder = wanted.partitions % wanted.subscribers.len();
            let start = |place: usize| place * share + place.min(remainder);
            for (place, &member) in wanted.subscribers.iter().enumerate() {
                let run = start(place)..start(place + 1);
                placed.extend(run.map(|number| (member, wanted.partition(number))));
            }
        }
        roster.assignments(placed)
    }
}

/// Deals all partitions in turn, passing members that do not subscribe. Its name is `roundrobin`.
#[derive(Clone, Copy, Debug, Default)]
pub struct RoundRobin;

impl Assignor for RoundRobin {
    fn name(&self) -> &str {
        "roundrobin"
    }

    fn assign(&self, members: &[Member], topics: &BTreeMap<Topic, i32>) -> Vec<Assignment> {
        let roster = Roster::new(members, topics);
        let mut placed = Vec::new();
        let mut turn = 0;
        for wanted in &roster.topics {
            let first = wanted.subscribers.partition_point(|&member| member < turn);
            let circle = wanted.subscribers.iter().cycle().skip(first);
            for (number, &member) in (0..wanted.partitions).zip(circle) {
                placed.push((member, wanted.partition(number)));
                turn = member + 1;
            }
        }
        roster.assignments(placed)
    }
}
