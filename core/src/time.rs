//! Time as an input.

use std::ops::{Add, Sub};
use std::time::Duration;

/// A moment on the driver's monotonic clock, counted from any origin that it likes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(Duration);

impl Time {
    /// The origin.
    pub const ZERO: Self = Self(Duration::ZERO);

    /// The moment `elapsed` after the origin.
    pub const fn new(elapsed: Duration) -> Self {
        Self(elapsed)
    }

    /// How long after the origin this is.
    pub const fn elapsed(self) -> Duration {
        self.0
    }

    /// The first of `deadlines` that is still ahead.
    ///
    /// One that has passed was acted on, or waits for some input. Waking for it would only spin.
    pub(crate) fn next_of(self, deadlines: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        deadlines
            .into_iter()
            .flatten()
            .filter(|&at| at > self)
            .min()
    }
}

/// Saturates, so `Duration::MAX` means never.
impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

/// Saturates at zero.
impl Sub for Time {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

pub(crate) fn to_millis(duration: Duration) -> i32 {
    i32::try_from(duration.as_millis()).unwrap_or(i32::MAX)
}

pub(crate) fn from_millis(millis: i32) -> Duration {
    Duration::from_millis(u64::try_from(millis).unwrap_or(0))
}
