//! A group's journals against the log and the coordinator's commits.

use std::collections::{BTreeMap, BTreeSet};

use super::{Property, Verdict};
use crate::Millis;
use crate::history::{Commit, End, Group, Tenure};

pub(super) fn check(
    name: &str,
    group: &Group,
    log: &BTreeMap<i32, Vec<String>>,
    verdict: &mut Verdict,
) {
    let committed = group.commits.iter().map(|it| it.partition);
    let owned = group.tenures.iter().map(|it| it.partition);
    let numbers: BTreeSet<_> = log.keys().copied().chain(committed).chain(owned).collect();
    let (mut processed, mut held_back) = (0, 0);
    for number in numbers {
        let commits = group.commits.iter().filter(|it| it.partition == number);
        let tenures = group.tenures.iter().filter(|it| it.partition == number);
        let mut partition = Partition {
            label: format!("{name}, partition {number}"),
            log: log.get(&number).map_or(&[], Vec::as_slice),
            commits: commits.collect(),
            tenures: tenures.filter(|it| !it.delivered.is_empty()).collect(),
            verdict,
        };
        partition.tenures.sort_by_key(|it| it.assigned_at);
        let finished_at = partition.check_processed();
        processed += finished_at.iter().flatten().count();
        held_back += partition.check_commits(&finished_at);
        partition.check_repeats();
    }

    let finished: usize = group.tenures.iter().map(|it| it.finished.len()).sum();
    let ended = |end| {
        let tenures = group.tenures.iter();
        tenures
            .filter(|it| it.end == end && !it.delivered.is_empty())
            .count()
    };
    verdict.count(
        &format!("group {name}"),
        &[
            ("records processed", processed),
            ("commits stored", group.commits.len()),
            ("commits that stopped at an unfinished record", held_back),
            ("partitions handed over", ended(End::Released)),
        ],
        &[
            ("partitions taken from a killed member", ended(End::Killed)),
            ("partitions taken from a fenced member", ended(End::Fenced)),
            ("repeats", finished - processed),
        ],
    );
}

struct Partition<'a> {
    label: String,
    log: &'a [String],
    commits: Vec<&'a Commit>,
    /// Those that got any records, in the order in which they began.
    tenures: Vec<&'a Tenure>,
    verdict: &'a mut Verdict,
}

impl Partition<'_> {
    /// Gives the time at which each record was first finished.
    fn check_processed(&mut self) -> Vec<Option<Millis>> {
        let mut finished_at = vec![None; self.log.len()];
        for tenure in self.tenures.clone() {
            for step in &tenure.finished {
                let index = step.offset as usize;
                if self.log.get(index) == Some(&step.value) {
                    let first = finished_at[index].get_or_insert(step.at);
                    *first = step.at.min(*first);
                } else {
                    let detail = format!("{} got {step:?}, unlike the log", tenure.member);
                    self.breach(Property::Processed, detail);
                }
            }
        }
        for (offset, _) in finished_at.iter().enumerate().filter(|it| it.1.is_none()) {
            let detail = format!("nobody processed {} at offset {offset}", self.log[offset]);
            self.breach(Property::Processed, detail);
        }
        let (last, end) = (
            self.commits.last().map_or(0, |it| it.offset),
            self.log.len(),
        );
        if last != end as i64 {
            let detail = format!("the last commit is {last}, and the log ends at {end}");
            self.breach(Property::Processed, detail);
        }
        finished_at
    }

    /// Counts the commits that had the chance to go wrong: a later record was finished already.
    fn check_commits(&mut self, finished_at: &[Option<Millis>]) -> usize {
        let time = |offset: usize| finished_at.get(offset).copied().flatten();
        // For each position, the record below it that was finished last, or never.
        let mut slowest = vec![None];
        for offset in 0..finished_at.len() {
            let this = (time(offset).unwrap_or(Millis::MAX), offset);
            slowest.push(slowest[offset].max(Some(this)));
        }

        let mut held_back = 0;
        for commit in self.commits.clone() {
            let position = commit.offset as usize;
            match slowest.get(position) {
                None => self.breach(Property::Commits, format!("{commit:?} is beyond the log")),
                Some(&Some((at, offset))) if at > commit.at => {
                    let detail = format!("{commit:?} passed the unfinished offset {offset}");
                    self.breach(Property::Commits, detail);
                }
                Some(_) => {}
            }
            let is_finished = |offset| time(offset).is_some_and(|at| at <= commit.at);
            held_back +=
                usize::from(!is_finished(position) && is_finished(position.wrapping_add(1)));
        }
        held_back
    }

    fn check_repeats(&mut self) {
        // The highest offset that was finished by a member who then handed over, and who that was.
        let mut handed_over: Option<(i64, &str)> = None;
        for tenure in self.tenures.clone() {
            let (member, first) = (&tenure.member, &tenure.delivered[0]);
            let start = first.offset;
            let mut due = (start..).zip(&tenure.delivered);
            if let Some((offset, step)) = due.find(|(offset, step)| *offset != step.offset) {
                let detail = format!("{member} got {step:?} in place of offset {offset}");
                self.breach(Property::Repeats, detail);
            }
            let stored = self.stored_between(tenure.not_before, first.at);
            if !stored.contains(&start) {
                let detail =
                    format!("{member} began with {first:?}, but the commit was {stored:?}");
                self.breach(Property::Repeats, detail);
            }
            if let Some((last, earlier)) = handed_over.filter(|(last, _)| start <= *last) {
                let detail = format!(
                    "{member} began with {first:?}, but {earlier} had finished offset {last} and \
                     was neither killed nor fenced"
                );
                self.breach(Property::Repeats, detail);
            }
            if tenure.end == End::Released {
                let last = tenure
                    .finished
                    .iter()
                    .map(|it| (it.offset, &**member))
                    .max();
                handed_over = handed_over.max(last);
            }
        }
    }

    /// Each position that the coordinator held at some moment of a period.
    fn stored_between(&self, from: Millis, to: Millis) -> Vec<i64> {
        let (earlier, later) =
            (self.commits).split_at(self.commits.partition_point(|it| it.at < from));
        let during = later.iter().take_while(|it| it.at <= to);
        let before = earlier.last().map_or(0, |it| it.offset);
        [before]
            .into_iter()
            .chain(during.map(|it| it.offset))
            .collect()
    }

    fn breach(&mut self, property: Property, detail: String) {
        let detail = format!("{}: {detail}", self.label);
        self.verdict.breach(property, detail);
    }
}
