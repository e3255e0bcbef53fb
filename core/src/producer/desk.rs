//! Filling and sealing batches, and the books that all partitions share: memory, age and turns.

use std::collections::{BTreeMap, VecDeque};

use super::batch::{Batch, RecordId, State};
use super::jobs::{Job, Product, Task};
use super::partition::{Partition, Rules};
use super::schedule::{Schedule, Turn};
use crate::config::ProduceSettings;
use crate::record::{BATCH_HEADER_LEN, BatchOptions, BatchWriter, Compression};
use crate::{Error, ProducerRecord, Time, TopicPartition};

pub(super) struct Desk {
    pub(super) settings: ProduceSettings,
    pub(super) rules: Rules,
    pub(super) now: Time,
    pub(super) last_serial: u64,
    pub(super) used: usize,
    /// Every batch's partition, oldest first.
    pub(super) live: BTreeMap<RecordId, TopicPartition>,
    pub(super) schedule: Schedule,
    pub(super) jobs: VecDeque<Job>,
    pub(super) settled: VecDeque<(TopicPartition, Batch)>,
    pub(super) lacks_leader: bool,
    /// The earliest that the driver has been given something to do, since it last looked.
    pub(super) work_at: Option<Time>,
}

impl Desk {
    /// The memory that a record may need besides its own size.
    pub(super) const RECORD_RESERVE: usize = BATCH_HEADER_LEN + Batch::OVERHEAD;

    pub(super) fn new(settings: ProduceSettings) -> Self {
        Self {
            rules: Rules {
                window: settings.window(),
                retries: settings.retries(),
            },
            settings,
            now: Time::ZERO,
            last_serial: 0,
            used: 0,
            live: BTreeMap::new(),
            schedule: Schedule::default(),
            jobs: VecDeque::new(),
            settled: VecDeque::new(),
            lacks_leader: false,
            work_at: None,
        }
    }

    /// Writes a record of at most `size` bytes to a batch of at most `ceiling`, taking at most
    /// `room` of memory. Gives its id and its real size.
    #[inline]
    pub(super) fn write(
        &mut self,
        partition: &mut Partition,
        record: &ProducerRecord<'_>,
        (timestamp, size): (i64, usize),
        (ceiling, room): (usize, usize),
    ) -> (RecordId, usize) {
        let is_new = !partition.batches.back().is_some_and(|batch| {
            matches!(batch.state, State::Open { .. }) && batch.plain_size + size <= ceiling
        });
        if is_new {
            self.open(partition);
        }
        let Some(batch) = partition.batches.back_mut() else {
            unreachable!("a batch has been opened");
        };
        let State::Open { writer, is_ripe } = &mut batch.state else {
            unreachable!("the last batch is open");
        };

        let (before, needed) = (writer.size(), writer.size() + size);
        if needed > writer.capacity() {
            let likely = (2 * needed).max(partition.usual_size + size);
            let affordable = writer.capacity() + room - Self::RECORD_RESERVE;
            writer.grow_to(likely.min(ceiling).min(affordable).max(needed));
            self.used -= batch.charge;
            batch.charge = Batch::OVERHEAD + writer.capacity();
            self.used += batch.charge;
        }
        let (key, value) = (record.key.as_deref(), record.value.as_deref());
        (writer.append_parts(timestamp, key, value, record.iter_headers()))
            .expect("max.request.size is below the format's limit");

        let (id, after) = (batch.id.plus(batch.count), writer.size());
        (batch.count, batch.plain_size) = (batch.count + 1, after);
        // Another record like this one would not fit.
        let ripens = !*is_ripe && after + size > self.settings.ripe_size().min(ceiling);
        *is_ripe |= ripens;
        if is_new || ripens {
            self.review(partition);
        }
        (id, after - before)
    }

    /// Ends the wait of a partition's open batch.
    pub(super) fn ripen(&mut self, partition: &mut Partition) {
        if let Some(State::Open { is_ripe, .. }) =
            partition.batches.back_mut().map(|b| &mut b.state)
        {
            *is_ripe = true;
            self.review(partition);
        }
    }

