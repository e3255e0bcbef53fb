//! Describing groups, and setting their offsets.

use std::assert_matches;
use std::collections::BTreeSet;

use klamm_core::config::GroupProtocol as Protocol;
use klamm_core::{Checkpoint, Error, Position};
use klamm_scenarios::{GroupProtocol, Scenario, Wait, World, eventually, unique};

use super::only;
use crate::support::{assert_says, at};

pub(super) fn all() -> Vec<Scenario> {
    vec![
        Scenario::in_group(a_group_is_listed_and_described),
        Scenario::in_group(offsets_are_set_once_the_group_is_empty).one_driver(),
        Scenario::new(each_offset_has_its_own_outcome).one_driver(),
    ]
}

fn a_group_is_listed_and_described(world: &World) {
    let (admin, topic, missing) = (world.reader().admin(), world.topic(3), unique("group"));
    let named = |name| world.consumer().set("client.id", name);
    let _members = [
        named("one").spawn([&topic]),
        named("two").set("group.instance.id", "i").spawn([&topic]),
    ];
    let expected = eventually("both have partitions", || {
        let group = world.await_stable(2);
        (group.members.iter().all(|it| !it.assignment.is_empty())).then_some(group)
    });
    let protocol = match world.protocol() {
        GroupProtocol::Classic => Protocol::Classic,
        GroupProtocol::Consumer => Protocol::Consumer,
    };

    let described = admin.describe_groups([world.group(), &missing]);
    let described = described.wait().unwrap();
    let listed = admin.list_groups().wait().unwrap();

    let group = described[world.group()].as_ref().unwrap();
    assert_eq!((&*group.state, group.protocol), ("Stable", protocol));
    assert_eq!(group.protocol_type, "consumer");
    assert_eq!(
        (&group.assignor, group.members.len()),
        (&expected.assignor, 2)
    );
    for java in expected.members {
        let member = &group.members[&java.member_id];
        let owned = java.assignment.iter().map(|it| at(&it.topic, it.partition));
        assert_eq!(member.partitions, owned.collect::<BTreeSet<_>>());
        assert_eq!(member.client_id, java.client_id);
        assert_eq!(member.instance_id, java.instance_id);
        assert_eq!(member.host, "127.0.0.1");
    }
    let listing = &listed[world.group()];
    assert_eq!(
        (&*listing.state, listing.protocol),
        ("Stable", Some(protocol))
    );
    let unknown = &described[&missing];
    assert_matches!(unknown, Err(Error::UnknownGroup { .. }));
    assert!(!listed.contains_key(&missing));
}

fn offsets_are_set_once_the_group_is_empty(world: &World) {
    let (admin, topic) = (world.reader().admin(), world.topic_with(1, 7));
    let offsets = || admin.group_offsets(world.group());
    let rewound = Checkpoint::new(Position::before(4), "rewound");
    let rewind = || only(admin.set_group_offsets(world.group(), [((&topic, 0), rewound.clone())]));
    assert!(offsets().wait().unwrap().is_empty());
    let mut consumer = world.consumer().subscribe([&topic]);
    consumer.read(7);
    consumer.commit_acknowledged().wait().unwrap();

    assert_eq!(only(offsets()).unwrap().position.offset().get(), 7);
    assert_says(&rewind().unwrap_err(), &["the group has members"]);
    consumer.close().unwrap();
    rewind().unwrap();

    let stored = &world.commits(world.group(), &topic)[&0];
    assert_eq!((stored.offset, &*stored.metadata), (4, "rewound"));
    assert_eq!(only(offsets()).unwrap(), rewound);
    let group = only(admin.describe_groups([world.group()])).unwrap();
    assert_eq!((&*group.state, group.members.len()), ("Empty", 0));
}

fn each_offset_has_its_own_outcome(world: &World) {
    let (admin, topic) = (world.reader().admin(), world.topic(3));
    let to = |offset, metadata: &str| Checkpoint::new(Position::before(offset), metadata);
    let offsets = [
        (at(&topic, 0), to(5, "")),
        (at(&topic, 1), to(-1, "")),
        (at(&topic, 2), to(5, &"x".repeat(5000))),
        (at(&topic, 3), to(5, "")),
    ];

    let results = admin.set_group_offsets(world.group(), offsets);
    let results = results.wait().unwrap();

    let error = |index| results[&at(&topic, index)].clone().unwrap_err();
    assert_eq!(results[&at(&topic, 0)], Ok(()));
    assert_says(&error(1), &["negative"]);
    assert_says(&error(2), &["OFFSET_METADATA_TOO_LARGE"]);
    assert_says(&error(3), &["UNKNOWN_TOPIC_OR_PARTITION"]);
    assert_eq!(world.committed(&topic), [Some(5), None, None]);
}
