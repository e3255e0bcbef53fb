//! From a record's key to its partition, as other clients do it.

use crc_fast::CrcAlgorithm;

use crate::ProducerRecord;
use crate::config::Partitioning;

/// What decides a record's partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    Partition(i32),
    Hash(u32),
    /// The topic's current batch, wherever that goes.
    Sticky,
    /// The application's partitioner, once it is told how many there are.
    Ask,
}

impl Placement {
    #[inline]
    pub(crate) fn of(record: &ProducerRecord<'_>, rule: Partitioning) -> Self {
        if let Some(partition) = record.partition {
            return Self::Partition(partition);
        }
        match (rule, record.key.as_deref()) {
            (Partitioning::Random, _)
            | (Partitioning::Murmur2Random, None)
            | (Partitioning::ConsistentRandom, None | Some([])) => Self::Sticky,
            (Partitioning::Murmur2Random | Partitioning::Murmur2, key) => {
                Self::Hash(murmur2(key.unwrap_or_default()) & 0x7fff_ffff)
            }
            (Partitioning::ConsistentRandom | Partitioning::Consistent, key) => {
                let key = key.unwrap_or_default();
                Self::Hash(crc_fast::checksum(CrcAlgorithm::Crc32IsoHdlc, key) as u32)
            }
        }
    }
}

/// MurmurHash2, with the Java client's seed.
#[inline]
fn murmur2(key: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const FACTOR: u32 = 0x5bd1_e995;
    let scramble = |word: u32, shift: u32| (word ^ word >> shift).wrapping_mul(FACTOR);

    let (words, tail) = key.as_chunks();
    let mut hash = SEED ^ key.len() as u32;
    for &word in words {
        let word = u32::from_le_bytes(word).wrapping_mul(FACTOR);
        hash = hash.wrapping_mul(FACTOR) ^ scramble(word, 24);
    }
    if !tail.is_empty() {
        let word = (tail.iter()).rfold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ word).wrapping_mul(FACTOR);
    }
    hash = scramble(hash, 13);
    hash ^ hash >> 15
}
