//! Checks what a producer says of its records against what the brokers appended.

use std::collections::BTreeMap;

use klamm_core::{Error, Receipt, TopicPartition};

use crate::cluster::Produced;
use crate::violation::{Checked, ensure};
use crate::{Guarantee, Invariant, Message};

/// A batch of one record is at most this much larger than that record's value.
const BATCH_OVERHEAD: usize = 150;

/// One call of `send`. Its value starts with its number.
pub(in crate::simulation) struct Send {
    /// Counts the producers that have been started.
    pub(in crate::simulation) producer: u32,
    pub(in crate::simulation) target: TopicPartition,
    /// The producer was told the partition, and not only the topic.
    pub(in crate::simulation) placed: bool,
    pub(in crate::simulation) message: Message,
}

struct Entry {
    send: Send,
    copies: Vec<Copy>,
    end: Option<End>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Acknowledged,
    NotWritten,
    InDoubt,
}

struct Copy {
    partition: TopicPartition,
    offset: i64,
    timestamp: i64,
    age: Age,
    /// No truncation or recreation has removed it.
    survives: bool,
}

/// How often a partition has lost records, and how often what it knew of producers.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Age {
    cuts: u32,
    memory: u32,
}

#[derive(Default)]
struct Log {
    age: Age,
    /// Its batches are no longer enough to rebuild what it knows of producers.
    is_cleaned: bool,
    /// By producer: the number and the offset of its last receipt in this age.
    last_receipts: BTreeMap<u32, (usize, i64)>,
    /// The offset and the number of each record in it, since it last forgot its producers.
    remembered: Vec<(i64, usize)>,
}

#[derive(Default)]
pub(in crate::simulation) struct Sends {
    pub(in crate::simulation) guarantee: Guarantee,
    entries: Vec<Entry>,
    logs: BTreeMap<TopicPartition, Log>,
    /// Something has happened that may make any send fail.
    pub(in crate::simulation) hindered: bool,
    /// The lowest `max.message.bytes` that a topic has had.
    pub(in crate::simulation) limit: Option<usize>,
}

/// # Following the logs
impl Sends {
    pub(in crate::simulation) fn appended(&mut self, batch: Produced) -> Checked {
        let Produced { partition, records } = batch;
        let is_idempotent = matches!(self.guarantee, Guarantee::Idempotent | Guarantee::OneRetry);
        let log = self.logs.entry(partition.clone()).or_default();
        for record in records {
            let at = format_args!("offset {} of {partition}", record.offset);
            let number = number_of(record.value.as_deref().unwrap_or_default());
            let Some((number, entry)) = number.and_then(|it| Some((it, self.entries.get(it)?)))
            else {
                return Err(Invariant::Sends.broken(format!("{at} was never sent")));
            };
            let Send {
                producer,
                target,
                placed,
                message,
            } = &entry.send;
            ensure!(
                (&record.key, &record.value, &record.headers)
                    == (&message.key, &message.value, &message.headers)
                    && target.topic == partition.topic
                    && (*target == partition || !placed),
                Sends,
                "{at} is not what send {number} was, or where it was to go"
            );
            ensure!(
                entry.end != Some(End::NotWritten),
                Sends,
                "send {number} failed for certain, and then came to {at}"
            );
            let repeats = |it: &Copy| it.survives && it.age.memory == log.age.memory;
            ensure!(
                self.guarantee == Guarantee::Leader || !entry.copies.iter().any(repeats),
                Sends,
                "send {number} was written again, at {at}"
            );
            let mut earlier = log.remembered.iter().rev().map(|&(_, number)| number);
            let before = earlier.find(|&it| self.entries[it].send.producer == *producer);
            ensure!(
                !is_idempotent || before < Some(number),
                Sends,
                "send {number} came after {before:?}, at {at}"
            );
            log.remembered.push((record.offset, number));
            self.entries[number].copies.push(Copy {
                partition: partition.clone(),
                offset: record.offset,
                timestamp: record.timestamp,
                age: log.age,
                survives: true,
            });
        }
        Ok(())
    }

    /// Retention or compaction has run.
    pub(in crate::simulation) fn cleaned(&mut self, partition: &TopicPartition) {
        self.log(partition).is_cleaned = true;
    }

    /// The log has lost what was at `end` and beyond.
    pub(in crate::simulation) fn cut(&mut self, partition: &TopicPartition, end: i64) {
        for copy in self.entries.iter_mut().flat_map(|it| &mut it.copies) {
            copy.survives &= copy.partition != *partition || copy.offset < end;
        }
        let log = self.log(partition);
        log.age.cuts += 1;
        log.last_receipts.clear();
        log.remembered.retain(|&(offset, _)| offset < end);
        if log.is_cleaned {
            self.forgot(partition);
        }
    }

