//! The application's side of a [`Consumer`]: what each of its calls does.

use std::collections::{BTreeMap, BTreeSet};

use super::Consumer;
use super::buffer::{Budget, Decode, Part};
use super::closing::{CloseOptions, Closing, Life};
use super::commits::{self, Committed, Entries};
use super::coordination::Coordination;
use super::event::GapCause;
use super::lookup::Question;
use super::outbox::{GuardId, News};
use super::queries::Query;
use super::start::Seek;
use super::status::{PartitionStatus, Status, Waiting};
use super::subscription::Subscription;
use crate::client::OpId;
use crate::cluster::Need;
use crate::commit::{Checkpoint, Entry};
use crate::group::Departure;
use crate::{Error, Offset, Position, Result, Time, TopicPartition};

// Polling, and what becomes of deliveries.
impl Consumer {
    pub(crate) fn budget(&self) -> Budget {
        self.assignment.reader.budget().clone()
    }

    /// What has to be done before [`Self::next_news`] can deliver.
    pub(crate) fn take_checks(&mut self) -> Vec<Decode> {
        if self.outbox.is_guarded() {
            return Vec::new();
        }
        self.assignment.reader.take_checks()
    }

    pub(crate) fn next_news(&mut self, now: Time) -> Option<Result<News>> {
        self.set_time(now);
        // After the whole process has been frozen, this thread may be the first to wake. It must
        // not deliver from a membership that has expired.
        if self.is_due() {
            self.advance();
            self.schedule.needs_driver = true;
        }
        if let Err(error) = self.life.check_open() {
            return Some(Err(error));
        }
        if self
            .group
            .as_mut()
            .is_some_and(|group| group.note_poll(self.schedule.now))
        {
            self.schedule.wake_driver();
        }
        // The checks of this very poll may have brought news that comes before any records.
        if self.route_data_events() {
            self.schedule.wake_driver();
        }
        if let Some(news) = self.outbox.pop(self.has_records()) {
            return Some(news);
        }
        if self.outbox.is_guarded() {
            return None;
        }
        let parts = self.assignment.reader.deliver();
        self.outbox.note_delivery(&parts);
        (!parts.is_empty()).then_some(Ok(News::Records(parts)))
    }

    pub(crate) fn acknowledge(&mut self, part: &Part, end: Offset, through: Option<Position>) {
        self.assignment.reader.table.acknowledge(part, end, through);
        if self
            .group
            .as_ref()
            .is_some_and(|group| group.is_handing_over())
        {
            self.wake_driver_soon();
        }
    }

    /// `forgotten` is for records that were merely dropped.
    pub(crate) fn put_back(&mut self, part: Part, forgotten: bool) {
        let returned = self.assignment.reader.table.put_back(part);
        if let Some((partition, offset)) = returned.filter(|_| forgotten) {
            self.outbox.note_dropped(partition, offset);
        }
        self.wake_driver_soon();
    }

    pub(crate) fn split(&mut self, whole: &Part) {
        self.assignment.reader.table.split(whole);
    }

    pub(crate) fn drop_assigned_guard(&mut self) {
        self.outbox.drop_assigned_guard();
    }

    pub(crate) fn drop_revoking_guard(&mut self, guard: GuardId) {
        self.with_group(|group, _| group.drop_guard(guard));
        self.schedule.wake_driver();
    }
}

// Choosing what to read.
impl Consumer {
    pub(crate) fn subscribe(&mut self, mut subscription: Subscription) -> Result<()> {
        self.life.check_open()?;
        if !subscription.is_grouped() {
            self.give_up_everything(Departure::Permanent);
            return Ok(());
        }
        self.check_group("subscribing")?;
        match subscription {
            _ if matches!(self.topics.subscription, Subscription::Manual) => {
                return Err(mixed("subscribe", "assign"));
            }
            Subscription::BrokerPattern(_)
                if self.group.as_ref().is_some_and(Coordination::is_classic) =>
            {
                return Err(Error::Misuse(
                    "a broker-side pattern needs group.protocol=consumer".into(),
                ));
            }
            Subscription::Pattern(_, ref mut listing) => {
                *listing = Some(self.cluster.metadata.refresh_now())
            }
            _ => {}
        }
        self.topics.subscription = subscription;
        self.assignment.topics_changed = true;
        self.update_membership();
        self.schedule.wake_driver();
        Ok(())
    }

