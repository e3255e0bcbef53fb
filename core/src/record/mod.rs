//! Record batches: reading them from a fetch, and writing them.
//!
//! Reading takes three steps, so that each can run where it is cheapest:
//!
//! ```text
//!             scan                 Slice::decode               Chunk::iter
//! Bytes ───────────────▶ Slice ─────────────────────▶ Chunk ───────────────▶ Record
//!         batch headers         CRC, decompression            cannot fail
//!         only                  and validation
//! ```
//!
//! Slices and chunks each cover a range of the log, and each starts where the one before it ends.
//! Offsets that hold nothing to deliver (transaction markers, aborted data, compaction holes) lie
//! inside those ranges, so a reader that moves to each chunk's end never stalls on them.
//!
//! ```
//! use klamm_core::record::{BatchOptions, BatchWriter, Limits, NewRecord, Rest, scan};
//! use klamm_core::{Pool, Position, TopicPartition};
//!
//! let mut writer = BatchWriter::new(BatchOptions::default());
//! writer.append(&NewRecord { value: Some(b"hello"), ..NewRecord::default() })?;
//!
//! let mut scanned = scan(writer.finish(), Position::before(0), Vec::new());
//! assert_eq!(scanned.next, Position::before(1));
//!
//! let limits = Limits { check_crcs: true, max_records: 500, output: 1 << 20, max_batch: 1 << 26 };
//! let decoded = scanned.slices.remove(0).decode(&limits, &Pool::new(1 << 26));
//! assert!(matches!(decoded.rest, Rest::Done));
//!
//! let partition = TopicPartition::new("greetings", 0);
//! let record = decoded.chunks[0].iter(&partition).next().unwrap();
//! assert_eq!(record.value(), Some(&b"hello"[..]));
//! # Ok::<(), klamm_core::record::BatchFull>(())
//! ```

mod aborted;
mod batch;
mod chunk;
mod chunker;
mod codec;
mod corruption;
mod fields;
mod output;
mod scan;
mod slice;
mod split;
pub(crate) mod varint;
mod view;
mod writer;

pub use aborted::AbortedTransaction;
pub(crate) use batch::HEADER_LEN as BATCH_HEADER_LEN;
pub(crate) use chunk::Bookmark;
pub use chunk::{Chunk, ChunkIter};
pub use codec::Compression;
pub(crate) use codec::Decompressor;
pub use corruption::{Corruption, CorruptionCause};
pub use scan::{Scan, scan};
pub use slice::{Decoded, Limits, Rest, Slice};
pub(crate) use split::split;
pub use view::{Header, Headers, Record, TimestampType};
pub use writer::{BatchFull, BatchOptions, BatchProducer, BatchWriter, NewRecord};
pub(crate) use writer::{max_timestamp, restamp};
