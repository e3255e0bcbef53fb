//! A bad batch is reported with its range, after everything before it.

use std::assert_matches;

use klamm_core::record::{Compression, CorruptionCause as Cause};

use crate::support::*;

/// Reads a bad batch of offsets 3 to 5 between good ones. Returns the cause and where to resume.
#[track_caller]
fn report(bad: Vec<u8>) -> (Cause, i64) {
    let log = [plain(0..3), bad, plain(6..9)];
    // The bad batch may join a chunk or be split over several.
    let [joined, split] = [500, 2].map(|max| {
        let read = fetch(&log).limit(|limits| limits.max_records = max).read();
        assert_eq!((read.offsets(), read.next), (vec![0, 1, 2], position(3)));
        read.corrupt.unwrap()
    });
    assert_eq!(joined, split);
    (joined.cause().clone(), joined.resume().offset().get())
}

fn last_byte_flipped(mut batch: Vec<u8>) -> Vec<u8> {
    *batch.last_mut().unwrap() ^= 1;
    batch
}

#[test]
fn a_bad_crc_is_reported_with_the_offsets_that_it_costs() {
    for codec in Compression::ALL {
        let bad = last_byte_flipped(batch(3..6, codec));
        assert_matches!(report(bad.clone()), (Cause::Crc { .. }, 6));

        let message = fetch(&[bad]).at(3).read().corrupt.unwrap().to_string();
        assert!(message.starts_with("offsets 3 to 5 cannot be read: the batch fails its CRC"));
    }
}

#[test]
fn crcs_go_unchecked_when_asked() {
    let fetch = fetch(&[damage(plain(0..3), 17, &[0; 4])]);
    let fetch = fetch.limit(|limits| limits.check_crcs = false);
    fetch.read().assert_delivers(0..3, 3);
}

#[test]
fn damage_that_would_hide_a_batch_fails_its_crc() {
    let now_a_marker = damage(plain(3..6), ATTRIBUTES, &[0x20]);
    let now_empty = damage(plain(3..6), COUNT, &[0; 4]);
    assert_matches!(report(now_a_marker), (Cause::Crc { .. }, 6));
    assert_matches!(report(now_empty), (Cause::Crc { .. }, 6));

    let now_behind = damage(plain(0..9), LAST_OFFSET_DELTA, &[0; 4]);
    let corruption = fetch(&[now_behind]).at(4).read().corrupt.unwrap();
    assert_matches!(corruption.cause(), Cause::Crc { .. });
}

#[test]
fn a_damaged_last_offset_delta_never_skips_good_records() {
    let inflated = damage(plain(3..6), LAST_OFFSET_DELTA, &[0, 1, 0, 0]);
    assert_matches!(report(inflated.clone()), (Cause::Crc { .. }, 6));

    let last_in_response = fetch(&[inflated]).at(3).read().corrupt.unwrap();
    assert_eq!(last_in_response.resume().offset().get(), 6);
}

#[test]
fn data_that_its_codec_refuses_names_the_codec() {
    for codec in CODECS {
        let good = batch(3..6, codec);
        let cut = &good[HEADER_LEN..good.len() - 5];
        for body in [cut, b"this is not compressed"] {
            let (cause, resume) = report(with_body(&good, codec, body));
            assert_matches!(cause, Cause::Codec { .. }, "{codec}: {cause}");
            assert!(cause.to_string().contains(&codec.to_string()));
            assert_eq!(resume, 6);
        }
    }
    let unknown = reseal(damage(plain(3..6), ATTRIBUTES, &[6]));
    assert_eq!(report(unknown), (Cause::UnknownCodec { id: 6 }, 6));
}

#[test]
fn a_bad_last_record_keeps_the_whole_batch_back() {
    let good = plain(3..6);
    let last_record = good.len() - 15;
    let offset_delta = last_record + 3;
    let value_len = last_record + 5;
    let header_count = good.len() - 1;
    for (at, byte) in [
        (last_record, 0x7e),
        (offset_delta, 0),
        (offset_delta, 6),
        (value_len, 0x7e),
        (value_len, 2),
        (header_count, 2),
        (header_count, 1),
    ] {
        let bad = reseal(damage(good.clone(), at, &[byte]));
        assert_eq!(report(bad), (Cause::Record { index: 2 }, 6));
    }
}

#[test]
fn a_wrong_record_count_is_reported() {
    for count in [-1_i32, 2, 4, i32::MAX] {
        let bad = reseal(damage(plain(3..6), COUNT, &count.to_be_bytes()));
        assert_eq!(report(bad), (Cause::RecordCount { count }, 6));
    }
}

#[test]
fn an_impossible_length_is_reported() {
    for length in [i32::MIN, -1, 0, 48] {
        let bad = damage(plain(3..6), 8, &length.to_be_bytes());
        assert_eq!(report(bad), (Cause::Length { length }, 6));
    }
}

#[test]
fn offsets_that_overflow_or_run_backwards_are_reported() {
    for base_offset in [-5, 1, i64::MAX - 1] {
        let bad = damage(plain(3..6), 0, &base_offset.to_be_bytes());
        assert_matches!(report(bad), (Cause::Offsets { .. }, 4..=6));
    }
    let negative_delta = reseal(damage(plain(3..6), LAST_OFFSET_DELTA, &[0xff; 4]));
    assert_matches!(report(negative_delta), (Cause::Offsets { .. }, 4));
}

#[test]
fn other_message_formats_are_named() {
    for magic in [0, 1] {
        let last_offset = 5_i64.to_be_bytes();
        let rest = [0, 0, 0, 22, 0, 0, 0, 0, magic];
        let (cause, resume) = report([&last_offset[..], &rest, &[0xff; 17]].concat());
        assert_eq!((&cause, resume), (&Cause::OldFormat { magic }, 6));
        assert!(cause.to_string().contains("old message format"));
    }
    let future = damage(plain(3..6), 16, &[3]);
    assert_eq!(report(future), (Cause::UnknownFormat { magic: 3 }, 6));
}
