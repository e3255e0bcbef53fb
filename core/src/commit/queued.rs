//! One commit, from its submission until each of its partitions has a result.

use std::collections::{BTreeMap, BTreeSet};

use super::{CommitId, Entry};
use crate::{Error, Position, Result, Time, Topic, TopicId, TopicPartition};

#[derive(Clone, Debug)]
pub(super) struct Commit {
    pub(super) id: CommitId,
    pub(super) deadline: Option<Time>,
    pub(super) waiting: BTreeMap<TopicPartition, Entry>,
    /// Sent without a final answer. Even a refusal can come after the coordinator has written.
    pub(super) in_doubt: BTreeSet<TopicPartition>,
    pub(super) results: BTreeMap<TopicPartition, Result<Position>>,
}

impl Commit {
    pub(super) fn new(
        id: CommitId,
        entries: impl IntoIterator<Item = (TopicPartition, Result<Entry>)>,
    ) -> Self {
        let (mut waiting, mut results) = (BTreeMap::new(), BTreeMap::new());
        for (partition, entry) in entries {
            match entry.and_then(|it| it.checkpoint.check_length(&partition).map(|()| it)) {
                Ok(entry) => _ = waiting.insert(partition, entry),
                Err(error) => _ = results.insert(partition, Err(error)),
            }
        }
        Self {
            id,
            deadline: None,
            waiting,
            in_doubt: BTreeSet::new(),
            results,
        }
    }

    /// Settles what a request has stored from this commit or from a later one.
    pub(super) fn note_stored(&mut self, sources: &BTreeMap<TopicPartition, CommitId>) {
        let is_stored = |at: &_, _: &mut _| sources.get(at) >= Some(&self.id);
        let stored = self.waiting.extract_if(.., is_stored);
        self.results
            .extend(stored.map(|(at, entry)| (at, Ok(entry.checkpoint.position))));
    }

    pub(super) fn fail_partition(&mut self, partition: &TopicPartition, error: &Error) {
        if let Some((partition, _)) = self.waiting.remove_entry(partition) {
            self.results.insert(partition, Err(error.clone()));
        }
    }

    pub(super) fn fail_topics(&mut self, is_gone: impl Fn(&Topic, Option<TopicId>) -> bool) {
        let gone = self
            .waiting
            .extract_if(.., |at, entry| is_gone(&at.topic, entry.topic_id));
        self.results.extend(gone.map(|(at, _)| {
            let topic = at.topic.clone();
            (at, Err(Error::UnknownTopic { topic }))
        }));
    }

    pub(super) fn fail(&mut self, error: &Error) {
        let waiting = std::mem::take(&mut self.waiting).into_keys();
        self.results
            .extend(waiting.map(|partition| (partition, Err(error.clone()))));
    }
}
