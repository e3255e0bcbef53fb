//! Which batches belong to aborted transactions.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use super::batch::{Batch, BatchHeader};
use super::fields::Fields;

/// The type in an abort marker's key.
const ABORT: i16 = 0;

/// A transaction that a Fetch response lists as aborted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AbortedTransaction {
    /// Who wrote it.
    pub producer_id: i64,
    /// Where it starts in this partition. It ends at that producer's next marker.
    pub first_offset: i64,
}

/// Follows aborted transactions through a response's batches, in order.
pub(super) struct Tracker {
    /// Those not yet reached, the earliest last.
    upcoming: Vec<AbortedTransaction>,
    /// The producers that are inside one.
    open: BTreeSet<i64>,
}

impl Tracker {
    pub(super) fn new(mut upcoming: Vec<AbortedTransaction>) -> Self {
        upcoming.sort_unstable_by_key(|transaction| Reverse(transaction.first_offset));
        Self {
            upcoming,
            open: BTreeSet::new(),
        }
    }

    /// Takes the next batch, and tells whether it holds aborted data.
    #[inline]
    pub(super) fn is_aborted(&mut self, batch: Batch<'_>) -> bool {
        let header = batch.header;
        if !header.is_transactional() {
            return false;
        }
        let reached = |next: &mut AbortedTransaction| next.first_offset < header.next_offset();
        while let Some(transaction) = self.upcoming.pop_if(reached) {
            self.open.insert(transaction.producer_id);
        }
        if !self.open.contains(&header.producer_id()) {
            return false;
        }
        // An aborted transaction ends in an abort marker, so one that cannot be read (compaction
        // may have emptied it) is taken as such. Otherwise later commits would be hidden.
        if header.is_control() && marker_type(batch).is_none_or(|kind| kind == ABORT) {
            self.open.remove(&header.producer_id());
        }
        !header.is_control()
    }
}

fn marker_type(batch: Batch<'_>) -> Option<i16> {
    if batch.header.is_compressed() {
        return None;
    }
    let key = Fields::read(&mut batch.body())?.key?;
    let (_version, rest) = key.split_first_chunk::<2>()?;
    rest.first_chunk().copied().map(i16::from_be_bytes)
}

/// The offsets of a slice's aborted batches, in order. Most slices have none, which costs nothing.
#[derive(Clone, Default)]
pub(super) struct Aborted(Option<Arc<[Range<i64>]>>);

impl Aborted {
    pub(super) fn new(ranges: Vec<Range<i64>>) -> Self {
        Self((!ranges.is_empty()).then(|| ranges.into()))
    }

    /// Whether a batch has nothing to deliver: it is a marker, empty or aborted.
    #[inline]
    pub(super) fn hides(&self, header: BatchHeader<'_>) -> bool {
        header.is_control()
            || header.count() == 0
            || (header.is_transactional() && self.contains(header.base_offset()))
    }

    fn contains(&self, offset: i64) -> bool {
        let ranges = self.0.as_deref().unwrap_or_default();
        let index = ranges.partition_point(|range| range.end <= offset);
        ranges.get(index).is_some_and(|range| range.start <= offset)
    }
}
