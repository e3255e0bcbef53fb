//! Ten times the partitions, members or topics take about ten times the work.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::time::Duration;

use klamm_core::assignor::{self, CooperativeSticky, Member, Subscription};
use klamm_core::{CloseOptions, Event, Position, Records, Seek, Topic, TopicPartition};
use klamm_scenarios::ms;
use klamm_sim::{Cluster, ClusterConfig};
use libtest_mimic::Trial;

use crate::probe::{Args, Probe, report};
use crate::rig::{Rig, metered};
use crate::{test, usage};

/// Linear growth gives 10, and quadratic 100. Between them lie deeper trees and colder caches.
const MOST_CPU_GROWTH: f64 = 25.0;

/// Bytes, requests and memory have no such excuse, beyond a table that has just doubled.
const MOST_GROWTH: f64 = 15.0;

/// CPU time below this many microseconds is too little to divide by.
const LEAST_CPU: u64 = 2000;

const TOPIC: &str = "orders";

pub(crate) const PARTITIONS: Probe = Probe {
    name: "partitions",
    body: many_partitions,
};
pub(crate) const MEMBERS: Probe = Probe {
    name: "members",
    body: many_members,
};
pub(crate) const TOPICS: Probe = Probe {
    name: "topics",
    body: many_topics,
};

pub(crate) fn all() -> Vec<Trial> {
    let range = ("partition.assignment.strategy", "range");
    let sticky = ("partition.assignment.strategy", "cooperative-sticky");
    let consumer = ("group.protocol", "consumer");
    let cases = [
        ("", PARTITIONS, 200, range),
        ("full::", PARTITIONS, 1000, range),
        ("full::", PARTITIONS, 1000, consumer),
        ("full::", MEMBERS, 50, range),
        ("full::", MEMBERS, 50, sticky),
        ("full::", MEMBERS, 50, consumer),
        ("full::", TOPICS, 1000, sticky),
    ];
    let trial = |(prefix, probe, size, setting): (_, Probe, _, (_, _))| {
        let name = format!("{prefix}scale::work_grows_with_the_{}", probe.name);
        test(format!("{name}::{}", setting.1), move || {
            assert_linear(probe, size, setting);
        })
    };
    cases.map(trial).into()
}

fn assert_linear(probe: Probe, size: i32, (key, value): (&str, &str)) {
    let [small, large] = [size, 10 * size].map(|size| {
        let args: [(_, &dyn Display); 2] = [("size", &size), (key, &value)];
        probe.run(&args)
    });
    let mut table = format!("{size} and {} {}, {value}:\n", 10 * size, probe.name);
    let mut too_steep = Vec::new();
    for (name, &before) in &small {
        let (least, most) = if name.starts_with("cpu") {
            (LEAST_CPU, MOST_CPU_GROWTH)
        } else {
            (1, MOST_GROWTH)
        };
        let after = large[name];
        let growth = after as f64 / before.max(least) as f64;
        table += &format!("  {name:48} {before:>10} {after:>10} {growth:5.1}x\n");
        too_steep.extend((growth > most).then_some(name));
    }
    eprint!("{table}");
    assert!(too_steep.is_empty(), "these outgrow the job: {too_steep:?}");
}

/// One member does each thing to every partition, one call at a time.
fn many_partitions(args: &Args) {
    let count = args.get("size");
    let all: Vec<_> = (0..count).map(|n| TopicPartition::new(TOPIC, n)).collect();
    let mut rig = Rig::new(cluster(count, 16));
    let resident = usage::resident();
    rig.join(TOPIC, args.settings());

    let deliveries = phase(&mut rig, "join and read", |rig| read_all(rig, &all));
    phase(&mut rig, "put each back and read", |rig| {
        for records in deliveries {
            rig.call(|_| records.retry());
        }
        read_all(rig, &all).into_iter().for_each(Records::ack);
    });
    phase(&mut rig, "commit each", |rig| {
        let commit = |name| rig.call(|it| it.commit_partitions([name]));
        for pending in all.iter().map(commit).collect::<Vec<_>>() {
            assert_eq!(rig.wait(pending).len(), 1);
        }
    });
    phase(&mut rig, "pause and resume each", |rig| {
        for name in &all {
            rig.call(|it| it.pause([name])).unwrap();
        }
        for name in &all {
            rig.call(|it| it.resume([name])).unwrap();
        }
    });
    phase(&mut rig, "idle for a second", |rig| rig.idle(ms(1000)));
    for (name, to) in [
        ("the end", Seek::End),
        ("an offset", Position::before(0).into()),
    ] {
        phase(&mut rig, &format!("seek each to {name}"), |rig| {
            for name in &all {
                rig.call(|it| it.seek(name, to)).unwrap();
            }
            rig.idle(ms(1000));
        });
    }
    let deliveries = read_all(&mut rig, &all);
    rig.join(TOPIC, args.settings());
    rig.poll_until(|_, event| matches!(event, Event::Revoking(_)));
    phase(&mut rig, "acknowledge each in a handover", |rig| {
        for records in deliveries {
            rig.call(|_| records.ack());
        }
        rig.idle(ms(100));
    });
    assert_eq!(rig.members[0].poller.assignment().len(), all.len() / 2);
    for name in rig.members[0].poller.assignment() {
        rig.cluster.append(name, ["backlog"]).unwrap();
    }
    rig.idle(ms(1000));
    phase(&mut rig, "close with a backlog", |rig| {
        let closing = rig.call(|it| it.close(CloseOptions::default()));
        rig.wait(closing);
    });
    report_totals(&rig, resident);
}

