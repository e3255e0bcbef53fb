//! Zstandard: one frame or several. The Java client streams, so its frames declare no size.

use structured_zstd::decoding::errors::FrameDecoderError;
use structured_zstd::decoding::{self, FrameContentSize, FrameDecoder};
use structured_zstd::encoding::{self, CompressionLevel};

use super::{Failure, Size};

/// The most that a frame can expand: four bytes can stand for a block of 128 KiB.
const MAX_RATIO: u64 = 32 << 10;

pub(super) fn plain_size(input: &[u8]) -> Option<Size> {
    let to_usize = |size| usize::try_from(size).unwrap_or(usize::MAX);
    match decoding::find_decompressed_size(input).ok()? {
        FrameContentSize::Known(size) => Some(Size::AtLeast(to_usize(size))),
        FrameContentSize::Unknown => Some(Size::AtMost(to_usize(bound(input)?))),
    }
    .filter(|_| is_plausible(input))
}

/// The most that the frames can hold, or `None` if they are broken.
fn bound(mut input: &[u8]) -> Option<u64> {
    let mut total = 0_u64;
    while !input.is_empty() {
        total = total.saturating_add(decoding::frame_decompressed_bound(input).ok()?);
        input = input.get(decoding::find_frame_compressed_size(input).ok()?..)?;
    }
    Some(total)
}

/// Whether the frames are whole, and could hold what they declare.
fn is_plausible(input: &[u8]) -> bool {
    bound(input).is_some_and(|size| size / (2 * MAX_RATIO) <= input.len() as u64)
}

pub(super) fn compress(input: &[u8], out: &mut Vec<u8>) {
    out.extend(encoding::compress_slice_to_vec(
        input,
        CompressionLevel::Default,
    ));
}

#[derive(Default)]
pub(super) struct Decoder(FrameDecoder);

impl Decoder {
    pub(super) fn decompress(&mut self, input: &[u8], out: &mut [u8]) -> Result<usize, Failure> {
        self.0.decode_all(input, out).map_err(|error| match error {
            FrameDecoderError::TargetTooSmall if is_plausible(input) => Failure::Full,
            FrameDecoderError::TargetTooSmall => Failure::invalid("its frames are malformed"),
            error => Failure::invalid(error),
        })
    }
}
