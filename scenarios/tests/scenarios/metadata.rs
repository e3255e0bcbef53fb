//! Metadata that is stale or incomplete, as a lagging or starting broker gives it.

use kafka_protocol::messages::{FetchRequest, MetadataRequest, MetadataResponse};
use klamm_scenarios::wire::{self, Tap};
use klamm_scenarios::{Consumer, Relay, Scenario, World, numbered, offsets};
use klamm_testkit::proxy::api;

use crate::support::{partition_status, range};

pub(crate) fn all() -> Vec<Scenario> {
    let scenarios = [
        Scenario::new(a_leader_of_an_older_epoch_is_ignored_and_one_of_an_equal_epoch_is_taken)
            .three_brokers()
            .sim_only(),
        Scenario::new(a_partition_without_a_leader_keeps_its_epoch_and_holds_up_no_other),
        Scenario::new(metadata_that_omits_a_partition_or_every_broker_changes_nothing),
        Scenario::new(a_partition_that_metadata_omits_at_first_is_read_once_it_is_listed),
    ];
    scenarios.map(Scenario::one_driver).into()
}

fn curious_reader(world: &World, relay: &Relay, topic: &str, partitions: i32) -> Consumer {
    let setup = world.reader().via(relay).set("metadata.max.age.ms", 20);
    (setup.set("retry.backoff.max.ms", 100)).assign(topic, 0..partitions)
}

/// Changes all metadata from now on, and waits until the reader has had several such answers.
fn mislead(
    reader: &mut Consumer,
    relay: &Relay,
    change: impl Fn(&mut MetadataResponse) + Clone + Send + 'static,
) {
    for proxy in relay.brokers() {
        wire::on_response::<MetadataRequest>(proxy, change.clone());
    }
    let asked = || -> usize { (relay.brokers().iter().map(|it| it.requests(api::METADATA))).sum() };
    let before = asked();
    reader.idle_until("it has asked again and again", |_| asked() > before + 4);
}

/// Says who leads partition 0.
fn led_by(broker: i32, epoch: i32) -> impl Fn(&mut MetadataResponse) + Clone {
    move |response| {
        let partitions = response.topics.iter_mut().flat_map(|it| &mut it.partitions);
        for partition in partitions.filter(|it| it.partition_index == 0) {
            (partition.leader_id, partition.leader_epoch) = (broker.into(), epoch);
        }
    }
}

fn without_partition_1(response: &mut MetadataResponse) {
    for topic in &mut response.topics {
        topic.partitions.retain(|it| it.partition_index != 1);
    }
}

fn a_leader_of_an_older_epoch_is_ignored_and_one_of_an_equal_epoch_is_taken(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    world.move_leader(&topic, 0, 2);
    world.produce(&topic, numbered(0, 0..1));
    let mut reader = curious_reader(world, &relay, &topic, 1);
    let epoch = reader.read(1)[0].leader_epoch.unwrap();

    mislead(&mut reader, &relay, led_by(1, epoch - 1));
    world.produce(&topic, numbered(0, 1..2));
    assert_eq!(offsets(&reader.read(1), 0), [1]);
    assert_eq!(relay.broker(1).requests(api::FETCH), 0);

    mislead(&mut reader, &relay, led_by(3, epoch));
    reader.idle_until("it asks the new leader", |_| {
        relay.broker(3).requests(api::FETCH) > 0
    });
}

fn a_partition_without_a_leader_keeps_its_epoch_and_holds_up_no_other(world: &World) {
    let (topic, relay) = (world.topic_with(2, 1), world.relay());
    let mut reader = curious_reader(world, &relay, &topic, 2);
    reader.read(2);
    let leader = partition_status(&reader, &topic, 0).leader.unwrap();
    let fetches = Tap::<FetchRequest>::on(&relay);

    mislead(&mut reader, &relay, led_by(-1, -1));
    assert_eq!(partition_status(&reader, &topic, 0).leader, None);
    world.produce_numbered(&topic, 0..2, 1..3);
    assert_eq!(offsets(&reader.read(2), 1), [1, 2]);

    wire::on_response::<MetadataRequest>(&relay, led_by(leader.get(), -1));
    assert_eq!(offsets(&reader.read(2), 0), [1, 2]);
    let topics = fetches.requests().into_iter().flat_map(|it| it.topics);
    for asked in topics.flat_map(|it| it.partitions) {
        assert_eq!(
            (asked.current_leader_epoch, asked.last_fetched_epoch),
            (0, 0)
        );
    }
}

fn metadata_that_omits_a_partition_or_every_broker_changes_nothing(world: &World) {
    let (topic, relay) = (world.topic(2), world.relay());
    let mut reader = curious_reader(world, &relay, &topic, 2);
    reader.catch_up(2);

    let knows_nothing = |it: &mut MetadataResponse| (it.brokers, it.topics) = (vec![], vec![]);
    for change in [without_partition_1, knows_nothing] {
        mislead(&mut reader, &relay, change);
        world.produce_numbered(&topic, 0..2, 0..1);
        assert_eq!(offsets(&reader.read(2), 1).len(), 1);
    }
}

/// The next regular refresh is minutes away.
fn a_partition_that_metadata_omits_at_first_is_read_once_it_is_listed(world: &World) {
    let (topic, relay) = (world.topic_with(2, 3), world.relay());
    let mut omissions = 0..1;
    wire::on_response::<MetadataRequest>(&relay, move |response| {
        if !response.topics.is_empty() && omissions.next().is_some() {
            without_partition_1(response);
        }
    });

    let seen = world.reader().via(&relay).assign(&topic, 0..2).read(6);

    assert_eq!(offsets(&seen, 1), range(0..3));
}
