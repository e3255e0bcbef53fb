//! Limits, sessions, fairness, memory and quotas.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::messages::FetchRequest;
use klamm_core::{OwnedRecord, Waiting};
use klamm_scenarios::wire::{self, Tap};
use klamm_scenarios::{
    Kind, Scenario, Seen, World, assert_each_once, eventually, ms, numbered, offsets, places,
    unique, wait_until,
};
use klamm_sim::{Api, Fault, Injection};
use klamm_testkit::proxy::{Action, api};
use klamm_testkit::{Codec, Record};

use crate::support::{assert_says, at, partition_status, range};

pub(crate) fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(a_record_above_every_limit_arrives),
        Scenario::new(a_record_above_the_hard_limit_is_named),
        Scenario::in_group(tiny_limits_still_drain_every_partition),
        Scenario::in_group(no_poll_gives_more_than_max_poll_records),
        Scenario::in_group(polls_that_never_wait_still_get_records),
        Scenario::in_group(a_trickle_never_waits_for_the_long_poll_or_the_timeout),
        Scenario::new(a_session_sends_only_changes_and_ends_with_the_consumer),
        Scenario::new(a_session_that_the_broker_does_not_know_is_replaced),
        Scenario::new(a_broker_that_grants_no_session_is_read_all_the_same),
        Scenario::new(backlogged_partitions_take_turns),
        Scenario::new(a_quiet_partition_does_not_wait_for_anothers_backlog),
        Scenario::new(a_stalled_reader_stays_inside_its_budget),
        Scenario::new(compressible_records_stay_inside_the_budget),
        Scenario::new(paused_partitions_give_their_memory_up),
        Scenario::new(held_records_that_fill_the_budget_show_in_the_status),
        Scenario::new(a_throttled_connection_rests_and_loses_nothing),
    ]
}

const BUDGET: usize = 512 << 10;

fn a_record_above_every_limit_arrives(world: &World) {
    let topic = world.topic_with(2, 3);
    let large = Record::to(1).value(vec![b'x'; 300_000]);
    for codec in [Codec::None, Codec::Zstd] {
        world.writer(codec).send(&topic, vec![large.clone()]);
    }
    world.produce(&topic, numbered(1, 5..8));

    for limit in [
        "max.partition.fetch.bytes",
        "fetch.max.bytes",
        "fetch.buffer.bytes",
    ] {
        let seen = world
            .reader()
            .set(limit, 65_536)
            .assign(&topic, 0..2)
            .catch_up(2);

        assert_eq!(
            [offsets(&seen, 0), offsets(&seen, 1)],
            [range(0..3), range(0..8)]
        );
        assert_eq!(
            seen.iter()
                .filter(|it| it.record.value == large.value)
                .count(),
            2
        );
    }
}

fn a_record_above_the_hard_limit_is_named(world: &World) {
    for codec in [Codec::None, Codec::Zstd] {
        let topic = world.topic(1);
        let large = Record::to(0).value(vec![b'x'; 300_000]);
        world.writer(codec).send(&topic, vec![large]);

        let setup = world.reader().set("receive.message.max.bytes", 100_000);

        assert_says(
            &setup.assign(&topic, [0]).next_error(),
            &["receive.message.max.bytes"],
        );
    }
}

fn tiny_limits_still_drain_every_partition(world: &World) {
    let topic = world.topic(10);
    let mut writer = world.writer(Codec::None);
    for round in 0..3 {
        let batches = (0..10).flat_map(|partition| numbered(partition, round * 2..round * 2 + 2));
        writer.send(&topic, batches.collect());
    }
    let setup = world.consumer().set("fetch.max.bytes", 1);

    let seen = setup
        .set("max.partition.fetch.bytes", 1)
        .subscribe([&topic])
        .catch_up(10);

    assert_each_once(world, &topic, [places(&seen)]);
}

fn no_poll_gives_more_than_max_poll_records(world: &World) {
    let topic = world.topic_with(3, 100);
    let mut consumer = world
        .consumer()
        .set("max.poll.records", 7)
        .subscribe([&topic]);

    let mut sizes = Vec::new();
    while sizes.iter().sum::<usize>() < 300 {
        let records = consumer.next_records();
        sizes.push(records.len());
        records.ack();
    }

    assert_eq!(sizes.iter().max(), Some(&7));
}

fn polls_that_never_wait_still_get_records(world: &World) {
    let topic = world.topic(1);
    world.writer(Codec::Gzip).send(&topic, numbered(0, 0..7));
    let mut consumer = world.consumer().subscribe([&topic]);

    let records = eventually("records come", || {
        Some(consumer.poll(Duration::ZERO).unwrap()).filter(|records| !records.is_empty())
    });

    assert_eq!(records.len(), 7);
}

