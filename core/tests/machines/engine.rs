//! The contract between an [`Engine`](klamm_core::Engine) and its driver.

use std::assert_matches;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::task::{Poll, Wake, Waker};

use klamm_core::{CloseReason, Error, Event, Input, Job, Output, Seek, Time};
use klamm_fuzz_checks::rig::{Driver, Member, RECORDS, Rig, TOPIC, result};
use klamm_sim::ClusterConfig;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::support::*;

/// The offsets that hold records, in each partition of a rig.
const VISIBLE: [i64; RECORDS] = [0, 1, 2, 5, 6];

struct Reader {
    rig: Rig,
    seen: [Vec<i64>; 2],
}

impl Reader {
    fn new() -> Self {
        let mut rig = Rig::new(ClusterConfig::default());
        let consumer = rig.start(&[("group.id", "g")]).unwrap();
        consumer.assign([at(0), at(1)]).unwrap();
        let seen = Default::default();
        Self { rig, seen }
    }

    fn member(&mut self) -> &mut Member {
        &mut self.rig.members[0]
    }

    fn step(&mut self) {
        match self.rig.poll(0) {
            Poll::Ready(Ok(Event::Records(records))) => {
                for record in &records {
                    self.seen[record.partition() as usize].push(record.offset().get());
                }
                records.ack();
            }
            // These tests send stray frames and cut connections.
            Poll::Ready(Err(Error::Malformed { .. } | Error::Unreachable { .. })) => {}
            Poll::Ready(Err(error)) => panic!("{error}"),
            _ => {}
        }
        self.rig.step();
    }

    #[track_caller]
    fn step_until(&mut self, mut is_reached: impl FnMut(&mut Self) -> bool) {
        for _ in 0..1000 {
            if is_reached(self) {
                return;
            }
            self.step();
        }
        panic!("stuck, having seen {:?}", self.seen);
    }

    /// Every job, once both partitions have been fetched.
    fn take_jobs(&mut self) -> Vec<Job> {
        self.rig.runs_jobs = false;
        self.step_until(|it| it.rig.cluster.requests(klamm_sim::Api::Fetch) >= 4);
        self.rig.runs_jobs = true;
        let jobs: Vec<_> = std::iter::from_fn(|| self.member().driver.engine.take_job()).collect();
        assert!(!jobs.is_empty());
        jobs
    }

