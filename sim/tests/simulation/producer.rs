//! Producers that a test drives call by call.

use std::time::Duration;

use klamm_core::{ProducerRecord, Result};
use klamm_sim::{Api, Fault, Injection, SimProducer, World};

const SECOND: Duration = Duration::from_secs(1);

fn world_and_producer(settings: &[(&str, &str)]) -> (World, SimProducer) {
    let mut world = World::default();
    world.cluster().create_topic("t", 1).unwrap();
    let producer = world.producer(settings.iter().copied()).unwrap();
    (world, producer)
}

fn values(world: &mut World, topic: &str) -> Vec<String> {
    let records = world.cluster().records((topic, 0)).unwrap();
    let text = |value: &[u8]| String::from_utf8_lossy(value).into_owned();
    records.map(|it| text(it.value.as_ref().unwrap())).collect()
}

#[test]
fn five_batches_whose_replies_are_lost_are_each_written_once() -> Result<()> {
    let (mut world, producer) = world_and_producer(&[("batch.size", "0")]);
    let first = world.send(&producer, ProducerRecord::to("t").value("0"))?;
    world.wait(first)?;
    world.set_latency(&producer, SECOND / 10);
    let send = |n: u8| world.send(&producer, ProducerRecord::to("t").value(n.to_string()));
    let sends = (1..=5).map(send).collect::<Result<Vec<_>>>()?;
    let written = |world: &mut World| (values(world, "t").len() == 6).then_some(());
    world.run_until(SECOND, written).unwrap();
    assert_eq!(producer.status().records_written, 1);

    (0..world.cluster().connections()).for_each(|socket| world.cut(&producer, socket));

    for (offset, send) in (1..).zip(sends) {
        assert_eq!(world.wait(send)?.offset().map(i64::from), Some(offset));
    }
    assert_eq!(values(&mut world, "t"), ["0", "1", "2", "3", "4", "5"]);
    assert_eq!(world.cluster().requests(Api::Produce), 11);
    Ok(())
}

#[test]
fn a_relay_that_crashes_before_its_sends_are_written_loses_nothing() -> Result<()> {
    let (mut world, producer) = world_and_producer(&[]);
    world.cluster().create_topic("in", 1).unwrap();
    world.cluster().append(("in", 0), ["a", "b"]).unwrap();
    let relay = |world: &mut World, producer: &SimProducer| -> Result<_> {
        let mut consumer = world.consumer([("group.id", "relay")])?;
        consumer.subscribe(["in"])?;
        let records = world.poll(&mut consumer, 60 * SECOND)?;
        for record in &records {
            let loud = record.value().map(<[u8]>::to_ascii_uppercase);
            world
                .send(producer, ProducerRecord::to("t").value(loud))?
                .detach();
        }
        if world.wait(producer.flush().timeout(SECOND)).is_ok() {
            world.wait(records.commit())?;
        }
        Ok(consumer)
    };
    let outage = Injection::new(Api::Produce, Fault::Disconnect).times(u64::MAX);
    world.cluster().inject(outage);
    let consumer = relay(&mut world, &producer)?;
    world.crash(consumer);
    world.crash(producer);
    world.run_for(SECOND);
    world.cluster().clear_injections();

    let producer = world.producer([("client.id", "second")])?;
    relay(&mut world, &producer)?;

    assert_eq!(values(&mut world, "t"), ["A", "B"]);
    assert_eq!(world.cluster().committed("relay", ("in", 0)), Some(2));
    world.close_producer(producer)
}

#[test]
fn a_first_batch_finds_its_connection_and_its_id_ready_when_it_has_lingered() -> Result<()> {
    let (mut world, producer) = world_and_producer(&[("linger.ms", "1000")]);
    world.set_latency(&producer, SECOND / 20);
    let send = world.send(&producer, ProducerRecord::to("t").value("v"))?;
    let taken = world.now();

    world.wait(send)?;

    assert!(world.now() - taken < SECOND * 12 / 10);
    Ok(())
}
