//! The classic protocol's four requests.

use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest,
};

use super::claim::Claim;
use crate::Result;
use crate::group::member::Member;
use crate::time::to_millis;
use crate::wire::{self, Api, Request, Versions};

const PROTOCOL_TYPE: &str = "consumer";

/// What a SyncGroup carries.
#[derive(Clone, Debug)]
pub(super) struct Round {
    pub(super) protocol: String,
    /// Encoded, by member id. A follower has none.
    pub(super) assignments: Vec<(String, Bytes)>,
}

pub(super) fn join(
    member: &Member,
    id: &str,
    claim: &Claim,
    versions: &Versions,
) -> Result<Request> {
    let settings = &member.settings;
    let protocols = settings.assignors.iter().map(|assignor| {
        let subscription = claim.subscription(assignor.as_ref(), member.rack.as_deref());
        JoinGroupRequestProtocol::default()
            .with_name(wire::text(assignor.name()))
            .with_metadata(subscription.encode())
    });
    let request = versions.request(Api::JoinGroup, |_| {
        JoinGroupRequest::default()
            .with_group_id(member.group_id())
            .with_session_timeout_ms(to_millis(settings.session_timeout))
            .with_rebalance_timeout_ms(to_millis(settings.max_poll_interval))
            .with_member_id(wire::text(id))
            .with_group_instance_id(member.instance_id())
            .with_protocol_type(PROTOCOL_TYPE.into())
            .with_protocols(protocols.collect())
    })?;
    Ok(request.held_for(settings.max_poll_interval))
}

pub(super) fn sync(
    member: &Member,
    id: &str,
    round: &Round,
    versions: &Versions,
) -> Result<Request> {
    let assignments = round.assignments.iter().map(|(member_id, assignment)| {
        SyncGroupRequestAssignment::default()
            .with_member_id(wire::text(member_id))
            .with_assignment(assignment.clone())
    });
    let request = versions.request(Api::SyncGroup, |_| {
        SyncGroupRequest::default()
            .with_group_id(member.group_id())
            .with_generation_id(member.generation.unwrap_or(-1))
            .with_member_id(wire::text(id))
            .with_group_instance_id(member.instance_id())
            .with_protocol_type(Some(PROTOCOL_TYPE.into()))
            .with_protocol_name(Some(wire::text(&round.protocol)))
            .with_assignments(assignments.collect())
    })?;
    Ok(request.held_for(member.settings.max_poll_interval))
}

pub(super) fn heartbeat(member: &Member, id: &str, versions: &Versions) -> Result<Request> {
    let request = versions.request(Api::Heartbeat, |_| {
        HeartbeatRequest::default()
            .with_group_id(member.group_id())
            .with_generation_id(member.generation.unwrap_or(-1))
            .with_member_id(wire::text(id))
            .with_group_instance_id(member.instance_id())
    })?;
    Ok(request.within(member.heartbeat_patience()))
}

pub(super) fn leave(member: &Member, id: &str, versions: &Versions) -> Result<Request> {
    let request = versions.request(Api::LeaveGroup, |version| {
        let request = LeaveGroupRequest::default().with_group_id(member.group_id());
        if version < 3 {
            return request.with_member_id(wire::text(id));
        }
        request.with_members(vec![
            MemberIdentity::default()
                .with_member_id(wire::text(id))
                .with_group_instance_id(member.instance_id()),
        ])
    })?;
    Ok(request.within(member.heartbeat_patience()))
}
