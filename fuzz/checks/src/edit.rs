//! Damage to bytes that were sound, which reaches deeper than bytes made up from nothing.

use arbitrary::{Result, Unstructured};

/// The values at which counts, lengths, offsets and epochs tend to go wrong.
const EXTREMES: [i64; 9] = [
    0,
    1,
    -1,
    -2,
    i32::MAX as i64,
    i32::MIN as i64,
    i64::MAX,
    i64::MAX - 1,
    i64::MIN,
];

/// Replaces up to `remove` bytes with `insert`.
pub(crate) struct Edit {
    at: usize,
    remove: usize,
    insert: Vec<u8>,
}

impl Edit {
    pub(crate) fn read(input: &mut Unstructured<'_>) -> Result<Self> {
        let at = input.arbitrary::<u16>()?.into();
        let overwrite = |insert: &[u8]| (insert.len(), insert.to_vec());
        let (remove, insert) = match input.int_in_range(0..=7_u8)? {
            0 | 1 => overwrite(&[input.arbitrary()?]),
            2 => overwrite(&input.int_in_range(0..=140_i16)?.to_be_bytes()),
            3 => overwrite(&input.choose(&EXTREMES)?.to_be_bytes()[4..]),
            4 => overwrite(&input.choose(&EXTREMES)?.to_be_bytes()),
            5 => overwrite(short(input)?),
            6 => (input.arbitrary::<u8>()?.into(), short(input)?.to_vec()),
            _ => (usize::MAX, short(input)?.to_vec()),
        };
        Ok(Self { at, remove, insert })
    }

    /// Leaves the first `spared` bytes alone.
    pub(crate) fn apply(&self, bytes: &mut Vec<u8>, spared: usize) {
        let Some(room) = bytes.len().checked_sub(spared) else {
            return;
        };
        let start = spared + self.at % (room + 1);
        let end = start.saturating_add(self.remove).min(bytes.len());
        bytes.splice(start..end, self.insert.iter().copied());
    }
}

/// Up to 255 bytes, after their length.
pub(crate) fn short<'a>(input: &mut Unstructured<'a>) -> Result<&'a [u8]> {
    let len = usize::from(input.arbitrary::<u8>()?);
    input.bytes(len.min(input.len()))
}
