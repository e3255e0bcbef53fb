//! A group under the consumer protocol (KIP-848).
//!
//! A change of members, subscriptions or topics raises the group's epoch and gives each member a
//! target. A member reaches that epoch by first giving up what it must, and is given a partition
//! only once no other member holds it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use kafka_protocol::protocol::StrBytes;
use klamm_core::TopicPartition;
use regex_lite::Regex;
use tracing::debug;
use uuid::Uuid;

use super::assignor::{Assignor, Partitions, Share};
use super::{Context, GroupInfo, GroupState, MemberInfo};
use crate::cluster::connection::Call;
use crate::cluster::topic::Topics;
use crate::cluster::{Answer, Release, millis, random_uuid, text};

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
/// A static member leaves for a while, and its partitions wait for it.
const AWAY_EPOCH: i32 = -2;

/// What a heartbeat tells a member.
#[derive(Debug)]
pub(in crate::cluster) struct Standing {
    pub(in crate::cluster) member_id: StrBytes,
    pub(in crate::cluster) epoch: i32,
    /// Absent when the member can be assumed to know it.
    pub(in crate::cluster) assignment: Option<Partitions>,
}

#[derive(Default)]
struct Member {
    instance_id: Option<StrBytes>,
    client_id: StrBytes,
    epoch: i32,
    previous_epoch: i32,
    topics: BTreeSet<String>,
    pattern: Option<Regex>,
    assignor: Option<Assignor>,
    target: Partitions,
    assigned: Partitions,
    revoking: Partitions,
    /// The epoch in which it was given each partition that it holds.
    held_since: BTreeMap<(Uuid, i32), i32>,
    rebalance_timeout: Duration,
    session_deadline: Duration,
    revocation_deadline: Option<Duration>,
}

impl Member {
    /// Takes the fields that a heartbeat carries, and says whether the subscription changed.
    fn update(&mut self, request: &ConsumerGroupHeartbeatRequest, pattern: Option<Regex>) -> bool {
        let mut changed = false;
        if request.rebalance_timeout_ms != -1 {
            self.rebalance_timeout = millis(request.rebalance_timeout_ms);
        }
        if let Some(names) = &request.subscribed_topic_names {
            let topics = names.iter().map(|name| name.to_string()).collect();
            changed |= std::mem::replace(&mut self.topics, topics) != self.topics;
        }
        if request.subscribed_topic_regex.is_some() {
            changed |=
                self.pattern.as_ref().map(Regex::as_str) != pattern.as_ref().map(Regex::as_str);
            self.pattern = pattern;
        }
        if let Some(name) = &request.server_assignor {
            self.assignor = Assignor::named(name);
        }
        changed
    }

    fn wants(&self, topic: &str) -> bool {
        self.topics.contains(topic) || self.pattern.as_ref().is_some_and(|it| it.is_match(topic))
    }

    /// The previous epoch is let through, since the member may have missed one response.
    fn check_epoch(&self, epoch: i32, owned: Option<&Partitions>, release: Release) -> Answer {
        let valid = epoch == self.epoch
            || epoch == JOIN_EPOCH && release >= Release::V4_4
            || epoch == self.previous_epoch
                && epoch < self.epoch
                && owned.is_some_and(|owned| owned.is_subset(&self.assigned));
        valid.ok_or(ResponseError::FencedMemberEpoch)
    }

    /// Takes one step towards the target. `free` is the part of it that nobody holds.
    fn reconcile(
        &mut self,
        group_epoch: i32,
        owned: Option<&Partitions>,
        free: Partitions,
        now: Duration,
    ) {
        let may_own = |partitions| owned.is_none_or(|owned| !owned.is_disjoint(partitions));
        if self.has_reached(group_epoch) || !self.revoking.is_empty() && may_own(&self.revoking) {
            return;
        }
        let surplus = &self.assigned - &self.target;
        let must_revoke = !surplus.is_empty() && may_own(&surplus);
        self.assigned = &self.assigned & &self.target;
        self.previous_epoch = self.epoch;
        if must_revoke {
            self.epoch += i32::from(!self.revoking.is_empty());
            self.revoking = surplus;
        } else {
            self.epoch = group_epoch;
            self.revoking.clear();
            self.held_since
                .extend(free.iter().map(|&partition| (partition, group_epoch)));
            self.assigned.extend(free);
        }
        self.revocation_deadline = must_revoke.then_some(now + self.rebalance_timeout);
        (self.held_since).retain(|it, _| self.assigned.contains(it) || self.revoking.contains(it));
    }

    fn has_reached(&self, group_epoch: i32) -> bool {
        self.epoch == group_epoch && self.revoking.is_empty() && self.assigned == self.target
    }

    fn deadline(&self) -> Duration {
        (self.revocation_deadline).map_or(self.session_deadline, |it| it.min(self.session_deadline))
    }
}

