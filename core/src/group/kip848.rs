//! The consumer protocol (KIP-848), in which the coordinator assigns and a heartbeat does it all.
//!
//! The coordinator names a target. The member revokes what is not in it, then takes what is new,
//! then reports what it holds. Only that report lets a revoked partition go to another member.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::member::{Member, Sent};
use super::{GroupEvent, MemberState, TopicShape, Wanted};
use crate::time::{from_millis, to_millis};
use crate::wire::{self, Api, Reply, Request, Versions};
use crate::{Error, Result, Time, Topic, TopicId, TopicPartition};

const API: Api = Api::ConsumerGroupHeartbeat;
const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
const STATIC_LEAVE_EPOCH: i32 = -2;

/// Keeps a broker's nonsense from becoming a busy loop.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

type ById = BTreeMap<TopicId, BTreeSet<i32>>;

#[derive(Clone, Debug)]
pub(super) struct Kip848 {
    state: State,
    /// Made here, so that a member can leave even if it never saw a response.
    member_id: String,
    target: Option<ById>,
    /// Whether `target` or `names` have changed since they were last acted on.
    unreconciled: bool,
    names: BTreeMap<TopicId, Topic>,
    /// The owned partitions, under the ids that they were assigned by.
    held: BTreeMap<TopicPartition, TopicId>,
    /// What the coordinator has heard, which need not be repeated. Any failure clears these.
    told_wanted: Option<Wanted>,
    told_held: bool,
    /// Heartbeats sent since the coordinator was last known to hold no place for us.
    heartbeats: u64,
    /// A static member cannot rejoin while its own earlier self holds its place.
    must_vacate: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Outside,
    /// The coordinator has not heard of us.
    Arriving,
    /// It may have, but has not yet given an assignment.
    Joining,
    Stable,
    Leaving,
    /// The farewell is in flight.
    Left,
}

impl Kip848 {
    pub(super) fn new(random: u128) -> Self {
        Self {
            state: State::Outside,
            member_id: format!("{random:032x}"),
            target: None,
            unreconciled: false,
            names: BTreeMap::new(),
            held: BTreeMap::new(),
            told_wanted: None,
            told_held: false,
            heartbeats: 0,
            must_vacate: false,
        }
    }

    pub(super) fn state(&self) -> MemberState {
        match self.state {
            State::Outside => MemberState::Outside,
            State::Arriving | State::Joining => MemberState::Joining,
            State::Stable => MemberState::Stable,
            State::Leaving | State::Left => MemberState::Leaving,
        }
    }

    pub(super) fn member_id(&self) -> &str {
        &self.member_id
    }

    pub(super) fn handle_topics(&mut self, member: &mut Member, all: &BTreeMap<Topic, TopicShape>) {
        // We were assigned a topic id. A new topic of the same name may be another member's.
        member.lose_where(|partition| {
            let current = all.get(&partition.topic).and_then(|shape| shape.id);
            current.is_some_and(|id| self.held.get(partition) != Some(&id))
        });
        let names = all
            .iter()
            .filter_map(|(name, shape)| Some((shape.id?, name.clone())));
        self.names = names.collect();
        self.unreconciled = true;
    }

    /// A full heartbeat is answered with the whole target, which brings back a topic that we
    /// dropped from it and now want again.
    pub(super) fn handle_new_subscription(&mut self) {
        self.repeat_everything();
        self.unreconciled = true;
    }

    pub(super) fn handle_fenced(&mut self, member: &mut Member, error: ResponseError) {
        // A stale epoch is no fence: the next heartbeat brings the new one.
        if error == ResponseError::UnknownMemberId {
            self.lose(member, error);
        }
    }

    /// Takes every transition that needs no response.
    pub(super) fn advance(&mut self, member: &mut Member, now: Time) {
        if member.has_expired(now) {
            self.lose(member, "the session timed out");
        }
        match (self.state, member.wanted.is_some()) {
            (State::Outside, true) => self.state = State::Arriving,
            (State::Arriving, false) => self.state = State::Outside,
            (State::Joining | State::Stable, false) => {
                member.revoke_unless(|_| false);
                self.state = State::Leaving;
            }
            (State::Joining | State::Stable, true) if self.unreconciled => self.reconcile(member),
            _ => {}
        }
    }

