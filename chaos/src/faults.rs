//! The faults. The brokers, the network and each group get theirs at the same time, one after
//! another, so that at most one broker is out and nothing that Kafka has acknowledged may be lost.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use anyhow::Result;
use fastrand::Rng;
use klamm_scenarios::ms;
use klamm_testkit::Cluster;
use klamm_testkit::proxy::{Action, Proxy, api};
use tracing::info;

use crate::team::Team;
use crate::{SESSION_MS, TOPIC};

/// How long a silent broker keeps its partitions.
pub(crate) const BROKER_SESSION_MS: u64 = 6000;

/// How often each kind of fault has been injected.
pub(crate) type Tally = BTreeMap<&'static str, u32>;

/// A kind of fault, and how to inject it, wait, and undo it.
type Fault<T> = (&'static str, fn(&mut T, &mut Rng) -> Result<()>);

pub(crate) const ON_BROKERS: &[Fault<Cluster>] = &[
    ("broker killed", kill_broker),
    ("broker frozen", freeze_broker),
    ("broker restarted", restart_broker),
    ("leader moved", move_leader),
    ("coordinator moved", move_coordinator),
    ("partition added", add_partition),
];

pub(crate) const ON_THE_NETWORK: &[Fault<Vec<Arc<Proxy>>>] = &[
    ("connections cut", |all, rng| on_one(all, rng, Proxy::cut)),
    ("connections silenced", |all, rng| {
        on_one(all, rng, Proxy::silence)
    }),
    ("broker unreachable", |all, rng| {
        let length = ms(rng.u64(500..4000));
        on_one(all, rng, |proxy| {
            proxy.cut_all();
            thread::sleep(length);
            proxy.heal();
        })
    }),
    ("reply to a send lost", |all, _| {
        lose_a_reply(all, api::PRODUCE)
    }),
    ("reply to a commit lost", |all, _| {
        lose_a_reply(all, api::OFFSET_COMMIT)
    }),
];

pub(crate) const ON_MEMBERS: &[Fault<Team>] = &[
    ("member killed", |team, rng| replace(team, rng, Team::kill)),
    ("member restarted", |team, rng| {
        replace(team, rng, Team::close)
    }),
    ("member frozen briefly", |team, rng| {
        freeze_member(team, rng, 500)
    }),
    ("member frozen past its session", |team, rng| {
        freeze_member(team, rng, SESSION_MS)
    }),
];

/// Injects `faults` in shuffled rounds until `end`, and in any case each of them once.
pub(crate) fn inject<T>(
    target: &mut T,
    faults: &[Fault<T>],
    mut rng: Rng,
    end: Instant,
    tally: &Mutex<Tally>,
) -> Result<()> {
    let mut faults = faults.to_vec();
    for round in 0.. {
        rng.shuffle(&mut faults);
        for (name, fault) in &faults {
            if round > 0 && Instant::now() >= end {
                return Ok(());
            }
            thread::sleep(ms(rng.u64(500..24_000 / faults.len() as u64 + 1000)));
            info!("begins: {name}");
            fault(target, &mut rng)?;
            info!("ends: {name}");
            *tally.lock().expect("no panic").entry(name).or_default() += 1;
        }
    }
    Ok(())
}

fn kill_broker(cluster: &mut Cluster, rng: &mut Rng) -> Result<()> {
    let node = cluster.node(any_broker(rng));
    node.kill();
    thread::sleep(ms(rng.u64(..BROKER_SESSION_MS)));
    node.restart();
    recover(cluster)
}

/// About half of the time, it wakes to find that others lead its partitions.
fn freeze_broker(cluster: &mut Cluster, rng: &mut Rng) -> Result<()> {
    let node = cluster.node(any_broker(rng));
    node.freeze();
    thread::sleep(ms(rng.u64(1000..2 * BROKER_SESSION_MS)));
    node.thaw();
    recover(cluster)
}

fn restart_broker(cluster: &mut Cluster, rng: &mut Rng) -> Result<()> {
    cluster.node(any_broker(rng)).restart();
    recover(cluster)
}

fn move_leader(cluster: &mut Cluster, rng: &mut Rng) -> Result<()> {
    let partitions = cluster.partitions(TOPIC);
    let partition = rng.usize(..partitions.len());
    let broker = another_broker(partitions[partition].leader, rng);
    info!(partition, broker);
    cluster.move_leader(TOPIC, partition as i32, broker);
    Ok(())
}

fn move_coordinator(cluster: &mut Cluster, rng: &mut Rng) -> Result<()> {
    let broker = another_broker(cluster.coordinator(), rng);
    info!(broker);
    cluster.move_coordinator(broker);
    Ok(())
}

fn add_partition(cluster: &mut Cluster, _: &mut Rng) -> Result<()> {
    cluster.grow_topic(TOPIC, cluster.partitions(TOPIC).len() as i32 + 1);
    Ok(())
}

fn recover(cluster: &Cluster) -> Result<()> {
    cluster.await_in_sync(TOPIC);
    cluster.await_in_sync(Cluster::OFFSETS_TOPIC);
    Ok(())
}

fn any_broker(rng: &mut Rng) -> i32 {
    let broker = Cluster::BROKERS[rng.usize(..Cluster::BROKERS.len())];
    info!(broker);
    broker
}

fn another_broker(than: Option<i32>, rng: &mut Rng) -> i32 {
    let mut others = Cluster::BROKERS.into_iter().filter(|&it| Some(it) != than);
    others.nth(rng.usize(..2)).expect("there are three")
}

fn on_one(proxies: &[Arc<Proxy>], rng: &mut Rng, act: impl FnOnce(&Proxy)) -> Result<()> {
    act(&proxies[any_broker(rng) as usize - 1]);
    Ok(())
}

/// The broker has done what the next such request asked, and the client is left in doubt.
fn lose_a_reply(proxies: &[Arc<Proxy>], api: i16) -> Result<()> {
    let is_lost = Arc::new(AtomicBool::new(false));
    for proxy in proxies {
        let is_lost = is_lost.clone();
        proxy.on_response(api, move |_| match is_lost.swap(true, Ordering::Relaxed) {
            false => Action::Cut,
            true => Action::Forward,
        });
    }
    klamm_testkit::wait_until("a reply comes", || is_lost.load(Ordering::Relaxed));
    proxies.iter().for_each(|proxy| proxy.heal());
    Ok(())
}

fn replace(team: &mut Team, rng: &mut Rng, end: fn(&mut Team, usize)) -> Result<()> {
    let slot = any_member(team, rng);
    end(team, slot);
    thread::sleep(ms(rng.u64(..3000)));
    team.fill()
}

fn freeze_member(team: &mut Team, rng: &mut Rng, at_least_ms: u64) -> Result<()> {
    let process = team.process(any_member(team, rng));
    process.freeze()?;
    thread::sleep(ms(at_least_ms + rng.u64(..4000)));
    process.thaw()
}

fn any_member(team: &Team, rng: &mut Rng) -> usize {
    let slot = rng.usize(..Team::SIZE);
    info!(member = team.name_of(slot));
    slot
}
