//! A build with `--no-default-features`, which `cargo xtask lint` tests.
//!
//! These are not among the core's tests, because those link the simulator and so have every codec.

#![cfg(not(any(
    feature = "gzip",
    feature = "lz4",
    feature = "snappy",
    feature = "zstd"
)))]

use std::assert_matches;

use klamm_core::Pool;
use klamm_core::record::{BatchOptions, BatchWriter, Limits, NewRecord, Rest, scan};
use klamm_std::{Compression, CorruptionCause, Error, Position, ProducerConfig};

/// The byte of a batch's attributes that names its codec.
const CODEC: usize = 22;

fn missing_codecs() -> impl Iterator<Item = Compression> {
    let codecs = Compression::ALL.into_iter();
    codecs.filter(|&codec| codec != Compression::None)
}

/// A plain batch of one record, whose header names `codec`.
fn batch(base_offset: i64, codec: Compression) -> Vec<u8> {
    let mut writer = BatchWriter::new(BatchOptions {
        base_offset,
        ..BatchOptions::default()
    });
    writer.append(&NewRecord::default()).unwrap();
    let mut batch = writer.finish().to_vec();
    batch[CODEC] |= codec as u8;
    batch
}

#[test]
fn a_producer_refuses_a_missing_codec_and_names_the_feature() {
    for codec in missing_codecs() {
        let config = ProducerConfig::builder().set("bootstrap.servers", "127.0.0.1:9092");
        let error = config.compression_type(codec).build().unwrap_err();
        assert_matches!(&error, Error::Config { key, .. } if key == "compression.type");
        assert!(error.to_string().contains(&format!("`{codec}` feature")));
    }
}

#[test]
fn reading_stops_at_a_missing_codec_and_offers_no_way_past_it() {
    let limits = Limits {
        check_crcs: false,
        max_records: 500,
        output: 1 << 20,
        max_batch: 1 << 20,
    };
    for codec in missing_codecs() {
        let log = [batch(0, Compression::None), batch(1, codec)].concat();
        let slices = scan(log.into(), Position::before(0), Vec::new()).slices;
        let (mut delivered, mut stop) = (0, None);
        for slice in slices {
            let decoded = slice.decode(&limits, &Pool::new(0));
            delivered += decoded.chunks.iter().map(|it| it.len()).sum::<usize>();
            if let Rest::Corrupt(corruption) = decoded.rest {
                stop = Some(corruption);
            }
        }

        let stop = stop.unwrap();
        assert_eq!((delivered, stop.resume()), (1, Position::before(1)));
        assert_eq!(*stop.cause(), CorruptionCause::MissingCodec { codec });
        assert!(stop.to_string().contains(&format!("`{codec}` feature")));
    }
}
