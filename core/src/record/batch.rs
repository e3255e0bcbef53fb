//! The layout of a batch, in message format 2.

use super::{Compression, CorruptionCause, TimestampType};
use crate::{LeaderEpoch, Position};

pub(super) const MAGIC: u8 = 2;
pub(crate) const HEADER_LEN: usize = 61;

/// Where each field of the header starts.
pub(super) mod at {
    pub(crate) const BASE_OFFSET: usize = 0;
    pub(crate) const LENGTH: usize = 8;
    /// The length counts the bytes from here on.
    pub(crate) const LEADER_EPOCH: usize = 12;
    pub(crate) const MAGIC: usize = 16;
    pub(crate) const CRC: usize = 17;
    /// The CRC covers the bytes from here on.
    pub(crate) const ATTRIBUTES: usize = 21;
    pub(crate) const LAST_OFFSET_DELTA: usize = 23;
    pub(crate) const BASE_TIMESTAMP: usize = 27;
    pub(crate) const MAX_TIMESTAMP: usize = 35;
    pub(crate) const PRODUCER_ID: usize = 43;
    pub(crate) const PRODUCER_EPOCH: usize = 51;
    pub(crate) const BASE_SEQUENCE: usize = 53;
    pub(crate) const COUNT: usize = 57;
}

/// The bits of the header's attributes.
pub(super) mod attribute {
    pub(crate) const CODEC: u16 = 0x07;
    pub(crate) const LOG_APPEND_TIME: u16 = 0x08;
    pub(crate) const TRANSACTIONAL: u16 = 0x10;
    pub(crate) const CONTROL: u16 = 0x20;
}

/// The base offset of whatever batch starts `bytes`, even one that is cut short.
pub(super) fn base_offset(bytes: &[u8]) -> Option<i64> {
    bytes.first_chunk().copied().map(i64::from_be_bytes)
}

/// A batch's header, read in place. Nothing in it has been checked.
#[derive(Clone, Copy)]
pub(super) struct BatchHeader<'a>(&'a [u8; HEADER_LEN]);

impl<'a> BatchHeader<'a> {
    #[inline]
    pub(super) fn read(bytes: &'a [u8]) -> Option<Self> {
        bytes.first_chunk().map(Self)
    }

    #[inline]
    pub(super) fn as_bytes(self) -> &'a [u8; HEADER_LEN] {
        self.0
    }

    #[inline]
    pub(super) fn base_offset(self) -> i64 {
        i64::from_be_bytes(self.field(at::BASE_OFFSET))
    }

    /// The size of the whole batch.
    #[inline]
    pub(super) fn size(self) -> usize {
        (u32::from_be_bytes(self.field(at::LENGTH)) as usize).saturating_add(at::LEADER_EPOCH)
    }

    #[inline]
    pub(super) fn last_offset_delta(self) -> i32 {
        i32::from_be_bytes(self.field(at::LAST_OFFSET_DELTA))
    }

    #[inline]
    pub(super) fn producer_id(self) -> i64 {
        i64::from_be_bytes(self.field(at::PRODUCER_ID))
    }

    #[inline]
    pub(super) fn count(self) -> i32 {
        i32::from_be_bytes(self.field(at::COUNT))
    }

    #[inline]
    pub(super) fn is_compressed(self) -> bool {
        self.has(attribute::CODEC)
    }

    #[inline]
    pub(super) fn is_transactional(self) -> bool {
        self.has(attribute::TRANSACTIONAL)
    }

    #[inline]
    pub(super) fn is_control(self) -> bool {
        self.has(attribute::CONTROL)
    }

    pub(super) fn compression(self) -> Result<Compression, CorruptionCause> {
        let id = (self.attributes() & attribute::CODEC) as u8;
        Compression::from_wire(id).ok_or(CorruptionCause::UnknownCodec { id })
    }

    /// The offset after the batch. Compaction keeps it, even when it removes the last records.
    #[inline]
    pub(super) fn next_offset(self) -> i64 {
        let span = i64::from(self.last_offset_delta()) + 1;
        self.base_offset().wrapping_add(span)
    }

    /// Where a reader at `position` is once it has passed this batch.
    #[inline]
    pub(super) fn advance(self, position: Position) -> Position {
        if self.next_offset() <= position.offset().get() {
            return position;
        }
        Position::before(self.next_offset()).with_leader_epoch(self.leader_epoch())
    }

    #[inline]
    pub(super) fn context(self) -> Context {
        let (timestamp_type, timestamp) = if self.has(attribute::LOG_APPEND_TIME) {
            (TimestampType::LogAppend, self.field(at::MAX_TIMESTAMP))
        } else {
            (TimestampType::Create, self.field(at::BASE_TIMESTAMP))
        };
        Context {
            base_offset: self.base_offset(),
            timestamp: i64::from_be_bytes(timestamp),
            timestamp_type,
            leader_epoch: i32::from_be_bytes(self.field(at::LEADER_EPOCH)),
        }
    }

    #[inline]
    fn leader_epoch(self) -> Option<LeaderEpoch> {
        LeaderEpoch::new(self.context().leader_epoch)
    }

    #[inline]
    fn has(self, bits: u16) -> bool {
        self.attributes() & bits != 0
    }

    #[inline]
    fn attributes(self) -> u16 {
        u16::from_be_bytes(self.field(at::ATTRIBUTES))
    }

    #[inline(always)]
    fn field<const N: usize>(self, at: usize) -> [u8; N] {
        let mut field = [0; N];
        field.copy_from_slice(&self.0[at..at + N]);
        field
    }
}

