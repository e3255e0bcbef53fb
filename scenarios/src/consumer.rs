//! A consumer that a scenario polls itself.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Deref;
use std::time::{Duration, Instant};

use klamm_core::{
    CaughtUp, CloseOptions, ConsumerHandle, Error, Event, Gap, LeaderEpoch, Record, Records,
    Result, TimestampType, TopicPartition,
};
use klamm_testkit::{Header, StoredRecord};

use crate::{PATIENCE, Polling, ms};

/// A record that a consumer was given. It derefs to the form in which the Java client reports one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seen {
    /// Its topic and partition.
    pub at: TopicPartition,
    /// Its offset and content.
    pub stored: StoredRecord,
}

impl Seen {
    /// Copies each record of a delivery.
    pub fn all(records: &Records) -> Vec<Self> {
        records.iter().map(Self::from).collect()
    }

    /// Its value as text.
    pub fn text(&self) -> &str {
        str::from_utf8(self.record.value.as_deref().expect("it has a value")).unwrap()
    }
}

impl Deref for Seen {
    type Target = StoredRecord;

    fn deref(&self) -> &StoredRecord {
        &self.stored
    }
}

impl From<Record<'_>> for Seen {
    fn from(record: Record<'_>) -> Self {
        let headers = record.headers().map(|header| Header {
            key: header.key().into_owned(),
            value: header.value().map(Vec::from),
        });
        let stored = StoredRecord {
            offset: record.offset().get(),
            leader_epoch: record.leader_epoch().map(LeaderEpoch::get),
            log_append_time: record.timestamp_type() == TimestampType::LogAppend,
            record: klamm_testkit::Record {
                partition: record.partition(),
                key: record.key().map(Vec::from),
                value: record.value().map(Vec::from),
                headers: headers.collect(),
                timestamp: Some(record.timestamp()),
            },
        };
        let at = record.topic_partition().clone();
        Self { at, stored }
    }
}

/// The outcome of a poll as a plain value, without its guard.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants are those of Event")]
pub enum Note {
    Records(Vec<Seen>),
    Assigned(BTreeSet<TopicPartition>),
    Revoking(BTreeSet<TopicPartition>),
    Lost(BTreeSet<TopicPartition>),
    Gap(Gap),
    CaughtUp(CaughtUp),
    Error(Error),
}

impl From<&Event> for Note {
    fn from(event: &Event) -> Self {
        match event {
            Event::Records(records) => Self::Records(Seen::all(records)),
            Event::Assigned(guard) => Self::Assigned(guard.partitions().clone()),
            Event::Revoking(guard) => Self::Revoking(guard.partitions().clone()),
            Event::Lost(partitions) => Self::Lost(partitions.clone()),
            Event::Gap(gap) => Self::Gap(gap.clone()),
            Event::CaughtUp(caught_up) => Self::CaughtUp(caught_up.clone()),
            other => panic!("the scenarios do not know {other:?}"),
        }
    }
}

/// The consumer of any driver. Its helpers panic on an error that they do not expect, and when
/// [`PATIENCE`] runs out.
pub struct Consumer {
    inner: Box<dyn Polling>,
    gaps: Vec<Gap>,
}

/// # The driver's own calls
impl Consumer {
    /// Wraps what [`Driver::open`](crate::Driver) gives.
    pub fn new(inner: Box<dyn Polling>) -> Self {
        let gaps = Vec::new();
        Self { inner, gaps }
    }

    /// The next records, or none if `timeout` passes first.
    pub fn poll(&mut self, timeout: Duration) -> Result<Records> {
        self.inner.poll(timeout)
    }

    /// The next event, unless `timeout` passes first.
    pub fn poll_event(&mut self, timeout: Duration) -> Result<Option<Event>> {
        let event = self.inner.poll_event(timeout)?;
        if let Some(Event::Gap(gap)) = &event {
            self.gaps.push(gap.clone());
        }
        Ok(event)
    }

    /// Closes with the default options.
    pub fn close(self) -> Result<()> {
        self.close_with(CloseOptions::default())
    }

    /// Closes.
    pub fn close_with(self, options: CloseOptions) -> Result<()> {
        self.inner.close(options)
    }
}

