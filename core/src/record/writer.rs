//! Writing one batch.

use std::fmt;

use bytes::Bytes;

use super::batch::{self, HEADER_LEN, MAGIC, at, attribute};
use super::{Compression, Header, TimestampType, varint};
use crate::LeaderEpoch;

/// Leaves room below the format's 2 GiB for data that grows when it is compressed.
const MAX_SIZE: usize = 1 << 30;
const NO_TIMESTAMP: i64 = -1;

/// What a batch's header says besides its records. The default suits a plain producer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BatchOptions {
    /// The first offset. A producer leaves it at 0, and the broker sets it.
    pub base_offset: i64,
    /// The epoch of the leader that appends the batch. The broker sets it.
    pub leader_epoch: Option<LeaderEpoch>,
    /// How the records are compressed.
    pub compression: Compression,
    /// With `LogAppend`, readers give every record the batch's latest timestamp.
    pub timestamp_type: TimestampType,
    /// The idempotent or transactional producer that writes the batch.
    pub producer: Option<BatchProducer>,
    /// Whether the batch is part of a transaction, or the marker that ends one.
    pub transactional: bool,
    /// Whether the batch holds a marker, which consumers do not deliver.
    pub control: bool,
}

/// What lets a broker recognise a batch that is sent twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchProducer {
    /// The producer's id.
    pub id: i64,
    /// The producer's epoch.
    pub epoch: i16,
    /// The sequence number of the first record.
    pub base_sequence: i32,
}

/// A record to append. Its `Debug` form shows no payload.
#[derive(Clone, Copy, Default)]
pub struct NewRecord<'a> {
    /// Milliseconds since the Unix epoch.
    pub timestamp: i64,
    /// The key, or `None` for null.
    pub key: Option<&'a [u8]>,
    /// The value, or `None` for a tombstone.
    pub value: Option<&'a [u8]>,
    /// The headers, in order. A key may repeat.
    pub headers: &'a [Header<'a>],
}

impl fmt::Debug for NewRecord<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NewRecord")
            .field("timestamp", &self.timestamp)
            .finish_non_exhaustive()
    }
}

/// The batch has reached a limit of the format. It is unchanged, and can still be finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a record batch holds at most 1 GiB and 2,147,483,647 offsets")]
#[non_exhaustive]
pub struct BatchFull;

/// Builds one batch. Records are encoded into one growing buffer as they are appended.
#[derive(Clone)]
pub struct BatchWriter {
    options: BatchOptions,
    /// Room for the header, and then the plain records.
    bytes: Vec<u8>,
    count: i32,
    next_offset_delta: i32,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl BatchWriter {
    /// Starts a batch with no records.
    pub fn new(options: BatchOptions) -> Self {
        Self {
            options,
            bytes: vec![0; HEADER_LEN],
            count: 0,
            next_offset_delta: 0,
            base_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
        }
    }

    /// The number of records.
    pub fn len(&self) -> usize {
        self.count as usize
    }

    /// Whether there is no record yet.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The batch's size in bytes before compression, header included.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    pub(crate) fn grow_to(&mut self, capacity: usize) {
        self.bytes
            .reserve_exact(capacity.saturating_sub(self.size()));
    }

    /// Appends a record at the next offset.
    ///
    /// # Errors
    ///
    /// When the batch has no room for it.
    pub fn append(&mut self, record: &NewRecord<'_>) -> Result<(), BatchFull> {
        let headers = record.headers.iter().copied();
        self.append_parts(record.timestamp, record.key, record.value, headers)
    }

