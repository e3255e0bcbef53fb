//! The assignors that leave partitions where they are.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::{Buf, BufMut, Bytes};

use super::balance::{Share, balance};
use super::claims::{self, Owner};
use super::protocol::by_topic;
use super::roster::{Roster, Wanted};
use super::{Assignment, Assignor, Member, Subscription};
use crate::{Topic, TopicPartition};

pub(super) const COOPERATIVE_NAME: &str = "cooperative-sticky";

/// Shares partitions as evenly as the subscriptions allow, and moves as few as that takes. Its name
/// is `sticky`.
///
/// Members give up all their partitions during a rebalance. Racks are not considered.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sticky;

impl Assignor for Sticky {
    fn name(&self) -> &str {
        "sticky"
    }

    fn subscription_data(
        &self,
        held: &BTreeSet<TopicPartition>,
        generation: i32,
        _: Option<&Bytes>,
    ) -> Option<Bytes> {
        (generation >= 0 || !held.is_empty()).then(|| History::encode(held, generation))
    }

    fn assign(&self, members: &[Member], topics: &BTreeMap<Topic, i32>) -> Vec<Assignment> {
        let roster = Roster::new(members, topics);
        // Data that cannot be read costs that member its stickiness, and nothing else.
        let histories = Vec::from_iter(roster.members.iter().map(|member| {
            let data = member.subscription.user_data.as_deref();
            data.and_then(History::decode).unwrap_or_default()
        }));
        let claims = histories.iter().map(|each| (&each.held, each.generation));
        place(&roster, &claims::owners(claims))
    }
}

/// Shares partitions as [`Sticky`] does, while members go on reading those that do not move. Its
/// name is `cooperative-sticky`.
#[derive(Clone, Copy, Debug, Default)]
pub struct CooperativeSticky;

impl Assignor for CooperativeSticky {
    fn name(&self) -> &str {
        COOPERATIVE_NAME
    }

    fn is_cooperative(&self) -> bool {
        true
    }

    fn subscription_data(
        &self,
        _: &BTreeSet<TopicPartition>,
        generation: i32,
        _: Option<&Bytes>,
    ) -> Option<Bytes> {
        Some(Bytes::copy_from_slice(&generation.to_be_bytes()))
    }

    fn assign(&self, members: &[Member], topics: &BTreeMap<Topic, i32>) -> Vec<Assignment> {
        let roster = Roster::new(members, topics);
        let subscriptions = roster.members.iter().map(|member| &member.subscription);
        let claims = subscriptions.map(|each| (&each.owned, cooperative_generation(each)));
        place(&roster, &claims::owners(claims))
    }
}

/// Subscriptions before version 2 carry the generation only in their user data. The Java client
/// writes it alone there, and librdkafka as part of a [`History`].
pub(super) fn cooperative_generation(subscription: &Subscription) -> Option<i32> {
    subscription.generation.or_else(|| {
        let data = subscription.user_data.as_deref()?;
        match data.try_into() {
            Ok(alone) => Some(i32::from_be_bytes(alone)).filter(|&generation| generation >= 0),
            Err(_) => History::decode(data)?.generation,
        }
    })
}

/// A member's last assignment: an array of topics with their partitions, and then the generation,
/// which the oldest clients leave out.
#[derive(Default)]
struct History {
    held: BTreeSet<TopicPartition>,
    generation: Option<i32>,
}

impl History {
    fn encode(held: &BTreeSet<TopicPartition>, generation: i32) -> Bytes {
        let topics = by_topic(held);
        let mut out = Vec::new();
        out.put_i32(topics.len() as i32);
        for (topic, numbers) in topics {
            out.put_i16(topic.len() as i16);
            out.put_slice(topic.as_bytes());
            out.put_i32(numbers.len() as i32);
            numbers.into_iter().for_each(|number| out.put_i32(number));
        }
        out.put_i32(generation);
        out.into()
    }

