//! What every call does: finding its broker, retrying and ending.

use std::assert_matches;
use std::collections::BTreeMap;

use klamm_core::{AdminHandle, BrokerId, Checkpoint, Error, NewTopic, Position};
use klamm_scenarios::{Scenario, Wait, World, unique};
use klamm_sim::{Api, Fault, Injection};
use klamm_testkit::Port;

use super::{create, only};
use crate::support::{assert_says, at, hold};

pub(super) fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(passing_refusals_are_retried_and_others_are_not)
            .sim_only()
            .one_driver(),
        Scenario::new(calls_find_their_broker_among_three)
            .three_brokers()
            .one_driver(),
        Scenario::new(calls_go_on_without_a_broker_that_has_died)
            .three_brokers()
            .full()
            .one_driver(),
        Scenario::new(a_call_ends_by_its_deadline_or_when_nothing_listens).sim_only(),
        Scenario::new(closing_finishes_calls_and_reports_a_detached_failure).sim_only(),
    ]
}

fn passing_refusals_are_retried_and_others_are_not(world: &World) {
    let (admin, topic) = (world.reader().admin(), unique("topic"));
    let refuse = |api, codes: &[i16]| {
        for &code in codes {
            (world.sim().cluster()).inject(Injection::new(api, Fault::Error(code)));
        }
    };
    let (timed_out, not_controller, throttled) = (7, 41, 89);
    let (loading, unavailable, not_coordinator, not_authorized) = (14, 15, 16, 30);

    refuse(Api::CreateTopics, &[timed_out, not_controller, throttled]);
    only(create(&admin, &topic, 1)).unwrap();
    refuse(Api::FindCoordinator, &[unavailable]);
    refuse(Api::OffsetCommit, &[loading, not_coordinator]);
    only(admin.set_group_offsets("b", [((&topic, 0), Position::before(0))])).unwrap();
    refuse(Api::ListGroups, &[loading]);
    assert!(admin.list_groups().wait().unwrap().contains_key("b"));

    refuse(Api::FindCoordinator, &[not_authorized]);
    let described = admin.describe_groups(["a", "b"]).wait().unwrap();
    let refusal = described["a"].as_ref().unwrap_err();
    assert_says(refusal, &["GROUP_AUTHORIZATION_FAILED"]);
    assert_eq!(described["b"].as_ref().unwrap().state, "Empty");
}

fn calls_find_their_broker_among_three(world: &World) {
    let (admin, topic) = (world.reader().admin(), unique("topic"));
    let groups: Vec<_> = (0..40).map(|_| unique("group")).collect();
    let replicated = NewTopic::new(&topic).partitions(3).replication_factor(3);

    only(admin.create_topics([replicated])).unwrap();
    for partition in only(admin.describe_topics([&topic])).unwrap().partitions {
        let leader = partition.leader.map(BrokerId::get);
        assert_eq!(leader, world.leader(&topic, partition.partition));
        assert_eq!((partition.replicas.len(), partition.in_sync.len()), (3, 3));
    }
    let commit = |group| admin.set_group_offsets(group, [((&topic, 0), Position::before(1))]);
    let commits: Vec<_> = groups.iter().map(commit).collect();
    commits.into_iter().for_each(|it| only(it).unwrap());

    for coordinator in [2, 3] {
        world.move_coordinator(coordinator);
        // A new coordinator reads from its high watermark, which lags until something is written.
        only(commit(&groups[0])).unwrap();
        let described = admin.describe_groups(&groups).wait().unwrap();
        assert_eq!(described.all().unwrap().len(), groups.len());
        let listed = admin.list_groups().wait().unwrap();
        assert!(groups.iter().all(|group| listed.contains_key(group)));
    }
}

fn calls_go_on_without_a_broker_that_has_died(world: &World) {
    let (admin, topic) = (world.reader().admin(), world.topic(1));
    let start = Checkpoint::from(Position::before(0));
    only(admin.set_group_offsets(world.group(), [((&topic, 0), start.clone())])).unwrap();
    world.move_coordinator(1);

    world.kill_broker(1);

    only(admin.set_group_offsets("other", [((&topic, 0), start.clone())])).unwrap();
    let offsets = admin.group_offsets(world.group()).wait().unwrap().all();
    assert_eq!(offsets, Ok(BTreeMap::from([(at(&topic, 0), start)])));
    let listed = admin.list_groups().wait().unwrap();
    assert!(listed.contains_key(world.group()));
    only(create(&admin, &unique("topic"), 3)).unwrap();
    only(admin.delete_topics([&topic])).unwrap();
}

fn a_call_ends_by_its_deadline_or_when_nothing_listens(world: &World) {
    let (relay, port) = (world.relay(), Port::reserve());
    let hasty = world.reader().set("default.api.timeout.ms", 300);
    let nowhere = world.reader().set("bootstrap.servers", port.address());
    hold(&relay, Api::CreateTopics.key());

    let late = create(&hasty.via(&relay).admin(), "held", 1).wait();
    let unreached = nowhere.admin().list_topics().wait();

    assert_says(&late.unwrap_err(), &["creating topics timed out"]);
    assert_matches!(unreached, Err(Error::Unreachable { .. }));
}

fn closing_finishes_calls_and_reports_a_detached_failure(world: &World) {
    const GROUP_AUTHORIZATION_FAILED: i16 = 30;
    let admin = world.reader().admin();
    let handle = AdminHandle::clone(&admin);
    let refusal = Injection::new(Api::OffsetFetch, Fault::Error(GROUP_AUTHORIZATION_FAILED));
    world.sim().cluster().inject(refusal);

    create(&admin, "last", 2).detach();
    admin.group_offsets("secret").detach();
    let closed = admin.close();

    assert_says(&closed.unwrap_err(), &["GROUP_AUTHORIZATION_FAILED"]);
    assert_eq!(world.end_offsets("last"), [0, 0]);
    assert_eq!(handle.list_topics().wait(), Err(Error::Closed));
}
