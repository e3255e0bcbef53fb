//! The layout of a record. Validation and iteration share this parser, so they cannot disagree.

use super::{Header, varint};

#[derive(Clone, Copy)]
pub(super) struct Fields<'a> {
    pub(super) timestamp_delta: i64,
    pub(super) offset_delta: usize,
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
    /// The number of headers and then the headers, not yet parsed.
    pub(super) headers: &'a [u8],
}

impl<'a> Fields<'a> {
    /// Takes one record off the front of `bytes`.
    #[inline(always)]
    pub(super) fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        let (_unused_attributes, mut record) = varint::read_bytes(bytes)?.split_first()?;
        Some(Self {
            timestamp_delta: varint::read(&mut record)?,
            offset_delta: varint::read_count(&mut record)?,
            key: varint::read_nullable(&mut record)?,
            value: varint::read_nullable(&mut record)?,
            headers: record,
        })
    }

    /// Whether the headers parse, and end where the record does.
    #[inline(always)]
    pub(super) fn has_valid_headers(&self) -> bool {
        let mut bytes = self.headers;
        if bytes == [0] {
            return true;
        }
        let Some(count) = varint::read_count(&mut bytes) else {
            return false;
        };
        for _ in 0..count {
            if read_header(&mut bytes).is_none() {
                return false;
            }
        }
        bytes.is_empty()
    }
}

#[inline(always)]
pub(super) fn read_header<'a>(bytes: &mut &'a [u8]) -> Option<Header<'a>> {
    let key = varint::read_bytes(bytes)?;
    Some(Header::new(key, varint::read_nullable(bytes)?))
}
