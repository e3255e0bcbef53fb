//! Blocking a thread on the core's futures.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use crate::{Error, Pending, Result};

thread_local! {
    static WAKER: Waker = Arc::new(Unpark(thread::current())).into();
    static IS_DRIVER: Cell<bool> = const { Cell::new(false) };
}

/// Blocks on a call that has already started. Only [`Pending`] can implement it.
pub trait Wait<T>: sealed::Sealed {
    /// The call's result, once there is one. [`Pending::timeout`] bounds the wait.
    ///
    /// # Errors
    ///
    /// The call's own. Inside a callback it fails at once, where it could otherwise deadlock, and
    /// the call goes on detached.
    fn wait(self) -> Result<T>;
}

mod sealed {
    pub trait Sealed {}

    impl<T> Sealed for crate::Pending<T> {}
}

impl<T: 'static> Wait<T> for Pending<T> {
    fn wait(mut self) -> Result<T> {
        if is_driver_thread() {
            return Err(Error::WaitInCallback);
        }
        with_waker(|waker| {
            loop {
                match Pin::new(&mut self).poll(&mut Context::from_waker(waker)) {
                    Poll::Ready(result) => return result,
                    Poll::Pending => thread::park(),
                }
            }
        })
    }
}

/// Lends the waker that unparks this thread.
pub(crate) fn with_waker<T>(block: impl FnOnce(&Waker) -> T) -> T {
    WAKER.with(block)
}

#[inline]
pub(crate) fn is_driver_thread() -> bool {
    IS_DRIVER.get()
}

pub(crate) fn mark_as_driver_thread() {
    IS_DRIVER.set(true);
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
