//! OffsetForLeaderEpoch.

use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use tracing::debug;

use crate::cluster::connection::Call;
use crate::cluster::{Cluster, error_code};

pub(super) fn handle(
    cluster: &mut Cluster,
    call: &Call,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|wanted| {
            let found = call.injected().and_then(|()| {
                let partition = cluster
                    .topics
                    .get(&topic.topic)?
                    .partition(wanted.partition)?;
                partition.check_leader(call.broker, wanted.current_leader_epoch)?;
                Ok(partition.end_of_epoch(wanted.leader_epoch, cluster.config.flavour))
            });
            let (name, index) = (topic.topic.as_str(), wanted.partition);
            debug!("{call}: OffsetForLeaderEpoch {name}-{index}: {found:?}");
            let (epoch, end_offset) = found.ok().flatten().unwrap_or((-1, -1));
            EpochEndOffset::default()
                .with_partition(index)
                .with_error_code(error_code(&found))
                .with_leader_epoch(epoch)
                .with_end_offset(end_offset)
        });
        OffsetForLeaderTopicResult::default()
            .with_partitions(call.omit(partitions))
            .with_topic(topic.topic)
    });
    OffsetForLeaderEpochResponse::default()
        .with_throttle_time_ms(call.throttle_ms())
        .with_topics(topics.collect())
}
