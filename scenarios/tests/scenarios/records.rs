//! What is delivered is what the log holds.

use std::assert_matches;

use klamm_core::{Event, Position, Seek};
use klamm_scenarios::{Kind, Scenario, Seen, Wait, World, ms, numbered, offsets, wait_until};
use klamm_testkit::{Codec, Record, StoredRecord};

use crate::support::{at, now_millis, position, range};

pub(crate) fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(every_codec_keeps_order_headers_nulls_timestamps_and_epochs),
        Scenario::new(log_append_time_is_the_brokers).kafka_only(),
        Scenario::new(compaction_holes_and_empty_batches_are_stepped_over),
        Scenario::new(read_committed_hides_aborted_records_and_waits_for_open_ones),
        Scenario::new(read_uncommitted_shows_every_record_and_no_marker),
        Scenario::in_group(a_commit_passes_trailing_markers_and_aborted_records),
        Scenario::new(each_partition_says_when_it_has_caught_up_and_again_after_more),
    ]
}

fn stored(seen: Vec<Seen>) -> Vec<StoredRecord> {
    seen.into_iter().map(|it| it.stored).collect()
}

fn every_codec_keeps_order_headers_nulls_timestamps_and_epochs(world: &World) {
    let topic = world.topic(1);
    let record = || Record::to(0);
    let batch = [
        record(),
        record().key("").value(""),
        record().key("tombstone").timestamp(1_600_000_000_000),
        record().value([0, 255, 10]).timestamp(1),
        record()
            .header("a", "1")
            .null_header("b")
            .header("a", "")
            .header("schlüssel", "2"),
        // Longer than one block of snappy or lz4.
        record().value("many words ".repeat(20_000)),
    ];
    for codec in Codec::ALL {
        world.writer(codec).send(&topic, batch.to_vec());
    }

    let seen = stored(world.reader().assign(&topic, [0]).catch_up(1));

    assert_eq!(seen.len(), 30);
    assert!(seen == world.read(&topic), "the records differ");
}

fn log_append_time_is_the_brokers(world: &World) {
    let topic = world.topic_set(1, &[("message.timestamp.type", "LogAppendTime")]);
    let began = now_millis();
    for codec in [Codec::None, Codec::Lz4] {
        let batch = [1000, 5000].map(|millis| Record::to(0).timestamp(millis));
        world.writer(codec).send(&topic, batch.to_vec());
    }

    let seen = stored(world.reader().assign(&topic, [0]).read(4));

    assert!(
        seen.iter()
            .all(|it| it.log_append_time && it.record.timestamp >= Some(began))
    );
    assert_eq!(seen, world.read(&topic));
}

fn compaction_holes_and_empty_batches_are_stepped_over(world: &World) {
    let settings = &[
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    let topic = world.topic_set(1, settings);
    // The first batch loses its last records, and the second all of them. Their times are far
    // enough apart for each to start a segment.
    for (keys, age) in ["abcd", "xy", "cdxy", "z"].into_iter().zip((1..5).rev()) {
        let time = now_millis() - age * 5000;
        let record = |key| Record::to(0).key([key]).value("v").timestamp(time);
        world.produce(&topic, keys.bytes().map(record).collect());
    }
    if let Kind::Sim(server) = world.kind() {
        server.cluster().compact((&topic, 0)).unwrap();
    }
    wait_until("the log is compacted", || world.read(&topic).len() == 7);

    // With one batch to a fetch, only its header can move the position.
    let setup = world.reader().set("max.partition.fetch.bytes", 1);
    let mut reader = setup.assign(&topic, [0]);
    assert_eq!(offsets(&reader.catch_up(1), 0), [0, 1, 6, 7, 8, 9, 10]);
    for hole in 2..6 {
        reader.seek((&topic, 0), Position::before(hole)).unwrap();
        assert_eq!(offsets(&reader.catch_up(1), 0), range(6..11));
    }
}

/// Interleaves two transactions. 0, 1 and 4 are committed, 2, 3 and 5 aborted, and 6 and 7 markers.
fn write_transactions(world: &World, topic: &str) {
    let (mut kept, mut dropped) = (world.transaction(), world.transaction());
    kept.send(topic, numbered(0, 0..2));
    dropped.send(topic, numbered(0, 2..4));
    kept.send(topic, numbered(0, 4..5));
    dropped.send(topic, numbered(0, 5..6));
    kept.commit();
    dropped.abort();
}

fn read_committed_hides_aborted_records_and_waits_for_open_ones(world: &World) {
    let topic = world.topic(1);
    write_transactions(world, &topic);
    let mut open = world.transaction();
    open.send(&topic, numbered(0, 8..10));
    world.produce(&topic, numbered(0, 10..11));

    let readers = [1, 1 << 20].map(|limit| {
        let setup = world.reader().set("max.partition.fetch.bytes", limit);
        let mut reader = setup.assign(&topic, [0]);
        assert_eq!(offsets(&reader.catch_up(1), 0), [0, 1, 4]);
        assert_eq!(
            (position(&reader, &topic, 0), reader.lag((&topic, 0))),
            (8, Some(0))
        );
        let marks = reader.watermarks([(&topic, 0)]).wait().unwrap();
        assert_eq!(marks[&at(&topic, 0)].end.offset().get(), 8);
        reader
    });
    open.commit();

    for mut reader in readers {
        assert_eq!(offsets(&reader.read(3), 0), range(8..11));
        reader.seek((&topic, 0), Position::before(3)).unwrap();
        assert_eq!(offsets(&reader.catch_up(1), 0), [4, 8, 9, 10]);
    }
}

fn read_uncommitted_shows_every_record_and_no_marker(world: &World) {
    let topic = world.topic(1);
    write_transactions(world, &topic);
    let mut open = world.transaction();
    open.send(&topic, numbered(0, 8..10));

    let setup = world.reader().set("isolation.level", "read_uncommitted");
    let mut reader = setup.assign(&topic, [0]);

    assert_eq!(offsets(&reader.catch_up(1), 0), [0, 1, 2, 3, 4, 5, 8, 9]);
    reader.seek((&topic, 0), Seek::End).unwrap();
    assert_eq!(position(&reader, &topic, 0), 10);
    open.abort();
}

fn a_commit_passes_trailing_markers_and_aborted_records(world: &World) {
    let topic = world.topic(1);
    write_transactions(world, &topic);

    let mut consumer = world.consumer().subscribe([&topic]);
    assert_eq!(offsets(&consumer.catch_up(1), 0), [0, 1, 4]);
    consumer.close().unwrap();

    assert_eq!(world.committed(&topic), [Some(8)]);
}

fn each_partition_says_when_it_has_caught_up_and_again_after_more(world: &World) {
    let topic = world.topic(2);
    world.produce_numbered(&topic, 1..2, 0..1200);
    let mut reader = world.reader().assign(&topic, 0..2);

    let (mut read, mut ends) = (0, Vec::new());
    let mut next_end = || {
        reader.next_event("catching up", |event| match event {
            Event::Records(records) => {
                read += records.len() as i64;
                None
            }
            Event::CaughtUp(end) => {
                Some((end.partition.partition, end.position.offset().get(), read))
            }
            other => panic!("{other:?}"),
        })
    };
    ends.extend([next_end(), next_end()]);
    ends.sort_unstable();
    assert_matches!(ends[..], [(0, 0, _), (1, 1200, 1200)], "{ends:?}");
    world.produce(&topic, numbered(0, 0..3));
    assert_eq!(next_end(), (0, 3, 1203));

    assert!(reader.poll_event(ms(1200)).unwrap().is_none());
}
