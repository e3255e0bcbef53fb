//! What the invariants need to see of the cluster, beyond its public observers.

use klamm_core::TopicPartition;
use uuid::Uuid;

use super::connection::Call;
use super::log::Log;
use super::{Cluster, LogRecord};

/// What a client can ask in order to find a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Question {
    Committed,
    Earliest,
    /// The end, or the offset for a time.
    Later,
}

/// An answer that a broker gave, which may not have arrived.
pub(crate) struct Told {
    pub(crate) client_id: String,
    pub(crate) partition: TopicPartition,
    pub(crate) question: Question,
    /// An offset and its leader epoch.
    pub(crate) answer: Option<(i64, i32)>,
}

/// A batch that a Produce request added to a log.
pub(crate) struct Produced {
    pub(crate) partition: TopicPartition,
    pub(crate) records: Vec<LogRecord>,
}

/// One partition's log, with what no client can see.
pub(crate) struct LogView<'a> {
    pub(crate) topic_id: Uuid,
    /// Unless this has changed, neither has the log.
    pub(crate) revision: u64,
    log: &'a Log,
}

impl LogView<'_> {
    pub(crate) fn start(&self) -> i64 {
        self.log.start()
    }

    /// Each truncation: the leader epoch that followed it, and the end that it left.
    pub(crate) fn cuts(&self) -> &[(i32, i64)] {
        &self.log.cuts
    }

    pub(crate) fn visible(&self, read_committed: bool) -> impl Iterator<Item = &LogRecord> {
        self.log.visible(0, read_committed)
    }

    pub(crate) fn corrupt(&self) -> impl Iterator<Item = std::ops::Range<i64>> {
        let corrupt = self.log.batches().iter().filter(|batch| batch.corrupt);
        corrupt.map(|batch| batch.base_offset..batch.next_offset)
    }

    pub(crate) fn open_producers(&self) -> Vec<u16> {
        let open = self.log.open_transactions();
        open.map(|transaction| transaction.producer_id as u16)
            .collect()
    }
}

impl Cluster {
    pub(crate) fn log(&self, partition: &TopicPartition) -> Option<LogView<'_>> {
        let topic = self.topics.get(&partition.topic).ok()?;
        Some(LogView {
            topic_id: topic.id,
            revision: topic.revision,
            log: &topic.partition(partition.partition).ok()?.log,
        })
    }

    /// The offsets given out since the last call. None are kept before the first.
    pub(crate) fn take_told(&mut self) -> Vec<Told> {
        self.told.replace(Vec::new()).unwrap_or_default()
    }

    /// The batches produced since the last call. None are kept before the first.
    pub(crate) fn take_produced(&mut self) -> Vec<Produced> {
        self.produced.replace(Vec::new()).unwrap_or_default()
    }

    pub(super) fn tell(
        &mut self,
        call: &Call,
        partition: (&str, i32),
        question: Question,
        answer: Option<(i64, i32)>,
    ) {
        if let Some(told) = &mut self.told {
            told.push(Told {
                client_id: call.client_id.to_string(),
                partition: partition.into(),
                question,
                answer,
            });
        }
    }
}
