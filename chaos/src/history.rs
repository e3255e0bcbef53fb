//! What happened in a run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Millis;

/// What the clients said that they did, beside what Kafka stored.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// Each partition's values, of which the index is the offset.
    pub(crate) log: BTreeMap<i32, Vec<String>>,
    /// Each producer's sends, in the order in which it made them.
    pub(crate) sends: Vec<Vec<Send>>,
    pub(crate) groups: BTreeMap<String, Group>,
    /// What no fault excuses: an error from a poll, a gap, a process that died by itself.
    pub(crate) troubles: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Send {
    /// No two sends have the same.
    pub(crate) value: String,
    pub(crate) outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Acknowledged { partition: i32, offset: Option<i64> },
    MaybeWritten,
    NotWritten,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Group {
    /// In the order of the coordinator's log.
    pub(crate) commits: Vec<Commit>,
    pub(crate) tenures: Vec<Tenure>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Commit {
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) at: Millis,
}

/// One member's period of owning one partition.
#[derive(Clone, Debug)]
pub(crate) struct Tenure {
    pub(crate) member: String,
    pub(crate) partition: i32,
    /// The client got the partition between these times.
    pub(crate) not_before: Millis,
    pub(crate) assigned_at: Millis,
    pub(crate) delivered: Vec<Step>,
    pub(crate) finished: Vec<Step>,
    pub(crate) end: End,
}

/// A record at the time that it was delivered or finished.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Step {
    pub(crate) offset: i64,
    pub(crate) value: String,
    pub(crate) at: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) enum End {
    /// It was handed over, or the member closed.
    Released,
    /// The group went on without the member.
    Fenced,
    Killed,
}

impl History {
    /// Forgets that anyone processed the record in the middle of the first partition.
    pub fn withhold_a_record(&mut self) {
        let middle = self.log[&0].len() as i64 / 2;
        let tenures = self.groups.values_mut().flat_map(|it| &mut it.tenures);
        for tenure in tenures.filter(|it| it.partition == 0) {
            tenure.finished.retain(|step| step.offset != middle);
        }
    }
}
