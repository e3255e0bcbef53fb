//! Listing and describing groups.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, DescribeGroupsRequest,
    DescribeGroupsResponse, GroupId, ListGroupsRequest, ListGroupsResponse,
};

use super::call::{Call, Recipient, Setback, Step, decode};
use super::results::conclude;
use crate::client::Value;
use crate::cluster::Metadata;
use crate::config::GroupProtocol;
use crate::group::assignor::Assignment;
use crate::wire::{self, Api, BrokerId, Reply, Request, Versions};
use crate::{Error, Result, Topic, TopicPartition};

/// How many groups are asked about at a time.
const WINDOW: usize = 32;

/// The protocol type of consumers, as opposed to the likes of Kafka Connect.
const CONSUMERS: &str = "consumer";

/// A group, as the list of all groups has it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupListing {
    /// As [`GroupDescription::state`]. It is empty before Kafka 2.6.
    pub state: String,
    /// `None` for a kind of group that no consumer joins, such as a share group.
    pub protocol: Option<GroupProtocol>,
    /// As [`GroupDescription::protocol_type`].
    pub protocol_type: String,
}

/// A group, as its coordinator sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupDescription {
    /// Kafka's name for its state, such as `Stable`, `Empty`, `PreparingRebalance` or `Reconciling`.
    pub state: String,
    /// How it shares out its partitions.
    pub protocol: GroupProtocol,
    /// What its members are: `consumer`, `connect`, or empty if it has only ever had commits.
    pub protocol_type: String,
    /// The assignor in use. A classic group names one only while it is stable.
    pub assignor: String,
    /// Its members, by id.
    pub members: BTreeMap<String, MemberDescription>,
}

/// A member of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemberDescription {
    /// Its `group.instance.id`.
    pub instance_id: Option<String>,
    /// Its `client.id`.
    pub client_id: String,
    /// Where it connects from.
    pub host: String,
    /// The partitions that it has. A classic group shows them only while it is stable.
    pub partitions: BTreeSet<TopicPartition>,
}

/// Each broker knows only the groups that it coordinates.
#[derive(Default)]
pub(crate) struct ListGroups {
    brokers: BTreeSet<BrokerId>,
    answered: BTreeSet<BrokerId>,
    groups: BTreeMap<String, GroupListing>,
}

impl Call for ListGroups {
    fn operation(&self) -> &'static str {
        "listing groups"
    }

    fn needs_every_broker(&self) -> bool {
        true
    }

    fn recipients(&mut self, metadata: &Metadata) -> Vec<Recipient> {
        let brokers = metadata.brokers().map(|(id, _)| id).collect();
        // The groups of a broker that has left go to others, which may have answered already.
        if !self.brokers.is_subset(&brokers) {
            self.answered.clear();
        }
        self.brokers = brokers;
        let open = self.brokers.difference(&self.answered);
        open.copied().map(Recipient::Broker).collect()
    }

    fn request(&mut self, _: &Recipient, versions: &Versions) -> Result<Request> {
        versions.request(Api::ListGroups, |_| ListGroupsRequest::default())
    }

    fn read(&mut self, from: &Recipient, reply: Reply) -> Step {
        let response: ListGroupsResponse = decode(reply)?;
        Setback::check(response.error_code, |error| {
            Error::refused(Api::ListGroups, "the cluster", error)
        })?;
        if let Recipient::Broker(broker) = from {
            self.answered.insert(*broker);
        }
        for group in response.groups {
            let listing = GroupListing {
                state: group.group_state.to_string(),
                protocol: match group.group_type.to_ascii_lowercase().as_str() {
                    "" | "classic" => Some(GroupProtocol::Classic),
                    "consumer" => Some(GroupProtocol::Consumer),
                    _ => None,
                },
                protocol_type: group.protocol_type.to_string(),
            };
            self.groups.insert(group.group_id.to_string(), listing);
        }
        Ok(())
    }

    fn finish(self: Box<Self>, cause: Option<Error>) -> Result<Value> {
        cause.map_or_else(|| Ok(Box::new(self.groups) as Value), Err)
    }
}

/// Each protocol has a request of its own, which knows nothing of the other's groups.
pub(crate) struct DescribeGroups {
    /// With the protocol to try next.
    open: BTreeMap<String, GroupProtocol>,
    done: BTreeMap<String, Result<GroupDescription>>,
}

impl DescribeGroups {
    pub(crate) fn new(groups: impl Iterator<Item = String>) -> Self {
        Self {
            open: groups.map(|id| (id, GroupProtocol::Consumer)).collect(),
            done: BTreeMap::new(),
        }
    }

    fn settle(&mut self, group: &str, result: Result<GroupDescription>) {
        let settled = self.open.remove_entry(group).map(|(id, _)| (id, result));
        self.done.extend(settled);
    }
}

