//! What a consumer tells its application about positions.

use std::fmt;

use crate::{Position, TopicPartition};

/// Everything that a partition held has been delivered. It comes again after more records have.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CaughtUp {
    /// The partition.
    pub partition: TopicPartition,
    /// Where its next record will be read from.
    pub position: Position,
}

/// A position has moved without a seek, so records were skipped or will come again.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    /// The partition.
    pub partition: TopicPartition,
    /// Where it was.
    pub from: Position,
    /// Where it goes on.
    pub to: Position,
    /// Why.
    pub cause: GapCause,
}

/// Why a position moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum GapCause {
    /// The log does not have the position, usually through retention. `auto.offset.reset` applied.
    OutOfRange,
    /// A new leader lacks records that were already read.
    Truncated,
    /// The topic was deleted and created again.
    TopicRecreated,
    /// The application skipped a corrupt batch.
    Skipped,
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = match self.cause {
            GapCause::OutOfRange => "the log does not have that offset",
            GapCause::Truncated => "the log was truncated",
            GapCause::TopicRecreated => "the topic was recreated",
            GapCause::Skipped => "a corrupt batch was skipped",
        };
        write!(
            f,
            "{} moved from offset {} to {}: {why}",
            self.partition, self.from, self.to
        )
    }
}
