//! A group under the classic protocol.
//!
//! ```text
//! Empty --join--> Preparing --all joined, or timeout--> Completing --leader syncs--> Stable
//!                     ^------- a member joins, changes, leaves or expires ----------------'
//! ```

mod member;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{
    JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;
use tracing::debug;

use member::Member;
pub(in crate::cluster) use member::{refuse_join, refuse_sync};

use super::{Context, GroupInfo, GroupState};
use crate::cluster::connection::Call;
use crate::cluster::{Answer, detach, millis, random_uuid, text};

/// Who a request says that it is from.
#[derive(Clone, Copy)]
pub(in crate::cluster) struct Identity<'a> {
    pub(in crate::cluster) member_id: &'a StrBytes,
    pub(in crate::cluster) instance_id: Option<&'a StrBytes>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Empty,
    /// Waiting for members to join. A new group waits out the deadline, for more to come.
    Preparing {
        initial: bool,
    },
    Completing,
    Stable,
}

#[derive(Clone, Default)]
pub(in crate::cluster) struct ClassicGroup {
    state: State,
    generation: i32,
    protocol_type: StrBytes,
    protocol: StrBytes,
    leader: StrBytes,
    members: BTreeMap<StrBytes, Member>,
    /// Ids that were handed out and not yet used, with their deadlines.
    promised: BTreeMap<StrBytes, Duration>,
    /// When members that have not joined, or not synced, are dropped.
    deadline: Option<Duration>,
    /// The group when it was last stable or empty, which is all that a new coordinator learns.
    stored: Option<Box<Self>>,
}

impl ClassicGroup {
    pub(in crate::cluster) fn is_empty(&self) -> bool {
        self.state == State::Empty
    }

    /// Admits a member. Unless that fails, the group sends the response, now or later.
    pub(in crate::cluster) fn join(
        &mut self,
        call: &Call,
        request: &JoinGroupRequest,
        context: &mut Context<'_>,
    ) -> Answer {
        self.check_room(request, context)?;
        self.check_protocols(request)?;
        let instance_id = request.group_instance_id.as_ref();
        let mut id = text(&request.member_id);
        let mut replaced = None;
        if id.is_empty() {
            let prefix = instance_id.unwrap_or(&call.client_id);
            id = format!(
                "{prefix:.200}-{}",
                random_uuid(context.rng),
                prefix = prefix.as_str()
            )
            .into();
            if instance_id.is_none() && call.version >= 4 {
                let deadline = context.now + millis(request.session_timeout_ms);
                self.promised.insert(id.clone(), deadline);
                let response = refuse_join(call, ResponseError::MemberIdRequired, id);
                context.connections.reply(call, &response);
                return Ok(());
            }
            replaced = instance_id.and_then(|instance| self.replace(instance, &id, context));
        } else if self.promised.remove(&id).is_none() {
            self.member(Identity {
                member_id: &id,
                instance_id,
            })?;
        }

        if self.members.is_empty() {
            self.protocol_type = text(&request.protocol_type);
            self.leader = id.clone();
        }
        let changed = self
            .members
            .entry(id.clone())
            .or_default()
            .update(call, request);
        match (self.state, replaced) {
            // A restarted static member steps into its old place, whatever it subscribes to.
            (State::Stable, Some(old_id)) if self.vote() == self.protocol => {
                self.answer_join(&id, Some(old_id), context);
                self.store();
            }
            // It missed the response to its last join.
            (State::Completing, None) if !changed => self.answer_join(&id, None, context),
            (State::Stable, None) if !changed && id != self.leader => {
                self.answer_join(&id, None, context);
            }
            _ => self.rebalance(context),
        }
        Ok(())
    }

