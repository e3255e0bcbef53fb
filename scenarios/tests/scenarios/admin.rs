//! The admin client.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::io::{self, Write};
use std::net::TcpListener;
use std::thread;

use kafka_protocol::messages::ApiVersionsRequest;
use klamm_core::config::GroupProtocol as Protocol;
use klamm_core::{
    AdminHandle, BrokerId, Checkpoint, Error, NewTopic, Pending, Position, Results, Topic,
};
use klamm_scenarios::{GroupProtocol, Scenario, Wait, World, eventually, unique, wait_until, wire};
use klamm_sim::{Api, Fault, Injection};
use klamm_testkit::proxy::{Action, Proxy};
use klamm_testkit::{Port, Record};

use crate::support::{assert_says, at, await_held, hold};

const CREATE_TOPICS: i16 = Api::CreateTopics as i16;
const DELETE_TOPICS: i16 = Api::DeleteTopics as i16;
const CREATE_PARTITIONS: i16 = Api::CreatePartitions as i16;

pub(crate) fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(a_topic_is_created_grown_and_deleted),
        Scenario::new(a_new_topic_has_its_settings)
            .kafka_only()
            .one_driver(),
        Scenario::new(each_topic_has_its_own_outcome).one_driver(),
        Scenario::new(a_lost_reply_does_not_turn_a_success_into_a_refusal).one_driver(),
        Scenario::new(a_lost_reply_does_not_turn_a_refusal_into_a_success).one_driver(),
        Scenario::new(a_retry_spares_and_disowns_somebody_elses_topic).one_driver(),
        Scenario::new(a_change_waits_for_every_broker_and_for_the_leaders)
            .three_brokers()
            .sim_only()
            .one_driver(),
        Scenario::new(a_lost_connection_does_not_excuse_its_broker)
            .three_brokers()
            .sim_only()
            .one_driver(),
        Scenario::new(a_broker_that_shuts_us_out_does_not_fail_a_change)
            .three_brokers()
            .sim_only()
            .one_driver(),
        Scenario::new(an_old_broker_is_not_asked_for_defaults)
            .sim_only()
            .one_driver(),
        Scenario::new(passing_refusals_are_retried_and_others_are_not)
            .sim_only()
            .one_driver(),
        Scenario::in_group(a_group_is_listed_and_described),
        Scenario::in_group(offsets_are_set_once_the_group_is_empty).one_driver(),
        Scenario::new(each_offset_has_its_own_outcome).one_driver(),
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

/// The outcome for a call's only item.
#[track_caller]
fn only<K: Debug + 'static, V: Debug + 'static>(call: Pending<Results<K, V>>) -> Result<V, Error> {
    let results = call.wait().unwrap();
    assert_eq!(results.len(), 1, "{results:?}");
    results.into_iter().next().unwrap().1
}

fn create(admin: &AdminHandle, topic: &str, partitions: i32) -> Pending<Results<Topic>> {
    admin.create_topics([NewTopic::new(topic).partitions(partitions)])
}

/// The broker acts on the next request of this kind, and the client never hears of it.
fn lose_one_reply(proxy: &Proxy, api: i16) {
    let mut fate = Some(Action::Cut);
    proxy.on_response(api, move |_| fate.take().unwrap_or(Action::Forward));
}

fn a_topic_is_created_grown_and_deleted(world: &World) {
    let (admin, topic) = (world.reader().admin(), unique("topic"));

    only(create(&admin, &topic, 2)).unwrap();
    let first = only(admin.describe_topics([&topic])).unwrap();
    assert_eq!(first.partitions.len(), 2);
    assert_eq!(world.end_offsets(&topic), [0, 0]);

    only(admin.grow_topics([(&topic, 3)])).unwrap();
    let listed = admin.list_topics().wait().unwrap();
    let grown = listed[topic.as_str()].as_ref().unwrap();
    assert!(grown.id.is_some() && grown.id == first.id && !grown.is_internal);
    let partitions = grown.partitions.iter();
    assert!(partitions.map(|it| it.partition).eq(0..3));
    world.produce_numbered(&topic, 2..3, 0..5);
    assert_eq!(world.end_offsets(&topic), [0, 0, 5]);

    only(admin.delete_topics([&topic])).unwrap();
    let gone = only(admin.describe_topics([&topic]));
    assert!(matches!(gone, Err(Error::UnknownTopic { .. })), "{gone:?}");
    world.topic_named(&topic, 1);
    admin.close().unwrap();
}

