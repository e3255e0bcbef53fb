//! Small groups with known results.

use std::collections::BTreeMap;

use bytes::Bytes;
use klamm_core::Topic;
use klamm_core::group::assignor::{
    Assignment, Assignor, CooperativeSticky, Member, Range, RoundRobin, Sticky, assign,
};

use crate::support::*;

#[track_caller]
fn assert_assigned(assignments: Vec<Assignment>, expected: &[&str]) {
    let actual = Vec::from_iter(assignments.into_iter().map(|each| each.partitions));
    assert_eq!(
        actual,
        Vec::from_iter(expected.iter().map(|text| partitions(text)))
    );
}

fn owner(id: &str, owned: &str, generation: i32) -> Member {
    let mut member = member(id, "a");
    remember(
        &CooperativeSticky,
        &mut member,
        &partitions(owned),
        generation,
    );
    member
}

#[test]
fn range_gives_each_topics_remainder_to_its_first_members() {
    let members = [
        member("y", "a b"),
        member("x", "a b gone"),
        member("z", "b"),
    ];
    let topics = topics(&[("a", 3), ("b", 4), ("c", 1)]);
    let assignments = assign(&Range, &members, &topics).unwrap();
    assert_assigned(assignments, &["a2 b2", "a0 a1 b0 b1", "b3"]);
}

#[test]
fn round_robin_deals_across_topics_and_passes_members_that_do_not_subscribe() {
    let members = [member("x", "a c"), member("y", "a b c"), member("z", "a b")];
    let topics = topics(&[("a", 2), ("b", 3), ("c", 3)]);
    let assignments = assign(&RoundRobin, &members, &topics).unwrap();
    assert_assigned(assignments, &["a0 c0 c2", "a1 b1 c1", "b0 b2"]);
}

#[test]
fn static_members_come_first_in_the_order_of_their_instance_ids() {
    let mut members = [member("x", "a"), member("y", "a"), member("z", "a")];
    members[1].instance_id = Some("two".to_owned());
    members[2].instance_id = Some("one".to_owned());
    for assignor in [&Range as &dyn Assignor, &RoundRobin] {
        let assignments = assign(assignor, &members, &topics(&[("a", 3)])).unwrap();
        assert_assigned(assignments, &["a2", "a1", "a0"]);
    }
}

#[test]
fn sticky_spreads_each_topic_over_the_members() {
    let topics = topics(&[("a", 4), ("b", 4)]);
    let mut members = vec![member("x", "a b")];
    rebalance(&Sticky, &mut members, &topics, 1);
    members.push(member("y", "a b"));
    let assignments = rebalance(&Sticky, &mut members, &topics, 2);
    assert_assigned(assignments, &["a0 a1 b0 b1", "a2 a3 b2 b3"]);
}

#[test]
fn sticky_evens_out_members_that_share_no_topic() {
    let mut members = [member("x", "a"), member("y", "a b"), member("z", "b")];
    for (member, held) in members.iter_mut().zip(["a0 a1 a2", "b0 b1", "b2"]) {
        remember(&Sticky, member, &partitions(held), 1);
    }
    let assignments = assign(&Sticky, &members, &topics(&[("a", 3), ("b", 3)])).unwrap();
    assert_assigned(assignments, &["a0 a1", "a2 b0", "b1 b2"]);
}

#[test]
fn sticky_reads_user_data_with_and_without_a_generation_and_ignores_the_rest() {
    let data: [&[u8]; 3] = [
        b"\0\0\0\x01\0\x01a\0\0\0\x01\0\0\0\x02\0\0\0\x05",
        b"\0\0\0\x01\0\x01a\0\0\0\x02\0\0\0\x02\0\0\0\x00",
        b"\x7f\xff\xff\xff\0\x01a\x7f\xff\xff\xff",
    ];
    let mut members = [member("x", "a"), member("z", "a"), member("y", "a")];
    for (member, data) in members.iter_mut().zip(data) {
        member.subscription.user_data = Some(data.into());
    }
    let assignments = assign(&Sticky, &members, &topics(&[("a", 3)])).unwrap();
    assert_assigned(assignments, &["a2", "a0", "a1"]);

    let written = Sticky.subscription_data(&partitions("a2"), 5, None);
    assert_eq!(written.unwrap(), data[0]);
    assert_eq!(Sticky.subscription_data(&partitions(""), -1, None), None);
}

