//! One record, borrowed from the bytes that it arrived in.

use std::borrow::Cow;
use std::fmt;
use std::iter::FusedIterator;

use super::batch::Context;
use super::fields::{self, Fields};
use super::varint;
use crate::{LeaderEpoch, Offset, Position, TopicPartition};

/// A record. It borrows its bytes, and its `Debug` form shows none of them.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub(super) partition: &'a TopicPartition,
    pub(super) batch: Context,
    pub(super) fields: Fields<'a>,
}

impl<'a> Record<'a> {
    /// The name of the topic.
    #[inline]
    pub fn topic(&self) -> &'a str {
        self.partition.topic.as_str()
    }

    /// The number of the partition.
    #[inline]
    pub fn partition(&self) -> i32 {
        self.partition.partition
    }

    /// The topic and the partition.
    #[inline]
    pub fn topic_partition(&self) -> &'a TopicPartition {
        self.partition
    }

    /// Where the record sits in its partition.
    #[inline]
    pub fn offset(&self) -> Offset {
        Offset::new(self.batch.offset(self.fields.offset_delta))
    }

    /// The position after this record: what to commit once it is finished.
    #[inline]
    pub fn next_position(&self) -> Position {
        self.batch.position_after(self.fields.offset_delta)
    }

    /// The epoch of the leader that appended the record, if the log knows it.
    #[inline]
    pub fn leader_epoch(&self) -> Option<LeaderEpoch> {
        LeaderEpoch::new(self.batch.leader_epoch)
    }

    /// Milliseconds since the Unix epoch, or -1 if the producer gave none.
    #[inline]
    pub fn timestamp(&self) -> i64 {
        let base = self.batch.timestamp;
        match self.batch.timestamp_type {
            TimestampType::Create => base.wrapping_add(self.fields.timestamp_delta),
            // The broker rewrites the header only, so the deltas are still the producer's.
            TimestampType::LogAppend => base,
        }
    }

    /// Whose clock the timestamp comes from.
    #[inline]
    pub fn timestamp_type(&self) -> TimestampType {
        self.batch.timestamp_type
    }

    /// The key. A null key is `None`, which differs from an empty one.
    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        self.fields.key
    }

    /// The value. A tombstone's is `None`, which differs from an empty one.
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.fields.value
    }

    /// The headers, in the order written. A key may repeat.
    #[inline]
    pub fn headers(&self) -> Headers<'a> {
        let mut bytes = self.fields.headers;
        let len = varint::read_count(&mut bytes).unwrap_or(0);
        Headers { bytes, len }
    }
}

impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("partition", self.partition)
            .field("offset", &self.offset().get())
            .field("timestamp", &self.timestamp())
            .field("key_len", &self.key().map(<[u8]>::len))
            .field("value_len", &self.value().map(<[u8]>::len))
            .field("headers", &self.headers().len())
            .finish()
    }
}

/// Whose clock a record's timestamp comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum TimestampType {
    /// The producer's.
    #[default]
    Create,
    /// The broker's, when it appended the record.
    LogAppend,
}

/// A record's headers, parsed as they are visited.
#[derive(Clone)]
pub struct Headers<'a> {
    bytes: &'a [u8],
    len: usize,
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    #[inline]
    fn next(&mut self) -> Option<Header<'a>> {
        self.len = self.len.checked_sub(1)?;
        fields::read_header(&mut self.bytes)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len, Some(self.len))
    }
}

impl ExactSizeIterator for Headers<'_> {}

impl FusedIterator for Headers<'_> {}

impl fmt::Debug for Headers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}

/// One header of a record. Its `Debug` form hides the value, which may be a credential.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Header<'a> {
    key: &'a [u8],
    value: Option<&'a [u8]>,
}

impl<'a> Header<'a> {
    /// A header to write. Other clients expect the key to be UTF-8.
    #[inline]
    pub fn new(key: &'a (impl AsRef<[u8]> + ?Sized), value: Option<&'a [u8]>) -> Self {
        Self {
            key: key.as_ref(),
            value,
        }
    }

    /// The key as text, with U+FFFD in place of whatever is not UTF-8.
    #[inline]
    pub fn key(&self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.key)
    }

    /// The key exactly as it was written.
    #[inline]
    pub fn key_bytes(&self) -> &'a [u8] {
        self.key
    }

    /// The value. A null value is `None`, which differs from an empty one.
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.value
    }
}

impl fmt::Debug for Header<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Header")
            .field("key", &self.key())
            .field("value_len", &self.value.map(<[u8]>::len))
            .finish()
    }
}
