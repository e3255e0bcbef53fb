//! What is known of brokers and topics, and when to ask again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};

use crate::backoff::Backoff;
use crate::config::ClientConfig;
use crate::wire::{Api, BrokerId, MAX_ARRAY_LEN, Request, Versions};
use crate::{Address, LeaderEpoch, Result, Time, Topic, TopicId, TopicPartition};

/// How long a recreated topic's earlier id is taken for a lagging broker's news. It cannot be for
/// ever, because the id that we met first may be the one that is current.
const STALE_ID_MEMORY: Duration = Duration::from_secs(30);

/// Who leads a partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Leader {
    /// `None` during an election.
    pub broker: Option<BrokerId>,
    /// The latest epoch that is known.
    pub epoch: Option<LeaderEpoch>,
}

impl Leader {
    pub(crate) fn from_wire(broker: i32, epoch: i32) -> Self {
        Self {
            broker: BrokerId::new(broker),
            epoch: LeaderEpoch::new(epoch),
        }
    }

    /// Takes `news` unless it is older. An epoch outlives a spell without a leader.
    fn update(&mut self, news: Self) -> bool {
        if news.epoch.is_some() && news.epoch < self.epoch {
            return false;
        }
        let epoch = news.epoch.or(self.epoch);
        let news = Self { epoch, ..news };
        std::mem::replace(self, news) != news
    }
}

#[derive(Debug, Default)]
pub(crate) struct TopicInfo {
    pub(crate) id: Option<TopicId>,
    pub(crate) is_internal: bool,
    partitions: BTreeMap<i32, Leader>,
}

impl TopicInfo {
    pub(crate) fn partition_count(&self) -> i32 {
        self.partitions
            .last_key_value()
            .map_or(0, |(last, _)| last + 1)
    }
}

/// The topics to ask about.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Interest {
    pub(crate) topics: BTreeSet<Topic>,
    /// Patterns need every topic's name.
    pub(crate) all: bool,
}

/// Stands for a refresh that was asked for. See [`Metadata::has_seen`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Refresh(u64);

pub(crate) struct Metadata {
    max_age: Duration,
    auto_create: bool,
    interest: Interest,
    cluster_id: Option<String>,
    brokers: BTreeMap<BrokerId, Address>,
    controller: Option<BrokerId>,
    topics: BTreeMap<Topic, TopicInfo>,
    /// Why the last response had nothing on a topic that we asked about.
    refusals: BTreeMap<Topic, ResponseError>,
    stale_ids: BTreeMap<TopicId, Time>,
    wanted: Refresh,
    sent: Refresh,
    seen: Refresh,
    in_flight: Option<Interest>,
    updated_at: Option<Time>,
    lists_all: bool,
    backoff: Backoff,
}

impl Metadata {
    pub(super) fn new(config: &ClientConfig, seed: u64) -> Self {
        Self {
            max_age: config.metadata_max_age,
            auto_create: config.auto_create_topics,
            interest: Interest::default(),
            cluster_id: None,
            brokers: BTreeMap::new(),
            controller: None,
            topics: BTreeMap::new(),
            refusals: BTreeMap::new(),
            stale_ids: BTreeMap::new(),
            wanted: Refresh(1),
            sent: Refresh(0),
            seen: Refresh(0),
            in_flight: None,
            updated_at: None,
            lists_all: false,
            backoff: Backoff::new(config.retry, seed),
        }
    }

    pub(crate) fn cluster_id(&self) -> Option<&str> {
        self.cluster_id.as_deref()
    }

    pub(crate) fn address(&self, broker: BrokerId) -> Option<&Address> {
        self.brokers.get(&broker)
    }

    pub(crate) fn brokers(&self) -> impl Iterator<Item = (BrokerId, &Address)> {
        self.brokers.iter().map(|(&id, address)| (id, address))
    }

    pub(crate) fn controller(&self) -> Option<BrokerId> {
        self.controller
    }

