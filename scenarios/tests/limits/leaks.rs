//! Consumers that come and go leave nothing behind.

use std::sync::mpsc;

use klamm_core::CloseOptions;
use klamm_scenarios::{Driver, PATIENCE, unique, wait_until};
use klamm_testkit::{Codec, shared};
use libtest_mimic::Trial;

use crate::probe::{Args, Probe, report};
use crate::{adapters, test, usage};

/// Enough for the allocator and the cache of thread stacks to have grown to their working size.
const WARM_UP: u32 = 20;

/// The allocator's own unrest. Over 1,000 consumers it is half a KiB for each.
const MEMORY_NOISE: u64 = 512 << 10;

/// smol's pool is as large as it has ever had to be, and a dropped consumer overlaps the next.
const MOST_THREADS: u64 = 12;

pub(crate) const PROBE: Probe = Probe {
    name: "leaks",
    body: come_and_go,
};

pub(crate) fn all() -> Vec<Trial> {
    let cases = adapters().flat_map(|driver| [(driver, "", 30), (driver, "full::", 1000)]);
    let trial = |(driver, prefix, count): (Driver, _, _)| {
        let name = format!("{prefix}leaks::nothing_is_left::kafka::{}", driver.name);
        test(name, move || nothing_is_left(driver, count))
    };
    cases.map(trial).collect()
}

fn nothing_is_left(driver: Driver, consumers: u32) {
    let topic = shared().create_topic(2);
    let producer = shared().producer().codec(Codec::Lz4).open();
    producer.send_padded(&topic, 0..2, 0..100, 1000);
    let figures = PROBE.run(&[
        ("driver", &driver.name),
        ("topic", &topic),
        ("consumers", &consumers),
        ("bootstrap.servers", &shared().bootstrap()),
    ]);
    eprintln!("{}, {consumers} consumers: {figures:?}", driver.name);
    assert!(figures["threads after"] <= MOST_THREADS);
    assert_eq!(figures["sockets after"], figures["sockets before"]);
    assert_eq!(figures["descriptors after"], figures["descriptors before"]);
    assert!(figures["resident after"] <= figures["resident before"] + MEMORY_NOISE);
}

fn come_and_go(args: &Args) {
    for (when, count) in [("before", WARM_UP), ("after", args.get("consumers"))] {
        (0..count).for_each(|number| live_once(args, number % 2 == 0));
        // smol keeps its reactor and its pool for the life of the process.
        let is_ours = |name: &String| name != "async-io" && !name.starts_with("blocking-");
        let threads = || usage::threads().into_iter().filter(is_ours);
        wait_until("only the main thread is left", || threads().count() == 1);
        let descriptors = usage::descriptors();
        let sockets = descriptors.iter().filter(|it| it.starts_with("socket:"));
        report(&format!("sockets {when}"), sockets.count());
        report(&format!("threads {when}"), usage::threads().len());
        report(&format!("descriptors {when}"), descriptors.len());
        report(&format!("resident {when}"), usage::resident_data());
    }
}

/// Uses every kind of thread and connection, and ends with records unread.
fn live_once(args: &Args, closes: bool) {
    let mut consumer = args.consumer(&[("group.id", &unique("group")), ("max.poll.records", "10")]);
    consumer.subscribe([args.get::<String>("topic")]).unwrap();
    let records = consumer.poll(PATIENCE).unwrap();
    assert!(!records.is_empty(), "nothing came");
    let (done, outcome) = mpsc::channel();
    records.commit().then(move |it| done.send(it).unwrap());
    outcome.recv().unwrap().unwrap();
    if closes {
        consumer.close(CloseOptions::default()).unwrap();
    }
}
