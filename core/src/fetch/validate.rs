//! Asking a new leader where a position's epoch ended (OffsetForLeaderEpoch), before fetching from
//! a broker that may not check that by itself.

use std::collections::VecDeque;

use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::FetchEvent;
use super::cursor::{Context, State};
use super::lane::{Cursors, in_flight};
use crate::topic::by_topic;
use crate::wire::{Api, NOT_A_REPLICA, Reply, Request, Versions};
use crate::{LeaderEpoch, Result, Topic, TopicPartition};

/// Kafka checks the epoch that comes with a fetch from v12 on. Redpanda, whose newest is this one,
/// does not, and nothing else tells the two apart.
const LAST_UNTRUSTED_FETCH: i16 = 13;

/// The request for those of a lane's planned partitions that need one, if any does.
pub(super) fn request(
    context: &Context<'_>,
    cursors: &mut Cursors,
    versions: &Versions,
) -> Option<Result<Request>> {
    let newest = |api| versions.pick(api, i16::MAX).ok();
    if newest(Api::Fetch)? > LAST_UNTRUSTED_FETCH {
        return None;
    }
    newest(Api::OffsetForLeaderEpoch)?;
    let doubted = cursors.iter_mut().filter(|(_, cursor)| {
        cursor.state == State::Planned(context.lane) && cursor.is_in_doubt(context.settings)
    });
    let asks = doubted.map(|(partition, cursor)| {
        cursor.send(context.now, context.lane);
        let ask = OffsetForLeaderPartition::default()
            .with_partition(partition.partition)
            .with_current_leader_epoch(LeaderEpoch::to_wire(cursor.route.leader.epoch))
            .with_leader_epoch(LeaderEpoch::to_wire(cursor.position.leader_epoch()));
        (partition, ask)
    });
    let topics = by_topic(asks).into_iter().map(|(topic, partitions)| {
        OffsetForLeaderTopic::default()
            .with_topic(topic.to_wire())
            .with_partitions(partitions)
    });
    let request = OffsetForLeaderEpochRequest::default()
        .with_replica_id(NOT_A_REPLICA.into())
        .with_topics(topics.collect());
    (!request.topics.is_empty()).then(|| versions.request(Api::OffsetForLeaderEpoch, |_| request))
}

pub(super) fn handle_reply(
    context: &Context<'_>,
    cursors: &mut Cursors,
    reply: Reply,
    events: &mut VecDeque<FetchEvent>,
) {
    let response: Option<OffsetForLeaderEpochResponse> =
        reply.decode(|error| events.push_back(FetchEvent::Error(error)));
    for topic in response.into_iter().flat_map(|response| response.topics) {
        let name = Topic::from_wire(&topic.topic);
        for answer in &topic.partitions {
            let partition = TopicPartition::new(&name, answer.partition);
            if let Some(cursor) = in_flight(cursors, &partition, context.lane) {
                events.extend(cursor.handle_epoch_end(&partition, answer, context));
            }
        }
    }
    for unanswered in cursors.values_mut() {
        if unanswered.state == State::InFlight(context.lane) {
            unanswered.state = State::Idle;
            unanswered.backoff.fail(context.now);
        }
    }
}
