//! One partition's batches, transactions and leader epochs.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Bytes, BytesMut};

use super::batch::{Batch, Kind, LogRecord};
use super::producers::Producers;

/// How a transaction ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Its records become visible.
    Commit,
    /// Its records stay hidden from `read_committed` consumers.
    Abort,
}

pub(super) struct Transaction {
    pub(super) producer_id: i64,
    pub(super) first_offset: i64,
    /// The marker's offset and kind.
    end: Option<(i64, Outcome)>,
}

#[derive(Default)]
pub(super) struct Log {
    batches: Vec<Batch>,
    start: i64,
    end: i64,
    transactions: Vec<Transaction>,
    /// Each leader epoch with its first offset. Both rise.
    epochs: Vec<(i32, i64)>,
    /// Each truncation: the leader epoch that followed it, and the end that it left.
    pub(super) cuts: Vec<(i32, i64)>,
    pub(super) producers: Producers,
}

impl Log {
    pub(super) fn start(&self) -> i64 {
        self.start
    }

    pub(super) fn end(&self) -> i64 {
        self.end
    }

    pub(super) fn last_stable(&self) -> i64 {
        let first_open = self.open_transactions().map(|open| open.first_offset).min();
        first_open.unwrap_or(self.end).max(self.start)
    }

    /// Where a consumer's reading stops.
    pub(super) fn visible_end(&self, read_committed: bool) -> i64 {
        if read_committed {
            self.last_stable()
        } else {
            self.end
        }
    }

    pub(super) fn open_transactions(&self) -> impl Iterator<Item = &Transaction> {
        self.transactions.iter().filter(|open| open.end.is_none())
    }

    pub(super) fn batches(&self) -> &[Batch] {
        &self.batches
    }

    /// Appends a batch that starts at the log's end.
    pub(super) fn append(&mut self, batch: Batch) {
        let producer_id = batch.producer.id;
        let mut transactions = self.transactions.iter_mut();
        let open = transactions.find(|it| it.end.is_none() && it.producer_id == producer_id);
        match (batch.kind, open) {
            (Kind::Transactional, None) => self.transactions.push(Transaction {
                producer_id,
                first_offset: batch.base_offset,
                end: None,
            }),
            (Kind::Marker(outcome), Some(open)) => open.end = Some((batch.base_offset, outcome)),
            _ => {}
        }
        self.end = batch.next_offset;
        self.producers.note(&batch);
        self.batches.push(batch);
    }

