//! A reader that has stalled, in front of far more data than its budget holds.

use std::thread;
use std::time::Instant;

use klamm_core::{ConsumerConfig, ConsumerHandle};
use klamm_scenarios::{PATIENCE, ms, unique};
use klamm_testkit::{Broker, Codec, Kafka, shared};
use libtest_mimic::Trial;

use crate::probe::{Args, Probe, report};
use crate::usage::{self, MIB};
use crate::{adapters, test};

/// What the process may hold beyond `fetch.buffer.bytes`, its own code included.
const OVERHEAD: u64 = 16 * MIB;

/// What a debug build is charged for its code.
const OPTIMISED_CODE: u64 = 8 * MIB;

const RECORD_SIZE: usize = 4000;

pub(crate) const PROBE: Probe = Probe {
    name: "stall",
    body: stall,
};

pub(crate) fn all() -> Vec<Trial> {
    let name = "stall::memory_stays_within_the_budget";
    vec![
        test(format!("{name}::kafka"), || {
            memory_stays_within_the_budget(shared(), 50, &[8]);
        }),
        test(format!("full::{name}::kafka"), || {
            memory_stays_within_the_budget(&Broker::start(), 1000, &[64, 8]);
        }),
    ]
}

fn memory_stays_within_the_budget(kafka: &Kafka, partitions: i32, budgets: &[u64]) {
    let topic = kafka.create_topic(partitions);
    let producer = kafka.producer().codec(Codec::Lz4).open();
    producer.send_padded(&topic, 0..partitions, 0..500, RECORD_SIZE);
    let ratio = compression_ratio(kafka, &topic);
    assert!(ratio >= 100, "the data compresses only {ratio} to 1");

    for (driver, budget) in adapters().flat_map(|it| budgets.iter().map(move |b| (it, b * MIB))) {
        let figures = PROBE.run(&[
            ("driver", &driver.name),
            ("topic", &topic),
            ("bootstrap.servers", &kafka.bootstrap()),
            ("group.id", &unique("group")),
            ("fetch.buffer.bytes", &budget),
        ]);
        let mib = |name: &str| figures[name] as f64 / MIB as f64;
        eprintln!(
            "{}, {partitions} partitions at {ratio} to 1, {} MiB: peak RSS {:.1} MiB without \
             polling, {:.1} holding {:.1} MiB of records, {:.1} after reading on, of which {:.1} is code",
            driver.name,
            budget / MIB,
            mib("idle"),
            mib("holding"),
            mib("held"),
            mib("resumed"),
            mib("code"),
        );
        assert!(figures["held"] > budget / 8, "the budget was not in use");
        // The code of a build without optimisation is larger than the whole allowance.
        let code = if cfg!(debug_assertions) {
            figures["code"].saturating_sub(OPTIMISED_CODE)
        } else {
            0
        };
        assert!(
            figures["resumed"] - code <= budget + OVERHEAD,
            "{figures:?}"
        );
    }
}

/// The bytes of one partition's values for each byte that it takes to fetch them.
fn compression_ratio(kafka: &Kafka, topic: &str) -> u64 {
    let config = ConsumerConfig::from_pairs([("bootstrap.servers", kafka.bootstrap())]);
    let mut consumer = klamm_std::Consumer::new(config.unwrap()).unwrap();
    consumer.assign([(topic, 0)]).unwrap();
    consumer.pause([(topic, 0)]).unwrap();
    klamm_std::Wait::wait(consumer.position((topic, 0))).unwrap();
    let received = |consumer: &ConsumerHandle| consumer.status().traffic.bytes_received;
    let before = received(&consumer);
    consumer.resume([(topic, 0)]).unwrap();
    let mut values = 0;
    while consumer.lag((topic, 0)) != Some(0) {
        let records = consumer.poll(PATIENCE).unwrap();
        assert!(!records.is_empty(), "nothing came");
        values += records.len() * RECORD_SIZE;
    }
    values as u64 / (received(&consumer) - before)
}

/// Stalls in both ways: it stops polling, and then it polls and finishes nothing.
fn stall(args: &Args) {
    let mut consumer = args.consumer(&[]);
    consumer.subscribe([args.get::<String>("topic")]).unwrap();
    let mut held = vec![consumer.poll(PATIENCE).unwrap()];
    until_nothing_moves(&consumer.clone(), || thread::sleep(ms(100)));
    report("idle", usage::peak_resident());
    // The kernel may take back pages of code that have not run for a while.
    let code = usage::resident_code();

    until_nothing_moves(&consumer.clone(), || {
        held.push(consumer.poll(ms(100)).unwrap());
    });
    let count: usize = held.iter().map(|records| records.len()).sum();
    report("held", count * RECORD_SIZE);
    report("holding", usage::peak_resident());

    held.into_iter().for_each(|records| records.ack());
    let mut unread = 4 * args.get::<usize>("fetch.buffer.bytes") / RECORD_SIZE;
    while unread > 0 {
        let records = consumer.poll(PATIENCE).unwrap();
        assert!(!records.is_empty(), "the reader did not recover");
        unread = unread.saturating_sub(records.len());
        records.ack();
    }
    report("resumed", usage::peak_resident());
    report("code", code.max(usage::resident_code()));
}

/// Repeats `step` until neither memory nor deliveries have changed for a second.
fn until_nothing_moves(consumer: &ConsumerHandle, mut step: impl FnMut()) {
    let (mut last, mut since) = (None, Instant::now());
    while since.elapsed() < ms(1000) {
        step();
        let status = consumer.status();
        // Empty responses come and go.
        let now = Some((status.memory_bytes >> 16, status.counters.records));
        if std::mem::replace(&mut last, now) != now {
            since = Instant::now();
        }
    }
}
