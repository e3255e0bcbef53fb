//! Creating, deleting and growing topics.
//!
//! ```text
//!   Looking ───────────▶ Asking ───────────────▶ Settling ─────────────▶ done
//!   any broker           the controller          every broker
//! ```
//!
//! None of these requests is idempotent. When a reply is lost, the retry is refused if the first
//! attempt worked, exactly as it would be had there been nothing to do. What the topic was like
//! beforehand tells the two apart.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest, CreateTopicsResponse,
    DeleteTopicsRequest, DeleteTopicsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::call::{Call, Recipient, Setback, Step, decode};
use super::describe::{self, TopicDescription, View};
use super::results::conclude;
use super::settle::{Goal, Settling};
use crate::client::Value;
use crate::cluster::Metadata;
use crate::time::to_millis;
use crate::wire::{self, Api, BrokerId, Reply, Request, Versions};
use crate::{Error, Result, Topic, TopicId};

const BROKER_DEFAULT: i16 = -1;
const FIRST_CREATE_WITH_DEFAULTS: i16 = 4;
const FIRST_DELETE_BY_ID: i16 = 6;

/// A topic to create. What is not set takes the brokers' default.
///
/// ```
/// # use klamm_core::NewTopic;
/// let topic = NewTopic::new("prices")
///     .partitions(6)
///     .replication_factor(3)
///     .set("cleanup.policy", "compact");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct NewTopic {
    pub(crate) name: Topic,
    partitions: Option<i32>,
    replication_factor: Option<i16>,
    settings: BTreeMap<String, String>,
    may_exist: bool,
}

impl NewTopic {
    /// A topic with this name.
    pub fn new(name: impl Into<Topic>) -> Self {
        Self {
            name: name.into(),
            partitions: None,
            replication_factor: None,
            settings: BTreeMap::new(),
            may_exist: false,
        }
    }

    /// How many partitions it has, and so how many members of a group can share it.
    pub fn partitions(mut self, partitions: i32) -> Self {
        self.partitions = Some(partitions);
        self
    }

    /// How many brokers hold each partition.
    pub fn replication_factor(mut self, replication_factor: i16) -> Self {
        self.replication_factor = Some(replication_factor);
        self
    }

    /// Sets one of Kafka's topic settings, such as `retention.ms`.
    pub fn set(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.insert(key.into(), value.into());
        self
    }

    /// Takes a topic that has this name already for a success. That topic is left as it is,
    /// whatever its partitions and settings.
    pub fn if_missing(mut self) -> Self {
        self.may_exist = true;
        self
    }

    fn to_wire(&self) -> CreatableTopic {
        let settings = self.settings.iter().map(|(key, value)| {
            CreatableTopicConfig::default()
                .with_name(wire::text(key))
                .with_value(Some(wire::text(value)))
        });
        CreatableTopic::default()
            .with_name(self.name.to_wire())
            .with_num_partitions(self.partitions.unwrap_or(BROKER_DEFAULT.into()))
            .with_replication_factor(self.replication_factor.unwrap_or(BROKER_DEFAULT))
            .with_configs(settings.collect())
    }
}

/// What to do, with the details for each topic.
pub(crate) enum Change {
    Create(BTreeMap<Topic, NewTopic>),
    Delete(BTreeSet<Topic>),
    /// To this many partitions in all.
    Grow(BTreeMap<Topic, i32>),
}

pub(crate) struct ChangeTopics {
    change: Change,
    controller_timeout: Duration,
    /// The topics that the controller has yet to decide on.
    open: BTreeSet<Topic>,
    before: Option<View>,
    /// The topics that an earlier attempt may have changed.
    in_doubt: BTreeSet<Topic>,
    settling: Settling,
    done: BTreeMap<Topic, Result<()>>,
}

/// The controller's word on one topic.
struct Answer {
    topic: Topic,
    id: Option<TopicId>,
    code: i16,
    message: Option<StrBytes>,
}

impl ChangeTopics {
    pub(crate) fn new(change: Change, controller_timeout: Duration) -> Self {
        let mut open: BTreeSet<_> = match &change {
            Change::Create(topics) => topics.keys().cloned().collect(),
            Change::Delete(topics) => topics.clone(),
            Change::Grow(topics) => topics.keys().cloned().collect(),
        };
        let mut done = BTreeMap::new();
        open.retain(|topic| {
            let illegal = |error| done.insert(topic.clone(), Err(error));
            topic.check_name().map_err(illegal).is_ok()
        });
        Self {
            change,
            controller_timeout,
            open,
            before: None,
            in_doubt: BTreeSet::new(),
            settling: Settling::default(),
            done,
        }
    }

    fn api(&self) -> Api {
        match self.change {
            Change::Create(_) => Api::CreateTopics,
            Change::Delete(_) => Api::DeleteTopics,
            Change::Grow(_) => Api::CreatePartitions,
        }
    }

