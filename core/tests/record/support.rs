//! Building responses, and reading them with every promise of the reader checked on the way.

use std::ops::Range;

use bytes::Bytes;
use klamm_core::record::{
    AbortedTransaction, BatchOptions, BatchWriter, Chunk, Compression, Corruption, Limits,
    NewRecord, Record, Rest, scan,
};
use klamm_core::{LeaderEpoch, Pool, Position, TopicPartition};

pub(crate) const HEADER_LEN: usize = 61;
pub(crate) const ATTRIBUTES: usize = 22;
pub(crate) const LAST_OFFSET_DELTA: usize = 23;
pub(crate) const COUNT: usize = 57;

pub(crate) const CODECS: [Compression; 4] = [
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];

pub(crate) const LIMITS: Limits = Limits {
    check_crcs: true,
    max_records: 500,
    output: 256 << 10,
    max_batch: 16 << 20,
};

/// The position before `offset`, behind a batch that was built here.
pub(crate) fn position(offset: i64) -> Position {
    Position::before(offset).with_leader_epoch(LeaderEpoch::new(7))
}

pub(crate) fn options(base_offset: i64, compression: Compression) -> BatchOptions {
    BatchOptions {
        base_offset,
        compression,
        leader_epoch: LeaderEpoch::new(7),
        ..BatchOptions::default()
    }
}

pub(crate) fn value(value: &[u8]) -> NewRecord<'_> {
    NewRecord {
        value: Some(value),
        ..NewRecord::default()
    }
}

pub(crate) fn write(
    options: BatchOptions,
    values: impl IntoIterator<Item = impl AsRef<[u8]>>,
) -> Vec<u8> {
    let mut writer = BatchWriter::new(options);
    for bytes in values {
        writer.append(&value(bytes.as_ref())).unwrap();
    }
    writer.finish().into()
}

/// A batch in which each record's value is its offset.
pub(crate) fn batch(offsets: Range<i64>, codec: Compression) -> Vec<u8> {
    write(options(offsets.start, codec), offsets.map(i64::to_be_bytes))
}

pub(crate) fn plain(offsets: Range<i64>) -> Vec<u8> {
    batch(offsets, Compression::None)
}

/// Overwrites some bytes, and leaves the CRC as it was.
pub(crate) fn damage(mut batch: Vec<u8>, at: usize, bytes: &[u8]) -> Vec<u8> {
    batch[at..at + bytes.len()].copy_from_slice(bytes);
    batch
}

/// Makes the length and the CRC true again.
pub(crate) fn reseal(batch: Vec<u8>) -> Vec<u8> {
    let length = batch.len() as u32 - 12;
    let crc = crc_fast::crc32_iscsi(&batch[21..]);
    let batch = damage(batch, 8, &length.to_be_bytes());
    damage(batch, 17, &crc.to_be_bytes())
}

pub(crate) fn with_body(batch: &[u8], codec: Compression, body: &[u8]) -> Vec<u8> {
    let batch = [&batch[..HEADER_LEN], body].concat();
    reseal(damage(batch, ATTRIBUTES, &[codec as u8]))
}

pub(crate) fn noise(len: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| rng.u8(..)).collect()
}

pub(crate) struct Fetch {
    pub(crate) bytes: Bytes,
    pub(crate) from: Position,
    pub(crate) aborted: Vec<AbortedTransaction>,
    pub(crate) limits: Limits,
    pub(crate) pool: Pool,
}

pub(crate) fn fetch(batches: &[Vec<u8>]) -> Fetch {
    Fetch {
        bytes: batches.concat().into(),
        from: Position::before(0),
        aborted: Vec::new(),
        limits: LIMITS,
        pool: Pool::new(64 << 20),
    }
}

impl Fetch {
    pub(crate) fn at(mut self, offset: i64) -> Self {
        self.from = Position::before(offset);
        self
    }

    /// Takes producer ids with first offsets.
    pub(crate) fn aborted(mut self, list: &[(i64, i64)]) -> Self {
        let transaction = |&(producer_id, first_offset)| AbortedTransaction {
            producer_id,
            first_offset,
        };
        self.aborted = list.iter().map(transaction).collect();
        self
    }

    pub(crate) fn limit(mut self, change: impl FnOnce(&mut Limits)) -> Self {
        change(&mut self.limits);
        self
    }

    pub(crate) fn read(&self) -> Read {
        let scanned = scan(self.bytes.clone(), self.from, self.aborted.clone());
        let mut read = Read {
            partition: TopicPartition::new("orders", 3),
            chunks: Vec::new(),
            next: self.from,
            corrupt: None,
        };
        for mut slice in scanned.slices {
            let end = slice.next();
            loop {
                assert_eq!(slice.from(), read.next);
                let size = slice.size();
                let decoded = slice.decode(&self.limits, &self.pool);
                for chunk in decoded.chunks {
                    assert!(chunk.len() <= self.limits.max_records);
                    read.push(chunk);
                }
                match decoded.rest {
                    Rest::Done => break,
                    Rest::More(rest) => slice = rest,
                    Rest::Corrupt(corruption) => return read.stop(Some(corruption)),
                }
                assert!(slice.size() < size, "every call makes progress");
            }
            assert_eq!(read.next, end);
        }
        assert_eq!(read.next, scanned.next);
        read.stop(scanned.corrupt)
    }
}

pub(crate) struct Read {
    pub(crate) partition: TopicPartition,
    pub(crate) chunks: Vec<Chunk>,
    pub(crate) next: Position,
    pub(crate) corrupt: Option<Corruption>,
}

impl Read {
    pub(crate) fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let chunks = self.chunks.iter();
        chunks.flat_map(|chunk| chunk.iter(&self.partition))
    }

    pub(crate) fn offsets(&self) -> Vec<i64> {
        self.records().map(|record| record.offset().get()).collect()
    }

    pub(crate) fn values(&self) -> Vec<&[u8]> {
        assert_eq!(self.corrupt, None);
        self.records().map(|r| r.value().unwrap()).collect()
    }

    pub(crate) fn lens(&self) -> Vec<usize> {
        self.chunks.iter().map(Chunk::len).collect()
    }

    #[track_caller]
    pub(crate) fn assert_delivers(&self, offsets: impl IntoIterator<Item = i64>, next: i64) {
        assert_eq!(self.corrupt, None);
        assert_eq!(self.offsets(), Vec::from_iter(offsets));
        assert_eq!(self.next.offset().get(), next);
    }

    fn push(&mut self, chunk: Chunk) {
        assert_eq!(chunk.from(), self.next);
        assert!(chunk.from().offset() < chunk.next().offset());
        assert!(chunk.len() == 1 || chunk.size() <= 1 << 20);
        assert_eq!(chunk.iter(&self.partition).count(), chunk.len());
        let mut lowest = chunk.from().offset();
        for record in chunk.iter(&self.partition) {
            assert!((lowest..chunk.next().offset()).contains(&record.offset()));
            assert_eq!(record.headers().count(), record.headers().len());
            lowest = record.next_position().offset();
        }
        self.next = chunk.next();
        self.chunks.push(chunk);
    }

    fn stop(mut self, corrupt: Option<Corruption>) -> Self {
        if let Some(corruption) = &corrupt {
            assert_eq!(corruption.start(), self.next);
            assert!(corruption.resume().offset() > self.next.offset());
        }
        self.corrupt = corrupt;
        self
    }
}
