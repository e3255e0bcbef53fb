//! Small things that several files of scenarios say.

use std::fmt::Display;
use std::ops::Range;
use std::time::SystemTime;

use klamm_core::{
    Committed, ConsumerHandle, Event, Gap, GapCause, PartitionStatus, Pending, Position, Records,
    TopicPartition,
};
use klamm_scenarios::{Consumer, Relay, Wait, World, wait_until};
use klamm_testkit::proxy::{Action, Proxy, api};

pub(crate) fn range(offsets: Range<i64>) -> Vec<i64> {
    offsets.collect()
}

pub(crate) fn at(topic: &str, partition: i32) -> TopicPartition {
    TopicPartition::new(topic, partition)
}

pub(crate) fn now_millis() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

#[track_caller]
pub(crate) fn position(consumer: &ConsumerHandle, topic: &str, partition: i32) -> i64 {
    let position = consumer.position((topic, partition)).wait().unwrap();
    position.offset().get()
}

#[track_caller]
pub(crate) fn partition_status(
    consumer: &ConsumerHandle,
    topic: &str,
    partition: i32,
) -> PartitionStatus {
    consumer.status().partitions[&at(topic, partition)].clone()
}

/// A topic of one partition with `records`, and a member without auto commit behind a relay.
pub(crate) fn relayed_member(world: &World, records: u64) -> (String, Relay, Consumer) {
    let (topic, relay) = (world.topic_with(1, records), world.relay());
    let setup = world.consumer().via(&relay).manual_commit();
    let consumer = setup.subscribe([&topic]);
    (topic, relay, consumer)
}

/// Commits an offset of partition 0.
pub(crate) fn commit_at(consumer: &ConsumerHandle, topic: &str, offset: i64) -> Pending<Committed> {
    consumer.commit_offsets([((topic, 0), Position::before(offset))])
}

/// The next delivery, once a cause of errors has been mended. Some may still be queued.
#[track_caller]
pub(crate) fn records_after_errors(consumer: &mut Consumer) -> Records {
    consumer.poll_until("records", |polled| match polled {
        Ok(Some(Event::Records(records))) => Some(records),
        _ => None,
    })
}

/// The cause, start and end of each gap.
pub(crate) fn jumps(gaps: &[Gap]) -> Vec<(GapCause, i64, i64)> {
    let jump = |gap: &Gap| (gap.cause, gap.from.offset().get(), gap.to.offset().get());
    gaps.iter().map(jump).collect()
}

/// Keeps the responses of one API from the client, until the proxy heals.
pub(crate) fn hold(proxy: &Proxy, api: i16) {
    proxy.on_response(api, |_| Action::Hold);
}

/// Holds only the fetch responses in which `text` is found.
pub(crate) fn hold_fetches_with(proxy: &Proxy, text: &'static str) {
    proxy.on_response(api::FETCH, move |frame| {
        let has_it = frame
            .bytes
            .windows(text.len())
            .any(|it| it == text.as_bytes());
        if has_it {
            Action::Hold
        } else {
            Action::Forward
        }
    });
}

#[track_caller]
pub(crate) fn await_held(proxy: &Proxy) {
    wait_until("a response is held", || proxy.held() > 0);
}

#[track_caller]
pub(crate) fn assert_says(message: &impl Display, phrases: &[&str]) {
    let message = message.to_string();
    for phrase in phrases {
        assert!(message.contains(phrase), "{phrase:?} is not in {message:?}");
    }
}
