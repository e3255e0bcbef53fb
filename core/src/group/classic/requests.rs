//! The classic protocol's four requests.

use std::collections::BTreeSet;

use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest,
};

use super::{Classic, State};
use crate::group::assignor::{Assignor, Subscription};
use crate::group::member::Member;
use crate::time::to_millis;
use crate::wire::{self, Api, Request, Versions};
use crate::{Result, Time};

const PROTOCOL_TYPE: &str = "consumer";

impl Classic {
    pub(in crate::group) fn request(
        &mut self,
        member: &Member,
        now: Time,
        versions: &Versions,
    ) -> Option<Result<Request>> {
        let api = self.next_api(member, now)?;
        let rebalance = member.settings.max_poll_interval;
        let patience = member.heartbeat_patience();
        Some(match (&self.state, api) {
            (State::Joining, _) => {
                self.joined_with = member.wanted.as_ref()?.topics.clone();
                self.claimed.clone_from(&member.owned);
                let request = versions.request(api, |_| self.join_request(member));
                request.map(|request| request.held_for(rebalance))
            }
            (
                State::Syncing {
                    protocol,
                    assignments,
                },
                _,
            ) => versions
                .request(api, |_| self.sync_request(member, protocol, assignments))
                .map(|request| request.held_for(rebalance)),
            (_, Api::LeaveGroup) => versions
                .request(api, |version| self.leave_request(member, version))
                .map(|request| request.within(patience)),
            _ => versions
                .request(api, |_| self.heartbeat_request(member))
                .map(|request| request.within(patience)),
        })
    }

    fn join_request(&self, member: &Member) -> JoinGroupRequest {
        let protocols = member.settings.assignors.iter().map(|assignor| {
            JoinGroupRequestProtocol::default()
                .with_name(wire::text(assignor.name()))
                .with_metadata(self.subscription(member, assignor.as_ref()).encode())
        });
        JoinGroupRequest::default()
            .with_group_id(member.group_id())
            .with_session_timeout_ms(to_millis(member.settings.session_timeout))
            .with_rebalance_timeout_ms(to_millis(member.settings.max_poll_interval))
            .with_member_id(wire::text(&self.member_id))
            .with_group_instance_id(member.instance_id())
            .with_protocol_type(PROTOCOL_TYPE.into())
            .with_protocols(protocols.collect())
    }

    fn subscription(&self, member: &Member, assignor: &dyn Assignor) -> Subscription {
        let user_data = match &self.last {
            Some(last) => {
                let data = last.user_data.as_ref();
                assignor.subscription_data(&last.partitions, last.generation, data)
            }
            None => assignor.subscription_data(&BTreeSet::new(), -1, None),
        };
        Subscription {
            topics: self.joined_with.clone(),
            user_data,
            owned: self.claimed.clone(),
            generation: self.last.as_ref().map(|last| last.generation),
            rack: member.rack.clone(),
        }
    }

    fn sync_request(
        &self,
        member: &Member,
        protocol: &str,
        assignments: &[(String, Bytes)],
    ) -> SyncGroupRequest {
        let assignments = assignments.iter().map(|(member_id, assignment)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(wire::text(member_id))
                .with_assignment(assignment.clone())
        });
        SyncGroupRequest::default()
            .with_group_id(member.group_id())
            .with_generation_id(member.generation.unwrap_or(-1))
            .with_member_id(wire::text(&self.member_id))
            .with_group_instance_id(member.instance_id())
            .with_protocol_type(Some(PROTOCOL_TYPE.into()))
            .with_protocol_name(Some(wire::text(protocol)))
            .with_assignments(assignments.collect())
    }

    fn heartbeat_request(&self, member: &Member) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(member.group_id())
            .with_generation_id(member.generation.unwrap_or(-1))
            .with_member_id(wire::text(&self.member_id))
            .with_group_instance_id(member.instance_id())
    }

    fn leave_request(&self, member: &Member, version: i16) -> LeaveGroupRequest {
        let request = LeaveGroupRequest::default().with_group_id(member.group_id());
        let member_id = wire::text(&self.member_id);
        if version < 3 {
            return request.with_member_id(member_id);
        }
        request.with_members(vec![
            MemberIdentity::default()
                .with_member_id(member_id)
                .with_group_instance_id(member.instance_id()),
        ])
    }
}
