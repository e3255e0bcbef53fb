//! The calls whose results have yet to be taken: who waits for each, and until when.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;
use std::time::Duration;

use super::backlog::{Backlog, Held};
use crate::client::{OpId, Value};
use crate::{Callback, Error, Result, Time};

/// How long a result waits for the callbacks before it, unless its caller has said.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Calls {
    last: OpId,
    slots: BTreeMap<OpId, Slot>,
    /// The last call opened, which has no slot yet. Most sends are detached before they need one.
    newest: Option<OpId>,
    unarmed: BTreeMap<OpId, Duration>,
    deadlines: BTreeMap<OpId, Time>,
    by_deadline: BTreeSet<(Time, OpId)>,
    pub(super) backlog: Backlog,
    to_wake: Vec<Waker>,
    needs_driver: bool,
}

pub(super) type Continuation = Box<dyn FnOnce(Result<Value>) + Send>;

enum Slot {
    Awaited(Option<Waker>),
    Continued(Continuation),
    Detached,
    Ready(Result<Value>),
    /// The caller's own timeout, which has not been read, and the call's outcome if that has come
    /// since. A caller that never reads the one must not lose the other.
    Overdue(Box<(Error, Option<Result<()>>)>),
}

impl Slot {
    fn is_open(&self) -> bool {
        !matches!(self, Self::Ready(_) | Self::Overdue(_))
    }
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
        match waker {
            None if self.newest.is_none() => self.newest = Some(op),
            waker => _ = self.slots().insert(op, Slot::Awaited(waker)),
        }
    }

    #[inline]
    pub(super) fn forget(&mut self, op: OpId) {
        if self.newest.take_if(|newest| *newest == op).is_none() {
            self.slots().remove(&op);
        }
    }

    pub(super) fn is_open(&mut self, op: OpId) -> bool {
        self.slots().get(&op).is_some_and(Slot::is_open)
    }

    /// Gives `result` back, unless it has to wait for callbacks.
    pub(super) fn hold(&mut self, op: OpId, result: Result<Value>) -> Option<Result<Value>> {
        let has_timeout = |op| self.unarmed.contains_key(op) || self.deadlines.contains_key(op);
        match self.backlog.hold(op, result) {
            Held::No(result) => return Some(result),
            Held::ForCallbacks if !has_timeout(&op) => self.set_timeout(op, PATIENCE),
            Held::ForCallbacks | Held::Briefly => {}
        }
        None
    }

    pub(super) fn note_ran(&mut self, results: u64) {
        self.needs_driver |= self.backlog.note_ran(results);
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
        self.backlog.tell_time(now);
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

    pub(super) fn unfinished(&mut self) -> Vec<OpId> {
        let open = self.slots().iter().filter(|(_, slot)| slot.is_open());
        open.map(|(&op, _)| op).collect()
    }

    pub(super) fn set_timeout(&mut self, op: OpId, timeout: Duration) {
        if matches!(self.slots().get(&op), Some(Slot::Awaited(_))) {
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
            self.slots().insert(op, Slot::Continued(then));
            return None;
        };
        let callback = Callback::new(move || then(result));
        if !has_driver {
            return Some(callback);
        }
        self.queue(callback, 1);
        None
    }

    /// Returns a failure that nobody will now see.
    pub(super) fn detach(&mut self, op: OpId) -> Option<Error> {
        self.disarm(op);
        match self.slots().remove(&op)? {
            Slot::Ready(result) => return result.err(),
            Slot::Overdue(overdue) if overdue.1.is_some() => return overdue.1?.err(),
            _ => self.slots().insert(op, Slot::Detached),
        };
        None
    }

    /// The caller has waited as long as it wanted to. The call goes on.
    pub(super) fn time_out(&mut self, op: OpId, timeout: Error) {
        let Some(Slot::Awaited(waker)) = self.slots().get_mut(&op) else {
            self.finish(op, Err(timeout));
            return;
        };
        let waker = waker.take();
        self.to_wake.extend(waker);
        self.slots()
            .insert(op, Slot::Overdue((timeout, None).into()));
        self.disarm(op);
    }

    /// Returns a failure that nobody will see.
    pub(super) fn finish(&mut self, op: OpId, result: Result<Value>) -> Option<Error> {
        self.disarm(op);
        let slot = match self.slots().remove(&op)? {
            Slot::Awaited(waker) => {
                self.to_wake.extend(waker);
                Slot::Ready(result)
            }
            Slot::Continued(then) => {
                self.queue(Callback::new(move || then(result)), 1);
                return None;
            }
            Slot::Detached => return result.err(),
            Slot::Overdue(overdue) => Slot::Overdue((overdue.0, Some(result.map(drop))).into()),
            ready @ Slot::Ready(_) => ready,
        };
        self.slots().insert(op, slot);
        None
    }

    /// Takes the result if it is there, and otherwise leaves `slot` to wait for it.
    fn replace(&mut self, op: OpId, slot: Slot) -> Option<Result<Value>> {
        match self.slots().remove(&op)? {
            Slot::Ready(result) => return Some(result),
            Slot::Overdue(overdue) => return Some(Err(overdue.0)),
            _ => self.slots().insert(op, slot),
        };
        None
    }

    fn slots(&mut self) -> &mut BTreeMap<OpId, Slot> {
        if let Some(op) = self.newest.take() {
            self.slots.insert(op, Slot::Awaited(None));
        }
        &mut self.slots
    }

    fn disarm(&mut self, op: OpId) {
        self.unarmed.remove(&op);
        if let Some(at) = self.deadlines.remove(&op) {
            self.by_deadline.remove(&(at, op));
        }
    }

    pub(super) fn queue(&mut self, callback: Callback, results: u64) {
        self.backlog.push(callback, results);
        self.needs_driver = true;
    }
}
