//! Every record that a partition has ever shown, and what became of it.

use std::collections::BTreeMap;
use std::ops::Range;

use klamm_core::TopicPartition;
use uuid::Uuid;

use crate::cluster::LogView;
use crate::violation::{Checked, ensure};
use crate::{Commit, LogRecord};

/// When a record was written: in which topic of this name, and in which leader epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Era {
    pub(super) topic: u32,
    pub(super) epoch: i32,
}

/// Names a record for ever, which an offset alone does not.
pub(super) type RecordId = (i64, Era);

struct Entry {
    record: LogRecord,
    fate: Fate,
    /// Some application has finished it.
    done: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    InLog,
    Compacted,
    Expired,
}

#[derive(Default)]
pub(super) struct History {
    topic_id: Option<Uuid>,
    /// How often the topic has been recreated.
    pub(super) topic: u32,
    revision: u64,
    pub(super) start: i64,
    entries: BTreeMap<RecordId, Entry>,
    /// From each of these eras on, the log lacks what was at or above the offset.
    cuts: Vec<(Era, i64)>,
    corrupt: Vec<Range<i64>>,
    /// An application has chosen to skip what is below this.
    pub(super) waived_below: i64,
    /// Everything below this was finished when the partition was last handed over.
    pub(super) handed_over: i64,
    /// An application has moved the position or the commit itself.
    pub(super) steered: bool,
    last_commit: Option<i64>,
}

impl History {
    pub(super) fn follow(&mut self, log: &LogView<'_>, read_committed: bool) {
        if std::mem::replace(&mut self.revision, log.revision) == log.revision {
            return;
        }
        if self
            .topic_id
            .replace(log.topic_id)
            .is_some_and(|old| old != log.topic_id)
        {
            self.topic += 1;
            self.cuts.push((self.era(0), 0));
            self.last_commit = None;
        }
        for &(epoch, end) in log.cuts() {
            if !self.cuts.contains(&(self.era(epoch), end)) {
                self.cuts.push((self.era(epoch), end));
            }
        }
        self.start = log.start();
        for range in log.corrupt() {
            if !self.corrupt.contains(&range) {
                self.corrupt.push(range);
            }
        }

        let (topic, now) = (self.topic, self.era(i32::MAX));
        let id = |record: &LogRecord| {
            (
                record.offset,
                Era {
                    topic,
                    epoch: record.leader_epoch,
                },
            )
        };
        let mut visible = log.visible(read_committed).peekable();
        let mut new = Vec::new();
        for (&known, entry) in &mut self.entries {
            new.extend(std::iter::from_fn(|| {
                visible.next_if(|record| id(record) < known)
            }));
            let is_missing = visible.next_if(|record| id(record) == known).is_none();
            if is_missing && entry.fate == Fate::InLog && survives(&self.cuts, known, now) {
                entry.fate = if known.0 < self.start {
                    Fate::Expired
                } else {
                    Fate::Compacted
                };
            }
        }
        for record in new.into_iter().chain(visible) {
            let entry = Entry {
                record: record.clone(),
                fate: Fate::InLog,
                done: false,
            };
            self.entries.insert(id(record), entry);
        }
    }

    pub(super) fn era(&self, epoch: i32) -> Era {
        Era {
            topic: self.topic,
            epoch,
        }
    }

    pub(super) fn was_cut(&self) -> bool {
        !self.cuts.is_empty()
    }

    /// Whether a reader at `position` in the log of era `from` has read what era `to` lacks.
    pub(super) fn diverged(&self, position: i64, from: Era, to: Era) -> bool {
        !survives(&self.cuts, (position - 1, from), to)
    }

    pub(super) fn is_corrupt(&self, offset: i64) -> bool {
        self.corrupt.iter().any(|range| range.contains(&offset))
    }

    /// Finds a record that has been visible, and is the same in every field.
    pub(super) fn identify(&self, record: &LogRecord) -> Option<RecordId> {
        let mut candidates = self.at(record.offset..record.offset + 1).rev();
        candidates
            .find(|(_, entry)| entry.record == *record)
            .map(|(&id, _)| id)
    }

    /// The offsets within `range` that a reader of the log in `era` cannot have passed over.
    pub(super) fn owed(&self, range: Range<i64>, era: Era) -> impl Iterator<Item = i64> {
        self.at(range)
            .filter(move |&(&id, entry)| {
                entry.fate != Fate::Compacted && id.1 <= era && survives(&self.cuts, id, era)
            })
            .map(|(&(offset, _), _)| offset)
    }

    pub(super) fn finish(&mut self, id: RecordId) {
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.done = true;
        }
    }

    pub(super) fn waive_below(&mut self, offset: i64) {
        self.waived_below = self.waived_below.max(offset);
    }

    pub(super) fn check_commit(&mut self, partition: &TopicPartition, commit: &Commit) -> Checked {
        let Commit {
            client_id, offset, ..
        } = commit;
        if let Some(owner) = &commit.owner {
            ensure!(
                owner == client_id,
                CommitSafety,
                "{client_id} committed {partition}, which {owner} has"
            );
        }
        // A commit says nothing of records that were written after its leader epoch.
        let era = self.era(if commit.leader_epoch < 0 && !self.was_cut() {
            i32::MAX
        } else {
            commit.leader_epoch
        });
        if let Some(unfinished) = self.first_unfinished(*offset, era) {
            let what = format!(
                "{client_id} committed {partition} at {offset}, past unfinished offset {unfinished}"
            );
            return Err(crate::Invariant::CommitSafety.broken(what));
        }
        if let Some(last) = self.last_commit.replace(*offset) {
            let may_rewind = self.steered || self.was_cut();
            ensure!(
                *offset >= last || may_rewind,
                CommitOrder,
                "{client_id} took {partition}'s commit from {last} back to {offset}"
            );
        }
        Ok(())
    }

    /// The first record below `end` that is still in the log and that somebody has yet to finish.
    pub(super) fn first_unfinished(&self, end: i64, era: Era) -> Option<i64> {
        let now = self.era(i32::MAX);
        let mut entries = self.at(self.waived_below..end);
        let unfinished = entries.find(|&(&id, entry)| {
            !entry.done
                && entry.fate == Fate::InLog
                && id.1 <= era
                && survives(&self.cuts, id, now)
                && !self.is_corrupt(id.0)
        });
        unfinished.map(|(&(offset, _), _)| offset)
    }

    fn at(&self, offsets: Range<i64>) -> impl DoubleEndedIterator<Item = (&RecordId, &Entry)> {
        let first = Era {
            topic: 0,
            epoch: i32::MIN,
        };
        self.entries
            .range((offsets.start.min(offsets.end), first)..(offsets.end, first))
    }
}

/// Whether no truncation up to `era` has removed a record.
fn survives(cuts: &[(Era, i64)], (offset, written): RecordId, era: Era) -> bool {
    !cuts
        .iter()
        .any(|&(cut, end)| written < cut && cut <= era && end <= offset)
}
