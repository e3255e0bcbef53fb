//! ListOffsets.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use tracing::debug;

use crate::cluster::connection::Call;
use crate::cluster::{Answer, Cluster, LogRecord, Question, error_code};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;

/// An offset, its timestamp and its leader epoch.
type Found = (i64, i64, i32);

const NOTHING: Found = (-1, -1, -1);

pub(super) fn handle(
    cluster: &mut Cluster,
    call: &Call,
    request: ListOffsetsRequest,
) -> ListOffsetsResponse {
    let read_committed = request.isolation_level == 1;
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|wanted| {
            let index = wanted.partition_index;
            let found = match topic
                .partitions
                .iter()
                .filter(|it| it.partition_index == index)
                .count()
            {
                1 => look_up(cluster, call, &topic.name, wanted, read_committed),
                _ => Err(ResponseError::InvalidRequest),
            };
            let (name, time) = (topic.name.as_str(), wanted.timestamp);
            debug!(
                "{call}: ListOffsets {name}-{index} at {time}: {:?}",
                found.map(|it| it.0)
            );
            let (offset, timestamp, epoch) = found.unwrap_or(NOTHING);
            if offset >= 0 {
                let question = if time == EARLIEST {
                    Question::Earliest
                } else {
                    Question::Later
                };
                cluster.tell(call, (name, index), question, Some((offset, epoch)));
            }
            ListOffsetsPartitionResponse::default()
                .with_partition_index(index)
                .with_error_code(error_code(&found))
                .with_offset(offset)
                .with_timestamp(timestamp)
                .with_leader_epoch(if call.version >= 4 { epoch } else { -1 })
        });
        ListOffsetsTopicResponse::default()
            .with_partitions(call.omit(partitions))
            .with_name(topic.name)
    });
    ListOffsetsResponse::default()
        .with_throttle_time_ms(call.throttle_ms())
        .with_topics(topics.collect())
}

fn look_up(
    cluster: &Cluster,
    call: &Call,
    topic: &str,
    wanted: &ListOffsetsPartition,
    read_committed: bool,
) -> Answer<Found> {
    call.injected()?;
    let partition = cluster
        .topics
        .get(topic)?
        .partition(wanted.partition_index)?;
    partition.check_leader(call.broker, wanted.current_leader_epoch)?;
    let log = &partition.log;
    let end = log.visible_end(read_committed);
    // The time index covers aborted records too.
    let mut records = log.visible(0, false);
    let record = match wanted.timestamp {
        LATEST => return Ok((end, -1, partition.epoch)),
        EARLIEST | EARLIEST_LOCAL => return Ok((log.start(), -1, log.first_epoch())),
        MAX_TIMESTAMP => records.min_by_key(|record| std::cmp::Reverse(record.timestamp)),
        time @ 0.. => records.find(|record| record.timestamp >= time),
        _ => return Err(ResponseError::UnsupportedVersion),
    };
    let found = |record: &LogRecord| (record.offset, record.timestamp, record.leader_epoch);
    Ok(record
        .filter(|record| record.offset < end)
        .map_or(NOTHING, found))
}
