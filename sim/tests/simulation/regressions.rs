//! Situations that few generated scenarios reach.

use std::assert_matches;
use std::time::Duration;

use klamm_core::{CaughtUp, Event, TopicPartition};
use klamm_sim::{
    Api, Append, Assignor, Call, Compression, Failure, Fault, Injection, Outcome, Scenario, Setup,
    Step, World,
};

const SECOND: Duration = Duration::from_secs(1);

fn world_with(partitions: i32) -> World {
    let mut world = World::default();
    world.cluster().create_topic("t", partitions).unwrap();
    world
}

/// One consumer of one partition in each topic.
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

fn append(partition: u8, batches: u8, large: bool) -> Step {
    Step::Append {
        partition,
        batches,
        records: 5,
        large,
        codec: Compression::None,
        transaction: None,
    }
}

/// Tries several timings. With a seed that is a multiple of 8, wake-ups are checked at every moment.
fn play(setup: Setup, steps: impl Into<Vec<Step>>) -> Result<(), Failure> {
    let steps = steps.into();
    (0..64).step_by(8).try_for_each(|seed| {
        let (setup, steps) = (Setup { seed, ..setup }, steps.clone());
        Scenario { setup, steps }.run().map(drop)
    })
}

#[test]
fn caught_up_comes_between_the_records_that_it_was_between_in_the_log() {
    let mut world = world_with(1);
    let mut consumer = world.consumer([("client.id", "a")]).unwrap();
    consumer.assign([("t", 0)]).unwrap();
    // Compressed batches are decoded ahead of the poll, so one delivery could take both.
    let how = Append {
        compression: Compression::Lz4,
        transaction: None,
    };
    for value in ["before", "after"] {
        world.cluster().append_with(("t", 0), how, [value]).unwrap();
        world.run_for(SECOND);
    }

    assert_eq!(world.poll(&mut consumer, SECOND).unwrap().len(), 1);
    let event = world.poll_event(&mut consumer, SECOND).unwrap();
    let is_at_one = |at: &CaughtUp| at.position.offset().get() == 1;
    assert_matches!(&event, Some(Event::CaughtUp(at)) if is_at_one(at));
    assert_eq!(world.poll(&mut consumer, SECOND).unwrap().len(), 1);
}

#[test]
fn caught_up_after_aborted_records_comes_before_later_ones() {
    let mut world = world_with(1);
    let append = |world: &mut World, compression, transaction| {
        let how = Append {
            compression,
            transaction,
        };
        world.cluster().append_with(("t", 0), how, ["v"]).unwrap();
    };
    append(&mut world, Compression::None, Some(1));
    world
        .cluster()
        .end_transaction(("t", 0), 1, Outcome::Abort)
        .unwrap();
    let mut consumer = world.consumer([("client.id", "a")]).unwrap();
    consumer.assign([("t", 0)]).unwrap();
    world.run_for(SECOND);
    append(&mut world, Compression::Lz4, None);
    world.run_for(SECOND);

    let first = world.poll_event(&mut consumer, SECOND).unwrap();

    assert_matches!(first, Some(Event::CaughtUp(_)));
}

#[test]
fn a_recreated_topic_is_not_read_until_the_coordinator_assigns_it() {
    let mut world = world_with(1);
    let mut consumer = world
        .consumer([("group.id", "g"), ("group.protocol", "consumer")])
        .unwrap();
    consumer.subscribe(["t"]).unwrap();
    assert!(world.poll(&mut consumer, SECOND).unwrap().is_empty());

    let silence = Fault::Delay(5 * SECOND);
    world
        .cluster()
        .inject(Injection::new(Api::ConsumerGroupHeartbeat, silence));
    world.cluster().recreate_topic("t").unwrap();
    world.cluster().append(("t", 0), ["new"]).unwrap();

    let event = world.poll_event(&mut consumer, SECOND).unwrap();
    assert_matches!(event, Some(Event::Lost(_)));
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
    let setup = Setup {
        consumers: 2,
        partitions: 4,
        ..alone(Assignor::ServerUniform, 2)
    };
    let (stop, crash) = (
        Step::ToggleBroker { broker: 0 },
        Step::Crash { consumer: 0 },
    );
    play(setup, [wait(780), stop, wait(2340), crash, wait(4000)])
}

