//! Offset commit: storing positions with the group's coordinator, in order.
//!
//! Each partition of each commit goes through these states:
//!
//! ```text
//!    submit()            poll_request()                 no error
//!   ──────────▶ Waiting ───────────────▶ In flight ─────────────────▶ Stored
//!                │  ▲                      │   │
//!                │  └──── backoff ─────────┘   │ any other refusal,
//!                │    lost, moved, loading,    │ forget() or the deadline
//!                │    or a stale generation    ▼
//!                └──────────────────────────▶ Failed
//!                   forget() or the deadline
//! ```
//!
//! One request is in flight at a time. It carries the newest waiting position of every partition
//! and, once stored, settles the older ones too, so a retry never overwrites a newer commit.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, OffsetCommitResponse};
use tracing::debug;

use crate::backoff::Backoff;
use crate::group::Identity;
use crate::topic::by_topic;
use crate::wire::{self, Api, Reply, Request, Versions};
use crate::{
    ConsumerConfig, Error, ErrorCode, LeaderEpoch, Position, Result, Time, Topic, TopicId,
    TopicPartition,
};

/// The last version that names topics. Later ones need their ids.
pub(crate) const LAST_VERSION_BY_NAME: i16 = 9;

/// A position as the coordinator stores it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checkpoint {
    /// Where the partition's next owner starts.
    pub position: Position,
    /// Text of the application's own. Brokers allow 4,096 bytes by default.
    pub metadata: String,
}

impl Checkpoint {
    /// A position with metadata.
    pub fn new(position: Position, metadata: impl Into<String>) -> Self {
        Self {
            position,
            metadata: metadata.into(),
        }
    }

    pub(crate) fn to_wire(&self, partition: i32) -> OffsetCommitRequestPartition {
        OffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(self.position.offset().get())
            .with_committed_leader_epoch(LeaderEpoch::to_wire(self.position.leader_epoch()))
            .with_committed_metadata(Some(wire::text(&self.metadata)))
    }
}

impl From<Position> for Checkpoint {
    fn from(position: Position) -> Self {
        Self::new(position, "")
    }
}

/// One partition's share of a commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// What to store.
    pub checkpoint: Checkpoint,
    /// The topic that was read, so that the broker can refuse the commit if it has been recreated.
    pub topic_id: Option<TopicId>,
}

/// Names a commit. Later commits have greater ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CommitId(u64);

/// What a [`Committer`] tells its driver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CommitEvent {
    /// A commit has ended. Each ends once, and in the order of submission.
    Finished {
        /// Which one.
        id: CommitId,
        /// Its outcome for each partition.
        results: BTreeMap<TopicPartition, Result<Position>>,
    },
    /// The coordinator disputes this generation. The membership decides what that means: the
    /// commit is retried unless its partitions are [forgotten](Committer::forget).
    Fenced {
        /// The generation that the request carried.
        generation: i32,
        /// The coordinator's reason.
        code: ErrorCode,
    },
    /// The coordinator does not know this partition. That may pass, so it is retried until it is
    /// [forgotten](Committer::forget).
    UnknownPartition(TopicPartition),
    /// Find the coordinator again.
    CoordinatorMoved,
}

/// Commits offsets, as a pure state machine. See the [module](self).
#[derive(Clone, Debug)]
pub struct Committer {
    group: String,
    timeout: Duration,
    next_id: CommitId,
    queue: VecDeque<Commit>,
    in_flight: Option<InFlight>,
    backoff: Backoff,
    /// Why the last attempt has to be repeated.
    setback: Option<String>,
    events: VecDeque<CommitEvent>,
}

#[derive(Clone, Debug)]
struct Commit {
    id: CommitId,
    deadline: Option<Time>,
    waiting: BTreeMap<TopicPartition, Entry>,
    results: BTreeMap<TopicPartition, Result<Position>>,
}

#[derive(Clone, Debug)]
struct InFlight {
    generation: Option<i32>,
    /// Which commit each partition's position came from.
    sources: BTreeMap<TopicPartition, CommitId>,
    names: BTreeMap<TopicId, Topic>,
}

impl Committer {
    /// A committer with nothing to do, or `None` when `config` has no `group.id`.
    pub fn new(config: &ConsumerConfig, seed: u64) -> Option<Self> {
        Some(Self {
            group: config.group.id.clone()?,
            timeout: config.client.api_timeout,
            next_id: CommitId::default(),
            queue: VecDeque::new(),
            in_flight: None,
            backoff: Backoff::new(config.client.retry, seed),
            setback: None,
            events: VecDeque::new(),
        })
    }

