//! The classic protocol, in which one member computes everybody's assignment.
//!
//! ```text
//!   Outside ─▶ Joining ─JoinGroup─▶ [Assigning, as leader] ─▶ Syncing ─SyncGroup─▶ Stable
//!                 ▲                                              │                   │
//!                 └──────────────── the group rebalances ────────┴───────────────────┘
//! ```

mod claim;
mod leader;
mod requests;

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    HeartbeatResponse, JoinGroupResponse, LeaveGroupResponse, SyncGroupResponse,
};
use tracing::debug;

use self::claim::{Claim, LastAssignment};
use self::leader::Leadership;
use self::requests::Round;
use super::assignor::Assignment;
use super::member::{Member, Sent};
use super::{GroupEvent, MemberState, TopicShape};
use crate::wire::{Api, Reply, Request, Versions};
use crate::{Error, Result, Time, Topic};

#[derive(Clone, Debug, Default)]
pub(super) struct Classic {
    state: State,
    /// Empty until the coordinator has given us one.
    member_id: String,
    /// A SyncGroup has succeeded under this id, so the coordinator has written it down.
    id_is_stored: bool,
    claim: Claim,
    leadership: Option<Leadership>,
}

#[derive(Clone, Debug, Default)]
enum State {
    #[default]
    Outside,
    Joining,
    Assigning {
        protocol: String,
    },
    Syncing(Round),
    Stable {
        must_rejoin: bool,
    },
    Leaving,
}

impl Classic {
    pub(super) fn state(&self) -> MemberState {
        match self.state {
            State::Outside => MemberState::Outside,
            State::Joining | State::Assigning { .. } | State::Syncing(_) => MemberState::Joining,
            State::Stable { .. } => MemberState::Stable,
            State::Leaving => MemberState::Leaving,
        }
    }

    pub(super) fn member_id(&self) -> &str {
        &self.member_id
    }

    pub(super) fn group_topics(&self) -> Option<&BTreeSet<Topic>> {
        self.leadership.as_ref().map(Leadership::topics)
    }

    /// Takes every transition that needs no response.
    pub(super) fn advance(&mut self, member: &mut Member, now: Time) {
        // The coordinator stops a member's clock while it holds that member's request.
        let held = member.in_flight.is_some_and(|sent| is_held(sent.api));
        if !held && member.has_expired(now) {
            self.lose(member, "the session timed out");
        }
        if member.wanted.is_none() && !matches!(self.state, State::Outside | State::Leaving) {
            member.revoke_unless(|_| false);
            // The coordinator takes no commit between two generations, and the next one may be
            // waiting for our SyncGroup. So a join that has begun goes on until the release.
            let has_begun = matches!(self.state, State::Assigning { .. } | State::Syncing(_));
            if !(member.is_revoking() && (held || has_begun)) {
                self.start_leaving(member);
            }
        }
        if matches!(self.state, State::Leaving)
            && !member.is_revoking()
            && member.in_flight.is_none()
            && (self.member_id.is_empty() || member.keeps_its_place())
        {
            self.finish_leaving(member);
        }

        let Some(wanted) = &member.wanted else {
            return;
        };
        match self.state {
            State::Outside => self.state = State::Joining,
            State::Stable { must_rejoin } if must_rejoin || wanted.topics != self.claim.topics => {
                let topics = wanted.topics.clone();
                let cooperative = member.settings.assignors.iter().all(|a| a.is_cooperative());
                member.revoke_unless(|partition| cooperative && topics.contains(&partition.topic));
                self.state = if member.is_revoking() {
                    State::Stable { must_rejoin: true }
                } else {
                    State::Joining
                };
            }
            _ => {}
        }
    }

    pub(super) fn next_api(&self, member: &Member, now: Time) -> Option<Api> {
        match self.state {
            State::Outside | State::Assigning { .. } => None,
            State::Joining => Some(Api::JoinGroup),
            State::Syncing(_) => Some(Api::SyncGroup),
            State::Leaving if !member.is_revoking() => Some(Api::LeaveGroup),
            State::Stable { .. } | State::Leaving => {
                member.heartbeat_is_due(now).then_some(Api::Heartbeat)
            }
        }
    }

    pub(super) fn request(
        &mut self,
        member: &Member,
        now: Time,
        versions: &Versions,
    ) -> Option<Result<Request>> {
        let id = &self.member_id;
        Some(match (&self.state, self.next_api(member, now)?) {
            (State::Joining, _) => {
                self.claim.topics = member.wanted.as_ref()?.topics.clone();
                self.claim.owned.clone_from(&member.owned);
                requests::join(member, id, &self.claim, versions)
            }
            (State::Syncing(round), _) => requests::sync(member, id, round, versions),
            (_, Api::LeaveGroup) => requests::leave(member, id, versions),
            _ => requests::heartbeat(member, id, versions),
        })
    }

