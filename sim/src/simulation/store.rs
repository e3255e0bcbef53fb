//! Where a user's handler leaves its work.

use std::mem;

use klamm_core::{Record, TopicPartition};

use crate::LogRecord;

type Entry = (TopicPartition, LogRecord);

/// Stands for wherever your results go. A record counts as processed once it has been
/// [put](Self::put) here, or [staged](Self::stage) and then [flushed](Self::flush).
#[derive(Debug, Default)]
pub struct Store {
    staged: Vec<Entry>,
    stored: Vec<Entry>,
    pub(super) fail_after: Option<u8>,
}

/// The simulated store refused a record. The next attempt may succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the store is unavailable")]
#[non_exhaustive]
pub struct StoreError;

impl Store {
    /// Stores a record for good, as a write to a database does.
    ///
    /// # Errors
    ///
    /// When the scenario makes this attempt fail.
    pub fn put(&mut self, record: Record<'_>) -> Result<(), StoreError> {
        self.write(entry(record))
    }

    /// Buffers a record until the next [`flush`](Self::flush), as a producer's `send` does. It is
    /// lost if its consumer crashes or closes first.
    pub fn stage(&mut self, record: Record<'_>) {
        self.staged.push(entry(record));
    }

    /// Stores what is staged, in order.
    ///
    /// # Errors
    ///
    /// When the scenario makes one of those records fail. As with a producer's failed sends, that
    /// record and the later ones are lost, and no later flush reports it.
    pub fn flush(&mut self) -> Result<(), StoreError> {
        let staged = mem::take(&mut self.staged);
        staged.into_iter().try_for_each(|entry| self.write(entry))
    }

    pub(super) fn take_stored(&mut self) -> Vec<Entry> {
        mem::take(&mut self.stored)
    }

    fn write(&mut self, entry: Entry) -> Result<(), StoreError> {
        if let Some(remaining) = self.fail_after {
            self.fail_after = remaining.checked_sub(1);
            self.fail_after.ok_or(StoreError)?;
        }
        self.stored.push(entry);
        Ok(())
    }
}

fn entry(record: Record<'_>) -> Entry {
    (record.topic_partition().clone(), record.into())
}