    pub(super) fn has_request(&self, member: &Member, now: Time) -> bool {
        match self.state {
            State::Outside | State::Left => false,
            State::Leaving => !member.is_revoking() || member.heartbeat_is_due(now),
            State::Arriving | State::Joining | State::Stable => {
                member.heartbeat_is_due(now)
                    || member.generation.is_none()
                    || !self.told_held
                    || self.told_wanted != member.wanted
            }
        }
    }

    pub(super) fn request(&mut self, member: &Member, versions: &Versions) -> Result<Request> {
        let has_pattern = member.wanted.as_ref().is_some_and(|w| w.pattern.is_some());
        let joins_with_nothing = member.generation.is_none()
            && member.wanted.as_ref().is_some_and(|w| w.topics.is_empty());
        let lacking = match versions.pick(API, i16::MAX) {
            Err(_) => Some("group.protocol=consumer (KIP-848), which needs Kafka 4.0"),
            Ok(0) if has_pattern => Some("broker-side patterns, which need Kafka 4.0"),
            Ok(0) if joins_with_nothing => {
                Some("joining before any topic matches, which needs Kafka 4.0")
            }
            Ok(_) => None,
        };
        if let Some(feature) = lacking {
            let feature = feature.to_owned();
            return Err(Error::Unsupported { feature });
        }

        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(member.group_id())
            .with_member_id(wire::text(&self.member_id))
            .with_instance_id(member.instance_id());
        let request = if self.state == State::Leaving && !member.is_revoking() {
            self.state = State::Left;
            let for_now = member.keeps_its_place();
            request.with_member_epoch(if for_now {
                STATIC_LEAVE_EPOCH
            } else {
                LEAVE_EPOCH
            })
        } else if self.must_vacate {
            request.with_member_epoch(STATIC_LEAVE_EPOCH)
        } else {
            self.heartbeats += 1;
            self.add_news(member, request)
        };
        let request = versions.request(API, |version| match version {
            0 => request.with_subscribed_topic_regex(None),
            _ => request,
        })?;
        Ok(request.within(member.heartbeat_patience()))
    }

    pub(super) fn handle_reply(
        &mut self,
        member: &mut Member,
        now: Time,
        sent: Sent,
        reply: Reply,
    ) {
        let response: Option<ConsumerGroupHeartbeatResponse> = member.decode(now, reply);
        if self.state == State::Left {
            if member.repeats_farewell(now, API, response.map(|it| it.error_code)) {
                self.state = State::Leaving;
                return;
            }
            member.generation = None;
            self.forget_assignment();
            self.state = State::Outside;
            self.must_vacate = false;
            return;
        }
        if std::mem::take(&mut self.must_vacate) {
            let error = response.map(|response| ResponseError::try_from_code(response.error_code));
            if error.is_some_and(|error| error.is_none_or(|error| !error.is_retriable())) {
                self.heartbeats = 0;
            }
            return;
        }
        let Some(response) = response.filter(|_| sent.generation == member.generation) else {
            return self.repeat_everything();
        };
        let Some(error) = ResponseError::try_from_code(response.error_code) else {
            return self.accept(member, sent, response);
        };
        self.repeat_everything();
        match error {
            ResponseError::FencedMemberEpoch | ResponseError::UnknownMemberId => {
                self.lose(member, error);
                if sent.generation.is_none() {
                    member.back_off(now);
                }
            }
            // The group went, or changed its protocol, after putting us out. A join brings it back.
            ResponseError::GroupIdNotFound if sent.generation.is_some() => self.lose(member, error),
            ResponseError::UnreleasedInstanceId if self.heartbeats > 1 => self.must_vacate = true,
            _ => member.handle_refusal(now, API, error, response.error_message.as_deref()),
        }
    }

