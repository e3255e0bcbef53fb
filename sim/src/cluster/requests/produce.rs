//! Produce.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::{
    LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use klamm_core::record::Compression;
use tracing::debug;

use crate::cluster::batch::Batch;
use crate::cluster::connection::Call;
use crate::cluster::{Answer, Cluster, Fault, Flavour, Produced, error_code};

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
            let offset = written.map(|(base_offset, _)| base_offset);
            debug!(
                "{call}: Produce {}-{}: {offset:?}",
                topic.name.as_str(),
                data.index
            );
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
        0 if cluster.is(Flavour::EventHubs) => return Some(response),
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
    let is_event_hubs = cluster.is(Flavour::EventHubs);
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
    debug!(
        "{call}: reads {} records, {:?}",
        batch.records.len(),
        batch.producer
    );
    if is_event_hubs && !matches!(batch.compression, Compression::None | Compression::Gzip) {
        return Err(ResponseError::UnsupportedCompressionType);
    }
    let base_offset = match log.producers.check(&batch)? {
        Some(earlier) => earlier,
        None => {
            let base_offset = batch.base_offset;
            if let Some(produced) = &mut cluster.produced {
                let partition = (name.as_str(), data.index).into();
                let records = batch.records.clone();
                produced.push(Produced { partition, records });
            }
            log.append(batch);
            base_offset
        }
    };
    if let Some(Fault::ErrorAfterAppend(code)) = call.fault {
        ResponseError::try_from_code(code).map_or(Ok(()), Err)?;
    }
    Ok((base_offset, log.start()))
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
