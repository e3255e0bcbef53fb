//! The application's code that a producer calls. None of it runs under the producer's lock.

use std::fmt;
use std::sync::Arc;

use crate::{Error, ProducerRecord, Receipt};

/// Chooses the partition of each record that names none.
///
/// ```
/// # use klamm_core::{Partitioner, ProducerRecord};
/// struct UrgentFirst;
///
/// impl Partitioner for UrgentFirst {
///     fn partition(&self, record: &ProducerRecord<'_>, _count: i32) -> Option<i32> {
///         record.key.as_ref()?.starts_with(b"urgent").then_some(0)
///     }
/// }
/// ```
pub trait Partitioner: Send + Sync + 'static {
    /// A partition below `partition_count`, or `None` to place the record as usual.
    ///
    /// It is called once for a record, on the thread that sends it.
    fn partition(&self, record: &ProducerRecord<'_>, partition_count: i32) -> Option<i32>;
}

/// Sees every record on its way out, and what became of it.
///
/// Interceptors are called in the order in which they were added.
pub trait Interceptor: Send + Sync + 'static {
    /// May change `record`, before its partition is chosen. It runs on the thread that sends.
    fn on_send(&self, record: &mut ProducerRecord<'_>) {
        _ = record;
    }

    /// Hears the outcome of a record for `topic`, before the record's own callback does.
    ///
    /// It runs where callbacks do, or on the thread that sends if `send` itself fails.
    fn on_acknowledgement(&self, topic: &str, result: Result<&Receipt, &Error>) {
        _ = (topic, result);
    }
}

/// Lets the application keep a hold on an interceptor's state.
impl<T: Interceptor + ?Sized> Interceptor for Arc<T> {
    fn on_send(&self, record: &mut ProducerRecord<'_>) {
        T::on_send(self, record);
    }

    fn on_acknowledgement(&self, topic: &str, result: Result<&Receipt, &Error>) {
        T::on_acknowledgement(self, topic, result);
    }
}

#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub(crate) partitioner: Option<Arc<dyn Partitioner>>,
    pub(crate) interceptors: Vec<Arc<dyn Interceptor>>,
}

impl Hooks {
    pub(crate) fn acknowledge(&self, topic: &str, result: Result<&Receipt, &Error>) {
        for interceptor in &self.interceptors {
            interceptor.on_acknowledgement(topic, result);
        }
    }
}

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hooks")
            .field("partitioner", &self.partitioner.is_some())
            .field("interceptors", &self.interceptors.len())
            .finish()
    }
}