    /// Queues a commit. It is retried for `default.api.timeout.ms`, counted from the next
    /// [`Self::handle_timeout`].
    ///
    /// An entry that is already an error is reported with the others, and not sent.
    pub fn submit(
        &mut self,
        entries: impl IntoIterator<Item = (TopicPartition, Result<Entry>)>,
    ) -> CommitId {
        let mut commit = Commit {
            id: self.next_id,
            deadline: None,
            waiting: BTreeMap::new(),
            results: BTreeMap::new(),
        };
        self.next_id.0 += 1;
        for (partition, entry) in entries {
            match entry {
                Ok(entry) => _ = commit.waiting.insert(partition, entry),
                Err(error) => _ = commit.results.insert(partition, Err(error)),
            }
        }
        let id = commit.id;
        self.queue.push_back(commit);
        id
    }

    /// Fails what is waiting for `partition`. A broker does not check who owns one, so we must.
    pub fn forget(&mut self, partition: &TopicPartition, error: &Error) {
        for commit in &mut self.queue {
            commit.fail_partition(partition, error);
        }
    }

    /// Fails what is waiting for topics that `is_gone` picks, by name and by the id that was read.
    ///
    /// To an older broker a commit only names its topic, and would land on a new one of that name.
    pub fn forget_topics(&mut self, is_gone: impl Fn(&Topic, Option<TopicId>) -> bool) {
        for commit in &mut self.queue {
            let gone = commit
                .waiting
                .extract_if(.., |at, entry| is_gone(&at.topic, entry.topic_id));
            commit.results.extend(gone.map(|(at, _)| {
                let topic = at.topic.clone();
                (at, Err(Error::UnknownTopic { topic }))
            }));
        }
    }

    /// Fails everything that is waiting.
    pub fn abandon(&mut self, error: &Error) {
        self.queue.iter_mut().for_each(|commit| commit.fail(error));
    }

    /// Whether any commit has yet to settle `partition`.
    pub fn is_committing(&self, partition: &TopicPartition) -> bool {
        self.queue
            .iter()
            .any(|commit| commit.waiting.contains_key(partition))
    }

    /// How many commits have not been reported as finished.
    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    /// Whether every commit has settled.
    pub fn is_idle(&self) -> bool {
        self.queue.iter().all(|commit| commit.waiting.is_empty())
    }

    /// Whether [`Self::poll_request`] has a request.
    pub fn has_request(&self, now: Time) -> bool {
        self.in_flight.is_none() && self.backoff.is_over(now) && !self.is_idle()
    }

    /// The next request, from a member or, without an `identity`, from a consumer on its own.
    pub fn poll_request(
        &mut self,
        now: Time,
        versions: &Versions,
        identity: Option<&Identity>,
    ) -> Option<Request> {
        if !self.has_request(now) {
            return None;
        }
        let mut newest = BTreeMap::new();
        let mut in_flight = InFlight {
            generation: identity.map(|identity| identity.generation),
            sources: BTreeMap::new(),
            names: BTreeMap::new(),
        };
        for commit in self.queue.iter().rev() {
            for (partition, entry) in &commit.waiting {
                newest.entry(partition).or_insert_with(|| {
                    in_flight.sources.insert(partition.clone(), commit.id);
                    in_flight
                        .names
                        .extend(entry.topic_id.map(|id| (id, partition.topic.clone())));
                    entry
                });
            }
        }
        match self.encode(versions, identity, &newest) {
            Ok(request) => {
                self.in_flight = Some(in_flight);
                Some(request)
            }
            Err(error) => {
                self.abandon(&error);
                None
            }
        }
    }

    /// Takes the outcome of the last request. With none in flight, it does nothing.
    pub fn handle_reply(&mut self, now: Time, reply: Reply) {
        let Some(mut sent) = self.in_flight.take() else {
            return;
        };
        let response: Option<OffsetCommitResponse> =
            reply.decode(|error| self.setback = Some(error.to_string()));
        let mut retry = response.is_none();
        let mut stored = BTreeMap::new();
        for topic in response.iter().flat_map(|response| &response.topics) {
            let by_id = TopicId::from_wire(topic.topic_id).and_then(|id| sent.names.get(&id));
            let name = by_id
                .cloned()
                .unwrap_or_else(|| Topic::from_wire(&topic.name));
            for answer in &topic.partitions {
                let partition = TopicPartition::new(&name, answer.partition_index);
                let Some(source) = sent.sources.remove(&partition) else {
                    continue;
                };
                match ResponseError::try_from_code(answer.error_code) {
                    None => _ = stored.insert(partition, source),
                    Some(error) => {
                        retry |= !self.refuse(&partition, source, sent.generation, error)
                    }
                }
            }
        }
        for commit in &mut self.queue {
            commit.note_stored(&stored);
        }
        if retry || !sent.sources.is_empty() {
            self.backoff.fail(now);
        } else {
            self.backoff.reset();
            self.setback = None;
        }
    }

