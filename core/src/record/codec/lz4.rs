//! LZ4 frames. They are unwrapped here because the library's reader copies every block twice.
//!
//! A frame's own checksums are skipped: the batch's CRC covers the same bytes.

use std::io::Write;

use lz4_flex::block::{self, DecompressError};
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};

use super::{Failure, Size, copy, take, take_array};

const MAGIC: u32 = 0x184d_2204;
const SKIPPABLE_MAGIC: std::ops::RangeInclusive<u32> = 0x184d_2a50..=0x184d_2a5f;

const VERSION_MASK: u8 = 0xc0;
const VERSION: u8 = 0x40;
const INDEPENDENT_BLOCKS: u8 = 0x20;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
const DICTIONARY: u8 = 0x01;

/// Set in the length of a block that is not compressed.
const STORED: u32 = 1 << 31;
/// The most that a block can expand: each further byte of a match's length adds 255.
const MAX_RATIO: usize = 255;

struct Block<'a> {
    bytes: &'a [u8],
    stored: bool,
    /// Whether it may refer to the output of its frame's earlier blocks.
    linked: bool,
    max_size: usize,
}

pub(super) fn plain_size(input: &[u8]) -> Option<Size> {
    let mut total = 0_usize;
    for_each_block(input, |block| {
        let ratio = if block.stored { 1 } else { MAX_RATIO };
        let size = block.bytes.len().saturating_mul(ratio).min(block.max_size);
        total = total.saturating_add(size);
        Ok(())
    })
    .ok()?;
    Some(Size::AtMost(total))
}

pub(super) fn decompress(input: &[u8], out: &mut [u8]) -> Result<usize, Failure> {
    let mut len = 0;
    for_each_block(input, |block| {
        let (earlier, room) = out.split_at_mut(len);
        if block.stored {
            len += copy(block.bytes, room)?;
            return Ok(());
        }
        let size = if block.linked {
            block::decompress_into_with_dict(block.bytes, room, earlier)
        } else {
            block::decompress_into(block.bytes, room)
        };
        len += size.map_err(|error| match error {
            DecompressError::OutputTooSmall { .. } => Failure::Full,
            error => Failure::invalid(error),
        })?;
        Ok(())
    })?;
    Ok(len)
}

/// Writes independent blocks, the only kind that the Java client reads.
pub(super) fn compress(input: &[u8], out: &mut Vec<u8>) {
    let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
    let mut encoder = FrameEncoder::with_frame_info(frame, out);
    encoder.write_all(input).expect("a Vec takes any write");
    encoder.finish().expect("a Vec takes any write");
}

fn for_each_block(
    mut input: &[u8],
    mut visit: impl FnMut(Block<'_>) -> Result<(), Failure>,
) -> Result<(), Failure> {
    while !input.is_empty() {
        match take_u32(&mut input)? {
            MAGIC => read_frame(&mut input, &mut visit)?,
            magic if SKIPPABLE_MAGIC.contains(&magic) => {
                let len = take_u32(&mut input)?;
                take(&mut input, len as usize)?;
            }
            _ => return Err(Failure::invalid("it is not an LZ4 frame")),
        }
    }
    Ok(())
}

fn read_frame(
    input: &mut &[u8],
    visit: &mut impl FnMut(Block<'_>) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let [flags, descriptor] = take_array(input)?;
    if flags & VERSION_MASK != VERSION {
        return Err(Failure::invalid("the frame has an unknown version"));
    }
    if flags & DICTIONARY != 0 {
        return Err(Failure::invalid("the frame needs a dictionary"));
    }
    let max_size = 1 << (8 + 2 * (descriptor >> 4 & 7));
    let optional = |flag, len| if flags & flag == 0 { 0 } else { len };
    let header_checksum = 1;
    take(input, optional(CONTENT_SIZE, 8) + header_checksum)?;

    let mut linked = false;
    while let len @ 1.. = take_u32(input)? {
        visit(Block {
            bytes: take(input, (len & !STORED) as usize)?,
            stored: len & STORED != 0,
            linked,
            max_size,
        })?;
        take(input, optional(BLOCK_CHECKSUMS, 4))?;
        linked = flags & INDEPENDENT_BLOCKS == 0;
    }
    take(input, optional(CONTENT_CHECKSUM, 4))?;
    Ok(())
}

fn take_u32(input: &mut &[u8]) -> Result<u32, Failure> {
    take_array(input).map(u32::from_le_bytes)
}
