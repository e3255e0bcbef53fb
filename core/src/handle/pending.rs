//! The result of a call that needs a broker.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::shared::{Shared, State};
use crate::Result;
use crate::client::{Client, OpId, Value, downcast};

/// A call that has already started.
///
/// Await it, block on it with `klamm_std::Wait`, give it [a callback](Self::then), or
/// [detach](Self::detach) it. It always ends: a send's deadline is `delivery.timeout.ms`, and any
/// other call's is `default.api.timeout.ms`.
///
/// # Cancel safety
///
/// Dropping it detaches it. The call itself is never cancelled.
///
/// # Panics
///
/// If it is polled again after it has given its result.
#[must_use = "wait for it, await it, or call detach() to have a failure surface from poll or flush"]
pub struct Pending<T> {
    /// `None` once the result has been taken or left to a callback.
    op: Option<OpId>,
    shared: Arc<Shared<dyn Client>>,
    result: PhantomData<fn() -> T>,
}

impl<T: 'static> Pending<T> {
    /// Runs `call`, which either fails or sees to it that `op` finishes with a `T`.
    pub(super) fn start<C: Client>(
        shared: &Arc<Shared<C>>,
        call: impl FnOnce(&mut C, OpId) -> Result<()>,
    ) -> Self {
        Self::open(shared, |state, op| call(&mut state.client, op))
    }

    /// As [`Self::start`], for the call that ends the client.
    pub(super) fn start_closing<C: Client>(
        shared: &Arc<Shared<C>>,
        timeout: Duration,
        call: impl FnOnce(&mut C, OpId) -> Result<()>,
    ) -> Self {
        Self::open(shared, |state, op| {
            call(&mut state.client, op).map(|()| state.calls.backlog.begin_closing(op, timeout))
        })
    }

    /// As [`Self::start`], for a call whose result comes after the callbacks that are then owed.
    pub(super) fn start_behind_callbacks<C: Client>(
        shared: &Arc<Shared<C>>,
        call: impl FnOnce(&mut C, OpId),
    ) -> Self {
        Self::open(shared, |state, op| {
            state.calls.backlog.put_behind(op);
            call(&mut state.client, op);
            Ok(())
        })
    }

    /// Stands for a call that has been opened and started.
    #[inline]
    pub(super) fn of(op: OpId, shared: Arc<Shared<dyn Client>>) -> Self {
        Self {
            op: Some(op),
            shared,
            result: PhantomData,
        }
    }

    fn open<C: Client>(
        shared: &Arc<Shared<C>>,
        call: impl FnOnce(&mut State<C>, OpId) -> Result<()>,
    ) -> Self {
        let op = shared.with(|state| {
            let op = state.calls.open();
            if let Err(error) = call(state, op) {
                state.finish(op, Err(error));
            }
            op
        });
        Self::of(op, shared.clone())
    }

    /// Gives [`Error::Timeout`](crate::Error::Timeout) if the result takes longer than `timeout`.
    ///
    /// The call goes on, so a commit that has timed out here may still be stored.
    pub fn timeout(self, timeout: Duration) -> Self {
        if let Some(op) = self.op {
            self.shared
                .with(|state| state.calls.set_timeout(op, timeout));
        }
        self
    }

    /// Has the driver call `callback` with the result. Callbacks run one at a time, in the order
    /// in which their calls ended, and must not block on another `Pending`. Closing waits for
    /// those that are left, unless one takes over a second or its timeout is a second past.
    pub fn then(mut self, callback: impl FnOnce(Result<T>) + Send + 'static) {
        let Some(op) = self.op.take() else {
            return;
        };
        let then = Box::new(move |result: Result<Value>| callback(result.map(downcast)));
        let orphan = self
            .shared
            .with(|state| state.calls.continue_with(op, then, state.driver.is_some()));
        if let Some(callback) = orphan {
            callback.run();
        }
    }

    /// Lets the call go on in the background. If it fails, the error surfaces from a consumer's
    /// `poll`, a producer's `flush` or `close`, or an admin client's `close`.
    pub fn detach(self) {}
}

impl<T: 'static> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let op = self.op.expect("a Pending was polled after it had finished");
        match self
            .shared
            .with(|state| state.calls.poll(op, context.waker()))
        {
            Some(result) => {
                self.op = None;
                Poll::Ready(result.map(downcast))
            }
            None => Poll::Pending,
        }
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        if let Some(op) = self.op {
            self.shared.with(|state| {
                if state.client.disown(op) {
                    state.calls.forget(op);
                } else if let Some(error) = state.calls.detach(op) {
                    state.client.report(error);
                }
            });
        }
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
