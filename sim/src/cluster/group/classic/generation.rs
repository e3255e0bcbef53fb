//! What a classic group has settled on, and telling its members.

use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupResponse};
use kafka_protocol::protocol::StrBytes;
use tracing::debug;

use super::roster::Roster;
use crate::cluster::group::Context;

#[derive(Clone, Default)]
pub(super) struct Generation {
    pub(super) id: i32,
    pub(super) protocol_type: StrBytes,
    pub(super) protocol: StrBytes,
    pub(super) leader: StrBytes,
}

impl Generation {
    /// Tells a member its generation. `old_id` is that of a static member that just restarted.
    pub(super) fn answer_join(
        &self,
        roster: &mut Roster,
        id: &StrBytes,
        old_id: Option<StrBytes>,
        context: &mut Context<'_>,
    ) {
        let Some(member) = roster.members.get_mut(id) else {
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
        let listed = roster.members.iter().filter(|_| *id == leader);
        let members = listed.map(|(id, member)| {
            let instance_id = member.instance_id.clone().filter(|_| call.version >= 5);
            let subscription = member.subscription(&self.protocol).cloned();
            JoinGroupResponseMember::default()
                .with_member_id(id.clone())
                .with_group_instance_id(instance_id)
                .with_metadata(subscription.unwrap_or_default())
        });
        debug!(
            "{call}: JoinGroup generation {}, leader: {}",
            self.id,
            *id == leader
        );
        let response = JoinGroupResponse::default()
            .with_throttle_time_ms(call.throttle_ms())
            .with_generation_id(self.id)
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(Some(self.protocol.clone()))
            .with_members(members.collect())
            .with_leader(leader)
            .with_skip_assignment(skip_assignment)
            .with_member_id(id.clone());
        context.connections.reply(&call, &response);
    }

    pub(super) fn answer_syncs(&self, roster: &mut Roster, context: &mut Context<'_>) {
        for (id, member) in &mut roster.members {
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
}