/// Any wait that ran to its end would take twenty seconds.
fn a_trickle_never_waits_for_the_long_poll_or_the_timeout(world: &World) {
    let topic = world.topic_with(2, 1);
    let setup = world.consumer().set("fetch.max.wait.ms", 20_000);
    let mut consumer = setup.subscribe([&topic]);
    consumer.read(2);
    let mut writer = world.writer(Codec::None);

    for n in 0..10 {
        writer.send(&topic, numbered(n % 2, 0..1));
        let sent = Instant::now();
        let records = consumer.poll(ms(20_000)).unwrap();
        assert_eq!(records.len(), 1);
        records.commit().detach();
        assert!(sent.elapsed() < ms(10_000), "{:?}", sent.elapsed());
    }
}

fn a_session_sends_only_changes_and_ends_with_the_consumer(world: &World) {
    let (topic, relay) = (world.topic_with(3, 5), world.relay());
    let fetches = Tap::<FetchRequest>::on(&relay);
    let setup = world.reader().via(&relay).set("fetch.max.wait.ms", 50);
    let mut reader = setup.assign(&topic, 0..3);
    reader.catch_up(3);

    reader.idle_until("a fetch names no partition", |_| {
        fetches.saw(|it| it.session_epoch > 0 && it.topics.is_empty())
    });
    let before = fetches.requests().len();
    reader.pause([(&topic, 1)]).unwrap();
    reader.idle_until("a fetch forgets the paused partition", |_| {
        let since = fetches.requests().split_off(before);
        let mut forgotten = since.iter().flat_map(|it| &it.forgotten_topics_data);
        forgotten.any(|it| it.partitions == [1] && !it.topic_id.is_nil())
    });
    world.produce_numbered(&topic, 0..3, 5..6);
    reader.read(2);
    reader.resume([(&topic, 1)]).unwrap();
    assert_eq!(offsets(&reader.read(1), 1), [5]);
    reader.close().unwrap();

    let sessions = |is_like: fn(i32) -> bool| -> BTreeSet<i32> {
        let requests = fetches.requests().into_iter();
        (requests
            .filter(|it| is_like(it.session_epoch))
            .map(|it| it.session_id))
        .collect()
    };
    assert!(sessions(|epoch| epoch > 0).is_subset(&sessions(|epoch| epoch == -1)));
}

fn a_session_that_the_broker_does_not_know_is_replaced(world: &World) {
    let (topic, relay) = (world.topic_with(2, 5), world.relay());
    let mut reader = world.reader().via(&relay).assign(&topic, 0..2);
    reader.catch_up(2);

    let spoilt = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&spoilt);
    wire::on_request(&relay, move |fetch: &mut FetchRequest| {
        match (fetch.session_epoch, count.load(Ordering::Relaxed)) {
            (1.., 0) => fetch.session_id ^= 1,
            (1.., 1) => fetch.session_epoch += 7,
            _ => return,
        }
        count.fetch_add(1, Ordering::Relaxed);
    });
    reader.idle_until("a wrong id and a wrong epoch", |_| {
        spoilt.load(Ordering::Relaxed) == 2
    });
    world.produce_numbered(&topic, 0..2, 5..8);

    let seen = reader.read(6);
    assert_eq!(
        [offsets(&seen, 0), offsets(&seen, 1)],
        [range(5..8), range(5..8)]
    );
}

fn a_broker_that_grants_no_session_is_read_all_the_same(world: &World) {
    let (topic, relay) = (world.topic_with(2, 5), world.relay());
    wire::on_request(&relay, |fetch: &mut FetchRequest| fetch.session_epoch = -1);
    let mut reader = world.reader().via(&relay).assign(&topic, 0..2);

    let first = reader.catch_up(2);
    world.produce_numbered(&topic, 1..2, 5..8);

    assert_each_once(world, &topic, [places(&first), places(&reader.read(3))]);
}

fn backlogged_partitions_take_turns(world: &World) {
    let topic = world.topic(8);
    world.produce_padded(&topic, 0..8, 0..400, 1000);
    // Room for one batch in each response.
    let setup = world.reader().set("fetch.max.bytes", 20_000);

    let seen = setup.assign(&topic, 0..8).read(3200);

    let served: BTreeSet<_> = seen[..1200].iter().map(|it| it.at.partition).collect();
    assert_eq!(served.len(), 8);
}

fn a_quiet_partition_does_not_wait_for_anothers_backlog(world: &World) {
    let topic = world.topic(2);
    world.produce_padded(&topic, 0..1, 0..4000, 1000);
    let setup = world
        .reader()
        .set("max.poll.records", 1)
        .set("fetch.buffer.bytes", BUDGET);
    let mut reader = setup.assign(&topic, 0..2);
    reader.read(10);

    world.produce(&topic, numbered(1, 0..1));
    let mut overtaking = 0;
    while reader.read(1)[0].at.partition == 0 {
        overtaking += 1;
        assert!(overtaking < 2000, "the backlog is served first");
        thread::sleep(ms(2));
    }
}

