//! The awaited consumer.

use std::future::poll_fn;
use std::ops::Deref;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use klamm_core::Poller;

use crate::clock::Clock;
use crate::{
    CloseOptions, ConsumerConfig, ConsumerHandle, Driver, Event, Pending, RecordStream, Records,
    Result, Time, driver,
};

/// How long a task may find records ready before it yields. A backlog would otherwise starve the
/// executor's other tasks, of which the driver may be one.
///
/// It is well below the time that a fetch takes, because a thread in `smol::block_on` may be the
/// one that looks for the driver's socket events, and does so only between polls.
const TURN: Duration = Duration::from_micros(150);

/// A Kafka consumer. It derefs to a [`ConsumerHandle`], which has every call that is not here and
/// can be cloned for other tasks.
///
/// Dropping it starts a close, which the driver finishes. Await [`Self::close`] to see it through.
#[derive(Debug)]
pub struct Consumer {
    poller: Poller,
    clock: Clock,
    /// `None` when the task has just waited or yielded.
    turn_ends: Option<Time>,
}

impl Consumer {
    /// Creates a consumer whose driver has a thread of its own, so that heartbeats go on whatever
    /// blocks the application's executor.
    ///
    /// # Errors
    ///
    /// When the system gives no thread or no randomness. [`Self::poll`] reports the rest.
    pub fn new(config: ConsumerConfig) -> Result<Self> {
        let (consumer, driver) = Self::with_driver(config)?;
        driver.run_on_own_thread()?;
        Ok(consumer)
    }

    /// Creates a consumer, and leaves it to the caller to run its [`Driver`].
    ///
    /// ```no_run
    /// # use klamm_smol::{Consumer, ConsumerConfig};
    /// # let config = ConsumerConfig::from_pairs([("bootstrap.servers", "localhost:9092")])?;
    /// let executor = smol::Executor::new();
    /// let (consumer, driver) = Consumer::with_driver(config)?;
    /// executor.spawn(driver).detach();
    /// smol::block_on(executor.run(consumer.close()))?;
    /// # Ok::<(), klamm_smol::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// When the system gives no randomness.
    pub fn with_driver(config: ConsumerConfig) -> Result<(Self, Driver)> {
        let (poller, engine) = Poller::new(config, driver::seed()?);
        let clock = Clock::start();
        let consumer = Self {
            poller,
            clock,
            turn_ends: None,
        };
        Ok((consumer, Driver::new(engine, clock)))
    }

    /// Waits for records, however long that takes. Race it with a timer to bound the wait.
    ///
    /// A task that waits here counts as polling for `max.poll.interval.ms`. A future that is merely
    /// kept does not.
    ///
    /// # Errors
    ///
    /// As [`Poller::poll_event`]: only for what needs a person.
    ///
    /// # Cancel safety
    ///
    /// Nothing is taken unless it is returned.
    pub async fn poll(&mut self) -> Result<Records> {
        poll_fn(|cx| self.poll_with(cx, Poller::poll_records)).await
    }

    /// As [`Self::poll`], but it gives every [`Event`].
    ///
    /// # Errors
    ///
    /// As [`Self::poll`].
    ///
    /// # Cancel safety
    ///
    /// Nothing is taken unless it is returned.
    pub async fn poll_event(&mut self) -> Result<Event> {
        poll_fn(|cx| self.poll_with(cx, Poller::poll_event)).await
    }

    /// The results of [`Self::poll`], as a stream.
    pub fn stream(&mut self) -> RecordStream<'_> {
        RecordStream::new(self)
    }

    /// Closes as [`Poller::close`] describes, with the default [`CloseOptions`].
    ///
    /// # Cancel safety
    ///
    /// The close has started, and goes on whether or not it is awaited.
    pub fn close(self) -> Pending<()> {
        self.close_with(CloseOptions::default())
    }

    /// As [`Self::close`], with another timeout or way of leaving.
    pub fn close_with(mut self, options: CloseOptions) -> Pending<()> {
        self.poller.close(options)
    }

    /// Yields before it takes anything, and never twice running, so that a caller who polls each
    /// future just once still gets on.
    pub(crate) fn poll_with<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Poller, Time, &Waker) -> Poll<T>,
    ) -> Poll<T> {
        let now = self.clock.now();
        let turn_ends = self.turn_ends.take().unwrap_or(now + TURN);
        if now >= turn_ends {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let outcome = poll(&mut self.poller, now, cx.waker());
        self.turn_ends = outcome.is_ready().then_some(turn_ends);
        outcome
    }
}

impl Deref for Consumer {
    type Target = ConsumerHandle;

    fn deref(&self) -> &ConsumerHandle {
        &self.poller
    }
}
