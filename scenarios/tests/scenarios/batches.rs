//! Batches of unusual shapes. Each scenario checks that the broker really sent that shape.

use std::assert_matches;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use klamm_core::Error;
use klamm_scenarios::{Kind, Scenario, World, ms, numbered, offsets, wait_until, wire};
use klamm_testkit::{Codec, Record};

use crate::raw::Raw;
use crate::support::{assert_says, position, range};

pub(crate) fn all() -> Vec<Scenario> {
    let scenarios = [
        Scenario::new(data_and_control_batches_that_compaction_has_emptied_are_stepped_over),
        Scenario::new(a_lone_abort_marker_hides_nothing_that_its_producer_commits_later),
        Scenario::new(a_batch_that_the_limit_cuts_short_is_fetched_again_at_once),
        Scenario::new(snappy_is_read_without_javas_framing),
        Scenario::new(a_batch_that_cannot_be_decoded_is_named_and_skipped_only_when_told),
    ];
    scenarios.map(Scenario::one_driver).into()
}

/// The size of a batch's header, which is all that an empty one has.
const HEADER: usize = 61;

/// The whole batches at the start of `log`, and what is left after them.
fn split(mut log: &[u8]) -> (Vec<&[u8]>, &[u8]) {
    let mut batches = Vec::new();
    while let Some(length) = log.get(8..12)
        && let length = u32::from_be_bytes(length.try_into().unwrap()) as usize
        && let Some(batch) = log.split_off(..12 + length)
    {
        batches.push(batch);
    }
    (batches, log)
}

fn is_control(batch: &[u8]) -> bool {
    batch[22] & 0x20 != 0
}

/// The cleaner keeps the header of each producer's last batch.
fn data_and_control_batches_that_compaction_has_emptied_are_stepped_over(world: &World) {
    let settings = &[
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", "0"),
    ];
    let topic = world.topic_set(1, settings);
    let (raw, record) = (Raw::new(world, &topic), |key| {
        vec![Record::to(0).key(key).value("v")]
    });
    raw.produce_idempotently("a");
    raw.abort_nothing_then_commit(world, None);
    world.produce(&topic, record("a"));

    let mut writer = world.writer(Codec::None);
    wait_until("both kinds of batch are empty", || {
        thread::sleep(ms(150));
        writer.send(&topic, record("roll"));
        if let Kind::Sim(server) = world.kind() {
            server.cluster().compact((&topic, 0)).unwrap();
        }
        let log = raw.log();
        let (batches, _) = split(&log);
        let has_empty =
            |kind| (batches.iter()).any(|it| it.len() == HEADER && is_control(it) == kind);
        has_empty(false) && has_empty(true)
    });

    for limit in [1, 1 << 20] {
        let setup = world.reader().set("max.partition.fetch.bytes", limit);
        let mut reader = setup.assign(&topic, [0]);
        assert_eq!(reader.catch_up(1)[0].offset, 2);
        assert_eq!(position(&reader, &topic, 0), world.end_offsets(&topic)[0]);
    }
}

fn a_lone_abort_marker_hides_nothing_that_its_producer_commits_later(world: &World) {
    let topic = world.topic(1);
    let raw = Raw::new(world, &topic);
    raw.abort_nothing_then_commit(world, Some("kept"));
    let log = raw.log();
    assert!(
        split(&log)
            .0
            .into_iter()
            .map(is_control)
            .eq([true, false, true])
    );

    for limit in [1, 1 << 20] {
        let setup = world.reader().set("max.partition.fetch.bytes", limit);
        let mut reader = setup.assign(&topic, [0]);
        let seen = reader.read(1);
        assert_eq!((seen[0].offset, seen[0].text()), (1, "kept"));
        reader.idle_until("it is past the last marker", |it| {
            position(it, &topic, 0) == 3
        });
    }
}

/// Any backoff would outlast the scenario.
fn a_batch_that_the_limit_cuts_short_is_fetched_again_at_once(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    world.produce_padded(&topic, 0..1, 0..200, 1000);
    let stubs = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&stubs);
    wire::on_fetched(&relay, move |partition| {
        let (_, stub) = split(partition.records.as_deref().unwrap_or_default());
        count.fetch_add((!stub.is_empty()).into(), Ordering::Relaxed);
    });

    let mut reader = (world.reader().via(&relay))
        .set("max.partition.fetch.bytes", 25_000)
        .set("retry.backoff.ms", 600_000)
        .set("retry.backoff.max.ms", 600_000)
        .assign(&topic, [0]);

    assert_eq!(offsets(&reader.read(200), 0), range(0..200));
    assert!(stubs.load(Ordering::Relaxed) > 0);
}

fn snappy_is_read_without_javas_framing(world: &World) {
    let topic = world.topic(1);
    let raw = Raw::new(world, &topic);
    raw.produce_raw_snappy("one block");
    assert!(!raw.log()[HEADER..].starts_with(b"\x82SNAPPY"));

    let seen = world.reader().assign(&topic, [0]).read(1);

    assert_eq!(seen[0].text(), "one block");
}

/// With the CRC unchecked, the damage is left for the codec or the records' reader to find.
fn a_batch_that_cannot_be_decoded_is_named_and_skipped_only_when_told(world: &World) {
    for codec in [Codec::None, Codec::Gzip] {
        let (topic, relay) = (world.topic(1), world.relay());
        let mut writer = world.writer(codec);
        for numbers in [0..3, 3..5, 5..8] {
            writer.send(&topic, numbered(0, numbers));
        }
        wire::on_fetched(&relay, |partition| {
            let log = partition.records.take().unwrap_or_default();
            let batches = split(&log).0.into_iter().flat_map(|batch| {
                let mut batch = batch.to_vec();
                if batch.starts_with(&3_i64.to_be_bytes()) {
                    batch[HEADER..].fill(0xff);
                }
                batch
            });
            partition.records = Some(batches.collect());
        });
        let setup = world.reader().via(&relay).set("check.crcs", false);
        let mut reader = setup.assign(&topic, [0]);

        let (before, error) = reader.read_until_error();
        assert_eq!(offsets(&before, 0), range(0..3));
        assert_matches!(error, Error::Corrupt { .. });
        assert_says(&error, &[&format!("{topic}-0"), "offsets 3 to 4"]);
        assert_eq!(position(&reader, &topic, 0), 3);

        reader.skip_corrupt((&topic, 0)).unwrap();
        assert_eq!(offsets(&reader.read(3), 0), range(5..8));
    }
}