#[derive(Default)]
pub(in crate::cluster) struct ConsumerGroup {
    epoch: i32,
    /// The group epoch for which the targets were computed.
    target_epoch: i32,
    /// The id and partition count of each subscribed topic, as of `target_epoch`.
    shapes: BTreeSet<(Uuid, i32)>,
    members: BTreeMap<StrBytes, Member>,
}

impl ConsumerGroup {
    pub(in crate::cluster) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(in crate::cluster) fn heartbeat(
        &mut self,
        call: &Call,
        request: &ConsumerGroupHeartbeatRequest,
        context: &mut Context<'_>,
    ) -> Answer<Standing> {
        if (request.server_assignor.as_ref()).is_some_and(|name| Assignor::named(name).is_none()) {
            return Err(ResponseError::UnsupportedAssignor);
        }
        if let LEAVE_EPOCH | AWAY_EPOCH = request.member_epoch {
            return self.leave(request);
        }
        let pattern = request
            .subscribed_topic_regex
            .as_deref()
            .filter(|it| !it.is_empty());
        let pattern = pattern.map(whole_name_pattern).transpose()?;
        let owned: Option<Partitions> = request.topic_partitions.as_ref().map(|topics| {
            (topics.iter())
                .flat_map(|topic| {
                    topic
                        .partitions
                        .iter()
                        .map(|&index| (topic.topic_id, index))
                })
                .collect()
        });
        let (id, mut member) = self.take_member(request, owned.as_ref(), context)?;
        member.client_id = text(&call.client_id);
        member.session_deadline = context.now + context.config.consumer_session_timeout;
        let changed = member.update(request, pattern);
        self.members.insert(id.clone(), member);
        self.retarget(changed, context.topics);

        let missing = &self.members[&id].target - &self.members[&id].assigned;
        let others = || self.members.iter().filter(|(other, _)| **other != id);
        let free = (missing.into_iter())
            .filter(|it| others().all(|(_, other)| !other.held_since.contains_key(it)))
            .collect();
        let member = self.members.get_mut(&id).expect("it was just inserted");
        let before = member.assigned.clone();
        member.reconcile(self.epoch, owned.as_ref(), free, context.now);

        let is_full = request.rebalance_timeout_ms != -1
            && (request.subscribed_topic_names.is_some()
                || request.subscribed_topic_regex.is_some())
            && owned.is_some();
        Ok(Standing {
            member_id: id,
            epoch: member.epoch,
            assignment: (is_full || before != member.assigned).then(|| member.assigned.clone()),
        })
    }

    /// Checks who is committing an offset.
    ///
    /// With the current epoch, any partition is accepted. With an older one, Kafka 4.4 accepts
    /// those that the member has held since (KIP-1251).
    pub(in crate::cluster) fn admit_commit(
        &self,
        id: &StrBytes,
        epoch: i32,
        partitions: &[(Uuid, i32)],
        release: Release,
    ) -> Answer {
        if epoch < 0 && self.is_empty() {
            return Ok(());
        }
        let member = self.members.get(id).ok_or(ResponseError::UnknownMemberId)?;
        let held = |partition| {
            member
                .held_since
                .get(partition)
                .is_some_and(|&since| since <= epoch)
        };
        let valid = epoch == member.epoch
            || release >= Release::V4_4 && epoch < member.epoch && partitions.iter().all(held);
        valid.ok_or(ResponseError::StaleMemberEpoch)
    }

    /// Checks who is reading offsets. Anyone may, who does not claim to be a member.
    pub(in crate::cluster) fn admit_fetch(&self, id: Option<&StrBytes>, epoch: i32) -> Answer {
        if id.is_none() && epoch < 0 {
            return Ok(());
        }
        let member = id.and_then(|id| self.members.get(id));
        let current = member.ok_or(ResponseError::UnknownMemberId)?.epoch == epoch;
        current.ok_or(ResponseError::StaleMemberEpoch)
    }

    pub(super) fn reload(&mut self, loaded_at: Duration, context: &Context<'_>) {
        for member in self.members.values_mut() {
            member.session_deadline = loaded_at + context.config.consumer_session_timeout;
            if let Some(deadline) = &mut member.revocation_deadline {
                *deadline = loaded_at + member.rebalance_timeout;
            }
        }
    }