    /// Fails the commits whose time is up. Call it by [`Self::next_deadline`].
    pub fn handle_timeout(&mut self, now: Time) {
        let unarmed = self
            .queue
            .iter_mut()
            .rev()
            .take_while(|commit| commit.deadline.is_none());
        unarmed.for_each(|commit| commit.deadline = Some(now + self.timeout));
        for commit in self
            .queue
            .iter_mut()
            .take_while(|commit| Some(now) >= commit.deadline)
        {
            commit.fail(&Error::Timeout {
                operation: "the commit",
                cause: self.setback.clone(),
            });
        }
    }

    /// The next thing that the driver must know. Drain it after every other call.
    pub fn poll_event(&mut self) -> Option<CommitEvent> {
        self.events.pop_front().or_else(|| {
            let Commit { id, results, .. } = self.queue.pop_front_if(|c| c.waiting.is_empty())?;
            Some(CommitEvent::Finished { id, results })
        })
    }

    /// When something next falls due.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let oldest = self
            .queue
            .iter()
            .find(|commit| !commit.waiting.is_empty())?;
        now.next_of([oldest.deadline, Some(self.backoff.until())])
    }

    fn encode(
        &self,
        versions: &Versions,
        identity: Option<&Identity>,
        entries: &BTreeMap<&TopicPartition, &Entry>,
    ) -> Result<Request> {
        let has_ids = entries.values().all(|entry| entry.topic_id.is_some());
        let limit = if has_ids {
            i16::MAX
        } else {
            LAST_VERSION_BY_NAME
        };
        let entries = entries
            .iter()
            .map(|(&at, &entry)| (at, (at.partition, entry)));
        let topics = by_topic(entries).into_iter().map(|(topic, entries)| {
            let partitions = entries
                .iter()
                .map(|(index, entry)| entry.checkpoint.to_wire(*index));
            OffsetCommitRequestTopic::default()
                .with_name(topic.to_wire())
                .with_topic_id(TopicId::to_wire(entries[0].1.topic_id))
                .with_partitions(partitions.collect())
        });
        let mut request = OffsetCommitRequest::default()
            .with_group_id(GroupId(wire::text(&self.group)))
            .with_topics(topics.collect());
        if let Some(identity) = identity {
            request.generation_id_or_member_epoch = identity.generation;
            request.member_id = wire::text(&identity.member_id);
            request.group_instance_id = identity.instance_id.as_deref().map(wire::text);
        }
        versions.request_up_to(Api::OffsetCommit, limit, |_| request)
    }

    /// Acts on the coordinator's refusal of one partition, and says whether that was final.
    fn refuse(
        &mut self,
        partition: &TopicPartition,
        source: CommitId,
        generation: Option<i32>,
        error: ResponseError,
    ) -> bool {
        use ResponseError as E;
        debug!(%partition, %error, "the commit was refused");
        let code = ErrorCode::of(error);
        let event = match (error, generation) {
            (E::NotCoordinator | E::CoordinatorNotAvailable | E::RequestTimedOut, _) => {
                Some(CommitEvent::CoordinatorMoved)
            }
            (
                E::RebalanceInProgress
                | E::IllegalGeneration
                | E::UnknownMemberId
                | E::StaleMemberEpoch,
                Some(generation),
            ) => Some(CommitEvent::Fenced { generation, code }),
            (E::UnknownTopicOrPartition | E::UnknownTopicId, _) => {
                Some(CommitEvent::UnknownPartition(partition.clone()))
            }
            _ if error.is_retriable() => None,
            _ => {
                let advice = (error == E::UnknownMemberId)
                    .then_some("the group has members, and this consumer is not one of them");
                let error = Error::refused_with(Api::OffsetCommit, partition, error, advice);
                let failed = self.queue.iter_mut().find(|commit| commit.id == source);
                failed
                    .into_iter()
                    .for_each(|commit| commit.fail_partition(partition, &error));
                return true;
            }
        };
        self.setback = Some(code.to_string());
        self.events
            .extend(event.filter(|event| self.events.back() != Some(event)));
        false
    }
}

impl Commit {
    /// Settles what a request has stored from this commit or from a later one.
    fn note_stored(&mut self, sources: &BTreeMap<TopicPartition, CommitId>) {
        let is_stored = |at: &_, _: &mut _| sources.get(at) >= Some(&self.id);
        let stored = self.waiting.extract_if(.., is_stored);
        self.results
            .extend(stored.map(|(at, entry)| (at, Ok(entry.checkpoint.position))));
    }

    fn fail_partition(&mut self, partition: &TopicPartition, error: &Error) {
        if let Some((partition, _)) = self.waiting.remove_entry(partition) {
            self.results.insert(partition, Err(error.clone()));
        }
    }

    fn fail(&mut self, error: &Error) {
        let waiting = std::mem::take(&mut self.waiting).into_keys();
        self.results
            .extend(waiting.map(|partition| (partition, Err(error.clone()))));
    }
}
