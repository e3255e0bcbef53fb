//! What Kafka has stored, as the Java client reads it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use bytes::Buf;
use klamm_testkit::{Cluster, Kafka};

use crate::TOPIC;
use crate::history::Commit;

/// Each partition's values.
pub(crate) fn log(kafka: &Kafka) -> Result<BTreeMap<i32, Vec<String>>> {
    let mut log = BTreeMap::<_, Vec<_>>::new();
    for stored in kafka.read(TOPIC) {
        let values = log.entry(stored.record.partition).or_default();
        ensure!(stored.offset == values.len() as i64, "the log has a hole");
        values.push(String::from_utf8(stored.record.value.unwrap_or_default())?);
    }
    Ok(log)
}

/// Every commit that a coordinator has accepted, with its group. Kafka compacts only segments that
/// are closed, and a run does not fill one.
pub(crate) fn commits(kafka: &Kafka) -> Result<Vec<(String, Commit)>> {
    let mut commits = Vec::new();
    for (index, stored) in (0..).zip(kafka.read(Cluster::OFFSETS_TOPIC)) {
        ensure!(stored.offset == index, "the commits have been compacted");
        if let Some((key, value)) = stored.record.key.zip(stored.record.value) {
            commits.extend(parse(&key, &value).context("a stored commit cannot be read")?);
        }
    }
    Ok(commits)
}

/// Reads Kafka's `OffsetCommitKey` and `OffsetCommitValue`. Other keys hold a group's state.
fn parse(mut key: &[u8], mut value: &[u8]) -> Result<Option<(String, Commit)>> {
    if key.try_get_i16()? > 1 {
        return Ok(None);
    }
    let (group, _topic) = (string(&mut key)?, string(&mut key)?);
    let partition = key.try_get_i32()?;

    let (version, offset) = (value.try_get_i16()?, value.try_get_i64()?);
    let _leader_epoch = value.try_get_i32()?;
    let metadata = match version {
        3 => value.try_get_u16()?.into(),
        4 => match value.try_get_u8()? {
            // A varint of the length plus one. Klamm's own notes fit in one byte of it.
            length @ 1..0x80 => usize::from(length - 1),
            _ => bail!("its metadata is too long"),
        },
        _ => bail!("it has version {version}"),
    };
    value = value.get(metadata..).context("it is cut short")?;
    let commit = Commit {
        partition,
        offset,
        at: value.try_get_i64()?,
    };
    Ok(Some((group, commit)))
}

fn string(bytes: &mut &[u8]) -> Result<String> {
    let length = bytes.try_get_u16()?.into();
    let text = bytes.split_off(..length).context("it is cut short")?;
    Ok(str::from_utf8(text)?.to_owned())
}
