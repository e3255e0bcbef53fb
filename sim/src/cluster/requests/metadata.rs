//! Metadata.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse, TopicName};
use tracing::debug;
use uuid::Uuid;

use crate::cluster::broker::Brokers;
use crate::cluster::connection::Call;
use crate::cluster::topic::{Topic, check_name};
use crate::cluster::{Answer, Cluster, Fault, Flavour};

pub(super) fn handle(
    cluster: &mut Cluster,
    call: &Call,
    request: MetadataRequest,
) -> MetadataResponse {
    let may_create = request.allow_auto_topic_creation && cluster.config.auto_create_topics;
    // Version 0 has no null list, so an empty one means all topics.
    let wanted = request
        .topics
        .filter(|topics| call.version > 0 || !topics.is_empty());
    let mut topics: Vec<_> = match wanted {
        Some(wanted) => (wanted.into_iter())
            .map(|topic| {
                find(cluster, call, &topic, may_create).unwrap_or_else(|error| {
                    let name = topic.name.or((call.version < 12).then(TopicName::default));
                    MetadataResponseTopic::default()
                        .with_error_code(error.code())
                        .with_name(name)
                        .with_topic_id(topic.topic_id)
                })
            })
            .collect(),
        None => match cluster.brokers.serving(call.broker).stale_topics.clone() {
            Some(topics) => topics,
            None => (cluster.topics.iter())
                .map(|topic| describe(topic, &cluster.brokers))
                .collect(),
        },
    };
    for topic in &mut topics {
        distort(cluster, call, topic);
    }
    debug!("{call}: Metadata {}", summary(&topics));
    let listed = (cluster.brokers.running()).filter(|_| call.fault != Some(Fault::NoBrokers));
    let brokers = listed.map(|broker| {
        MetadataResponseBroker::default()
            .with_node_id(broker.id.into())
            .with_host(broker.host.clone())
            .with_port(broker.port.into())
            .with_rack(Some(broker.rack.clone()))
    });
    MetadataResponse::default()
        .with_throttle_time_ms(call.throttle_ms())
        .with_brokers(brokers.collect())
        .with_cluster_id(Some("klamm-sim".into()))
        .with_controller_id(call.broker.into())
        .with_topics(topics)
}

/// Applies an injected fault, and the flavour's quirks.
fn distort(cluster: &mut Cluster, call: &Call, topic: &mut MetadataResponseTopic) {
    if topic.partitions.len() > 1 {
        topic.partitions = call.omit(topic.partitions.drain(..));
    }
    let is_event_hubs = cluster.is(Flavour::EventHubs);
    if is_event_hubs {
        topic.topic_id = Uuid::nil();
    }
    for partition in &mut topic.partitions {
        partition.leader_epoch = match call.fault {
            Some(Fault::LeaderEpoch(epoch)) => epoch,
            _ if is_event_hubs => cluster.rng.i32(0..8),
            _ => partition.leader_epoch,
        };
    }
}

fn find(
    cluster: &mut Cluster,
    call: &Call,
    wanted: &MetadataRequestTopic,
    may_create: bool,
) -> Answer<MetadataResponseTopic> {
    call.injected()?;
    let by_id = !wanted.topic_id.is_nil();
    let name = wanted.name.as_ref().map_or("", |name| name.as_str());
    if !by_id {
        check_name(name)?;
        // Creation takes a moment, so the request that causes it does not see the topic.
        if may_create && cluster.create_topic(name, 1).is_ok() {
            return Err(ResponseError::UnknownTopicOrPartition);
        }
    }
    if let Some(stale) = &cluster.brokers.serving(call.broker).stale_topics {
        let mut stale = stale.iter();
        return if by_id {
            (stale.find(|it| it.topic_id == wanted.topic_id)).ok_or(ResponseError::UnknownTopicId)
        } else {
            (stale.find(|it| it.name == wanted.name)).ok_or(ResponseError::UnknownTopicOrPartition)
        }
        .cloned();
    }
    let topic = cluster.topics.find(by_id, wanted.topic_id, name)?;
    Ok(describe(topic, &cluster.brokers))
}

pub(in crate::cluster) fn describe(topic: &Topic, brokers: &Brokers) -> MetadataResponseTopic {
    let partitions = topic.partitions.iter().zip(0..).map(|(partition, index)| {
        let replicas = || partition.replicas.iter().copied().map(BrokerId);
        let error = partition
            .leader
            .map_or(ResponseError::LeaderNotAvailable.code(), |_| 0);
        MetadataResponsePartition::default()
            .with_error_code(error)
            .with_partition_index(index)
            .with_leader_id(partition.leader.unwrap_or(-1).into())
            .with_leader_epoch(partition.epoch)
            .with_replica_nodes(replicas().collect())
            .with_isr_nodes(
                replicas()
                    .filter(|id| partition.is_in_sync(id.0, brokers))
                    .collect(),
            )
            .with_offline_replicas(replicas().filter(|id| !brokers.is_up(id.0)).collect())
    });
    MetadataResponseTopic::default()
        .with_name(Some(topic.name.clone()))
        .with_topic_id(topic.id)
        .with_partitions(partitions.collect())
}

fn summary(topics: &[MetadataResponseTopic]) -> String {
    let topics = topics.iter().map(|topic| {
        let name = topic.name.as_ref().map_or("?", |name| name.as_str());
        let leaders: Vec<_> = topic.partitions.iter().map(|it| it.leader_id.0).collect();
        match ResponseError::try_from_code(topic.error_code) {
            Some(error) => format!("{name} {error:?}"),
            None => format!(
                "{name} (id {:.4}) led by {leaders:?}",
                topic.topic_id.to_string()
            ),
        }
    });
    topics.collect::<Vec<_>>().join(", ")
}
