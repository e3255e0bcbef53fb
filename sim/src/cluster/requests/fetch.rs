//! Fetch.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, EpochEndOffset, FetchableTopicResponse, LeaderIdAndEpoch, NodeEndpoint,
    PartitionData,
};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tracing::debug;

use crate::cluster::connection::Call;
use crate::cluster::session::{Mode, Wanted};
use crate::cluster::topic::Partition;
use crate::cluster::{Answer, Cluster, Flavour, millis};

/// A broker's own limit on a response, `fetch.max.bytes`.
const MAX_RESPONSE_BYTES: i32 = 55 << 20;

/// A fetch that may wait for records.
pub(in crate::cluster) struct WaitingFetch {
    pub(in crate::cluster) call: Call,
    pub(in crate::cluster) deadline: Duration,
    /// The revision of the topics that it last looked at.
    pub(in crate::cluster) revision: u64,
    request: FetchRequest,
    mode: Mode,
    /// Each partition, and whether it existed on arrival. One that did not ends no wait.
    wanted: Vec<(Wanted, Answer)>,
}

pub(super) fn handle(
    cluster: &mut Cluster,
    call: &Call,
    request: FetchRequest,
) -> Option<FetchResponse> {
    let mut response = FetchResponse::default();
    if !cluster.is(Flavour::EventHubs) {
        response.throttle_time_ms = call.throttle_ms();
    }
    let sessions = &mut cluster.brokers.serving(call.broker).sessions;
    let begun = match call.injected() {
        Err(
            error @ (ResponseError::FetchSessionIdNotFound
            | ResponseError::InvalidFetchSessionEpoch
            | ResponseError::FetchSessionTopicIdError),
        ) if call.version >= 7 => Err(error),
        _ => sessions.begin(&request, uses_topic_ids(call), cluster.now),
    };
    let (mode, wanted) = match begun {
        Ok(begun) => begun,
        Err(error) => {
            debug!("{call}: Fetch {error:?}");
            return Some(response.with_error_code(error.code()));
        }
    };
    if call.throttle_ms() > 0 {
        let session_id = if let Mode::Incremental(id) = mode {
            id
        } else {
            0
        };
        return Some(response.with_session_id(session_id));
    }
    let wanted = wanted.into_iter().map(|mut wanted| {
        let exists = resolve(cluster, call, &mut wanted);
        (wanted, exists)
    });
    let fetch = WaitingFetch {
        call: call.clone(),
        deadline: cluster.now + millis(request.max_wait_ms),
        revision: 0,
        wanted: wanted.collect(),
        request,
        mode,
    };
    resume(cluster, Box::new(fetch));
    None
}

/// Answers a fetch if it has waited enough or has something to say, and otherwise parks it.
pub(in crate::cluster) fn resume(cluster: &mut Cluster, mut fetch: Box<WaitingFetch>) {
    let limit = fetch.request.max_bytes.clamp(0, MAX_RESPONSE_BYTES) as usize;
    let mut total = 0;
    let mut urgent = fetch.wanted.iter().all(|(_, exists)| exists.is_err());
    let mut results = Vec::with_capacity(fetch.wanted.len());
    for (wanted, exists) in &fetch.wanted {
        let room = limit
            .saturating_sub(total)
            .min(wanted.request.partition_max_bytes.max(0) as usize);
        let result = exists
            .and_then(|()| partition(cluster, wanted))
            .and_then(|partition| {
                read(
                    cluster,
                    &fetch,
                    partition,
                    &wanted.request,
                    room,
                    total == 0,
                )
            });
        urgent |= match &result {
            Ok(data) => data.diverging_epoch.epoch >= 0 || data.preferred_read_replica.0 >= 0,
            Err(_) => exists.is_ok(),
        };
        total += result.as_ref().map_or(0, record_bytes);
        results.push(result);
    }
    if urgent || total as i64 >= fetch.request.min_bytes.into() || cluster.now >= fetch.deadline {
        respond(cluster, *fetch, results);
    } else {
        fetch.revision = cluster.topics.revision();
        cluster.connections.park(fetch);
    }
}

