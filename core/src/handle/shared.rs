//! The one lock, and waking those who wait once it has been released.

use std::sync::{Arc, Mutex, PoisonError};
use std::task::Waker;

use super::calls::Calls;
use crate::client::{Client, OpId, Value};
use crate::{Callback, Error, Result, Time};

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
    #[inline]
    pub(super) fn with<T>(&self, act: impl FnOnce(&mut State<C>) -> T) -> T {
        // An assignor is the only user code that runs under the lock. Should it panic, the calls
        // that put records back and close the client must still get through.
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = act(&mut state);

        let has_work = state.client.take_needs_driver();
        state.collect_results();
        let has_work = has_work | state.calls.take_needs_driver();
        let has_news = state.application.is_some() && state.client.has_news();
        if has_work || has_news || state.calls.has_wakers() {
            let driver = has_work.then(|| state.driver.clone()).flatten();
            let application = state.application.take_if(|_| has_news);
            let callers = state.calls.take_wakers();
            drop(state);
            let wakers = driver.into_iter().chain(callers).chain(application);
            wakers.for_each(Waker::wake);
        }
        outcome
    }
}

impl<C: Client + ?Sized> State<C> {
    #[inline]
    pub(super) fn collect_results(&mut self) {
        while let Some((call, results)) = self.client.take_call() {
            self.calls.queue(Callback::new(call), results);
        }
        while let Some((op, result)) = self.client.take_finished() {
            if let Some(result) = self.calls.hold(op, result) {
                self.finish(op, result);
            }
        }
        self.release_results();
    }

    /// Gives the results whose callbacks have run.
    #[inline]
    pub(super) fn release_results(&mut self) {
        while let Some((op, result)) = self.calls.backlog.release() {
            self.finish_last(op, result);
        }
        while let Some(op) = self.calls.backlog.release_sender() {
            self.finish(op, Ok(Box::new(())));
        }
    }

    /// Until when a client that has ended still waits for its callbacks.
    pub(super) fn await_callbacks(&mut self, now: Time) -> Option<Time> {
        let until = self.calls.backlog.closing_waits_until(now);
        if until.is_none() {
            self.finish_closing();
        }
        until
    }

    pub(super) fn finish_closing(&mut self) {
        if let Some((op, result)) = self.calls.backlog.take_closing() {
            self.finish_last(op, result);
        }
    }

    /// Finishes a call that answers for those before it. One that has timed out leaves that to the
    /// next.
    fn finish_last(&mut self, op: OpId, mut result: Result<Value>) {
        if self.calls.is_open(op) {
            result = result.and_then(|value| self.client.take_reported().map(|()| value));
        }
        self.finish(op, result);
    }

    pub(super) fn finish(&mut self, op: OpId, result: Result<Value>) {
        if let Some(unwatched) = self.calls.finish(op, result) {
            self.client.report(unwatched);
        }
    }

    /// Starts and ends the timeouts that callers have set, and returns the next.
    pub(super) fn handle_timeouts(&mut self, now: Time) -> Option<Time> {
        for op in self.calls.take_expired(now) {
            let timeout = Error::Timeout {
                operation: "waiting for the result",
                cause: self.client.trouble(),
            };
            self.calls.time_out(op, timeout);
        }
        self.calls.next_deadline()
    }
}
