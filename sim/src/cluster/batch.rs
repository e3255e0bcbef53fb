//! Record batches, each kept both as bytes and as the records that it was made from.

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;
use klamm_core::record::{
    BatchOptions, BatchProducer, BatchWriter, Compression, Header, Limits, NewRecord, Record, Rest,
    scan,
};
use klamm_core::{LeaderEpoch, Pool, Position, TopicPartition};

use super::{Answer, Outcome, detach};

const HEADER_LEN: usize = 61;
const LEADER_EPOCH_AT: usize = 12;
const CRC_AT: usize = 17;
const ATTRIBUTES_AT: usize = 21;
const PRODUCER_AT: usize = 43;
const CODEC_BITS: u16 = 0x07;
const TRANSACTION_BITS: u16 = 0x30;

/// A produced batch that decompresses to more is refused.
const MAX_PLAIN_BYTES: usize = 64 << 20;

const NO_PRODUCER: BatchProducer = BatchProducer {
    id: -1,
    epoch: -1,
    base_sequence: -1,
};

/// A record to append. Text and bytes convert to one with that value, and a pair to a keyed one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// The key, or `None` for null.
    pub key: Option<Bytes>,
    /// The value, or `None` for a tombstone.
    pub value: Option<Bytes>,
    /// The headers, in order.
    pub headers: Vec<(String, Option<Bytes>)>,
    /// Milliseconds since 1970, or `None` for the cluster's clock.
    pub timestamp: Option<i64>,
}

impl From<Bytes> for Message {
    fn from(value: Bytes) -> Self {
        Self {
            value: Some(value),
            ..Self::default()
        }
    }
}

impl From<Vec<u8>> for Message {
    fn from(value: Vec<u8>) -> Self {
        Bytes::from(value).into()
    }
}

impl From<String> for Message {
    fn from(value: String) -> Self {
        value.into_bytes().into()
    }
}

impl From<&str> for Message {
    fn from(value: &str) -> Self {
        value.to_owned().into()
    }
}

impl<K: AsRef<[u8]>, V: Into<Self>> From<(K, V)> for Message {
    fn from((key, value): (K, V)) -> Self {
        Self {
            key: Some(detach(key.as_ref())),
            ..value.into()
        }
    }
}

/// How to write a batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Append {
    /// Its codec.
    pub compression: Compression,
    /// The producer in whose transaction it is written, which opens one if need be.
    pub transaction: Option<u16>,
}

/// A record in a log.
///
/// ```
/// # let mut cluster = klamm_sim::Cluster::default();
/// cluster.create_topic("orders", 1)?;
/// cluster.append(("orders", 0), [("17", "paid")])?;
///
/// let record = cluster.records(("orders", 0))?.next().unwrap();
/// assert_eq!(record.key().unwrap(), b"17");
/// assert_eq!(record.value().unwrap(), b"paid");
/// # Ok::<(), klamm_sim::ControlError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogRecord {
    /// Its offset.
    pub offset: i64,
    /// The epoch of the leader that appended it.
    pub leader_epoch: i32,
    /// Milliseconds since 1970.
    pub timestamp: i64,
    /// The key, or `None` for null.
    pub key: Option<Bytes>,
    /// The value, or `None` for a tombstone.
    pub value: Option<Bytes>,
    /// The headers, in order.
    pub headers: Vec<(String, Option<Bytes>)>,
}

impl LogRecord {
    /// The key, as a consumer's [`Record::key`] gives it.
    pub fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    /// The value, as a consumer's [`Record::value`] gives it.
    pub fn value(&self) -> Option<&[u8]> {
        self.value.as_deref()
    }
}