#[test]
fn a_moving_partition_is_revoked_a_round_before_it_is_granted() {
    let topics = topics(&[("a", 4)]);
    let mut members = [owner("x", "a0 a1 a2", 1), member("y", "a")];
    let first = rebalance(&CooperativeSticky, &mut members, &topics, 2);
    assert_assigned(first, &["a0 a1", "a3"]);
    let second = rebalance(&CooperativeSticky, &mut members, &topics, 3);
    assert_assigned(second, &["a0 a1", "a2 a3"]);
}

#[test]
fn a_member_that_missed_a_generation_loses_what_it_claims() {
    let topics = topics(&[("a", 2)]);
    let mut members = [owner("stale", "a0 a1", 1), owner("x", "a0 a1", 2)];
    let first = rebalance(&CooperativeSticky, &mut members, &topics, 3);
    assert_assigned(first, &["", "a0"]);
    let second = rebalance(&CooperativeSticky, &mut members, &topics, 4);
    assert_assigned(second, &["a1", "a0"]);
}

#[test]
fn a_partition_claimed_twice_in_one_generation_is_taken_from_both() {
    let members = [owner("x", "a0 a1", 1), owner("y", "a1 a2", 1)];
    let assignments = assign(&CooperativeSticky, &members, &topics(&[("a", 3)])).unwrap();
    assert_assigned(assignments, &["a0", "a2"]);
}

#[test]
fn an_old_clients_generation_is_read_from_its_user_data() {
    let java = &b"\0\0\0\x09"[..];
    let librdkafka = b"\0\0\0\x01\0\x01a\0\0\0\x01\0\0\0\0\0\0\0\x09";
    for data in [java, librdkafka] {
        let mut members = [owner("x", "a0", 8), owner("y", "a0", 9)];
        assert_eq!(members[1].subscription.user_data.as_deref(), Some(java));
        members[1].subscription.generation = None;
        members[1].subscription.user_data = Some(Bytes::from_static(data));
        let assignments = assign(&CooperativeSticky, &members, &topics(&[("a", 1)])).unwrap();
        assert_assigned(assignments, &["", "a0"]);
    }
}

/// A user's cooperative assignor that always gives the same answer.
#[derive(Debug)]
struct Fixed(&'static [&'static str]);

impl Assignor for Fixed {
    fn name(&self) -> &str {
        "fixed"
    }

    fn is_cooperative(&self) -> bool {
        true
    }

    fn assign(&self, _: &[Member], _: &BTreeMap<Topic, i32>) -> Vec<Assignment> {
        let assignment = |text: &&str| Assignment {
            partitions: partitions(text),
            user_data: None,
        };
        self.0.iter().map(assignment).collect()
    }
}

#[test]
fn a_users_cooperative_assignor_cannot_hand_over_an_owned_partition() {
    let members = [owner("x", "a0", 1), member("y", "a")];
    let assignments = assign(&Fixed(&["", "a0 a1"]), &members, &topics(&[("a", 2)])).unwrap();
    assert_assigned(assignments, &["", "a1"]);
}

#[test]
fn a_users_mistakes_are_refused_by_name() {
    let members = [member("x", "a"), member("y", "a")];
    for (result, message) in [
        (&["a0"][..], "returned 1 assignments for 2 members"),
        (&["a0", "a0"], "gave a-0 to more than one member"),
        (&["a2", ""], "assigned a-2, which does not exist"),
        (&["a-1", ""], "assigned a--1, which does not exist"),
        (&["", "b0"], "assigned b-0, which does not exist"),
    ] {
        let error = assign(&Fixed(result), &members, &topics(&[("a", 2)])).unwrap_err();
        assert_eq!(error.to_string(), format!("assignor \"fixed\" {message}"));
    }
}
