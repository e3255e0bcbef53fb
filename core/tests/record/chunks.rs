//! Where chunks end, and taking them apart.

use klamm_core::Position;
use klamm_core::record::Compression;

use crate::support::*;

#[test]
fn chunks_span_batches_until_they_are_full() {
    let log: Vec<_> = (0..25)
        .map(|n| batch(n * 3..n * 3 + 3, Compression::ALL[n as usize % 4]))
        .collect();
    let read = fetch(&log).limit(|limits| limits.max_records = 20).read();
    assert_eq!(read.lens(), [20, 20, 20, 15]);
    assert!(read.values().into_iter().eq((0..75).map(i64::to_be_bytes)));
}

#[test]
fn a_chunk_holds_a_mebibyte_and_a_bigger_record_goes_alone() {
    let values = [400, 400, 400, 1500, 1, 1].map(|kib| vec![1; kib << 10]);
    for codec in [Compression::None, Compression::Lz4] {
        let read = fetch(&[write(options(0, codec), &values)]).read();
        assert_eq!(read.lens(), [2, 1, 1, 2]);
    }
}

#[test]
fn a_position_outside_a_chunk_skips_to_its_nearer_end() {
    let read = fetch(&[plain(5..8)]).at(5).read();
    let chunk = &read.chunks[0];
    let before = chunk.skip_to(Position::before(0));
    assert_eq!((before.from(), before.len()), (chunk.from(), 3));
    let after = chunk.skip_to(Position::before(20));
    assert_eq!((after.from(), after.len()), (chunk.next(), 0));
}

#[test]
fn detached_chunks_and_singles_pin_nothing() {
    for codec in [Compression::None, Compression::Zstd] {
        let fetch = fetch(&[batch(0..100, codec)]);
        let mut read = fetch.read();
        let chunk = read.chunks.remove(0);
        read.chunks.extend(chunk.singles().take(99));
        read.chunks.push(chunk.skip_to(position(99)).detach());
        drop(chunk);

        assert!(fetch.bytes.is_unique());
        assert_eq!(fetch.pool.lent(), 0);
        assert!(read.chunks.iter().all(|chunk| chunk.size() <= 16));
        assert!(read.values().into_iter().eq((0..100).map(i64::to_be_bytes)));
    }
}
