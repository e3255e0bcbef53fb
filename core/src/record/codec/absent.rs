//! Stands in for a codec whose feature is off.

use super::{Failure, Size};

pub(super) fn plain_size(_: &[u8]) -> Option<Size> {
    None
}

pub(super) fn decompress(_: &[u8], _: &mut [u8]) -> Result<usize, Failure> {
    Err(Failure::invalid("its feature is off"))
}

/// A producer never gets here: its configuration has refused the codec.
pub(super) fn compress(_: &[u8], _: &mut Vec<u8>) {
    panic!("the batch's codec needs a feature that this build lacks");
}

#[derive(Default)]
pub(super) struct Decoder;

impl Decoder {
    pub(super) fn decompress(&mut self, input: &[u8], out: &mut [u8]) -> Result<usize, Failure> {
        decompress(input, out)
    }
}
