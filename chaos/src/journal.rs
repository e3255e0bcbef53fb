//! What a member writes down as it works, so that it is known even if the member is killed.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::Millis;
use crate::history::{End, Step, Tenure};

/// One line. A tenure is named by how many `Assigned` lines precede its own.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) enum Entry {
    Assigned {
        partition: i32,
        not_before: Millis,
        at: Millis,
    },
    Delivered(usize, Step),
    Finished(usize, Step),
    Ended(usize, End, Millis),
    Trouble(String),
}

pub(crate) struct Journal(File);

impl Journal {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        Ok(Self(File::create(path)?))
    }

    /// The entry is with the kernel when this returns.
    pub(crate) fn write(&mut self, entry: &Entry) -> Result<()> {
        let line = serde_json::to_string(entry)? + "\n";
        Ok(self.0.write_all(line.as_bytes())?)
    }
}

/// A member's tenures. Those that it did not live to end count as [`End::Killed`].
pub(crate) fn read(path: &Path, member: &str, troubles: &mut Vec<String>) -> Result<Vec<Tenure>> {
    let text = fs::read_to_string(path).with_context(|| format!("{member} has no journal"))?;
    let mut tenures: Vec<Tenure> = Vec::new();
    // A kill may cut the last line short.
    for line in text.split_inclusive('\n').filter(|it| it.ends_with('\n')) {
        match serde_json::from_str(line)? {
            Entry::Assigned {
                partition,
                not_before,
                at,
            } => tenures.push(Tenure {
                member: member.to_owned(),
                partition,
                not_before,
                assigned_at: at,
                delivered: Vec::new(),
                finished: Vec::new(),
                end: End::Killed,
            }),
            Entry::Delivered(tenure, step) => tenures[tenure].delivered.push(step),
            Entry::Finished(tenure, step) => tenures[tenure].finished.push(step),
            Entry::Ended(tenure, end, _) => tenures[tenure].end = end,
            Entry::Trouble(what) => troubles.push(format!("{member}: {what}")),
        }
    }
    Ok(tenures)
}