    #[inline]
    pub(crate) fn append_parts<'a>(
        &mut self,
        timestamp: i64,
        key: Option<&'a [u8]>,
        value: Option<&'a [u8]>,
        headers: impl Iterator<Item = Header<'a>> + Clone,
    ) -> Result<(), BatchFull> {
        let (base_timestamp, max_timestamp) = match self.count {
            0 => (timestamp, timestamp),
            _ => (self.base_timestamp, self.max_timestamp.max(timestamp)),
        };
        let timestamp_delta = timestamp.wrapping_sub(base_timestamp);
        let offset_delta = self.next_offset_delta.into();
        let attributes = 0;
        let sized = varint::size_nullable;
        let (mut header_count, mut size) = (0, sized(key).saturating_add(sized(value)));
        for header in headers.clone() {
            header_count += 1;
            size = size.saturating_add(sized(Some(header.key_bytes())) + sized(header.value()));
        }
        for number in [attributes, timestamp_delta, offset_delta, header_count] {
            size = size.saturating_add(varint::size(number));
        }
        if size.saturating_add(varint::size(size as i64)) > MAX_SIZE - self.size() {
            return Err(BatchFull);
        }
        self.skip_offsets(1)?;
        self.count += 1;
        (self.base_timestamp, self.max_timestamp) = (base_timestamp, max_timestamp);

        let out = &mut self.bytes;
        for number in [size as i64, attributes, timestamp_delta, offset_delta] {
            varint::write(out, number);
        }
        varint::write_nullable(out, key);
        varint::write_nullable(out, value);
        varint::write(out, header_count);
        for header in headers {
            varint::write_nullable(out, Some(header.key_bytes()));
            varint::write_nullable(out, header.value());
        }
        Ok(())
    }

    /// Leaves the next `count` offsets without a record, as compaction does.
    ///
    /// This is for building a broker's side of a test. A real broker refuses such a batch.
    ///
    /// # Errors
    ///
    /// When the batch would have too many offsets.
    pub fn skip_offsets(&mut self, count: u32) -> Result<(), BatchFull> {
        let next = self.next_offset_delta.checked_add_unsigned(count);
        self.next_offset_delta = next.ok_or(BatchFull)?;
        Ok(())
    }

    /// Compresses the records and seals the batch. One with no offsets at all takes up one.
    ///
    /// # Panics
    ///
    /// If there are records, and the codec is not [available](Compression::is_available).
    pub fn finish(mut self) -> Bytes {
        if self.is_empty() {
            self.options.compression = Compression::None;
        }
        let mut bytes = std::mem::take(&mut self.bytes);
        if self.options.compression != Compression::None {
            let plain = std::mem::replace(&mut bytes, vec![0; HEADER_LEN]);
            let records = &plain[HEADER_LEN..];
            self.options.compression.compress(records, &mut bytes);
            bytes.shrink_to_fit();
        }
        self.seal(&mut bytes);
        bytes.into()
    }

    fn seal(&self, bytes: &mut [u8]) {
        let options = &self.options;
        let length = (bytes.len() - at::LEADER_EPOCH) as i32;
        let leader_epoch = LeaderEpoch::to_wire(options.leader_epoch);
        let last_offset_delta = (self.next_offset_delta - 1).max(0);
        let producer = options.producer.unwrap_or(BatchProducer {
            id: -1,
            epoch: -1,
            base_sequence: -1,
        });
        let fields: [(usize, &[u8]); _] = [
            (at::BASE_OFFSET, &options.base_offset.to_be_bytes()),
            (at::LENGTH, &length.to_be_bytes()),
            (at::LEADER_EPOCH, &leader_epoch.to_be_bytes()),
            (at::MAGIC, &[MAGIC]),
            (at::ATTRIBUTES, &self.attributes().to_be_bytes()),
            (at::LAST_OFFSET_DELTA, &last_offset_delta.to_be_bytes()),
            (at::BASE_TIMESTAMP, &self.base_timestamp.to_be_bytes()),
            (at::MAX_TIMESTAMP, &self.max_timestamp.to_be_bytes()),
            (at::COUNT, &self.count.to_be_bytes()),
        ];
        set(bytes, fields);
        stamp(bytes, producer);
    }

    fn attributes(&self) -> u16 {
        let options = &self.options;
        let log_append_time = options.timestamp_type == TimestampType::LogAppend;
        let bit = |set, bit| if set { bit } else { 0 };
        options.compression as u16
            | bit(log_append_time, attribute::LOG_APPEND_TIME)
            | bit(options.transactional, attribute::TRANSACTIONAL)
            | bit(options.control, attribute::CONTROL)
    }
}

/// Has a batch that [`BatchWriter`] made say that `producer` wrote it.
pub(crate) fn restamp(batch: Bytes, producer: BatchProducer) -> Bytes {
    let mut bytes = Vec::from(batch);
    stamp(&mut bytes, producer);
    bytes.into()
}

/// The latest timestamp in a batch.
pub(crate) fn max_timestamp(batch: &[u8]) -> Option<i64> {
    let field = batch.get(at::MAX_TIMESTAMP..)?.first_chunk()?;
    Some(i64::from_be_bytes(*field))
}

fn stamp(bytes: &mut [u8], producer: BatchProducer) {
    let fields: [(usize, &[u8]); _] = [
        (at::PRODUCER_ID, &producer.id.to_be_bytes()),
        (at::PRODUCER_EPOCH, &producer.epoch.to_be_bytes()),
        (at::BASE_SEQUENCE, &producer.base_sequence.to_be_bytes()),
    ];
    set(bytes, fields);
    let crc = batch::crc(bytes);
    set(bytes, [(at::CRC, &crc.to_be_bytes())]);
}

fn set<const N: usize>(bytes: &mut [u8], fields: [(usize, &[u8]); N]) {
    for (at, field) in fields {
        bytes[at..at + field.len()].copy_from_slice(field);
    }
}

impl fmt::Debug for BatchWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchWriter")
            .field("options", &self.options)
            .field("len", &self.len())
            .field("size", &self.size())
            .finish()
    }
}