impl Call for DescribeGroups {
    fn operation(&self) -> &'static str {
        "describing groups"
    }

    fn recipients(&mut self, _: &Metadata) -> Vec<Recipient> {
        let groups = self.open.keys().take(WINDOW).cloned();
        groups.map(Recipient::Coordinator).collect()
    }

    fn request(&mut self, to: &Recipient, versions: &Versions) -> Result<Request> {
        let ids = vec![GroupId(wire::text(to.group()))];
        if self.open.get(to.group()) == Some(&GroupProtocol::Consumer)
            && versions.pick(Api::ConsumerGroupDescribe, i16::MAX).is_ok()
        {
            return versions.request(Api::ConsumerGroupDescribe, |_| {
                ConsumerGroupDescribeRequest::default().with_group_ids(ids)
            });
        }
        versions.request(Api::DescribeGroups, |_| {
            DescribeGroupsRequest::default().with_groups(ids)
        })
    }

    fn read(&mut self, from: &Recipient, reply: Reply) -> Step {
        let group = from.group();
        if matches!(reply, Reply::Response { api, .. } if api == Api::DescribeGroups) {
            self.settle(group, Ok(read_classic(group, decode(reply)?)?));
        } else if let Some(found) = read_consumer(group, decode(reply)?)? {
            self.settle(group, Ok(found));
        } else if let Some(next) = self.open.get_mut(group) {
            *next = GroupProtocol::Classic;
        }
        Ok(())
    }

    fn give_up_on(&mut self, recipient: &Recipient, error: Error) -> Result<()> {
        self.settle(recipient.group(), Err(error));
        Ok(())
    }

    fn finish(self: Box<Self>, cause: Option<Error>) -> Result<Value> {
        conclude(self.done, self.open.into_keys(), cause)
    }
}

/// `None` if the group is of another kind, or the broker has this protocol turned off.
fn read_consumer(
    group: &str,
    response: ConsumerGroupDescribeResponse,
) -> Step<Option<GroupDescription>> {
    let found = response.groups.into_iter().next();
    let found = found.ok_or_else(Setback::incomplete)?;
    if let Some(ResponseError::GroupIdNotFound | ResponseError::UnsupportedVersion) =
        ResponseError::try_from_code(found.error_code)
    {
        return Ok(None);
    }
    Setback::check(found.error_code, |error| {
        let message = found.error_message.as_deref();
        refusal(Api::ConsumerGroupDescribe, group, error, message)
    })?;
    let members = found.members.iter().map(|member| {
        let partitions = member.assignment.topic_partitions.iter().flat_map(|it| {
            let topic = Topic::from_wire(&it.topic_name);
            (it.partitions.iter()).map(move |&index| TopicPartition::new(&topic, index))
        });
        let description = MemberDescription {
            instance_id: member.instance_id.as_deref().map(str::to_owned),
            client_id: member.client_id.to_string(),
            host: host(&member.client_host),
            partitions: partitions.collect(),
        };
        (member.member_id.to_string(), description)
    });
    Ok(Some(GroupDescription {
        state: found.group_state.to_string(),
        protocol: GroupProtocol::Consumer,
        protocol_type: CONSUMERS.into(),
        assignor: found.assignor_name.to_string(),
        members: members.collect(),
    }))
}

fn read_classic(group: &str, response: DescribeGroupsResponse) -> Step<GroupDescription> {
    let found = response.groups.into_iter().next();
    let found = found.ok_or_else(Setback::incomplete)?;
    // Before v6, that is how a coordinator says that it knows no such group.
    let code = match found.error_code {
        0 if found.group_state.as_str() == "Dead" => ResponseError::GroupIdNotFound.code(),
        code => code,
    };
    Setback::check(code, |error| {
        let message = found.error_message.as_deref();
        refusal(Api::DescribeGroups, group, error, message)
    })?;
    let members = found.members.iter().map(|member| {
        let assignment = match found.protocol_type.as_str() {
            CONSUMERS => Assignment::decode(member.member_assignment.clone()),
            _ => Ok(Assignment::default()),
        };
        let assignment = assignment.map_err(|detail| {
            let what = format_args!("an assignment in group {group:?}");
            Setback::Final(Error::malformed(what, detail))
        })?;
        let description = MemberDescription {
            instance_id: member.group_instance_id.as_deref().map(str::to_owned),
            client_id: member.client_id.to_string(),
            host: host(&member.client_host),
            partitions: assignment.partitions,
        };
        Ok((member.member_id.to_string(), description))
    });
    Ok(GroupDescription {
        state: found.group_state.to_string(),
        protocol: GroupProtocol::Classic,
        protocol_type: found.protocol_type.to_string(),
        assignor: found.protocol_data.to_string(),
        members: members.collect::<Step<_>>()?,
    })
}

pub(super) fn refusal(api: Api, group: &str, error: ResponseError, message: Option<&str>) -> Error {
    match error {
        ResponseError::GroupIdNotFound => Error::UnknownGroup {
            group: group.to_owned(),
        },
        _ => Error::refused_with(api, format_args!("group {group:?}"), error, message),
    }
}

/// Brokers give an address as Java prints one, after a slash.
fn host(address: &str) -> String {
    address.trim_start_matches('/').to_owned()
}
