//! The whole producer as a plain value.
//!
//! ```text
//!          admission          accumulator                 request
//! send ───────────────▶ topic ─▶ partition ─▶ batch ───────────────────▶ broker
//!        waits for             sequences,    compressed   one for each      │
//!        metadata, memory      retries       by a job     partition         │
//! Pending, flush ◀────────── outcomes ◀──────────── verdict ◀───────────────┘
//! ```

mod accumulator;
mod admission;
mod batch;
mod desk;
mod dispatch;
mod hooks;
mod identity;
mod jobs;
mod outcomes;
mod partition;
mod placement;
mod record;
mod request;
mod schedule;
mod topic;
mod verdict;
mod waiters;

use std::sync::Arc;
use std::time::Duration;

use self::accumulator::Accumulator;
use self::admission::Door;
pub(crate) use self::admission::{Admission, Offer};
use self::dispatch::{Dispatch, Tag};
pub(crate) use self::hooks::Hooks;
pub use self::hooks::{Interceptor, Partitioner};
use self::identity::Identity;
use self::outcomes::Outcomes;
pub(crate) use self::placement::Placement;
pub use self::record::{Payload, ProducerRecord, Receipt};
use crate::client::{self, Call, Client, OpId, Value, Work};
use crate::cluster::{Cluster, ClusterEvent};
use crate::sasl::{Errand, Fetched};
use crate::{ConnId, Error, Input, Output, Pool, ProducerConfig, Result, Time, Traffic};

/// What a producer holds, and what it has done since it was created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProducerStatus {
    /// The part of `buffer.memory` that is in use.
    pub buffered_bytes: usize,
    /// Records that `send` has taken.
    pub records_sent: u64,
    /// Those that were acknowledged.
    pub records_written: u64,
    /// Those that failed.
    pub records_failed: u64,
    /// Requests, bytes and connections.
    pub traffic: Traffic,
}

enum Life {
    Open,
    /// The deadline is set when the driver next tells the time.
    Closing(Duration, Option<Time>),
    Closed,
}

pub(crate) struct Producer {
    life: Life,
    cluster: Cluster<Tag>,
    door: Door,
    accumulator: Accumulator,
    dispatch: Dispatch,
    outcomes: Outcomes,
    sent: u64,
    /// When idle topics are next looked for.
    sweep_at: Time,
    /// When [`Self::advance`] is next due, unless something happens first.
    due_at: Option<Time>,
}

impl Producer {
    pub(crate) fn new(config: &ProducerConfig, hooks: &Arc<Hooks>, seed: [u8; 32]) -> Self {
        let (client, settings, mut rng) = (&config.client, &config.produce, client::rng(seed));
        let dispatch = Dispatch::new(config, rng.u64(..));
        Self {
            life: Life::Open,
            cluster: Cluster::new(client, None, Pool::new(0), &mut rng, seed),
            door: Door::new(config),
            accumulator: Accumulator::new(settings.clone(), client.retry, rng),
            dispatch,
            outcomes: Outcomes::new(hooks),
            sent: 0,
            sweep_at: Time::ZERO,
            due_at: Some(Time::ZERO),
        }
    }

    /// Takes the record, or has `op` wait until it can.
    #[inline]
    pub(crate) fn offer(&mut self, now: Time, op: OpId, offer: &Offer<'_>) -> Result<Admission> {
        if !self.is_open() {
            return Err(Error::Closed);
        }
        let now = self.set_time(now);
        let timestamp = match offer.record.timestamp {
            Some(timestamp) => timestamp,
            None if self.cluster.has_wall_clock() => self.cluster.unix_millis(now),
            // Retention would delete a record from 1970 at once.
            None => {
                return Err(Error::Misuse(
                    "the driver has not given Input::WallClock".into(),
                ));
            }
        };
        let (accumulator, metadata) = (&mut self.accumulator, &mut self.cluster.metadata);
        Ok(
            match self
                .door
                .admit(op, offer, timestamp, accumulator, metadata)?
            {
                Ok(record) => {
                    self.outcomes.watch(record, op, timestamp);
                    self.sent += 1;
                    Admission::Taken
                }
                Err(not_yet) => not_yet,
            },
        )
    }

    /// The sender no longer waits under `op`.
    pub(crate) fn give_up(&mut self, op: OpId) {
        if self.door.give_up(op) {
            self.make_due();
        }
    }

    pub(crate) fn flush(&mut self, op: OpId) {
        self.accumulator.stop_lingering();
        self.outcomes.flush(op, self.accumulator.desk.last_serial);
        self.pass_on_outcomes();
        self.make_due();
    }