/// A whole batch, as the broker stores it.
#[derive(Clone, Copy)]
pub(super) struct Batch<'a> {
    pub(super) header: BatchHeader<'a>,
    bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// The batch that starts `bytes`, if all of it is there.
    #[inline]
    pub(super) fn read(bytes: &'a [u8]) -> Option<Self> {
        let header = BatchHeader::read(bytes)?;
        let bytes = bytes.get(..header.size())?;
        (bytes.len() >= HEADER_LEN).then_some(Self { header, bytes })
    }

    /// The whole batches that start `bytes`.
    pub(super) fn read_all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let batch = Self::read(bytes)?;
            bytes = &bytes[batch.size()..];
            Some(batch)
        })
    }

    #[inline]
    pub(super) fn size(self) -> usize {
        self.bytes.len()
    }

    /// The records, compressed if the header says so.
    #[inline]
    pub(super) fn body(self) -> &'a [u8] {
        &self.bytes[HEADER_LEN..]
    }

    #[inline]
    pub(super) fn check_crc(self) -> Result<(), CorruptionCause> {
        let stored = u32::from_be_bytes(self.header.field(at::CRC));
        let computed = crc(self.bytes);
        if stored != computed {
            return Err(CorruptionCause::Crc { stored, computed });
        }
        Ok(())
    }
}

#[inline]
pub(super) fn crc(batch: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(&batch[at::ATTRIBUTES..])
}

/// What a record takes from its batch's header.
#[derive(Clone, Copy)]
pub(super) struct Context {
    pub(super) base_offset: i64,
    /// The base of the records' deltas or, when the broker stamps the time, that time.
    pub(super) timestamp: i64,
    pub(super) timestamp_type: TimestampType,
    pub(super) leader_epoch: i32,
}

impl Context {
    /// Stands in until there is a batch.
    pub(super) const NONE: Self = Self {
        base_offset: 0,
        timestamp: 0,
        timestamp_type: TimestampType::Create,
        leader_epoch: -1,
    };

    #[inline]
    pub(super) fn offset(self, offset_delta: usize) -> i64 {
        self.base_offset.wrapping_add(offset_delta as i64)
    }

    /// The position after the record with this delta.
    #[inline]
    pub(super) fn position_after(self, offset_delta: usize) -> Position {
        Position::before(self.offset(offset_delta) + 1)
            .with_leader_epoch(LeaderEpoch::new(self.leader_epoch))
    }
}
