//! The blocking producer.

use std::ops::Deref;
use std::task::{Poll, Waker};
use std::time::Duration;

use klamm_core::{Sender, Sending};

use crate::driver::{self, Remote};
use crate::wait::{self, Wait};
use crate::{Pending, ProducerConfig, ProducerHandle, ProducerRecord, Receipt, Result};

/// A Kafka producer. It derefs to a [`ProducerHandle`], which has `flush`. Clones share one
/// producer, and any thread may send.
///
/// Dropping the last clone never blocks: it sends what is left in the background, for as long as the
/// process lives. Call [`Self::close`] to wait for that.
///
/// ```no_run
/// use klamm_std::{Producer, ProducerConfig, ProducerRecord, Wait};
///
/// let config = ProducerConfig::from_pairs([("bootstrap.servers", "localhost:9092")])?;
/// let producer = Producer::new(config)?;
/// let receipt = producer.send(ProducerRecord::to("orders").value("one"))?.wait()?;
/// producer.send(ProducerRecord::to("orders").value("two"))?.detach();
/// producer.close()?;
/// # Ok::<(), klamm_std::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Producer {
    sender: Sender,
    driver: Remote,
}

impl Producer {
    /// Creates a producer, which starts connecting in the background.
    ///
    /// # Errors
    ///
    /// When the system gives no thread or no randomness. A broker that cannot be reached is
    /// reported by [`Self::send`].
    pub fn new(config: ProducerConfig) -> Result<Self> {
        let (sender, engine) = Sender::new(config, driver::seed()?);
        let driver = driver::start(engine)?;
        Ok(Self { sender, driver })
    }

    /// Copies `record` into a batch, and gives its result to come.
    ///
    /// It blocks, for up to `max.block.ms`, while the topic is being looked up or `buffer.memory`
    /// is full.
    ///
    /// # Errors
    ///
    /// When the record was not taken, as [`Sending::poll`] lists. Later failures come through the
    /// [`Pending`], or from `flush` or `close` if that is detached.
    #[inline]
    pub fn send(&self, mut record: ProducerRecord<'_>) -> Result<Pending<Receipt>> {
        let mut sending = self.sender.send(&mut record);
        if wait::is_driver_thread() {
            sending.mark_as_in_callback();
        }
        match sending.poll(self.driver.now(), Waker::noop()) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => self.block_on(sending),
        }
    }

    /// Sends what is left and waits for it, which takes at most `delivery.timeout.ms`. Every clone
    /// is closed too.
    ///
    /// # Errors
    ///
    /// As [`ProducerHandle::flush`]. The producer is closed either way.
    pub fn close(self) -> Result<()> {
        self.close_within(Duration::MAX)
    }

    /// As [`Self::close`], but what is unfinished after `timeout` fails.
    ///
    /// # Errors
    ///
    /// As [`Self::close`].
    pub fn close_within(self, timeout: Duration) -> Result<()> {
        self.sender.close(timeout).wait()
    }

    #[cold]
    fn block_on(&self, mut sending: Sending<'_>) -> Result<Pending<Receipt>> {
        wait::with_waker(|waker| {
            loop {
                match sending.poll(self.driver.now(), waker) {
                    Poll::Ready(outcome) => return outcome,
                    // This thread's core would otherwise stand idle.
                    Poll::Pending if self.driver.run_job() => {}
                    Poll::Pending => std::thread::park(),
                }
            }
        })
    }
}

impl Deref for Producer {
    type Target = ProducerHandle;

    fn deref(&self) -> &ProducerHandle {
        &self.sender
    }
}