    /// Unless it fails, the group sends the response, now or once the leader has synced.
    pub(in crate::cluster) fn sync(
        &mut self,
        call: &Call,
        request: &SyncGroupRequest,
        context: &mut Context<'_>,
    ) -> Answer {
        let who = Identity {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_ref(),
        };
        self.current_member(who, request.generation_id)?;
        let differs =
            |theirs: &Option<StrBytes>, ours| theirs.as_ref().is_some_and(|it| it != ours);
        if differs(&request.protocol_type, &self.protocol_type)
            || differs(&request.protocol_name, &self.protocol)
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if let State::Preparing { .. } = self.state {
            return Err(ResponseError::RebalanceInProgress);
        }
        let member = self.member(who)?;
        member.syncing = Some(call.clone());
        member.owes_sync = false;
        if self.state == State::Completing && request.member_id == self.leader {
            for (id, member) in &mut self.members {
                let given = request.assignments.iter().find(|it| it.member_id == *id);
                member.assignment = given.map_or_else(Bytes::new, |it| detach(&it.assignment));
            }
            self.state = State::Stable;
            self.store();
        }
        if self.state == State::Stable {
            self.answer_syncs(context);
        }
        Ok(())
    }

    pub(in crate::cluster) fn heartbeat(
        &mut self,
        who: Identity<'_>,
        generation: i32,
        now: Duration,
    ) -> Answer {
        self.current_member(who, generation)?.touch(now);
        match self.state {
            State::Preparing { .. } => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    pub(in crate::cluster) fn leave(
        &mut self,
        who: Identity<'_>,
        context: &mut Context<'_>,
    ) -> Answer {
        if self.promised.remove(who.member_id).is_some() {
            self.complete_if_ready(context);
            return Ok(());
        }
        // An administrator removes a static member by its instance id alone.
        let by_instance = who.instance_id.filter(|_| who.member_id.is_empty());
        let id = by_instance.and_then(|instance| self.holder_of(instance));
        let id = id.unwrap_or(who.member_id).clone();
        self.member(Identity {
            member_id: &id,
            ..who
        })?
        .refuse(ResponseError::UnknownMemberId, context);
        self.members.remove(&id);
        self.rebalance(context);
        Ok(())
    }

    /// Checks who is committing. Like Kafka, it does not check who owns the partitions.
    pub(in crate::cluster) fn admit_commit(
        &mut self,
        who: Identity<'_>,
        generation: i32,
        now: Duration,
    ) -> Answer {
        if generation < 0 && self.is_empty() {
            return Ok(());
        }
        let completing = self.state == State::Completing;
        let member = self.current_member(who, generation)?;
        if completing {
            return Err(ResponseError::RebalanceInProgress);
        }
        member.touch(now);
        Ok(())
    }

    pub(super) fn reload(&mut self, loaded_at: Duration, context: &mut Context<'_>) {
        for member in self.members.values_mut() {
            member.refuse(ResponseError::NotCoordinator, context);
        }
        *self = self
            .stored
            .take()
            .map_or_else(Self::default, |stored| *stored);
        for member in self.members.values_mut() {
            (member.joining, member.syncing, member.owes_sync) = (None, None, false);
            member.touch(loaded_at);
        }
        self.promised.clear();
        self.deadline = None;
        self.store();
    }

    pub(super) fn expire(&mut self, context: &mut Context<'_>) {
        let now = context.now;
        if self.next_deadline().is_none_or(|deadline| deadline > now) {
            return;
        }
        self.promised.retain(|_, deadline| *deadline > now);
        let overdue = self.deadline.take_if(|deadline| *deadline <= now).is_some();
        let preparing = matches!(self.state, State::Preparing { .. });
        let expired = self.members.extract_if(.., |_, member| {
            member.deadline().is_some_and(|deadline| deadline <= now)
                || overdue && !preparing && member.owes_sync
        });
        let expired = expired
            .inspect(|(id, _)| debug!("member {id} expired"))
            .count();
        if overdue && preparing {
            self.complete(context);
        } else if expired > 0 {
            self.rebalance(context);
        } else {
            self.complete_if_ready(context);
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        let sessions = self.members.values().filter_map(Member::deadline);
        let promises = self.promised.values().copied();
        sessions.chain(promises).chain(self.deadline).min()
    }

    pub(in crate::cluster) fn protocol_type(&self) -> StrBytes {
        self.protocol_type.clone()
    }

    pub(super) fn is_completing(&self) -> bool {
        matches!(self.state, State::Completing)
    }

    pub(super) fn describe(&self) -> GroupInfo {
        GroupInfo {
            state: match self.state {
                State::Empty => GroupState::Empty,
                State::Preparing { .. } | State::Completing => GroupState::Rebalancing,
                State::Stable => GroupState::Stable,
            },
            generation: self.generation,
            assignor: self.protocol.to_string(),
            members: (self.members.iter())
                .map(|(id, member)| member.describe(id))
                .collect(),
        }
    }

    fn check_room(&self, request: &JoinGroupRequest, context: &Context<'_>) -> Answer {
        let preparing = matches!(self.state, State::Preparing { .. });
        let others = (self.members.iter()).filter(|(id, member)| {
            **id != request.member_id && (!preparing || member.joining.is_some())
        });
        let fits = others.count() < context.config.max_group_size;
        fits.then_some(()).ok_or(ResponseError::GroupMaxSizeReached)
    }

    fn check_protocols(&self, request: &JoinGroupRequest) -> Answer {
        let fits = !request.protocol_type.is_empty()
            && (self.members.is_empty() || request.protocol_type == self.protocol_type)
            && request
                .protocols
                .iter()
                .any(|it| self.all_support(&it.name));
        fits.then_some(())
            .ok_or(ResponseError::InconsistentGroupProtocol)
    }

    fn all_support(&self, protocol: &str) -> bool {
        (self.members.values()).all(|member| member.subscription(protocol).is_some())
    }

    /// The protocol that most members prefer, of those that all support.
    fn vote(&self) -> StrBytes {
        let mut votes = BTreeMap::<&StrBytes, usize>::new();
        for member in self.members.values() {
            let mut names = member.protocols.iter().map(|(name, _)| name);
            if let Some(name) = names.find(|name| self.all_support(name)) {
                *votes.entry(name).or_default() += 1;
            }
        }
        let winner = votes.into_iter().max_by_key(|&(_, votes)| votes);
        winner.map(|(name, _)| name.clone()).unwrap_or_default()
    }

    fn holder_of(&self, instance_id: &StrBytes) -> Option<&StrBytes> {
        let mut members = self.members.iter();
        let (id, _) = members.find(|(_, it)| it.instance_id.as_ref() == Some(instance_id))?;
        Some(id)
    }

    fn member(&mut self, who: Identity<'_>) -> Answer<&mut Member> {
        if let Some(instance_id) = who.instance_id
            && self
                .holder_of(instance_id)
                .ok_or(ResponseError::UnknownMemberId)?
                != who.member_id
        {
            return Err(ResponseError::FencedInstanceId);
        }
        (self.members.get_mut(who.member_id)).ok_or(ResponseError::UnknownMemberId)
    }

    fn current_member(&mut self, who: Identity<'_>, generation: i32) -> Answer<&mut Member> {
        let current = generation == self.generation;
        let member = self.member(who)?;
        current
            .then_some(member)
            .ok_or(ResponseError::IllegalGeneration)
    }

    /// Moves a static member to a new id, and gives the old one, which is now fenced.
    fn replace(
        &mut self,
        instance_id: &StrBytes,
        id: &StrBytes,
        context: &mut Context<'_>,
    ) -> Option<StrBytes> {
        let old_id = self.holder_of(instance_id)?.clone();
        let mut member = self.members.remove(&old_id)?;
        member.refuse(ResponseError::FencedInstanceId, context);
        self.members.insert(id.clone(), member);
        if self.leader == old_id {
            self.leader = id.clone();
        }
        Some(old_id)
    }

    fn rebalance(&mut self, context: &mut Context<'_>) {
        if !matches!(self.state, State::Preparing { .. }) {
            for member in self.members.values_mut() {
                member.refuse_sync(ResponseError::RebalanceInProgress, context);
            }
            let delay = context.config.initial_rebalance_delay;
            let initial = self.is_empty() && !delay.is_zero();
            self.state = State::Preparing { initial };
            self.deadline = Some(
                context.now
                    + if initial {
                        delay
                    } else {
                        self.rebalance_timeout()
                    },
            );
        }
        self.complete_if_ready(context);
    }

    fn complete_if_ready(&mut self, context: &mut Context<'_>) {
        if self.state == (State::Preparing { initial: false })
            && self.promised.is_empty()
            && self.members.values().all(|member| member.joining.is_some())
        {
            self.complete(context);
        }
    }

    /// Starts the next generation. A static member stays in it even if it has not joined.
    fn complete(&mut self, context: &mut Context<'_>) {
        (self.members).retain(|_, it| it.joining.is_some() || it.instance_id.is_some());
        self.deadline = Some(context.now + self.rebalance_timeout());
        let joined = self.members.iter().filter(|(_, it)| it.joining.is_some());
        let joined: Vec<_> = joined.map(|(id, _)| id.clone()).collect();
        if joined.is_empty() && !self.members.is_empty() {
            self.state = State::Preparing { initial: false };
            return;
        }
        self.generation += 1;
        self.protocol = self.vote();
        debug!(
            "generation {} has {} members",
            self.generation,
            self.members.len()
        );
        let Some(first) = joined.first() else {
            (self.state, self.deadline) = (State::Empty, None);
            self.store();
            return;
        };
        if !joined.contains(&self.leader) {
            self.leader = first.clone();
        }
        self.state = State::Completing;
        for member in self.members.values_mut() {
            member.owes_sync = true;
            member.touch(context.now);
        }
        for id in &joined {
            self.answer_join(id, None, context);
        }
    }

    /// Tells a member its generation. `old_id` is that of a static member that just restarted.
    fn answer_join(&mut self, id: &StrBytes, old_id: Option<StrBytes>, context: &mut Context<'_>) {
        let Some(member) = self.members.get_mut(id) else {
            return;
        };
        let Some(call) = member.joining.take() else {
            return;
        };
        member.touch(context.now);
        // A restarted leader must not assign. Old versions cannot say so, so it is not told that
        // it leads.
        let restarted_leader = old_id.filter(|_| *id == self.leader);
        let skip_assignment = restarted_leader.is_some() && call.version >= 9;
        let leader = restarted_leader
            .filter(|_| !skip_assignment)
            .unwrap_or(self.leader.clone());
        let members = self
            .members
            .iter()
            .filter(|_| *id == leader)
            .map(|(id, member)| {
                JoinGroupResponseMember::default()
                    .with_member_id(id.clone())
                    .with_group_instance_id(
                        member.instance_id.clone().filter(|_| call.version >= 5),
                    )
                    .with_metadata(
                        member
                            .subscription(&self.protocol)
                            .cloned()
                            .unwrap_or_default(),
                    )
            });
        debug!(
            "{call}: JoinGroup generation {}, leader: {}",
            self.generation,
            *id == leader
        );
        let response = JoinGroupResponse::default()
            .with_throttle_time_ms(call.throttle_ms())
            .with_generation_id(self.generation)
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(Some(self.protocol.clone()))
            .with_members(members.collect())
            .with_leader(leader)
            .with_skip_assignment(skip_assignment)
            .with_member_id(id.clone());
        context.connections.reply(&call, &response);
    }

    fn answer_syncs(&mut self, context: &mut Context<'_>) {
        for (id, member) in &mut self.members {
            let Some(call) = member.syncing.take() else {
                continue;
            };
            member.touch(context.now);
            debug!("{call}: SyncGroup {:?}", member.describe(id).partitions);
            let response = SyncGroupResponse::default()
                .with_throttle_time_ms(call.throttle_ms())
                .with_protocol_type(Some(self.protocol_type.clone()))
                .with_protocol_name(Some(self.protocol.clone()))
                .with_assignment(member.assignment.clone());
            context.connections.reply(&call, &response);
        }
    }

    fn rebalance_timeout(&self) -> Duration {
        let timeouts = self.members.values().map(|member| member.rebalance_timeout);
        timeouts.max().unwrap_or_default()
    }

    fn store(&mut self) {
        self.stored = None;
        self.stored = Some(Box::new(self.clone()));
    }
}
