//! The application's side of a producer.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::engine::Engine;
use super::pending::Pending;
use super::shared::{Shared, State};
use crate::client::OpId;
use crate::config::Partitioning;
use crate::producer::{Admission, Hooks, Offer, Placement, Producer};
use crate::{Error, ProducerConfig, ProducerRecord, ProducerStatus, Receipt, Result, Time};

/// A producer's calls that are the same with every driver. Clones share one producer.
#[derive(Clone)]
pub struct ProducerHandle {
    shared: Arc<Shared<Producer>>,
}

impl ProducerHandle {
    /// Sends what has been taken so far without lingering. It ends when each of those records has
    /// been written or has failed, and their callbacks have run.
    ///
    /// That is within `delivery.timeout.ms`, and [`Pending::timeout`] sets a shorter wait.
    ///
    /// # Errors
    ///
    /// [`Error::Unwatched`] if sends have failed whose `Pending` was
    /// detached or dropped. Each such failure is reported once, to whichever flush or close ends next.
    ///
    /// # Cancel safety
    ///
    /// The flush goes on whether or not it is awaited.
    pub fn flush(&self) -> Pending<()> {
        Pending::start_behind_callbacks(&self.shared, Producer::flush)
    }

    /// What the producer holds, and what it has done.
    pub fn status(&self) -> ProducerStatus {
        self.shared.with(|state| state.client.status())
    }
}

impl fmt::Debug for ProducerHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProducerHandle").finish_non_exhaustive()
    }
}

/// A producer without a driver: what an adapter's `Producer` wraps. It derefs to the handle.
///
/// Clones share one producer. Dropping the last starts a close, which the driver finishes in the
/// background.
#[derive(Clone, Debug)]
pub struct Sender(Arc<Owner>);

#[derive(Debug)]
struct Owner {
    handle: ProducerHandle,
    hooks: Arc<Hooks>,
    partitioning: Partitioning,
    max_block: Duration,
}

impl Sender {
    /// Creates a producer, and the engine that a driver must run for it.
    ///
    /// Fill `seed` from the system's randomness, and give the engine
    /// [`Input::WallClock`](crate::Input::WallClock) before the first send.
    pub fn new(config: ProducerConfig, seed: [u8; 32]) -> (Self, Engine) {
        let hooks = Arc::new(config.hooks.clone());
        let shared = Shared::new(Producer::new(&config, &hooks, seed));
        let engine = Engine::new(shared.clone());
        let owner = Owner {
            handle: ProducerHandle { shared },
            hooks,
            partitioning: config.produce.partitioning(),
            max_block: config.produce.max_block,
        };
        (Self(Arc::new(owner)), engine)
    }

    /// Begins to send `record`, by showing it to the interceptors. [`Sending::poll`] does the rest.
    #[inline]
    pub fn send<'a>(&'a self, record: &'a mut ProducerRecord<'_>) -> Sending<'a> {
        let owner = &*self.0;
        for interceptor in &owner.hooks.interceptors {
            interceptor.on_send(record);
        }
        let placement = match owner.hooks.partitioner {
            Some(_) if record.partition.is_none() => Placement::Ask,
            _ => Placement::of(record, owner.partitioning),
        };
        Sending {
            owner,
            record,
            placement,
            since: None,
            wait: None,
            heeds_callbacks: true,
        }
    }

    /// Takes no more records, [flushes](ProducerHandle::flush), and ends the producer and every
    /// clone of it. What is unfinished after `timeout` fails.
    ///
    /// # Errors
    ///
    /// As a flush. The producer is closed either way.
    pub fn close(&self, timeout: Duration) -> Pending<()> {
        self.0.close(timeout)
    }
}

impl Deref for Sender {
    type Target = ProducerHandle;

    fn deref(&self) -> &ProducerHandle {
        &self.0.handle
    }
}

impl Owner {
    fn close(&self, timeout: Duration) -> Pending<()> {
        Pending::start_closing(&self.handle.shared, timeout, |producer, op| {
            producer.close(op, timeout)
        })
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let status = self.handle.status();
        let unfinished = status.records_sent - status.records_written - status.records_failed;
        if unfinished > 0 && self.handle.shared.with(|state| state.client.is_open()) {
            tracing::warn!(
                unfinished,
                "a producer was dropped; close it, or exiting loses records"
            );
        }
        self.close(Duration::MAX).detach();
    }
}

