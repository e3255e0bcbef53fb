//! The callbacks that have yet to run, and the calls that wait for them.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use crate::client::{OpId, Value};
use crate::{Callback, Error, Result, Time};

/// How long closing waits for each callback, and past its own timeout. It must not hang on one.
const CLOSING_PATIENCE: Duration = Duration::from_secs(1);

/// Sends wait while this many results are owed to callbacks, and until half have been given.
const CROWDED: u64 = 1 << 16;

#[derive(Default)]
pub(super) struct Backlog {
    /// Each with how many results it gives.
    callbacks: VecDeque<(Callback, u64)>,
    /// How many results have been queued, and how many of those have been given.
    queued: u64,
    ran: u64,
    /// The calls whose results come after the callbacks of those that finished before them.
    behind: BTreeSet<OpId>,
    /// Such results, each with how many others have to have been given.
    held: VecDeque<(u64, OpId, Result<Value>)>,
    /// Sends that wait for the crowd to thin.
    senders: BTreeSet<OpId>,
    closing: Option<Closing>,
}

/// The call that closes the client, whose result comes after every callback.
struct Closing {
    op: OpId,
    result: Option<Result<Value>>,
    timeout: Duration,
    /// Set when the driver next tells the time.
    began: Option<Time>,
    after: Option<u64>,
    until: Option<Time>,
}

/// What [`Backlog::hold`] did with a result.
pub(super) enum Held {
    No(Result<Value>),
    ForCallbacks,
    Briefly,
}

impl Backlog {
    pub(super) fn push(&mut self, callback: Callback, results: u64) {
        self.callbacks.push_back((callback, results));
        self.queued += results;
    }

    /// The next to run. Tell [`Self::note_ran`] its number when it has.
    pub(super) fn pop(&mut self) -> Option<(Callback, u64)> {
        self.callbacks.pop_front()
    }

    /// Says whether a close was waiting for just this.
    pub(super) fn note_ran(&mut self, results: u64) -> bool {
        self.ran += results;
        self.closing.as_mut().is_some_and(|closing| {
            closing.until = None;
            closing.after.is_some_and(|after| self.ran >= after)
        })
    }

    /// There is no driver left to run them, or to say that they have run.
    pub(super) fn abandon(&mut self) -> Vec<Callback> {
        self.ran = self.queued;
        self.callbacks
            .drain(..)
            .map(|(callback, _)| callback)
            .collect()
    }

    #[inline]
    pub(super) fn is_crowded(&self) -> bool {
        self.queued > self.ran + CROWDED
    }

    pub(super) fn add_sender(&mut self, op: OpId) {
        self.senders.insert(op);
    }

    pub(super) fn remove_sender(&mut self, op: OpId) {
        self.senders.remove(&op);
    }

    #[inline]
    pub(super) fn release_sender(&mut self) -> Option<OpId> {
        if self.senders.is_empty() || self.queued > self.ran + CROWDED / 2 {
            return None;
        }
        self.senders.pop_first()
    }

    pub(super) fn put_behind(&mut self, op: OpId) {
        self.behind.insert(op);
    }

    pub(super) fn hold(&mut self, op: OpId, result: Result<Value>) -> Held {
        match &mut self.closing {
            Some(closing) if closing.op == op => closing.result = Some(result),
            _ if !self.behind.remove(&op) => return Held::No(result),
            _ => {
                self.held.push_back((self.queued, op, result));
                if self.ran < self.queued {
                    return Held::ForCallbacks;
                }
            }
        }
        Held::Briefly
    }

    #[inline]
    pub(super) fn release(&mut self) -> Option<(OpId, Result<Value>)> {
        let (_, op, result) = self.held.pop_front_if(|(after, ..)| self.ran >= *after)?;
        Some((op, result))
    }

    pub(super) fn begin_closing(&mut self, op: OpId, timeout: Duration) {
        self.closing = Some(Closing {
            op,
            result: None,
            timeout,
            began: None,
            after: None,
            until: None,
        });
    }

    pub(super) fn tell_time(&mut self, now: Time) {
        if let Some(closing) = &mut self.closing {
            closing.began.get_or_insert(now);
        }
    }

    /// Until when a client that has ended still waits for its callbacks. A program may exit as soon
    /// as it hears of the end, and they would be lost.
    pub(super) fn closing_waits_until(&mut self, now: Time) -> Option<Time> {
        let closing = self.closing.as_mut()?;
        let after = *closing.after.get_or_insert(self.queued);
        let deadline = closing.began.unwrap_or(now) + closing.timeout;
        let until = *closing
            .until
            .get_or_insert(now.min(deadline) + CLOSING_PATIENCE);
        (self.ran < after && now < until).then_some(until)
    }

    pub(super) fn take_closing(&mut self) -> Option<(OpId, Result<Value>)> {
        let Closing { op, result, .. } = self.closing.take()?;
        Some((op, result.unwrap_or(Err(Error::Closed))))
    }
}
