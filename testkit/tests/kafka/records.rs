use klamm_testkit::{Codec, Commit, Record, StoredRecord, shared, unique};

fn values(records: &[StoredRecord]) -> Vec<&str> {
    let values = records.iter().map(|stored| stored.record.value.as_deref());
    values
        .map(|value| str::from_utf8(value.unwrap()).unwrap())
        .collect()
}

#[test]
#[ignore = "needs real Kafka"]
fn records_come_back_as_sent_under_every_codec() {
    let kafka = shared();
    let records = [
        Record::to(0).timestamp(1),
        Record::to(0).key("").value("").timestamp(3),
        Record::to(1)
            .key([0xff, 0])
            .value("grüße")
            .header("ä", "1")
            .null_header("ä")
            .header("", "")
            .timestamp(2),
    ];
    for codec in Codec::ALL {
        let topic = kafka.create_topic(2);
        let producer = kafka.producer().codec(codec).open();

        assert_eq!(producer.send(&topic, records.clone()), [0, 1, 0]);

        let read: Vec<_> = kafka.read(&topic).into_iter().map(|s| s.record).collect();
        assert_eq!(read, records, "{codec:?}");
    }
}

#[test]
#[ignore = "needs real Kafka"]
fn a_topic_grows_loses_records_and_is_made_again() {
    let kafka = shared();
    let topic = kafka.create_topic(1);
    kafka.grow_topic(&topic, 2);
    kafka.produce_numbered(&topic, 0..2, 0..3);
    kafka.delete_records(&topic, 0, 2);
    assert_eq!(kafka.end_offsets(&topic), [3, 3]);
    assert_eq!(values(&kafka.read(&topic)), ["2", "0", "1", "2"]);

    kafka.delete_topic(&topic);
    let again = kafka.topic(&topic);
    again
        .set("message.timestamp.type", "LogAppendTime")
        .create();
    kafka.producer().open().send_padded(&topic, [0], 7..8, 4);

    let read = kafka.read(&topic);
    assert_eq!(values(&read), ["7..."]);
    assert!(read[0].log_append_time);
}

#[test]
#[ignore = "needs real Kafka"]
fn only_committed_transactions_show() {
    let kafka = shared();
    let (topic, group) = (kafka.create_topic(1), unique("group"));
    let producer = kafka.producer().transactional().open();
    let write = |value: &str, offset| {
        producer.begin();
        producer.send(&topic, [Record::to(0).value(value)]);
        producer.send_offsets(&group, &[Commit::new(&topic, 0, offset)]);
    };

    write("committed", 1);
    producer.commit();
    write("aborted", 2);
    producer.abort();
    assert_eq!(kafka.end_offsets(&topic), [4]);
    write("open", 3);
    drop(producer);
    kafka.produce(&topic, [Record::to(0).value("behind")]);

    assert_eq!(values(&kafka.read(&topic)), ["committed"]);
    assert_eq!(
        values(&kafka.read_uncommitted(&topic)),
        ["committed", "aborted", "open", "behind"]
    );
    assert_eq!(kafka.committed_offsets(&group, &topic), [Some(1)]);
}

#[test]
#[ignore = "needs real Kafka"]
fn commits_keep_their_metadata_and_epoch() {
    let kafka = shared();
    let (topic, group) = (kafka.create_topic(2), unique("group"));
    assert_eq!(kafka.describe_group(&group), None);
    let commits = [Commit {
        metadata: "note".to_owned(),
        leader_epoch: Some(0),
        ..Commit::new(&topic, 1, 5)
    }];

    kafka.set_committed(&group, &commits);

    assert_eq!(kafka.committed(&group), commits);
    assert_eq!(kafka.committed_offsets(&group, &topic), [None, Some(5)]);
}

#[test]
#[ignore = "needs real Kafka"]
#[should_panic(expected = "no_such_quota")]
fn a_refusal_fails_the_test_in_kafkas_words() {
    let client = unique("client");
    shared().set_quota(&client, "consumer_byte_rate", Some(10_000.0));
    shared().set_quota(&client, "consumer_byte_rate", None);
    shared().set_quota(&client, "no_such_quota", Some(1.0));
}
