//! A delivery, and the ways to say what became of it.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::FusedIterator;

use super::consumer::ConsumerHandle;
use super::owned::OwnedRecord;
use super::pending::Pending;
use crate::consumer::{Consumer, Part};
use crate::record::{ChunkIter, Record};
use crate::{Committed, Position, TopicPartition};

/// Records from one poll, in log order within each partition.
///
/// Finish with [`ack`](Self::ack), [`commit`](Self::commit), [`retry`](Self::retry) or
/// [`process`](Self::process), from any thread and in any order. Only what has been acknowledged is
/// ever committed. If this is dropped instead, what is unacknowledged comes again, and the next
/// poll returns [`Error::Unacknowledged`](crate::Error::Unacknowledged) first. A consumer with no
/// `group.id` needs no acknowledgements.
#[must_use = "records that are dropped unacknowledged come again"]
pub struct Records {
    parts: Vec<Part>,
    handle: ConsumerHandle,
}

impl Records {
    pub(super) fn new(parts: Vec<Part>, handle: ConsumerHandle) -> Self {
        Self { parts, handle }
    }

    /// How many records there are.
    pub fn len(&self) -> usize {
        self.parts.iter().map(|part| part.chunk().len()).sum()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// The records, which borrow from this delivery.
    #[inline]
    pub fn iter(&self) -> RecordsIter<'_> {
        RecordsIter {
            current: None,
            parts: self.parts.iter(),
        }
    }

    /// Marks every record as finished.
    pub fn ack(mut self) {
        self.finish();
    }

    /// Marks every record as finished, and commits the finished prefix of each of their partitions.
    ///
    /// If a rebalance has taken one of them away, the error [says so](crate::Error::is_rebalanced).
    ///
    /// # Cancel safety
    ///
    /// The records are finished and the commit has started once this returns. Dropping the
    /// [`Pending`] undoes neither, and a failure then surfaces from `poll`.
    pub fn commit(mut self) -> Pending<Committed> {
        let parts = std::mem::take(&mut self.parts);
        Pending::start(self.handle.shared(), |consumer, op| {
            acknowledge(consumer, &parts, None);
            let started = consumer.commit_parts(op, &parts);
            drop(parts);
            started
        })
    }

    /// Puts back what is unacknowledged. It comes again after a backoff, before anything newer of
    /// its partition.
    pub fn retry(mut self) {
        self.put_back(false);
    }

