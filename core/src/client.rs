//! What the engine needs of a client, whichever kind it is.

use std::any::Any;

use crate::consumer::{Decode, Ticket};
use crate::record::Decoded;
use crate::sasl::{Errand, Fetched};
use crate::{ConnId, Error, Input, Output, Result, Time};

/// Names a call whose result comes later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct OpId(pub(crate) u64);

/// The result of such a call, of the type that its `Pending` names.
pub(crate) type Value = Box<dyn Any + Send>;

/// A whole client as a plain value. Locks and wakers are the handle's business.
pub(crate) trait Client: Send + 'static {
    fn handle(&mut self, now: Time, input: Input);

    /// Never [`Output::Call`].
    fn poll(&mut self, now: Time) -> Output;

    fn take_finished(&mut self) -> Option<(OpId, Result<Value>)>;

    /// A call has failed, and nobody is waiting for it.
    fn report(&mut self, error: Error);

    /// The likeliest reason for a call to be taking long.
    fn trouble(&self) -> Option<String>;

    /// Whether the application has made work for the driver since this was last asked.
    fn take_needs_driver(&mut self) -> bool;

    /// Whether an application that waits should be woken.
    fn has_news(&self) -> bool;

    /// The driver is gone.
    fn abandon(&mut self);

    /// Slow work for a login. Ask after [`Output::Sleep`].
    fn take_errand(&mut self) -> Option<Errand>;

    fn finish_errand(&mut self, fetched: Fetched);

    fn has_job(&mut self) -> bool;

    fn take_job(&mut self, read_by: Option<ConnId>) -> Option<Decode>;

    fn finish_job(&mut self, ticket: Ticket, decoded: Decoded);
}
