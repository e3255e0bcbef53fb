//! The awaited producer.

use std::future::poll_fn;
use std::ops::Deref;
use std::time::Duration;

use klamm_core::Sender;

use crate::clock::Clock;
use crate::{
    Driver, Pending, ProducerConfig, ProducerHandle, ProducerRecord, Receipt, Result, callbacks,
    driver,
};

/// A Kafka producer. It derefs to a [`ProducerHandle`], which has `flush`. Clones share one
/// producer, and any task may send.
///
/// Dropping the last clone starts a close, which the driver finishes. Await [`Self::close`] to see
/// it through.
///
/// ```no_run
/// use klamm_smol::{Producer, ProducerConfig, ProducerRecord};
///
/// # smol::block_on(async {
/// let config = ProducerConfig::from_pairs([("bootstrap.servers", "localhost:9092")])?;
/// let producer = Producer::new(config)?;
/// let receipt = producer.send(ProducerRecord::to("orders").value("one")).await?.await?;
/// producer.send(ProducerRecord::to("orders").value("two")).await?.detach();
/// producer.close().await
/// # })?;
/// # Ok::<(), klamm_smol::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Producer {
    sender: Sender,
    clock: Clock,
}

impl Producer {
    /// Creates a producer whose driver has a thread of its own.
    ///
    /// # Errors
    ///
    /// When the system gives no thread or no randomness. [`Self::send`] reports the rest.
    pub fn new(config: ProducerConfig) -> Result<Self> {
        let (producer, driver) = Self::with_driver(config)?;
        driver.run_on_own_thread()?;
        Ok(producer)
    }

    /// Creates a producer, and leaves it to the caller to run its [`Driver`].
    ///
    /// # Errors
    ///
    /// When the system gives no randomness.
    pub fn with_driver(config: ProducerConfig) -> Result<(Self, Driver)> {
        let (sender, engine) = Sender::new(config, driver::seed()?);
        let clock = Clock::start();
        Ok((Self { sender, clock }, Driver::new(engine, clock)))
    }

    /// Copies `record` into a batch, and gives its result to come.
    ///
    /// It waits, for up to `max.block.ms`, while the topic is being looked up or `buffer.memory` is
    /// full.
    ///
    /// # Errors
    ///
    /// When the record was not taken, as [`Sending::poll`](klamm_core::Sending::poll) lists. Later
    /// failures come through the [`Pending`], or from `flush` or `close` if that is detached.
    ///
    /// # Cancel safety
    ///
    /// The record is not sent unless this returns `Ok`.
    #[inline]
    pub async fn send(&self, mut record: ProducerRecord<'_>) -> Result<Pending<Receipt>> {
        let mut sending = self.sender.send(&mut record);
        if callbacks::is_in_callback() {
            sending.mark_as_in_callback();
        }
        poll_fn(|cx| sending.poll(self.clock.now(), cx.waker())).await
    }

    /// Sends what is left, which takes at most `delivery.timeout.ms`, and fails as
    /// [`ProducerHandle::flush`] does. Every clone is closed too.
    ///
    /// # Cancel safety
    ///
    /// The close has started, and goes on whether or not it is awaited.
    pub fn close(self) -> Pending<()> {
        self.close_within(Duration::MAX)
    }

    /// As [`Self::close`], but what is unfinished after `timeout` fails.
    pub fn close_within(self, timeout: Duration) -> Pending<()> {
        self.sender.close(timeout)
    }
}

impl Deref for Producer {
    type Target = ProducerHandle;

    fn deref(&self) -> &ProducerHandle {
        &self.sender
    }
}
