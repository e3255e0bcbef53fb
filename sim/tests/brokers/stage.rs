//! What a conformance scenario starts from, and the requests that several of them send.

use std::time::Duration;

use kafka_protocol::ResponseError::{self, MemberIdRequired, UnknownMemberId};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use klamm_core::record::{BatchOptions, BatchProducer, BatchWriter, NewRecord};
use klamm_testkit::{eventually, unique, wait_until};
use uuid::Uuid;

use crate::wire::{Wire, from, name, text};

/// A broker with a new topic of two partitions, and a new group of the same name.
pub(crate) struct Stage {
    pub(crate) address: String,
    pub(crate) wire: Wire,
    pub(crate) topic: String,
    pub(crate) id: Uuid,
}

impl Stage {
    pub(crate) fn new(address: String) -> Self {
        let (mut wire, topic) = (Wire::to(&address), unique("conformance"));
        let wanted = CreatableTopic::default()
            .with_name(name(&topic))
            .with_num_partitions(2)
            .with_replication_factor(1);
        let id = wire
            .call(7, &CreateTopicsRequest::default().with_topics(vec![wanted]))
            .topics[0]
            .topic_id;
        let find = FindCoordinatorRequest::default().with_key(text(&topic));
        let beat = HeartbeatRequest::default().with_group_id(text(&topic).into());
        wait_until("the topic and the coordinator are ready", || {
            (0..2).all(|index| wire.fetch_one(id, from(index, 0)).error_code == 0)
                && wire.call(3, &find).error_code == 0
                && wire.call(4, &beat).error_code == UnknownMemberId.code()
        });
        Self {
            address,
            wire,
            topic,
            id,
        }
    }

    /// Writes two records of 100 bytes, a second apart, and gives the error and the base offset.
    pub(crate) fn write(
        &self,
        partition: i32,
        producer: Option<BatchProducer>,
    ) -> (Option<ResponseError>, i64) {
        let mut batch = BatchWriter::new(BatchOptions {
            producer,
            ..BatchOptions::default()
        });
        for timestamp in [recently(), recently() + 1000] {
            let record = NewRecord {
                timestamp,
                value: Some(&[7; 100]),
                ..NewRecord::default()
            };
            batch.append(&record).unwrap();
        }
        let data = PartitionProduceData::default()
            .with_index(partition)
            .with_records(Some(batch.finish()));
        let topic = TopicProduceData::default()
            .with_name(name(&self.topic))
            .with_partition_data(vec![data]);
        let request = ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(5000)
            .with_topic_data(vec![topic]);
        let response = Wire::to(&self.address).call(9, &request);
        let written = &response.responses[0].partition_responses[0];
        (error(written.error_code), written.base_offset)
    }

    pub(crate) fn join_request(&self, member: &StrBytes) -> JoinGroupRequest {
        JoinGroupRequest::default()
            .with_group_id(text(&self.topic).into())
            .with_member_id(member.clone())
            .with_session_timeout_ms(30_000)
            .with_rebalance_timeout_ms(30_000)
            .with_protocol_type("test".into())
            .with_protocols(vec![
                JoinGroupRequestProtocol::default().with_name("only".into()),
            ])
    }

    pub(crate) fn new_member_id(&mut self) -> StrBytes {
        let response = self.wire.call(9, &self.join_request(&StrBytes::default()));
        assert_eq!(error(response.error_code), Some(MemberIdRequired));
        response.member_id
    }

    pub(crate) fn sync(&mut self, member: &StrBytes, generation: i32) -> Option<ResponseError> {
        let request = SyncGroupRequest::default()
            .with_group_id(text(&self.topic).into())
            .with_member_id(member.clone())
            .with_generation_id(generation);
        error(self.wire.call(4, &request).error_code)
    }

    pub(crate) fn heartbeat(
        &mut self,
        member: &StrBytes,
        instance: Option<&str>,
        generation: i32,
    ) -> Option<ResponseError> {
        let request = HeartbeatRequest::default()
            .with_group_id(text(&self.topic).into())
            .with_member_id(member.clone())
            .with_group_instance_id(instance.map(text))
            .with_generation_id(generation);
        error(self.wire.call(4, &request).error_code)
    }

    pub(crate) fn commit(
        &mut self,
        member: &str,
        generation: i32,
        partition: i32,
    ) -> Option<ResponseError> {
        let partition = OffsetCommitRequestPartition::default().with_partition_index(partition);
        let topic = OffsetCommitRequestTopic::default()
            .with_topic_id(self.id)
            .with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default()
            .with_group_id(text(&self.topic).into())
            .with_member_id(text(member))
            .with_generation_id_or_member_epoch(generation)
            .with_topics(vec![topic]);
        error(self.wire.call(10, &request).topics[0].partitions[0].error_code)
    }

    /// Sends a full heartbeat, and gives the member's epoch and partitions.
    pub(crate) fn beat(
        &mut self,
        member: &str,
        instance: Option<&str>,
        epoch: i32,
        owned: &[i32],
    ) -> Result<(i32, Vec<i32>), ResponseError> {
        let owned = (!owned.is_empty()).then(|| {
            TopicPartitions::default()
                .with_topic_id(self.id)
                .with_partitions(owned.to_vec())
        });
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(&self.topic).into())
            .with_member_id(text(member))
            .with_instance_id(instance.map(text))
            .with_member_epoch(epoch)
            .with_rebalance_timeout_ms(30_000)
            .with_subscribed_topic_names(Some(vec![name(&self.topic)]))
            .with_topic_partitions(Some(Vec::from_iter(owned)));
        let response = self.wire.call(1, &request);
        let topics = response.assignment.unwrap_or_default().topic_partitions;
        let mut partitions: Vec<_> = topics.into_iter().flat_map(|it| it.partitions).collect();
        partitions.sort();
        error(response.error_code).map_or(Ok((response.member_epoch, partitions)), Err)
    }

    /// Joins as the only member, and gives the epoch in which it has both partitions.
    pub(crate) fn join_alone(&mut self, member: &str, instance: Option<&str>) -> i32 {
        let mut epoch = 0;
        eventually("the member has both partitions", || {
            let partitions;
            (epoch, partitions) = self.beat(member, instance, epoch, &[]).unwrap();
            (partitions == [0, 1]).then_some(epoch)
        })
    }
}

/// The size of what [`Stage::write`] writes.
pub(crate) const BATCH: usize = 280;

/// A fixed time that retention has not reached.
pub(crate) fn recently() -> i64 {
    static START: std::sync::LazyLock<Duration> =
        std::sync::LazyLock::new(|| std::time::UNIX_EPOCH.elapsed().unwrap());
    START.as_millis() as i64
}

pub(crate) fn error(code: i16) -> Option<ResponseError> {
    ResponseError::try_from_code(code)
}
