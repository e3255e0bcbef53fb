//! Spacing out retries.

use std::time::Duration;

use fastrand::Rng;

use crate::Time;

/// The first and the longest wait between attempts.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BackoffConfig {
    pub(crate) first: Duration,
    pub(crate) longest: Duration,
}

/// Doubles the wait after each failure, with jitter so that clients do not retry in step.
#[derive(Clone, Debug)]
pub(crate) struct Backoff {
    config: BackoffConfig,
    rng: Rng,
    failures: u32,
    until: Time,
}

impl Backoff {
    pub(crate) fn new(config: BackoffConfig, seed: u64) -> Self {
        Self {
            config,
            rng: Rng::with_seed(seed),
            failures: 0,
            until: Time::ZERO,
        }
    }

    pub(crate) fn fail(&mut self, now: Time) {
        let doubled = self.config.first.saturating_mul(1 << self.failures.min(20));
        // Never zero: a retry at the same instant could spin.
        let wait = doubled
            .min(self.config.longest)
            .max(Duration::from_millis(1));
        self.until = now + wait * self.rng.u32(80..=120) / 100;
        self.failures = self.failures.saturating_add(1);
    }

    pub(crate) fn reset(&mut self) {
        self.failures = 0;
        self.until = Time::ZERO;
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failures > 0
    }

    pub(crate) fn is_over(&self, now: Time) -> bool {
        now >= self.until
    }

    pub(crate) fn until(&self) -> Time {
        self.until
    }
}
