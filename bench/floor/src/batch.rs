//! Record batches, trusted to be as the Java producer writes them.

use std::io::Read;

use anyhow::{Result, bail, ensure};
use bench_harness::Tally;
use bytes::Buf;

// Positions in a batch's header.
const LENGTH: usize = 8;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const RECORDS: usize = 61;

/// The whole batches of a partition's data. The broker may cut the last one short.
pub fn split(mut data: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = data.get(LENGTH..)?.try_get_u32().ok()?;
        data.split_off(..LENGTH + 4 + length as usize)
    })
}

pub fn next_offset(batch: &[u8]) -> i64 {
    base_offset(batch) + i64::from((&batch[LAST_OFFSET_DELTA..]).get_i32()) + 1
}

fn base_offset(mut batch: &[u8]) -> i64 {
    batch.get_i64()
}

pub struct Decoder {
    plain: Vec<u8>,
    zstd: zstd::bulk::Decompressor<'static>,
}

impl Decoder {
    pub fn new() -> Result<Self> {
        Ok(Self {
            // Pages that are never written cost nothing.
            plain: vec![0; 64 << 20],
            zstd: zstd::bulk::Decompressor::new()?,
        })
    }

    pub fn walk(&mut self, batch: &[u8], total: &mut Tally) -> Result<()> {
        let crc = crc_fast::crc32_iscsi(&batch[ATTRIBUTES..]);
        ensure!(crc == (&batch[CRC..]).get_u32(), "a batch fails its CRC");

        let base_offset = base_offset(batch);
        let mut records = self.decompress(batch[ATTRIBUTES + 1] & 7, &batch[RECORDS..])?;
        // A copy can stay in registers.
        let mut tally = *total;
        while !records.is_empty() {
            let record = &mut field(&mut records).unwrap_or_default();
            record.advance(1); // attributes
            varint(record); // timestamp
            let offset = base_offset + varint(record);
            tally.add(offset, field(record), field(record));
        }
        *total = tally;
        Ok(())
    }

    fn decompress<'a>(&'a mut self, codec: u8, data: &'a [u8]) -> Result<&'a [u8]> {
        let out = &mut self.plain[..];
        let length = match codec {
            0 => return Ok(data),
            1 => gzip(data, out)?,
            2 => snappy(data, out)?,
            3 => lz4(data, out)?,
            4 => self.zstd.decompress_to_buffer(data, out)?,
            _ => bail!("unknown codec {codec}"),
        };
        Ok(&self.plain[..length])
    }
}

fn gzip(data: &[u8], out: &mut [u8]) -> Result<usize> {
    let mut decoder = flate2::bufread::GzDecoder::new(data);
    let mut length = 0;
    while let read @ 1.. = decoder.read(&mut out[length..])? {
        length += read;
    }
    Ok(length)
}

/// Java's framing: a header of 16 bytes, then blocks behind big-endian lengths.
fn snappy(mut data: &[u8], out: &mut [u8]) -> Result<usize> {
    data.advance(16);
    let mut length = 0;
    while !data.is_empty() {
        let size = data.get_u32() as usize;
        length += snap::raw::Decoder::new().decompress(&data[..size], &mut out[length..])?;
        data.advance(size);
    }
    Ok(length)
}

/// A frame of independent blocks, with no optional field.
fn lz4(mut data: &[u8], out: &mut [u8]) -> Result<usize> {
    const STORED: u32 = 1 << 31;
    data.advance(7);
    let mut length = 0;
    while let word @ 1.. = data.get_u32_le() {
        let block;
        (block, data) = data.split_at((word & !STORED) as usize);
        length += if word & STORED == 0 {
            lz4_flex::block::decompress_into(block, &mut out[length..])?
        } else {
            out[length..][..block.len()].copy_from_slice(block);
            block.len()
        };
    }
    Ok(length)
}

/// Bytes behind their length, which is -1 for null.
#[inline(always)]
fn field<'a>(data: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(varint(data)).ok()?;
    data.split_off(..length)
}

#[inline(always)]
fn varint(data: &mut &[u8]) -> i64 {
    let (zigzag, size) = match **data {
        [a, ..] if a < 0x80 => (u64::from(a), 1),
        [a, b, ..] if b < 0x80 => (u64::from(a & 0x7f) | u64::from(b) << 7, 2),
        _ => long_varint(data),
    };
    *data = &data[size..];
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

#[cold]
fn long_varint(data: &[u8]) -> (u64, usize) {
    let size = data.iter().take_while(|byte| **byte >= 0x80).count() + 1;
    let groups = data[..size].iter().rev();
    let zigzag = groups.fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f));
    (zigzag, size)
}