/// All join at once, and then one more does. The topic stays the same, because Kafka describes
/// the whole of it to every member.
fn many_members(args: &Args) {
    let count: usize = args.get("size");
    let mut rig = Rig::new(cluster(1000, 1));
    let resident = usage::resident();
    for (name, total) in [("all join", count), ("one more joins", count + 1)] {
        phase(&mut rig, name, |rig| {
            while rig.members.len() < total {
                rig.join(TOPIC, args.settings());
            }
            settle(rig, 1000);
        });
    }
    report("virtual ms", rig.cluster.now().as_millis());
    phase(&mut rig, "idle for three seconds", |rig| rig.idle(ms(3000)));
    report_totals(&rig, resident);
}

/// Fifty members share topics of one partition, and then one leaves.
fn many_topics(args: &Args) {
    let names = (0..args.get::<i32>("size")).map(|n| (Topic::from(format!("topic-{n}")), 1));
    let topics: BTreeMap<_, _> = names.collect();
    let mut rng = fastrand::Rng::with_seed(0);
    for (name, percent) in [("equal", 100), ("random", 50)] {
        let member = |n: i32| {
            let wanted = topics.keys().filter(|_| rng.u8(..100) < percent);
            Member {
                id: n.to_string(),
                instance_id: None,
                subscription: Subscription {
                    topics: wanted.cloned().collect(),
                    ..Subscription::default()
                },
            }
        };
        let mut members: Vec<_> = (0..50).map(member).collect();
        for round in ["first round", "one leaves"] {
            let mut cpu = Duration::ZERO;
            let assign = || assignor::assign(&CooperativeSticky, &members, &topics);
            let shares = metered(&mut cpu, assign).unwrap();
            let figure = format!("cpu us: {name} subscriptions, {round}");
            report(&figure, cpu.as_micros());
            for (member, share) in members.iter_mut().zip(shares) {
                member.subscription.owned = share.partitions;
            }
            members.pop();
        }
    }
}

/// A topic with one batch of `kib` records of 1 KiB in each partition.
fn cluster(partitions: i32, kib: usize) -> Cluster {
    let mut cluster = Cluster::new(ClusterConfig {
        consumer_heartbeat_interval: ms(3000),
        ..ClusterConfig::default()
    });
    cluster.create_topic(TOPIC, partitions).unwrap();
    for partition in 0..partitions {
        let batch = vec![".".repeat(1000); kib];
        cluster.append((TOPIC, partition), batch).unwrap();
    }
    cluster
}

fn phase<T>(rig: &mut Rig, name: &str, work: impl FnOnce(&mut Rig) -> T) -> T {
    let before = rig.cpu;
    let outcome = work(rig);
    report(&format!("cpu us: {name}"), (rig.cpu - before).as_micros());
    outcome
}

/// One unfinished delivery for each partition.
fn read_all(rig: &mut Rig, all: &[TopicPartition]) -> Vec<Records> {
    let mut deliveries = Vec::new();
    rig.poll_until(|_, event| {
        if let Event::Records(records) = event {
            deliveries.extend(records.into_partitions().into_values());
        }
        deliveries.len() == all.len()
    });
    deliveries
}

/// Polls until every partition has an owner, and every member its share.
fn settle(rig: &mut Rig, partitions: usize) {
    let handles: Vec<_> = rig.members.iter().map(|it| it.poller.clone()).collect();
    let mut counts: Vec<_> = handles.iter().map(|it| it.assignment().len()).collect();
    let mut total: usize = counts.iter().sum();
    let share = partitions / handles.len()..=partitions.div_ceil(handles.len());
    let is_even = |count| share.contains(&count);
    let mut uneven: BTreeSet<_> = (0..counts.len()).filter(|&n| !is_even(counts[n])).collect();
    rig.poll_until(|member, event| {
        match event {
            Event::Records(records) => records.ack(),
            Event::Assigned(_) | Event::Revoking(_) => {
                let mut count = handles[member].assignment().len();
                if let Event::Revoking(revoking) = &event {
                    count -= revoking.partitions().len();
                }
                total = total + count - std::mem::replace(&mut counts[member], count);
                uneven.remove(&member);
                uneven.extend((!is_even(count)).then_some(member));
            }
            Event::Lost(lost) => panic!("a member lost {lost:?}"),
            _ => {}
        }
        total == partitions && uneven.is_empty()
    });
}

fn report_totals(rig: &Rig, resident_before: u64) {
    let growth = usage::peak_resident() - resident_before;
    report("peak resident KiB", growth >> 10);
    let traffic = rig.members.iter().map(|it| it.poller.status().traffic);
    let (requests, bytes) = traffic.fold((0, 0), |(requests, bytes), it| {
        let both_ways = it.bytes_sent + it.bytes_received;
        (requests + it.requests, bytes + both_ways)
    });
    report("requests", requests);
    report("KiB on the wire", bytes >> 10);
}
