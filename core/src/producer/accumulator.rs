//! Every record that has been taken and has no outcome yet, by topic and partition.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::batch::{Batch, RecordId, State};
use super::desk::Desk;
use super::jobs::{Job, Task};
use super::partition::Partition;
use super::placement::Placement;
use super::topic::TopicQueues;
use super::verdict::{Remedy, Verdict};
use crate::backoff::BackoffConfig;
use crate::cluster::Metadata;
use crate::config::ProduceSettings;
use crate::record::BATCH_HEADER_LEN;
use crate::wire::BrokerId;
use crate::{Error, ProducerRecord, Time, Topic, TopicPartition};

/// Why a record was not taken.
pub(super) enum Hindrance {
    /// The topic, or this partition of it, is not known to exist.
    Unknown(Option<i32>),
    /// The partitioner has to choose from this many.
    Unplaced(i32),
    Full,
}

pub(super) struct Accumulator {
    topics: BTreeMap<Topic, TopicQueues>,
    retry: BackoffConfig,
    rng: Rng,
    pub(super) desk: Desk,
}

impl Accumulator {
    pub(super) fn new(settings: ProduceSettings, retry: BackoffConfig, rng: Rng) -> Self {
        Self {
            topics: BTreeMap::new(),
            retry,
            rng,
            desk: Desk::new(settings),
        }
    }

    /// Adds a record of at most `size` bytes to its partition's open batch. `room` is the memory
    /// that it may take, or `None` when there is too little.
    #[inline]
    pub(super) fn append(
        &mut self,
        record: &ProducerRecord<'_>,
        placement: Placement,
        (timestamp, size): (i64, usize),
        room: Option<usize>,
    ) -> Result<RecordId, Hindrance> {
        let desk = &mut self.desk;
        let topic = self.topics.get_mut(&*record.topic).filter(|t| t.count > 0);
        let topic = topic.ok_or(Hindrance::Unknown(None))?;
        topic.used_at = desk.now;
        let index = match placement {
            Placement::Ask => return Err(Hindrance::Unplaced(topic.count)),
            Placement::Partition(at) if at >= topic.count => {
                return Err(Hindrance::Unknown(Some(at)));
            }
            Placement::Partition(index) => index as usize,
            Placement::Hash(hash) => (hash % topic.count as u32) as usize,
            Placement::Sticky => {
                let turn = desk.settings.ripe_size().saturating_sub(BATCH_HEADER_LEN);
                let (index, ended) = topic.stick(size, turn, &mut self.rng);
                if let Some(ended) = ended {
                    desk.ripen(&mut topic.partitions[ended]);
                }
                index
            }
        };
        let limits = (topic.ceiling, room.ok_or(Hindrance::Full)?);
        let partition = &mut topic.partitions[index];
        let (id, taken) = desk.write(partition, record, (timestamp, size), limits);
        if placement == Placement::Sticky {
            topic.spend(taken);
        }
        Ok(id)
    }

    /// Ends the wait of every open batch. Those that are opened later linger as usual.
    pub(super) fn stop_lingering(&mut self) {
        for name in Vec::from_iter(self.desk.live.values().cloned()) {
            self.with(&name, |partition, desk| desk.ripen(partition));
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.desk.live.is_empty()
    }

    pub(super) fn is_away(&self, name: &TopicPartition, id: RecordId) -> bool {
        let batch = self
            .partition(name)
            .and_then(|it| it.batches.get(it.find(id)?));
        batch.is_some_and(|batch| matches!(batch.state, State::Away))
    }

    pub(super) fn oldest_serial(&self) -> Option<u64> {
        self.desk.live.first_key_value().map(|(id, _)| id.serial)
    }

    pub(super) fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.topics.keys()
    }

    /// Says whether the topic is new.
    pub(super) fn follow(&mut self, topic: &Topic) -> bool {
        let (now, known) = (self.desk.now, self.topics.len());
        let queues = || TopicQueues::new(now, self.desk.settings.largest_batch());
        (self.topics.entry(topic.clone()).or_insert_with(queues)).used_at = now;
        self.topics.len() > known
    }

    pub(super) fn partition_count(&self, topic: &Topic) -> i32 {
        self.topics.get(topic).map_or(0, |topic| topic.count)
    }

    /// Drops the topics that have long been unused, and says whether there were any.
    pub(super) fn forget_idle(&mut self, is_awaited: impl Fn(&Topic) -> bool) -> bool {
        let (desk, known) = (&self.desk, self.topics.len());
        self.topics.retain(|name, topic| {
            desk.now - topic.used_at < desk.settings.topic_max_idle
                || !topic.partitions.iter().all(Partition::is_idle)
                || is_awaited(name)
        });
        self.topics.len() < known
    }

