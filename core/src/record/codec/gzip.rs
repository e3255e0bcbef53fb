//! Gzip: one member, or several in a row.

use sirocco::Format;
use sirocco::deflate::Level;
use sirocco::inflate::{self, Error};

use super::{Failure, Size};

/// The most that DEFLATE can expand.
const MAX_RATIO: usize = 1032;

/// A member ends with its size.
pub(super) fn plain_size(input: &[u8]) -> Option<Size> {
    let size = u32::from_le_bytes(*input.last_chunk()?) as usize;
    (size / MAX_RATIO <= input.len()).then_some(Size::AtLeast(size))
}

pub(super) fn compress(input: &[u8], out: &mut Vec<u8>) {
    out.extend(sirocco::compress(Format::Gzip, Level::DEFAULT, input));
}

pub(super) struct Decoder(inflate::Decoder);

impl Default for Decoder {
    fn default() -> Self {
        Self(inflate::Decoder::new(Format::Gzip))
    }
}

impl Decoder {
    pub(super) fn decompress(
        &mut self,
        mut input: &[u8],
        out: &mut [u8],
    ) -> Result<usize, Failure> {
        let mut len = 0;
        while !input.is_empty() {
            self.0.reset();
            match self.0.decompress(input, &mut out[len..], true) {
                Ok(member) if member.done => {
                    input = &input[member.consumed..];
                    len += member.output.len();
                }
                Ok(_) | Err(Error::BufferFull) => return Err(Failure::Full),
                Err(error) => return Err(Failure::invalid(error)),
            }
        }
        Ok(len)
    }
}
