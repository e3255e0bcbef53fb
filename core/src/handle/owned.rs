//! One record on its own.

use super::pending::Pending;
use super::records::Records;
use crate::Committed;
use crate::record::Record;

/// A copy of one record, which can go to any thread and is finished by itself.
///
/// It is a delivery of one, and follows the rules of [`Records`]. A partition's commit stops at its
/// first record that is unfinished, however many after it are done.
#[derive(Debug)]
#[must_use = "a record that is dropped unacknowledged comes again"]
pub struct OwnedRecord(Records);

impl OwnedRecord {
    pub(super) fn new(single: Records) -> Self {
        Self(single)
    }

    /// Its offset, key, value and the rest.
    pub fn record(&self) -> Record<'_> {
        self.0.iter().next().expect("it was made from one record")
    }

    /// Marks it as finished.
    pub fn ack(self) {
        self.0.ack();
    }

    /// Marks it as finished, and commits the finished prefix of its partition.
    pub fn commit(self) -> Pending<Committed> {
        self.0.commit()
    }

    /// Puts it back, to come again after a backoff.
    pub fn retry(self) {
        self.0.retry();
    }
}