fn uses_topic_ids(call: &Call) -> bool {
    call.version >= 13
}

fn record_bytes(data: &PartitionData) -> usize {
    data.records.as_ref().map_or(0, Bytes::len)
}

/// Learns the topic's name, which a session keeps, and checks that the partition exists.
fn resolve(cluster: &Cluster, call: &Call, wanted: &mut Wanted) -> Answer {
    call.injected()?;
    if uses_topic_ids(call) && wanted.topic.is_empty() {
        wanted.topic = cluster.topics.by_id(wanted.topic_id)?.name.clone();
    }
    let topic = cluster.topics.get(&wanted.topic)?;
    topic.partition(wanted.request.partition).map(drop)
}

fn partition<'a>(cluster: &'a Cluster, wanted: &Wanted) -> Answer<&'a Partition> {
    let topic = cluster.topics.get(&wanted.topic)?;
    if !wanted.topic_id.is_nil() && wanted.topic_id != topic.id {
        return Err(ResponseError::InconsistentTopicId);
    }
    topic.partition(wanted.request.partition)
}

fn read(
    cluster: &Cluster,
    fetch: &WaitingFetch,
    partition: &Partition,
    wanted: &FetchPartition,
    max_bytes: usize,
    at_least_one: bool,
) -> Answer<PartitionData> {
    let (broker, log, offset) = (fetch.call.broker, &partition.log, wanted.fetch_offset);
    if fetch.call.version >= 11 {
        partition.check_replica(broker, wanted.current_leader_epoch)?;
    } else {
        partition.check_leader(broker, wanted.current_leader_epoch)?;
    }
    let end = (partition.lagging.get(&broker)).map_or(log.end(), |&end| end.max(log.start()));
    let in_range = (log.start()..=end).contains(&offset);
    let mut data = PartitionData::default()
        .with_high_watermark(end)
        .with_last_stable_offset(log.last_stable().min(end))
        .with_log_start_offset(log.start())
        .with_aborted_transactions(None);

    if partition.leader == Some(broker)
        && in_range
        && let Some(near) = cluster
            .brokers
            .all()
            .find(|it| it.rack == fetch.request.rack_id)
        && near.id != broker
        && partition.is_in_sync(near.id, &cluster.brokers)
    {
        return Ok(data.with_preferred_read_replica(near.id.into()));
    }
    if wanted.last_fetched_epoch >= 0 && !cluster.is(Flavour::Redpanda) {
        let (epoch, epoch_end) = partition
            .end_of_epoch(wanted.last_fetched_epoch, cluster.config.flavour)
            .filter(|_| offset >= log.start())
            .ok_or(ResponseError::OffsetOutOfRange)?;
        // A lagging follower knows only its own log, so it reports a divergence that is none.
        let epoch_end = epoch_end.min(end);
        if epoch < wanted.last_fetched_epoch || epoch_end < offset {
            let diverging = EpochEndOffset::default()
                .with_epoch(epoch)
                .with_end_offset(epoch_end);
            return Ok(data.with_diverging_epoch(diverging));
        }
    }
    if !in_range {
        return Err(ResponseError::OffsetOutOfRange);
    }
    let read_committed = fetch.request.isolation_level == 1;
    let end = log.visible_end(read_committed).min(end);
    let records = log.read(offset, end, max_bytes, at_least_one);
    if read_committed {
        let mut aborted = log.aborted(offset, if records.is_empty() { 0 } else { end });
        if cluster.is(Flavour::Redpanda) {
            aborted.sort_by_key(|transaction| std::cmp::Reverse(transaction.first_offset));
        }
        let aborted = aborted.into_iter().map(|transaction| {
            AbortedTransaction::default()
                .with_producer_id(transaction.producer_id.into())
                .with_first_offset(transaction.first_offset)
        });
        data.aborted_transactions = Some(aborted.collect());
    }
    Ok(data.with_records(Some(records)))
}

