//! A consumer's account of itself.

use std::collections::BTreeMap;

use crate::group::{Identity, MemberState};
use crate::wire::BrokerId;
use crate::{Address, Error, Position, Time, TopicPartition, Traffic};

/// A snapshot of a consumer. Taking one sends no request.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The latest time that the driver has told, for [`PartitionStatus::since`].
    pub now: Time,
    /// `None` without a `group.id`.
    pub group: Option<GroupStatus>,
    /// Every assigned partition.
    pub partitions: BTreeMap<TopicPartition, PartitionStatus>,
    /// The part of `fetch.buffer.bytes` that is in use, without the room of requests in flight.
    pub memory_bytes: usize,
    /// Requests, bytes and connections so far.
    pub traffic: Traffic,
    /// Records, commits and rebalances so far.
    pub counters: Counters,
}

/// Where a consumer stands in its group.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupStatus {
    /// The state of its membership.
    pub state: MemberState,
    /// Its id and generation, once the group has accepted it.
    pub identity: Option<Identity>,
    /// Whether it computes the group's assignment.
    pub is_leader: bool,
    /// The coordinator, when it is known.
    pub coordinator: Option<Address>,
}

/// Where one partition stands.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PartitionStatus {
    /// Its leader, when it has one.
    pub leader: Option<BrokerId>,
    /// Where its next delivery starts.
    pub position: Option<Position>,
    /// The end of its finished prefix, which is what a commit would store.
    pub acknowledged: Option<Position>,
    /// What the coordinator last confirmed.
    pub committed: Option<Position>,
    /// Offsets from the position to the readable end, as of the last fetch.
    pub lag: Option<u64>,
    /// Records in deliveries that are not wholly finished.
    pub unacknowledged_records: usize,
    /// Bytes fetched and not yet delivered, before decompression.
    pub buffered_bytes: usize,
    /// What has to happen before it delivers.
    pub waiting: Waiting,
    /// When it last delivered, or last became able or unable to.
    pub since: Time,
    /// Its latest error, which may have passed.
    pub last_error: Option<Error>,
}

/// What a partition waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Waiting {
    /// The application to poll: it has records ready.
    Poll,
    /// A producer: it has caught up.
    NewRecords,
    /// A response from its broker.
    Fetch,
    /// Room in `fetch.buffer.bytes`.
    Memory,
    /// A thread to check and decompress what was fetched.
    Decoding,
    /// The cluster to name its leader.
    Leader,
    /// Its committed offset, or the offset of a seek or reset.
    Position,
    /// The application to resume it.
    Resume,
    /// The application to finish some of its `max.unacknowledged.records`.
    Acknowledgements,
    /// The backoff before what was put back comes again.
    RetryBackoff,
    /// The application to seek or skip, after the error that stopped it.
    Seek,
    /// Its handover to another member.
    Handover,
}

/// Totals since the consumer was created.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Records delivered, repeats included.
    pub records: u64,
    /// Commits that succeeded.
    pub commits: u64,
    /// Commits that failed for at least one partition.
    pub commit_failures: u64,
    /// Assignments received from the group.
    pub rebalances: u64,
    /// Times that partitions were lost without a handover.
    pub losses: u64,
    /// Positions that moved without a seek.
    pub gaps: u64,
}
