//! Kafka's error codes: those that pass are retried in silence, and the others are named.
//!
//! The relay writes each code into an otherwise true response.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{
    FetchRequest, FetchResponse, FindCoordinatorRequest, ListOffsetsRequest, ListOffsetsResponse,
    OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse,
};
use kafka_protocol::protocol::Request;
use klamm_core::{ErrorCode, Position};
use klamm_scenarios::{Relay, Scenario, Seen, Wait, World, offsets, wire};

use crate::support::{
    assert_says, at, commit_at, partition_status, range, records_after_errors, relayed_member,
};

pub(crate) fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(a_fetch_is_retried_after_an_error_that_passes),
        Scenario::new(a_fetch_that_is_refused_for_good_is_named_and_moves_nothing),
        Scenario::new(a_lookup_is_retried_unless_it_is_forbidden),
        Scenario::in_group(a_commit_is_retried_after_an_error_that_passes),
        Scenario::in_group(a_commit_that_is_refused_for_good_is_named),
        Scenario::new(a_group_that_may_not_be_looked_up_fails_calls_by_name).one_driver(),
        Scenario::in_group(an_error_is_never_taken_for_the_lack_of_a_commit),
    ]
}

/// Has `spoil` put `code` into the next response that it says it could. The result says if it has.
fn refuse_once<R: Request + 'static>(
    relay: &Relay,
    code: Code,
    spoil: fn(&mut R::Response, i16) -> Option<()>,
) -> impl Fn() -> bool + use<R> {
    let struck = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&struck);
    wire::on_response::<R>(relay, move |response| {
        if !flag.load(Ordering::Relaxed) && spoil(response, code.code()).is_some() {
            flag.store(true, Ordering::Relaxed);
        }
    });
    move || struck.load(Ordering::Relaxed)
}

fn in_fetch(response: &mut FetchResponse, code: i16) -> Option<()> {
    let partition = response.responses.first_mut()?.partitions.first_mut()?;
    (partition.error_code, partition.records) = (code, None);
    Some(())
}

fn in_lookup(response: &mut ListOffsetsResponse, code: i16) -> Option<()> {
    let partition = response.topics.first_mut()?.partitions.first_mut()?;
    (partition.error_code, partition.offset) = (code, -1);
    Some(())
}

fn in_commit(response: &mut OffsetCommitResponse, code: i16) -> Option<()> {
    response
        .topics
        .first_mut()?
        .partitions
        .first_mut()?
        .error_code = code;
    Some(())
}

fn in_committed(response: &mut OffsetFetchResponse, code: i16) -> Option<()> {
    (response.error_code, response.topics) = (code, Vec::new());
    Some(())
}

fn name(code: Code) -> String {
    ErrorCode::new(code.code()).to_string()
}

/// Reads the topic's five records, though the first response of one API carries `code`.
fn assert_reads_despite<R: Request + 'static>(
    world: &World,
    topic: &str,
    code: Code,
    spoil: fn(&mut R::Response, i16) -> Option<()>,
) {
    let relay = world.relay();
    let struck = refuse_once::<R>(&relay, code, spoil);
    let mut reader = world.reader().via(&relay).assign(topic, [0]);

    assert_eq!(offsets(&reader.catch_up(1), 0), range(0..5), "{code}");
    assert!(struck() && reader.gaps().is_empty(), "{code}");
}

fn a_fetch_is_retried_after_an_error_that_passes(world: &World) {
    let topic = world.topic_with(1, 5);
    // One of each kind. The fetcher's own tests have every code.
    for code in [
        Code::NotLeaderOrFollower,
        Code::UnknownTopicId,
        Code::UnknownServerError,
    ] {
        assert_reads_despite::<FetchRequest>(world, &topic, code, in_fetch);
    }
    for code in [Code::FetchSessionIdNotFound, Code::FetchSessionTopicIdError] {
        assert_reads_despite::<FetchRequest>(world, &topic, code, |response, code| {
            *response = FetchResponse::default().with_error_code(code);
            Some(())
        });
    }
}

fn a_fetch_that_is_refused_for_good_is_named_and_moves_nothing(world: &World) {
    let topic = world.topic_with(1, 5);
    for code in [Code::TopicAuthorizationFailed, Code::CorruptMessage] {
        let relay = world.relay();
        wire::on_response::<FetchRequest>(&relay, move |it| _ = in_fetch(it, code.code()));
        let mut reader = world.reader().via(&relay).assign(&topic, [0]);

        let error = reader.next_error();
        assert_says(&error, &[&format!("{topic}-0"), &name(code)]);
        assert_eq!(partition_status(&reader, &topic, 0).last_error, Some(error));

        relay.heal();
        assert_eq!(
            offsets(&Seen::all(&records_after_errors(&mut reader)), 0),
            range(0..5)
        );
    }
}