fn a_new_topic_has_its_settings(world: &World) {
    let (admin, topic) = (world.reader().admin(), unique("topic"));
    let stamped = NewTopic::new(&topic).set("message.timestamp.type", "LogAppendTime");
    let misspelled = NewTopic::new(unique("topic")).set("retention.sm", "1");

    only(admin.create_topics([stamped])).unwrap();
    let refusal = only(admin.create_topics([misspelled])).unwrap_err();

    world.produce(&topic, vec![Record::to(0).value("v")]);
    assert!(world.read(&topic)[0].log_append_time);
    assert_says(&refusal, &["INVALID_CONFIG", "retention.sm"]);
}

fn each_topic_has_its_own_outcome(world: &World) {
    let admin = world.reader().admin();
    let (taken, [good, empty, wide, missing]) = (world.topic(2), ["topic"; 4].map(unique));
    let error = |results: &Results<Topic>, topic: &str| results[topic].clone().unwrap_err();

    let created = admin.create_topics([
        NewTopic::new(&good),
        NewTopic::new(&taken),
        NewTopic::new(&empty).partitions(0),
        NewTopic::new(&wide).replication_factor(9),
        NewTopic::new("no spaces"),
    ]);
    let created = created.wait().unwrap();
    assert_eq!(created[good.as_str()], Ok(()));
    assert!(matches!(error(&created, &taken), Error::TopicExists { .. }));
    assert_says(&error(&created, &empty), &["INVALID_PARTITIONS", &empty]);
    assert_says(&error(&created, &wide), &["INVALID_REPLICATION_FACTOR"]);
    assert_says(&error(&created, "no spaces"), &["is not a topic name"]);
    assert!(created.all().is_err());

    let grown = admin.grow_topics([(&good, 4), (&taken, 2), (&missing, 2)]);
    let grown = grown.wait().unwrap();
    assert_eq!(world.end_offsets(&good).len(), 4);
    assert_says(&error(&grown, &taken), &["INVALID_PARTITIONS"]);
    assert_says(&error(&grown, &missing), &["does not exist"]);

    let deleted = admin.delete_topics([&good, &missing]).wait().unwrap();
    assert_eq!(deleted[good.as_str()], Ok(()));
    assert_says(&error(&deleted, &missing), &["does not exist"]);

    let twice = admin.grow_topics([(&taken, 3), (&taken, 4)]).wait();
    assert_says(&twice.unwrap_err(), &["named twice"]);
    assert!(admin.create_topics([]).wait().unwrap().is_empty());
    assert!(admin.describe_topics([""; 0]).wait().unwrap().is_empty());
}

fn a_lost_reply_does_not_turn_a_success_into_a_refusal(world: &World) {
    let (relay, topic) = (world.relay(), unique("topic"));
    let admin = world.reader().via(&relay).admin();
    let apis = [CREATE_TOPICS, CREATE_PARTITIONS, DELETE_TOPICS];
    apis.iter().for_each(|&api| lose_one_reply(&relay, api));

    only(create(&admin, &topic, 2)).unwrap();
    only(admin.grow_topics([(&topic, 3)])).unwrap();
    assert_eq!(world.end_offsets(&topic).len(), 3);
    only(admin.delete_topics([&topic])).unwrap();

    world.topic_named(&topic, 1);
    assert_eq!(apis.map(|api| relay.requests(api)), [2, 2, 2]);
}

fn a_lost_reply_does_not_turn_a_refusal_into_a_success(world: &World) {
    let (relay, topic) = (world.relay(), world.topic(2));
    let admin = world.reader().via(&relay).admin();
    let apis = [CREATE_TOPICS, CREATE_PARTITIONS, DELETE_TOPICS];
    apis.iter().for_each(|&api| lose_one_reply(&relay, api));

    let created = only(create(&admin, &topic, 2)).unwrap_err();
    let grown = only(admin.grow_topics([(&topic, 2)])).unwrap_err();
    let deleted = only(admin.delete_topics([unique("topic")])).unwrap_err();

    assert!(matches!(created, Error::TopicExists { .. }), "{created}");
    assert_says(&grown, &["INVALID_PARTITIONS"]);
    assert!(matches!(deleted, Error::UnknownTopic { .. }), "{deleted}");
    assert_eq!(apis.map(|api| relay.requests(api)), [2, 2, 2]);
}

