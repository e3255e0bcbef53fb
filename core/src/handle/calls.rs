//! The calls whose results have yet to be taken: who waits for each, and until when.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::task::Waker;
use std::time::Duration;

use super::engine::Callback;
use crate::client::{OpId, Value};
use crate::{Error, Result, Time};

/// How long closing waits for each callback. One that is stuck must not hang it.
const CLOSING_PATIENCE: Duration = Duration::from_secs(1);

/// How long any other result waits for the callbacks before it, unless its caller has said.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Calls {
    last: OpId,
    slots: BTreeMap<OpId, Slot>,
    unarmed: BTreeMap<OpId, Duration>,
    deadlines: BTreeMap<OpId, Time>,
    by_deadline: BTreeSet<(Time, OpId)>,
    pub(super) callbacks: VecDeque<Callback>,
    /// How many callbacks have been queued, and how many of those have run.
    queued: u64,
    ran: u64,
    /// The calls whose results come after the callbacks of those that finished before them.
    behind_callbacks: BTreeSet<OpId>,
    /// Such results, each with how many callbacks have to have run.
    held: VecDeque<(u64, OpId, Result<Value>)>,
    closing: Option<Closing>,
    to_wake: Vec<Waker>,
    needs_driver: bool,
}

/// The call that closes the client, whose result comes after every callback.
struct Closing {
    op: OpId,
    result: Option<Result<Value>>,
    /// How many callbacks have to have run.
    after: Option<u64>,
    until: Option<Time>,
}

pub(super) type Continuation = Box<dyn FnOnce(Result<Value>) + Send>;

enum Slot {
    Awaited(Option<Waker>),
    Continued(Continuation),
    Detached,
    Ready(Result<Value>),
}

impl Calls {
    pub(super) fn open(&mut self) -> OpId {
        let op = self.next_op();
        self.keep(op, None);
        op
    }

    #[inline]
    pub(super) fn next_op(&mut self) -> OpId {
        self.last.0 += 1;
        self.last
    }

    /// Makes a place for the result of `op`.
    #[inline]
    pub(super) fn keep(&mut self, op: OpId, waker: Option<Waker>) {
        self.slots.insert(op, Slot::Awaited(waker));
    }

    #[inline]
    pub(super) fn forget(&mut self, op: OpId) {
        self.slots.remove(&op);
    }

    pub(super) fn is_open(&self, op: OpId) -> bool {
        (self.slots.get(&op)).is_some_and(|slot| !matches!(slot, Slot::Ready(_)))
    }

    pub(super) fn mark_as_closing(&mut self, op: OpId) {
        let (result, after, until) = (None, None, None);
        self.closing = Some(Closing {
            op,
            result,
            after,
            until,
        });
    }

    pub(super) fn mark_as_behind_callbacks(&mut self, op: OpId) {
        self.behind_callbacks.insert(op);
    }

    /// Gives `result` back, unless it has to wait for callbacks.
    pub(super) fn hold(&mut self, op: OpId, result: Result<Value>) -> Option<Result<Value>> {
        match &mut self.closing {
            Some(closing) if closing.op == op => closing.result = Some(result),
            _ if !self.behind_callbacks.remove(&op) => return Some(result),
            _ => {
                let has_timeout =
                    self.unarmed.contains_key(&op) || self.deadlines.contains_key(&op);
                if self.ran < self.queued && !has_timeout {
                    self.set_timeout(op, PATIENCE);
                }
                self.held.push_back((self.queued, op, result));
            }
        }
        None
    }

    #[inline]
    pub(super) fn release(&mut self) -> Option<(OpId, Result<Value>)> {
        let (_, op, result) = self.held.pop_front_if(|(after, ..)| self.ran >= *after)?;
        Some((op, result))
    }

    pub(super) fn closing_waits_until(&mut self, now: Time) -> Option<Time> {
        let closing = self.closing.as_mut()?;
        let after = *closing.after.get_or_insert(self.queued);
        let until = *closing.until.get_or_insert(now + CLOSING_PATIENCE);
        (self.ran < after && now < until).then_some(until)
    }

    pub(super) fn take_closing(&mut self) -> Option<(OpId, Result<Value>)> {
        let Closing { op, result, .. } = self.closing.take()?;
        Some((op, result.unwrap_or(Err(Error::Closed))))
    }

