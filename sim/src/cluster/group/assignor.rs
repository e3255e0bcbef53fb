//! The assignors that a broker runs under the consumer protocol.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

/// Partitions, by topic id and index.
pub(super) type Partitions = BTreeSet<(Uuid, i32)>;

/// One member's subscription and target assignment.
pub(super) struct Share {
    /// The id and partition count of each topic that it subscribes to.
    pub(super) topics: BTreeSet<(Uuid, i32)>,
    /// The previous target on the way in, the new one on the way out.
    pub(super) target: Partitions,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Assignor {
    #[default]
    Uniform,
    Range,
}

impl Assignor {
    pub(super) fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range]
            .into_iter()
            .find(|it| it.name() == name)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    pub(super) fn assign(self, shares: &mut [Share]) {
        let mut subscribers = BTreeMap::<_, Vec<_>>::new();
        for (member, share) in shares.iter().enumerate() {
            for &topic in &share.topics {
                subscribers.entry(topic).or_default().push(member);
            }
        }
        match self {
            Self::Uniform => uniform(shares, &subscribers),
            Self::Range => range(shares, &subscribers),
        }
    }
}

type Subscribers = BTreeMap<(Uuid, i32), Vec<usize>>;

/// Gives each subscriber of a topic one run of its partitions.
fn range(shares: &mut [Share], subscribers: &Subscribers) {
    for share in &mut *shares {
        share.target.clear();
    }
    for (&(topic, count), members) in subscribers {
        let (each, extra) = (
            count as usize / members.len(),
            count as usize % members.len(),
        );
        let mut partitions = (0..count).map(|index| (topic, index));
        for (rank, &member) in members.iter().enumerate() {
            let run = partitions.by_ref().take(each + usize::from(rank < extra));
            shares[member].target.extend(run);
        }
    }
}

/// Leaves partitions where they are, unless a subscriber has at least two fewer.
fn uniform(shares: &mut [Share], subscribers: &Subscribers) {
    let mut owners = BTreeMap::new();
    for (member, Share { topics, target }) in shares.iter_mut().enumerate() {
        target.retain(|&(id, index)| topics.iter().any(|&(it, count)| it == id && index < count));
        owners.extend(target.iter().map(|&partition| (partition, member)));
    }
    let mut moved = true;
    while std::mem::take(&mut moved) {
        for (&(topic, count), members) in subscribers {
            for partition in (0..count).map(|index| (topic, index)) {
                let load = |member: usize| shares[member].target.len();
                let Some(&poorest) = members.iter().min_by_key(|&&member| load(member)) else {
                    continue;
                };
                if owners
                    .get(&partition)
                    .is_some_and(|&owner| load(owner) <= load(poorest) + 1)
                {
                    continue;
                }
                if let Some(owner) = owners.insert(partition, poorest) {
                    shares[owner].target.remove(&partition);
                }
                shares[poorest].target.insert(partition);
                moved = true;
            }
        }
    }
}