    pub(crate) fn assign(&mut self, mut partitions: BTreeSet<TopicPartition>) -> Result<()> {
        self.life.check_open()?;
        if self.topics.subscription.is_grouped() {
            return Err(mixed("assign", "subscribe"));
        }
        partitions.iter().try_for_each(check_partition)?;
        self.topics.subscription = if partitions.is_empty() {
            Subscription::Nothing
        } else {
            Subscription::Manual
        };
        let current = self.assignment();
        self.give_up(&current.difference(&partitions).cloned().collect());
        partitions.retain(|partition| !current.contains(partition));
        self.assignment
            .add(self.schedule.now, &partitions, &mut self.cluster);
        self.schedule.wake_driver();
        Ok(())
    }

    pub(crate) fn assignment(&self) -> BTreeSet<TopicPartition> {
        self.assignment.reader.table.partitions().cloned().collect()
    }

    pub(crate) fn seek(&mut self, partition: &TopicPartition, to: Seek) -> Result<()> {
        self.check_assigned(partition)?;
        if let Seek::To(position) = to {
            check_position(partition, position)?;
        }
        self.outbox.retract([partition]);
        self.assignment
            .seek(self.schedule.now, partition, to, &self.cluster);
        self.wake_driver_soon();
        Ok(())
    }

    pub(crate) fn skip_corrupt(&mut self, partition: &TopicPartition) -> Result<Position> {
        self.check_assigned(partition)?;
        let reader = &mut self.assignment.reader;
        let Some((from, to)) = reader
            .table
            .corruption(partition)
            .map(|bad| (bad.start(), bad.resume()))
        else {
            return Err(Error::Misuse(format!(
                "{partition} has not stopped at a corrupt batch"
            )));
        };
        // The damage may have reached the batch's epoch, which no CRC covers.
        let newest = self
            .cluster
            .metadata
            .leader(partition)
            .and_then(|leader| leader.epoch);
        let to = to.with_leader_epoch(to.leader_epoch().filter(|&epoch| Some(epoch) <= newest));
        reader.jump(partition, from, to, GapCause::Skipped);
        self.outbox
            .retract_errors(|error| error.partition() == Some(partition));
        self.schedule.wake_driver();
        Ok(to)
    }

    pub(crate) fn set_paused(&mut self, partitions: &[TopicPartition], paused: bool) -> Result<()> {
        partitions
            .iter()
            .try_for_each(|partition| self.check_assigned(partition))?;
        for partition in partitions {
            self.assignment.reader.table.set_paused(partition, paused);
        }
        Ok(())
    }

    pub(crate) fn paused(&self) -> BTreeSet<TopicPartition> {
        self.assignment.reader.table.paused().into_iter().collect()
    }

    pub(crate) fn close(&mut self, op: OpId, options: CloseOptions) -> Result<()> {
        self.life.check_open()?;
        self.with_group(|group, _| group.commit_failure = None);
        self.fail_queries(&Error::Closed, |_, _| true);
        self.give_up_everything(options.departure);
        self.assignment.reader.fetcher.close();
        self.life = Life::Closing(Closing::new(op, options));
        Ok(())
    }

    fn give_up_everything(&mut self, departure: Departure) {
        self.topics.subscription = Subscription::Nothing;
        self.with_group(|group, stage| group.leave(stage, departure));
        self.give_up(&self.assignment());
        self.outbox
            .retract_errors(|error| matches!(error, Error::UnknownTopic { .. }));
        self.schedule.wake_driver();
    }

    fn give_up(&mut self, partitions: &BTreeSet<TopicPartition>) {
        if self
            .with_group(|group, stage| group.give_up(stage, partitions))
            .is_none()
        {
            self.assignment.remove(partitions, &mut self.outbox);
        }
    }
}

// Commits and questions.
impl Consumer {
    /// Commits the finished prefix of each partition that `parts` came from.
    pub(crate) fn commit_parts(&mut self, op: OpId, parts: &[Part]) -> Result<()> {
        if parts.is_empty() {
            self.outbox.finish(op, Ok(Committed::new()));
            return Ok(());
        }
        self.check_group("committing")?;
        let table = &mut self.assignment.reader.table;
        let (kept, lost): (Vec<_>, Vec<_>) = parts.iter().partition(|part| table.still_owns(part));
        let mut entries = commits::acknowledged(table, kept.iter().map(|p| &p.partition), false);
        let lost = lost.iter().map(|part| &part.partition);
        entries
            .extend(lost.map(|partition| (partition.clone(), Err(Error::rebalanced(partition)))));
        self.submit(op, entries);
        Ok(())
    }

    /// Commits the finished prefix of `partitions`, or of all that are assigned.
    pub(crate) fn commit_acknowledged(
        &mut self,
        op: OpId,
        only: Option<BTreeSet<TopicPartition>>,
    ) -> Result<()> {
        self.check_group("committing")?;
        let if_needed = only.is_none();
        let partitions = only.unwrap_or_else(|| self.assignment());
        let mut entries =
            commits::acknowledged(&mut self.assignment.reader.table, &partitions, if_needed);
        let foreign = partitions
            .into_iter()
            .filter(|p| !self.assignment.reader.table.contains(p));
        entries.extend(foreign.map(|partition| {
            let error = self.not_ours(&partition);
            (partition, Err(error))
        }));
        self.submit(op, entries);
        Ok(())
    }

