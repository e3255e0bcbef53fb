//! The consumers and producers of a [`World`](super::World).

use std::fmt;
use std::ops::Deref;

use klamm_core::{ConsumerHandle, Poller, ProducerHandle, Sender};

use super::Bell;

/// A consumer in a [`World`](super::World). It derefs to the handle that every Klamm consumer has.
pub struct SimConsumer {
    pub(super) id: usize,
    pub(crate) poller: Poller,
    pub(crate) bell: Bell,
}

/// A producer in a [`World`](super::World). It derefs to the handle that every Klamm producer has.
#[derive(Debug)]
pub struct SimProducer {
    pub(super) id: usize,
    pub(crate) sender: Sender,
}

/// A [`SimConsumer`] or a [`SimProducer`], each of which runs on a machine of its own.
pub trait Process: sealed::Sealed {
    /// Which one it is.
    fn id(&self) -> ProcessId;
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for super::SimConsumer {}
    impl Sealed for super::SimProducer {}
}

/// Names a [`Process`] within its world.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessId(pub(super) usize);

impl Process for SimConsumer {
    fn id(&self) -> ProcessId {
        ProcessId(self.id)
    }
}

impl Process for SimProducer {
    fn id(&self) -> ProcessId {
        ProcessId(self.id)
    }
}

impl Deref for SimConsumer {
    type Target = ConsumerHandle;

    fn deref(&self) -> &ConsumerHandle {
        &self.poller
    }
}

impl Deref for SimProducer {
    type Target = ProducerHandle;

    fn deref(&self) -> &ProducerHandle {
        &self.sender
    }
}

impl fmt::Debug for SimConsumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimConsumer")
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}
