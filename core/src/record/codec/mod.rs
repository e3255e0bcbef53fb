//! Compression, framed as Kafka's clients frame it.
//!
//! Every codec decompresses straight into the caller's buffer and keeps no window of its own.

#![cfg_attr(
    not(all(
        feature = "gzip",
        feature = "lz4",
        feature = "snappy",
        feature = "zstd"
    )),
    allow(dead_code, reason = "each codec uses only some of what they share")
)]

#[cfg(not(all(
    feature = "gzip",
    feature = "lz4",
    feature = "snappy",
    feature = "zstd"
)))]
mod absent;
#[cfg(feature = "gzip")]
mod gzip;
#[cfg(feature = "lz4")]
mod lz4;
#[cfg(feature = "snappy")]
mod snappy;
#[cfg(feature = "zstd")]
mod zstd;

use std::fmt;

#[cfg(not(feature = "gzip"))]
use self::absent as gzip;
#[cfg(not(feature = "lz4"))]
use self::absent as lz4;
#[cfg(not(feature = "snappy"))]
use self::absent as snappy;
#[cfg(not(feature = "zstd"))]
use self::absent as zstd;

/// How a batch's records are compressed. Each codec needs the crate feature of its name, and all
/// four are on by default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Compression {
    /// They are not.
    #[default]
    None = 0,
    /// Gzip.
    Gzip = 1,
    /// Snappy: written in the Java client's chunks, and read either so or as one raw block.
    Snappy = 2,
    /// LZ4 frames.
    Lz4 = 3,
    /// Zstandard.
    Zstd = 4,
}

impl Compression {
    /// Every choice, available or not, in the order of Kafka's codec numbers.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// Whether this build can read and write it.
    pub const fn is_available(self) -> bool {
        match self {
            Self::None => true,
            Self::Gzip => cfg!(feature = "gzip"),
            Self::Snappy => cfg!(feature = "snappy"),
            Self::Lz4 => cfg!(feature = "lz4"),
            Self::Zstd => cfg!(feature = "zstd"),
        }
    }

    pub(super) fn from_wire(id: u8) -> Option<Self> {
        Self::ALL.get(usize::from(id)).copied()
    }

    /// What the framing tells of the decompressed size. Broken framing is left for `decompress`.
    pub(super) fn plain_size(self, input: &[u8]) -> Size {
        let size = match self {
            Self::None => Some(Size::AtLeast(input.len())),
            Self::Gzip => gzip::plain_size(input),
            Self::Snappy => snappy::plain_size(input),
            Self::Lz4 => lz4::plain_size(input),
            Self::Zstd => zstd::plain_size(input),
        };
        size.unwrap_or(Size::AtLeast(0))
    }

    /// Appends the compressed form of `input` to `out`.
    pub(super) fn compress(self, input: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::None => out.extend_from_slice(input),
            Self::Gzip => gzip::compress(input, out),
            Self::Snappy => snappy::compress(input, out),
            Self::Lz4 => lz4::compress(input, out),
            Self::Zstd => zstd::compress(input, out),
        }
    }
}

/// Prints the name that `compression.type` takes.
impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        })
    }
}

/// What is known of a size before decompressing.
pub(super) enum Size {
    /// The data declares this much, and it is almost always exact.
    AtLeast(usize),
    /// The data's blocks can hold this much, which may be far more than they do.
    AtMost(usize),
}

#[derive(Debug, PartialEq)]
pub(super) enum Failure {
    /// The output needs a larger buffer.
    Full,
    Invalid(String),
}

impl Failure {
    fn invalid(reason: impl fmt::Display) -> Self {
        Self::Invalid(reason.to_string())
    }

    fn truncated() -> Self {
        Self::invalid("it ends too soon")
    }
}

/// Keeps the codecs' tables from one batch to the next.
#[derive(Default)]
pub(crate) struct Decompressor {
    gzip: Option<Box<gzip::Decoder>>,
    zstd: Option<Box<zstd::Decoder>>,
}

impl fmt::Debug for Decompressor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decompressor").finish_non_exhaustive()
    }
}

impl Decompressor {
    /// Decompresses all of `input` to the start of `out`, and returns the size.
    pub(super) fn decompress(
        &mut self,
        codec: Compression,
        input: &[u8],
        out: &mut [u8],
    ) -> Result<usize, Failure> {
        match codec {
            Compression::None => copy(input, out),
            Compression::Gzip => self.gzip.get_or_insert_default().decompress(input, out),
            Compression::Snappy => snappy::decompress(input, out),
            Compression::Lz4 => lz4::decompress(input, out),
            Compression::Zstd => self.zstd.get_or_insert_default().decompress(input, out),
        }
    }
}

fn copy(input: &[u8], out: &mut [u8]) -> Result<usize, Failure> {
    let out = out.get_mut(..input.len()).ok_or(Failure::Full)?;
    out.copy_from_slice(input);
    Ok(input.len())
}

fn take<'a>(input: &mut &'a [u8], len: usize) -> Result<&'a [u8], Failure> {
    input.split_off(..len).ok_or_else(Failure::truncated)
}

fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], Failure> {
    let (array, rest) = input.split_first_chunk().ok_or_else(Failure::truncated)?;
    *input = rest;
    Ok(*array)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_of_any_size_too_small_is_reported_as_full() {
        let mut rng = fastrand::Rng::with_seed(1);
        let words: [&[u8]; 4] = [b"alpha", b"beta", &[0; 90], b"gamma"];
        let mut plain = Vec::new();
        while plain.len() < 3000 {
            plain.extend(words[rng.usize(..4)]);
            plain.push(rng.u8(..16));
        }
        for codec in Compression::ALL.into_iter().filter(|it| it.is_available()) {
            let mut input = Vec::new();
            codec.compress(&plain, &mut input);
            let mut decompressor = Decompressor::default();
            let mut out = vec![0; plain.len()];
            for len in 0..plain.len() {
                let result = decompressor.decompress(codec, &input, &mut out[..len]);
                assert_eq!(result, Err(Failure::Full), "{codec} into {len} bytes");
            }
            let result = decompressor.decompress(codec, &input, &mut out);
            assert_eq!((result, &out), (Ok(plain.len()), &plain), "{codec}");
        }
    }
}