    /// Closes a batch if it is open. One that has to be compressed goes away for that.
    pub(super) fn seal(&mut self, partition: &mut Partition, at: usize) {
        let batch = &mut partition.batches[at];
        match batch.take_state() {
            State::Open { writer, .. } => {
                partition.usual_size = writer.size();
                if self.settings.compression == Compression::None {
                    batch.state = State::Ready(writer.finish());
                } else {
                    self.queue_job(&partition.name, batch.id, Task::Seal(writer));
                }
            }
            sealed => batch.state = sealed,
        }
    }

    pub(super) fn queue_job(&mut self, partition: &TopicPartition, batch: RecordId, task: Task) {
        self.jobs.push_back(Job {
            partition: partition.clone(),
            batch,
            task,
        });
        self.note_work(Time::ZERO);
    }

    /// Puts what a job has made in the place of the batch that it was made from.
    pub(super) fn replace(&mut self, partition: &mut Partition, at: usize, products: Vec<Product>) {
        let Some(old) = partition.batches.remove(at) else {
            return;
        };
        self.used -= old.charge;
        let (mut id, mut stamp) = (old.id, old.stamp);
        for (at, product) in (at..).zip(products) {
            let size = product.bytes.as_ref().map_or(0, |bytes| bytes.len());
            let state = match product.bytes {
                Ok(bytes) => State::Ready(bytes),
                Err(cause) => {
                    State::Settled(Err(Error::of_send(&partition.name, false, cause).into()))
                }
            };
            let mut batch = Batch::new(id, product.count, old.opened_at, state);
            (batch.plain_size, batch.charge) = (product.plain_size, batch.charge + size);
            // A batch that may have been written leaves its pieces its place in the sequence.
            if let Some(stamp) = &mut stamp {
                batch.take_stamp(stamp);
                (batch.in_doubt, batch.inherits_doubt) = (true, true);
            }
            self.used += batch.charge;
            self.live.insert(id, partition.name.clone());
            partition.batches.insert(at, batch);
            id = id.plus(product.count);
        }
    }

    /// Call after any change to a partition. It passes on outcomes, and gives it its next turn.
    pub(super) fn review(&mut self, partition: &mut Partition) {
        while let Some(batch) = partition.pop_settled() {
            self.used -= batch.charge;
            self.live.remove(&batch.id);
            self.settled.push_back((partition.name.clone(), batch));
        }
        let turn = self.turn(partition);
        if let Some(Turn::Listed { broker, due, .. }) = turn {
            let outlet = self.schedule.outlet(broker);
            if outlet.in_flight == 0 && outlet.due_at().is_none() {
                // The connection and the producer id can be got while the batch lingers.
                self.note_work(Time::ZERO);
            } else if outlet.in_flight < self.settings.max_in_flight() {
                self.note_work(due);
            }
        }
        self.schedule.set(&partition.name, turn);
    }

    pub(super) fn note_work(&mut self, at: Time) {
        self.work_at = Some(self.work_at.map_or(at, |earlier| earlier.min(at)));
    }

    fn turn(&mut self, partition: &Partition) -> Option<Turn> {
        let batch = &partition.batches[partition.next(self.now, self.rules)?];
        let Some(broker) = partition.leader() else {
            self.lacks_leader = true;
            self.note_work(Time::ZERO);
            return None;
        };
        if self.now < partition.retry_at() {
            self.note_work(partition.retry_at());
            return Some(Turn::Resting(partition.retry_at()));
        }
        let due = match batch.state {
            State::Open { is_ripe: false, .. } => batch.opened_at + self.settings.linger,
            _ => Time::ZERO,
        };
        let batch = batch.id;
        Some(Turn::Listed { broker, batch, due })
    }

    #[cold]
    fn open(&mut self, partition: &mut Partition) {
        if let Some(last) = partition.batches.len().checked_sub(1) {
            self.seal(partition, last);
        }
        self.last_serial += 1;
        let id = RecordId {
            serial: self.last_serial,
            index: 0,
        };
        let writer = BatchWriter::new(BatchOptions {
            compression: self.settings.compression,
            ..BatchOptions::default()
        });
        let is_ripe = false;
        let batch = Batch::new(id, 0, self.now, State::Open { writer, is_ripe });
        self.used += batch.charge;
        self.live.insert(id, partition.name.clone());
        partition.batches.push_back(batch);
        self.note_work(self.now + self.settings.delivery_timeout);
    }
}