impl From<Record<'_>> for LogRecord {
    fn from(record: Record<'_>) -> Self {
        let headers = record.headers();
        Self {
            offset: record.offset().get(),
            leader_epoch: record.leader_epoch().map_or(-1, LeaderEpoch::get),
            timestamp: record.timestamp(),
            key: record.key().map(detach),
            value: record.value().map(detach),
            headers: headers
                .map(|it| (it.key().into_owned(), it.value().map(detach)))
                .collect(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Plain,
    Transactional,
    Marker(Outcome),
    ErasedMarker,
}

pub(super) struct Batch {
    pub(super) base_offset: i64,
    pub(super) next_offset: i64,
    pub(super) kind: Kind,
    pub(super) producer: BatchProducer,
    /// Empty for a marker.
    pub(super) records: Vec<LogRecord>,
    pub(super) bytes: Bytes,
    leader_epoch: i32,
    pub(super) compression: Compression,
    pub(super) corrupt: bool,
}

impl Batch {
    /// Gives `None` if there are no messages.
    pub(super) fn of_messages(
        base_offset: i64,
        leader_epoch: i32,
        now: i64,
        how: Append,
        messages: impl Iterator<Item = Message>,
    ) -> Option<Self> {
        let records = messages
            .zip(base_offset..)
            .map(|(message, offset)| LogRecord {
                offset,
                leader_epoch,
                timestamp: message.timestamp.unwrap_or(now),
                key: message.key,
                value: message.value,
                headers: message.headers,
            });
        let records: Vec<_> = records.collect();
        let mut batch = Self {
            next_offset: records.last()?.offset + 1,
            compression: how.compression,
            ..Self::blank(base_offset, leader_epoch, how.transaction)
        };
        batch.bytes = batch.encode(&records);
        batch.records = records;
        Some(batch)
    }

    pub(super) fn marker(
        offset: i64,
        leader_epoch: i32,
        now: i64,
        producer_id: u16,
        outcome: Outcome,
    ) -> Self {
        let mut batch = Self {
            kind: Kind::Marker(outcome),
            ..Self::blank(offset, leader_epoch, Some(producer_id))
        };
        batch.bytes = batch.encode(&[LogRecord {
            offset,
            leader_epoch,
            timestamp: now,
            // Each starts with a version. Then come the marker's type, and the coordinator's epoch.
            key: Some(detach(&[0, 0, 0, u8::from(outcome == Outcome::Commit)])),
            value: Some(Bytes::from_static(&[0; 6])),
            headers: Vec::new(),
        }]);
        batch
    }

    /// Validates what a producer sent, and gives it its place in the log.
    pub(super) fn produced(sent: &[u8], base_offset: i64, leader_epoch: i32) -> Answer<Self> {
        if sent.len() < HEADER_LEN {
            return Err(ResponseError::CorruptMessage);
        }
        let (mut start, mut middle, mut end) = (sent, &sent[ATTRIBUTES_AT..], &sent[PRODUCER_AT..]);
        let (sent_offset, len) = (start.get_i64(), start.get_u32() as usize);
        let (attributes, last_delta) = (middle.get_u16(), middle.get_i32());
        let producer = BatchProducer {
            id: end.get_i64(),
            epoch: end.get_i16(),
            base_sequence: end.get_i32(),
        };
        let count = end.get_i32();
        if sent_offset != 0
            || LEADER_EPOCH_AT + len != sent.len()
            || count < 1
            || last_delta != count - 1
            || attributes & TRANSACTION_BITS != 0
            || producer.id >= 0 && producer.base_sequence < 0
        {
            return Err(ResponseError::InvalidRecord);
        }
        let mut bytes = sent.to_vec();
        bytes[..8].copy_from_slice(&base_offset.to_be_bytes());
        bytes[LEADER_EPOCH_AT..][..4].copy_from_slice(&leader_epoch.to_be_bytes());
        let bytes = Bytes::from(bytes);
        let records = decode(bytes.clone(), base_offset).ok_or(ResponseError::CorruptMessage)?;
        let next_offset = base_offset + i64::from(count);
        if !records
            .iter()
            .map(|it| it.offset)
            .eq(base_offset..next_offset)
        {
            return Err(ResponseError::InvalidRecord);
        }
        let compression = Compression::ALL.get(usize::from(attributes & CODEC_BITS));
        Ok(Self {
            next_offset,
            producer,
            records,
            bytes,
            compression: *compression.ok_or(ResponseError::CorruptMessage)?,
            ..Self::blank(base_offset, leader_epoch, None)
        })
    }

    /// Its first sequence number, and the one that must follow its last. They wrap to 0.
    pub(super) fn sequences(&self) -> (i32, i32) {
        let first = self.producer.base_sequence;
        let len = (self.next_offset - self.base_offset) as i32;
        (first, first.wrapping_add(len) & i32::MAX)
    }

    /// Leaves only the header of a marker.
    pub(super) fn erase_marker(&mut self) {
        self.kind = Kind::ErasedMarker;
        self.bytes = self.encode(&[]);
    }

    /// Drops the records that `keep` refuses, asking about the newest first. The offsets that the
    /// batch spans stay the same.
    pub(super) fn retain_from_newest(&mut self, keep: impl FnMut(&LogRecord) -> bool) {
        if self.corrupt {
            return;
        }
        let before = self.records.len();
        self.records.reverse();
        self.records.retain(keep);
        self.records.reverse();
        if self.records.len() < before {
            self.bytes = self.encode(&self.records);
        }
    }

    pub(super) fn corrupt(&mut self) {
        if !std::mem::replace(&mut self.corrupt, true) {
            let mut bytes = self.bytes.to_vec();
            bytes[CRC_AT] ^= 1;
            self.bytes = bytes.into();
        }
    }

    fn blank(base_offset: i64, leader_epoch: i32, transaction: Option<u16>) -> Self {
        Self {
            base_offset,
            next_offset: base_offset + 1,
            kind: transaction.map_or(Kind::Plain, |_| Kind::Transactional),
            producer: transaction.map_or(NO_PRODUCER, |id| BatchProducer {
                id: id.into(),
                epoch: 0,
                ..NO_PRODUCER
            }),
            records: Vec::new(),
            bytes: Bytes::new(),
            leader_epoch,
            compression: Compression::None,
            corrupt: false,
        }
    }

    fn encode(&self, records: &[LogRecord]) -> Bytes {
        const FITS: &str = "a test's batch is below the format's limit of 1 GiB";
        let mut writer = BatchWriter::new(BatchOptions {
            base_offset: self.base_offset,
            leader_epoch: LeaderEpoch::new(self.leader_epoch),
            compression: self.compression,
            producer: Some(self.producer),
            transactional: self.kind != Kind::Plain,
            control: matches!(self.kind, Kind::Marker(_) | Kind::ErasedMarker),
            ..BatchOptions::default()
        });
        let mut next = self.base_offset;
        for record in records {
            let headers = record.headers.iter();
            let headers: Vec<_> = headers
                .map(|(key, value)| Header::new(key, value.as_deref()))
                .collect();
            let new = NewRecord {
                timestamp: record.timestamp,
                key: record.key.as_deref(),
                value: record.value.as_deref(),
                headers: &headers,
            };
            writer
                .skip_offsets((record.offset - next) as u32)
                .expect(FITS);
            writer.append(&new).expect(FITS);
            next = record.offset + 1;
        }
        writer
            .skip_offsets((self.next_offset - next) as u32)
            .expect(FITS);
        writer.finish()
    }
}

/// The records of one batch, unless it is damaged.
fn decode(bytes: Bytes, base_offset: i64) -> Option<Vec<LogRecord>> {
    let limits = Limits {
        check_crcs: true,
        max_records: usize::MAX,
        output: 0,
        max_batch: MAX_PLAIN_BYTES,
    };
    let slice = scan(bytes, Position::before(base_offset), Vec::new())
        .slices
        .pop()?;
    let decoded = slice.decode(&limits, &Pool::new(0));
    let partition = TopicPartition::new("", 0);
    let records = decoded
        .chunks
        .iter()
        .flat_map(|chunk| chunk.iter(&partition));
    matches!(decoded.rest, Rest::Done).then(|| records.map(LogRecord::from).collect())
}