/// A record on its way into a producer's buffer. If this is dropped first, it is not sent.
#[derive(Debug)]
#[must_use = "the record is not sent until this is polled"]
pub struct Sending<'a> {
    owner: &'a Owner,
    record: &'a ProducerRecord<'a>,
    placement: Placement,
    since: Option<Time>,
    /// The call that ends when another try is worthwhile.
    wait: Option<OpId>,
    heeds_callbacks: bool,
}

impl Sending<'_> {
    /// Says that a callback is the sender. Any other waits while callbacks are far behind.
    pub fn mark_as_in_callback(&mut self) {
        self.heeds_callbacks = false;
    }

    /// The record's result to come, once the producer has taken it. Until then `waker` is woken
    /// when it is worth calling again, which is within `max.block.ms`.
    ///
    /// Each call after a ready one sends the record once more.
    ///
    /// # Errors
    ///
    /// When the record was not taken, and so is not written: it is too large, its topic or partition
    /// does not exist, no broker can be reached, `max.block.ms` has passed or the producer is closed.
    #[inline]
    pub fn poll(&mut self, now: Time, waker: &Waker) -> Poll<Result<Pending<Receipt>>> {
        let Owner {
            handle,
            hooks,
            partitioning,
            ..
        } = self.owner;
        loop {
            match handle.shared.with(|state| self.offer(state, now, waker)) {
                Ok((op, Admission::Taken)) => {
                    return Poll::Ready(Ok(Pending::of(op, handle.shared.clone())));
                }
                Ok((_, Admission::Waiting)) => return Poll::Pending,
                Ok((_, Admission::Unplaced(count))) => {
                    let partitioner = hooks.partitioner.as_ref();
                    self.placement = match partitioner.and_then(|p| p.partition(self.record, count))
                    {
                        Some(partition) => Placement::Partition(partition),
                        None => Placement::of(self.record, *partitioning),
                    };
                }
                Err(error) => {
                    hooks.acknowledge(&self.record.topic, Err(&error));
                    return Poll::Ready(Err(error));
                }
            }
        }
    }

    #[inline]
    fn offer(
        &mut self,
        state: &mut State<Producer>,
        now: Time,
        waker: &Waker,
    ) -> Result<(OpId, Admission)> {
        if let Some(op) = self.wait {
            let Some(result) = state.calls.poll(op, waker) else {
                return Ok((op, Admission::Waiting));
            };
            result.map_err(|error| {
                self.wait = None;
                state.calls.backlog.remove_sender(op);
                match error {
                    Error::Timeout { .. } => Error::BufferFull {
                        cause: Some("callbacks are too far behind".into()),
                    },
                    other => other,
                }
            })?;
        }
        let since = *self.since.get_or_insert(now);
        if state.calls.backlog.is_crowded() && self.heeds_callbacks && self.wait.is_none() {
            let op = *self.wait.insert(state.calls.next_op());
            state.calls.keep(op, Some(waker.clone()));
            state
                .calls
                .set_timeout(op, since + self.owner.max_block - now);
            state.calls.backlog.add_sender(op);
            return Ok((op, Admission::Waiting));
        }
        let offer = Offer {
            record: self.record,
            placement: self.placement,
            since,
            waited: self.wait.take(),
        };
        let op = state.calls.next_op();
        let admission = state.client.offer(now, op, &offer)?;
        match admission {
            Admission::Taken => state.calls.keep(op, None),
            Admission::Waiting => {
                state.calls.keep(op, Some(waker.clone()));
                self.wait = Some(op);
            }
            Admission::Unplaced(_) => {}
        }
        Ok((op, admission))
    }
}

impl Drop for Sending<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(op) = self.wait {
            self.owner.handle.shared.with(|state| {
                state.calls.forget(op);
                state.calls.backlog.remove_sender(op);
                state.client.give_up(op);
            });
        }
    }
}
