//! A large group on real Kafka.

use std::time::{Duration, Instant};

use klamm_core::{CloseOptions, ConsumerConfig};
use klamm_scenarios::{Polling, ms, unique, wait_until};
use klamm_testkit::shared;
use libtest_mimic::Trial;

use crate::{adapters, test};

const MEMBERS: usize = 50;
const PARTITIONS: i32 = 100;

pub(crate) fn all() -> Vec<Trial> {
    let cases = [
        ("full::", "kafka", "classic", "range"),
        ("", "kafka", "classic", "cooperative-sticky"),
        ("", "kafka4", "consumer", "uniform"),
    ];
    let trial = |(prefix, backend, protocol, assignor)| {
        let name = format!("{prefix}crowd::fifty_members_settle::{backend}::{assignor}");
        test(name, move || fifty_members_settle(protocol, assignor))
    };
    cases.map(trial).into()
}

fn fifty_members_settle(protocol: &str, assignor: &str) {
    let (kafka, group) = (shared(), unique("group"));
    let topic = kafka.create_topic(PARTITIONS);
    let mut settings = vec![
        ("bootstrap.servers", kafka.bootstrap()),
        ("group.id", &group),
        ("group.protocol", protocol),
        ("fetch.max.wait.ms", "5000"),
    ];
    if protocol == "classic" {
        settings.push(("partition.assignment.strategy", assignor));
        settings.push(("heartbeat.interval.ms", "500"));
    } else {
        settings.push(("group.remote.assignor", assignor));
        kafka.configure_group(&group, "consumer.session.timeout.ms", 45_000);
        kafka.configure_group(&group, "consumer.heartbeat.interval.ms", 500);
    }

    let start = Instant::now();
    let config = ConsumerConfig::from_pairs(settings).unwrap();
    let adapters: Vec<_> = adapters().collect();
    let drivers = adapters.iter().cycle().take(MEMBERS);
    let mut members: Vec<_> = drivers
        .map(|it| (it.open)(config.clone()).unwrap())
        .collect();
    for member in &members {
        member.subscribe([&topic]).unwrap();
    }
    let mut read = Vec::new();
    let mut poll_all = |members: &mut [Box<dyn Polling>]| {
        for member in members {
            let records = member.poll(Duration::ZERO).unwrap();
            read.extend(records.iter().map(|it| (it.partition(), it.offset().get())));
            records.ack();
        }
        read.len()
    };
    let share = PARTITIONS as usize / MEMBERS;
    wait_until("each member has its share", || {
        poll_all(&mut members);
        members.iter().all(|it| it.assignment().len() == share)
            && (kafka.describe_group(&group)).is_some_and(|it| it.is_stable_with(MEMBERS))
    });
    let (took, settled) = (start.elapsed(), rebalances(&members));

    kafka.produce_numbered(&topic, 0..PARTITIONS, 0..10);
    let quiet_until = Instant::now() + ms(1500);
    wait_until("all is read, and three heartbeats have passed", || {
        poll_all(&mut members) >= 10 * PARTITIONS as usize && Instant::now() > quiet_until
    });
    assert_eq!(rebalances(&members), settled, "the group moved again");
    let losses = members.iter().map(|it| it.status().counters.losses);
    assert_eq!(losses.sum::<u64>(), 0);
    read.sort_unstable();
    let written = (0..PARTITIONS).flat_map(|it| (0..10).map(move |offset| (it, offset)));
    assert_eq!(read, written.collect::<Vec<_>>());
    for member in members {
        member.close(CloseOptions::default()).unwrap();
    }
    let committed = kafka.committed_offsets(&group, &topic);
    assert_eq!(committed, [Some(10); PARTITIONS as usize]);
    let most = settled.iter().max().unwrap();
    eprintln!("{assignor}: settled in {took:.1?}, with at most {most} assignments for a member");
}

fn rebalances(members: &[Box<dyn Polling>]) -> Vec<u64> {
    let counts = members.iter().map(|it| it.status().counters.rebalances);
    counts.collect()
}
