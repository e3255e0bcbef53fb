//! The promises that a simulation checks.

use std::fmt;

/// A promise that the client, or a handler, must keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Invariant {
    /// Delivery equals the visible log: no gap, no invention, no repeat but of what was put back.
    Delivery,
    /// No commit passes unfinished work, or is for a partition that another member has.
    CommitSafety,
    /// Commits go backwards only after a seek, an explicit commit or a reset.
    CommitOrder,
    /// A new owner starts at the last commit, and after a clean handover repeats nothing.
    Handover,
    /// Nothing is delivered after a pause, a revocation or a loss.
    Ownership,
    /// Every jump of a position is reported, with a cause that is true.
    Gaps,
    /// An acknowledged send appears once, in order, where its receipt says. A definite failure
    /// never appears, and nothing fails without cause.
    Sends,
    /// Every call ends by its deadline, and says truly what it did.
    Deadlines,
    /// Buffered bytes and request rates stay bounded.
    Bounds,
    /// Every reachable partition catches up, even while other faults last.
    Progress,
    /// Whoever has something to do is woken.
    Wakeups,
    /// Nothing panics, and `poll` fails only for what needs a person.
    Errors,
}

/// How an [`Invariant`] was broken.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// Which one.
    pub invariant: Invariant,
    /// What happened.
    pub detail: String,
}

impl Invariant {
    pub(crate) fn broken(self, detail: impl fmt::Display) -> Violation {
        Violation {
            invariant: self,
            detail: detail.to_string(),
        }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.invariant, self.detail)
    }
}

impl std::error::Error for Violation {}

pub(crate) type Checked<T = ()> = Result<T, Violation>;

/// Returns a [`Violation`] unless the condition holds. The message is formatted only then.
macro_rules! ensure {
    ($condition:expr, $invariant:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Invariant::$invariant.broken(format_args!($($message)+)));
        }
    };
}
pub(crate) use ensure;
