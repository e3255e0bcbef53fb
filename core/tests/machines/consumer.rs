//! The machines together, on a virtual clock, under faults that real Kafka cannot be made to have.

use klamm_core::{LeaderEpoch, Position};
use klamm_sim::{Api, Fault, Injection, World};

use crate::support::{at, ms};

#[test]
fn a_throttle_of_a_millisecond_ends_by_itself() {
    let mut world = World::default();
    world.cluster().create_topic("t", 1).unwrap();
    world.cluster().append(at(0), ["v"; 10]).unwrap();
    let throttle = Injection::new(Api::Fetch, Fault::Throttle(ms(1)));
    world.cluster().inject(throttle.times(3));
    let mut consumer = world.consumer([("client.id", "a")]).unwrap();
    consumer.assign([at(0)]).unwrap();

    assert_eq!(world.poll(&mut consumer, ms(1000)).unwrap().len(), 10);
    assert!(world.cluster().requests(Api::Fetch) > 3);
    assert_eq!(consumer.status().traffic.connection_failures, 0);
}

#[test]
fn a_position_from_a_later_epoch_waits_a_minute_for_its_leader() {
    for (is_elected, next) in [(true, 6), (false, 0)] {
        let mut world = World::default();
        world.cluster().create_topic("t", 1).unwrap();
        world.cluster().append(at(0), ["v"; 10]).unwrap();
        let mut consumer = world.consumer([("client.id", "a")]).unwrap();
        consumer.assign([at(0)]).unwrap();
        let position = Position::before(6).with_leader_epoch(LeaderEpoch::new(1));
        consumer.seek(at(0), position).unwrap();

        assert!(world.poll(&mut consumer, ms(50_000)).unwrap().is_empty());
        if is_elected {
            world.cluster().move_leader(at(0), 2).unwrap();
        }

        let records = world.poll(&mut consumer, ms(20_000)).unwrap();
        assert_eq!(records.iter().next().unwrap().offset().get(), next);
        assert_eq!(consumer.status().counters.gaps, u64::from(!is_elected));
    }
}
