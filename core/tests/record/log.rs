//! What real logs hold: compaction holes, transactions, nulls, and responses that are cut short.

use std::ops::Range;

use klamm_core::record::{
    BatchOptions, BatchProducer, BatchWriter, Compression, Header, NewRecord, TimestampType,
};
use klamm_core::{LeaderEpoch, Position};

use crate::support::*;

pub(crate) const ABORT: u8 = 0;
pub(crate) const COMMIT: u8 = 1;

pub(crate) fn transactional(id: i64, base_offset: i64, codec: Compression) -> BatchOptions {
    BatchOptions {
        transactional: true,
        producer: Some(BatchProducer {
            id,
            epoch: 0,
            base_sequence: 0,
        }),
        ..options(base_offset, codec)
    }
}

fn data(producer: i64, offsets: Range<i64>) -> Vec<u8> {
    let options = transactional(producer, offsets.start, Compression::None);
    write(options, offsets.map(i64::to_be_bytes))
}

fn control(producer: i64, offset: i64) -> BatchWriter {
    BatchWriter::new(BatchOptions {
        control: true,
        ..transactional(producer, offset, Compression::None)
    })
}

pub(crate) fn marker(producer: i64, offset: i64, kind: u8) -> Vec<u8> {
    let mut writer = control(producer, offset);
    let record = NewRecord {
        key: Some(&[0, 0, 0, kind]),
        ..value(&[0; 6])
    };
    writer.append(&record).unwrap();
    writer.finish().into()
}

/// A batch of `offsets` from which compaction has removed all but `survivors`.
fn compacted(offsets: Range<i64>, survivors: &[i64], codec: Compression) -> Vec<u8> {
    let mut writer = BatchWriter::new(options(offsets.start, codec));
    for offset in offsets {
        if survivors.contains(&offset) {
            writer.append(&value(b"kept")).unwrap();
        } else {
            writer.skip_offsets(1).unwrap();
        }
    }
    writer.finish().into()
}

#[test]
fn a_fetch_past_the_last_survivor_of_compaction_moves_beyond_the_batch() {
    for codec in Compression::ALL {
        let log = [compacted(0..10, &[1, 4], codec)];
        fetch(&log).read().assert_delivers([1, 4], 10);

        let read = fetch(&log).at(5).read();
        read.assert_delivers([], 10);
        assert_eq!(read.next, position(10));
    }
}

#[test]
fn batches_with_no_records_are_stepped_over() {
    let empty_data = compacted(2..6, &[], Compression::None);
    let empty_marker = control(1, 6).finish().into();
    let log = [plain(0..2), empty_data, empty_marker, plain(7..8)];
    fetch(&log).read().assert_delivers([0, 1, 7], 8);
    fetch(&log[1..3]).at(2).read().assert_delivers([], 7);
}

#[test]
fn a_response_of_only_markers_or_aborted_data_delivers_nothing_and_advances() {
    let markers = [marker(1, 0, COMMIT), marker(2, 1, ABORT)];
    fetch(&markers).read().assert_delivers([], 2);

    let unfinished = fetch(&[data(1, 5..9), data(1, 9..12)]).at(5);
    unfinished.aborted(&[(1, 2)]).read().assert_delivers([], 12);
}

#[test]
fn a_lone_abort_marker_does_not_hide_what_its_producer_commits_later() {
    let log = [marker(1, 0, ABORT), data(1, 1..3), marker(1, 3, COMMIT)];
    fetch(&log).read().assert_delivers([1, 2], 4);
    let listed = fetch(&log).aborted(&[(1, 0)]);
    listed.read().assert_delivers([1, 2], 4);
}

#[test]
fn an_abort_marker_emptied_by_compaction_still_ends_its_transaction() {
    let log = [data(1, 0..2), control(1, 2).finish().into(), data(1, 3..4)];
    let fetch = fetch(&log).aborted(&[(1, 0)]);
    fetch.read().assert_delivers([3], 4);
}

#[test]
fn interleaved_aborts_are_hidden_whatever_the_order_of_their_list() {
    let log = [
        data(1, 0..2),
        data(2, 2..3),
        plain(3..4),
        marker(1, 4, ABORT),
        data(1, 5..6),
        marker(2, 6, ABORT),
        marker(1, 7, COMMIT),
        data(1, 8..9),
        marker(1, 9, ABORT),
    ];
    let read = fetch(&log).aborted(&[(1, 8), (1, 0), (2, 2)]).read();
    read.assert_delivers([3, 5], 10);
    assert_eq!(read.lens(), [2], "one chunk spans the hidden batches");

    let uncommitted = fetch(&log).read();
    uncommitted.assert_delivers([0, 1, 2, 3, 5, 8], 10);
}

