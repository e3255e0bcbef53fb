//! Zigzag varints, and the byte strings that they prefix.
//!
//! Readers advance the slice that they are given, and return `None` if it ends too soon.

const MAX_LEN: usize = 10;

#[inline(always)]
pub(crate) fn read(bytes: &mut &[u8]) -> Option<i64> {
    let zigzag = read_zigzag(bytes)?;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

/// Reads a number that must not be negative.
#[inline(always)]
pub(super) fn read_count(bytes: &mut &[u8]) -> Option<usize> {
    let zigzag = read_zigzag(bytes)?;
    if is_negative(zigzag) {
        return None;
    }
    usize::try_from(zigzag >> 1).ok()
}

#[inline(always)]
pub(super) fn read_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = read_count(bytes)?;
    bytes.split_off(..len)
}

/// Reads a byte string whose length is negative if it is null.
#[inline(always)]
pub(super) fn read_nullable<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let zigzag = read_zigzag(bytes)?;
    if is_negative(zigzag) {
        return Some(None);
    }
    let len = usize::try_from(zigzag >> 1).ok()?;
    bytes.split_off(..len).map(Some)
}

#[inline(always)]
fn is_negative(zigzag: u64) -> bool {
    zigzag & 1 != 0
}

/// Branches on the width, which repeats from record to record. The processor predicts it and reads
/// on, where a branchless decoder would make each field wait for the one before.
#[inline(always)]
fn read_zigzag(bytes: &mut &[u8]) -> Option<u64> {
    let (zigzag, rest) = match **bytes {
        [only @ ..0x80, ref rest @ ..] => (u64::from(only), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => read_wide(bytes)?,
    };
    *bytes = rest;
    Some(zigzag)
}

/// Takes the slice by value, so that callers keep theirs in registers.
#[cold]
fn read_wide(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let mut zigzag = 0;
    for (index, &byte) in bytes.iter().take(MAX_LEN).enumerate() {
        zigzag |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((zigzag, &bytes[index + 1..]));
        }
    }
    None
}

#[inline]
pub(super) fn write(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[inline]
pub(super) fn write_nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    write(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

#[inline]
pub(super) fn size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline]
pub(super) fn size_nullable(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(size(-1), |bytes| size(bytes.len() as i64) + bytes.len())
}

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_at_every_width_survive_a_round_trip() {
        let edges = (0..63).flat_map(|bit| [(1 << bit) - 1, 1 << bit, -(1 << bit), !(1 << bit)]);
        for value in edges.chain([i64::MIN, i64::MAX]) {
            let mut out = Vec::new();
            write(&mut out, value);
            assert_eq!(out.len(), size(value));
            assert_eq!(read(&mut &out[..]), Some(value));
            assert_eq!(read(&mut &out[..out.len() - 1]), None);
        }
    }

    #[test]
    fn a_number_of_more_than_ten_bytes_is_refused() {
        let bytes = [[0x80; 10].as_slice(), &[0]].concat();
        assert_eq!(read(&mut &bytes[..]), None);
    }
}
