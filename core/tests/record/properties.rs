//! Generated logs against a model, against kafka-protocol, and under damage.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::protocol::StrBytes;
use kafka_protocol::records as oracle;
use klamm_core::Position;
use klamm_core::record::{
    BatchOptions, BatchProducer, BatchWriter, Chunk, Compression, Header, NewRecord,
};
use proptest::collection::{btree_map, vec};
use proptest::option::of;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::codecs::{gzip, lz4, raw_snappy, streamed_zstd};
use crate::log::{ABORT, COMMIT, marker, transactional};
use crate::support::*;

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn codec() -> impl Strategy<Value = Compression> {
    select(&Compression::ALL[..])
}

/// Null, or of a length whose prefix takes one, two or three bytes.
fn nullable() -> impl Strategy<Value = Option<Bytes>> {
    let len = prop_oneof![8 => 0..80_usize, 1 => 8180..8200_usize];
    of(len.prop_map(|len| noise(len).into()))
}

/// One batch's records, in kafka-protocol's terms.
fn oracle_records() -> impl Strategy<Value = Vec<oracle::Record>> {
    let headers = btree_map("\\PC{0,4}", nullable(), 0..3);
    let record = (1..200_i64, 0..1_i64 << 30, nullable(), nullable(), headers);
    (vec(record, 1..12), any::<bool>()).prop_map(|(records, transactional)| {
        let mut offset = 1000;
        let record = |(gap, timestamp, key, value, headers): (i64, _, _, _, BTreeMap<_, _>)| {
            offset += gap;
            let headers = headers.into_iter();
            oracle::Record {
                transactional,
                control: false,
                delete_horizon: false,
                partition_leader_epoch: 7,
                producer_id: 42,
                producer_epoch: 3,
                timestamp_type: oracle::TimestampType::Creation,
                offset,
                sequence: offset as i32,
                timestamp,
                key,
                value,
                headers: headers
                    .map(|(k, v)| (StrBytes::from_string(k), v))
                    .collect(),
            }
        };
        records.into_iter().map(record).collect()
    })
}

fn headers(record: &oracle::Record) -> Vec<Header<'_>> {
    let headers = record.headers.iter();
    headers
        .map(|(key, value)| Header::new(key.as_str(), value.as_deref()))
        .collect()
}

#[derive(Clone, Debug)]
enum Step {
    /// A batch, in a transaction if it has a producer, and which of its records are left.
    Write(Option<i64>, Compression, Vec<bool>),
    End(i64, u8),
    Gap(i64),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let codec = prop_oneof![6 => Just(Compression::None), 1 => codec()];
    let kept = vec(proptest::bool::weighted(0.8), 1..6);
    let step = prop_oneof![
        6 => (of(0..3_i64), codec, kept).prop_map(|(id, codec, kept)| Step::Write(id, codec, kept)),
        3 => (0..3_i64, ABORT..=COMMIT).prop_map(|(id, kind)| Step::End(id, kind)),
        1 => (1..5_i64).prop_map(Step::Gap),
    ];
    vec(step, 1..25)
}

/// A partition's log, and what a reader of committed data should see in it.
#[derive(Default)]
struct Model {
    /// Each batch, with the offset after it.
    batches: Vec<(Vec<u8>, i64)>,
    visible: Vec<i64>,
    /// Producer, first offset and marker's offset.
    aborted: Vec<(i64, i64, i64)>,
}

impl Model {
    fn new(steps: Vec<Step>) -> Self {
        let mut model = Self::default();
        let mut open = BTreeMap::<i64, (i64, Vec<i64>)>::new();
        let mut end = 0;
        for step in steps
            .into_iter()
            .chain((0..3).map(|id| Step::End(id, COMMIT)))
        {
            match step {
                Step::Gap(len) => end += len,
                Step::Write(id, codec, kept) => {
                    let (options, offsets) = match id {
                        Some(id) => {
                            let (_, offsets) = open.entry(id).or_insert((end, Vec::new()));
                            (transactional(id, end, codec), offsets)
                        }
                        None => (options(end, codec), &mut model.visible),
                    };
                    let mut writer = BatchWriter::new(options);
                    for kept in kept {
                        if kept {
                            writer.append(&value(&end.to_be_bytes())).unwrap();
                            offsets.push(end);
                        } else {
                            writer.skip_offsets(1).unwrap();
                        }
                        end += 1;
                    }
                    model.batches.push((writer.finish().into(), end));
                }
                Step::End(id, kind) => {
                    let (first, offsets) = open.remove(&id).unwrap_or((end, Vec::new()));
                    match kind {
                        COMMIT => model.visible.extend(offsets),
                        _ => model.aborted.push((id, first, end)),
                    }
                    model.batches.push((marker(id, end, kind), end + 1));
                    end += 1;
                }
            }
        }
        model.visible.sort_unstable();
        model
    }

    fn end(&self) -> i64 {
        self.batches.last().unwrap().1
    }

    /// What a broker answers to a fetch at `from`.
    fn fetch(&self, from: i64) -> Fetch {
        let batches = self.batches.iter().filter(|(_, end)| *end > from);
        let batches: Vec<_> = batches.map(|(bytes, _)| bytes.clone()).collect();
        let aborted = self.aborted.iter().filter(|(.., marker)| *marker >= from);
        let aborted: Vec<_> = aborted.map(|&(id, first, _)| (id, first)).collect();
        fetch(&batches).at(from).aborted(&aborted)
    }
}

/// A chunk's offsets, checked against the values that the model wrote.
fn offsets(read: &Read, chunk: &Chunk) -> Vec<i64> {
    let records = chunk.iter(&read.partition);
    assert_eq!(records.len(), records.clone().count());
    records
        .inspect(|r| assert_eq!(r.value().unwrap(), r.offset().get().to_be_bytes()))
        .map(|record| record.offset().get())
        .collect()
}