/// # Helpers
impl Consumer {
    /// Every gap so far, unless [`Self::poll`] passed over it.
    pub fn gaps(&self) -> &[Gap] {
        &self.gaps
    }

    /// Polls until `pick` gives a value. It is also shown errors, and polls that gave nothing.
    #[track_caller]
    pub fn poll_until<T>(
        &mut self,
        what: &str,
        mut pick: impl FnMut(Result<Option<Event>>) -> Option<T>,
    ) -> T {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            if let Some(value) = pick(self.poll_event(ms(50))) {
                return value;
            }
        }
        panic!("timed out waiting for {what}: {:#?}", self.status());
    }

    /// Polls until `pick` takes an event.
    #[track_caller]
    pub fn next_event<T>(&mut self, what: &str, mut pick: impl FnMut(Event) -> Option<T>) -> T {
        let picked = self.poll_until(what, |polled| match polled {
            Ok(event) => pick(event?).map(Ok),
            Err(error) => Some(Err(error)),
        });
        match picked {
            Ok(value) => value,
            Err(error) => panic!("while waiting for {what}: {error}"),
        }
    }

    /// The next delivery, unacknowledged.
    #[track_caller]
    pub fn next_records(&mut self) -> Records {
        self.next_event("records", |event| match event {
            Event::Records(records) => Some(records),
            _ => None,
        })
    }

    /// The next error, before which no record may come.
    #[track_caller]
    pub fn next_error(&mut self) -> Error {
        let (seen, error) = self.read_until_error();
        assert_eq!(seen, [], "records came before {error}");
        error
    }

    /// Acknowledges records until there is an error.
    #[track_caller]
    pub fn read_until_error(&mut self) -> (Vec<Seen>, Error) {
        let mut seen = Vec::new();
        let error = self.poll_until("an error", |polled| {
            polled.map(|event| finish(event, &mut seen)).err()
        });
        (seen, error)
    }

    /// Acknowledges deliveries until they have brought exactly `count` records.
    #[track_caller]
    pub fn read(&mut self, count: usize) -> Vec<Seen> {
        let mut seen = Vec::new();
        self.next_event(&format!("{count} records"), |event| {
            finish(Some(event), &mut seen);
            (seen.len() >= count).then_some(())
        });
        assert_eq!(seen.len(), count, "more records came than were expected");
        seen
    }

    /// Acknowledges records until `partitions` different partitions have caught up.
    #[track_caller]
    pub fn catch_up(&mut self, partitions: usize) -> Vec<Seen> {
        let (mut seen, mut done) = (Vec::new(), BTreeSet::new());
        self.next_event("the partitions to catch up", |event| {
            if let Event::CaughtUp(caught_up) = &event {
                done.insert(caught_up.partition.clone());
            }
            finish(Some(event), &mut seen);
            (done.len() == partitions).then_some(())
        });
        seen
    }

    /// Polls until `condition` holds, while no record and no error may come.
    #[track_caller]
    pub fn idle_until(&mut self, what: &str, mut condition: impl FnMut(&ConsumerHandle) -> bool) {
        let handle = ConsumerHandle::clone(self);
        let intruder = self.poll_until(what, |polled| match polled {
            Ok(Some(Event::Records(records))) => Some(Some(format!("{records:?}"))),
            Err(error) => Some(Some(error.to_string())),
            Ok(_) => condition(&handle).then_some(None),
        });
        assert_eq!(intruder, None, "while waiting for {what}");
    }

    /// Polls for `period`, while no record and no error may come.
    #[track_caller]
    pub fn idle_for(&mut self, period: Duration) {
        let end = Instant::now() + period;
        self.idle_until("a quiet period", |_| Instant::now() >= end);
    }
}

fn finish(event: Option<Event>, seen: &mut Vec<Seen>) {
    if let Some(Event::Records(records)) = event {
        seen.extend(Seen::all(&records));
        records.ack();
    }
}

impl Deref for Consumer {
    type Target = ConsumerHandle;

    fn deref(&self) -> &ConsumerHandle {
        &self.inner
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").finish_non_exhaustive()
    }
}
