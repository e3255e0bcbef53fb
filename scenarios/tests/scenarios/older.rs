//! What older brokers lack. On a newer one, the relay hides the versions that they do not have.

use klamm_core::{Checkpoint, ConsumerHandle, GapCause, Position, Result};
use klamm_scenarios::{Kind, Scenario, Wait, World, numbered, offsets, wire};
use klamm_testkit::proxy::{Action, api};
use klamm_testkit::{Record, kafka_version};

use crate::support::{assert_says, await_held, hold_fetches_with, jumps, range};

pub(crate) fn all() -> Vec<Scenario> {
    let scenarios = [
        Scenario::new(a_broker_without_the_consumer_protocol_says_so),
        Scenario::new(a_broker_without_patterns_says_so).kafka4(),
        Scenario::new(a_validation_that_is_cut_and_overtaken_moves_nothing).three_brokers(),
        Scenario::new(a_request_that_the_broker_lacks_is_named),
        Scenario::new(an_offset_that_landed_on_a_recreated_topic_skips_nothing),
        Scenario::new(an_offset_that_was_mirrored_from_another_cluster_holds),
    ];
    scenarios.map(Scenario::one_driver).into()
}

fn a_broker_without_the_consumer_protocol_says_so(world: &World) {
    let relay = world.relay();
    if matches!(world.kind(), Kind::Sim(_)) || !kafka_version().starts_with("3.") {
        wire::limit_version(&relay, api::CONSUMER_GROUP_HEARTBEAT, None);
    }
    let setup = world
        .consumer()
        .via(&relay)
        .set("group.protocol", "consumer");

    let error = setup.subscribe([world.topic(1)]).next_error();

    assert!(error.is_fatal(), "{error}");
    assert_says(&error, &["group.protocol=consumer", "Kafka 4.0"]);
}

fn a_broker_without_patterns_says_so(world: &World) {
    type Subscribe = fn(&ConsumerHandle, &str) -> Result<()>;
    let cases: [(Subscribe, _); 2] = [
        (
            ConsumerHandle::subscribe_broker_pattern,
            "broker-side patterns",
        ),
        (
            ConsumerHandle::subscribe_pattern,
            "before any topic matches",
        ),
    ];
    for (subscribe, feature) in cases {
        let relay = world.relay();
        wire::limit_version(&relay, api::CONSUMER_GROUP_HEARTBEAT, Some(0));
        let mut consumer = (world
            .consumer()
            .via(&relay)
            .set("group.protocol", "consumer"))
        .open();

        subscribe(&consumer, "nothing.*").unwrap();

        assert_says(&consumer.next_error(), &[feature, "Kafka 4.0"]);
    }
}

fn a_request_that_the_broker_lacks_is_named(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    wire::limit_version(&relay, api::FETCH, None);

    let error = world.reader().via(&relay).assign(&topic, [0]).next_error();

    assert_says(&error, &["does not support Fetch v4"]);
}

/// Up to Fetch v13, a new leader is asked about the position in a request of its own.
fn a_validation_that_is_cut_and_overtaken_moves_nothing(world: &World) {
    for (seek, next) in [(None, 5), (Some(Position::before(2)), 2)] {
        let (topic, relay) = (world.topic(1), world.relay());
        let (old, new) = (relay.broker(1), relay.broker(2));
        world.move_leader(&topic, 0, 1);
        world.produce(&topic, numbered(0, 0..5));
        wire::limit_version(new, api::FETCH, Some(13));
        let mut faults = [Action::Cut, Action::Hold].into_iter();
        new.on_response(api::OFFSET_FOR_LEADER_EPOCH, move |_| {
            faults.next().unwrap_or(Action::Forward)
        });
        let setup = world.reader().via(&relay).set("metadata.max.age.ms", 100);
        let mut reader = setup.assign(&topic, [0]);
        reader.read(5);
        hold_fetches_with(old, "late");
        world.produce(&topic, vec![Record::to(0).value("late")]);
        await_held(old);
        world.move_leader(&topic, 0, 2);
        await_held(new);

        old.heal();
        seek.inspect(|&to| reader.seek((&topic, 0), to).unwrap());
        new.release();

        world.produce(&topic, numbered(0, 6..8));
        assert_eq!(offsets(&reader.read(8 - next as usize), 0), range(next..8));
        assert_eq!(reader.gaps(), []);
    }
}

fn an_offset_that_landed_on_a_recreated_topic_skips_nothing(world: &World) {
    let (topic, relay) = (world.topic_with(1, 5), world.relay());
    wire::limit_version(&relay, api::OFFSET_COMMIT, Some(9));
    let mut unaware = world
        .consumer()
        .manual_commit()
        .via(&relay)
        .assign(&topic, [0]);
    unaware.read(5);
    relay.on_request(api::METADATA, |_| Action::Hold);
    unaware.commit_acknowledged().wait().unwrap();
    let stored = || {
        world
            .consumer()
            .open()
            .committed([(&topic, 0)])
            .wait()
            .unwrap()
    };
    let checkpoint = stored().pop_first().unwrap().1;
    assert_eq!(
        (checkpoint.position.offset().get(), &*checkpoint.metadata),
        (5, "")
    );

    world.delete_topic(&topic);
    world.topic_named(&topic, 1);
    world.produce(&topic, numbered(0, 100..120));
    unaware.commit_partitions([(&topic, 0)]).wait().unwrap();
    assert_eq!(world.committed(&topic), [Some(5)]);

    assert!(stored().is_empty());
    let setup = world.consumer().set("auto.offset.reset", "latest");
    let mut successor = setup.subscribe([&topic]);
    assert_eq!(offsets(&successor.catch_up(1), 0), range(0..20));
    assert_eq!(jumps(successor.gaps()), [(GapCause::TopicRecreated, 5, 0)]);
}

fn an_offset_that_was_mirrored_from_another_cluster_holds(world: &World) {
    let topic = world.topic_with(1, 10);
    let origin = format!("klamm-topic:12345678:{}", "09".repeat(16));
    let commit = [((&topic, 0), Checkpoint::new(Position::before(5), origin))];
    world
        .consumer()
        .open()
        .commit_offsets(commit)
        .wait()
        .unwrap();

    let seen = world.consumer().subscribe([&topic]).catch_up(1);

    assert_eq!(offsets(&seen, 0), range(5..10));
}