    pub(crate) fn topics(&self) -> &BTreeMap<Topic, TopicInfo> {
        &self.topics
    }

    pub(crate) fn topic_id(&self, topic: &Topic) -> Option<TopicId> {
        self.topics.get(topic)?.id
    }

    /// `None` when the partition is not known to exist.
    pub(crate) fn leader(&self, partition: &TopicPartition) -> Option<Leader> {
        let topic = self.topics.get(&partition.topic)?;
        topic.partitions.get(&partition.partition).copied()
    }

    pub(crate) fn refusal(&self, topic: &Topic) -> Option<ResponseError> {
        self.refusals.get(topic).copied()
    }

    /// The topics that were asked about and do not exist.
    pub(crate) fn missing(&self) -> impl Iterator<Item = &Topic> {
        let unknown = ResponseError::UnknownTopicOrPartition;
        self.refusals
            .iter()
            .filter(move |(_, error)| **error == unknown)
            .map(|(topic, _)| topic)
    }

    /// Whether the topic that had this name and `id` is known to have been deleted.
    pub(crate) fn is_gone(&self, topic: &Topic, id: Option<TopicId>) -> bool {
        let replaced = id
            .zip(self.topic_id(topic))
            .is_some_and(|(old, new)| old != new);
        let deleted = self.refusal(topic) == Some(ResponseError::UnknownTopicOrPartition);
        replaced || deleted && id.is_some()
    }

    /// Whether [`Self::topics`] has every topic that there is.
    pub(crate) fn lists_all(&self) -> bool {
        self.lists_all
    }

    pub(crate) fn follows(&self, topic: &Topic) -> bool {
        self.interest.topics.contains(topic)
    }

    pub(super) fn updated_at(&self) -> Option<Time> {
        self.updated_at
    }

    pub(crate) fn set_interest(&mut self, interest: Interest) {
        let grew =
            interest.all && !self.interest.all || !interest.topics.is_subset(&self.interest.topics);
        self.topics
            .retain(|topic, _| interest.all || interest.topics.contains(topic));
        self.lists_all &= interest.all;
        self.interest = interest;
        if grew {
            self.refresh_now();
        }
    }

    /// Asks for a refresh, as soon as the backoff allows.
    pub(crate) fn refresh(&mut self) {
        self.wanted = Refresh(self.sent.0 + 1);
    }

    /// Asks for a refresh that is no retry, and so need not wait.
    pub(crate) fn refresh_now(&mut self) -> Refresh {
        self.backoff.reset();
        self.refresh();
        self.wanted
    }

    /// Whether a request sent after `refresh` was asked for has been answered.
    pub(crate) fn has_seen(&self, refresh: Refresh) -> bool {
        self.seen >= refresh
    }

    /// Takes a broker's word on who leads now, which saves a refresh (KIP-951).
    pub(crate) fn apply_hint(&mut self, partition: &TopicPartition, hint: Leader) -> bool {
        let topic = self.topics.get_mut(&partition.topic);
        let leader = topic.and_then(|topic| topic.partitions.get_mut(&partition.partition));
        leader.is_some_and(|leader| hint.epoch > leader.epoch && leader.update(hint))
    }

    pub(crate) fn add_broker(&mut self, broker: BrokerId, address: Address) {
        self.brokers.insert(broker, address);
    }

    pub(super) fn is_due(&self, now: Time) -> bool {
        let expired = self.expires_at().is_some_and(|at| now >= at);
        self.in_flight.is_none()
            && self.backoff.is_over(now)
            && (self.wanted > self.seen || expired)
    }

    pub(super) fn next_deadline(&self, now: Time) -> Option<Time> {
        now.next_of([Some(self.backoff.until()), self.expires_at()])
    }

