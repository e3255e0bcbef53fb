//! DescribeGroups, which knows only classic groups. Members' subscriptions are left out.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};
use klamm_core::assignor::Assignment;

use crate::cluster::connection::Call;
use crate::cluster::group::Membership;
use crate::cluster::{Answer, Cluster, GroupState, text};

/// The simulator does not know where a connection comes from.
pub(super) const CLIENT_HOST: &str = "/127.0.0.1";

pub(super) fn handle(
    cluster: &mut Cluster,
    call: &Call,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let groups = request.groups.into_iter().map(|id| {
        let described = describe(cluster, call, &id).unwrap_or_else(|error| match error {
            ResponseError::GroupIdNotFound if call.version < 6 => {
                DescribedGroup::default().with_group_state("Dead".into())
            }
            error => DescribedGroup::default().with_error_code(error.code()),
        });
        described.with_group_id(id)
    });
    DescribeGroupsResponse::default()
        .with_throttle_time_ms(call.throttle_ms())
        .with_groups(groups.collect())
}

fn describe(cluster: &Cluster, call: &Call, id: &str) -> Answer<DescribedGroup> {
    cluster.coordinator.admit(call, cluster.now)?;
    let group = (cluster.coordinator.group(id)).ok_or(ResponseError::GroupIdNotFound)?;
    let Membership::Classic(classic) = &group.membership else {
        return Err(ResponseError::GroupIdNotFound);
    };
    let info = group.describe(&cluster.topics);
    let is_stable = info.state == GroupState::Stable;
    let members = info.members.into_iter().map(|member| {
        let assignment = is_stable.then(|| Assignment {
            partitions: member.partitions.into_iter().collect(),
            user_data: None,
        });
        DescribedGroupMember::default()
            .with_member_id(text(&member.member_id))
            .with_group_instance_id(member.instance_id.as_deref().map(text))
            .with_client_id(text(&member.client_id))
            .with_client_host(CLIENT_HOST.into())
            .with_member_assignment(assignment.map(|it| it.encode()).unwrap_or_default())
    });
    Ok(DescribedGroup::default()
        .with_group_state(group.state_name(&cluster.topics).into())
        .with_protocol_type(classic.protocol_type())
        .with_protocol_data(text(if is_stable { &info.assignor } else { "" }))
        .with_members(members.collect()))
}