fn a_retry_spares_and_disowns_somebody_elses_topic(world: &World) {
    let (relay, topic) = (world.relay(), world.topic(1));
    let admin = world.reader().via(&relay).admin();
    let observer = world.reader().admin();
    let lose_what_is_held = |api| {
        relay.on_request(api, |_| Action::Forward);
        relay.on_response(api, |_| Action::Forward);
        relay.cut();
    };

    hold(&relay, DELETE_TOPICS);
    let deleting = admin.delete_topics([&topic]);
    await_held(&relay);
    wait_until("it is gone", || {
        only(observer.describe_topics([&topic])).is_err()
    });
    world.topic_named(&topic, 2);
    lose_what_is_held(DELETE_TOPICS);
    only(deleting).unwrap();
    assert_eq!(world.end_offsets(&topic).len(), 2);

    let contested = unique("topic");
    relay.on_request(CREATE_TOPICS, |_| Action::Silence);
    let creating = create(&admin, &contested, 3);
    wait_until("it is sent", || relay.requests(CREATE_TOPICS) > 0);
    world.topic_named(&contested, 1);
    lose_what_is_held(CREATE_TOPICS);
    let refusal = only(creating).unwrap_err();
    assert!(matches!(refusal, Error::TopicExists { .. }), "{refusal}");
}

fn a_change_waits_for_every_broker_and_for_the_leaders(world: &World) {
    const NOT_LEADER_OR_FOLLOWER: i16 = 6;
    let cluster = || world.sim().cluster();
    let hasty = world.reader().set("default.api.timeout.ms", 1500).admin();
    let admin = world.reader().admin();

    cluster().freeze_metadata(3).unwrap();
    let late = only(create(&hasty, "unseen", 1)).unwrap_err();
    assert_says(&late, &["the change is made", "broker 3 lags"]);
    assert!(matches!(late, Error::Unsettled { .. }) && !late.is_retriable());

    cluster().thaw_metadata(3).unwrap();
    let unready = Injection::new(Api::ListOffsets, Fault::Error(NOT_LEADER_OR_FOLLOWER));
    cluster().inject(unready.on_broker(2).times(2));
    let before = cluster().requests(Api::ListOffsets);
    only(create(&admin, "opened", 3)).unwrap();
    assert_eq!(cluster().requests(Api::ListOffsets) - before, 3 + 2);
}

fn a_lost_connection_does_not_excuse_its_broker(world: &World) {
    let cluster = || world.sim().cluster();
    cluster().inject(Injection::new(Api::ListOffsets, Fault::Disconnect).on_broker(2));

    only(create(&world.reader().admin(), "opened", 3)).unwrap();

    assert_eq!(cluster().requests(Api::ListOffsets), 3 + 1);
}

fn a_broker_that_shuts_us_out_does_not_fail_a_change(world: &World) {
    const TLS_ALERT: [u8; 7] = [0x15, 3, 3, 0, 2, 2, 80];
    let (relay, listener) = (world.relay(), TcpListener::bind("127.0.0.1:0").unwrap());
    relay.advertise(3, listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            _ = socket.write_all(&TLS_ALERT);
            _ = io::copy(&mut socket, &mut io::sink());
        }
    });
    let admin = world
        .reader()
        .set("bootstrap.servers", relay.address())
        .admin();

    only(create(&admin, "made", 1)).unwrap();

    let listed = admin.list_groups().wait();
    assert!(matches!(listed, Err(Error::Tls { .. })), "{listed:?}");
}

fn an_old_broker_is_not_asked_for_defaults(world: &World) {
    let relay = world.relay();
    wire::on_response::<ApiVersionsRequest>(&relay, |response| {
        let mut apis = response.api_keys.iter_mut();
        apis.find(|it| it.api_key == CREATE_TOPICS)
            .unwrap()
            .max_version = 3;
    });
    let admin = world.reader().via(&relay).admin();
    let exact = NewTopic::new("exact").partitions(1).replication_factor(1);

    let alone = only(create(&admin, "vague", 1));
    let both = admin
        .create_topics([exact, NewTopic::new("vague")])
        .wait()
        .unwrap();

    assert_eq!((&both["exact"], &both["vague"]), (&Ok(()), &alone));
    assert_says(&alone.unwrap_err(), &["set its partitions and replication"]);
    assert_eq!(relay.requests(CREATE_TOPICS), 1);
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
    assert!(
        matches!(unknown, Err(Error::UnknownGroup { .. })),
        "{unknown:?}"
    );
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
    hold(&relay, CREATE_TOPICS);

    let late = create(&hasty.via(&relay).admin(), "held", 1).wait();
    let unreached = nowhere.admin().list_topics().wait();

    assert_says(&late.unwrap_err(), &["creating topics timed out"]);
    assert!(
        matches!(unreached, Err(Error::Unreachable { .. })),
        "{unreached:?}"
    );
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