    pub(super) fn request(&mut self, now: Time, versions: &Versions) -> Result<Request> {
        let name = |topic: &Topic| MetadataRequestTopic::default().with_name(Some(topic.to_wire()));
        let topics = self.interest.topics.iter().map(name);
        let request = versions.request(Api::Metadata, |_| {
            MetadataRequest::default()
                .with_topics((!self.interest.all).then(|| topics.collect()))
                .with_allow_auto_topic_creation(self.auto_create)
        });
        if request.is_ok() {
            self.sent.0 += 1;
            self.in_flight = Some(self.interest.clone());
        } else {
            self.backoff.fail(now);
        }
        request
    }

    /// Says whether the response could be used.
    pub(super) fn handle_response(
        &mut self,
        now: Time,
        response: Option<MetadataResponse>,
    ) -> bool {
        let asked = self.in_flight.take().unwrap_or_default();
        // A broker that is still starting lists no brokers, and knows nothing of topics either.
        let usable = response.filter(|r| r.error_code == 0 && !r.brokers.is_empty());
        let Some(response) = usable else {
            self.backoff.fail(now);
            return false;
        };
        self.seen = self.sent;
        self.updated_at = Some(now);
        self.controller = BrokerId::new(response.controller_id.0);
        self.lists_all = asked.all;
        self.cluster_id = response.cluster_id.as_deref().map(str::to_owned);
        self.stale_ids.retain(|_, until| now < *until);
        self.brokers = (response.brokers.iter())
            .filter_map(|broker| {
                let address = Address::from_wire(&broker.host, broker.port)?;
                Some((BrokerId::new(broker.node_id.0)?, address))
            })
            .collect();

        self.refusals.clear();
        let mut unlisted = asked.topics.clone();
        if asked.all {
            unlisted.extend(self.topics.keys().cloned());
        }
        let mut changed = false;
        for topic in &response.topics {
            if let Some(name) = topic.name.as_ref().map(Topic::from_wire) {
                unlisted.remove(&name);
                changed |= self.update_topic(now, name, topic);
            }
        }
        for topic in unlisted {
            self.refuse(topic, ResponseError::UnknownTopicOrPartition);
        }

        // Asking again soon is worth it while the answers change, and ever less when they do not.
        if changed {
            self.backoff.reset();
        }
        if self.interest == asked {
            self.backoff.fail(now);
        }
        true
    }

    fn update_topic(&mut self, now: Time, name: Topic, news: &MetadataResponseTopic) -> bool {
        if let Some(error) = ResponseError::try_from_code(news.error_code) {
            self.refuse(name, error);
            return false;
        }
        let id = TopicId::from_wire(news.topic_id);
        if id.is_some_and(|id| self.stale_ids.contains_key(&id)) {
            self.refresh();
            return false;
        }

        let topic = self.topics.entry(name).or_default();
        if let Some(old) = topic.id.filter(|&old| id.is_some_and(|id| id != old)) {
            self.stale_ids.insert(old, now + STALE_ID_MEMORY);
            topic.partitions.clear();
        }
        topic.id = id.or(topic.id);
        topic.is_internal = news.is_internal;

        // Topics never lose partitions, so one that this response omits is kept.
        let mut changed = false;
        let plausible = 0..MAX_ARRAY_LEN as i32;
        for partition in &news.partitions {
            if plausible.contains(&partition.partition_index) {
                let leader = topic.partitions.entry(partition.partition_index);
                changed |= leader.or_default().update(Leader {
                    broker: BrokerId::new(partition.leader_id.0),
                    // Without an id, a lower epoch may as well be a new topic's. And those of
                    // Event Hubs, which gives no ids, mean nothing.
                    epoch: topic.id.and(LeaderEpoch::new(partition.leader_epoch)),
                });
            }
        }
        changed
    }

    fn refuse(&mut self, topic: Topic, error: ResponseError) {
        if error == ResponseError::UnknownTopicOrPartition || !error.is_retriable() {
            self.topics.remove(&topic);
        }
        self.refusals.insert(topic, error);
    }

    fn expires_at(&self) -> Option<Time> {
        Some(self.updated_at? + self.max_age)
    }
}
