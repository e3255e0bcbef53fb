//! Each framing that clients write, and the memory that decompressing takes.

use std::assert_matches;
use std::io::Write;

use klamm_core::Position;
use klamm_core::record::{Compression, CorruptionCause, Rest, scan};
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use structured_zstd::encoding::{CompressionLevel, StreamingEncoder};

use crate::support::*;

/// Checks that records compressed by `compress` read back, however small the first buffer is.
#[track_caller]
fn assert_reads(codec: Compression, compress: impl Fn(&[u8]) -> Vec<u8>) {
    let text = |n| format!("{{\"id\":{n},\"state\":\"shipped\"}}").into_bytes();
    let large = (0..4000)
        .map(text)
        .chain([noise(140_000), vec![0; 300_000]]);
    for values in [vec![text(1)], vec![vec![0; 900_000]], large.collect()] {
        let plain = write(options(0, Compression::None), &values);
        let log = [with_body(&plain, codec, &compress(&plain[HEADER_LEN..]))];
        for output in [0, 1 << 20] {
            let read = fetch(&log).limit(|limits| limits.output = output).read();
            assert!(read.values() == values);
        }
    }
}

fn in_two(plain: &[u8], compress: impl Fn(&[u8]) -> Vec<u8>, between: &[u8]) -> Vec<u8> {
    let (first, second) = plain.split_at(plain.len() / 2);
    [&compress(first), between, &compress(second)].concat()
}

/// A frame that LZ4 and Zstandard readers both skip.
const SKIPPABLE: &[u8] = b"\x50\x2a\x4d\x18\x02\0\0\0hi";