    fn before(&self, topic: &Topic) -> Option<&Result<TopicDescription>> {
        self.before.as_ref()?.get(topic)
    }

    fn id_before(&self, topic: &Topic) -> Option<TopicId> {
        self.before(topic)?.as_ref().ok()?.id
    }

    /// Fails the topics that leave a number to a broker which is too old to choose it.
    fn refuse_defaults(&mut self, versions: &Versions) -> Result<()> {
        let Change::Create(topics) = &self.change else {
            return Ok(());
        };
        if versions.pick(Api::CreateTopics, i16::MAX)? >= FIRST_CREATE_WITH_DEFAULTS {
            return Ok(());
        }
        let feature = "defaults for a new topic; set its partitions and replication factor".into();
        let error = Error::Unsupported { feature };
        let is_vague = |it: &NewTopic| it.partitions.is_none() || it.replication_factor.is_none();
        let vague = self.open.extract_if(.., |topic| is_vague(&topics[topic]));
        self.done
            .extend(vague.map(|topic| (topic, Err(error.clone()))));
        if self.open.is_empty() {
            Err(error)
        } else {
            Ok(())
        }
    }

    fn ask(&mut self, versions: &Versions) -> Result<Request> {
        self.refuse_defaults(versions)?;
        let (api, timeout) = (self.api(), to_millis(self.controller_timeout));
        let open = self.open.iter();
        match &self.change {
            Change::Create(topics) => versions.request(api, |_| {
                CreateTopicsRequest::default()
                    .with_topics(open.map(|topic| topics[topic].to_wire()).collect())
                    .with_timeout_ms(timeout)
            }),
            Change::Delete(_) => versions.request(api, |version| {
                let request = DeleteTopicsRequest::default().with_timeout_ms(timeout);
                if version < FIRST_DELETE_BY_ID {
                    return request.with_topic_names(open.map(Topic::to_wire).collect());
                }
                request.with_topics(open.map(|topic| self.to_delete(topic)).collect())
            }),
            Change::Grow(totals) => versions.request(api, |_| {
                let topics = open.map(|topic| {
                    CreatePartitionsTopic::default()
                        .with_name(topic.to_wire())
                        .with_count(totals[topic])
                        .with_assignments(None)
                });
                CreatePartitionsRequest::default()
                    .with_topics(topics.collect())
                    .with_timeout_ms(timeout)
            }),
        }
    }

    /// A retry goes by id, so that it spares a topic which has been created again meanwhile.
    fn to_delete(&self, topic: &Topic) -> DeleteTopicState {
        let id = (self.id_before(topic)).filter(|_| self.in_doubt.contains(topic));
        DeleteTopicState::default()
            .with_name(id.is_none().then(|| topic.to_wire()))
            .with_topic_id(TopicId::to_wire(id))
    }

    fn answers(&self, reply: Reply) -> Step<Vec<Answer>> {
        let answer = |topic, id, code, message| Answer {
            topic,
            id,
            code,
            message,
        };
        Ok(match self.change {
            Change::Create(_) => (decode::<CreateTopicsResponse>(reply)?.topics.into_iter())
                .map(|it| {
                    let (topic, id) = (Topic::from_wire(&it.name), TopicId::from_wire(it.topic_id));
                    answer(topic, id, it.error_code, it.error_message)
                })
                .collect(),
            Change::Delete(_) => {
                let by_id = |topic| Some((self.id_before(topic)?, topic));
                let names: BTreeMap<_, _> = self.open.iter().filter_map(by_id).collect();
                (decode::<DeleteTopicsResponse>(reply)?.responses.into_iter())
                    .filter_map(|it| {
                        let id = TopicId::from_wire(it.topic_id);
                        let known = id.and_then(|id| Some((*names.get(&id)?).clone()));
                        let topic = known.or_else(|| it.name.as_ref().map(Topic::from_wire))?;
                        Some(answer(topic, id, it.error_code, it.error_message))
                    })
                    .collect()
            }
            Change::Grow(_) => (decode::<CreatePartitionsResponse>(reply)?
                .results
                .into_iter())
            .map(|it| {
                answer(
                    Topic::from_wire(&it.name),
                    None,
                    it.error_code,
                    it.error_message,
                )
            })
            .collect(),
        })
    }

    fn read_answers(&mut self, reply: Reply) -> Step {
        let answers = self.answers(reply).inspect_err(|_| {
            self.in_doubt.clone_from(&self.open);
        })?;
        let mut setback = None;
        for Answer {
            topic,
            id,
            code,
            message,
        } in answers
        {
            if !self.open.contains(&topic) {
                continue;
            }
            let error = ResponseError::try_from_code(code);
            let refusal =
                error.map(|it| describe::refusal(self.api(), &topic, it, message.as_deref()));
            match refusal {
                None => self.settling.expect(&topic, self.goal(&topic, id, false)),
                Some(Error::TopicExists { .. }) if self.may_exist(&topic) => self.adopt(&topic),
                Some(refusal)
                    if self.in_doubt.contains(&topic) && self.is_echo(&topic, &refusal) =>
                {
                    self.settling.expect(&topic, self.goal(&topic, id, true));
                }
                // A controller that times out or resigns may have logged the change first.
                Some(Error::Refused { code, .. }) if code.is_retriable() => {
                    if error != Some(ResponseError::ThrottlingQuotaExceeded) {
                        self.in_doubt.insert(topic);
                    }
                    setback = error;
                    continue;
                }
                Some(refusal) => {
                    _ = self
                        .done
                        .insert(topic.clone(), Err(self.hedge(&topic, refusal)))
                }
            }
            self.open.remove(&topic);
        }
        Setback::unless(self.open.is_empty(), setback)
    }