    #[track_caller]
    fn assert_reads(&mut self, expected: [&[i64]; 2]) {
        self.step_until(|it| it.seen.concat().len() >= expected.concat().len());
        (0..10).for_each(|_| self.step());
        assert_eq!(self.seen, expected);
    }
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Whether `act` wakes the waker that `register` was given.
fn wakes(register: impl FnOnce(&Waker), act: impl FnOnce()) -> bool {
    let flag = Arc::new(Flag::default());
    register(&flag.clone().into());
    flag.0.store(false, Ordering::Relaxed);
    act();
    flag.0.load(Ordering::Relaxed)
}

#[test]
fn a_dropped_job_is_offered_again() {
    let mut reader = Reader::new();
    drop(reader.take_jobs());
    reader.assert_reads([&VISIBLE; 2]);
}

#[test]
fn plain_batches_wait_for_a_job_only_in_bulk() {
    for (size, needs_a_job) in [(1 << 10, false), (100 << 10, true)] {
        let mut reader = Reader::new();
        reader.assert_reads([&VISIBLE; 2]);
        reader.rig.runs_jobs = false;

        (reader.rig.cluster.append(at(0), [vec![0; size]])).unwrap();
        (0..20).for_each(|_| reader.step());

        assert_eq!(reader.seen[0] == VISIBLE, needs_a_job);
        reader.rig.runs_jobs = true;
        reader.assert_reads([&[&VISIBLE[..], &[7]].concat(), &VISIBLE]);
    }
}

#[test]
fn a_job_that_finishes_after_a_seek_delivers_nothing() {
    let mut reader = Reader::new();
    let jobs = reader.take_jobs();

    reader.member().consumer.seek(at(0), Seek::End).unwrap();
    jobs.into_iter().rev().for_each(Job::run);

    reader.assert_reads([&[], &VISIBLE]);
}

#[test]
fn a_finished_job_wakes_the_application_and_a_call_wakes_the_driver() {
    let mut reader = Reader::new();
    let jobs = reader.take_jobs();
    let now = reader.rig.now();
    let Member { consumer, driver } = reader.member();
    let engine = &driver.engine;

    let wait = |waker: &Waker| assert!(consumer.poll_event(now, waker).is_pending());
    assert!(wakes(wait, || jobs.into_iter().for_each(Job::run)));

    let sleep = |waker: &Waker| while !matches!(engine.poll(now, waker), Output::Sleep { .. }) {};
    assert!(wakes(sleep, || consumer.partitions(TOPIC).detach()));
}

#[test]
fn a_dropped_engine_ends_every_call_and_wakes_the_application() {
    let mut reader = Reader::new();
    let jobs = reader.take_jobs();
    let now = reader.rig.now();
    let Member {
        mut consumer,
        driver,
    } = reader.rig.members.remove(0);
    let (called, results) = mpsc::channel();
    let mut waiting = consumer.partitions(TOPIC);
    (consumer.committed([at(0)])).then(move |result| called.send(result).unwrap());

    let wait = |waker: &Waker| assert!(consumer.poll_event(now, waker).is_pending());
    assert!(wakes(wait, || drop(driver)));
    jobs.into_iter().for_each(Job::run);

    assert_eq!(result(&mut waiting), Some(Err(Error::Closed)));
    assert_eq!(results.try_recv(), Ok(Err(Error::Closed)));
    assert_eq!(
        result(&mut consumer.partitions(TOPIC)),
        Some(Err(Error::Closed))
    );
    let event = consumer.poll_event(now, Waker::noop());
    assert_matches!(event, Poll::Ready(Err(Error::Closed)));
}

#[test]
fn a_closed_engine_stays_done_whatever_it_is_told() {
    let mut reader = Reader::new();
    reader.assert_reads([&VISIBLE; 2]);
    reader.rig.close_all(|_, _| {});
    let now = reader.rig.now();
    let Driver { engine, conns, .. } = &reader.member().driver;

    for &conn in conns {
        engine.handle(now, Input::Connected(conn));
        engine.handle(now, Input::Frame(conn, "late".into()));
        engine.handle(now, Input::Closed(conn, CloseReason::Eof));
        assert_matches!(engine.poll(now, Waker::noop()), Output::Done);
    }
    assert!(engine.take_job().is_none());
    assert_eq!(reader.rig.cluster.committed("g", at(0)), Some(7));
}

#[test]
fn an_admin_client_that_closes_with_a_call_under_way_never_asks_to_wake_in_the_past() {
    let mut rig = Rig::new(ClusterConfig::default());
    let mut topics = rig.admin().list_topics();

    rig.close_all(|_, _| {});

    assert!(result(&mut topics).unwrap().unwrap().contains_key(TOPIC));
}

#[test]
fn newer_records_do_not_overtake_the_news_of_having_caught_up() {
    let mut rig = Rig::new(ClusterConfig::default());
    rig.start(&[]).unwrap().assign([at(0)]).unwrap();
    for _ in 0..2 {
        (0..20).for_each(|_| rig.step());
        rig.cluster.append(at(0), ["late"]).unwrap();
    }
    (0..20).for_each(|_| rig.step());

    let (mut delivered_to, mut caught_up_at) = (0, Vec::new());
    for _ in 0..20 {
        match rig.poll(0) {
            Poll::Ready(Ok(Event::Records(records))) => {
                delivered_to = records.iter().last().unwrap().offset().get() + 1;
            }
            Poll::Ready(Ok(Event::CaughtUp(at))) => {
                caught_up_at.push((at.position.offset().get(), delivered_to));
            }
            _ => {}
        }
    }

    // Of those that have piled up, only the oldest and the newest are told.
    assert_eq!(caught_up_at, [(7, 7), (9, 9)]);
}

/// What a driver may do between its turns. An index picks any connection, open or long closed.
#[derive(Clone, Debug)]
enum Call {
    Turn,
    Connected(Index),
    Frame(Index, usize),
    Closed(Index),
    WallClock(i64),
    /// Input with a time from before the last turn, as a slow thread would give.
    Backdated,
    TakeJob,
    RunJob(Index),
    DropJob(Index),
}

fn call() -> impl Strategy<Value = Call> {
    prop_oneof![
        12 => Just(Call::Turn),
        1 => any::<Index>().prop_map(Call::Connected),
        1 => (any::<Index>(), 0..9_usize).prop_map(|(conn, len)| Call::Frame(conn, len)),
        1 => any::<Index>().prop_map(Call::Closed),
        1 => select(vec![i64::MIN, 0, i64::MAX]).prop_map(Call::WallClock),
        1 => Just(Call::Backdated),
        3 => Just(Call::TakeJob),
        1 => any::<Index>().prop_map(Call::RunJob),
        1 => any::<Index>().prop_map(Call::DropJob),
    ]
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn no_order_of_calls_loses_or_repeats_a_record(calls in vec(call(), 0..80)) {
        let mut reader = Reader::new();
        reader.rig.runs_jobs = false;
        reader.step();
        let mut jobs = Vec::new();
        for call in calls {
            let now = reader.rig.now();
            let Driver { engine, conns, .. } = &reader.member().driver;
            let tell = |input| engine.handle(now, input);
            match call {
                Call::Turn => reader.step(),
                Call::Connected(conn) => tell(Input::Connected(*conn.get(conns))),
                Call::Frame(conn, len) => tell(Input::Frame(*conn.get(conns), vec![9; len].into())),
                Call::Closed(conn) => tell(Input::Closed(*conn.get(conns), CloseReason::Eof)),
                Call::WallClock(millis) => tell(Input::WallClock(millis)),
                Call::Backdated => engine.handle(Time::ZERO, Input::WallClock(0)),
                Call::TakeJob => jobs.extend(engine.take_job()),
                Call::RunJob(_) | Call::DropJob(_) if jobs.is_empty() => {}
                Call::RunJob(job) => jobs.remove(job.index(jobs.len())).run(),
                Call::DropJob(job) => drop(jobs.remove(job.index(jobs.len()))),
            }
        }

        drop(jobs);
        reader.rig.runs_jobs = true;
        reader.assert_reads([&VISIBLE; 2]);
        reader.rig.close_all(|_, _| {});
    }
}
