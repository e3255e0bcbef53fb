//! One record on its own.

use std::fmt;
use std::sync::Arc;

use super::consumer::ConsumerHandle;
use super::pending::Pending;
use super::records::Records;
use crate::Committed;
use crate::consumer::Part;
use crate::record::{Bookmark, Record};

/// Neighbours share a copy of up to this size, which is all that one small record can pin.
const BLOCK_SIZE: usize = 4 << 10;

/// A copy of one record, which can go to any thread and is finished by itself.
///
/// It is a delivery of one, and follows the rules of [`Records`]. A partition's commit stops at its
/// first record that is unfinished, however many after it are done.
#[must_use = "a record that is dropped unacknowledged comes again"]
pub struct OwnedRecord {
    /// `None` once it has been finished.
    block: Option<Arc<Block>>,
    bookmark: Bookmark,
}

struct Block {
    /// `None` only while it is being dropped.
    part: Option<Part>,
    handle: ConsumerHandle,
}

impl OwnedRecord {
    /// Adds a copy of each of `whole`'s records to `owned`, to be finished in its place.
    pub(super) fn split(whole: Part, handle: &ConsumerHandle, owned: &mut Vec<Self>) {
        whole.chunk().copy_in_blocks(BLOCK_SIZE, |copy| {
            let part = Some(whole.with(handle.budget().count_copy(copy)));
            let handle = handle.clone();
            let block = Arc::new(Block { part, handle });
            for spot in block.part().chunk().spots() {
                let (block, bookmark) = (Some(block.clone()), spot.bookmark());
                owned.push(Self { block, bookmark });
            }
        });
        handle.with(|consumer| {
            consumer.split(&whole);
            drop(whole);
        });
    }

    /// Its offset, key, value and the rest.
    #[inline]
    pub fn record(&self) -> Record<'_> {
        let part = self.block.as_ref().expect("it is unfinished").part();
        part.chunk().record_at(&self.bookmark, &part.partition)
    }

    /// Marks it as finished.
    pub fn ack(mut self) {
        if let Some(block) = self.block.take() {
            let end = self.bookmark.end;
            (block.handle).with(|consumer| consumer.acknowledge(block.part(), end, None));
        }
    }

    /// Marks it as finished, and commits the finished prefix of its partition.
    ///
    /// It fails, and is safe to cancel, as [`Records::commit`].
    pub fn commit(mut self) -> Pending<Committed> {
        self.take_delivery().expect("it is unfinished").commit()
    }

    /// Puts it back, to come again after a backoff.
    pub fn retry(mut self) {
        self.take_delivery().into_iter().for_each(Records::retry);
    }

    fn take_delivery(&mut self) -> Option<Records> {
        let block = self.block.take()?;
        let single = block.part().chunk().single(&self.bookmark);
        let part = block.part().with(block.handle.budget().count_copy(single));
        Some(Records::new(vec![part], block.handle.clone()))
    }
}

impl Drop for OwnedRecord {
    #[inline]
    fn drop(&mut self) {
        if self.block.is_some() {
            drop(self.take_delivery());
        }
    }
}

impl fmt::Debug for OwnedRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OwnedRecord").field(&self.record()).finish()
    }
}

impl Block {
    #[inline]
    fn part(&self) -> &Part {
        self.part.as_ref().expect("it is not being dropped")
    }
}

/// The room that this frees has to be noticed.
impl Drop for Block {
    fn drop(&mut self) {
        let part = self.part.take();
        self.handle.with(|_| drop(part));
    }
}
