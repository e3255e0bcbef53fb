//! OffsetCommit.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use klamm_core::TopicPartition;
use tracing::debug;

use crate::cluster::connection::Call;
use crate::cluster::group::{Identity, Membership};
use crate::cluster::topic::{Topic, Topics};
use crate::cluster::{Answer, Cluster, Commit, error_code};

pub(super) fn handle(
    cluster: &mut Cluster,
    call: &Call,
    request: OffsetCommitRequest,
) -> OffsetCommitResponse {
    let admitted = admit(cluster, call, &request);
    let members = cluster
        .group(&request.group_id)
        .map_or_else(Vec::new, |group| group.members);
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|wanted| {
            let (index, offset) = (wanted.partition_index, wanted.committed_offset);
            let name = find(&cluster.topics, call, topic, index).map(|it| it.name.as_str());
            let stored = name.and_then(|name| {
                admitted?;
                let metadata = wanted.committed_metadata.as_deref().unwrap_or_default();
                if metadata.len() > cluster.config.flavour.max_commit_metadata() {
                    return Err(ResponseError::OffsetMetadataTooLarge);
                }
                let partition = TopicPartition::new(name, index);
                let owner = members.iter().find(|it| it.partitions.contains(&partition));
                let commit = Commit {
                    owner: owner.map(|member| member.client_id.clone()),
                    partition,
                    offset,
                    leader_epoch: wanted.committed_leader_epoch,
                    metadata: metadata.to_owned(),
                    client_id: call.client_id.to_string(),
                    at: cluster.now,
                };
                let group = cluster.coordinator.group_or_new(&request.group_id);
                group
                    .offsets
                    .insert(commit.partition.clone(), commit.clone());
                group.history.push(commit);
                Ok(())
            });
            debug!(
                "{call}: OffsetCommit {}-{index} at {offset}: {stored:?}",
                name.unwrap_or("?")
            );
            OffsetCommitResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(error_code(&stored))
        });
        OffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions.collect())
    });
    OffsetCommitResponse::default()
        .with_throttle_time_ms(call.throttle_ms())
        .with_topics(topics.collect())
}

fn find<'a>(
    topics: &'a Topics,
    call: &Call,
    topic: &OffsetCommitRequestTopic,
    index: i32,
) -> Answer<&'a Topic> {
    let topic = topics.find(call.version >= 10, topic.topic_id, &topic.name)?;
    topic.partition(index).map(|_| topic)
}

fn admit(cluster: &mut Cluster, call: &Call, request: &OffsetCommitRequest) -> Answer {
    cluster.coordinator.admit(call, cluster.now)?;
    let generation = request.generation_id_or_member_epoch;
    if generation >= 0 && cluster.coordinator.group(&request.group_id).is_none() {
        return Err(match call.version {
            9.. => ResponseError::GroupIdNotFound,
            _ => ResponseError::IllegalGeneration,
        });
    }
    match &mut cluster
        .coordinator
        .group_or_new(&request.group_id)
        .membership
    {
        Membership::Classic(group) => {
            let who = Identity {
                member_id: &request.member_id,
                instance_id: request.group_instance_id.as_ref(),
            };
            group.admit_commit(who, generation, cluster.now)
        }
        Membership::Consumer(_) if generation >= 0 && call.version < 9 => {
            Err(ResponseError::UnsupportedVersion)
        }
        Membership::Consumer(group) => {
            let mut partitions = Vec::new();
            for topic in &request.topics {
                for index in topic.partitions.iter().map(|it| it.partition_index) {
                    let known = find(&cluster.topics, call, topic, index);
                    partitions.extend(known.map(|topic| (topic.id, index)));
                }
            }
            group.admit_commit(
                &request.member_id,
                generation,
                &partitions,
                cluster.config.release,
            )
        }
    }
}
