use klamm_testkit::{Record, eventually, shared, unique, wait_until};

use crate::program::Program;

#[test]
#[ignore = "needs real Kafka"]
fn a_table_is_complete_when_loaded_and_then_follows_its_topic() {
    let kafka = shared();
    let topic = (kafka.topic(&unique("table")).partitions(4))
        .set("cleanup.policy", "compact")
        .set("segment.ms", 100)
        .set("min.cleanable.dirty.ratio", 0)
        .create();
    let put = |partition, key: &str, value: &str| Record::to(partition).key(key).value(value);

    // Partition 0 has holes, 1 ends in a commit marker, 2 in an aborted record, and 3 is empty.
    let deletion = Record::to(0).key("gone");
    kafka.produce(&topic, [put(0, "a", "old"), put(0, "gone", "x"), deletion]);
    wait_until("the first record is compacted away", || {
        kafka.produce(&topic, [put(0, "a", "1")]);
        kafka.read(&topic)[0].offset > 0
    });
    let producer = kafka.producer().transactional().open();
    producer.begin();
    producer.send(&topic, [put(1, "b", "2"), put(2, "c", "3")]);
    producer.commit();
    producer.begin();
    producer.send(&topic, [put(2, "c", "aborted")]);
    producer.abort();

    let mut table = Program::start(env!("CARGO_BIN_EXE_compacted_table"), &[&topic]);
    let loaded = eventually("it has loaded", || table.lines().pop());
    assert_eq!(loaded, r#"loaded {"a": "1", "b": "2", "c": "3"}"#);

    kafka.produce(&topic, [put(3, "d", "4")]);
    wait_until("it has followed", || table.lines().len() == 2);
    kafka.produce(&topic, [Record::to(1).key("b")]);
    wait_until("it has followed again", || table.lines().len() == 3);
    table.finish();
    assert_eq!(
        table.lines()[1..],
        [
            r#"now {"a": "1", "b": "2", "c": "3", "d": "4"}"#,
            r#"now {"a": "1", "c": "3", "d": "4"}"#
        ]
    );
}
