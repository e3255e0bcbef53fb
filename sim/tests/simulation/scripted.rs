//! Consumers that a test drives call by call.

use std::assert_matches;
use std::time::Duration;

use klamm_core::{Error, Event};
use klamm_sim::{SimConsumer, World};

const SECOND: Duration = Duration::from_secs(1);

fn world() -> World {
    let mut world = World::default();
    world.cluster().create_topic("t", 1).unwrap();
    world.cluster().append(("t", 0), ["a", "b"]).unwrap();
    world
}

fn member(world: &mut World) -> SimConsumer {
    let consumer = world.consumer([("group.id", "g")]).unwrap();
    consumer.subscribe(["t"]).unwrap();
    consumer
}

#[test]
fn unfinished_records_go_to_another_member_once_a_crashed_one_has_expired() {
    let mut world = world();
    let mut first = member(&mut world);
    let unfinished = world.poll(&mut first, SECOND).unwrap();
    world.crash(first);

    let mut second = member(&mut world);
    let again = world.poll(&mut second, 60 * SECOND).unwrap();
    assert_eq!((unfinished.len(), again.len()), (2, 2));
    assert_eq!(world.now().as_secs(), 45);
}

#[test]
fn a_member_that_was_frozen_past_its_session_hears_of_the_loss_first() {
    let mut world = world();
    let mut consumer = member(&mut world);
    world.poll(&mut consumer, SECOND).unwrap().ack();
    world.cluster().append(("t", 0), ["c"]).unwrap();
    world.run_for(SECOND);

    world.freeze(&consumer, 50 * SECOND);
    world.run_for(50 * SECOND);
    let mut events = std::iter::from_fn(|| world.poll_event(&mut consumer, SECOND).unwrap());
    let first = events.find(|it| !matches!(it, Event::CaughtUp(_)));
    assert_matches!(first, Some(Event::Lost(_)));
}

#[test]
fn a_commit_to_a_blocked_coordinator_ends_at_its_timeout() {
    let mut world = world();
    let mut consumer = member(&mut world);
    let records = world.poll(&mut consumer, SECOND).unwrap();
    world.block(&consumer, 1, 10 * SECOND);

    let result = world.wait(records.commit().timeout(2 * SECOND));
    assert_matches!(result, Err(Error::Timeout { .. }));
    assert_eq!(
        (
            world.now().as_secs(),
            world.cluster().committed("g", ("t", 0))
        ),
        (2, None)
    );
    world.run_for(10 * SECOND);
    assert_eq!(world.cluster().committed("g", ("t", 0)), Some(2));
}