fn a_stalled_reader_stays_inside_its_budget(world: &World) {
    let topic = world.topic(8);
    world.produce_padded(&topic, 0..8, 0..500, 1000);
    let mut reader = world
        .reader()
        .set("fetch.buffer.bytes", BUDGET)
        .assign(&topic, 0..8);

    wait_until("it has prefetched", || reader.status().memory_bytes > 0);
    thread::sleep(ms(1000));

    let status = reader.status();
    assert!(status.memory_bytes <= BUDGET, "{status:#?}");
    assert!(
        status.traffic.bytes_received <= BUDGET as u64,
        "{status:#?}"
    );
    assert_each_once(world, &topic, [places(&reader.catch_up(8))]);
}

fn compressible_records_stay_inside_the_budget(world: &World) {
    let topic = world.topic(8);
    let mut writer = world.writer(Codec::Zstd);
    for _ in 0..16 {
        let batch = |partition| Record::to(partition).value(vec![0; 30_000]);
        writer.send(&topic, (0..8).map(batch).collect());
    }
    let mut reader = world
        .reader()
        .set("fetch.buffer.bytes", BUDGET)
        .assign(&topic, 0..8);

    let mut read = 0;
    while read < 128 {
        let records = reader.next_records();
        thread::sleep(ms(10));
        assert!(
            reader.status().memory_bytes <= BUDGET,
            "{:#?}",
            reader.status()
        );
        read += records.len();
    }
}

fn paused_partitions_give_their_memory_up(world: &World) {
    let topic = world.topic(5);
    world.produce_padded(&topic, 0..4, 0..500, 1000);
    let mut reader = world
        .reader()
        .set("fetch.buffer.bytes", BUDGET)
        .assign(&topic, 0..5);
    let mut seen = Seen::all(&reader.next_records());
    wait_until("the budget is in use", || {
        reader.status().memory_bytes > BUDGET / 4
    });

    let backlogged = || (0..4).map(|partition| at(&topic, partition));
    reader.pause(backlogged()).unwrap();
    world.produce_padded(&topic, 4..5, 0..1000, 1000);
    seen.extend(reader.read(1000));
    assert_eq!(offsets(&seen, 4), range(0..1000));

    reader.resume(backlogged()).unwrap();
    seen.extend(reader.read(3000 - seen.len()));
    assert_each_once(world, &topic, [places(&seen)]);
}

fn held_records_that_fill_the_budget_show_in_the_status(world: &World) {
    let topic = world.topic(1);
    world.produce_padded(&topic, 0..1, 0..2000, 1000);
    let setup = world.consumer().set("fetch.buffer.bytes", BUDGET);
    let mut consumer = setup.assign(&topic, [0]);

    let mut held = Vec::new();
    wait_until("it waits for memory", || {
        let records = consumer.poll(ms(200)).unwrap();
        let is_dry = records.is_empty() && !held.is_empty();
        held.extend(records.into_owned());
        is_dry && partition_status(&consumer, &topic, 0).waiting == Waiting::Memory
    });
    let count = held.len();
    assert!(count * 1000 <= BUDGET, "{count}");
    held.into_iter().for_each(OwnedRecord::ack);

    assert_eq!(
        offsets(&consumer.read(2000 - count), 0),
        range(count as i64..2000)
    );
}

fn a_throttled_connection_rests_and_loses_nothing(world: &World) {
    let (topic, relay, client) = (world.topic(1), world.relay(), unique("client"));
    world.produce_padded(&topic, 0..1, 0..1200, 1000);
    match world.kind() {
        Kind::Kafka(kafka) => kafka.set_quota(&client, "consumer_byte_rate", Some(100_000.0)),
        Kind::Sim(server) => {
            let throttle = Injection::new(Api::Fetch, Fault::Throttle(ms(300)));
            server.cluster().inject(throttle.times(3));
        }
    }
    let rests = Arc::new(Mutex::new(HashMap::new()));
    let hasty = Arc::new(AtomicUsize::new(0));
    let (noted, checked, count) = (rests.clone(), rests.clone(), hasty.clone());
    relay.on_response(api::FETCH, move |frame| {
        // The throttle time follows a header of five bytes.
        let millis = u32::from_be_bytes(frame.bytes[5..9].try_into().unwrap());
        if millis > 0 {
            let until = Instant::now() + ms(millis.into());
            noted.lock().unwrap().insert(frame.connection, until);
        }
        Action::Forward
    });
    relay.on_request(api::FETCH, move |frame| {
        let until = checked.lock().unwrap().get(&frame.connection).copied();
        count.fetch_add((until > Some(Instant::now())).into(), Ordering::Relaxed);
        Action::Forward
    });

    let setup = world.reader().via(&relay).set("client.id", client);
    let mut reader = setup
        .set("max.partition.fetch.bytes", 50_000)
        .assign(&topic, [0]);

    assert_eq!(offsets(&reader.read(1200), 0), range(0..1200));
    assert!(!rests.lock().unwrap().is_empty(), "nothing was throttled");
    assert_eq!(hasty.load(Ordering::Relaxed), 0);
    assert_eq!(reader.status().traffic.connection_failures, 0);
}
