//! Giving partitions back to the group without losing or repeating work.
//!
//! ```text
//!   Revoke ─▶ Draining ── guard dropped and deliveries settled, ──▶ Committing ── settled, ──▶ release
//!                         or the grace or deadline is over                        or deadline
//! ```

use std::collections::BTreeSet;
use std::time::Duration;

use tracing::warn;

use super::outbox::GuardId;
use crate::config::GroupSettings;
use crate::{Time, TopicPartition};

pub(super) struct Handover {
    /// Still assigned, while the application finishes with them.
    pub(super) draining: BTreeSet<TopicPartition>,
    /// No longer assigned, while their last commits settle.
    pub(super) committing: BTreeSet<TopicPartition>,
    /// The `Revoking` events that the application has not yet seen and dropped.
    pub(super) guards: BTreeSet<GuardId>,
    /// Those of `draining` that may still have deliveries out. They get no new ones.
    busy: Vec<TopicPartition>,
    grace: Duration,
    grace_ends: Option<Time>,
    drain_ends: Time,
    commit_ends: Time,
}

impl Handover {
    pub(super) fn new(now: Time, settings: &GroupSettings) -> Self {
        // The group waits for `max.poll.interval.ms`, counted from a little before we heard.
        let tenth = settings.max_poll_interval / 10;
        Self {
            draining: BTreeSet::new(),
            committing: BTreeSet::new(),
            guards: BTreeSet::new(),
            busy: Vec::new(),
            grace: settings.handover_grace,
            grace_ends: None,
            drain_ends: now + tenth * 8,
            commit_ends: now + tenth * 9,
        }
    }

    pub(super) fn drain(&mut self, partitions: &BTreeSet<TopicPartition>) {
        self.draining.extend(partitions.iter().cloned());
        self.busy.extend(partitions.iter().cloned());
    }

    /// Whether to stop waiting for the application.
    pub(super) fn is_drained(
        &mut self,
        now: Time,
        has_outstanding: impl Fn(&TopicPartition) -> bool,
    ) -> bool {
        if self.guards.is_empty() {
            while self.busy.pop_if(|it| !has_outstanding(it)).is_some() {}
            if self.busy.is_empty() {
                return true;
            }
            self.grace_ends.get_or_insert(now + self.grace);
        }
        let expired = now >= self.drain_ends || self.grace_ends.is_some_and(|at| now >= at);
        if expired {
            warn!(
                partitions = ?self.draining,
                "the application did not finish in time for the handover; what it has not \
                 acknowledged will be read again"
            );
        }
        expired
    }

    pub(super) fn is_overdue(&self, now: Time) -> bool {
        now >= self.commit_ends
    }

    pub(super) fn next_deadline(&self, now: Time) -> Option<Time> {
        now.next_of([
            self.grace_ends,
            Some(self.drain_ends),
            Some(self.commit_ends),
        ])
    }
}
