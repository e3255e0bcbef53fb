//! Cutting a batch of our own into smaller ones.

use bytes::Bytes;

use super::batch::BatchHeader;
use super::{BatchOptions, BatchWriter, Limits, scan};
use crate::{Pool, Position, TopicPartition};

/// Gives a writer for each of `counts`, filled with that many of the batch's records.
pub(crate) fn split(batch: Bytes, counts: impl Iterator<Item = usize>) -> Vec<BatchWriter> {
    const OURS: &str = "a batch that we wrote can be read";
    let options = BatchOptions {
        compression: BatchHeader::read(&batch)
            .expect(OURS)
            .compression()
            .expect(OURS),
        ..BatchOptions::default()
    };
    let limits = Limits {
        check_crcs: false,
        max_records: usize::MAX,
        output: batch.len(),
        max_batch: i32::MAX as usize,
    };
    let (pool, anywhere) = (Pool::new(0), TopicPartition::new("", 0));
    let slices = scan(batch, Position::before(0), Vec::new()).slices;
    let chunks: Vec<_> = (slices.into_iter())
        .flat_map(|slice| slice.decode(&limits, &pool).chunks)
        .collect();

    let mut records = chunks.iter().flat_map(|chunk| chunk.iter(&anywhere));
    let piece = |count| {
        let mut writer = BatchWriter::new(options);
        for _ in 0..count {
            let record = records.next().expect(OURS);
            (writer.append_parts(
                record.timestamp(),
                record.key(),
                record.value(),
                record.headers(),
            ))
            .expect("a piece is smaller than its batch");
        }
        writer
    };
    counts.map(piece).collect()
}
