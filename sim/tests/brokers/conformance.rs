//! One set of scenarios, run against the simulator and against real Kafka.

use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use klamm_core::record::BatchProducer;
use klamm_testkit::{eventually, wait_until};
use uuid::Uuid;

use crate::stage::{BATCH, Stage, error, recently};
use crate::wire::{Wire, fetch, from, name, only, sizes};

/// Makes two tests of each scenario.
macro_rules! on_both {
    ($($scenario:ident),* $(,)?) => {
        mod simulated {$(
            #[test]
            fn $scenario() {
                let brokers = std::num::NonZeroU8::MIN;
                let config = klamm_sim::ClusterConfig { brokers, ..Default::default() };
                let server = klamm_sim::Server::start(config).unwrap();
                super::$scenario(super::Stage::new(server.bootstrap_servers()));
            }
        )*}
        mod kafka4 {$(
            #[test]
            #[ignore = "needs real Kafka"]
            fn $scenario() {
                super::$scenario(super::Stage::new(klamm_testkit::shared().bootstrap().to_owned()));
            }
        )*}
    };
}

on_both![
    byte_limits_cut_the_last_batch_and_never_the_first,
    a_session_reports_changes_only_and_takes_turns,
    bad_offsets_and_epochs_are_refused,
    a_long_poll_blocks_its_connection_until_records_come,
    a_repeated_batch_is_written_once_and_a_skipped_one_refused,
    offsets_are_found_by_time,
    topics_only_grow_and_are_deleted_once,
    a_classic_group_checks_generations_but_not_ownership,
    a_restarted_static_member_fences_its_predecessor,
    a_consumer_group_moves_a_partition_only_once_it_is_released,
    a_static_member_must_release_its_instance_id,
];

fn byte_limits_cut_the_last_batch_and_never_the_first(mut stage: Stage) {
    for partition in [0, 0, 1] {
        stage.write(partition, None);
    }
    let mut read = |max_bytes: usize| {
        let request = fetch(stage.id, [from(0, 1), from(1, 0)]).with_max_bytes(max_bytes as i32);
        sizes(&stage.wire.call(13, &request))
    };
    assert_eq!(read(1), [(0, BATCH), (1, 0)]);
    assert_eq!(read(BATCH + 20), [(0, BATCH + 20), (1, 0)]);
    assert_eq!(read(2 * BATCH + 20), [(0, 2 * BATCH), (1, 0)]);
    assert_eq!(read(3 * BATCH), [(0, 2 * BATCH), (1, BATCH)]);
}

fn a_session_reports_changes_only_and_takes_turns(mut stage: Stage) {
    let both = fetch(stage.id, [from(0, 0), from(1, 0)]).with_session_epoch(0);
    let opened = stage.wire.call(13, &both);
    assert_eq!(sizes(&opened), [(0, 0), (1, 0)]);
    let next = |epoch| {
        FetchRequest::default()
            .with_session_id(opened.session_id)
            .with_session_epoch(epoch)
            .with_max_bytes(1)
    };
    assert_eq!(sizes(&stage.wire.call(13, &next(1))), []);

    stage.write(0, None);
    stage.write(1, None);
    assert_eq!(sizes(&stage.wire.call(13, &next(2))), [(0, BATCH), (1, 0)]);
    assert_eq!(sizes(&stage.wire.call(13, &next(3))), [(1, BATCH)]);
    assert_eq!(
        error(stage.wire.call(13, &next(3)).error_code),
        Some(InvalidFetchSessionEpoch)
    );

    let forgotten = ForgottenTopic::default()
        .with_topic_id(stage.id)
        .with_partitions(vec![0, 1]);
    let emptied = stage
        .wire
        .call(13, &next(4).with_forgotten_topics_data(vec![forgotten]));
    assert_eq!((emptied.error_code, emptied.session_id), (0, 0));
    assert_eq!(
        error(stage.wire.call(13, &next(5)).error_code),
        Some(FetchSessionIdNotFound)
    );
}