    pub(super) fn handle_metadata(&mut self, metadata: &Metadata) {
        for (name, topic) in &mut self.topics {
            topic.update(name, metadata, self.retry, &mut self.rng);
            let busy = topic.partitions.iter_mut().filter(|p| !p.is_idle());
            busy.for_each(|partition| self.desk.review(partition));
        }
    }

    /// Runs `act` on a partition, and then sees what follows from that.
    pub(super) fn with<T>(
        &mut self,
        name: &TopicPartition,
        act: impl FnOnce(&mut Partition, &mut Desk) -> T,
    ) -> Option<T> {
        let topic = self.topics.get_mut(&name.topic)?;
        let partition = topic.partitions.get_mut(name.partition as usize)?;
        let outcome = act(partition, &mut self.desk);
        self.desk.review(partition);
        Some(outcome)
    }

    pub(super) fn handle_verdict(
        &mut self,
        name: &TopicPartition,
        attempt: (BrokerId, RecordId),
        verdict: Verdict,
    ) {
        let is_too_large = matches!(&verdict, Verdict::Failed(f) if f.remedy == Remedy::Halve);
        let split = self.with(name, |partition, desk| {
            let task = partition.handle_verdict(desk.now, attempt, verdict, desk.rules)?;
            desk.queue_job(name, attempt.1, task);
            Some(partition.batches[partition.find(attempt.1)?].plain_size)
        });
        if let Some(size) = split.flatten().filter(|_| is_too_large)
            && let Some(topic) = self.topics.get_mut(&name.topic)
        {
            topic.ceiling = topic.ceiling.min(size / 2);
        }
    }

    pub(super) fn finish_job(&mut self, job: Job) {
        let Task::Done(products) = job.task else {
            self.desk.jobs.push_front(job);
            return self.desk.note_work(Time::ZERO);
        };
        self.with(&job.partition, |partition, desk| {
            let at = partition.find(job.batch);
            if let Some(at) = at.filter(|&at| !partition.batches[at].is_settled()) {
                desk.replace(partition, at, products);
            }
        });
        // A request may have been waiting for it.
        self.desk.note_work(Time::ZERO);
    }

    /// Ends the backoffs that are over, and fails the batches that are out of time.
    pub(super) fn handle_timeout(&mut self, trouble: impl Fn(&Partition) -> Option<String>) {
        let now = self.desk.now;
        while let Some((_, name)) =
            (self.desk.schedule.first_resting()).filter(|(at, _)| now >= *at)
        {
            self.with(&name.clone(), |_, _| {});
        }
        while let Some((_, name)) = self.first_expiry().filter(|(at, _)| now >= *at) {
            self.with(&name.clone(), |partition, _| {
                let cause = match partition.batches[0].trouble.as_deref() {
                    Some(refusal @ Error::Refused { .. }) => Some(refusal.to_string()),
                    other => trouble(partition).or(other.map(Error::to_string)),
                };
                let operation = "delivery (delivery.timeout.ms)";
                partition.fail(0, Error::Timeout { operation, cause });
            });
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        let schedule = &self.desk.schedule;
        let lingering = schedule.open_outlets(self.desk.settings.max_in_flight());
        let others = [
            self.first_expiry().map(|(at, _)| at),
            schedule.first_resting().map(|&(at, _)| at),
        ];
        (self.desk.now).next_of(lingering.map(|(_, due)| Some(due)).chain(others))
    }

    /// Fails the batches that wait to be sent to a leader that `is_hit`.
    pub(super) fn fail_unsent(&mut self, cause: &Error, is_hit: impl Fn(Option<BrokerId>) -> bool) {
        self.fail_where(cause, |leader, batch| is_hit(leader) && batch.is_waiting());
    }

    /// Fails the batches that `doomed` picks by their leader and by what they are.
    pub(super) fn fail_where(
        &mut self,
        cause: &Error,
        doomed: impl Fn(Option<BrokerId>, &Batch) -> bool,
    ) {
        let partitions = self.topics.values_mut().flat_map(|t| &mut t.partitions);
        for partition in partitions.filter(|partition| !partition.is_idle()) {
            for at in 0..partition.batches.len() {
                if doomed(partition.leader(), &partition.batches[at]) {
                    partition.fail(at, cause.clone());
                }
            }
            self.desk.review(partition);
        }
    }

    fn partition(&self, name: &TopicPartition) -> Option<&Partition> {
        (self.topics.get(&name.topic)?.partitions).get(name.partition as usize)
    }

    fn first_expiry(&self) -> Option<(Time, &TopicPartition)> {
        let (_, name) = self.desk.live.first_key_value()?;
        let opened_at = self.partition(name)?.batches.front()?.opened_at;
        Some((opened_at + self.desk.settings.delivery_timeout, name))
    }
}
