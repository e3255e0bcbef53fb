//! The extra duties of the member that leads a generation.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::JoinGroupResponse;
use tracing::warn;

use crate::group::TopicShape;
use crate::group::assignor::{self, Assignor, Member, Subscription};
use crate::{Error, Result, Topic};

#[derive(Clone, Debug)]
pub(super) struct Leadership {
    assignor: Arc<dyn Assignor>,
    /// Those who await an assignment.
    members: Vec<Member>,
    topics: BTreeSet<Topic>,
    /// The partition counts that the assignment was made from.
    assigned_from: BTreeMap<Topic, i32>,
    outdated: bool,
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
        // A static leader that has restarted only watches the topics (KIP-814).
        if response.skip_assignment {
            members.clear();
        }
        Ok(Self {
            assignor: assignor.clone(),
            members,
            topics,
            assigned_from: BTreeMap::new(),
            outdated: false,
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
        self.assigned_from = self.counts(all);
        let members = std::mem::take(&mut self.members);
        if members.is_empty() {
            return Ok(Vec::new());
        }
        let assignments = assignor::assign(self.assignor.as_ref(), &members, &self.assigned_from)
            .map_err(|error| Error::Misuse(error.to_string()))?;
        let pairs = members.into_iter().zip(assignments);
        Ok(pairs
            .map(|(member, share)| (member.id, share.encode()))
            .collect())
    }

    /// Only the leader can notice that topics or partitions have come or gone.
    pub(super) fn observe(&mut self, all: &BTreeMap<Topic, TopicShape>) {
        self.outdated = self.counts(all) != self.assigned_from;
    }

    pub(super) fn is_outdated(&self) -> bool {
        self.outdated
    }

    fn counts(&self, all: &BTreeMap<Topic, TopicShape>) -> BTreeMap<Topic, i32> {
        (self.topics.iter())
            .filter_map(|topic| Some((topic.clone(), all.get(topic)?.partitions)))
            .collect()
    }
}
