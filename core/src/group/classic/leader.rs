//! The extra duties of the member that leads a generation.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::JoinGroupResponse;
use tracing::warn;

use crate::group::TopicShape;
use crate::group::assignor::{self, Assignor, Member, Subscription};
use crate::{Error, Result, Topic};

/// Follows a static leader's own assignment, and precedes its [`Leadership::assigned_from`].
/// Readers ignore what comes after an assignment, since later versions add fields there.
const NOTE: &[u8] = b"klamm";

/// Enough for every member to have collected its assignment, which an earlier round would prevent.
const HEARTBEATS_BEFORE_NEXT_ROUND: u8 = 3;

#[derive(Clone, Debug)]
pub(super) struct Leadership {
    assignor: Arc<dyn Assignor>,
    /// Those who await an assignment.
    members: Vec<Member>,
    topics: BTreeSet<Topic>,
    /// The leader's own member id, if it is static.
    static_id: Option<String>,
    /// Fingerprints of the partition counts that the assignment was made from, and of the latest.
    assigned_from: u32,
    observed: u32,
    /// Counts heartbeats down while a static member owes the group another round. Should it restart
    /// first, it steps back into this one, and what it gave up would never get an owner.
    next_round_in: Option<u8>,
}

impl Leadership {
    pub(super) fn new(
        offered: &[Arc<dyn Assignor>],
        protocol: &str,
        response: JoinGroupResponse,
    ) -> Result<Self> {
        let Some(assignor) = offered.iter().find(|assignor| assignor.name() == protocol) else {
            let detail = format!("it chose the assignor {protocol:?}, which was not offered");
            return Err(Error::malformed("a JoinGroup response", detail));
        };
        let mut members: Vec<_> = (response.members.into_iter())
            .map(|member| Member {
                // One member's nonsense must not stop the rest: it just gets nothing.
                subscription: Subscription::decode(member.metadata).unwrap_or_else(|error| {
                    warn!(member = ?member.member_id, %error, "unreadable subscription");
                    Subscription::default()
                }),
                id: member.member_id.to_string(),
                instance_id: member.group_instance_id.map(|id| id.to_string()),
            })
            .collect();
        let topics = members
            .iter()
            .flat_map(|member| &member.subscription.topics);
        let topics = topics.cloned().collect();
        let static_id = (members.iter())
            .find(|member| member.id == *response.member_id && member.instance_id.is_some())
            .map(|member| member.id.clone());
        // A static leader that has restarted only watches the topics (KIP-814).
        if response.skip_assignment {
            members.clear();
        }
        Ok(Self {
            assignor: assignor.clone(),
            members,
            topics,
            static_id,
            assigned_from: 0,
            observed: 0,
            next_round_in: None,
        })
    }

    pub(super) fn topics(&self) -> &BTreeSet<Topic> {
        &self.topics
    }

    /// Each member's id and encoded assignment.
    pub(super) fn assign(
        &mut self,
        all: &BTreeMap<Topic, TopicShape>,
    ) -> Result<Vec<(String, Bytes)>> {
        self.observe(all);
        self.assigned_from = self.observed;
        let members = std::mem::take(&mut self.members);
        if members.is_empty() {
            return Ok(Vec::new());
        }
        let assignments = assignor::assign(self.assignor.as_ref(), &members, &self.counts(all))
            .map_err(|error| Error::Misuse(error.to_string()))?;
        let owes_a_round = members.iter().zip(&assignments).any(|(member, share)| {
            member.instance_id.is_some() && !member.subscription.owned.is_subset(&share.partitions)
        });
        let mut note = self.assigned_from;
        if owes_a_round && self.assignor.is_cooperative() {
            self.next_round_in = Some(HEARTBEATS_BEFORE_NEXT_ROUND);
            // If the leader restarts too, it finds a fingerprint that does not match.
            note = !note;
        }
        let pairs = members.into_iter().zip(assignments).map(|(member, share)| {
            let mut bytes = share.encode();
            if self.static_id.as_ref() == Some(&member.id) {
                bytes = [&bytes, NOTE, &note.to_be_bytes()].concat().into();
            }
            (member.id, bytes)
        });
        Ok(pairs.collect())
    }

    /// Reads the note on the leader's own assignment. A static leader that has restarted sees no
    /// other member's, so nothing else tells it of partitions that were added while it was away.
    pub(super) fn recall(&mut self, assignment: &[u8]) {
        if let Some((rest, fingerprint)) = assignment.split_last_chunk()
            && rest.ends_with(NOTE)
            && self.next_round_in.is_none()
        {
            self.assigned_from = u32::from_be_bytes(*fingerprint);
        }
    }

    /// Only the leader can notice that topics or partitions have come or gone.
    pub(super) fn observe(&mut self, all: &BTreeMap<Topic, TopicShape>) {
        let counts = self.counts(all).into_iter();
        let text: String = counts
            .map(|(topic, count)| format!("{topic}:{count},"))
            .collect();
        self.observed = crc_fast::crc32_iscsi(text.as_bytes());
    }

    pub(super) fn note_heartbeat(&mut self) {
        self.next_round_in = self.next_round_in.map(|left| left.saturating_sub(1));
    }

    pub(super) fn is_outdated(&self) -> bool {
        self.observed != self.assigned_from || self.next_round_in == Some(0)
    }

    fn counts(&self, all: &BTreeMap<Topic, TopicShape>) -> BTreeMap<Topic, i32> {
        (self.topics.iter())
            .filter_map(|topic| Some((topic.clone(), all.get(topic)?.partitions)))
            .collect()
    }
}
