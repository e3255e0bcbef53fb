//! SyncGroup.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use crate::cluster::Cluster;
use crate::cluster::connection::Call;
use crate::cluster::group::refuse_sync;

pub(super) fn handle(
    cluster: &mut Cluster,
    call: &Call,
    request: SyncGroupRequest,
) -> Option<SyncGroupResponse> {
    if call.version >= 5 && (request.protocol_type.is_none() || request.protocol_name.is_none()) {
        return Some(refuse_sync(call, ResponseError::InconsistentGroupProtocol));
    }
    let (coordinator, mut context) = cluster.coordinate();
    let synced = (coordinator.classic(call, &request.group_id, context.now))
        .and_then(|group| group.sync(call, &request, &mut context));
    let error = match synced.err()? {
        // The rebalance was lost with the old coordinator, so the member must start it again.
        ResponseError::CoordinatorLoadInProgress if call.injected().is_ok() => {
            ResponseError::RebalanceInProgress
        }
        error => error,
    };
    Some(refuse_sync(call, error))
}
