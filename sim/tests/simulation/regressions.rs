//! Behaviours that a generated scenario once found missing.

use std::time::Duration;

use klamm_core::{Event, TopicPartition};
use klamm_sim::{Api, Assignor, Compression, Failure, Release, Scenario, Setup, Step, World};

const SECOND: Duration = Duration::from_secs(1);

fn world_with(partitions: i32) -> World {
    let mut world = World::default();
    world.cluster().create_topic("t", partitions).unwrap();
    world
}

/// One consumer of one partition in each topic. With seed 0, wake-ups are checked at every moment.
fn alone(assignor: Assignor, brokers: u8) -> Setup {
    Setup {
        assignor,
        brokers,
        consumers: 1,
        partitions: 1,
        ..Setup::default()
    }
}

fn wait(millis: u32) -> Step {
    Step::Wait {
        micros: millis * 1000,
    }
}

fn append(partition: u8) -> Step {
    Step::Append {
        partition,
        batches: 1,
        records: 5,
        large: false,
        codec: Compression::None,
        transaction: None,
    }
}

fn play(setup: Setup, steps: impl Into<Vec<Step>>) -> Result<(), Failure> {
    Scenario {
        setup,
        steps: steps.into(),
    }
    .run()
    .map(drop)
}

#[test]
fn caught_up_names_the_position_after_all_that_was_delivered() -> Result<(), Failure> {
    let setup = Setup {
        slow_decoding: true,
        ..alone(Assignor::Range, 1)
    };
    play(setup, [wait(20), append(1), append(1)])
}

#[test]
fn a_recreated_topic_is_not_read_until_the_coordinator_assigns_it() {
    let mut world = world_with(1);
    let mut consumer = world
        .consumer([("group.id", "g"), ("group.protocol", "consumer")])
        .unwrap();
    consumer.subscribe(["t"]).unwrap();
    assert!(world.poll(&mut consumer, SECOND).unwrap().is_empty());

    let silence = klamm_sim::Fault::Delay(5 * SECOND);
    world.cluster().inject(klamm_sim::Injection::new(
        Api::ConsumerGroupHeartbeat,
        silence,
    ));
    world.cluster().recreate_topic("t").unwrap();
    world.cluster().append(("t", 0), ["new"]).unwrap();

    let event = world.poll_event(&mut consumer, SECOND).unwrap();
    assert!(matches!(event, Some(Event::Lost(_))), "{event:?}");
    assert!(world.poll(&mut consumer, 2 * SECOND).unwrap().is_empty());
    assert_eq!(world.poll(&mut consumer, 10 * SECOND).unwrap().len(), 1);
}

#[test]
fn a_static_leader_rebalances_on_restart_only_if_partitions_were_added() {
    let mut world = world_with(1);
    let mut restart = |partitions: Option<i32>| {
        partitions.inspect(|&total| world.cluster().grow_topic("t", total).unwrap());
        let mut consumer = world
            .consumer([("group.id", "g"), ("group.instance.id", "a")])
            .unwrap();
        consumer.subscribe(["t"]).unwrap();
        assert!(world.poll(&mut consumer, SECOND).unwrap().is_empty());
        let has_second = consumer.assignment().contains(&TopicPartition::new("t", 1));
        world.close(consumer).unwrap();
        (world.cluster().group("g").unwrap().generation, has_second)
    };
    assert_eq!(
        [None, None, Some(2), None].map(&mut restart),
        [(1, false), (1, false), (2, true), (2, true)]
    );
}

#[test]
fn a_retired_lane_closes_its_session_while_another_is_being_closed() -> Result<(), Failure> {
    let stall = Step::Stall {
        consumer: 0,
        millis: 8000,
    };
    play(
        alone(Assignor::ServerUniform, 3),
        [wait(1000), stall, wait(10_000)],
    )
}

#[test]
fn a_follower_with_no_known_address_costs_one_backoff() -> Result<(), Failure> {
    let setup = Setup {
        racks: true,
        release: Release::V4_4,
        ..alone(Assignor::ServerUniform, 2)
    };
    let toggle = Step::ToggleBroker { broker: 0 };
    play(setup, [wait(1000), toggle, wait(4000), toggle, wait(1000)])
}
