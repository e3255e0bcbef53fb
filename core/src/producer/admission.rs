//! Taking a record, or having its sender wait.

use std::collections::BTreeSet;

use super::accumulator::{Accumulator, Hindrance};
use super::batch::RecordId;
use super::desk::Desk;
use super::outcomes::Outcomes;
use super::placement::Placement;
use super::request;
use super::waiters::{Waiters, Want};
use crate::client::OpId;
use crate::cluster::{Absences, Interest, Metadata, Need};
use crate::record::BATCH_HEADER_LEN;
use crate::{Error, ProducerConfig, ProducerRecord, Result, Time, Topic};

/// One try at sending a record.
pub(crate) struct Offer<'a> {
    pub(crate) record: &'a ProducerRecord<'a>,
    pub(crate) placement: Placement,
    /// When the send began, for `max.block.ms`.
    pub(crate) since: Time,
    /// The wait that the last try ended in.
    pub(crate) waited: Option<OpId>,
}

/// What became of an [`Offer`].
#[derive(Clone, Copy)]
pub(crate) enum Admission {
    /// The call finishes with the record's receipt.
    Taken,
    /// The call finishes when it is worth trying again.
    Waiting,
    /// The partitioner has to choose from this many partitions.
    Unplaced(i32),
}

pub(super) struct Door {
    /// What a request with one record takes, besides that record and its topic's name.
    framing: usize,
    waiters: Waiters,
    absences: Absences,
}

impl Door {
    pub(super) fn new(config: &ProducerConfig) -> Self {
        Self {
            framing: request::framing(config.client.client_id.as_deref()) + BATCH_HEADER_LEN,
            waiters: Waiters::default(),
            absences: Absences::default(),
        }
    }

    #[inline]
    pub(super) fn admit(
        &mut self,
        op: OpId,
        offer: &Offer<'_>,
        timestamp: i64,
        accumulator: &mut Accumulator,
        metadata: &mut Metadata,
    ) -> Result<Result<RecordId, Admission>> {
        let earlier = offer.waited.and_then(|op| self.waiters.remove(op));
        let (record, desk) = (offer.record, &accumulator.desk);
        let size = record.size();
        let needed = size.saturating_add(Desk::RECORD_RESERVE);
        let in_request = size.saturating_add(self.framing + record.topic.len());
        check_size(in_request, desk.settings.max_request, "max.request.size")?;
        check_size(needed, desk.settings.memory, "buffer.memory")?;
        if timestamp < 0 || matches!(offer.placement, Placement::Partition(..0)) {
            return Err(Error::Misuse(
                "a record's timestamp and partition cannot be negative".into(),
            ));
        }

        let room = match earlier {
            Some(Want::Granted(_)) => needed,
            _ => (desk.settings.memory).saturating_sub(desk.used + self.waiters.claimed()),
        };
        let room = (room >= needed).then_some(room);
        let want = match accumulator.append(record, offer.placement, (timestamp, size), room) {
            Ok(id) => {
                if earlier.is_some() && self.is_crowded() {
                    // The next in line may need the memory of this very batch.
                    accumulator.desk.note_work(Time::ZERO);
                }
                return Ok(Ok(id));
            }
            Err(Hindrance::Unplaced(count)) => return Ok(Err(Admission::Unplaced(count))),
            Err(Hindrance::Full) => Want::Memory(needed),
            Err(Hindrance::Unknown(partition)) => {
                let topic = Topic::from(&*record.topic);
                look_up(&topic, accumulator, metadata)?;
                Want::Metadata(Need { topic, partition })
            }
        };
        let desk = &mut accumulator.desk;
        desk.note_work(Time::ZERO);
        let deadline = offer.since + desk.settings.max_block;
        if desk.now >= deadline {
            return Err(blocked(&want, None));
        }
        self.waiters.insert(op, want, deadline);
        Ok(Err(Admission::Waiting))
    }

    /// The sender has stopped waiting. Says whether the memory that is spoken for has changed.
    pub(super) fn give_up(&mut self, op: OpId) -> bool {
        self.waiters.remove(op).is_some()
    }

    /// Whether somebody waits for memory, which a lingering batch would hold up.
    pub(super) fn is_crowded(&self) -> bool {
        self.waiters.claimed() > 0
    }

    pub(super) fn awaits(&self, topic: &Topic) -> bool {
        self.waiters.needs().any(|need| need.topic == *topic)
    }

    pub(super) fn grant(&mut self, desk: &Desk, outcomes: &mut Outcomes) {
        let free = desk.settings.memory.saturating_sub(desk.used);
        while let Some(op) = self.waiters.grant(free) {
            outcomes.finish(op, Ok(()));
        }
    }

    pub(super) fn handle_metadata(
        &mut self,
        accumulator: &Accumulator,
        metadata: &mut Metadata,
        outcomes: &mut Outcomes,
    ) {
        let needs: BTreeSet<_> = self.waiters.needs().cloned().collect();
        let absent = self.absences.check(accumulator.desk.now, metadata, needs);
        self.end(outcomes, |want| match want {
            Want::Metadata(need) => {
                let is_met = need.partition.unwrap_or(0) < accumulator.partition_count(&need.topic);
                let error = || absent.get(need).cloned().map(Err);
                is_met.then_some(Ok(())).or_else(error)
            }
            _ => None,
        });
    }

    pub(super) fn handle_timeout(
        &mut self,
        now: Time,
        trouble: impl Fn() -> Option<String>,
        outcomes: &mut Outcomes,
    ) {
        while let Some((op, want)) = self.waiters.pop_expired(now) {
            outcomes.finish(op, Err(blocked(&want, trouble())));
        }
    }

    /// Fails those who wait for metadata, and with `all` the others too.
    pub(super) fn fail(&mut self, error: &Error, all: bool, outcomes: &mut Outcomes) {
        self.end(outcomes, |want| {
            (all || matches!(want, Want::Metadata(_))).then(|| Err(error.clone()))
        });
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.waiters.next_deadline()
    }

    fn end(&mut self, outcomes: &mut Outcomes, outcome: impl Fn(&Want) -> Option<Result<()>>) {
        for (op, result) in self.waiters.end(outcome) {
            outcomes.finish(op, result);
        }
    }
}

pub(super) fn update_interest(accumulator: &Accumulator, metadata: &mut Metadata) {
    let topics = accumulator.topics().cloned().collect();
    metadata.set_interest(Interest { topics, all: false });
}

#[cold]
fn look_up(topic: &Topic, accumulator: &mut Accumulator, metadata: &mut Metadata) -> Result<()> {
    topic.check_name()?;
    if accumulator.follow(topic) {
        update_interest(accumulator, metadata);
    }
    metadata.refresh();
    Ok(())
}

#[inline]
fn check_size(size: usize, limit: usize, setting: &'static str) -> Result<()> {
    if size > limit {
        return Err(Error::RecordTooLarge {
            size,
            limit,
            setting,
        });
    }
    Ok(())
}

fn blocked(want: &Want, cause: Option<String>) -> Error {
    match want {
        Want::Metadata(Need { topic, .. }) => {
            let topic = topic.clone();
            Error::NoMetadata { topic, cause }
        }
        Want::Memory(_) | Want::Granted(_) => Error::BufferFull { cause },
    }
}