    fn add_news(
        &mut self,
        member: &Member,
        mut request: ConsumerGroupHeartbeatRequest,
    ) -> ConsumerGroupHeartbeatRequest {
        if self.state == State::Arriving {
            self.state = State::Joining;
        }
        request.member_epoch = member.generation.unwrap_or(JOIN_EPOCH);
        if let Some(wanted) = member
            .wanted
            .as_ref()
            .filter(|_| self.told_wanted != member.wanted)
        {
            self.told_wanted = Some(wanted.clone());
            request.rack_id = member.rack.as_deref().map(wire::text);
            request.rebalance_timeout_ms = to_millis(member.settings.max_poll_interval);
            request.server_assignor = member.settings.remote_assignor.as_deref().map(wire::text);
            request.subscribed_topic_names =
                Some(wanted.topics.iter().map(Topic::to_wire).collect());
            // The empty pattern takes back an earlier one.
            request.subscribed_topic_regex =
                Some(wire::text(wanted.pattern.as_deref().unwrap_or("")));
        }
        if !std::mem::replace(&mut self.told_held, true) {
            let mut held = BTreeMap::<TopicId, Vec<i32>>::new();
            for (partition, &id) in &self.held {
                held.entry(id).or_default().push(partition.partition);
            }
            let held = held.into_iter().map(|(id, partitions)| {
                TopicPartitions::default()
                    .with_topic_id(TopicId::to_wire(Some(id)))
                    .with_partitions(partitions)
            });
            request.topic_partitions = Some(held.collect());
        }
        request
    }

    fn accept(
        &mut self,
        member: &mut Member,
        sent: Sent,
        response: ConsumerGroupHeartbeatResponse,
    ) {
        if let Some(id) = response.member_id.filter(|id| !id.is_empty()) {
            self.member_id = id.to_string();
        }
        member.generation = Some(response.member_epoch);
        let interval = from_millis(response.heartbeat_interval_ms).max(SHORTEST_INTERVAL);
        // The session's length is the broker's secret. Ours must at least span some heartbeats.
        member.settings.session_timeout = member.settings.session_timeout.max(interval * 3);
        member.renew_session(sent.at, interval);

        if let Some(assignment) = response.assignment {
            let target = assignment.topic_partitions.into_iter().filter_map(|topic| {
                let id = TopicId::from_wire(topic.topic_id)?;
                Some((id, topic.partitions.into_iter().collect()))
            });
            let target: ById = target.collect();
            // The coordinator waits to hear that we lack what it took back, even if we never had it.
            let keeps = |(id, had): (_, &BTreeSet<i32>)| {
                target.get(id).is_some_and(|now| had.is_subset(now))
            };
            self.told_held &= self.target.iter().flatten().all(keeps);
            self.target = Some(target);
            self.unreconciled = true;
        }
    }

    fn reconcile(&mut self, member: &mut Member) {
        let (Some(target), Some(wanted)) = (&mut self.target, &member.wanted) else {
            return;
        };
        // Once we report these as released they may go to others, so they are dropped for good.
        target.retain(|id, _| self.names.get(id).is_none_or(|name| wanted.may_cover(name)));
        let target = &*target;
        if !member.is_revoking() {
            let before = self.held.len();
            self.held
                .retain(|partition, _| member.owned.contains(partition));
            self.told_held &= self.held.len() == before;
            member.revoke_unless(|partition| {
                let wanted = self.held.get(partition).and_then(|id| target.get(id));
                wanted.is_some_and(|wanted| wanted.contains(&partition.partition))
            });
        }
        if member.is_revoking() {
            return;
        }
        self.unreconciled = false;

        // A topic whose name is not known yet stays in the target, and is taken when it is.
        let mut added = BTreeSet::new();
        for (id, partitions) in target {
            let Some(topic) = self.names.get(id) else {
                member.events.push_back(GroupEvent::NeedTopics);
                continue;
            };
            for partition in partitions
                .iter()
                .map(|&index| TopicPartition::new(topic, index))
            {
                if !self.held.contains_key(&partition) {
                    self.held.insert(partition.clone(), *id);
                    added.insert(partition);
                }
            }
        }
        if !added.is_empty() || self.state == State::Joining {
            member.assign(added);
            self.told_held = false;
            self.state = State::Stable;
        }
    }

    fn lose(&mut self, member: &mut Member, why: impl std::fmt::Display) {
        member.lose(why);
        self.forget_assignment();
        if self.state == State::Stable {
            self.state = State::Joining;
        }
    }

    fn forget_assignment(&mut self) {
        self.target = None;
        self.held.clear();
        self.repeat_everything();
    }

    fn repeat_everything(&mut self) {
        self.told_wanted = None;
        self.told_held = false;
    }
}
