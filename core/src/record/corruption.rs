//! Batches that cannot be read, and the way past them.

use std::fmt;

use super::Compression;
use super::batch::BatchHeader;
use crate::Position;

/// A batch that cannot be read. Everything before it is sound.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Corruption {
    from: Position,
    resume: Position,
    cause: CorruptionCause,
}

impl Corruption {
    /// Where the good data ends.
    pub fn start(&self) -> Position {
        self.from
    }

    /// Where to seek in order to give the batch up. It is after [`start`](Self::start), except
    /// with a [missing codec](CorruptionCause::MissingCodec), whose sound batch is never given up.
    ///
    /// A damaged header may not say where its batch ends. This then errs on the early side, and
    /// the same batch may be reported again.
    pub fn resume(&self) -> Position {
        self.resume
    }

    /// What is wrong with the batch.
    pub fn cause(&self) -> &CorruptionCause {
        &self.cause
    }

    pub(crate) fn is_skippable(&self) -> bool {
        !matches!(self.cause, CorruptionCause::MissingCodec { .. })
    }

    /// `end` is the offset after the bad batch, if anything is known about it.
    pub(super) fn new(from: Position, end: Option<i64>, cause: CorruptionCause) -> Self {
        let earliest = from.offset().get().saturating_add(1);
        Self {
            from,
            resume: Position::before(end.map_or(earliest, |end| end.max(earliest))),
            cause,
        }
    }

    /// A whole batch failed to decode. `following` is the next batch's base offset.
    #[cold]
    pub(super) fn in_batch(
        from: Position,
        header: BatchHeader<'_>,
        following: Option<i64>,
        cause: CorruptionCause,
    ) -> Self {
        if let CorruptionCause::Codec { codec, .. } = cause
            && !codec.is_available()
        {
            return Self {
                from,
                resume: from,
                cause: CorruptionCause::MissingCodec { codec },
            };
        }
        let following = following.filter(|&offset| offset > header.base_offset());
        let by_delta = header.next_offset();
        let by_count = header.base_offset().saturating_add(header.count().into());
        // After a failed CRC either field may be the damaged one. The larger is safe only when
        // the next batch bounds it.
        let end = match (&cause, following) {
            (CorruptionCause::Crc { .. }, Some(_)) => by_delta.max(by_count),
            (CorruptionCause::Crc { .. }, None) => by_delta.min(by_count),
            _ => by_delta,
        };
        let mut this = Self::new(from, Some(end.min(following.unwrap_or(end))), cause);
        // Without an epoch, a truncation that follows the skip would go unnoticed.
        let epoch = header.advance(from).leader_epoch();
        this.resume = this
            .resume
            .with_leader_epoch(epoch.filter(|_| epoch >= from.leader_epoch()));
        this
    }
}

impl fmt::Display for Corruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { from, cause, .. } = self;
        if self.is_skippable() {
            let last = self.resume.offset().get() - 1;
            write!(f, "offsets {from} to {last} cannot be read: {cause}")
        } else {
            write!(f, "offset {from} cannot be read: {cause}")
        }
    }
}

impl std::error::Error for Corruption {}

/// Why a batch cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CorruptionCause {
    /// The length is too small for a header.
    #[error("the batch has an impossible length of {length} bytes")]
    Length {
        /// The length that the batch states.
        length: i32,
    },
    /// The data was written in a format from before Kafka 0.11.
    #[error("the data is in the old message format v{magic}, and only v2 is supported")]
    OldFormat {
        /// The format's version: 0 or 1.
        magic: u8,
    },
    /// The format's version is not one that Kafka has defined.
    #[error("the batch is in an unknown message format (magic byte {magic})")]
    UnknownFormat {
        /// The format's version.
        magic: u8,
    },
    /// The offsets are negative, overflow, or lie before the end of the previous batch.
    #[error(
        "the batch's offsets overflow or run backwards \
         (base offset {base_offset}, last offset delta {last_offset_delta})"
    )]
    Offsets {
        /// The first offset that the batch states.
        base_offset: i64,
        /// How far its last offset is said to be from the first.
        last_offset_delta: i32,
    },
    /// The bytes changed after the CRC was computed.
    #[error("the batch fails its CRC check (stored {stored:#010x}, computed {computed:#010x})")]
    Crc {
        /// The CRC in the header.
        stored: u32,
        /// The CRC of the bytes that arrived.
        computed: u32,
    },
    /// The codec is not one that Kafka has defined.
    #[error("the batch is compressed with unknown codec {id}")]
    UnknownCodec {
        /// The codec's number.
        id: u8,
    },
    /// The codec is not [available](Compression::is_available). Nothing is known to be wrong with
    /// the batch, so it cannot be skipped as a corrupt one can.
    #[error("decompressing the batch needs the `{codec}` feature, which this build lacks")]
    MissingCodec {
        /// The codec that the header names.
        codec: Compression,
    },
    /// The codec refused the data.
    #[error("the batch's {codec} data does not decompress: {reason}")]
    Codec {
        /// The codec that the header names.
        codec: Compression,
        /// The codec's complaint.
        reason: String,
    },
    /// The batch decompresses to more than [`Limits::max_batch`](super::Limits::max_batch).
    #[error("the batch decompresses to more than receive.message.max.bytes ({limit})")]
    TooLarge {
        /// The limit, in bytes.
        limit: usize,
    },
    /// A record does not parse, or its offset is out of order.
    #[error("record {index} of the batch is malformed")]
    Record {
        /// The record's place in the batch, from 0.
        index: usize,
    },
    /// The header's record count is wrong.
    #[error("the batch does not hold the {count} records that it declares")]
    RecordCount {
        /// The count that the batch states.
        count: i32,
    },
}
