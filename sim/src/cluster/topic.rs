//! Topics, and who leads their partitions.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use uuid::Uuid;

use super::broker::Brokers;
use super::log::Log;
use super::{Answer, Flavour, random_uuid, text};

/// A topic with more partitions is refused.
const MAX_PARTITIONS: i32 = 10_000;

pub(super) struct Topic {
    pub(super) name: TopicName,
    pub(super) id: Uuid,
    pub(super) partitions: Vec<Partition>,
    pub(super) max_batch_bytes: usize,
    /// Rises whenever one of its logs may have changed.
    pub(super) revision: u64,
    replication: usize,
}

impl Topic {
    pub(super) fn partition(&self, index: i32) -> Answer<&Partition> {
        (self.partitions.get(index as usize)).ok_or(ResponseError::UnknownTopicOrPartition)
    }

    pub(super) fn partition_mut(&mut self, index: i32) -> Answer<&mut Partition> {
        (self.partitions.get_mut(index as usize)).ok_or(ResponseError::UnknownTopicOrPartition)
    }

    pub(super) fn check_growth(&self, count: i32) -> Answer {
        let grows = (self.partitions.len() as i32 + 1..=MAX_PARTITIONS).contains(&count);
        grows.ok_or(ResponseError::InvalidPartitions)
    }

    /// Adds partitions up to `count`, each led by the broker after its predecessor's.
    pub(super) fn grow(&mut self, count: i32, brokers: &Brokers) {
        let ids: Vec<i32> = brokers.all().map(|broker| broker.id).collect();
        for index in self.partitions.len()..count as usize {
            let from = |first| {
                ids.iter()
                    .copied()
                    .cycle()
                    .skip(first)
                    .take(self.replication)
            };
            // As Kafka does, it avoids a placement in which every replica is down.
            let wanted = index % ids.len();
            let mut firsts = wanted..wanted + ids.len();
            let first = firsts.find(|&first| from(first).any(|id| brokers.is_up(id)));
            let mut partition = Partition {
                replicas: from(first.unwrap_or(wanted)).collect(),
                leader: None,
                epoch: -1,
                log: Log::default(),
                lagging: BTreeMap::new(),
            };
            partition.elect(partition.candidate(brokers));
            self.partitions.push(partition);
        }
    }
}

pub(super) struct Partition {
    pub(super) replicas: Vec<i32>,
    pub(super) leader: Option<i32>,
    pub(super) epoch: i32,
    pub(super) log: Log,
    /// Followers that have stopped copying, with the offset at which they did.
    pub(super) lagging: BTreeMap<i32, i64>,
}

impl Partition {
    /// Starts a new leader epoch. Lagging followers catch up, as they fetch anew.
    pub(super) fn elect(&mut self, leader: Option<i32>) {
        self.leader = leader;
        self.epoch += 1;
        self.lagging.clear();
        self.log.begin_epoch(self.epoch);
        if let Some(leader) = leader.filter(|leader| !self.replicas.contains(leader)) {
            self.replicas[0] = leader;
        }
    }

    /// A running replica, by preference one that is not the leader.
    pub(super) fn candidate(&self, brokers: &Brokers) -> Option<i32> {
        let running = self.replicas.iter().filter(|&&id| brokers.is_up(id));
        running.min_by_key(|&&id| Some(id) == self.leader).copied()
    }

    /// What a client is told of where an epoch ended.
    pub(super) fn end_of_epoch(&self, epoch: i32, flavour: Flavour) -> Option<(i32, i64)> {
        match flavour {
            Flavour::EventHubs => Some((0, 0)),
            _ => self.log.end_of_epoch(epoch),
        }
    }

    pub(super) fn is_in_sync(&self, replica: i32, brokers: &Brokers) -> bool {
        self.replicas.contains(&replica)
            && brokers.is_up(replica)
            && !self.lagging.contains_key(&replica)
    }

