//! The quirks of other services: each is reproduced, and the client survives it.

use std::assert_matches;
use std::time::Duration;

use klamm_core::commit::Checkpoint;
use klamm_core::{Error, Event, GapCause, Position, ProducerRecord, Receipt};
use klamm_sim::{
    Api, Append, ClusterConfig, Fault, Flavour, Injection, Outcome, SimConsumer, World,
};

const SECOND: Duration = Duration::from_secs(1);

fn world_of(flavour: Flavour) -> World {
    let mut world = World::new(ClusterConfig {
        flavour,
        ..ClusterConfig::default()
    });
    world.cluster().create_topic("t", 1).unwrap();
    world
}

fn reader(world: &mut World, settings: &[(&str, &str)]) -> SimConsumer {
    let settings = [&[("group.id", "g")], settings].concat();
    let consumer = world.consumer(settings).unwrap();
    consumer.assign([("t", 0)]).unwrap();
    consumer
}

/// The offsets that come, and the causes of any gaps, until five seconds pass in silence.
fn read(world: &mut World, consumer: &mut SimConsumer) -> (Vec<i64>, Vec<GapCause>) {
    let (mut offsets, mut gaps) = (Vec::new(), Vec::new());
    while let Some(event) = world.poll_event(consumer, 5 * SECOND).unwrap() {
        match event {
            Event::Records(records) => {
                offsets.extend(records.iter().map(|record| record.offset().get()));
                records.ack();
            }
            Event::Gap(gap) => gaps.push(gap.cause),
            _ => {}
        }
    }
    (offsets, gaps)
}

/// Sends one value of `len` bytes, from a producer of its own.
fn write(world: &mut World, settings: &[(&str, &str)], len: usize) -> Result<Receipt, Error> {
    let producer = world.producer(settings.iter().copied())?;
    let send = world.send(&producer, ProducerRecord::to("t").value(vec![0; len]))?;
    world.wait(send)
}

/// Reads two records, which a new leader then replaces with three.
fn read_across_a_truncation(world: &mut World, consumer: &mut SimConsumer) -> Vec<i64> {
    world.cluster().append(("t", 0), ["a", "b"]).unwrap();
    assert_eq!(read(world, consumer), (vec![0, 1], vec![]));
    world.cluster().truncate(("t", 0), 0).unwrap();
    world.cluster().append(("t", 0), ["c", "d", "e"]).unwrap();
    let (offsets, gaps) = read(world, consumer);
    assert_eq!(gaps == [GapCause::Truncated], offsets.contains(&0));
    offsets
}

#[test]
fn event_hubs_is_read_across_leaders_and_restarts_without_topic_ids_or_true_epochs() {
    let mut world = world_of(Flavour::EventHubs);
    for round in 0..4 {
        let mut consumer = reader(&mut world, &[]);
        for (offset, broker) in (round * 3..).zip([2, 3, 1]) {
            world.cluster().move_leader(("t", 0), broker).unwrap();
            world.cluster().append(("t", 0), ["v"]).unwrap();
            assert_eq!(read(&mut world, &mut consumer), (vec![offset], vec![]));
        }
        world.close(consumer).unwrap();
    }
    assert_eq!(world.cluster().committed("g", ("t", 0)), Some(12));
}

#[test]
fn an_idle_connection_is_retired_before_event_hubs_drops_it_in_silence() {
    let commits_after_a_rest = |settings: &[(&str, &str)]| {
        let mut world = world_of(Flavour::EventHubs);
        let mut consumer = reader(&mut world, settings);
        read(&mut world, &mut consumer);
        world.run_for(245 * SECOND);
        let commit = consumer.commit_offsets([(("t", 0), Position::before(7))]);
        world.wait(commit.timeout(SECOND)).is_ok()
    };

    assert!(commits_after_a_rest(&[]));
    assert!(!commits_after_a_rest(&[(
        "connections.max.idle.ms",
        "540000"
    )]));
}

#[test]
fn commit_metadata_beyond_the_limit_of_event_hubs_fails_by_name() {
    let mut world = world_of(Flavour::EventHubs);
    let consumer = reader(&mut world, &[]);
    let mut commit = |len| {
        let checkpoint = Checkpoint::new(Position::before(1), "m".repeat(len));
        world.wait(consumer.commit_offsets([(("t", 0), checkpoint)]))
    };

    commit(1024).unwrap();
    let error = commit(1025).unwrap_err().to_string();
    assert!(error.contains("OFFSET_METADATA_TOO_LARGE"), "{error}");
}

#[test]
fn fetches_that_event_hubs_throttles_without_a_word_are_neither_errors_nor_a_flood() {
    let mut world = world_of(Flavour::EventHubs);
    world.cluster().append(("t", 0), ["v"]).unwrap();
    let throttle = Injection::new(Api::Fetch, Fault::Throttle(SECOND / 1000));
    world.cluster().inject(throttle.times(u64::MAX));
    let mut consumer = reader(&mut world, &[]);

    assert_eq!(read(&mut world, &mut consumer), (vec![], vec![]));
    assert!(world.cluster().requests(Api::Fetch) < 20);

    world.cluster().clear_injections();
    assert_eq!(read(&mut world, &mut consumer), (vec![0], vec![]));
}

