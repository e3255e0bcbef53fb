//! One topic's partitions, and which of them takes the records that have no key.

use fastrand::Rng;

use super::partition::Partition;
use crate::backoff::{Backoff, BackoffConfig};
use crate::cluster::Metadata;
use crate::{Time, Topic, TopicPartition};

pub(super) struct TopicQueues {
    /// Never shrinks, so that a sequence outlasts a deletion that was only a lagging broker's news.
    pub(super) partitions: Vec<Partition>,
    /// How many there are now. Zero while the topic is not known to exist.
    pub(super) count: i32,
    /// The most that a batch holds. A broker's refusals lower it.
    pub(super) ceiling: usize,
    pub(super) used_at: Time,
    sticky: Option<Sticky>,
}

struct Sticky {
    partition: usize,
    /// What it takes before another's turn comes.
    room: usize,
}

impl TopicQueues {
    pub(super) fn new(now: Time, ceiling: usize) -> Self {
        Self {
            partitions: Vec::new(),
            count: 0,
            ceiling,
            used_at: now,
            sticky: None,
        }
    }

    pub(super) fn update(
        &mut self,
        name: &Topic,
        metadata: &Metadata,
        retry: BackoffConfig,
        rng: &mut Rng,
    ) {
        self.count = (metadata.topics().get(name)).map_or(0, |topic| topic.partition_count());
        let added = (self.partitions.len() as i32..self.count).map(|index| {
            let backoff = Backoff::new(retry, rng.u64(..));
            Partition::new(TopicPartition::new(name, index), backoff)
        });
        self.partitions.extend(added);
        for partition in &mut self.partitions {
            let leader = metadata.leader(&partition.name);
            partition.set_leader(leader.and_then(|leader| leader.broker));
        }
        (self.sticky).take_if(|sticky| self.partitions[sticky.partition].leader().is_none());
    }

    /// The partition for a record without a key, and the one whose turn has just ended.
    #[inline]
    pub(super) fn stick(
        &mut self,
        size: usize,
        turn: usize,
        rng: &mut Rng,
    ) -> (usize, Option<usize>) {
        match &self.sticky {
            Some(sticky) if size <= sticky.room => (sticky.partition, None),
            _ => {
                let (partition, room) = (self.pick(rng), turn);
                let ended = self.sticky.replace(Sticky { partition, room });
                (partition, ended.map(|sticky| sticky.partition))
            }
        }
    }

    #[inline]
    pub(super) fn spend(&mut self, size: usize) {
        if let Some(sticky) = &mut self.sticky {
            sticky.room = sticky.room.saturating_sub(size);
        }
    }

    /// Of two at random, the one with the shorter queue: a slow broker gets less (KIP-794).
    fn pick(&self, rng: &mut Rng) -> usize {
        let count = self.count as usize;
        let mut draw = || {
            let start = rng.usize(..count);
            let mut round = (start..count).chain(0..start);
            let led = round.find(|&index| self.partitions[index].leader().is_some());
            led.unwrap_or(start)
        };
        let backlog = |&index: &usize| self.partitions[index].batches.len();
        std::cmp::min_by_key(draw(), draw(), backlog)
    }
}