    /// Checks that `broker` has a replica, and that the client's leader epoch is current or absent.
    pub(super) fn check_replica(&self, broker: i32, epoch: i32) -> Answer {
        match epoch {
            _ if !self.replicas.contains(&broker) => Err(ResponseError::NotLeaderOrFollower),
            0.. if epoch < self.epoch => Err(ResponseError::FencedLeaderEpoch),
            _ if epoch > self.epoch => Err(ResponseError::UnknownLeaderEpoch),
            _ => Ok(()),
        }
    }

    pub(super) fn check_leader(&self, broker: i32, epoch: i32) -> Answer {
        self.check_replica(broker, epoch)?;
        let leads = self.leader == Some(broker);
        leads.ok_or(ResponseError::NotLeaderOrFollower)
    }
}

#[derive(Default)]
pub(super) struct Topics {
    by_name: BTreeMap<String, Topic>,
    names: BTreeMap<Uuid, String>,
    /// Rises whenever anything may have changed, which tells long polls to look again.
    revision: u64,
}

impl Topics {
    pub(super) fn revision(&self) -> u64 {
        self.revision
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Topic> {
        self.by_name.values()
    }

    pub(super) fn partitions_mut(&mut self) -> impl Iterator<Item = &mut Partition> {
        self.revision += 1;
        (self.by_name.values_mut()).flat_map(|topic| &mut topic.partitions)
    }

    pub(super) fn get(&self, name: &str) -> Answer<&Topic> {
        (self.by_name.get(name)).ok_or(ResponseError::UnknownTopicOrPartition)
    }

    pub(super) fn get_mut(&mut self, name: &str) -> Answer<&mut Topic> {
        self.revision += 1;
        let topic = (self.by_name.get_mut(name)).ok_or(ResponseError::UnknownTopicOrPartition)?;
        topic.revision = self.revision;
        Ok(topic)
    }

    pub(super) fn by_id(&self, id: Uuid) -> Answer<&Topic> {
        self.get(self.names.get(&id).ok_or(ResponseError::UnknownTopicId)?)
    }

    /// Finds a topic in the way that a request's version names it.
    pub(super) fn find(&self, by_id: bool, id: Uuid, name: &str) -> Answer<&Topic> {
        if by_id {
            self.by_id(id)
        } else {
            self.get(name)
        }
    }

    /// The id and size of each topic that `wanted` accepts.
    pub(super) fn shapes(&self, wanted: impl Fn(&str) -> bool) -> BTreeSet<(Uuid, i32)> {
        let topics = self.iter().filter(|topic| wanted(&topic.name));
        topics
            .map(|topic| (topic.id, topic.partitions.len() as i32))
            .collect()
    }

    pub(super) fn check_new(&self, name: &str, partitions: i32) -> Answer {
        check_name(name)?;
        if self.by_name.contains_key(name) {
            return Err(ResponseError::TopicAlreadyExists);
        }
        let fits = (1..=MAX_PARTITIONS).contains(&partitions);
        fits.ok_or(ResponseError::InvalidPartitions)
    }

    pub(super) fn create(
        &mut self,
        name: &str,
        partitions: i32,
        replication: usize,
        brokers: &Brokers,
        rng: &mut Rng,
    ) -> Answer<&mut Topic> {
        self.check_new(name, partitions)?;
        let mut topic = Topic {
            name: TopicName(text(name)),
            id: random_uuid(rng),
            partitions: Vec::new(),
            max_batch_bytes: 1_048_588,
            revision: 0,
            replication,
        };
        topic.grow(partitions, brokers);
        self.names.insert(topic.id, name.to_owned());
        self.by_name.insert(name.to_owned(), topic);
        self.get_mut(name)
    }

    pub(super) fn delete(&mut self, name: &str) -> Answer {
        let id = self.get_mut(name)?.id;
        self.names.remove(&id);
        self.by_name.remove(name);
        Ok(())
    }
}

pub(super) fn check_name(name: &str) -> Answer {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let valid = name.len() <= 249 && !matches!(name, "" | "." | "..") && name.bytes().all(legal);
    valid.ok_or(ResponseError::InvalidTopicException)
}