    pub(crate) fn close(&mut self, op: OpId, timeout: Duration) -> Result<()> {
        if !self.is_open() {
            return Err(Error::Closed);
        }
        self.life = Life::Closing(timeout, None);
        self.door.fail(&Error::Closed, true, &mut self.outcomes);
        self.flush(op);
        Ok(())
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self.life, Life::Open)
    }

    pub(crate) fn status(&self) -> ProducerStatus {
        ProducerStatus {
            buffered_bytes: self.accumulator.desk.used,
            records_sent: self.sent,
            records_written: self.outcomes.written,
            records_failed: self.outcomes.failed,
            traffic: self.cluster.traffic(),
        }
    }

    /// Threads may read the clock in one order and take the lock in another.
    #[inline]
    fn set_time(&mut self, now: Time) -> Time {
        let desk = &mut self.accumulator.desk;
        desk.now = desk.now.max(now);
        desk.now
    }

    fn make_due(&mut self) {
        self.accumulator.desk.note_work(Time::ZERO);
    }

    /// Acts on every timer that is due, and sends every request that can be sent.
    fn advance(&mut self, now: Time) {
        self.cluster.handle_timeout(now);
        self.route_events(now);
        self.handle_timeout(now);
        let in_a_hurry = self.door.is_crowded();
        (self.dispatch).send_requests(&mut self.cluster, &mut self.accumulator, in_a_hurry);
        if std::mem::take(&mut self.accumulator.desk.lacks_leader) {
            self.cluster.metadata.refresh();
        }
        self.cluster.send_lookups(now);

        // Whatever is noted from here on has not been acted on.
        self.accumulator.desk.work_at = None;
        self.route_events(now);
        let close_by = self.advance_close(now);
        self.due_at = now.next_of([
            self.cluster.next_deadline(now),
            self.accumulator.next_deadline(),
            self.door.next_deadline(),
            self.dispatch.identity.as_ref().map(Identity::retry_at),
            Some(self.sweep_at),
            close_by,
        ]);
    }

    fn handle_timeout(&mut self, now: Time) {
        let identity = self
            .dispatch
            .identity
            .as_ref()
            .and_then(|i| i.trouble.as_ref());
        let trouble = || self.cluster.trouble().or(identity.map(Error::to_string));
        self.accumulator
            .handle_timeout(|partition| match partition.leader() {
                Some(_) => trouble(),
                None => Some(match self.cluster.metadata.leader(&partition.name) {
                    Some(_) => "the partition has no leader".into(),
                    None => "the partition no longer exists".into(),
                }),
            });
        self.door.handle_timeout(now, trouble, &mut self.outcomes);
        self.pass_on_outcomes();

        if now >= self.sweep_at {
            self.sweep_at = now + self.accumulator.desk.settings.topic_max_idle;
            if self
                .accumulator
                .forget_idle(|topic| self.door.awaits(topic))
            {
                admission::update_interest(&self.accumulator, &mut self.cluster.metadata);
                // Should a topic come back, its first batches must not look like retries.
                self.dispatch
                    .identity
                    .iter_mut()
                    .for_each(Identity::retire_epoch);
            }
        }
    }

    fn route_events(&mut self, now: Time) {
        while let Some(event) = self.cluster.poll_event(now) {
            self.make_due();
            let metadata = &mut self.cluster.metadata;
            match event {
                ClusterEvent::Reply(tag, reply) => {
                    let (cluster, accumulator) = (&mut self.cluster, &mut self.accumulator);
                    (self.dispatch).handle_reply(now, (tag, reply), cluster, accumulator);
                }
                ClusterEvent::MetadataUpdated => {
                    self.accumulator.handle_metadata(metadata);
                    (self.door).handle_metadata(&self.accumulator, metadata, &mut self.outcomes);
                }
                ClusterEvent::BrokerFailed { .. } => {}
                ClusterEvent::Error(error) => self.handle_error(&error),
            }
        }
        self.pass_on_outcomes();
    }

    /// Until something has been written, a broker that shuts us out means a wrong setting. Later it
    /// is more likely to pass, and records wait for as long as they may.
    fn handle_error(&mut self, error: &Error) {
        let addresses: Vec<_> = match error {
            Error::Tls { address, .. } | Error::Authentication { address, .. } => vec![address],
            Error::Unreachable { failures, .. } => failures.iter().map(|(at, _)| at).collect(),
            Error::Unsupported { .. } => Vec::new(),
            _ => return,
        };
        if self.outcomes.written == 0 {
            self.door.fail(error, false, &mut self.outcomes);
            let brokers = self.cluster.metadata.brokers();
            let hit = brokers.filter(|(_, at)| addresses.contains(at));
            let hit: Vec<_> = hit.map(|(broker, _)| Some(broker)).collect();
            self.accumulator
                .fail_unsent(error, |leader| hit.contains(&leader));
        }
    }

    fn pass_on_outcomes(&mut self) {
        while let Some((partition, batch)) = self.accumulator.desk.settled.pop_front() {
            self.outcomes.settle(&partition, batch);
        }
        self.outcomes.end_flushes(self.accumulator.oldest_serial());
        self.door.grant(&self.accumulator.desk, &mut self.outcomes);
    }

    /// Returns when closing gives up, while it is under way.
    fn advance_close(&mut self, now: Time) -> Option<Time> {
        let Life::Closing(timeout, deadline) = &mut self.life else {
            return None;
        };
        let deadline = *deadline.get_or_insert(now + *timeout);
        if !self.accumulator.is_empty() && now < deadline {
            return Some(deadline);
        }
        self.end(&Error::Timeout {
            operation: "closing",
            cause: self.cluster.trouble(),
        });
        None
    }

    fn end(&mut self, cause: &Error) {
        self.life = Life::Closed;
        self.door.fail(&Error::Closed, true, &mut self.outcomes);
        self.accumulator.fail_where(cause, |_, _| true);
        self.accumulator.desk.jobs.clear();
        self.pass_on_outcomes();
        self.cluster.shut_down();
    }
}

