//! CreatePartitions. The cluster places the new replicas itself.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use crate::cluster::connection::Call;
use crate::cluster::{Cluster, error_code};

pub(super) fn handle(
    cluster: &mut Cluster,
    call: &Call,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let results = request.topics.into_iter().map(|wanted| {
        let grown = call.injected().and_then(|()| {
            let topic = cluster.topics.get_mut(&wanted.name)?;
            topic.check_growth(wanted.count)?;
            if wanted.assignments.is_some() {
                return Err(ResponseError::InvalidReplicaAssignment);
            }
            if !request.validate_only {
                topic.grow(wanted.count, &cluster.brokers);
            }
            Ok(())
        });
        CreatePartitionsTopicResult::default()
            .with_name(wanted.name)
            .with_error_code(error_code(&grown))
    });
    CreatePartitionsResponse::default()
        .with_throttle_time_ms(call.throttle_ms())
        .with_results(results.collect())
}
