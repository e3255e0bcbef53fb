//! CreateTopics. Of a topic's settings, only `max.message.bytes` has an effect.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};

use crate::cluster::connection::Call;
use crate::cluster::{Answer, Cluster};

pub(super) fn handle(
    cluster: &mut Cluster,
    call: &Call,
    request: CreateTopicsRequest,
) -> CreateTopicsResponse {
    let topics = request.topics.iter().map(|topic| {
        call.injected()
            .and_then(|()| create(cluster, topic, request.validate_only))
            .unwrap_or_else(|error| CreatableTopicResult::default().with_error_code(error.code()))
            .with_name(topic.name.clone())
            .with_error_message(None)
    });
    CreateTopicsResponse::default()
        .with_throttle_time_ms(call.throttle_ms())
        .with_topics(topics.collect())
}

fn create(
    cluster: &mut Cluster,
    wanted: &CreatableTopic,
    validate_only: bool,
) -> Answer<CreatableTopicResult> {
    let (partitions, replication) = shape(cluster, wanted)?;
    cluster.topics.check_new(&wanted.name, partitions)?;
    let max_batch_bytes = (wanted.configs.iter())
        .find(|config| config.name.as_str() == "max.message.bytes")
        .map(|config| config.value.as_deref().unwrap_or_default().parse())
        .transpose()
        .map_err(|_| ResponseError::InvalidConfig)?;
    let result = CreatableTopicResult::default()
        .with_num_partitions(partitions)
        .with_replication_factor(replication as i16);
    if validate_only {
        return Ok(result);
    }
    let Cluster {
        topics,
        brokers,
        rng,
        ..
    } = cluster;
    let topic = topics.create(&wanted.name, partitions, replication, brokers, rng)?;
    topic.max_batch_bytes = max_batch_bytes.unwrap_or(topic.max_batch_bytes);
    for assignment in &wanted.assignments {
        let partition = topic.partition_mut(assignment.partition_index)?;
        partition.replicas = assignment.broker_ids.iter().map(|id| id.0).collect();
        partition.leader = partition.replicas.first().copied();
    }
    Ok(result.with_topic_id(topic.id))
}

/// The number of partitions, and of replicas for each.
fn shape(cluster: &Cluster, wanted: &CreatableTopic) -> Answer<(i32, usize)> {
    let Some(first) = wanted.assignments.first() else {
        let or_default = |count| if count == -1 { 1 } else { count };
        let replication = or_default(wanted.replication_factor.into()) as usize;
        if !(1..=cluster.brokers.all().count()).contains(&replication) {
            return Err(ResponseError::InvalidReplicationFactor);
        }
        return Ok((or_default(wanted.num_partitions), replication));
    };
    if wanted.num_partitions != -1 || wanted.replication_factor != -1 {
        return Err(ResponseError::InvalidRequest);
    }
    let (partitions, replication) = (wanted.assignments.len() as i32, first.broker_ids.len());
    let valid = wanted.assignments.iter().all(|it| {
        (0..partitions).contains(&it.partition_index)
            && it.broker_ids.len() == replication.max(1)
            && it.broker_ids.iter().all(|id| cluster.brokers.is_up(id.0))
    });
    valid
        .then_some((partitions, replication))
        .ok_or(ResponseError::InvalidReplicaAssignment)
}