impl Client for Producer {
    fn handle(&mut self, now: Time, input: Input) {
        if !matches!(self.life, Life::Closed) {
            let now = self.set_time(now);
            self.cluster.handle(now, input);
            self.route_events(now);
            self.due_at = Some(Time::ZERO);
        }
    }

    fn poll(&mut self, now: Time) -> Output {
        let now = self.set_time(now);
        loop {
            self.take_needs_driver();
            if matches!(self.life, Life::Closed) || self.due_at.is_none_or(|at| now < at) {
                break;
            }
            self.advance(now);
        }
        self.cluster.poll_output().unwrap_or(match self.life {
            Life::Closed => Output::Done,
            _ => Output::Sleep { until: self.due_at },
        })
    }

    #[inline]
    fn take_finished(&mut self) -> Option<(OpId, Result<Value>)> {
        self.outcomes.take_finished()
    }

    #[inline]
    fn take_call(&mut self) -> Option<(Call, u64)> {
        self.outcomes.take_call()
    }

    #[inline]
    fn disown(&mut self, op: OpId) -> bool {
        self.outcomes.disown(op)
    }

    fn report(&mut self, error: Error) {
        // Anything else is a flush's own timeout, or a second close.
        if let Error::NotWritten { .. } | Error::MaybeWritten { .. } | Error::Unwatched { .. } =
            error
        {
            self.outcomes.note_unwatched(error, 1);
        }
    }

    fn take_reported(&mut self) -> Result<()> {
        self.outcomes.take_unwatched()
    }

    fn trouble(&self) -> Option<String> {
        self.cluster.trouble()
    }

    #[inline]
    fn take_needs_driver(&mut self) -> bool {
        let Some(at) = self.accumulator.desk.work_at.take() else {
            return false;
        };
        let is_sooner = self.due_at.is_none_or(|due| at < due);
        if is_sooner {
            self.due_at = Some(at);
        }
        is_sooner
    }

    fn abandon(&mut self) {
        self.end(&Error::Closed);
    }

    fn take_errand(&mut self) -> Option<Errand> {
        self.cluster.take_errand(self.accumulator.desk.now)
    }

    fn finish_errand(&mut self, fetched: Fetched) {
        self.cluster.finish_errand(fetched);
        self.make_due();
    }

    fn has_job(&mut self) -> bool {
        !self.accumulator.desk.jobs.is_empty()
    }

    /// No batch is in the cache of a thread that reads, which must not be kept from its replies.
    fn take_job(&mut self, read_by: Option<ConnId>) -> Option<Box<dyn Work>> {
        let job = self
            .accumulator
            .desk
            .jobs
            .pop_front_if(|_| read_by.is_none())?;
        Some(Box::new(job))
    }

    fn finish_job(&mut self, outcome: Value) {
        self.accumulator.finish_job(client::downcast(outcome));
        self.pass_on_outcomes();
    }
}