fn respond(cluster: &mut Cluster, fetch: WaitingFetch, results: Vec<Answer<PartitionData>>) {
    let WaitingFetch {
        call, mode, wanted, ..
    } = fetch;
    let incremental = matches!(mode, Mode::Incremental(_));
    let mut response = FetchResponse::default();
    // Partitions that gave records go to the back of their session, so that none starves.
    let (mut front, mut back) = (Vec::with_capacity(wanted.len()), Vec::new());
    for ((mut wanted, _), result) in wanted.into_iter().zip(results) {
        let data = result
            .unwrap_or_else(|error| refusal(cluster, &call, &wanted, error, &mut response))
            .with_partition_index(wanted.request.partition);
        let goes_back = incremental && record_bytes(&data) > 0;
        if wanted.tell(&data) || !incremental {
            debug!("{call}: Fetch {}", summary(&wanted, &data));
            push(&mut response, &wanted, data);
        }
        if goes_back { &mut back } else { &mut front }.push(wanted);
    }
    front.append(&mut back);

    let sessions = &mut cluster.brokers.serving(call.broker).sessions;
    response.session_id = match mode {
        Mode::Sessionless => 0,
        Mode::Opening => {
            let slots = cluster.config.max_fetch_sessions;
            sessions.open(
                front,
                uses_topic_ids(&call),
                slots,
                cluster.now,
                &mut cluster.rng,
            )
        }
        Mode::Incremental(id) => {
            sessions.finish(id, front);
            id
        }
    };
    cluster.connections.reply(&call, &response);
}

/// A partition's error, with its leader's name where that helps (KIP-951).
fn refusal(
    cluster: &Cluster,
    call: &Call,
    wanted: &Wanted,
    error: ResponseError,
    response: &mut FetchResponse,
) -> PartitionData {
    let mut data = PartitionData::default()
        .with_error_code(error.code())
        .with_high_watermark(-1)
        .with_aborted_transactions(None);
    if call.version >= 16
        && let ResponseError::NotLeaderOrFollower | ResponseError::FencedLeaderEpoch = error
        && let Ok(partition) = partition(cluster, wanted)
        && let Some(leader) = partition.leader.and_then(|id| cluster.brokers.get(id))
    {
        data.current_leader = LeaderIdAndEpoch::default()
            .with_leader_id(leader.id.into())
            .with_leader_epoch(partition.epoch);
        let endpoint = NodeEndpoint::default()
            .with_node_id(leader.id.into())
            .with_host(leader.host.clone())
            .with_port(leader.port.into())
            .with_rack(Some(leader.rack.clone()));
        if !response.node_endpoints.contains(&endpoint) {
            response.node_endpoints.push(endpoint);
        }
    }
    data
}

fn push(response: &mut FetchResponse, wanted: &Wanted, data: PartitionData) {
    match response.responses.last_mut() {
        Some(last) if last.topic_id == wanted.topic_id && last.topic == wanted.topic => {
            last.partitions.push(data);
        }
        _ => response.responses.push(
            FetchableTopicResponse::default()
                .with_topic(wanted.topic.clone())
                .with_topic_id(wanted.topic_id)
                .with_partitions(vec![data]),
        ),
    }
}

fn summary(wanted: &Wanted, data: &PartitionData) -> String {
    let EpochEndOffset {
        epoch, end_offset, ..
    } = data.diverging_epoch;
    let outcome = match ResponseError::try_from_code(data.error_code) {
        Some(error) => format!("{error:?}"),
        None if epoch >= 0 => format!("diverges, epoch {epoch} ends at {end_offset}"),
        None if data.preferred_read_replica.0 >= 0 => {
            format!("go to broker {}", data.preferred_read_replica.0)
        }
        None => format!(
            "{} bytes, log ends at {}",
            record_bytes(data),
            data.high_watermark
        ),
    };
    let FetchPartition {
        partition,
        fetch_offset,
        last_fetched_epoch,
        ..
    } = wanted.request;
    let topic = wanted.topic.as_str();
    format!("{topic}-{partition} from {fetch_offset} (after epoch {last_fetched_epoch}): {outcome}")
}
