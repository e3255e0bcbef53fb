//! LeaveGroup.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};
use tracing::debug;

use crate::cluster::connection::Call;
use crate::cluster::group::Identity;
use crate::cluster::{Cluster, error_code};

pub(super) fn handle(
    cluster: &mut Cluster,
    call: &Call,
    request: LeaveGroupRequest,
) -> LeaveGroupResponse {
    let response = LeaveGroupResponse::default().with_throttle_time_ms(call.throttle_ms());
    let (coordinator, mut context) = cluster.coordinate();
    let mut group = coordinator.classic(call, &request.group_id, context.now);
    if let Err(error) = group
        && error != ResponseError::UnknownMemberId
    {
        debug!("{call}: LeaveGroup {error:?}");
        return response.with_error_code(error.code());
    }
    let mut leave = |member_id, instance_id| {
        let group = group.as_mut().map_err(|error| *error);
        let left = group.and_then(|it| {
            it.leave(
                Identity {
                    member_id,
                    instance_id,
                },
                &mut context,
            )
        });
        debug!("{call}: LeaveGroup {left:?}");
        error_code(&left)
    };
    if call.version < 3 {
        return response.with_error_code(leave(&request.member_id, None));
    }
    let members = request.members.iter().map(|member| {
        MemberResponse::default()
            .with_error_code(leave(&member.member_id, member.group_instance_id.as_ref()))
            .with_member_id(member.member_id.clone())
            .with_group_instance_id(member.group_instance_id.clone())
    });
    response.with_members(members.collect())
}
