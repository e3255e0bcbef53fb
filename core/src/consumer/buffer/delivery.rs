//! Handing records to the application, and hearing what became of them.

use std::sync::OnceLock;

use super::budget::Parcel;
use super::partition::Stamp;
use crate::record::{Chunk, ChunkIter};
use crate::{Offset, TopicPartition};

/// One partition's records within a delivery.
#[derive(Debug)]
pub(crate) struct Part {
    pub(crate) partition: TopicPartition,
    pub(super) stamp: Stamp,
    pub(super) parcel: Parcel,
    last_offset: OnceLock<Option<Offset>>,
}

impl Part {
    pub(super) fn new(partition: TopicPartition, stamp: Stamp, parcel: Parcel) -> Self {
        Self {
            partition,
            stamp,
            parcel,
            last_offset: OnceLock::new(),
        }
    }

    #[inline]
    pub(crate) fn chunk(&self) -> &Chunk {
        &self.parcel.chunk
    }

    #[inline]
    pub(crate) fn iter(&self) -> ChunkIter<'_> {
        self.parcel.chunk.iter(&self.partition)
    }

    pub(crate) fn end(&self) -> Offset {
        self.chunk().next().offset()
    }

    pub(crate) fn holds(&self, partition: &TopicPartition, offset: Offset) -> bool {
        (self.chunk().from().offset()..self.end()).contains(&offset) && self.partition == *partition
    }

    /// The offset of the last record, after which there may be hidden ones up to the end.
    pub(crate) fn last_offset(&self) -> Option<Offset> {
        *self
            .last_offset
            .get_or_init(|| self.iter().last().map(|record| record.offset()))
    }

    /// A part of the same delivery that holds `parcel` instead.
    pub(crate) fn with(&self, parcel: Parcel) -> Self {
        Self::new(self.partition.clone(), self.stamp, parcel)
    }
}