fn a_lookup_is_retried_unless_it_is_forbidden(world: &World) {
    let topic = world.topic_with(1, 5);
    for code in [
        Code::NotLeaderOrFollower,
        Code::OffsetNotAvailable,
        Code::UnknownTopicOrPartition,
        Code::UnknownServerError,
    ] {
        assert_reads_despite::<ListOffsetsRequest>(world, &topic, code, in_lookup);
    }

    let (relay, code) = (world.relay(), Code::TopicAuthorizationFailed);
    wire::on_response::<ListOffsetsRequest>(&relay, move |it| _ = in_lookup(it, code.code()));
    let mut reader = world.reader().via(&relay).assign(&topic, [0]);
    assert_says(&reader.next_error(), &[&topic, &name(code)]);
    assert_says(
        &reader.watermarks([(&topic, 0)]).wait().unwrap_err(),
        &[&name(code)],
    );
}

fn a_commit_is_retried_after_an_error_that_passes(world: &World) {
    let (topic, relay, mut consumer) = relayed_member(world, 5);
    consumer.read(5);

    for code in [
        Code::NotCoordinator,
        Code::CoordinatorNotAvailable,
        Code::RequestTimedOut,
        Code::CoordinatorLoadInProgress,
        Code::UnknownTopicOrPartition,
    ] {
        let struck = refuse_once::<OffsetCommitRequest>(&relay, code, in_commit);
        let outcome = consumer.commit_partitions([(&topic, 0)]).wait();
        assert!(outcome.is_ok() && struck(), "{code}: {outcome:?}");
    }
    assert_eq!(consumer.status().counters.losses, 0);
}

fn a_commit_that_is_refused_for_good_is_named(world: &World) {
    let (_, relay, mut consumer) = relayed_member(world, 5);
    consumer.read(5);

    for code in [
        Code::GroupAuthorizationFailed,
        Code::TopicAuthorizationFailed,
        Code::InvalidCommitOffsetSize,
    ] {
        let struck = refuse_once::<OffsetCommitRequest>(&relay, code, in_commit);
        let error = consumer.commit_acknowledged().wait().unwrap_err();
        assert_says(&error, &[&name(code)]);
        assert!(struck() && !error.is_retriable());
    }
    assert_eq!(consumer.commit_acknowledged().wait().unwrap().len(), 1);
}

fn a_group_that_may_not_be_looked_up_fails_calls_by_name(world: &World) {
    let (topic, relay, code) = (
        world.topic(1),
        world.relay(),
        Code::GroupAuthorizationFailed,
    );
    wire::on_response::<FindCoordinatorRequest>(&relay, move |it| it.error_code = code.code());
    let consumer = world.consumer().via(&relay).open();

    let lookup = consumer.committed([(&topic, 0)]).wait().unwrap_err();
    let commit = commit_at(&consumer, &topic, 1).wait().unwrap_err();

    for error in [lookup, commit] {
        assert_says(&error, &[&name(code)]);
        assert!(!error.is_retriable());
    }
}

fn an_error_is_never_taken_for_the_lack_of_a_commit(world: &World) {
    let topic = world.topic_with(1, 5);
    let commit = [(at(&topic, 0), Position::before(3))];
    let setup = || world.consumer().manual_commit();
    setup().open().commit_offsets(commit).wait().unwrap();

    // Code 0 leaves a response that merely omits the partition.
    for code in [
        Code::NotCoordinator,
        Code::CoordinatorNotAvailable,
        Code::CoordinatorLoadInProgress,
        Code::Unknown(0),
        Code::GroupAuthorizationFailed,
    ] {
        let relay = world.relay();
        let struck = refuse_once::<OffsetFetchRequest>(&relay, code, in_committed);
        let mut consumer = setup().via(&relay).subscribe([&topic]);

        if code == Code::GroupAuthorizationFailed {
            assert_says(&consumer.next_error(), &[&name(code)]);
        }
        assert_eq!(offsets(&consumer.catch_up(1), 0), range(3..5), "{code}");
        assert!(struck());
        consumer.close().unwrap();
    }
}