    pub(super) fn handle_topics(&mut self, member: &mut Member, all: &BTreeMap<Topic, TopicShape>) {
        let Some(leadership) = &mut self.leadership else {
            return;
        };
        match &mut self.state {
            State::Assigning { protocol } => match leadership.assign(all) {
                Ok(assignments) => {
                    let protocol = std::mem::take(protocol);
                    self.state = State::Syncing(Round {
                        protocol,
                        assignments,
                    });
                }
                Err(error) => member.fail(error),
            },
            State::Syncing(_) => leadership.observe(all),
            State::Stable { must_rejoin } => {
                leadership.observe(all);
                *must_rejoin |= leadership.is_outdated();
            }
            _ => {}
        }
    }

    pub(super) fn handle_fenced(&mut self, member: &mut Member, error: ResponseError) {
        // A commit gets this only while its generation awaits SyncGroup, so it calls for no other.
        if error == ResponseError::RebalanceInProgress {
            return;
        }
        // During a join, a stale generation only means that the commit raced the next one.
        let is_gone = error == ResponseError::UnknownMemberId;
        if is_gone || matches!(self.state, State::Stable { .. } | State::Leaving) {
            self.handle_eviction(member, error);
        }
        // The coordinator would have answered by now, so the connection must have died in silence.
        if is_gone && member.in_flight.is_some_and(|sent| is_held(sent.api)) {
            member.events.push_back(GroupEvent::HangUp);
        }
    }

    pub(super) fn handle_reply(
        &mut self,
        member: &mut Member,
        now: Time,
        sent: Sent,
        reply: Reply,
    ) {
        let outcome = match sent.api {
            Api::JoinGroup => {
                (member.decode(now, reply)).map(|response| self.handle_join(member, now, response))
            }
            Api::SyncGroup => {
                let response: Option<SyncGroupResponse> = member.decode(now, reply);
                // Either the coordinator held it, or this process was frozen with the answer
                // waiting and has been put out since. Asking again tells which, at once.
                let is_old = now - sent.at >= member.heartbeat_patience()
                    && matches!(self.state, State::Syncing(_));
                if is_old && response.as_ref().is_some_and(|it| it.error_code == 0) {
                    return member.extend_session(now - sent.at);
                }
                self.handle_sync(member, now, response)
            }
            Api::Heartbeat => (member.decode(now, reply))
                .filter(|_| sent.generation == member.generation)
                .map(|response| self.handle_heartbeat(member, sent, &response)),
            api => {
                let response: Option<LeaveGroupResponse> = member.decode(now, reply);
                if !member.repeats_farewell(now, api, response.map(|it| it.error_code)) {
                    self.finish_leaving(member);
                }
                return;
            }
        };
        let Some(Err(error)) = outcome else {
            return;
        };
        if error == ResponseError::RebalanceInProgress && is_held(sent.api) {
            member.extend_session(now - sent.at);
        }
        if !self.handle_eviction(member, error) {
            member.handle_refusal(now, sent.api, error, None);
        } else if sent.api != Api::Heartbeat {
            member.back_off(now);
        }
    }

    fn handle_join(
        &mut self,
        member: &mut Member,
        now: Time,
        response: JoinGroupResponse,
    ) -> Result<(), ResponseError> {
        match ResponseError::try_from_code(response.error_code) {
            None => {}
            Some(ResponseError::MemberIdRequired) => {
                if !self.member_id.is_empty() || response.member_id.is_empty() {
                    member.back_off(now);
                }
                self.member_id = response.member_id.to_string();
                return Ok(());
            }
            Some(error) => return Err(error),
        }
        debug!(generation = response.generation_id, leader = %response.leader, "joined");
        self.id_is_stored &= self.member_id == response.member_id.as_str();
        self.member_id = response.member_id.to_string();
        member.generation = Some(response.generation_id);
        member.renew_session(now, member.settings.heartbeat_interval());
        if !matches!(self.state, State::Joining) {
            return Ok(());
        }

        let protocol = response
            .protocol_name
            .as_deref()
            .unwrap_or_default()
            .to_owned();
        self.leadership = None;
        if response.leader == response.member_id {
            match Leadership::new(&member.settings.assignors, &protocol, response) {
                Ok(leadership) => self.leadership = Some(leadership),
                Err(error) => {
                    member.events.push_back(GroupEvent::Error(error));
                    member.back_off(now);
                    return Ok(());
                }
            }
            member.events.push_back(GroupEvent::NeedTopics);
            self.state = State::Assigning { protocol };
        } else {
            self.state = State::Syncing(Round {
                protocol,
                assignments: Vec::new(),
            });
        }
        Ok(())
    }

