//! Snappy: one raw block, as librdkafka writes it, or the chunks of Java's snappy library.

use bytes::BufMut;
use snap::raw;

use super::{Failure, Size, take, take_array};

/// Starts Java's framing. No raw block starts so, since a block cannot open with a copy.
const MAGIC: &[u8] = b"\x82SNAPPY\0";
/// Two version numbers follow the magic. Some clients write them little-endian, so we ignore them.
const VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const CHUNK_SIZE: usize = 32 << 10;
/// The most that a block can expand: three bytes can copy 64.
const MAX_RATIO: usize = 22;

pub(super) fn plain_size(input: &[u8]) -> Option<Size> {
    let mut total = 0_usize;
    for_each_block(input, |_, size| {
        total = total.saturating_add(size);
        Ok(())
    })
    .ok()?;
    Some(Size::AtLeast(total))
}

pub(super) fn decompress(input: &[u8], out: &mut [u8]) -> Result<usize, Failure> {
    let mut len = 0;
    for_each_block(input, |block, size| {
        let out = out[len..].get_mut(..size).ok_or(Failure::Full)?;
        len += raw::Decoder::new()
            .decompress(block, out)
            .map_err(Failure::invalid)?;
        Ok(())
    })?;
    Ok(len)
}

pub(super) fn compress(input: &[u8], out: &mut Vec<u8>) {
    out.put_slice(MAGIC);
    out.put_slice(&VERSIONS);
    let mut encoder = raw::Encoder::new();
    let mut block = vec![0; raw::max_compress_len(input.len().min(CHUNK_SIZE))];
    for chunk in input.chunks(CHUNK_SIZE) {
        let len = encoder
            .compress(chunk, &mut block)
            .expect("the block has room for any chunk");
        out.put_u32(len as u32);
        out.put_slice(&block[..len]);
    }
}

/// Visits each raw block, with the size that it declares.
fn for_each_block(
    mut input: &[u8],
    mut visit: impl FnMut(&[u8], usize) -> Result<(), Failure>,
) -> Result<(), Failure> {
    if !input.starts_with(MAGIC) {
        return visit(input, declared_size(input)?);
    }
    while !input.is_empty() {
        // Streams may be concatenated, header and all.
        if input.starts_with(MAGIC) {
            take(&mut input, MAGIC.len() + VERSIONS.len())?;
            continue;
        }
        let len = u32::from_be_bytes(take_array(&mut input)?);
        let block = take(&mut input, len as usize)?;
        visit(block, declared_size(block)?)?;
    }
    Ok(())
}

fn declared_size(block: &[u8]) -> Result<usize, Failure> {
    let size = raw::decompress_len(block).map_err(Failure::invalid)?;
    if size / MAX_RATIO > block.len() {
        return Err(Failure::invalid("a block declares more than it can hold"));
    }
    Ok(size)
}
