//! The machines together, on a virtual clock, under faults that real Kafka cannot be made to have.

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
