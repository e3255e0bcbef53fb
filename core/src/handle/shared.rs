//! The one lock, and waking those who wait once it has been released.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Waker;
use std::time::Duration;

use super::engine::Callback;
use crate::client::{Client, OpId, Value};
use crate::{Error, Result, Time};

/// How long closing waits for callbacks. One that is stuck must not hang it.
const CALLBACK_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Shared<C: ?Sized>(Mutex<State<C>>);

pub(super) struct State<C: ?Sized> {
    pub(super) driver: Option<Waker>,
    pub(super) application: Option<Waker>,
    pub(super) calls: Calls,
    pub(super) client: C,
}

impl<C: Client> Shared<C> {
    pub(super) fn new(client: C) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            driver: None,
            application: None,
            calls: Calls::default(),
            client,
        })))
    }
}

impl<C: Client + ?Sized> Shared<C> {
    /// Runs `act` under the lock, and then, without it, wakes whoever has something new to do.
    pub(super) fn with<T>(&self, act: impl FnOnce(&mut State<C>) -> T) -> T {
        // An assignor is the only user code that runs under the lock. Should it panic, the calls
        // that put records back and close the client must still get through.
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = act(&mut state);

        let has_work = state.client.take_needs_driver();
        state.collect_results();
        let has_work = has_work | std::mem::take(&mut state.calls.needs_driver);
        let driver = has_work.then(|| state.driver.clone()).flatten();
        let has_news = state.application.is_some() && state.client.has_news();
        let application = state.application.take_if(|_| has_news);
        let callers = std::mem::take(&mut state.calls.to_wake);
        drop(state);

        driver
            .into_iter()
            .chain(callers)
            .chain(application)
            .for_each(Waker::wake);
        outcome
    }
}

impl<C: Client + ?Sized> State<C> {
    pub(super) fn collect_results(&mut self) {
        while let Some((op, result)) = self.client.take_finished() {
            match &mut self.calls.closing {
                Some(closing) if closing.op == op => closing.result = Some(result),
                _ => self.finish(op, result),
            }
        }
    }

    /// Until when a client that has ended still waits for its callbacks. A program may exit as soon
    /// as it hears of the end, and they would be lost.
    pub(super) fn await_callbacks(&mut self, now: Time) -> Option<Time> {
        let closing = self.calls.closing.as_mut()?;
        let until = *closing.until.get_or_insert(now + CALLBACK_PATIENCE);
        if self.calls.unrun > 0 && now < until {
            return Some(until);
        }
        self.finish_closing();
        None
    }

    pub(super) fn finish_closing(&mut self) {
        if let Some(Closing { op, result, .. }) = self.calls.closing.take() {
            self.finish(op, result.unwrap_or(Err(Error::Closed)));
        }
    }

    pub(super) fn finish(&mut self, op: OpId, result: Result<Value>) {
        if let Some(unwatched) = self.calls.finish(op, result) {
            self.client.report(unwatched);
        }
    }

    /// Starts and ends the timeouts that callers have set, and returns the next.
    pub(super) fn handle_timeouts(&mut self, now: Time) -> Option<Time> {
        for (op, timeout) in std::mem::take(&mut self.calls.unarmed) {
            self.calls.deadlines.insert(op, now + timeout);
        }
        let expired = self.calls.deadlines.extract_if(.., |_, at| now >= *at);
        for (op, _) in expired.collect::<Vec<_>>() {
            let timeout = Error::Timeout {
                operation: "waiting for the result",
                cause: self.client.trouble(),
            };
            self.finish(op, Err(timeout));
        }
        self.calls.deadlines.values().min().copied()
    }
}

/// The calls whose results have yet to be taken.
#[derive(Default)]
pub(super) struct Calls {
    last: OpId,
    slots: BTreeMap<OpId, Slot>,
    unarmed: BTreeMap<OpId, Duration>,
    deadlines: BTreeMap<OpId, Time>,
    pub(super) callbacks: VecDeque<Callback>,
    /// Callbacks that are queued here or with the driver, or running.
    unrun: usize,
    closing: Option<Closing>,
    to_wake: Vec<Waker>,
    needs_driver: bool,
}

/// The call that closes the client, whose result comes after every callback.
struct Closing {
    op: OpId,
    result: Option<Result<Value>>,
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
        self.last.0 += 1;
        self.slots.insert(self.last, Slot::Awaited(None));
        self.last
    }

    pub(super) fn mark_as_closing(&mut self, op: OpId) {
        let (result, until) = (None, None);
        self.closing = Some(Closing { op, result, until });
    }

    pub(super) fn note_callback_ran(&mut self) {
        self.unrun -= 1;
        self.needs_driver |= self.closing.is_some();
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
    fn finish(&mut self, op: OpId, result: Result<Value>) -> Option<Error> {
        self.unarmed.remove(&op);
        self.deadlines.remove(&op);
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

    fn queue(&mut self, callback: Callback) {
        self.callbacks.push_back(callback);
        self.unrun += 1;
        self.needs_driver = true;
    }
}
