//! InitProducerId, for idempotent producers. Transactions are written by controls alone.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use crate::cluster::connection::Call;
use crate::cluster::{Cluster, Fault, error_code};

pub(super) fn handle(
    cluster: &mut Cluster,
    call: &Call,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let producer = call.injected().and_then(|()| {
        if request.transactional_id.is_some() {
            return Err(ResponseError::TransactionalIdAuthorizationFailed);
        }
        cluster.next_producer_id += 1;
        Ok(match call.fault {
            Some(Fault::ProducerEpoch(epoch)) => (cluster.next_producer_id, epoch),
            _ => (cluster.next_producer_id, 0),
        })
    });
    let (id, epoch) = producer.unwrap_or((-1, -1));
    InitProducerIdResponse::default()
        .with_throttle_time_ms(call.throttle_ms())
        .with_error_code(error_code(&producer))
        .with_producer_id(id.into())
        .with_producer_epoch(epoch)
}