    fn handle_sync(
        &mut self,
        member: &mut Member,
        now: Time,
        response: Option<SyncGroupResponse>,
    ) -> Option<Result<(), ResponseError>> {
        if !matches!(self.state, State::Syncing(_)) {
            return None;
        }
        // Whatever went wrong, the way on is another join.
        self.state = State::Joining;
        let response = response?;
        if let Some(error) = ResponseError::try_from_code(response.error_code) {
            return Some(Err(error));
        }
        self.id_is_stored = true;
        if let Some(leadership) = &mut self.leadership {
            leadership.recall(&response.assignment);
        }
        match Assignment::decode(response.assignment) {
            Ok(assignment) => self.accept(member, now, assignment),
            Err(detail) => {
                let error = Error::malformed("the assignment from the group's leader", detail);
                member.events.push_back(GroupEvent::Error(error));
                member.back_off(now);
            }
        }
        None
    }

    fn accept(&mut self, member: &mut Member, now: Time, assignment: Assignment) {
        let Assignment {
            partitions,
            user_data,
        } = assignment;
        member.renew_session(now, member.settings.heartbeat_interval());
        member.revoke_unless(|partition| partitions.contains(partition));
        if member.wanted.is_some() {
            member.assign(partitions.difference(&member.owned).cloned().collect());
        }
        // What a cooperative round takes from us, only the next can give to another member. That
        // holds too for what we claimed and have released since.
        let has_yielded = member.is_revoking() || !self.claim.owned.is_subset(&partitions);
        let outdated = self
            .leadership
            .as_ref()
            .is_some_and(Leadership::is_outdated);
        self.state = State::Stable {
            must_rejoin: has_yielded || outdated,
        };
        self.claim.last = member.generation.map(|generation| LastAssignment {
            generation,
            partitions,
            user_data,
        });
    }

    fn handle_heartbeat(
        &mut self,
        member: &mut Member,
        sent: Sent,
        response: &HeartbeatResponse,
    ) -> Result<(), ResponseError> {
        let error = ResponseError::try_from_code(response.error_code);
        if matches!(error, None | Some(ResponseError::RebalanceInProgress)) {
            member.renew_session(sent.at, member.settings.heartbeat_interval());
        }
        if let (Some(leadership), State::Stable { must_rejoin }) =
            (&mut self.leadership, &mut self.state)
        {
            leadership.note_heartbeat();
            *must_rejoin |= leadership.is_outdated();
        }
        error.map_or(Ok(()), Err)
    }

    /// Says whether `error` was one of those that send a member back to join.
    fn handle_eviction(&mut self, member: &mut Member, error: ResponseError) -> bool {
        match error {
            ResponseError::RebalanceInProgress => {
                if let State::Stable { must_rejoin } = &mut self.state {
                    *must_rejoin = true;
                }
            }
            ResponseError::IllegalGeneration => self.lose(member, error),
            ResponseError::UnknownMemberId => self.lose_id(member, error),
            // A new coordinator that never heard of this id fences it with our own earlier one.
            // If a rival did it instead, we own nothing yet and merely start later than it did.
            ResponseError::FencedInstanceId if !self.member_id.is_empty() && !self.id_is_stored => {
                self.lose_id(member, error);
            }
            _ => return false,
        }
        true
    }

    fn lose_id(&mut self, member: &mut Member, why: ResponseError) {
        self.member_id.clear();
        self.lose(member, why);
    }

    fn lose(&mut self, member: &mut Member, why: impl std::fmt::Display) {
        member.lose(why);
        self.claim.last = None;
        self.leadership = None;
        if !matches!(self.state, State::Outside | State::Leaving) {
            self.state = State::Joining;
        }
    }

    fn start_leaving(&mut self, member: &mut Member) {
        self.state = State::Leaving;
        // A first join is answered at once, with the id that we need in order to leave.
        let awaits_id = self.member_id.is_empty() && member.settings.instance_id.is_none();
        if member.in_flight.is_some_and(|sent| is_held(sent.api)) && !awaits_id {
            member.events.push_back(GroupEvent::HangUp);
        }
    }

    fn finish_leaving(&mut self, member: &mut Member) {
        member.generation = None;
        *self = Self::default();
    }
}

/// Whether the coordinator holds this request until the other members have caught up.
fn is_held(api: Api) -> bool {
    matches!(api, Api::JoinGroup | Api::SyncGroup)
}