#[test]
fn an_aborted_transaction_stays_hidden_across_slices() {
    let mut log: Vec<_> = (0..150)
        .map(|n| data(1, n * 1000..n * 1000 + 1000))
        .collect();
    log.extend([marker(1, 150_000, ABORT), data(1, 150_001..150_002)]);
    let read = fetch(&log).aborted(&[(1, 0)]).read();
    read.assert_delivers([150_001], 150_002);
    assert!(read.chunks.len() > 1);
}

#[test]
fn a_response_cut_at_any_byte_delivers_its_whole_batches() {
    let offsets = (0..).step_by(3);
    let batches = Compression::ALL.into_iter().zip(offsets);
    let log: Vec<_> = batches.map(|(codec, n)| batch(n..n + 3, codec)).collect();
    let bytes = log.concat();
    for cut in 0..=bytes.len() {
        let whole = (1..=log.len()).filter(|&n| log[..n].concat().len() <= cut);
        let end = 3 * whole.count() as i64;
        let read = fetch(&[bytes[..cut].to_vec()]).read();
        read.assert_delivers(0..end, end);
    }
}

#[test]
fn batches_before_the_fetch_position_do_not_move_it_back() {
    let log = [plain(0..3), plain(3..6)];
    fetch(&log).at(4).read().assert_delivers([4, 5], 6);
    assert_eq!(fetch(&log).at(9).read().next, Position::before(9));
}

#[test]
fn nulls_stay_distinct_from_empties_and_headers_keep_their_order_and_repeats() {
    let headers = [
        Header::new("b", None),
        Header::new("a", Some(b"")),
        Header::new("b", Some(b"again")),
        Header::new(b"\xffx", None),
    ];
    let mut writer = BatchWriter::new(options(0, Compression::None));
    let empty = NewRecord {
        key: Some(b""),
        headers: &headers,
        ..value(b"")
    };
    writer.append(&NewRecord::default()).unwrap();
    writer.append(&empty).unwrap();

    let read = fetch(&[writer.finish().into()]).read();
    let records: Vec<_> = read.records().collect();
    assert_eq!((records[0].key(), records[0].value()), (None, None));
    assert_eq!(records[0].headers().len(), 0);
    assert_eq!(records[1].key(), Some(&[][..]));
    assert_eq!(records[1].value(), Some(&[][..]));
    assert_eq!(Vec::from_iter(records[1].headers()), headers);
    assert_eq!(records[1].headers().last().unwrap().key(), "\u{fffd}x");
}

#[test]
fn log_append_time_replaces_every_timestamp_of_its_batch() {
    for (timestamp_type, expected) in [
        (TimestampType::Create, [50, 90, 20]),
        (TimestampType::LogAppend, [90, 90, 90]),
    ] {
        let mut writer = BatchWriter::new(BatchOptions {
            timestamp_type,
            ..BatchOptions::default()
        });
        for timestamp in [50, 90, 20] {
            let record = NewRecord {
                timestamp,
                ..NewRecord::default()
            };
            writer.append(&record).unwrap();
        }
        let read = fetch(&[writer.finish().into()]).read();
        let times = read.records().map(|r| (r.timestamp_type(), r.timestamp()));
        assert!(times.eq(expected.map(|time| (timestamp_type, time))));
    }
}

#[test]
fn positions_carry_the_leader_epoch_of_the_record_behind_them() {
    let later = BatchOptions {
        leader_epoch: LeaderEpoch::new(8),
        ..options(2, Compression::None)
    };
    let log = [plain(0..2), write(later, ["x"])];
    let read = fetch(&log).limit(|limits| limits.max_records = 2).read();

    let end = Position::before(3).with_leader_epoch(LeaderEpoch::new(8));
    let positions = read.records().map(|record| record.next_position());
    assert!(positions.eq([position(1), position(2), end]));
    assert_eq!((read.chunks[0].next(), read.next), (position(2), end));
}

#[test]
fn debug_output_shows_no_payload() {
    let record = NewRecord {
        key: Some(b"secret"),
        headers: &[Header::new("token", Some(b"secret"))],
        ..value(b"secret")
    };
    let mut writer = BatchWriter::new(BatchOptions::default());
    writer.append(&record).unwrap();
    let mut text = format!("{record:?} {writer:?}");

    let read = fetch(&[writer.finish().into()]).read();
    let record = read.records().next().unwrap();
    text += &format!("{:?} {record:?} {:?}", read.chunks, record.headers());
    assert!(text.contains("orders-3") && text.contains("token"));
    assert!(!text.contains("secret") && !text.contains("115, 101"));
}

#[test]
fn a_writer_out_of_offsets_refuses_a_record_and_keeps_the_others() {
    let mut writer = BatchWriter::new(BatchOptions::default());
    writer.append(&value(b"first")).unwrap();
    writer.skip_offsets(i32::MAX as u32 - 1).unwrap();
    writer.append(&value(b"second")).unwrap_err();

    let read = fetch(&[writer.finish().into()]).read();
    read.assert_delivers([0], i32::MAX.into());
}
