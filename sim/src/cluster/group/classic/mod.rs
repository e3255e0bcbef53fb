//! A group under the classic protocol.
//!
//! ```text
//! Empty --join--> Preparing --all joined, or timeout--> Completing --leader syncs--> Stable
//!                     ^------- a member joins, changes, leaves or expires ----------------'
//! ```

mod generation;
mod member;
mod roster;

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{JoinGroupRequest, SyncGroupRequest};
use kafka_protocol::protocol::StrBytes;
use tracing::debug;

use generation::Generation;
use member::Member;
pub(in crate::cluster) use member::{refuse_join, refuse_sync};
pub(in crate::cluster) use roster::Identity;
use roster::Roster;

use super::{Context, GroupInfo, GroupState};
use crate::cluster::connection::Call;
use crate::cluster::{Answer, detach, millis, random_uuid, text};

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
    generation: Generation,
    roster: Roster,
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
            let (prefix, uuid) = (prefix.as_str(), random_uuid(context.rng));
            id = format!("{prefix:.200}-{uuid}").into();
            if instance_id.is_none() && call.version >= 4 {
                let deadline = context.now + millis(request.session_timeout_ms);
                self.roster.promised.insert(id.clone(), deadline);
                let response = refuse_join(call, ResponseError::MemberIdRequired, id);
                context.connections.reply(call, &response);
                return Ok(());
            }
            replaced = instance_id.and_then(|it| self.roster.replace(it, &id, context));
            if replaced.as_ref() == Some(&self.generation.leader) {
                self.generation.leader = id.clone();
            }
        } else if self.roster.promised.remove(&id).is_none() {
            self.roster.member(Identity {
                member_id: &id,
                instance_id,
            })?;
        }

        if self.roster.members.is_empty() {
            self.generation.protocol_type = text(&request.protocol_type);
            self.generation.leader = id.clone();
        }
        let member = self.roster.members.entry(id.clone()).or_default();
        let changed = member.update(call, request);
        match (self.state, replaced) {
            // A restarted static member steps into its old place, whatever it subscribes to.
            (State::Stable, Some(old_id)) if self.roster.vote() == self.generation.protocol => {
                self.answer_join(&id, Some(old_id), context);
                self.store();
            }
            // It missed the response to its last join.
            (State::Completing, None) if !changed => self.answer_join(&id, None, context),
            (State::Stable, None) if !changed && id != self.generation.leader => {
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
        if differs(&request.protocol_type, &self.generation.protocol_type)
            || differs(&request.protocol_name, &self.generation.protocol)
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if let State::Preparing { .. } = self.state {
            return Err(ResponseError::RebalanceInProgress);
        }
        let member = self.roster.member(who)?;
        member.syncing = Some(call.clone());
        member.owes_sync = false;
        if self.state == State::Completing && request.member_id == self.generation.leader {
            for (id, member) in &mut self.roster.members {
                let given = request.assignments.iter().find(|it| it.member_id == *id);
                member.assignment = given.map_or_else(Bytes::new, |it| detach(&it.assignment));
            }
            self.state = State::Stable;
            self.store();
        }
        if self.state == State::Stable {
            self.generation.answer_syncs(&mut self.roster, context);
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
        if self.roster.promised.remove(who.member_id).is_some() {
            self.complete_if_ready(context);
            return Ok(());
        }
        // An administrator removes a static member by its instance id alone.
        let by_instance = who.instance_id.filter(|_| who.member_id.is_empty());
        let id = by_instance.and_then(|instance| self.roster.holder_of(instance));
        let id = id.unwrap_or(who.member_id).clone();
        self.roster
            .member(Identity {
                member_id: &id,
                ..who
            })?
            .refuse(ResponseError::UnknownMemberId, context);
        self.roster.members.remove(&id);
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
        for member in self.roster.members.values_mut() {
            member.refuse(ResponseError::NotCoordinator, context);
        }
        *self = self
            .stored
            .take()
            .map_or_else(Self::default, |stored| *stored);
        for member in self.roster.members.values_mut() {
            (member.joining, member.syncing, member.owes_sync) = (None, None, false);
            member.touch(loaded_at);
        }
        self.roster.promised.clear();
        self.deadline = None;
        self.store();
    }

    pub(super) fn expire(&mut self, context: &mut Context<'_>) {
        let now = context.now;
        if self.next_deadline().is_none_or(|deadline| deadline > now) {
            return;
        }
        self.roster.promised.retain(|_, deadline| *deadline > now);
        let overdue = self.deadline.take_if(|deadline| *deadline <= now).is_some();
        let preparing = matches!(self.state, State::Preparing { .. });
        let expired = self.roster.members.extract_if(.., |_, member| {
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
        self.roster.deadlines().chain(self.deadline).min()
    }

    pub(in crate::cluster) fn protocol_type(&self) -> StrBytes {
        self.generation.protocol_type.clone()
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
            generation: self.generation.id,
            assignor: self.generation.protocol.to_string(),
            members: (self.roster.members.iter())
                .map(|(id, member)| member.describe(id))
                .collect(),
        }
    }

    fn check_room(&self, request: &JoinGroupRequest, context: &Context<'_>) -> Answer {
        let preparing = matches!(self.state, State::Preparing { .. });
        let others = (self.roster.members.iter()).filter(|(id, member)| {
            **id != request.member_id && (!preparing || member.joining.is_some())
        });
        let fits = others.count() < context.config.max_group_size;
        fits.ok_or(ResponseError::GroupMaxSizeReached)
    }

    fn check_protocols(&self, request: &JoinGroupRequest) -> Answer {
        let fits = !request.protocol_type.is_empty()
            && (self.roster.members.is_empty()
                || request.protocol_type == self.generation.protocol_type)
            && request
                .protocols
                .iter()
                .any(|it| self.roster.all_support(&it.name));
        fits.ok_or(ResponseError::InconsistentGroupProtocol)
    }

    fn current_member(&mut self, who: Identity<'_>, generation: i32) -> Answer<&mut Member> {
        let current = generation == self.generation.id;
        let member = self.roster.member(who)?;
        current
            .then_some(member)
            .ok_or(ResponseError::IllegalGeneration)
    }

    fn rebalance(&mut self, context: &mut Context<'_>) {
        if !matches!(self.state, State::Preparing { .. }) {
            for member in self.roster.members.values_mut() {
                member.refuse_sync(ResponseError::RebalanceInProgress, context);
            }
            let delay = context.config.initial_rebalance_delay;
            let initial = self.is_empty() && !delay.is_zero();
            self.state = State::Preparing { initial };
            let wait = if initial {
                delay
            } else {
                self.roster.rebalance_timeout()
            };
            self.deadline = Some(context.now + wait);
        }
        self.complete_if_ready(context);
    }

    fn complete_if_ready(&mut self, context: &mut Context<'_>) {
        if self.state == (State::Preparing { initial: false }) && self.roster.have_all_joined() {
            self.complete(context);
        }
    }

    /// Starts the next generation. A static member stays in it even if it has not joined.
    fn complete(&mut self, context: &mut Context<'_>) {
        (self.roster.members).retain(|_, it| it.joining.is_some() || it.instance_id.is_some());
        self.deadline = Some(context.now + self.roster.rebalance_timeout());
        let joined = self
            .roster
            .members
            .iter()
            .filter(|(_, it)| it.joining.is_some());
        let joined: Vec<_> = joined.map(|(id, _)| id.clone()).collect();
        if joined.is_empty() && !self.roster.members.is_empty() {
            self.state = State::Preparing { initial: false };
            return;
        }
        self.generation.id += 1;
        self.generation.protocol = self.roster.vote();
        debug!(
            "generation {} has {} members",
            self.generation.id,
            self.roster.members.len()
        );
        let Some(first) = joined.first() else {
            (self.state, self.deadline) = (State::Empty, None);
            self.store();
            return;
        };
        if !joined.contains(&self.generation.leader) {
            self.generation.leader = first.clone();
        }
        self.state = State::Completing;
        for member in self.roster.members.values_mut() {
            member.owes_sync = true;
            member.touch(context.now);
        }
        for id in &joined {
            self.answer_join(id, None, context);
        }
    }

    fn answer_join(&mut self, id: &StrBytes, old_id: Option<StrBytes>, context: &mut Context<'_>) {
        (self.generation).answer_join(&mut self.roster, id, old_id, context);
    }

    fn store(&mut self) {
        self.stored = None;
        self.stored = Some(Box::new(self.clone()));
    }
}