#[test]
fn a_follower_with_no_known_address_costs_one_backoff() {
    let mut world = world_with(1);
    world.cluster().stop_broker(2).unwrap();
    let consumer = world.consumer([("client.rack", "rack-2")]).unwrap();
    consumer.assign([("t", 0)]).unwrap();
    world.run_for(SECOND * 12 / 10);
    // No metadata comes to wake the engine by the way.
    let slow = Injection::new(Api::Metadata, Fault::Delay(10 * SECOND));
    world.cluster().inject(slow);
    let fetches = world.cluster().requests(Api::Fetch);

    world.cluster().start_broker(2).unwrap();
    world.run_for(SECOND * 15 / 100);

    assert_eq!(world.cluster().requests(Api::Fetch), fetches + 1);
}

#[test]
fn a_partition_that_a_static_member_gave_up_before_restarting_finds_an_owner() -> Result<(), Failure>
{
    let setup = Setup {
        static_members: true,
        ..alone(Assignor::CooperativeSticky, 1)
    };
    let (stall, start) = (
        Step::Stall {
            consumer: 0,
            millis: 4500,
        },
        Step::Start { consumer: 1 },
    );
    play(setup, [stall, wait(1000), start])
}

#[test]
fn an_application_that_holds_assigned_is_not_left_unwoken_with_news() -> Result<(), Failure> {
    let linger = Step::Linger {
        consumer: 0,
        millis: 2000,
    };
    let marker = Step::EndTransaction {
        partition: 0,
        producer: 0,
        outcome: Outcome::Abort,
    };
    play(alone(Assignor::Range, 1), [linger, marker, wait(1000)])
}

#[test]
fn a_stalled_application_buffers_no_more_than_its_budget() -> Result<(), Failure> {
    let setup = Setup {
        small_memory: true,
        ..alone(Assignor::Range, 1)
    };
    let stall = Step::Stall {
        consumer: 0,
        millis: 2000,
    };
    play(setup, [wait(100), stall, append(0, 60, true), wait(1000)])
}

#[test]
fn a_member_that_is_cut_off_from_its_coordinator_stops_reading() -> Result<(), Failure> {
    let (moved, block) = (
        Step::MoveCoordinator { broker: 1 },
        Step::Block {
            consumer: 0,
            broker: 1,
            millis: 9000,
        },
    );
    play(
        alone(Assignor::Range, 2),
        [moved, wait(1000), block, wait(4000), wait(4000)],
    )
}

#[test]
fn a_commit_that_keeps_being_refused_ends_by_its_deadline() -> Result<(), Failure> {
    const LOADING: i16 = 14;
    let refuse = Step::Inject {
        api: Api::OffsetCommit,
        fault: Fault::Error(LOADING),
        times: 50,
    };
    let commit = Step::Call {
        consumer: 0,
        call: Call::Commit,
    };
    play(
        alone(Assignor::Range, 1),
        [refuse, wait(100), commit, wait(5000)],
    )
}

#[test]
fn a_reader_that_is_slower_than_a_trickle_of_fetches_keeps_up() {
    let mut world = world_with(1);
    let mut consumer = world.consumer([("group.id", "g")]).unwrap();
    consumer.subscribe(["t"]).unwrap();
    assert!(world.poll(&mut consumer, SECOND).unwrap().is_empty());

    for _ in 0..20 {
        for _ in 0..30 {
            world.cluster().append(("t", 0), ["one"]).unwrap();
            world.run_for(SECOND / 100);
        }
        world.poll(&mut consumer, SECOND).unwrap().ack();
    }

    let lag = consumer.lag(("t", 0)).unwrap();
    assert!(lag <= 60, "it is {lag} records behind");
}

#[test]
fn a_broker_that_was_down_when_last_tried_is_not_blamed_when_another_fails() {
    let mut world = world_with(2);
    world.isolate(Some(1));
    let quick = [("socket.connection.setup.timeout.ms", "1000")];
    let mut consumer = world.consumer(quick).unwrap();
    consumer.assign([("t", 0), ("t", 1)]).unwrap();
    assert!(world.poll(&mut consumer, 3 * SECOND).unwrap().is_empty());
    consumer.assign([("t", 1)]).unwrap();
    world.run_for(2 * SECOND);
    world.isolate(None);
    world.run_for(60 * SECOND);

    world.wait(consumer.partitions("t")).unwrap();
    world.cluster().cut_connections(2).unwrap();

    assert!(world.poll(&mut consumer, 5 * SECOND).unwrap().is_empty());
}
