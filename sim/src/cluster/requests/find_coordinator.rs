//! FindCoordinator.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use tracing::debug;

use crate::cluster::Cluster;
use crate::cluster::connection::Call;

const GROUP: i8 = 0;

pub(super) fn handle(
    cluster: &mut Cluster,
    call: &Call,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let broker = call.injected().and_then(|()| {
        if request.key_type != GROUP {
            return Err(ResponseError::InvalidRequest);
        }
        (cluster.coordinator.broker())
            .and_then(|id| cluster.brokers.get(id))
            .ok_or(ResponseError::CoordinatorNotAvailable)
    });
    debug!(
        "{call}: FindCoordinator {:?}",
        broker.map(|broker| broker.id)
    );
    let found = match broker {
        Ok(broker) => Coordinator::default()
            .with_node_id(broker.id.into())
            .with_host(broker.host.clone())
            .with_port(broker.port.into()),
        Err(error) => Coordinator::default()
            .with_error_code(error.code())
            .with_node_id((-1).into())
            .with_port(-1),
    };
    let response = FindCoordinatorResponse::default().with_throttle_time_ms(call.throttle_ms());
    if call.version >= 4 {
        let keys = request.coordinator_keys.into_iter();
        return response.with_coordinators(keys.map(|key| found.clone().with_key(key)).collect());
    }
    response
        .with_error_code(found.error_code)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}
