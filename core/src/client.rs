//! What the engine needs of a client, whichever kind it is.

use std::any::Any;

use fastrand::Rng;

use crate::sasl::{Errand, Fetched};
use crate::{ConnId, Error, Input, Output, Result, Time};

/// Names a call whose result comes later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct OpId(pub(crate) u64);

/// The result of such a call, of the type that its `Pending` names.
pub(crate) type Value = Box<dyn Any + Send>;

/// Application code, which must run outside the lock.
pub(crate) type Call = Box<dyn FnOnce() + Send>;

/// CPU work that needs no lock. What it gives goes to [`Client::finish_job`].
pub(crate) trait Work: Send {
    fn run(self: Box<Self>) -> Value;

    /// The outcome of work that was never run, which leaves it for another.
    fn decline(self: Box<Self>) -> Value;
}

/// Unwraps a [`Value`] whose type both sides have agreed on.
pub(crate) fn downcast<T: 'static>(value: Value) -> T {
    *(value.downcast()).expect("a value has the type that was promised")
}

/// Derives a client's randomness from all of its seed.
pub(crate) fn rng(seed: [u8; 32]) -> Rng {
    let words = seed.as_chunks().0.iter().copied().map(u64::from_le_bytes);
    Rng::with_seed(words.fold(0, |folded, word| Rng::with_seed(folded ^ word).u64(..)))
}

/// A whole client as a plain value. Locks and wakers are the handle's business.
pub(crate) trait Client: Send + 'static {
    fn handle(&mut self, now: Time, input: Input);

    /// Never [`Output::Call`] or [`Output::Errand`].
    fn poll(&mut self, now: Time) -> Output;

    fn take_finished(&mut self) -> Option<(OpId, Result<Value>)>;

    /// Callbacks of the client's own, each with how many results it gives. They run before
    /// those of the calls that finish after them.
    fn take_call(&mut self) -> Option<(Call, u64)> {
        None
    }

    /// Nobody waits for `op` any more. Says whether the client has taken over, and so will not
    /// finish it.
    fn disown(&mut self, _op: OpId) -> bool {
        false
    }

    /// A call has failed, and nobody is waiting for it.
    fn report(&mut self, error: Error);

    /// What has been reported, for a flush or a close that is about to succeed.
    fn take_reported(&mut self) -> Result<()> {
        Ok(())
    }

    /// The likeliest reason for a call to be taking long.
    fn trouble(&self) -> Option<String>;

    /// Whether the application has made work for the driver since this was last asked.
    fn take_needs_driver(&mut self) -> bool;

    /// Whether an application that waits should be woken.
    fn has_news(&self) -> bool {
        false
    }

    /// The driver is gone.
    fn abandon(&mut self);

    /// Slow work for a login. Ask after [`Output::Sleep`].
    fn take_errand(&mut self) -> Option<Errand>;

    fn finish_errand(&mut self, fetched: Fetched);

    fn has_job(&mut self) -> bool {
        false
    }

    fn take_job(&mut self, _read_by: Option<ConnId>) -> Option<Box<dyn Work>> {
        None
    }

    fn finish_job(&mut self, _outcome: Value) {}
}
