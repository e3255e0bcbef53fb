//! Producing. On real Kafka, the Java client reads back what was written.

mod failures;
mod placing;
mod retries;
mod writing;

use std::ops::Range;

use klamm_core::{Pending, ProducerRecord, Receipt, Result};
use klamm_scenarios::{Producer, Scenario, Wait, World};

pub(crate) fn all() -> Vec<Scenario> {
    let files = [
        writing::all(),
        placing::all(),
        failures::all(),
        retries::all(),
    ];
    files.into_iter().flatten().collect()
}

/// Sends each of `numbers`, in decimal, to partition 0.
#[track_caller]
fn send(producer: &Producer, topic: &str, numbers: Range<i64>) -> Vec<Pending<Receipt>> {
    let record = |number: i64| {
        ProducerRecord::to(topic)
            .partition(0)
            .value(number.to_string())
    };
    numbers.map(|n| producer.send(record(n)).unwrap()).collect()
}

fn results(sends: Vec<Pending<Receipt>>) -> Vec<Result<Receipt>> {
    sends.into_iter().map(Wait::wait).collect()
}

/// The offsets of sends that must succeed.
#[track_caller]
fn acknowledged(sends: Vec<Pending<Receipt>>) -> Vec<i64> {
    let offset = |result: Result<Receipt>| result.unwrap().offset().unwrap().get();
    results(sends).into_iter().map(offset).collect()
}

/// The numbers in the log, by partition and offset. Spaces after one are padding.
fn logged(world: &World, topic: &str) -> Vec<i64> {
    let number = |value: Vec<u8>| String::from_utf8(value).unwrap().trim().parse().unwrap();
    let log = world.read(topic).into_iter();
    log.map(|it| number(it.record.value.unwrap())).collect()
}

/// Bytes that no codec can shrink.
fn noise(len: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| rng.u8(..)).collect()
}
