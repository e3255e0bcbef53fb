//! Groups that Klamm shares with the Java client or librdkafka, through a rolling restart.
//!
//! One restart of the other client is enough to see it lead Klamm, and then Klamm lead it.

use std::collections::{BTreeMap, BTreeSet};

use klamm_core::TopicPartition;
use klamm_scenarios::GroupProtocol::{Classic, Consumer};
use klamm_scenarios::{Place, Scenario, World, eventually, wait_until};
use klamm_testkit::{Assignor, Event, Kafka, Member as Peer, MemberBuilder};

use super::support::{STRATEGY, standing};
use super::team::{PARTITIONS, Team, even_sizes};

type Client = fn(&Kafka, &str, &str) -> MemberBuilder;

pub(super) fn all() -> Vec<Scenario> {
    let cells = [
        Scenario::new(java_range).only(Classic).full(),
        Scenario::new(java_round_robin).only(Classic).full(),
        Scenario::new(java_sticky).only(Classic).full(),
        Scenario::new(java_cooperative_sticky).only(Classic),
        Scenario::new(java_range).only(Consumer).full(),
        Scenario::new(java_uniform).only(Consumer),
        Scenario::new(librdkafka_range).only(Classic),
        Scenario::new(librdkafka_round_robin).only(Classic).full(),
        Scenario::new(librdkafka_cooperative_sticky)
            .only(Classic)
            .full(),
        Scenario::new(librdkafka_range).only(Consumer),
        Scenario::new(librdkafka_uniform).only(Consumer).full(),
    ];
    cells.map(Scenario::kafka_only).into()
}

fn java_range(world: &World) {
    rolling_restart(world, Peer::java, Assignor::Range);
}

fn java_round_robin(world: &World) {
    rolling_restart(world, Peer::java, Assignor::RoundRobin);
}

fn java_sticky(world: &World) {
    rolling_restart(world, Peer::java, Assignor::Sticky);
}

fn java_cooperative_sticky(world: &World) {
    rolling_restart(world, Peer::java, Assignor::CooperativeSticky);
}

fn java_uniform(world: &World) {
    rolling_restart(world, Peer::java, Assignor::Uniform);
}

fn librdkafka_range(world: &World) {
    rolling_restart(world, Peer::librdkafka, Assignor::Range);
}

fn librdkafka_round_robin(world: &World) {
    rolling_restart(world, Peer::librdkafka, Assignor::RoundRobin);
}

fn librdkafka_cooperative_sticky(world: &World) {
    rolling_restart(world, Peer::librdkafka, Assignor::CooperativeSticky);
}

fn librdkafka_uniform(world: &World) {
    rolling_restart(world, Peer::librdkafka, Assignor::Uniform);
}

fn rolling_restart(world: &World, client: Client, assignor: Assignor) {
    let is_classic = world.protocol() == Classic;
    let key = if is_classic {
        STRATEGY
    } else {
        "group.remote.assignor"
    };
    if !is_classic {
        // librdkafka gives up on a heartbeat after one interval, which a busy machine can exceed.
        (world.kafka()).configure_group(world.group(), "consumer.heartbeat.interval.ms", 500);
    }
    let setup = world.consumer().set(key, assignor.name());
    let mut team = Team::new(world);
    let start_peer = |topic: &str| {
        let peer = client(world.kafka(), world.group(), topic);
        let peer = peer.protocol(world.protocol()).assignor(assignor);
        if is_classic {
            peer.set("session.timeout.ms", 45_000)
        } else {
            peer
        }
        .start()
    };
    let is_sticky = !matches!(assignor, Assignor::Range | Assignor::RoundRobin);
    let klamm_leads = |team: &Team| team.members.iter().any(|it| standing(it).is_leader);

    let mut handled = Vec::new();
    team.under_traffic(|team| {
        let mut peer = start_peer(&team.topic);
        settle(team, &peer);
        team.add(&setup);
        let before = settle(team, &peer);
        team.add(&setup);
        let after = settle(team, &peer);
        assert!(!klamm_leads(team));
        // Its leader has to read our claims for that.
        assert!(!is_sticky || after[1].is_subset(&before[1]) && after[0].is_subset(&before[0]));
        team.close_oldest();
        team.add(&setup);
        settle(team, &peer);

        peer.stop();
        handled.extend(finished_by(&peer));
        team.settle();
        peer = start_peer(&team.topic);
        let before = settle(team, &peer);
        assert_eq!(klamm_leads(team), is_classic);
        team.add(&setup);
        let after = settle(team, &peer);
        assert_eq!(klamm_leads(team), is_classic);
        // And now we have to read its claims.
        assert!(
            !is_sticky || after[0].is_subset(&before[0]),
            "{before:?}, {after:?}"
        );
        team.close_oldest();
        settle(team, &peer);
        assert_eq!(world.await_stable(3).assignor, assignor.name());

        peer.stop();
        handled.extend(finished_by(&peer));
    });
    team.finish(handled);
}

/// Waits until all have even shares and read from them. Gives the shares, the peer's first.
#[track_caller]
fn settle(team: &Team, peer: &Peer) -> Vec<BTreeSet<i32>> {
    let shares = eventually("the shares are even", || {
        let ours = team.members.iter().map(|member| {
            let share = member.assignment().into_iter();
            share.map(|it| it.partition).collect()
        });
        let theirs = BTreeSet::from_iter(peer.assignment());
        let shares: Vec<_> = [theirs].into_iter().chain(ours).collect();
        let mut sizes: Vec<_> = shares.iter().map(BTreeSet::len).collect();
        sizes.sort_unstable();
        let all: BTreeSet<_> = shares.iter().flatten().collect();
        (all.len() == PARTITIONS && sizes == even_sizes(shares.len())).then_some(shares)
    });
    let before = peer.records().len();
    team.progress();
    wait_until("the peer reads", || peer.records().len() > before);
    shares
}

/// What a peer has handled, less what it said that it failed to commit before giving it up.
///
/// Java and librdkafka do not retry a commit that meets a rebalance, so the next owner is right to
/// read those records again.
fn finished_by(peer: &Peer) -> Vec<Place> {
    let mut finished = Vec::new();
    let mut uncommitted = BTreeMap::<TopicPartition, Vec<i64>>::new();
    let mut refused = BTreeSet::new();
    let mut count = |partition: TopicPartition, offsets: Vec<i64>| {
        finished.extend(offsets.into_iter().map(|it| (partition.clone(), it)));
    };
    for event in peer.events() {
        match event {
            Event::RecordData(record) => {
                let partition = TopicPartition::new(record.topic, record.partition);
                uncommitted
                    .entry(partition)
                    .or_default()
                    .push(record.offset);
            }
            Event::OffsetsCommitted { offsets, success } => {
                for commit in offsets {
                    let partition = TopicPartition::new(commit.topic, commit.partition);
                    if success {
                        refused.remove(&partition);
                        let offsets = uncommitted.remove(&partition).unwrap_or_default();
                        count(partition, offsets);
                    } else {
                        refused.insert(partition);
                    }
                }
            }
            Event::PartitionsRevoked { partitions } => {
                for gone in partitions {
                    let partition = TopicPartition::new(gone.topic, gone.partition);
                    if refused.remove(&partition) {
                        uncommitted.remove(&partition);
                    }
                }
            }
            _ => {}
        }
    }
    uncommitted.retain(|partition, _| !refused.contains(partition));
    (uncommitted.into_iter()).for_each(|(partition, offsets)| count(partition, offsets));
    finished
}