    pub(super) fn note_callback_ran(&mut self) {
        self.ran += 1;
        if let Some(closing) = &mut self.closing {
            closing.until = None;
            self.needs_driver |= closing.after.is_some_and(|after| self.ran >= after);
        }
    }

    /// There is no driver left to tell us.
    pub(super) fn stop_waiting_for_callbacks(&mut self) {
        self.ran = self.queued;
    }

    #[inline]
    pub(super) fn take_needs_driver(&mut self) -> bool {
        std::mem::take(&mut self.needs_driver)
    }

    #[inline]
    pub(super) fn has_wakers(&self) -> bool {
        !self.to_wake.is_empty()
    }

    pub(super) fn take_wakers(&mut self) -> Vec<Waker> {
        std::mem::take(&mut self.to_wake)
    }

    /// Starts the timeouts that have been set since the last time, and gives those that are over.
    pub(super) fn take_expired(&mut self, now: Time) -> Vec<OpId> {
        for (op, timeout) in std::mem::take(&mut self.unarmed) {
            self.disarm(op);
            self.deadlines.insert(op, now + timeout);
            self.by_deadline.insert((now + timeout, op));
        }
        let over = self.by_deadline.iter().take_while(|&&(at, _)| now >= at);
        over.map(|&(_, op)| op).collect()
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.by_deadline.first().map(|&(at, _)| at)
    }

    pub(super) fn unfinished(&self) -> Vec<OpId> {
        let open = self
            .slots
            .iter()
            .filter(|(_, slot)| !matches!(slot, Slot::Ready(_)));
        open.map(|(&op, _)| op).collect()
    }

    pub(super) fn set_timeout(&mut self, op: OpId, timeout: Duration) {
        if matches!(self.slots.get(&op), Some(Slot::Awaited(_))) {
            self.unarmed.insert(op, timeout);
            self.needs_driver = true;
        }
    }

    /// The result, or else `waker` is woken when there is one.
    pub(super) fn poll(&mut self, op: OpId, waker: &Waker) -> Option<Result<Value>> {
        self.replace(op, Slot::Awaited(Some(waker.clone())))
    }

    /// Returns the continuation with its result if there is no driver left to run it.
    pub(super) fn continue_with(
        &mut self,
        op: OpId,
        then: Continuation,
        has_driver: bool,
    ) -> Option<Callback> {
        let Some(result) = self.replace(op, Slot::Detached) else {
            self.slots.insert(op, Slot::Continued(then));
            return None;
        };
        let callback = Callback::new(move || then(result));
        if !has_driver {
            return Some(callback);
        }
        self.queue(callback);
        None
    }

    /// Returns a failure that nobody will now see.
    pub(super) fn detach(&mut self, op: OpId) -> Option<Error> {
        self.replace(op, Slot::Detached)?.err()
    }

    /// Returns a failure that nobody will see.
    pub(super) fn finish(&mut self, op: OpId, result: Result<Value>) -> Option<Error> {
        self.disarm(op);
        let slot = match self.slots.remove(&op)? {
            Slot::Awaited(waker) => {
                self.to_wake.extend(waker);
                Slot::Ready(result)
            }
            Slot::Continued(then) => {
                self.queue(Callback::new(move || then(result)));
                return None;
            }
            Slot::Detached => return result.err(),
            // It had timed out, and that is what the caller hears.
            ready @ Slot::Ready(_) => ready,
        };
        self.slots.insert(op, slot);
        None
    }

    /// Takes the result if it is there, and otherwise leaves `slot` to wait for it.
    fn replace(&mut self, op: OpId, slot: Slot) -> Option<Result<Value>> {
        if let Slot::Ready(result) = self.slots.remove(&op)? {
            return Some(result);
        }
        self.slots.insert(op, slot);
        None
    }

    fn disarm(&mut self, op: OpId) {
        self.unarmed.remove(&op);
        if let Some(at) = self.deadlines.remove(&op) {
            self.by_deadline.remove(&(at, op));
        }
    }

    pub(super) fn queue(&mut self, callback: Callback) {
        self.callbacks.push_back(callback);
        self.queued += 1;
        self.needs_driver = true;
    }
}
