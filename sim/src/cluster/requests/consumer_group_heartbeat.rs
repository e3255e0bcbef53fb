//! ConsumerGroupHeartbeat.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use kafka_protocol::protocol::StrBytes;
use tracing::debug;
use uuid::Uuid;

use crate::cluster::connection::Call;
use crate::cluster::group::Standing;
use crate::cluster::{Answer, Cluster};

pub(super) fn handle(
    cluster: &mut Cluster,
    call: &Call,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let response =
        ConsumerGroupHeartbeatResponse::default().with_throttle_time_ms(call.throttle_ms());
    let sent = request.member_epoch;
    let flaw = flaw(call, &request);
    let standing = match flaw {
        Some(_) => Err(ResponseError::InvalidRequest),
        None => beat(cluster, call, &request),
    };
    let Standing {
        member_id,
        epoch,
        assignment,
    } = match standing {
        Ok(standing) => standing,
        Err(error) => {
            debug!("{call}: ConsumerGroupHeartbeat in epoch {sent}: {error:?}");
            return response
                .with_error_code(error.code())
                .with_error_message(flaw.map(StrBytes::from));
        }
    };
    if assignment.is_some() || epoch != sent || epoch < 0 {
        let named = assignment.iter().flatten().map(|&(id, index)| {
            let name = cluster
                .topics
                .by_id(id)
                .map_or("?", |topic| topic.name.as_str());
            format!("{name}-{index}")
        });
        debug!(
            "{call}: ConsumerGroupHeartbeat in epoch {sent}: epoch {epoch}, {:?}",
            assignment
                .as_ref()
                .map(|_| named.collect::<Vec<_>>().join(" ")),
        );
    }
    let interval = cluster.config.consumer_heartbeat_interval.as_millis() as i32;
    response
        .with_member_id(Some(member_id))
        .with_member_epoch(epoch)
        .with_heartbeat_interval_ms(if epoch < 0 { 0 } else { interval })
        .with_assignment(assignment.map(|partitions| to_wire(&Vec::from_iter(partitions))))
}

fn flaw(call: &Call, request: &ConsumerGroupHeartbeatRequest) -> Option<&'static str> {
    let blank = |field: &Option<StrBytes>| field.as_ref().is_some_and(|it| it.trim().is_empty());
    let subscribes =
        request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    Some(match request.member_epoch {
        _ if request.group_id.trim().is_empty() => "the group id is empty",
        _ if blank(&request.instance_id) => "the instance id is empty",
        _ if blank(&request.rack_id) => "the rack id is empty",
        epoch if request.member_id.is_empty() && (epoch != 0 || call.version >= 1) => {
            "the member id is empty"
        }
        0 if request.rebalance_timeout_ms == -1 => "a joining member must give a rebalance timeout",
        0 if !request.topic_partitions.as_ref().is_some_and(Vec::is_empty) => {
            "a joining member must give an empty list of partitions"
        }
        0 if !subscribes => "a joining member must give a subscription",
        -2 if request.instance_id.is_none() => "only a static member may leave with epoch -2",
        ..-2 => "the member epoch is below -2",
        _ => return None,
    })
}

fn beat(
    cluster: &mut Cluster,
    call: &Call,
    request: &ConsumerGroupHeartbeatRequest,
) -> Answer<Standing> {
    let (coordinator, mut context) = cluster.coordinate();
    coordinator.admit(call, context.now)?;
    let group = coordinator.group_or_new(&request.group_id);
    (group.consumer(request.member_epoch == 0)?).heartbeat(call, request, &mut context)
}

fn to_wire(partitions: &[(Uuid, i32)]) -> Assignment {
    let topics = partitions.chunk_by(|a, b| a.0 == b.0).map(|topic| {
        TopicPartitions::default()
            .with_topic_id(topic[0].0)
            .with_partitions(topic.iter().map(|&(_, index)| index).collect())
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