proptest! {
    #![proptest_config(config(128))]

    #[test]
    fn we_read_what_kafka_protocol_writes(records in oracle_records(), codec in codec()) {
        let mut plain = Vec::new();
        let options = oracle::RecordEncodeOptions {
            version: 2,
            compression: oracle::Compression::None,
        };
        oracle::RecordBatchEncoder::encode(&mut plain, &records, &options).unwrap();
        let body = &plain[HEADER_LEN..];
        let body = match codec {
            Compression::None => body.to_vec(),
            Compression::Gzip => gzip(body),
            Compression::Snappy => raw_snappy(body),
            Compression::Lz4 => lz4(body, Default::default()),
            Compression::Zstd => streamed_zstd(body),
        };

        let read = fetch(&[with_body(&plain, codec, &body)]).read();
        read.assert_delivers(records.iter().map(|r| r.offset), records.last().unwrap().offset + 1);
        for (ours, theirs) in read.records().zip(&records) {
            prop_assert_eq!(ours.timestamp(), theirs.timestamp);
            prop_assert_eq!(ours.next_position(), position(theirs.offset + 1));
            prop_assert_eq!(ours.key(), theirs.key.as_deref());
            prop_assert_eq!(ours.value(), theirs.value.as_deref());
            prop_assert_eq!(Vec::from_iter(ours.headers()), headers(theirs));
        }
    }

    #[test]
    fn kafka_protocol_reads_what_we_write(records in oracle_records()) {
        let first = &records[0];
        let mut writer = BatchWriter::new(BatchOptions {
            producer: Some(BatchProducer { id: 42, epoch: 3, base_sequence: first.sequence }),
            transactional: first.transactional,
            ..options(first.offset, Compression::None)
        });
        let mut next = first.offset;
        for record in &records {
            writer.skip_offsets((record.offset - next) as u32).unwrap();
            writer.append(&NewRecord {
                timestamp: record.timestamp,
                key: record.key.as_deref(),
                value: record.value.as_deref(),
                headers: &headers(record),
            }).unwrap();
            next = record.offset + 1;
        }
        let decoded = oracle::RecordBatchDecoder::decode(&mut writer.finish()).unwrap();
        prop_assert_eq!(decoded.records, records);
    }

    #[test]
    fn a_fetch_from_anywhere_delivers_exactly_the_committed_records(
        steps in steps(),
        from in any::<Index>(),
        max_records in 1..12_usize,
        output in 0..600_usize,
    ) {
        let model = Model::new(steps);
        let from = from.index(model.end() as usize) as i64;
        let fetch = model.fetch(from).limit(|limits| {
            (limits.max_records, limits.output) = (max_records, output);
        });
        let expected = model.visible.iter().copied().filter(|&offset| offset >= from);
        fetch.read().assert_delivers(expected, model.end());
    }

    #[test]
    fn the_parts_of_a_chunk_hold_its_records_and_cover_its_range(steps in steps()) {
        let read = Model::new(steps).fetch(0).limit(|limits| limits.max_records = 9).read();
        for chunk in &read.chunks {
            let all = offsets(&read, chunk);
            for offset in chunk.from().offset().get()..=chunk.next().offset().get() {
                let tail = chunk.skip_to(Position::before(offset)).detach();
                prop_assert_eq!(tail.from(), Position::before(offset));
                prop_assert_eq!(tail.next(), chunk.next());
                let skipped = all.partition_point(|&record| record < offset);
                prop_assert_eq!(offsets(&read, &tail), &all[skipped..]);
            }

            prop_assert_eq!(chunk.singles().count(), all.len());
            let mut position = chunk.from();
            for (single, offset) in chunk.singles().zip(all) {
                prop_assert_eq!((single.from(), offsets(&read, &single)), (position, vec![offset]));
                position = single.next();
            }
            prop_assert!(chunk.is_empty() || position == chunk.next());
        }
    }
}

proptest! {
    #![proptest_config(config(512))]

    #[test]
    fn a_damaged_log_is_read_or_reported_but_never_panics(
        steps in steps(),
        edits in vec((any::<Index>(), any::<u8>()), 1..6),
    ) {
        let mut fetch = Model::new(steps).fetch(0).limit(|limits| limits.check_crcs = false);
        let mut bytes = fetch.bytes.to_vec();
        for (at, byte) in edits {
            *at.get_mut(&mut bytes) = byte;
        }
        fetch.bytes = bytes.into();
        fetch.read();
    }

    #[test]
    fn damaged_compressed_data_is_read_or_reported_but_never_panics(
        codec in codec(),
        edits in vec((any::<Index>(), any::<u8>()), 1..4),
    ) {
        let mut bytes = batch(0..80, codec);
        for (at, byte) in edits {
            *at.get_mut(&mut bytes[HEADER_LEN..]) = byte;
        }
        let read = fetch(&[reseal(bytes)]).read();
        prop_assert_eq!(read.offsets().len(), if read.corrupt.is_some() { 0 } else { 80 });
    }

    #[test]
    fn arbitrary_bytes_deliver_nothing(
        bytes in vec(prop_oneof![0..3_u8, any::<u8>()], 0..200),
        codec in codec(),
        from in -1..i64::MAX,
    ) {
        let as_body = with_body(&plain(0..50), codec, &bytes);
        prop_assert!(fetch(&[as_body]).read().corrupt.is_some());
        prop_assert!(fetch(&[bytes]).at(from).read().offsets().is_empty());
    }
}