    /// The bytes from the batch that holds `offset`, cut at `max_bytes` even inside a batch.
    ///
    /// A first batch that does not fit comes whole if `at_least_one`, and otherwise not at all.
    pub(super) fn read(
        &self,
        offset: i64,
        end: i64,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Bytes {
        let batches = self.range(offset, end);
        let Some(first) = batches.first() else {
            return Bytes::new();
        };
        if first.bytes.len() > max_bytes {
            return first
                .bytes
                .slice(..if at_least_one { first.bytes.len() } else { 0 });
        }
        let mut bytes = BytesMut::new();
        for batch in batches {
            let room = max_bytes - bytes.len();
            bytes.extend_from_slice(&batch.bytes[..batch.bytes.len().min(room)]);
            if bytes.len() == max_bytes {
                break;
            }
        }
        bytes.freeze()
    }

    /// The aborted transactions that touch a range, in the order of their markers.
    pub(super) fn aborted(&self, from: i64, to: i64) -> Vec<&Transaction> {
        let mut aborted: Vec<_> = (self.transactions.iter())
            .filter(|it| it.first_offset < to)
            .filter(|it| matches!(it.end, Some((marker, Outcome::Abort)) if marker >= from))
            .collect();
        aborted.sort_by_key(|it| it.end.map(|(marker, _)| marker));
        aborted
    }

    /// The records that a consumer at `from` should be given.
    pub(super) fn visible(
        &self,
        from: i64,
        read_committed: bool,
    ) -> impl Iterator<Item = &LogRecord> {
        let from = from.max(self.start);
        self.range(from, self.visible_end(read_committed))
            .iter()
            .filter(move |batch| !(read_committed && self.is_aborted(batch)))
            .flat_map(|batch| &batch.records)
            .filter(move |record| record.offset >= from)
    }

    pub(super) fn begin_epoch(&mut self, epoch: i32) {
        // Like Kafka, forget an epoch in which nothing was written.
        self.epochs.retain(|&(_, start)| start < self.end);
        self.epochs.push((epoch, self.end));
    }

    pub(super) fn first_epoch(&self) -> i32 {
        self.epochs.first().map_or(-1, |&(epoch, _)| epoch)
    }

    /// The newest epoch that is not above `epoch`, and the offset at which it ended.
    pub(super) fn end_of_epoch(&self, epoch: i32) -> Option<(i32, i64)> {
        let next = self.epochs.partition_point(|&(known, _)| known <= epoch);
        let floor = next.checked_sub(1).map(|index| self.epochs[index].0);
        match self.epochs.get(next) {
            _ if epoch < 0 => None,
            Some(&(_, start)) => Some((floor.unwrap_or(epoch), start)),
            None => (floor == Some(epoch)).then_some((epoch, self.end)),
        }
    }

    /// Moves the start forward, perhaps into the middle of a batch.
    pub(super) fn expire(&mut self, before: i64) {
        self.start = before.clamp(self.start, self.end);
        self.batches.retain(|batch| batch.next_offset > self.start);
        let started = self.epochs.partition_point(|&(_, at)| at <= self.start);
        self.epochs.drain(..started.saturating_sub(1));
        if let Some((_, at)) = self.epochs.first_mut() {
            *at = self.start.max(*at);
        }
    }

    /// Removes everything from `offset` on, and more so as not to split a batch or to part a
    /// transaction from its marker.
    pub(super) fn truncate(&mut self, offset: i64) {
        let mut end = offset.clamp(self.start, self.end);
        loop {
            self.batches.retain(|batch| batch.next_offset <= end);
            let kept = self
                .batches
                .last()
                .map_or(self.start, |last| last.next_offset);
            let split = (self.transactions.iter())
                .filter(|it| it.end.is_some_and(|(marker, _)| marker >= kept))
                .map(|it| it.first_offset.max(self.start));
            end = split.fold(kept, i64::min);
            if end == kept {
                break;
            }
        }
        self.end = end;
        self.transactions
            .retain(|it| it.end.map_or(it.first_offset, |(marker, _)| marker) < end);
        self.producers = Producers::default();
        self.batches.iter().for_each(|it| self.producers.note(it));
    }

    /// Removes aborted records and those whose key has a newer value.
    ///
    /// Like Kafka's cleaner, it leaves the newest batch and open transactions alone. A batch that
    /// loses all its records stays as a header if it is the last cleaned or its producer's last.
    /// A marker goes the same way, one pass after its transaction's records.
    pub(super) fn compact(&mut self) {
        let cleanable = self.range(self.start, self.last_stable()).len();
        let cleanable = cleanable.min(self.batches.len().saturating_sub(1));
        self.erase_markers(cleanable);
        let mut batches = std::mem::take(&mut self.batches);
        let mut newer_keys = BTreeSet::new();
        let mut last_of_producer = BTreeMap::new();
        for batch in &batches {
            last_of_producer.insert(batch.producer.id, batch.base_offset);
        }
        for batch in batches[..cleanable].iter_mut().rev() {
            let aborted = self.is_aborted(batch);
            batch.retain_from_newest(|record| {
                !aborted && (record.key.clone()).is_none_or(|key| newer_keys.insert(key))
            });
        }
        let stays = |index: usize, batch: &Batch| {
            index + 1 >= cleanable
                || !batch.records.is_empty()
                || matches!(batch.kind, Kind::Marker(_))
                || batch.producer.id >= 0
                    && last_of_producer[&batch.producer.id] == batch.base_offset
        };
        self.batches = (batches.into_iter().enumerate())
            .filter_map(|(index, batch)| stays(index, &batch).then_some(batch))
            .collect();
    }

    pub(super) fn batch_mut(&mut self, offset: i64) -> Option<&mut Batch> {
        let mut batches = self.batches.iter_mut();
        batches.find(|batch| (batch.base_offset..batch.next_offset).contains(&offset))
    }

    /// Erases the markers among the first `cleanable` batches that have nothing left to end.
    fn erase_markers(&mut self, cleanable: usize) {
        let mut writing = BTreeSet::new();
        for batch in &mut self.batches[..cleanable] {
            match batch.kind {
                Kind::Transactional => _ = writing.insert(batch.producer.id),
                Kind::Marker(_) if !writing.remove(&batch.producer.id) && !batch.corrupt => {
                    batch.erase_marker();
                    self.transactions
                        .retain(|it| it.end.is_none_or(|(at, _)| at != batch.base_offset));
                }
                _ => {}
            }
        }
    }

    fn range(&self, from: i64, to: i64) -> &[Batch] {
        if from >= to {
            return &[];
        }
        let first = self.batches.partition_point(|it| it.next_offset <= from);
        let rest = &self.batches[first..];
        &rest[..rest.partition_point(|it| it.base_offset < to)]
    }

    fn is_aborted(&self, batch: &Batch) -> bool {
        batch.kind == Kind::Transactional && self.transactions.iter().any(|it| {
            it.producer_id == batch.producer.id
                && it.first_offset <= batch.base_offset
                && matches!(it.end, Some((marker, Outcome::Abort)) if marker > batch.base_offset)
        })
    }
}