#[test]
fn the_reply_that_event_hubs_gives_to_acks_0_costs_no_connection() {
    let mut world = world_of(Flavour::EventHubs);
    let producer = world.producer([("acks", "0")]).unwrap();

    for _ in 0..3 {
        let send = world.send(&producer, ProducerRecord::to("t").value("v"));
        world.wait(send.unwrap()).unwrap();
    }

    let traffic = producer.status().traffic;
    assert_eq!(traffic.responses, traffic.requests);
    assert_eq!(traffic.connection_failures, 0);
    assert_eq!(world.cluster().partition(("t", 0)).unwrap().end, 3);
}

#[test]
fn a_codec_that_event_hubs_lacks_fails_at_once_and_by_name() {
    let mut world = world_of(Flavour::EventHubs);

    write(&mut world, &[("compression.type", "gzip")], 10).unwrap();
    let error = write(&mut world, &[("compression.type", "lz4")], 10).unwrap_err();

    assert!(error.to_string().contains("compression.type"), "{error}");
    assert!(!error.may_be_written() && world.now() < SECOND);
}

#[test]
fn a_backlog_goes_in_requests_that_event_hubs_takes() {
    let mut world = world_of(Flavour::EventHubs);
    let producer = world.producer([("batch.size", "2000000")]).unwrap();
    let value = [0; 1000];

    for _ in 0..2500 {
        let send = world.send(&producer, ProducerRecord::to("t").value(&value));
        send.unwrap().detach();
    }

    world.wait(producer.flush()).unwrap();
    assert_eq!(producer.status().traffic.connection_failures, 0);
    // Only a single record can make a request that it hangs up on.
    let error = write(&mut world, &[("retries", "1")], 1_047_000).unwrap_err();
    assert!(
        error.to_string().contains("ended before it answered"),
        "{error}"
    );
}

#[test]
fn a_service_without_the_consumer_protocol_gives_an_error_that_names_it() {
    for flavour in [Flavour::EventHubs, Flavour::Redpanda] {
        let mut world = world_of(flavour);
        let settings = [("group.id", "g"), ("group.protocol", "consumer")];
        let mut consumer = world.consumer(settings).unwrap();
        consumer.subscribe(["t"]).unwrap();

        let error = world.poll(&mut consumer, 5 * SECOND).unwrap_err();

        assert_matches!(error, Error::Fatal(_));
        assert!(error.to_string().contains("group.protocol"), "{error}");
    }
}

#[test]
fn aborted_records_stay_hidden_when_redpanda_lists_their_transactions_backwards() {
    let mut world = world_of(Flavour::Redpanda);
    let cluster = world.cluster();
    for producer in [1, 2, 1] {
        let how = Append {
            transaction: Some(producer),
            ..Append::default()
        };
        cluster.append_with(("t", 0), how, ["aborted"]).unwrap();
        cluster
            .end_transaction(("t", 0), producer, Outcome::Abort)
            .unwrap();
        cluster.append(("t", 0), ["kept"]).unwrap();
    }

    let mut consumer = reader(&mut world, &[]);

    assert_eq!(read(&mut world, &mut consumer), (vec![2, 5, 8], vec![]));
}

#[test]
fn a_truncation_is_looked_up_on_redpanda_and_found_by_the_fetch_on_kafka() {
    for flavour in [Flavour::Redpanda, Flavour::Kafka] {
        let mut world = world_of(flavour);
        let mut consumer = reader(&mut world, &[]);

        let offsets = read_across_a_truncation(&mut world, &mut consumer);

        assert_eq!(offsets, [0, 1, 2]);
        let lookups = world.cluster().requests(Api::OffsetForLeaderEpoch);
        assert_eq!(lookups > 0, flavour == Flavour::Redpanda);
    }
}

#[test]
fn a_commit_is_validated_on_redpanda_even_if_the_leader_s_epoch_is_unknown() {
    let mut world = world_of(Flavour::Redpanda);
    world.cluster().append(("t", 0), ["a"]).unwrap();
    let mut first = reader(&mut world, &[]);
    read(&mut world, &mut first);
    world.close(first).unwrap();
    world.cluster().truncate(("t", 0), 0).unwrap();
    world.cluster().append(("t", 0), ["b", "c"]).unwrap();
    let unknown = Injection::new(Api::Metadata, Fault::LeaderEpoch(-1));
    world.cluster().inject(unknown.times(u64::MAX));

    let mut second = reader(&mut world, &[]);

    assert_eq!(
        read(&mut world, &mut second),
        (vec![0, 1], vec![GapCause::Truncated])
    );
}

#[test]
fn with_the_check_off_no_epoch_moves_a_position() {
    for flavour in [Flavour::Redpanda, Flavour::Kafka] {
        let mut world = world_of(flavour);
        let mut consumer = reader(&mut world, &[("check.truncation", "false")]);

        assert_eq!(read_across_a_truncation(&mut world, &mut consumer), [2]);
    }
}