fn bad_offsets_and_epochs_are_refused(mut stage: Stage) {
    stage.write(0, None);
    let mut refusal = |id, partition| error(stage.wire.fetch_one(id, partition).error_code);
    assert_eq!(refusal(stage.id, from(0, 3)), Some(OffsetOutOfRange));
    assert_eq!(refusal(stage.id, from(2, 0)), Some(UnknownTopicOrPartition));
    assert_eq!(
        refusal(Uuid::from_u128(99), from(0, 0)),
        Some(UnknownTopicId)
    );
    assert_eq!(
        refusal(stage.id, from(0, 0).with_current_leader_epoch(1)),
        Some(UnknownLeaderEpoch)
    );
    assert_eq!(
        refusal(stage.id, from(0, 0).with_last_fetched_epoch(1)),
        Some(OffsetOutOfRange)
    );

    let beyond = stage
        .wire
        .fetch_one(stage.id, from(0, 3).with_last_fetched_epoch(0));
    assert_eq!(
        (
            beyond.error_code,
            beyond.diverging_epoch.epoch,
            beyond.diverging_epoch.end_offset
        ),
        (0, 0, 2)
    );
}

fn a_long_poll_blocks_its_connection_until_records_come(mut stage: Stage) {
    let poll = |wait| {
        fetch(stage.id, [from(0, 0)])
            .with_min_bytes(1)
            .with_max_wait_ms(wait)
    };
    let started = Instant::now();
    stage.wire.send(13, &poll(200));
    stage.wire.send(13, &poll(20_000));
    assert_eq!(
        only(stage.wire.receive::<FetchRequest>(13)).records,
        Some(Bytes::new())
    );
    assert!(started.elapsed() >= Duration::from_millis(190));

    stage.write(0, None);
    assert_eq!(sizes(&stage.wire.receive::<FetchRequest>(13)), [(0, BATCH)]);
    assert!(started.elapsed() < Duration::from_secs(20));
}

fn a_repeated_batch_is_written_once_and_a_skipped_one_refused(mut stage: Stage) {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let id = eventually("a producer id", || {
        Some(stage.wire.call(4, &request).producer_id.0).filter(|&id| id >= 0)
    });
    let write = |epoch, base_sequence| {
        stage.write(
            0,
            Some(BatchProducer {
                id,
                epoch,
                base_sequence,
            }),
        )
    };
    assert_eq!(write(0, 0), (None, 0));
    assert_eq!(write(0, 2), (None, 2));
    assert_eq!(write(0, 0), (None, 0));
    assert_eq!(write(0, 6), (Some(OutOfOrderSequenceNumber), -1));
    assert_eq!(write(1, 4), (Some(OutOfOrderSequenceNumber), -1));
    assert_eq!(write(1, 0), (None, 4));
    assert_eq!(write(0, 4), (Some(InvalidProducerEpoch), -1));
}

fn offsets_are_found_by_time(mut stage: Stage) {
    stage.write(0, None);
    let mut at = |timestamp| {
        let partition = ListOffsetsPartition::default().with_timestamp(timestamp);
        let topic = ListOffsetsTopic::default()
            .with_name(name(&stage.topic))
            .with_partitions(vec![partition]);
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_topics(vec![topic]);
        let found = stage
            .wire
            .call(7, &request)
            .topics
            .remove(0)
            .partitions
            .remove(0);
        (found.offset, found.timestamp, found.leader_epoch)
    };
    assert_eq!(at(-2), (0, -1, 0));
    assert_eq!(at(-1), (2, -1, 0));
    assert_eq!(at(recently() + 1), (1, recently() + 1000, 0));
    assert_eq!(at(recently() + 1001), (-1, -1, -1));
}

fn topics_only_grow_and_are_deleted_once(mut stage: Stage) {
    let mut grow = |count| {
        let topic = CreatePartitionsTopic::default()
            .with_name(name(&stage.topic))
            .with_count(count)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(5000);
        error(stage.wire.call(3, &request).results[0].error_code)
    };
    assert_eq!((grow(3), grow(3)), (None, Some(InvalidPartitions)));
    wait_until("it has grown", || {
        stage.wire.describe(&stage.topic).partitions.len() == 3
    });

    let delete = DeleteTopicsRequest::default()
        .with_topic_names(vec![name(&stage.topic)])
        .with_timeout_ms(5000);
    let mut delete = || error(stage.wire.call(5, &delete).responses[0].error_code);
    assert_eq!((delete(), delete()), (None, Some(UnknownTopicOrPartition)));
}