    pub(crate) fn commit_offsets(
        &mut self,
        op: OpId,
        offsets: BTreeMap<TopicPartition, Checkpoint>,
    ) -> Result<()> {
        self.check_group("committing")?;
        for (partition, checkpoint) in &offsets {
            check_partition(partition)?;
            check_position(partition, checkpoint.position)?;
        }
        let entries = offsets.into_iter().map(|(partition, checkpoint)| {
            // Outside a group's assignment, any partition may be committed, as a tool would.
            if self.topics.subscription.is_grouped()
                && !self.assignment.reader.table.contains(&partition)
            {
                let error = self.not_ours(&partition);
                return (partition, Err(error));
            }
            self.assignment
                .reader
                .table
                .override_commit(&partition, checkpoint.position);
            let topic_id = self.cluster.metadata.topic_id(&partition.topic);
            (
                partition,
                Ok(Entry {
                    checkpoint,
                    topic_id,
                }),
            )
        });
        let entries = entries.collect();
        self.submit(op, entries);
        Ok(())
    }

    pub(crate) fn query(&mut self, op: OpId, mut query: Query) -> Result<()> {
        self.life.check_open()?;
        match &mut query {
            Query::Offsets { open, .. } => {
                for (partition, question) in &*open {
                    check_partition(partition)?;
                    if *question == Question::Committed {
                        self.check_group("looking up committed offsets")?;
                    }
                }
            }
            Query::Position(partition) => self.check_assigned(partition)?,
            Query::Partitions(topic, listing) => {
                topic.check_name()?;
                *listing = self.cluster.metadata.refresh_now();
            }
        }
        let is_followed = |need: &Need| self.cluster.metadata.follows(&need.topic);
        self.assignment.topics_changed |= !query.needs().iter().all(is_followed);
        self.queries.start(op, query, &mut self.assignment.lookups);
        self.schedule.wake_driver();
        Ok(())
    }

    pub(crate) fn partition_status(&self, partition: &TopicPartition) -> Option<PartitionStatus> {
        self.assignment.reader.table.status(partition)
    }

    pub(crate) fn status(&self) -> Status {
        let reader = &self.assignment.reader;
        let mut partitions = reader.table.statuses();
        if reader.is_short_of_memory() {
            let stuck = partitions
                .values_mut()
                .filter(|p| matches!(p.waiting, Waiting::Fetch | Waiting::Decoding));
            stuck.for_each(|partition| partition.waiting = Waiting::Memory);
        }
        Status {
            now: self.schedule.now,
            group: self.group.as_ref().map(|group| group.status(&self.cluster)),
            partitions,
            memory_bytes: reader.budget().used(),
            traffic: self.cluster.traffic(),
            counters: self.outbox.counters,
        }
    }

    fn submit(&mut self, op: OpId, entries: Entries) {
        self.with_group(|group, _| group.commits.submit(op, entries));
        self.schedule.wake_driver();
    }

    fn not_ours(&self, partition: &TopicPartition) -> Error {
        if self.topics.subscription.is_grouped() {
            Error::rebalanced(partition)
        } else {
            Error::not_assigned(partition)
        }
    }

    fn check_group(&self, action: &str) -> Result<()> {
        self.life.check_open()?;
        let group = self.group.as_ref().map(drop);
        group.ok_or_else(|| Error::Misuse(format!("{action} needs a group.id")))
    }

    fn check_assigned(&self, partition: &TopicPartition) -> Result<()> {
        self.life.check_open()?;
        let assigned = self
            .assignment
            .reader
            .table
            .contains(partition)
            .then_some(());
        assigned.ok_or_else(|| Error::not_assigned(partition))
    }
}

fn mixed(call: &str, earlier: &str) -> Error {
    Error::Misuse(format!(
        "{call} cannot follow {earlier}; call unsubscribe first"
    ))
}

fn check_partition(partition: &TopicPartition) -> Result<()> {
    if partition.partition < 0 {
        let number = partition.partition;
        return Err(Error::Misuse(format!(
            "{number} is not a partition: they are numbered from 0"
        )));
    }
    partition.topic.check_name()
}

fn check_position(partition: &TopicPartition, position: Position) -> Result<()> {
    if position.offset().get() < 0 {
        return Err(Error::Misuse(format!(
            "{position} is not an offset of {partition}: it is negative"
        )));
    }
    Ok(())
}
