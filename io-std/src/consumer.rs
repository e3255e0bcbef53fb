//! The blocking consumer.

use std::ops::Deref;
use std::task::{Poll, Waker};
use std::time::Duration;

use klamm_core::{Poller, Time};

use crate::driver::{self, Remote};
use crate::wait::{self, Wait};
use crate::{CloseOptions, ConsumerConfig, ConsumerHandle, Event, Records, Result};

/// A Kafka consumer. Subscribing, seeking, committing and the rest are on [`ConsumerHandle`], to
/// which this derefs, and which can be cloned for other threads.
///
/// Dropping it never blocks: it closes in the background, for as long as the process lives. Call
/// [`Self::close`] to wait for the last commit.
#[derive(Debug)]
pub struct Consumer {
    poller: Poller,
    driver: Remote,
}

impl Consumer {
    /// Creates a consumer, which starts connecting in the background.
    ///
    /// # Errors
    ///
    /// When the system gives no thread or no randomness. A broker that cannot be reached is
    /// reported by [`Self::poll`].
    pub fn new(config: ConsumerConfig) -> Result<Self> {
        let (poller, engine) = Poller::new(config, driver::seed()?);
        let driver = driver::start(engine)?;
        Ok(Self { poller, driver })
    }

    /// The next records, or none if `timeout` passes first.
    ///
    /// # Errors
    ///
    /// Only for what needs a person, such as no broker ever reached, a missing topic, a corrupt
    /// batch or a forgotten acknowledgement. Unless the error [is fatal](crate::Error::is_fatal),
    /// polling may go on.
    pub fn poll(&mut self, timeout: Duration) -> Result<Records> {
        let records = self.block_on(timeout, Poller::poll_records);
        records.unwrap_or_else(|| Ok(self.poller.no_records()))
    }

    /// The full form of [`Self::poll`], which also tells of rebalances, gaps and catching up.
    ///
    /// # Errors
    ///
    /// As [`Self::poll`].
    pub fn poll_event(&mut self, timeout: Duration) -> Result<Option<Event>> {
        self.block_on(timeout, Poller::poll_event).transpose()
    }

    /// Finishes the commits under way, commits what is acknowledged if auto commit is on, and
    /// leaves the group, all within ten seconds.
    ///
    /// # Errors
    ///
    /// When one of those commits failed. The consumer is closed either way.
    pub fn close(self) -> Result<()> {
        self.close_with(CloseOptions::default())
    }

    /// As [`Self::close`], with another timeout or way of leaving.
    ///
    /// # Errors
    ///
    /// As [`Self::close`].
    pub fn close_with(mut self, options: CloseOptions) -> Result<()> {
        self.poller.close(options).wait()
    }

    fn block_on<T>(
        &mut self,
        timeout: Duration,
        poll: impl Fn(&mut Poller, Time, &Waker) -> Poll<T>,
    ) -> Option<T> {
        wait::with_waker(|waker| {
            let mut now = self.driver.now();
            let deadline = now + timeout;
            loop {
                match poll(&mut self.poller, now, waker) {
                    Poll::Ready(outcome) => return Some(outcome),
                    Poll::Pending if now >= deadline => return None,
                    // This thread's core would otherwise stand idle.
                    Poll::Pending if self.driver.run_job() => {}
                    Poll::Pending => std::thread::park_timeout(deadline - now),
                }
                now = self.driver.now();
            }
        })
    }
}

impl Deref for Consumer {
    type Target = ConsumerHandle;

    fn deref(&self) -> &ConsumerHandle {
        &self.poller
    }
}
