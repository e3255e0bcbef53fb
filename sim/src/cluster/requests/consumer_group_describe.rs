//! ConsumerGroupDescribe, with what each member has now. Subscriptions and targets are left out.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};

use super::describe_groups::CLIENT_HOST;
use crate::cluster::connection::Call;
use crate::cluster::group::Membership;
use crate::cluster::{Answer, Cluster, text};

pub(super) fn handle(
    cluster: &mut Cluster,
    call: &Call,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let groups = request.group_ids.into_iter().map(|id| {
        describe(cluster, call, &id)
            .unwrap_or_else(|error| DescribedGroup::default().with_error_code(error.code()))
            .with_group_id(id)
    });
    ConsumerGroupDescribeResponse::default()
        .with_throttle_time_ms(call.throttle_ms())
        .with_groups(groups.collect())
}

fn describe(cluster: &Cluster, call: &Call, id: &str) -> Answer<DescribedGroup> {
    cluster.coordinator.admit(call, cluster.now)?;
    let group = (cluster.coordinator.group(id))
        .filter(|group| matches!(group.membership, Membership::Consumer(_)))
        .ok_or(ResponseError::GroupIdNotFound)?;
    let info = group.describe(&cluster.topics);
    let members = info.members.iter().map(|member| {
        let by_topic = member.partitions.chunk_by(|a, b| a.topic == b.topic);
        let topics = by_topic.filter_map(|partitions| {
            let topic = cluster.topics.get(&partitions[0].topic).ok()?;
            let owned = TopicPartitions::default()
                .with_topic_id(topic.id)
                .with_topic_name(topic.name.clone())
                .with_partitions(partitions.iter().map(|it| it.partition).collect());
            Some(owned)
        });
        Member::default()
            .with_member_id(text(&member.member_id))
            .with_instance_id(member.instance_id.as_deref().map(text))
            .with_client_id(text(&member.client_id))
            .with_client_host(CLIENT_HOST.into())
            .with_assignment(Assignment::default().with_topic_partitions(topics.collect()))
    });
    Ok(DescribedGroup::default()
        .with_group_state(group.state_name(&cluster.topics).into())
        .with_group_epoch(info.generation)
        .with_assignment_epoch(info.generation)
        .with_assignor_name(text(&info.assignor))
        .with_members(members.collect()))
}
