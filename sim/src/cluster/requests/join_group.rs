//! JoinGroup.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use crate::cluster::connection::Call;
use crate::cluster::group::refuse_join;
use crate::cluster::{Answer, Cluster, millis};

pub(super) fn handle(
    cluster: &mut Cluster,
    call: &Call,
    request: JoinGroupRequest,
) -> Option<JoinGroupResponse> {
    let error = join(cluster, call, &request).err()?;
    Some(refuse_join(call, error, request.member_id))
}

fn join(cluster: &mut Cluster, call: &Call, request: &JoinGroupRequest) -> Answer {
    if request.group_id.is_empty() {
        return Err(ResponseError::InvalidGroupId);
    }
    if !cluster
        .config
        .session_timeouts
        .contains(&millis(request.session_timeout_ms))
    {
        return Err(ResponseError::InvalidSessionTimeout);
    }
    let (coordinator, mut context) = cluster.coordinate();
    coordinator.admit(call, context.now)?;
    let group = coordinator
        .group_or_new(&request.group_id)
        .adopt_classic()?;
    group.join(call, request, &mut context)
}
