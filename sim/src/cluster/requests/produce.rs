//! Produce.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::{
    LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use tracing::debug;

use crate::cluster::batch::Batch;
use crate::cluster::connection::Call;
use crate::cluster::log::Log;
use crate::cluster::{Answer, Cluster, error_code};

/// How many of a producer's last batches a broker recognises when they come again.
const REMEMBERED_BATCHES: usize = 5;

pub(super) fn handle(
    cluster: &mut Cluster,
    call: &Call,
    request: ProduceRequest,
) -> Option<ProduceResponse> {
    let mut response = ProduceResponse::default().with_throttle_time_ms(call.throttle_ms());
    let mut failed = false;
    for topic in &request.topic_data {
        let mut partitions = Vec::new();
        for data in &topic.partition_data {
            let written = match request.acks {
                -1..=1 => write(cluster, call, topic, data),
                _ => Err(ResponseError::InvalidRequiredAcks),
            };
            debug!("{call}: Produce to partition {} {written:?}", data.index);
            failed |= written.is_err();
            let (base_offset, log_start) = written.unwrap_or((-1, -1));
            let mut partition = PartitionProduceResponse::default()
                .with_index(data.index)
                .with_error_code(error_code(&written))
                .with_base_offset(base_offset)
                .with_log_start_offset(log_start);
            if written == Err(ResponseError::NotLeaderOrFollower)
                && let Some((leader, endpoint)) = hint(cluster, call, topic, data.index)
            {
                partition.current_leader = leader;
                if !response.node_endpoints.contains(&endpoint) {
                    response.node_endpoints.push(endpoint);
                }
            }
            partitions.push(partition);
        }
        let topic = TopicProduceResponse::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.topic_id);
        response
            .responses
            .push(topic.with_partition_responses(partitions));
    }
    match request.acks {
        // With no response to carry an error, closing the connection is the only signal.
        0 if failed => cluster.connections.close(call.connection),
        0 => cluster.connections.finish(call.connection),
        _ => return Some(response),
    }
    None
}

/// Gives the batch's base offset and the log's start.
fn write(
    cluster: &mut Cluster,
    call: &Call,
    topic: &TopicProduceData,
    data: &PartitionProduceData,
) -> Answer<(i64, i64)> {
    call.injected()?;
    let name = cluster
        .topics
        .find(call.version >= 13, topic.topic_id, &topic.name)?
        .name
        .clone();
    let topic = cluster.topics.get_mut(&name)?;
    let max_bytes = topic.max_batch_bytes;
    let partition = topic.partition_mut(data.index)?;
    partition.check_leader(call.broker, -1)?;
    let bytes = data.records.as_deref().unwrap_or_default();
    if bytes.len() > max_bytes {
        return Err(ResponseError::MessageTooLarge);
    }
    let log = &mut partition.log;
    let batch = Batch::produced(bytes, log.end(), partition.epoch)?;
    let base_offset = match check_sequence(log, &batch)? {
        Some(earlier) => earlier,
        None => {
            let base_offset = batch.base_offset;
            log.append(batch);
            base_offset
        }
    };
    Ok((base_offset, log.start()))
}

/// Checks an idempotent producer's batch, and gives its base offset if it is already in the log.
fn check_sequence(log: &Log, batch: &Batch) -> Answer<Option<i64>> {
    let producer = batch.producer;
    if producer.id < 0 {
        return Ok(None);
    }
    let earlier = || {
        log.batches()
            .iter()
            .rev()
            .filter(|it| it.producer.id == producer.id)
    };
    // A producer that the log does not know may start at any sequence.
    let Some(last) = earlier().next() else {
        return Ok(None);
    };
    if producer.epoch < last.producer.epoch {
        return Err(ResponseError::InvalidProducerEpoch);
    }
    let same = |it: &&Batch| it.producer == producer && it.next_sequence() == batch.next_sequence();
    if let Some(duplicate) = earlier().take(REMEMBERED_BATCHES).find(same) {
        return Ok(Some(duplicate.base_offset));
    }
    let expected = if producer.epoch == last.producer.epoch {
        last.next_sequence()
    } else {
        0
    };
    let in_order = producer.base_sequence == expected;
    in_order
        .then_some(None)
        .ok_or(ResponseError::OutOfOrderSequenceNumber)
}

/// Names the partition's leader (KIP-951).
fn hint(
    cluster: &Cluster,
    call: &Call,
    topic: &TopicProduceData,
    index: i32,
) -> Option<(LeaderIdAndEpoch, NodeEndpoint)> {
    let topic = cluster
        .topics
        .find(call.version >= 13, topic.topic_id, &topic.name);
    let partition = topic.and_then(|topic| topic.partition(index)).ok()?;
    let broker = cluster
        .brokers
        .get(partition.leader.filter(|_| call.version >= 10)?)?;
    let leader = LeaderIdAndEpoch::default()
        .with_leader_id(broker.id.into())
        .with_leader_epoch(partition.epoch);
    let endpoint = NodeEndpoint::default()
        .with_node_id(broker.id.into())
        .with_host(broker.host.clone())
        .with_port(broker.port.into())
        .with_rack(Some(broker.rack.clone()));
    Some((leader, endpoint))
}