    /// Calls `handler` on each record, and acknowledges up to its first error.
    ///
    /// # Errors
    ///
    /// The handler's. That record and all after it have been put back, as by [`Self::retry`].
    pub fn process<E>(self, mut handler: impl FnMut(Record<'_>) -> Result<(), E>) -> Result<(), E> {
        let mut progress = Progress {
            records: &self,
            last: None,
        };
        let outcome = self.iter().try_for_each(|record| {
            handler(record)?;
            progress.last = Some(record);
            Ok(())
        });
        if outcome.is_ok() {
            progress.last = None;
            drop(progress);
            self.ack();
        } else {
            drop(progress);
            self.retry();
        }
        outcome
    }

    /// Marks `record` and all that come before it in this delivery as finished.
    ///
    /// # Panics
    ///
    /// If `record` is not from this delivery.
    pub fn ack_through(&self, record: &Record<'_>) {
        let (parts, through) = self.prefix(record);
        self.handle
            .with(|consumer| acknowledge(consumer, parts, through));
    }

    /// As [`Self::ack_through`], and commits the partitions of those records.
    ///
    /// # Panics
    ///
    /// If `record` is not from this delivery.
    pub fn commit_through(&self, record: &Record<'_>) -> Pending<Committed> {
        let (parts, through) = self.prefix(record);
        Pending::start(self.handle.shared(), |consumer, op| {
            acknowledge(consumer, parts, through);
            consumer.commit_parts(op, parts)
        })
    }

    /// One delivery for each partition, to be finished separately. Nothing is copied.
    pub fn into_partitions(mut self) -> BTreeMap<TopicPartition, Self> {
        let mut split = BTreeMap::new();
        for part in std::mem::take(&mut self.parts) {
            let empty = || Self::new(Vec::new(), self.handle.clone());
            split
                .entry(part.partition.clone())
                .or_insert_with(empty)
                .parts
                .push(part);
        }
        split
    }

    /// Copies each record out, to be finished separately.
    pub fn into_owned(mut self) -> Vec<OwnedRecord> {
        let mut owned = Vec::with_capacity(self.len());
        for whole in std::mem::take(&mut self.parts) {
            OwnedRecord::split(whole, &self.handle, &mut owned);
        }
        owned
    }

    /// The parts up to the one with `record`, and how far into that one, unless to its end.
    fn prefix(&self, record: &Record<'_>) -> (&[Part], Option<Position>) {
        let holds = |part: &Part| part.holds(record.topic_partition(), record.offset());
        let index = self.parts.iter().position(holds);
        let index = index.expect("the record is not from this delivery");
        let is_last = self.parts[index].last_offset() == Some(record.offset());
        (
            &self.parts[..=index],
            (!is_last).then(|| record.next_position()),
        )
    }

    /// Parts are dropped under the lock, so that the room which they free is noticed at once.
    fn finish(&mut self) {
        let parts = std::mem::take(&mut self.parts);
        if !parts.is_empty() {
            self.handle
                .with(move |consumer| acknowledge(consumer, &parts, None));
        }
    }

    fn put_back(&mut self, forgotten: bool) {
        // A record that keeps failing must not pin its whole frame.
        let copy = |part: Part| part.with(self.handle.budget().count_copy(part.chunk().detach()));
        let copies: Vec<_> = std::mem::take(&mut self.parts)
            .into_iter()
            .map(copy)
            .collect();
        if !copies.is_empty() {
            self.handle.with(|consumer| {
                copies
                    .into_iter()
                    .for_each(|part| consumer.put_back(part, forgotten))
            });
        }
    }
}

/// Finishes `parts`, the last of them only up to `through` if that is given.
fn acknowledge(consumer: &mut Consumer, parts: &[Part], through: Option<Position>) {
    if let Some((last, earlier)) = parts.split_last() {
        earlier
            .iter()
            .for_each(|part| consumer.acknowledge(part, part.end(), None));
        consumer.acknowledge(last, last.end(), through);
    }
}

/// Acknowledges what a handler has got through, even if it panics.
struct Progress<'a> {
    records: &'a Records,
    last: Option<Record<'a>>,
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        if let Some(last) = &self.last {
            self.records.ack_through(last);
        }
    }
}

impl Drop for Records {
    fn drop(&mut self) {
        if self.parts.is_empty() {
            return;
        }
        if self.handle.has_group() {
            self.put_back(true);
        } else {
            self.finish();
        }
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range = |part: &Part| part.chunk().from().offset()..part.end();
        f.debug_map()
            .entries(self.parts.iter().map(|part| (&part.partition, range(part))))
            .finish()
    }
}

impl<'a> IntoIterator for &'a Records {
    type Item = Record<'a>;
    type IntoIter = RecordsIter<'a>;

    #[inline]
    fn into_iter(self) -> RecordsIter<'a> {
        self.iter()
    }
}

/// The records of a delivery.
#[derive(Clone)]
pub struct RecordsIter<'a> {
    current: Option<ChunkIter<'a>>,
    parts: std::slice::Iter<'a, Part>,
}

impl<'a> Iterator for RecordsIter<'a> {
    type Item = Record<'a>;

    // Out of line, every field of every record goes through memory, which doubles a small one's cost.
    #[inline(always)]
    fn next(&mut self) -> Option<Record<'a>> {
        loop {
            if let Some(current) = &mut self.current
                && let Some(record) = current.next()
            {
                return Some(record);
            }
            self.current = Some(self.parts.next()?.iter());
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let later: usize = self.parts.clone().map(|part| part.chunk().len()).sum();
        let len = later + self.current.as_ref().map_or(0, ExactSizeIterator::len);
        (len, Some(len))
    }
}

impl ExactSizeIterator for RecordsIter<'_> {}

impl FusedIterator for RecordsIter<'_> {}

impl fmt::Debug for RecordsIter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordsIter")
            .field("len", &self.len())
            .finish()
    }
}
