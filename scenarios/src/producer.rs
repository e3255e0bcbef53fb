//! Any driver's producer behind blocking calls.

use std::ops::Deref;
use std::time::Duration;

use klamm_core::config::Builder;
use klamm_core::{Pending, ProducerConfig, ProducerHandle, ProducerRecord, Receipt, Result};

use crate::Setup;

/// What differs between drivers.
pub trait Producing: Deref<Target = ProducerHandle> + Send + Sync {
    /// Blocks until the record has been taken.
    fn send(&self, record: ProducerRecord<'_>) -> Result<Pending<Receipt>>;

    /// Closes the producer and waits for the outcome.
    fn close_within(self: Box<Self>, timeout: Duration) -> Result<()>;

    /// As [`Self::close_within`], with no deadline but the records' own.
    fn close(self: Box<Self>) -> Result<()> {
        self.close_within(Duration::MAX)
    }
}

/// A producer on the scenario's driver.
pub type Producer = Box<dyn Producing>;

impl Setup {
    /// A producer with these settings.
    #[track_caller]
    pub fn producer(&self) -> Producer {
        self.producer_with(|builder| builder)
    }

    /// As [`Self::producer`], with settings that have no key.
    #[track_caller]
    pub fn producer_with(
        &self,
        change: impl FnOnce(Builder<ProducerConfig>) -> Builder<ProducerConfig>,
    ) -> Producer {
        let builder = ProducerConfig::builder().pairs(self.pairs.iter().cloned());
        (self.driver.produce)(change(builder).build().unwrap()).unwrap()
    }
}

impl Producing for klamm_std::Producer {
    fn send(&self, record: ProducerRecord<'_>) -> Result<Pending<Receipt>> {
        self.send(record)
    }

    fn close_within(self: Box<Self>, timeout: Duration) -> Result<()> {
        (*self).close_within(timeout)
    }
}

impl Producing for klamm_smol::Producer {
    fn send(&self, record: ProducerRecord<'_>) -> Result<Pending<Receipt>> {
        smol::block_on(self.send(record))
    }

    fn close_within(self: Box<Self>, timeout: Duration) -> Result<()> {
        smol::block_on((*self).close_within(timeout))
    }
}
