//! The drivers under test. To add one, implement [`Polling`] and list it in [`Driver::ALL`].

use std::ops::Deref;
use std::time::Duration;

use klamm_core::{CloseOptions, ConsumerConfig, ConsumerHandle, Event, Records, Result};

/// A driver's consumer behind blocking calls.
///
/// Its IO must go on between those calls, since scenarios wait on the handle from any thread.
pub trait Polling: Deref<Target = ConsumerHandle> + Send {
    /// The next records, or none if `timeout` passes first.
    fn poll(&mut self, timeout: Duration) -> Result<Records>;

    /// The next event, unless `timeout` passes first.
    fn poll_event(&mut self, timeout: Duration) -> Result<Option<Event>>;

    /// Closes the consumer and waits for the outcome.
    fn close(self: Box<Self>, options: CloseOptions) -> Result<()>;
}

/// One way to drive the core.
#[derive(Clone, Copy, Debug)]
pub struct Driver {
    /// The end of its tests' names.
    pub name: &'static str,
    /// Creates a consumer.
    pub open: fn(ConsumerConfig) -> Result<Box<dyn Polling>>,
}

impl Driver {
    /// The first runs the whole matrix by default. The others run the classic protocol on the
    /// shared broker, and the rest under `full`.
    pub const ALL: &[Self] = &[Self {
        name: "std",
        open: |config| Ok(Box::new(klamm_std::Consumer::new(config)?)),
    }];
}

impl Polling for klamm_std::Consumer {
    fn poll(&mut self, timeout: Duration) -> Result<Records> {
        self.poll(timeout)
    }

    fn poll_event(&mut self, timeout: Duration) -> Result<Option<Event>> {
        self.poll_event(timeout)
    }

    fn close(self: Box<Self>, options: CloseOptions) -> Result<()> {
        self.close_with(options)
    }
}