fn a_classic_group_checks_generations_but_not_ownership(mut stage: Stage) {
    assert_eq!(stage.commit("nobody", 1, 0), Some(GroupIdNotFound));
    assert_eq!(stage.commit("", -1, 0), None);
    let first = stage.new_member_id();
    assert_eq!(
        stage
            .wire
            .call(9, &stage.join_request(&first))
            .generation_id,
        1
    );
    assert_eq!(stage.commit(&first, 1, 0), Some(RebalanceInProgress));
    assert_eq!(stage.sync(&first, 1), None);
    assert_eq!(stage.commit(&first, 1, 0), None);
    assert_eq!(stage.commit(&first, 1, 2), Some(UnknownTopicOrPartition));
    assert_eq!(stage.commit("", -1, 0), Some(UnknownMemberId));

    let (second, mut other) = (stage.new_member_id(), Wire::to(&stage.address));
    other.send(9, &stage.join_request(&second));
    wait_until("a rebalance", || {
        stage.heartbeat(&first, None, 1) == Some(RebalanceInProgress)
    });
    assert_eq!(stage.commit(&first, 1, 0), None);
    assert_eq!(stage.sync(&first, 1), Some(RebalanceInProgress));
    let led = stage.wire.call(9, &stage.join_request(&first));
    assert_eq!(
        (led.generation_id, &led.leader, led.members.len()),
        (2, &first, 2)
    );
    assert_eq!(other.receive::<JoinGroupRequest>(9).members, []);
    assert_eq!(stage.heartbeat(&second, None, 2), None);
    assert_eq!(stage.commit(&first, 1, 0), Some(IllegalGeneration));
}

fn a_restarted_static_member_fences_its_predecessor(mut stage: Stage) {
    let join = stage
        .join_request(&StrBytes::default())
        .with_group_instance_id(Some("a".into()));
    let old = stage.wire.call(9, &join);
    assert_eq!(stage.sync(&old.member_id, 1), None);

    let new = stage.wire.call(9, &join);
    assert_eq!(
        (new.generation_id, new.skip_assignment, &new.leader),
        (1, true, &new.member_id)
    );
    assert_eq!(
        stage.heartbeat(&old.member_id, Some("a"), 1),
        Some(FencedInstanceId)
    );
    assert_eq!(stage.heartbeat(&new.member_id, Some("a"), 1), None);
}

fn a_consumer_group_moves_a_partition_only_once_it_is_released(mut stage: Stage) {
    assert_eq!(stage.beat("a", None, 0, &[0]), Err(InvalidRequest));
    let old = stage.join_alone("a", None);
    let (mut new, nothing) = stage.beat("b", None, 0, &[]).unwrap();
    assert_eq!(nothing, [0; 0]);
    let kept = eventually("a partition is revoked", || {
        let (epoch, kept) = stage.beat("a", None, old, &[0, 1]).unwrap();
        assert_eq!(epoch, old);
        Some(kept).filter(|kept| kept.len() == 1)
    });
    let moved = 1 - kept[0];
    let still_nothing;
    (new, still_nothing) = stage.beat("b", None, new, &[]).unwrap();
    assert_eq!(still_nothing, [0; 0]);
    assert_eq!(stage.commit("a", old, moved), None);

    assert_eq!(stage.beat("a", None, old, &kept), Ok((new, kept.clone())));
    assert_eq!(stage.beat("b", None, new, &[]), Ok((new, vec![moved])));
    assert_eq!(stage.commit("a", old, kept[0]), None);
    assert_eq!(stage.commit("a", old, moved), Some(StaleMemberEpoch));
    assert_eq!(stage.commit("a", new, moved), None);
    assert_eq!(stage.beat("a", None, old, &kept), Ok((new, kept.clone())));
    assert_eq!(stage.beat("a", None, old, &[0, 1]), Err(FencedMemberEpoch));
    assert_eq!(stage.beat("a", None, 0, &[]), Ok((new, kept)));
    assert_eq!(stage.beat("c", None, new, &[]), Err(UnknownMemberId));
}

fn a_static_member_must_release_its_instance_id(mut stage: Stage) {
    let epoch = stage.join_alone("a", Some("x"));
    assert_eq!(
        stage.beat("b", Some("x"), 0, &[]),
        Err(UnreleasedInstanceId)
    );
    assert_eq!(
        stage.beat("a", Some("x"), 0, &[]),
        Err(UnreleasedInstanceId)
    );
    assert_eq!(stage.beat("a", Some("x"), -2, &[]), Ok((-2, vec![])));
    assert_eq!(stage.beat("b", Some("x"), 0, &[]), Ok((epoch, vec![0, 1])));
    assert_eq!(
        stage.beat("a", Some("x"), epoch, &[]),
        Err(FencedInstanceId)
    );
}