    fn may_exist(&self, topic: &Topic) -> bool {
        matches!(&self.change, Change::Create(topics) if topics[topic].may_exist)
    }

    /// A topic that has appeared during the call is waited for, whoever created it. An older one is
    /// not, or a partition that is offline would fail the call.
    fn adopt(&mut self, topic: &Topic) {
        if matches!(self.before(topic), Some(Ok(_))) {
            self.done.insert(topic.clone(), Ok(()));
        } else {
            self.settling.expect(topic, self.goal(topic, None, false));
        }
    }

    /// Whether `refusal` only says that the change has been made, when it had not before the call.
    fn is_echo(&self, topic: &Topic, refusal: &Error) -> bool {
        match (&self.change, self.before(topic), refusal) {
            (
                Change::Create(_),
                Some(Err(Error::UnknownTopic { .. })),
                Error::TopicExists { .. },
            )
            | (Change::Delete(_), Some(Ok(_)), Error::UnknownTopic { .. }) => true,
            (Change::Grow(totals), Some(Ok(before)), Error::Refused { code, .. }) => {
                code.known() == ResponseError::InvalidPartitions
                    && i32::try_from(before.partitions.len()).is_ok_and(|had| had < totals[topic])
            }
            _ => false,
        }
    }

    /// One may be allowed to create a topic and not to see it. Whose it is cannot be known then.
    fn hedge(&self, topic: &Topic, refusal: Error) -> Error {
        let was_hidden = !matches!(self.before(topic), Some(Ok(_)));
        match refusal {
            Error::TopicExists { .. } if was_hidden && self.in_doubt.contains(topic) => {
                Error::refused_with(
                    Api::CreateTopics,
                    format_args!("topic {topic:?}"),
                    ResponseError::TopicAlreadyExists,
                    Some("an earlier attempt, whose reply was lost, may have created it"),
                )
            }
            refusal => refusal,
        }
    }

    fn goal(&self, topic: &Topic, id: Option<TopicId>, is_inferred: bool) -> Goal {
        match &self.change {
            Change::Create(topics) => Goal::Created {
                id,
                only_with: topics[topic].partitions.filter(|_| is_inferred),
            },
            Change::Delete(_) => Goal::Deleted(id.or(self.id_before(topic))),
            Change::Grow(totals) => {
                let before = self.before(topic).and_then(|it| it.as_ref().ok());
                Goal::Grown {
                    from: before.map_or(0, |it| it.partitions.len()),
                    to: usize::try_from(totals[topic]).unwrap_or(0),
                }
            }
        }
    }
}

impl Call for ChangeTopics {
    fn operation(&self) -> &'static str {
        match self.change {
            Change::Create(_) => "creating topics",
            Change::Delete(_) => "deleting topics",
            Change::Grow(_) => "adding partitions",
        }
    }

    fn needs_every_broker(&self) -> bool {
        !self.open.is_empty()
    }

    fn recipients(&mut self, metadata: &Metadata) -> Vec<Recipient> {
        let brokers = self.settling.brokers(metadata).map(Recipient::Broker);
        let first = match self.before {
            None => Recipient::Any,
            Some(_) => Recipient::Controller,
        };
        (brokers.chain((!self.open.is_empty()).then_some(first))).collect()
    }

    fn request(&mut self, to: &Recipient, versions: &Versions) -> Result<Request> {
        match to {
            Recipient::Controller => self.ask(versions),
            Recipient::Broker(broker) => self.settling.request(*broker, versions),
            _ => describe::request(Some(&self.open), versions),
        }
    }

    fn read(&mut self, from: &Recipient, reply: Reply) -> Step {
        match from {
            Recipient::Controller => self.read_answers(reply),
            Recipient::Broker(broker) => self.settling.read(*broker, reply),
            _ => describe::read(reply).map(|view| self.before = Some(view)),
        }
    }

    fn handle_unreachable(&mut self, broker: BrokerId) {
        self.settling.excuse(broker);
    }

    fn is_decided(&self) -> bool {
        self.open.is_empty()
    }

    fn finish(mut self: Box<Self>, cause: Option<Error>) -> Result<Value> {
        self.done.extend(self.settling.results(cause.as_ref()));
        conclude(self.done, self.open, cause)
    }
}