pub(crate) fn gzip(plain: &[u8]) -> Vec<u8> {
    let builder = flate2::GzBuilder::new().filename("records");
    let mut encoder = builder.write(Vec::new(), flate2::Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

pub(crate) fn raw_snappy(plain: &[u8]) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(plain).unwrap()
}

fn java_snappy(plain: &[u8], version: [u8; 4]) -> Vec<u8> {
    let mut out = [&b"\x82SNAPPY\0"[..], &version, &version].concat();
    for block in plain.chunks(32 << 10).map(raw_snappy) {
        out.extend((block.len() as u32).to_be_bytes());
        out.extend(block);
    }
    out
}

pub(crate) fn lz4(plain: &[u8], frame: FrameInfo) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

pub(crate) fn streamed_zstd(plain: &[u8]) -> Vec<u8> {
    let mut encoder = StreamingEncoder::new(Vec::new(), CompressionLevel::Fastest);
    encoder.set_content_size_flag(false).unwrap();
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn gzip_reads_as_one_member_or_several() {
    assert_reads(Compression::Gzip, gzip);
    assert_reads(Compression::Gzip, |plain| in_two(plain, gzip, &[]));
}

#[test]
fn snappy_reads_raw_in_java_chunks_and_with_odd_versions() {
    let java = |plain: &[u8]| java_snappy(plain, [0, 0, 0, 1]);
    assert_reads(Compression::Snappy, raw_snappy);
    assert_reads(Compression::Snappy, java);
    assert_reads(Compression::Snappy, |p| java_snappy(p, [1, 0, 0, 0]));
    assert_reads(Compression::Snappy, |plain| in_two(plain, java, &[]));
}

#[test]
fn lz4_reads_with_every_frame_option() {
    let java = || FrameInfo::new().block_size(BlockSize::Max64KB);
    for frame in [
        java(),
        java().block_mode(BlockMode::Linked),
        java().block_checksums(true).content_checksum(true),
        java().block_size(BlockSize::Max4MB),
    ] {
        assert_reads(Compression::Lz4, |plain| lz4(plain, frame.clone()));
    }
    let sized = |plain: &[u8]| lz4(plain, java().content_size(Some(plain.len() as u64)));
    assert_reads(Compression::Lz4, |plain| in_two(plain, sized, SKIPPABLE));
}

#[test]
fn zstd_reads_without_a_declared_size_with_a_checksum_and_in_several_frames() {
    assert_reads(Compression::Zstd, streamed_zstd);
    assert_reads(Compression::Zstd, |p| in_two(p, streamed_zstd, SKIPPABLE));
    // The batch's CRC stands in for the checksum, so only its four bytes matter.
    let checksummed = |plain: &[u8]| {
        let mut frame = streamed_zstd(plain);
        frame[4] |= 0x04;
        [frame, vec![0; 4]].concat()
    };
    assert_reads(Compression::Zstd, |p| in_two(p, checksummed, &[]));
}

#[test]
fn a_bomb_is_refused_at_the_limit_exactly() {
    let plain = write(options(0, Compression::None), [vec![0; 3 << 20]]);
    let records = &plain[HEADER_LEN..];
    for (codec, body) in [
        (Compression::Gzip, gzip(records)),
        (Compression::Gzip, [gzip(records), gzip(&[])].concat()),
        (Compression::Snappy, raw_snappy(records)),
        (Compression::Lz4, lz4(records, FrameInfo::new())),
        (Compression::Zstd, streamed_zstd(records)),
    ] {
        let log = [with_body(&plain, codec, &body)];
        let read = |limit| fetch(&log).limit(|limits| limits.max_batch = limit).read();
        read(records.len()).assert_delivers([0], 1);
        for limit in [0, 1000, records.len() - 1] {
            let corruption = read(limit).corrupt.unwrap();
            assert_eq!(corruption.cause(), &CorruptionCause::TooLarge { limit });
            let named = format!("receive.message.max.bytes ({limit})");
            assert!(corruption.to_string().contains(&named), "{corruption}");
        }
    }
}

#[test]
fn a_size_that_the_data_cannot_hold_is_refused_even_without_a_limit() {
    let snappy = b"\xff\xff\xff\xff\x07\0x".to_vec();
    let zstd = b"\x28\xb5\x2f\xfd\x80\0\0\0\0\x70\x09\0\0x".to_vec();
    let mut gzip = gzip(b"x");
    *gzip.last_mut().unwrap() = 0x70;
    for (codec, body) in [
        (Compression::Snappy, snappy),
        (Compression::Zstd, zstd),
        (Compression::Gzip, gzip),
    ] {
        let fetch = fetch(&[with_body(&plain(0..1), codec, &body)]);
        let read = fetch.limit(|limits| limits.max_batch = usize::MAX).read();
        let cause = read.corrupt.unwrap().cause().clone();
        assert_matches!(cause, CorruptionCause::Codec { .. });
    }
}

#[test]
fn one_call_decompresses_about_as_much_as_it_is_asked_to() {
    for codec in CODECS {
        let log: Vec<_> = (0..40)
            .map(|offset| write(options(offset, codec), [vec![7; 50_000]]))
            .collect();
        let fetch = fetch(&log);
        let mut scanned = scan(fetch.bytes.clone(), Position::before(0), Vec::new());
        assert!(scanned.slices[0].is_compressed());

        let decoded = scanned.slices.remove(0).decode(&LIMITS, &fetch.pool);
        assert_matches!(decoded.rest, Rest::More(_));
        let about = LIMITS.output / 2..=LIMITS.output;
        assert!(about.contains(&decoded.chunks[0].size()), "{codec}");
        assert!(about.contains(&fetch.pool.lent()), "{codec}");
        fetch.read().assert_delivers(0..40, 40);
    }
}

#[test]
fn a_tiny_batch_pins_little_memory_and_not_its_frame() {
    for codec in CODECS {
        let plain = plain(0..3);
        let tiny = match codec {
            Compression::Zstd => with_body(&plain, codec, &streamed_zstd(&plain[HEADER_LEN..])),
            _ => batch(0..3, codec),
        };
        let fetch = fetch(&[tiny]);
        let read = fetch.read();
        assert!(fetch.bytes.is_unique());
        assert!((1..=2 * plain.len()).contains(&fetch.pool.lent()));

        drop(read);
        assert_eq!(fetch.pool.lent(), 0);
    }
}

#[test]
fn uncompressed_records_are_not_copied() {
    let fetch = fetch(&[plain(0..3)]);
    let read = fetch.read();
    assert_eq!(fetch.pool.lent(), 0);
    let frame = fetch.bytes.as_ptr_range();
    assert!(frame.contains(&read.values()[0].as_ptr()));
}