    fn decode(mut data: &[u8]) -> Option<Self> {
        let mut held = BTreeSet::new();
        for _ in 0..data.try_get_u32().ok()? {
            let len = data.try_get_u16().ok()?;
            let topic = Topic::from(str::from_utf8(data.split_off(..len.into())?).ok()?);
            for _ in 0..data.try_get_u32().ok()? {
                held.insert(TopicPartition::new(&topic, data.try_get_i32().ok()?));
            }
        }
        let generation = data.try_get_i32().ok().filter(|&number| number >= 0);
        Some(Self { held, generation })
    }
}

/// The partitions of the topics that have the same subscribers. Any of them serves a member as well
/// as any other, so a group with equal subscriptions is one pool however many topics it reads.
struct Pool<'a> {
    subscribers: &'a [usize],
    /// Each owned partition, with its owner's place among the subscribers.
    owned: Vec<(usize, TopicPartition)>,
    free: Vec<TopicPartition>,
}

fn place(roster: &Roster<'_>, owners: &BTreeMap<&TopicPartition, Owner>) -> Vec<Assignment> {
    let mut pools = BTreeMap::new();
    for wanted in &roster.topics {
        let subscribers = wanted.subscribers.as_slice();
        // Members try pools in this order. Using up the scarce ones first keeps chains short.
        let pool = pools.entry((subscribers.len(), subscribers));
        let pool = pool.or_insert_with(|| Pool::new(subscribers));
        pool.add(wanted, owners);
    }

    let mut shares = vec![Vec::new(); roster.members.len()];
    for (index, pool) in pools.values().enumerate() {
        for (&member, owned) in pool.subscribers.iter().zip(pool.owned_counts()) {
            shares[member].push(Share {
                pool: index,
                owned,
                taken: 0,
            });
        }
    }
    let sizes = pools
        .values()
        .map(|pool| pool.owned.len() + pool.free.len());
    balance(&Vec::from_iter(sizes), &mut shares);

    let mut quotas = vec![Vec::new(); pools.len()];
    for (member, shares) in shares.iter().enumerate() {
        for share in shares.iter().filter(|share| share.taken > 0) {
            quotas[share.pool].push((member, share.taken));
        }
    }
    let pools = pools.into_values().zip(quotas);
    roster.assignments(pools.flat_map(|(pool, quotas)| pool.deal(quotas)))
}

impl<'a> Pool<'a> {
    fn new(subscribers: &'a [usize]) -> Self {
        Self {
            subscribers,
            owned: Vec::new(),
            free: Vec::new(),
        }
    }

    fn add(&mut self, wanted: &Wanted<'_>, owners: &BTreeMap<&TopicPartition, Owner>) {
        for partition in (0..wanted.partitions).map(|number| wanted.partition(number)) {
            let owner = owners.get(&partition).and_then(|owner| owner.member);
            match owner.and_then(|member| self.subscribers.binary_search(&member).ok()) {
                Some(place) => self.owned.push((place, partition)),
                None => self.free.push(partition),
            }
        }
    }

    /// How many partitions each subscriber owns.
    fn owned_counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.subscribers.len()];
        for &(place, _) in &self.owned {
            counts[place] += 1;
        }
        counts
    }

    /// Picks the partitions that fill each member's quota. Topics differ in how busy they are, so
    /// each is spread over the members.
    fn deal(mut self, quotas: Vec<(usize, u32)>) -> Vec<(usize, TopicPartition)> {
        let mut quotas = BTreeMap::from_iter(quotas);
        let mut placed = Vec::new();
        // A member with too many then gives up some of every topic, rather than all of one.
        self.owned.sort_by_key(|(_, owned)| owned.partition);
        for (place, partition) in self.owned {
            let member = self.subscribers[place];
            match quotas.get_mut(&member) {
                None | Some(0) => self.free.push(partition),
                Some(quota) => {
                    *quota -= 1;
                    placed.push((member, partition));
                }
            }
        }

        self.free.sort_unstable();
        let mut turns = VecDeque::from_iter(quotas.into_iter().filter(|&(_, quota)| quota > 0));
        for partition in self.free {
            let (member, quota) = turns.pop_front().expect("the quotas add up to the pool");
            placed.push((member, partition));
            if quota > 1 {
                turns.push_back((member, quota - 1));
            }
        }
        placed
    }
}
