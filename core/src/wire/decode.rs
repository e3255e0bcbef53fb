//! Decoding messages without trusting the counts in them.

use std::ops::Range;

use bytes::{Buf, Bytes};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

/// The most elements that one array of a message may have.
pub(crate) const MAX_ARRAY_LEN: usize = 1 << 18;

pub(crate) fn decode<M: Decodable>(mut bytes: Bytes, version: i16) -> Result<M, String> {
    decode_front(&mut bytes, version)
}

/// Decodes from the front of `bytes`, and leaves the rest there.
pub(crate) fn decode_front<M: Decodable>(bytes: &mut Bytes, version: i16) -> Result<M, String> {
    M::decode(&mut Capped(bytes), version).map_err(|error| error.to_string().trim().to_owned())
}

/// kafka-protocol checks an array's count against `remaining()` and then allocates that many
/// structs, so a large frame could ask for gigabytes. This understates `remaining()`, while byte
/// fields still see the true length and stay zero-copy.
struct Capped<'a>(&'a mut Bytes);

impl Buf for Capped<'_> {
    fn remaining(&self) -> usize {
        self.0.len().min(MAX_ARRAY_LEN)
    }

    fn chunk(&self) -> &[u8] {
        &self.0[..self.remaining()]
    }

    fn advance(&mut self, count: usize) {
        self.0.advance(count);
    }
}

impl ByteBuf for Capped<'_> {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.0.peek_bytes(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.0.get_bytes(size)
    }

    fn try_peek_bytes(&mut self, range: Range<usize>) -> Result<Bytes, NotEnoughBytesError> {
        self.0.try_peek_bytes(range)
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        self.0.try_get_bytes(size)
    }
}

#[cfg(test)]
mod tests {
    use bytes::BufMut;
    use kafka_protocol::messages::FetchResponse;

    use super::*;

    #[test]
    fn a_huge_array_count_is_refused_before_anything_is_allocated() {
        let mut frame = Vec::new();
        frame.put_i32(0);
        frame.put_i32(40 << 20);
        frame.resize(50 << 20, 0);

        let error = decode::<FetchResponse>(frame.into(), 4).unwrap_err();

        assert!(error.contains(&MAX_ARRAY_LEN.to_string()), "{error}");
    }
}
