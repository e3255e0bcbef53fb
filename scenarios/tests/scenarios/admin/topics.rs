//! Creating, growing and deleting topics.

use std::assert_matches;
use std::io::{self, Write};
use std::net::TcpListener;
use std::thread;

use klamm_core::{Error, NewTopic, Results, Topic};
use klamm_scenarios::{Scenario, Wait, World, unique, wait_until, wire};
use klamm_sim::{Api, Fault, Injection};
use klamm_testkit::Record;
use klamm_testkit::proxy::{Action, Proxy};

use super::{create, only};
use crate::support::{assert_says, await_held, hold};

const CREATE_TOPICS: i16 = Api::CreateTopics.key();
const DELETE_TOPICS: i16 = Api::DeleteTopics.key();
const CREATE_PARTITIONS: i16 = Api::CreatePartitions.key();

pub(super) fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(a_topic_is_created_grown_and_deleted),
        Scenario::new(a_new_topic_has_its_settings)
            .kafka_only()
            .one_driver(),
        Scenario::new(each_topic_has_its_own_outcome).one_driver(),
        Scenario::new(if_missing_creates_a_topic_or_leaves_it_alone).one_driver(),
        Scenario::new(if_missing_waits_only_for_a_topic_that_is_new)
            .three_brokers()
            .sim_only()
            .one_driver(),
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
    ]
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
    assert_matches!(gone, Err(Error::UnknownTopic { .. }));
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
    assert_matches!(error(&created, &taken), Error::TopicExists { .. });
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

fn if_missing_creates_a_topic_or_leaves_it_alone(world: &World) {
    let admin = world.reader().admin();
    let (taken, missing) = (world.topic(2), unique("topic"));
    let ensure = |topic: &str, partitions| {
        only(admin.create_topics([NewTopic::new(topic).partitions(partitions).if_missing()]))
    };

    ensure(&taken, 3).unwrap();
    ensure(&missing, 3).unwrap();
    let refusal = ensure(&unique("topic"), 0).unwrap_err();

    assert_eq!(world.end_offsets(&taken).len(), 2);
    assert_eq!(world.end_offsets(&missing).len(), 3);
    assert_says(&refusal, &["INVALID_PARTITIONS"]);
}

fn if_missing_waits_only_for_a_topic_that_is_new(world: &World) {
    let (relay, old) = (world.relay(), world.topic(1));
    let admin = world.reader().via(&relay).admin();
    let ensure =
        |topic: &str| admin.create_topics([NewTopic::new(topic).partitions(1).if_missing()]);
    let probes = || world.sim().cluster().requests(Api::ListOffsets);

    only(ensure(&old)).unwrap();
    assert_eq!(probes(), 0);

    relay.on_request(CREATE_TOPICS, |_| Action::Silence);
    let ensuring = ensure("contested");
    wait_until("it is sent", || relay.requests(CREATE_TOPICS) > 1);
    world.topic_named("contested", 3);
    relay.on_request(CREATE_TOPICS, |_| Action::Forward);
    relay.cut();
    only(ensuring).unwrap();
    assert_eq!(probes(), 3);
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

    assert_matches!(created, Error::TopicExists { .. });
    assert_says(&grown, &["INVALID_PARTITIONS"]);
    assert_matches!(deleted, Error::UnknownTopic { .. });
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
    assert_matches!(refusal, Error::TopicExists { .. });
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
    assert_matches!(listed, Err(Error::Tls { .. }));
}

fn an_old_broker_is_not_asked_for_defaults(world: &World) {
    let relay = world.relay();
    wire::limit_version(&relay, CREATE_TOPICS, Some(3));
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
