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
//! and, once stored, settles the older ones too, so a retry never overwrites a newer commit. If
//! it is refused, the older ones get their turn only if it cannot have been stored before.

mod origin;
mod queued;
mod request;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::OffsetCommitResponse;
use tracing::debug;

pub(crate) use self::origin::Origin;
use self::queued::Commit;
pub(crate) use self::request::LAST_VERSION_BY_NAME;
use crate::backoff::Backoff;
use crate::group::Identity;
use crate::wire::{Api, Reply, Request, Versions};
use crate::{
    ConsumerConfig, Error, ErrorCode, Position, Result, Time, Topic, TopicId, TopicPartition,
};

/// A position as the coordinator stores it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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
#[non_exhaustive]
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
    cluster: Option<String>,
    /// Cleared by a broker that allows hardly any metadata.
    origins_fit: bool,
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
struct InFlight {
    generation: Option<i32>,
    /// Which commit each partition's position came from.
    sources: BTreeMap<TopicPartition, CommitId>,
    names: BTreeMap<TopicId, Topic>,
    /// Those whose metadata is an [`Origin`].
    marked: BTreeSet<TopicPartition>,
}

impl Committer {
    /// A committer with nothing to do, or `None` when `config` has no `group.id`.
    pub fn new(config: &ConsumerConfig, seed: u64) -> Option<Self> {
        Some(Self {
            group: config.group.id.clone()?,
            cluster: None,
            origins_fit: true,
            timeout: config.client.api_timeout,
            next_id: CommitId::default(),
            queue: VecDeque::new(),
            in_flight: None,
            backoff: Backoff::new(config.client.retry, seed),
            setback: None,
            events: VecDeque::new(),
        })
    }

    /// Tells the cluster's id. Where a broker takes no topic id, empty metadata then carries both
    /// ids, by which a Klamm consumer knows an offset that has landed on a recreated topic.
    pub fn set_cluster_id(&mut self, id: Option<&str>) {
        self.cluster = id.map(str::to_owned);
    }

    /// Queues a commit. It is retried for `default.api.timeout.ms`, counted from the next
    /// [`Self::handle_timeout`].
    ///
    /// An entry that is already an error is reported with the others, and not sent.
    pub fn submit(
        &mut self,
        entries: impl IntoIterator<Item = (TopicPartition, Result<Entry>)>,
    ) -> CommitId {
        let id = self.next_id;
        self.next_id.0 += 1;
        self.queue.push_back(Commit::new(id, entries));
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
            commit.fail_topics(&is_gone);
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
            marked: BTreeSet::new(),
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
        let cluster = self.cluster.as_deref().filter(|_| self.origins_fit);
        match request::encode(&self.group, cluster, identity, &newest, versions) {
            Ok((request, marked)) => {
                self.in_flight = Some(InFlight {
                    marked,
                    ..in_flight
                });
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
        let mut stored = BTreeMap::new();
        for topic in response.iter().flat_map(|response| &response.topics) {
            let name = Topic::from_response(topic.topic_id, &topic.name, &sent.names);
            for answer in &topic.partitions {
                let partition = TopicPartition::new(&name, answer.partition_index);
                let Some(&source) = sent.sources.get(&partition) else {
                    continue;
                };
                let is_final = match ResponseError::try_from_code(answer.error_code) {
                    None => {
                        stored.insert(partition.clone(), source);
                        true
                    }
                    Some(ResponseError::OffsetMetadataTooLarge)
                        if sent.marked.contains(&partition) =>
                    {
                        self.origins_fit = false;
                        false
                    }
                    Some(error) => self.refuse(&partition, source, sent.generation, error),
                };
                if is_final {
                    sent.sources.remove(&partition);
                }
            }
        }
        for commit in &mut self.queue {
            commit.note_stored(&stored);
        }
        if sent.sources.is_empty() {
            self.backoff.reset();
            self.setback = None;
        } else {
            self.backoff.fail(now);
        }
        for (partition, source) in sent.sources {
            if let Some(index) = self.index_of(source) {
                self.queue[index].in_doubt.insert(partition);
            }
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

    fn index_of(&self, id: CommitId) -> Option<usize> {
        self.queue
            .binary_search_by_key(&id, |commit| commit.id)
            .ok()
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
            // A group that is gone has no members.
            (E::GroupIdNotFound, Some(generation)) => {
                let code = ErrorCode::of(E::UnknownMemberId);
                Some(CommitEvent::Fenced { generation, code })
            }
            (E::UnknownTopicOrPartition | E::UnknownTopicId, _) => {
                Some(CommitEvent::UnknownPartition(partition.clone()))
            }
            _ if error.is_retriable() => None,
            _ => {
                let advice = (error == E::UnknownMemberId)
                    .then_some("the group has members, and this consumer is not one of them");
                let refusal = Error::refused_with(Api::OffsetCommit, partition, error, advice);
                if let Some(index) = self.index_of(source) {
                    // If it may have been stored after all, no older commit can follow it.
                    let may_be_stored = error == E::UnknownServerError
                        || self.queue[index].in_doubt.contains(partition);
                    let first = if may_be_stored { 0 } else { index };
                    (self.queue.range_mut(first..=index))
                        .for_each(|commit| commit.fail_partition(partition, &refusal));
                }
                return true;
            }
        };
        self.setback = Some(code.to_string());
        self.events
            .extend(event.filter(|event| self.events.back() != Some(event)));
        false
    }
}
