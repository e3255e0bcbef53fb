//! What one consumer must deliver next from one partition.

use std::collections::BTreeMap;

use klamm_core::{Gap, GapCause};

use super::history::{Era, History, RecordId};
use crate::Invariant;
use crate::cluster::Question;
use crate::violation::{Checked, ensure};

/// What brokers have told a consumer about one partition.
#[derive(Default)]
pub(super) struct Answers {
    /// The last commit that it was given, with its era if that is known.
    pub(super) committed: Option<Option<(i64, Option<Era>)>>,
    pub(super) listed: Vec<(Question, i64)>,
    /// How many of those came before its last seek.
    pub(super) before_seek: usize,
}

impl Answers {
    /// The highest offset up to `limit` that answered one of `questions`.
    fn listed_up_to(&self, skip: usize, questions: &[Question], limit: i64) -> Option<i64> {
        let fitting = self.listed[skip..]
            .iter()
            .filter(|(question, at)| questions.contains(question) && *at <= limit);
        fitting.map(|&(_, at)| at).max()
    }
}

/// What the checks of a cursor draw on.
pub(super) struct Facts<'a> {
    pub(super) history: &'a History,
    pub(super) answers: &'a mut Answers,
    /// What `auto.offset.reset` may ask.
    pub(super) policy: &'a [Question],
}

/// One period of owning a partition, from one seek or backward jump to the next.
pub(super) struct Cursor {
    /// Tells this cursor's deliveries from those of earlier ones.
    pub(super) stamp: u64,
    /// Where the position is to come from, until it is known.
    pending: Option<Question>,
    /// The offset after the last new record.
    next: i64,
    /// The era of the log in which `next` was reached.
    era: Option<Era>,
    /// Delivered and not finished, and whether each has been put back.
    unfinished: BTreeMap<i64, bool>,
    pub(super) paused: bool,
}

impl Cursor {
    pub(super) fn asking(stamp: u64, question: Question) -> Self {
        Self {
            pending: Some(question),
            ..Self::at(stamp, 0)
        }
    }

    pub(super) fn at(stamp: u64, next: i64) -> Self {
        Self {
            stamp,
            pending: None,
            next,
            era: None,
            unfinished: BTreeMap::new(),
            paused: false,
        }
    }

    /// The end of what has been finished without a hole, or 0 before the first delivery.
    pub(super) fn finished(&self) -> i64 {
        self.unfinished.keys().next().copied().unwrap_or(self.next)
    }

    pub(super) fn unfinished(&self) -> usize {
        self.unfinished.len()
    }

    pub(super) fn finish(&mut self, offset: i64) {
        self.unfinished.remove(&offset);
    }

    pub(super) fn finish_below(&mut self, offset: i64) {
        self.unfinished = self.unfinished.split_off(&offset);
    }

    pub(super) fn put_back(&mut self, offset: i64) {
        self.unfinished
            .entry(offset)
            .and_modify(|put_back| *put_back = true);
    }

    /// Checks a delivered record. With `blind`, it is not known what has been put back.
    pub(super) fn deliver(
        &mut self,
        (offset, era): RecordId,
        facts: &mut Facts<'_>,
        blind: bool,
    ) -> Checked {
        self.resolve(offset, facts)?;
        if let Some((&first, put_back)) =
            self.unfinished.iter_mut().find(|(_, put_back)| **put_back)
        {
            ensure!(
                offset == first,
                Delivery,
                "offset {offset} came before {first}, which was put back"
            );
            *put_back = false;
            return Ok(());
        }
        if blind && self.unfinished.contains_key(&offset) {
            return Ok(());
        }
        let (next, history) = (self.next, facts.history);
        ensure!(
            offset >= next,
            Delivery,
            "offset {offset} came at position {next}"
        );
        if let Some(before) = self.era {
            // Once retention has passed the position, a broker can no longer tell.
            let hidden =
                before.topic == era.topic && (history.start >= next || era.topic < history.topic);
            ensure!(
                hidden || !history.diverged(next, before, era),
                Gaps,
                "offset {offset} is from a log that was cut below position {next}, and no gap was reported"
            );
        }
        if let Some(skipped) = history.owed(next..offset, era).next() {
            return Err(Invariant::Delivery
                .broken(format!("offset {offset} came, and {skipped} was skipped")));
        }
        (self.next, self.era) = (offset + 1, Some(era));
        self.unfinished.insert(offset, false);
        Ok(())
    }

    /// Checks that the consumer has passed over nothing on its way to `position`.
    pub(super) fn check_reached(&self, position: i64, history: &History) -> Checked {
        if self.pending.is_none() && !history.was_cut() {
            ensure!(
                position >= self.next,
                Delivery,
                "its position is {position} after reaching {}",
                self.next
            );
            let skipped = history
                .owed(self.next..position, history.era(i32::MAX))
                .next();
            ensure!(
                skipped.is_none(),
                Delivery,
                "its position is {position}, past undelivered {skipped:?}"
            );
        }
        Ok(())
    }

    /// Checks that a gap's cause is true, and follows it. Going back makes deliveries stale.
    pub(super) fn jump(&mut self, gap: &Gap, facts: &mut Facts<'_>, stamp: u64) -> Checked {
        let (from, to) = (gap.from.offset().get(), gap.to.offset().get());
        let history = facts.history;
        // A gap may be seen long after it arose, so later answers cannot tell where reading began.
        if gap.cause != GapCause::TopicRecreated {
            self.check_reached(from, history)?;
        }
        let mut listed = facts.answers.listed.iter();
        let by_policy = listed.any(|(question, at)| facts.policy.contains(question) && *at >= to);
        let is_true = match gap.cause {
            GapCause::OutOfRange => by_policy && (from < history.start || history.was_cut()),
            GapCause::Truncated => history.was_cut() && to < from,
            GapCause::TopicRecreated => by_policy && history.topic > 0,
            _ if history.was_cut() => to > from,
            _ => {
                to > from
                    && history
                        .owed(from..to, history.era(i32::MAX))
                        .all(|at| history.is_corrupt(at))
            }
        };
        ensure!(is_true, Gaps, "it is not true that {gap}");
        if to < from || gap.cause == GapCause::TopicRecreated {
            self.stamp = stamp;
            self.unfinished.clear();
        }
        let truncated = gap.cause == GapCause::Truncated;
        (self.pending, self.next, self.era) = (None, to, self.era.filter(|_| truncated));
        Ok(())
    }

    /// Works out where reading began, given that it has got as far as `reached`.
    fn resolve(&mut self, reached: i64, facts: &mut Facts<'_>) -> Checked {
        let Some(question) = self.pending.take() else {
            return Ok(());
        };
        // A topic that is recreated before the position is known is started afresh.
        let afresh = facts.history.topic > 0 && facts.answers.committed.is_some();
        let sought = facts
            .answers
            .listed_up_to(facts.answers.before_seek, &[question], reached);
        let start = match facts
            .answers
            .committed
            .take_if(|_| question == Question::Committed || afresh && sought.is_none())
        {
            Some(Some((offset, era))) => {
                ensure!(
                    reached >= offset,
                    Handover,
                    "it started at {reached}, before the commit at {offset}"
                );
                self.era = era;
                Some(offset)
            }
            Some(None) => facts.answers.listed_up_to(0, facts.policy, reached),
            None => sought,
        };
        self.next = start.ok_or_else(|| {
            Invariant::Handover.broken(format!(
                "it is at {reached}, but was to start from {question:?}"
            ))
        })?;
        Ok(())
    }
}
