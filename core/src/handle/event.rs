//! What a poll can give besides records.

use std::collections::BTreeSet;

use super::consumer::ConsumerHandle;
use super::records::Records;
use crate::consumer::{GuardId, News};
use crate::{CaughtUp, Error, Gap, Result, Seek, TopicPartition};

/// Everything that a consumer has to tell. Ignoring all but the records is safe.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A delivery, which is never empty.
    Records(Records),
    /// The group has given this member more partitions.
    Assigned(Assigned),
    /// The group wants partitions back.
    Revoking(Revoking),
    /// These partitions are gone without a handover: the member was fenced, expired or did not poll
    /// in time. Records of theirs that were not committed go to their next owner.
    Lost(BTreeSet<TopicPartition>),
    /// A position has moved without a seek.
    Gap(Gap),
    /// A partition has no more records for now.
    CaughtUp(CaughtUp),
}

impl Event {
    pub(super) fn new(news: News, handle: &ConsumerHandle) -> Self {
        let handle = || handle.clone();
        match news {
            News::Records(parts) => Self::Records(Records::new(parts, handle())),
            News::Assigned(partitions) => Self::Assigned(Assigned {
                partitions,
                handle: handle(),
            }),
            News::Revoking(partitions, guard) => Self::Revoking(Revoking {
                partitions,
                guard,
                handle: handle(),
            }),
            News::Lost(partitions) => Self::Lost(partitions),
            News::Gap(gap) => Self::Gap(gap),
            News::CaughtUp(caught_up) => Self::CaughtUp(caught_up),
        }
    }
}

/// Newly assigned partitions. Nothing is delivered while this lives, so they can be sought first.
#[derive(Debug)]
pub struct Assigned {
    partitions: BTreeSet<TopicPartition>,
    handle: ConsumerHandle,
}

impl Assigned {
    /// The partitions that were added, which may be none. An eager assignor revokes everything
    /// before each rebalance, so with one these are all that the member now has.
    pub fn partitions(&self) -> &BTreeSet<TopicPartition> {
        &self.partitions
    }

    /// As [`ConsumerHandle::seek`], but it is no error if the partition has gone again since this
    /// event, as it can at any moment.
    ///
    /// # Errors
    ///
    /// For a negative offset, or a partition that is neither assigned nor one of this event's.
    pub fn seek(&self, partition: impl Into<TopicPartition>, to: impl Into<Seek>) -> Result<()> {
        match self.handle.seek(partition, to) {
            Err(Error::NotAssigned { partition }) if self.partitions.contains(&partition) => Ok(()),
            outcome => outcome,
        }
    }
}

impl Drop for Assigned {
    fn drop(&mut self) {
        self.handle.with(|consumer| consumer.drop_assigned_guard());
    }
}

/// Partitions that deliver no more, and stay this member's while this lives: flush and commit now.
///
/// The group does not wait for ever. After 80% of `max.poll.interval.ms` they go regardless.
#[derive(Debug)]
pub struct Revoking {
    partitions: BTreeSet<TopicPartition>,
    guard: GuardId,
    handle: ConsumerHandle,
}

impl Revoking {
    /// The partitions.
    pub fn partitions(&self) -> &BTreeSet<TopicPartition> {
        &self.partitions
    }
}

impl Drop for Revoking {
    fn drop(&mut self) {
        self.handle
            .with(|consumer| consumer.drop_revoking_guard(self.guard));
    }
}