    /// No producer can help repeating what was in doubt at this moment.
    pub(in crate::simulation) fn forgot(&mut self, partition: &TopicPartition) {
        let log = self.log(partition);
        log.age.memory += 1;
        log.last_receipts.clear();
        log.remembered.clear();
    }

    fn log(&mut self, partition: &TopicPartition) -> &mut Log {
        self.logs.entry(partition.clone()).or_default()
    }
}

/// # Following the application
impl Sends {
    pub(in crate::simulation) fn new(guarantee: Guarantee) -> Self {
        Self {
            guarantee,
            ..Self::default()
        }
    }

    /// Gives the number of a send with a value of about `bytes`.
    pub(in crate::simulation) fn plan(
        &mut self,
        producer: u32,
        (target, placed): (TopicPartition, bool),
        bytes: usize,
    ) -> usize {
        let number = self.entries.len();
        let mut value = format!("{number} sent").into_bytes();
        value.resize(bytes.max(value.len()), b'.');
        let mut message = Message::from(value);
        message.key = (!number.is_multiple_of(3)).then(|| vec![b'a' + (number % 7) as u8].into());
        message
            .headers
            .extend(number.is_multiple_of(5).then(|| ("trace".to_owned(), None)));
        self.entries.push(Entry {
            send: Send {
                producer,
                target,
                placed,
                message,
            },
            copies: Vec::new(),
            end: None,
        });
        number
    }

    pub(in crate::simulation) fn get(&self, number: usize) -> &Send {
        &self.entries[number].send
    }

    pub(in crate::simulation) fn ended(
        &mut self,
        number: usize,
        result: Result<Receipt, Error>,
    ) -> Checked {
        self.entries[number].end = Some(match result {
            Ok(receipt) => self
                .check_receipt(number, &receipt)
                .map(|()| End::Acknowledged)?,
            Err(error) => self.check_failure(number, &error)?,
        });
        Ok(())
    }

    /// Once it has ended, whether it was both acknowledged and written.
    pub(in crate::simulation) fn has_arrived(&self, number: usize) -> Option<bool> {
        let Entry { copies, end, .. } = &self.entries[number];
        end.map(|end| end == End::Acknowledged && !copies.is_empty())
    }

    /// How many were acknowledged, and how many failed.
    pub(in crate::simulation) fn totals(&self) -> (u64, u64) {
        let ends = self.entries.iter().filter_map(|it| it.end);
        let receipts = ends.clone().filter(|&end| end == End::Acknowledged).count();
        (receipts as u64, (ends.count() - receipts) as u64)
    }

    fn check_receipt(&mut self, number: usize, receipt: &Receipt) -> Checked {
        if self.guarantee == Guarantee::Unanswered {
            ensure!(receipt.offset().is_none(), Sends, "acks=0 gave {receipt:?}");
            return Ok(());
        }
        let (Entry { send, copies, .. }, partition) =
            (&self.entries[number], receipt.topic_partition());
        let said = (
            partition,
            receipt.offset().map(|it| it.get()),
            receipt.timestamp(),
        );
        let copy = copies
            .iter()
            .rfind(|it| (&it.partition, Some(it.offset), it.timestamp) == said);
        let Some(copy) = copy else {
            return Err(Invariant::Sends.broken(format!("send {number} is not at its {receipt:?}")));
        };
        let log = self.logs.get_mut(partition).expect("it has a copy");
        if copy.age == log.age
            && let Some((other, offset)) = log
                .last_receipts
                .insert(send.producer, (number, copy.offset))
        {
            ensure!(
                other < number && offset < copy.offset,
                Sends,
                "send {number} is acknowledged at {}, after send {other} at {offset}",
                copy.offset
            );
        }
        Ok(())
    }

    fn check_failure(&self, number: usize, error: &Error) -> Checked<End> {
        let Entry { send, copies, .. } = &self.entries[number];
        let size = send.message.value.as_ref().map_or(0, |it| it.len()) + BATCH_OVERHEAD;
        let is_too_large = self.limit.is_some_and(|limit| size > limit);
        ensure!(
            self.hindered || is_too_large,
            Sends,
            "send {number} failed with nothing amiss: {error}"
        );
        if error.may_be_written() {
            return Ok(End::InDoubt);
        }
        ensure!(
            !copies.iter().any(|it| it.survives),
            Sends,
            "send {number} is in the log, but its error is: {error}"
        );
        Ok(End::NotWritten)
    }
}

fn number_of(value: &[u8]) -> Option<usize> {
    let (digits, _) = str::from_utf8(value).ok()?.split_once(' ')?;
    digits.parse().ok()
}
