//! Which partition a record goes to.

use std::collections::BTreeSet;

use klamm_core::{Partitioner, ProducerRecord};
use klamm_scenarios::{Scenario, Setup, Wait, World, wait_until};
use klamm_testkit::{Record, tools};

pub(super) fn all() -> Vec<Scenario> {
    let all = [
        Scenario::new(keys_land_where_java_puts_them).kafka_only(),
        Scenario::new(keys_land_where_librdkafka_puts_them).kafka_only(),
        Scenario::new(records_without_a_key_fill_a_batch_at_a_time),
        Scenario::new(a_partitioner_places_what_names_no_partition),
        Scenario::new(added_partitions_come_into_use),
    ];
    all.map(Scenario::one_driver).into()
}

/// Keys of every length up to 20, with bytes that are negative in Java.
fn keys() -> impl Iterator<Item = Vec<u8>> {
    (1..=100).map(|n: u8| (0..=n % 20).map(|at| n.wrapping_mul(at + 37)).collect())
}

/// Sends `keys` as another client has, and checks that each is on one partition only.
#[track_caller]
fn assert_agrees(world: &World, topic: &str, setup: &Setup, keys: Vec<Vec<u8>>) {
    let producer = setup.producer();
    for key in &keys {
        producer
            .send(ProducerRecord::to(topic).key(key))
            .unwrap()
            .detach();
    }
    producer.close().unwrap();

    let log = world.read(topic);
    assert_eq!(log.len(), 2 * keys.len());
    let places = log
        .into_iter()
        .map(|it| (it.record.key, it.record.partition));
    assert_eq!(
        BTreeSet::from_iter(places).len(),
        BTreeSet::from_iter(keys).len()
    );
    assert!(world.end_offsets(topic).iter().all(|&end| end > 0));
}

fn keys_land_where_java_puts_them(world: &World) {
    let topic = world.topic(7);
    let keys: Vec<_> = keys().chain([Vec::new()]).collect();
    world
        .kafka()
        .produce(&topic, keys.iter().map(|key| Record::to(-1).key(&**key)));

    assert_agrees(world, &topic, &world.reader(), keys);
}

fn keys_land_where_librdkafka_puts_them(world: &World) {
    const SCRIPT: &str = "import sys, confluent_kafka
producer = confluent_kafka.Producer({'bootstrap.servers': sys.argv[1]})
for key in sys.argv[3:]:
    producer.produce(sys.argv[2], key=bytes.fromhex(key))
sys.exit(producer.flush(60))";
    let topic = world.topic(7);
    let hex = |key: Vec<u8>| {
        key.iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<String>()
    };
    let mut python = tools::python().unwrap();
    python.args(["-c", SCRIPT, &world.bootstrap(), &topic]);
    assert!(python.args(keys().map(hex)).status().unwrap().success());

    let setup = world.reader().set("partitioner", "consistent_random");
    assert_agrees(world, &topic, &setup, keys().collect());
}

fn records_without_a_key_fill_a_batch_at_a_time(world: &World) {
    let topic = world.topic(3);
    let producer = world.reader().set("batch.size", 1200).producer();

    let record = || ProducerRecord::to(&topic).value(&[0; 100]);
    let sends: Vec<_> = (0..1000)
        .map(|_| producer.send(record()).unwrap())
        .collect();
    let partitions: Vec<_> = sends
        .into_iter()
        .map(|it| it.wait().unwrap().partition())
        .collect();

    assert!(
        partitions
            .chunk_by(|a, b| a == b)
            .all(|run| run.len() % 10 == 0)
    );
    assert_eq!(BTreeSet::from_iter(partitions).len(), 3);
}

struct UrgentLast;

impl Partitioner for UrgentLast {
    fn partition(&self, record: &ProducerRecord<'_>, count: i32) -> Option<i32> {
        (record.value.as_deref()? == b"urgent").then_some(count - 1)
    }
}

fn a_partitioner_places_what_names_no_partition(world: &World) {
    let topic = world.topic(2);
    let producer = world
        .reader()
        .producer_with(|it| it.partitioner(UrgentLast));
    let place = |record| producer.send(record).unwrap().wait().unwrap().partition();
    let keyed = |key| ProducerRecord::to(&topic).key(key);

    assert_eq!(place(keyed("key-1").value("urgent")), 1);
    assert_eq!(place(keyed("key-1").value("urgent").partition(0)), 0);
    assert_eq!([place(keyed("key-0")), place(keyed("key-1"))], [1, 0]);
}

fn added_partitions_come_into_use(world: &World) {
    let topic = world.topic(1);
    let (eager, usual) = (
        world.reader().set("metadata.max.age.ms", 100),
        world.reader(),
    );
    let (eager, usual) = (eager.producer(), usual.producer());
    let record = || ProducerRecord::to(&topic).key("key-0");
    for producer in [&eager, &usual] {
        assert_eq!(
            producer.send(record()).unwrap().wait().unwrap().partition(),
            0
        );
    }

    world.grow_topic(&topic, 2);

    usual.send(record().partition(1)).unwrap().wait().unwrap();
    wait_until("the key moves", || {
        eager.send(record()).unwrap().wait().unwrap().partition() == 1
    });
}
