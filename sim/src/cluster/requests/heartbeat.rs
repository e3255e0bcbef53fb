//! Heartbeat.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};
use tracing::debug;

use crate::cluster::connection::Call;
use crate::cluster::group::Identity;
use crate::cluster::{Cluster, error_code};

pub(super) fn handle(
    cluster: &mut Cluster,
    call: &Call,
    request: HeartbeatRequest,
) -> HeartbeatResponse {
    let who = Identity {
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_ref(),
    };
    let group = cluster
        .coordinator
        .classic(call, &request.group_id, cluster.now);
    let beat = match group {
        Ok(group) => group.heartbeat(who, request.generation_id, cluster.now),
        // A coordinator that is loading cannot tell, and lets the member carry on.
        Err(ResponseError::CoordinatorLoadInProgress) if call.injected().is_ok() => Ok(()),
        Err(error) => Err(error),
    };
    if let Err(error) = beat {
        debug!("{call}: Heartbeat {error:?}");
    }
    HeartbeatResponse::default()
        .with_throttle_time_ms(call.throttle_ms())
        .with_error_code(error_code(&beat))
}
