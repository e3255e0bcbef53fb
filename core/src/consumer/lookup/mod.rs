//! Asking for offsets: the committed one of the coordinator, the others of a partition's leader.

mod committed;
mod listed;

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use kafka_protocol::ResponseError;

use super::event::GapCause;
use crate::backoff::{Backoff, BackoffConfig};
use crate::client::OpId;
use crate::cluster::Metadata;
use crate::commit::Origin;
use crate::wire::{BrokerId, Reply, Request, Versions};
use crate::{ConsumerConfig, Error, Offset, Position, Result, Time, Topic, TopicPartition};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Question {
    Committed,
    Earliest,
    Latest,
    /// The first record at or after this many milliseconds since 1970.
    Time(i64),
    /// The end, as a first step towards this time. Asked the other way round, a record written
    /// between the two answers would be skipped.
    EndBefore(i64),
    /// As `Time`, with the end to fall back on.
    TimeOr(i64, Offset),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Asker {
    /// The partition itself, which needs a position.
    Partition(Purpose),
    Call(OpId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purpose {
    Assignment,
    Seek,
    /// The position, which was at this offset, cannot be kept.
    Reset(Offset, GapCause),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub(super) partition: TopicPartition,
    pub(super) asker: Asker,
    pub(super) question: Question,
}

#[derive(Clone, Debug)]
pub(crate) struct Found {
    pub(crate) position: Position,
    pub(crate) timestamp: i64,
    pub(crate) metadata: String,
    origin: Option<Origin>,
}

impl Found {
    /// Whether this is a commit that was meant for an earlier topic of the same name.
    pub(super) fn is_obsolete(&self, topic: &Topic, metadata: &Metadata) -> bool {
        let ids = metadata.cluster_id().zip(metadata.topic_id(topic));
        (self.origin.zip(ids))
            .is_some_and(|(origin, (cluster, id))| origin.is_replaced_by(Origin::new(cluster, id)))
    }
}

/// Who can answer a question.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Authority {
    Coordinator,
    Leader(BrokerId),
}

pub(super) enum LookupEvent {
    /// `None` is Kafka's explicit "there is no such offset".
    Answer(Key, Option<Found>),
    /// A call is given up. A partition goes on asking, since it has no other way forward.
    Refused(Key, Error),
    StaleMetadata,
    CoordinatorMoved,
    Error(Error),
}

/// What one response says of one partition. Those that it does not mention are asked about again.
type Verdict = (TopicPartition, Result<Option<Found>>);

pub(super) struct Lookups {
    group: String,
    read_committed: bool,
    retry: BackoffConfig,
    rng: Rng,
    open: BTreeMap<Key, Open>,
    /// One request is in flight to each authority at a time.
    in_flight: BTreeMap<Authority, Vec<Key>>,
    failing: BTreeMap<BrokerId, Option<ResponseError>>,
    events: VecDeque<LookupEvent>,
}

struct Open {
    /// Cleared by asking again, so that an answer to the earlier asking is discarded.
    sent_to: Option<Authority>,
    backoff: Backoff,
}

impl Lookups {
    pub(super) fn new(config: &ConsumerConfig, rng: Rng) -> Self {
        Self {
            group: config.group.id.clone().unwrap_or_default(),
            read_committed: config.fetch.read_committed,
            retry: config.client.retry,
            rng,
            open: BTreeMap::new(),
            in_flight: BTreeMap::new(),
            failing: BTreeMap::new(),
            events: VecDeque::new(),
        }
    }

    pub(super) fn ask(&mut self, partition: &TopicPartition, asker: Asker, question: Question) {
        let key = Key {
            partition: partition.clone(),
            asker,
            question,
        };
        let open = Open {
            sent_to: None,
            backoff: Backoff::new(self.retry, self.rng.u64(..)),
        };
        self.open.insert(key, open);
    }

    /// Withdraws and returns the question that a partition asked for itself. It has one at most.
    pub(super) fn cancel_for(&mut self, partition: &TopicPartition) -> Option<Key> {
        let first = Key {
            partition: partition.clone(),
            asker: Asker::Partition(Purpose::Assignment),
            question: Question::Committed,
        };
        let own =
            |key: &&Key| key.partition == *partition && matches!(key.asker, Asker::Partition(_));
        let key = self
            .open
            .range(first..)
            .next()
            .map(|(key, _)| key)
            .filter(own)?
            .clone();
        self.open.remove(&key);
        Some(key)
    }

    pub(super) fn cancel_call(&mut self, op: OpId) {
        self.open.retain(|key, _| key.asker != Asker::Call(op));
    }

    /// The questions that can be sent now, by authority. `is_committing` holds back a lookup of the
    /// committed offset until our own commits of that partition have settled.
    pub(super) fn due(
        &self,
        now: Time,
        metadata: &mut Metadata,
        is_committing: impl Fn(&TopicPartition) -> bool,
    ) -> BTreeMap<Authority, Vec<Key>> {
        let mut due = BTreeMap::<Authority, Vec<Key>>::new();
        for (key, open) in &self.open {
            if open.sent_to.is_some() || !open.backoff.is_over(now) {
                continue;
            }
            // Even a committed offset waits for metadata, which ties it to one topic of that name.
            let authority = metadata
                .leader(&key.partition)
                .and_then(|leader| match key.question {
                    Question::Committed => Some(Authority::Coordinator),
                    _ => leader.broker.map(Authority::Leader),
                });
            let Some(authority) = authority else {
                metadata.refresh();
                continue;
            };
            let held = authority == Authority::Coordinator && is_committing(&key.partition);
            if held || self.in_flight.contains_key(&authority) {
                continue;
            }
            // A request may name a partition only once.
            let keys = due.entry(authority).or_default();
            if keys
                .last()
                .is_none_or(|last| last.partition != key.partition)
            {
                keys.push(key.clone());
            }
        }
        due
    }

    pub(super) fn request(
        &mut self,
        now: Time,
        authority: Authority,
        keys: Vec<Key>,
        versions: &Versions,
        metadata: &Metadata,
    ) -> Option<Request> {
        let request = match authority {
            Authority::Coordinator => committed::request(&self.group, &keys, versions),
            Authority::Leader(_) => listed::request(self.read_committed, &keys, versions, metadata),
        };
        for key in &keys {
            if let Some(open) = self.open.get_mut(key) {
                open.sent_to = Some(authority);
            }
        }
        match request {
            Ok(request) => {
                self.in_flight.insert(authority, keys);
                Some(request)
            }
            Err(error) => {
                let verdicts = keys
                    .iter()
                    .map(|key| (key.partition.clone(), Err(error.clone())));
                let verdicts = verdicts.collect();
                self.settle(now, authority, keys, verdicts);
                None
            }
        }
    }

    pub(super) fn handle_reply(&mut self, now: Time, authority: Authority, reply: Reply) {
        let keys = self.in_flight.remove(&authority).unwrap_or_default();
        let report = |error| self.events.push_back(LookupEvent::Error(error));
        let verdicts = match authority {
            Authority::Coordinator => (reply.decode(report))
                .map(|response| committed::read(&self.group, &keys, response, &mut self.events)),
            Authority::Leader(broker) => {
                let failing = self.failing.entry(broker).or_default();
                (reply.decode(report))
                    .map(|response| listed::read(response, failing, &mut self.events))
            }
        };
        self.settle(
            now,
            authority,
            keys,
            verdicts.into_iter().flatten().collect(),
        );
    }

    pub(super) fn poll_event(&mut self) -> Option<LookupEvent> {
        self.events.pop_front()
    }

    pub(super) fn next_deadline(&self, now: Time) -> Option<Time> {
        now.next_of(self.open.values().map(|open| Some(open.backoff.until())))
    }

    fn settle(
        &mut self,
        now: Time,
        authority: Authority,
        keys: Vec<Key>,
        mut verdicts: BTreeMap<TopicPartition, Result<Option<Found>>>,
    ) {
        for key in keys {
            let Some(open) = self
                .open
                .get_mut(&key)
                .filter(|o| o.sent_to == Some(authority))
            else {
                continue;
            };
            open.sent_to = None;
            open.backoff.fail(now);
            match verdicts.remove(&key.partition) {
                // Every log has a start and an end, so a broker that names none is not ready.
                Some(Ok(None))
                    if matches!(
                        key.question,
                        Question::Earliest | Question::Latest | Question::EndBefore(_)
                    ) => {}
                Some(Ok(found)) => {
                    self.open.remove(&key);
                    self.events.push_back(LookupEvent::Answer(key, found));
                }
                Some(Err(error)) => self.events.push_back(LookupEvent::Refused(key, error)),
                None => {}
            }
        }
    }
}