    pub(super) fn expire(&mut self, now: Duration) {
        for (id, member) in self.members.extract_if(.., |_, it| it.deadline() <= now) {
            debug!("member {id} of {} expired", member.client_id);
            self.epoch += 1;
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.members.values().map(Member::deadline).min()
    }

    pub(super) fn describe(&self, topics: &Topics) -> GroupInfo {
        let members = self.members.iter().map(|(id, member)| {
            let mut partitions: Vec<_> = (member.assigned.iter())
                .filter_map(|&(id, index)| {
                    Some(TopicPartition::new(
                        topics.by_id(id).ok()?.name.as_str(),
                        index,
                    ))
                })
                .collect();
            partitions.sort();
            MemberInfo {
                member_id: id.to_string(),
                instance_id: member.instance_id.as_deref().map(str::to_owned),
                client_id: member.client_id.to_string(),
                partitions,
            }
        });
        GroupInfo {
            state: if self.is_empty() {
                GroupState::Empty
            } else if self.members.values().all(|it| it.has_reached(self.epoch)) {
                GroupState::Stable
            } else {
                GroupState::Rebalancing
            },
            generation: self.epoch,
            assignor: self.assignor().name().to_owned(),
            members: members.collect(),
        }
    }

    /// Removes and gives the member that sent a heartbeat, or makes one for a newcomer.
    fn take_member(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
        owned: Option<&Partitions>,
        context: &mut Context<'_>,
    ) -> Answer<(StrBytes, Member)> {
        let id = match request.member_id.as_str() {
            "" => random_uuid(context.rng).to_string().into(),
            id => text(id),
        };
        if self.members.len() >= context.config.max_group_size && !self.members.contains_key(&id) {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        let joining = request.member_epoch == JOIN_EPOCH;
        if joining && let Some((holder, member)) = self.holder_of(request) {
            // Even the same member, after a lost response, must leave first or wait to expire.
            if member.epoch != AWAY_EPOCH {
                return Err(ResponseError::UnreleasedInstanceId);
            }
            let mut member = self.members.remove(&holder.clone()).unwrap_or_default();
            (member.epoch, member.previous_epoch) = (JOIN_EPOCH, JOIN_EPOCH);
            return Ok((id, member));
        }
        if !joining || self.members.contains_key(&id) {
            (self.member(request)?).check_epoch(
                request.member_epoch,
                owned,
                context.config.release,
            )?;
        }
        let mut member = self.members.remove(&id).unwrap_or_default();
        member.instance_id = request
            .instance_id
            .as_deref()
            .map(text)
            .or(member.instance_id);
        Ok((id, member))
    }

    fn holder_of(&self, request: &ConsumerGroupHeartbeatRequest) -> Option<(&StrBytes, &Member)> {
        request.instance_id.as_ref()?;
        (self.members.iter()).find(|(_, member)| member.instance_id == request.instance_id)
    }

    fn member(&mut self, request: &ConsumerGroupHeartbeatRequest) -> Answer<&mut Member> {
        if request.instance_id.is_some() {
            let (holder, _) = self
                .holder_of(request)
                .ok_or(ResponseError::UnknownMemberId)?;
            if *holder != request.member_id {
                return Err(ResponseError::FencedInstanceId);
            }
        }
        (self.members.get_mut(&request.member_id)).ok_or(ResponseError::UnknownMemberId)
    }

    fn leave(&mut self, request: &ConsumerGroupHeartbeatRequest) -> Answer<Standing> {
        let member = self.member(request)?;
        if request.member_epoch == AWAY_EPOCH {
            member.epoch = AWAY_EPOCH;
            member.revoking.clear();
            member.revocation_deadline = None;
            member.held_since = member.assigned.iter().map(|&it| (it, JOIN_EPOCH)).collect();
        } else {
            self.members.remove(&request.member_id);
            self.epoch += 1;
        }
        Ok(Standing {
            member_id: request.member_id.clone(),
            epoch: request.member_epoch,
            assignment: None,
        })
    }

    fn retarget(&mut self, subscription_changed: bool, topics: &Topics) {
        let shapes = topics.shapes(|topic| self.members.values().any(|it| it.wants(topic)));
        if subscription_changed || shapes != self.shapes || self.epoch == 0 {
            self.shapes = shapes;
            self.epoch += 1;
        }
        if self.target_epoch == self.epoch {
            return;
        }
        let shares = self.members.values_mut().map(|member| Share {
            topics: topics.shapes(|topic| member.wants(topic)),
            target: std::mem::take(&mut member.target),
        });
        let mut shares: Vec<_> = shares.collect();
        self.assignor().assign(&mut shares);
        for (member, share) in self.members.values_mut().zip(shares) {
            member.target = share.target;
        }
        self.target_epoch = self.epoch;
    }

    /// The assignor that most members ask for.
    fn assignor(&self) -> Assignor {
        let votes = |it| {
            self.members
                .values()
                .filter(|member| member.assignor == Some(it))
                .count()
        };
        if votes(Assignor::Range) > votes(Assignor::Uniform) {
            Assignor::Range
        } else {
            Assignor::Uniform
        }
    }
}

fn whole_name_pattern(pattern: &str) -> Answer<Regex> {
    // Checked alone first, or a stray parenthesis could pair with ours.
    Regex::new(pattern)
        .and_then(|_| Regex::new(&format!("^(?:{pattern})$")))
        .map_err(|_| ResponseError::InvalidRegularExpression)
}
