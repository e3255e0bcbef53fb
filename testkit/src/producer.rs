//! The Java producer.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::group::Commit;
use crate::kafka::Kafka;
use crate::record::Record;
use crate::support::unique;

/// A batch's compression.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants are the codecs' names")]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Codec {
    /// Every codec, in the order of their ids on the wire.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// The value for `compression.type`.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }
}

/// The settings of a [`Producer`].
#[derive(Debug)]
#[must_use]
pub struct ProducerBuilder<'a> {
    kafka: &'a Kafka,
    transactional: bool,
    settings: BTreeMap<String, String>,
}

impl<'a> ProducerBuilder<'a> {
    pub(crate) fn new(kafka: &'a Kafka) -> Self {
        Self {
            kafka,
            transactional: false,
            settings: BTreeMap::new(),
        }
    }

    /// Sets a property of the Java producer.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.insert(key.to_owned(), value.to_string());
        self
    }

    /// Compresses each batch.
    pub fn codec(self, codec: Codec) -> Self {
        self.set("compression.type", codec.name())
    }

    /// Gives the producer a unique transactional id, and transactions ten minutes to end.
    pub fn transactional(mut self) -> Self {
        self.transactional = true;
        self
    }

    /// Creates the producer.
    #[track_caller]
    pub fn open(self) -> Producer<'a> {
        let producer = Producer {
            kafka: self.kafka,
            name: unique("producer"),
        };
        let args = json!({ "transactional": self.transactional, "settings": self.settings });
        producer.call::<()>("open_producer", args);
        producer
    }
}

/// An idempotent Java producer. Dropping it leaves its transaction open, as a crash would.
#[derive(Debug)]
pub struct Producer<'a> {
    kafka: &'a Kafka,
    name: String,
}

impl Producer<'_> {
    /// Writes records and gives their offsets. The records of one call and one partition make one
    /// batch, as long as they fit in `batch.size`, which is 1,000,000 unless set.
    #[track_caller]
    pub fn send(&self, topic: &str, records: impl IntoIterator<Item = Record>) -> Vec<i64> {
        let records: Vec<_> = records.into_iter().collect();
        self.call("send", json!({ "topic": topic, "records": records }))
    }

    /// Writes one record for each of `numbers` to each of `partitions`, with the number in decimal
    /// as its key and its value. The JVM makes the records, so a million are cheap.
    #[track_caller]
    pub fn send_numbered(
        &self,
        topic: &str,
        partitions: impl IntoIterator<Item = i32>,
        numbers: Range<u64>,
    ) {
        self.send_padded(topic, partitions, numbers, 0);
    }

    /// Like [`Producer::send_numbered`], with each value padded with dots to `size` bytes.
    #[track_caller]
    pub fn send_padded(
        &self,
        topic: &str,
        partitions: impl IntoIterator<Item = i32>,
        numbers: Range<u64>,
        size: usize,
    ) {
        let args = json!({
            "topic": topic,
            "partitions": partitions.into_iter().collect::<Vec<_>>(),
            "start": numbers.start,
            "end": numbers.end,
            "size": size,
        });
        self.call::<()>("send_numbered", args);
    }

    /// Begins a transaction.
    #[track_caller]
    pub fn begin(&self) {
        self.call::<()>("begin", json!({}));
    }

    /// Adds a group's commits to the transaction.
    #[track_caller]
    pub fn send_offsets(&self, group: &str, commits: &[Commit]) {
        let args = json!({ "group": group, "commits": commits });
        self.call::<()>("send_offsets", args);
    }

    /// Commits the transaction and waits until its markers are in the log.
    #[track_caller]
    pub fn commit(&self) {
        self.call::<()>("commit", json!({}));
    }

    /// Aborts the transaction and waits until its markers are in the log.
    #[track_caller]
    pub fn abort(&self) {
        self.call::<()>("abort", json!({}));
    }

    #[track_caller]
    fn call<T: DeserializeOwned>(&self, op: &str, mut args: Value) -> T {
        args["producer"] = json!(self.name);
        self.kafka.call(op, args)
    }
}

impl Drop for Producer<'_> {
    fn drop(&mut self) {
        let args = json!({ "producer": self.name });
        // This fails only if the helper is gone, and the producer with it.
        let _ = self.kafka.try_call::<()>("close_producer", args);
    }
}
