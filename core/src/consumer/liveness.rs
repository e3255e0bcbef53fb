//! `max.poll.interval.ms`: whether the application is still there.
//!
//! A waiting poll is woken now and then, and proves itself by polling again. So waiting counts as
//! alive, and a future that nobody polls any more does not.

use std::time::Duration;

use crate::Time;

const LONGEST_NUDGE: Duration = Duration::from_secs(1);

pub(super) struct Liveness {
    interval: Duration,
    /// `None` before the first poll, and after an absence.
    last_poll: Option<Time>,
    nudge_at: Time,
    nudged: bool,
}

impl Liveness {
    pub(super) fn new(interval: Duration) -> Self {
        Self {
            interval,
            last_poll: None,
            nudge_at: Time::ZERO,
            nudged: false,
        }
    }

    pub(super) fn is_present(&self) -> bool {
        self.last_poll.is_some()
    }

    /// Whether a waiting poll should be woken.
    pub(super) fn is_nudging(&self) -> bool {
        self.nudged
    }

    /// Says whether the application has just arrived.
    pub(super) fn note_poll(&mut self, now: Time) -> bool {
        self.nudged = false;
        self.last_poll.replace(now).is_none()
    }

    /// Says whether the application has just been found absent.
    pub(super) fn handle_timeout(&mut self, now: Time) -> bool {
        if now >= self.nudge_at {
            self.nudge_at = now + LONGEST_NUDGE.min(self.interval / 8);
            self.nudged = true;
        }
        self.last_poll
            .take_if(|at| now >= *at + self.interval)
            .is_some()
    }

    pub(super) fn next_deadline(&self, now: Time) -> Option<Time> {
        now.next_of([Some(self.last_poll? + self.interval), Some(self.nudge_at)])
    }
}
