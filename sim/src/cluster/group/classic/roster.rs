//! Who is in a classic group, and who is expected.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::member::Member;
use crate::cluster::Answer;
use crate::cluster::group::Context;

/// Who a request says that it is from.
#[derive(Clone, Copy)]
pub(in crate::cluster) struct Identity<'a> {
    pub(in crate::cluster) member_id: &'a StrBytes,
    pub(in crate::cluster) instance_id: Option<&'a StrBytes>,
}

#[derive(Clone, Default)]
pub(super) struct Roster {
    pub(super) members: BTreeMap<StrBytes, Member>,
    /// Ids that were handed out and not yet used, with their deadlines.
    pub(super) promised: BTreeMap<StrBytes, Duration>,
}

impl Roster {
    pub(super) fn member(&mut self, who: Identity<'_>) -> Answer<&mut Member> {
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

    pub(super) fn holder_of(&self, instance_id: &StrBytes) -> Option<&StrBytes> {
        let mut members = self.members.iter();
        let (id, _) = members.find(|(_, it)| it.instance_id.as_ref() == Some(instance_id))?;
        Some(id)
    }

    /// Moves a static member to a new id, and gives the old one, which is now fenced.
    pub(super) fn replace(
        &mut self,
        instance_id: &StrBytes,
        id: &StrBytes,
        context: &mut Context<'_>,
    ) -> Option<StrBytes> {
        let old_id = self.holder_of(instance_id)?.clone();
        let mut member = self.members.remove(&old_id)?;
        member.refuse(ResponseError::FencedInstanceId, context);
        self.members.insert(id.clone(), member);
        Some(old_id)
    }

    pub(super) fn all_support(&self, protocol: &str) -> bool {
        (self.members.values()).all(|member| member.subscription(protocol).is_some())
    }

    /// The protocol that most members prefer, of those that all support.
    pub(super) fn vote(&self) -> StrBytes {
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

    pub(super) fn rebalance_timeout(&self) -> Duration {
        let timeouts = self.members.values().map(|member| member.rebalance_timeout);
        timeouts.max().unwrap_or_default()
    }

    pub(super) fn have_all_joined(&self) -> bool {
        self.promised.is_empty() && self.members.values().all(|it| it.joining.is_some())
    }

    /// When each session and each promise ends.
    pub(super) fn deadlines(&self) -> impl Iterator<Item = Duration> {
        let sessions = self.members.values().filter_map(Member::deadline);
        sessions.chain(self.promised.values().copied())
    }
}
