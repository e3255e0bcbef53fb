//! Places in a partition's log.

use std::fmt;

/// Where one record sits in its partition.
///
/// Commits and seeks take a [`Position`], so committing a record's own offset, and reading that
/// record again after every restart, does not compile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Offset(i64);

impl Offset {
    /// The offset with this number.
    pub const fn new(offset: i64) -> Self {
        Self(offset)
    }

    /// The offset as a number.
    pub const fn get(self) -> i64 {
        self.0
    }
}

impl From<Offset> for i64 {
    fn from(offset: Offset) -> Self {
        offset.0
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Counts a partition's leaders, which tells a log from one that was truncated and written again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LeaderEpoch(i32);

impl LeaderEpoch {
    /// The epoch with this number, or `None` for Kafka's negative "unknown".
    pub const fn new(epoch: i32) -> Option<Self> {
        if epoch < 0 { None } else { Some(Self(epoch)) }
    }

    /// The epoch as a number.
    pub const fn get(self) -> i32 {
        self.0
    }

    pub(crate) fn to_wire(epoch: Option<Self>) -> i32 {
        epoch.map_or(-1, Self::get)
    }
}

impl fmt::Display for LeaderEpoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A place between two records: where reading goes on, and what a commit stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    offset: Offset,
    leader_epoch: Option<LeaderEpoch>,
}

impl Position {
    /// The position from which the record at `offset` is read next.
    pub const fn before(offset: i64) -> Self {
        Self {
            offset: Offset(offset),
            leader_epoch: None,
        }
    }

    /// Adds the leader epoch of the record behind this position, so that truncation is noticed.
    #[must_use]
    pub const fn with_leader_epoch(mut self, leader_epoch: Option<LeaderEpoch>) -> Self {
        self.leader_epoch = leader_epoch;
        self
    }

    /// The offset that is read next.
    pub const fn offset(self) -> Offset {
        self.offset
    }

    /// The offset that is read next, as a number: what [`before`](Self::before) was given.
    ///
    /// ```
    /// # use klamm_core::Position;
    /// let position = Position::before(42);
    /// assert_eq!((position.get(), i64::from(position)), (42, 42));
    /// ```
    pub const fn get(self) -> i64 {
        self.offset.0
    }

    /// The leader epoch of the record behind this position, when it is known.
    pub const fn leader_epoch(self) -> Option<LeaderEpoch> {
        self.leader_epoch
    }
}

impl From<Position> for i64 {
    fn from(position: Position) -> Self {
        position.get()
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.offset.fmt(f)
    }
}
