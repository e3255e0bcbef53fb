//! [`Fetcher`] and the simulator's brokers, in any interleaving.

use std::assert_matches;
use std::collections::BTreeMap;

use kafka_protocol::messages::FetchRequest;
use klamm_core::fetch::{FetchEvent, Fetcher, LaneId, Outcome, Room, Route};
use klamm_core::record::{Limits, Rest, Slice};
use klamm_core::wire::{Reply, Versions};
use klamm_core::{Api, BrokerId, Leader, LeaderEpoch, Pool, Position, Time, TopicId};
use klamm_sim::{Append, Cluster, Fault, Injection};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::support::*;

const PARTITIONS: i32 = 4;

pub(crate) const ROOMY: Room = Room {
    free: 64 << 20,
    waiting: 0,
};

#[derive(Clone, Debug)]
enum Step {
    Append(i32, usize),
    AppendAborted(i32),
    Seek(i32, Index),
    Stop(i32),
    Want(i32, bool),
    MoveLeader(i32, i32),
    Reroute,
    Send(Index),
    Receive(Index),
    Cut(Index),
    Wait(u64),
    EvictSessions(i32),
    Throttle,
}

fn step() -> impl Strategy<Value = Step> {
    let (partition, broker) = (|| 0..PARTITIONS, || 1..=2);
    prop_oneof![
        4 => (partition(), 1..5_usize).prop_map(|(at, count)| Step::Append(at, count)),
        1 => partition().prop_map(Step::AppendAborted),
        2 => (partition(), any::<Index>()).prop_map(|(at, to)| Step::Seek(at, to)),
        1 => partition().prop_map(Step::Stop),
        2 => (partition(), any::<bool>()).prop_map(|(at, wanted)| Step::Want(at, wanted)),
        1 => (partition(), broker()).prop_map(|(at, to)| Step::MoveLeader(at, to)),
        2 => Just(Step::Reroute),
        10 => any::<Index>().prop_map(Step::Send),
        10 => any::<Index>().prop_map(Step::Receive),
        1 => any::<Index>().prop_map(Step::Cut),
        3 => select(vec![1, 30, 600, 5100]).prop_map(Step::Wait),
        1 => broker().prop_map(Step::EvictSessions),
        1 => Just(Step::Throttle),
    ]
}

struct Reading {
    /// Where the next slice must start.
    next: i64,
    is_wanted: bool,
    /// The lane that has asked from `next`. An answer on any other is stale.
    asked_on: Option<LaneId>,
    leader: Option<BrokerId>,
}

/// A fetch session as a broker would hold it, had every request reached it.
#[derive(Default)]
struct Session {
    epoch: i32,
    offsets: BTreeMap<i32, i64>,
}

struct Model {
    fetcher: Fetcher,
    network: Network<LaneId>,
    versions: Versions,
    topic_id: Option<TopicId>,
    readings: BTreeMap<i32, Reading>,
    sessions: BTreeMap<LaneId, Session>,
}

impl Model {
    fn new(version: i16, partition_bytes: &str) -> Self {
        let mut cluster = Cluster::default();
        cluster.create_topic("t", PARTITIONS).unwrap();
        for partition in 0..PARTITIONS {
            cluster.move_leader(at(partition), 1).unwrap();
            cluster.append(at(partition), ["a", "b"]).unwrap();
            cluster.append(at(partition), ["c"]).unwrap();
        }
        let config = config(&[("max.partition.fetch.bytes", partition_bytes)]);
        let mut model = Self {
            fetcher: Fetcher::new(&config, 1),
            topic_id: topic_id(&mut cluster, "t"),
            network: Network::new(cluster),
            versions: Versions::from_iter([(Api::Fetch.key(), 0..=version)]),
            readings: BTreeMap::new(),
            sessions: BTreeMap::new(),
        };
        (0..PARTITIONS).for_each(|partition| model.start(partition, 0));
        model
    }

    fn take(&mut self, step: Step) {
        let (now, in_flight) = (self.network.now(), self.network.in_flight());
        let cluster = &mut self.network.cluster;
        match step {
            Step::Append(to, count) => _ = cluster.append(at(to), vec!["record"; count]).unwrap(),
            Step::AppendAborted(to) => {
                let how = Append {
                    transaction: Some(1),
                    ..Append::default()
                };
                cluster.append_with(at(to), how, ["aborted"]).unwrap();
                (cluster.end_transaction(at(to), 1, klamm_sim::Outcome::Abort)).unwrap();
            }
            Step::Seek(partition, to) => {
                let end = cluster.partition(at(partition)).unwrap().end;
                self.start(partition, to.index(end as usize + 1) as i64);
            }
            Step::Stop(partition) => {
                self.fetcher.stop(&at(partition));
                self.readings.remove(&partition);
            }
            Step::Want(partition, is_wanted) => {
                self.fetcher.set_wanted(&at(partition), is_wanted);
                (self.readings.entry(partition)).and_modify(|it| it.is_wanted = is_wanted);
            }
            Step::MoveLeader(partition, to) => cluster.move_leader(at(partition), to).unwrap(),
            Step::Reroute => (0..PARTITIONS).for_each(|partition| self.reroute(partition)),
            Step::Send(which) => {
                let due = self.fetcher.due_lanes(now);
                pick(which, &due)
                    .into_iter()
                    .for_each(|lane| self.send(lane));
            }
            Step::Receive(which) | Step::Cut(which) => {
                let get = match step {
                    Step::Cut(_) => Network::cut,
                    _ => Network::receive,
                };
                if let Some(lane) = pick(which, &in_flight) {
                    self.deliver(lane, get);
                }
            }
            Step::Wait(millis) => cluster.advance((now + ms(millis)).elapsed()),
            Step::EvictSessions(broker) => cluster.evict_fetch_sessions(broker).unwrap(),
            Step::Throttle => {
                cluster.inject(Injection::new(
                    klamm_sim::Api::Fetch,
                    Fault::Throttle(ms(1)),
                ));
            }
        }
    }

    fn route(&self, partition: i32) -> Route {
        let info = self.network.cluster.partition(at(partition)).unwrap();
        let leader = Leader {
            broker: info.leader.and_then(BrokerId::new),
            epoch: LeaderEpoch::new(info.leader_epoch),
        };
        let topic_id = self.topic_id;
        Route { topic_id, leader }
    }

    fn start(&mut self, partition: i32, offset: i64) {
        let route = self.route(partition);
        (self.fetcher).start(&at(partition), Position::before(offset), route);
        let reading = Reading {
            next: offset,
            is_wanted: true,
            asked_on: None,
            leader: route.leader.broker,
        };
        self.readings.insert(partition, reading);
    }

    fn reroute(&mut self, partition: i32) {
        let route = self.route(partition);
        self.fetcher.set_route(&at(partition), route);
        let reading = self.readings.get_mut(&partition);
        if let Some(reading) = reading.filter(|it| it.leader != route.leader.broker) {
            (reading.leader, reading.asked_on) = (route.leader.broker, None);
        }
    }

    fn send(&mut self, lane: LaneId) {
        let now = self.network.now();
        let request = self.fetcher.poll_request(now, lane, &self.versions, ROOMY);
        let request = request.expect("a lane that is due has a request");

        let session = self.sessions.entry(lane).or_default();
        session.apply(decode(&request));
        assert!(!session.offsets.is_empty(), "a fetch of nothing");
        for (partition, &offset) in &session.offsets {
            let reading = self.readings.get_mut(partition).expect("it was stopped");
            assert!(reading.is_wanted, "the session holds a paused partition");
            assert_eq!(
                (offset, Some(lane.broker())),
                (reading.next, reading.leader)
            );
            assert_eq!(reading.asked_on.replace(lane), None, "asked for twice");
        }
        self.network.send(lane, lane.broker().get(), request);
    }

    fn deliver(
        &mut self,
        lane: LaneId,
        get: fn(&mut Network<LaneId>, LaneId) -> Option<Reply>,
    ) -> bool {
        let Some(reply) = get(&mut self.network, lane) else {
            return false;
        };
        self.fetcher.handle_reply(self.network.now(), lane, reply);
        while let Some(event) = self.fetcher.poll_event() {
            match event {
                FetchEvent::Partition(
                    at,
                    Outcome::Fetched {
                        slices,
                        corrupt: None,
                        ..
                    },
                ) => {
                    assert_eq!(self.readings[&at.partition].asked_on, Some(lane), "stale");
                    slices
                        .into_iter()
                        .for_each(|slice| self.read(at.partition, slice));
                }
                FetchEvent::Partition(_, Outcome::Moved(_))
                | FetchEvent::Broker(..)
                | FetchEvent::Retired(..) => {}
                other => panic!("{other:?}"),
            }
        }
        for (&partition, reading) in &mut self.readings {
            reading.asked_on.take_if(|asked_on| *asked_on == lane);
            let position = self.fetcher.position(&at(partition)).unwrap();
            assert_eq!(position.offset().get(), reading.next);
        }
        true
    }

    /// Checks that `slice` is exactly the next piece of the log.
    fn read(&mut self, partition: i32, slice: Slice) {
        let range = slice.from().offset().get()..slice.next().offset().get();
        let next = &mut self.readings.get_mut(&partition).unwrap().next;
        assert_eq!(std::mem::replace(next, range.end), range.start);

        let limits = Limits {
            check_crcs: true,
            max_records: 500,
            output: 1 << 20,
            max_batch: 1 << 20,
        };
        let (decoded, at) = (slice.decode(&limits, &Pool::new(0)), at(partition));
        assert_matches!(decoded.rest, Rest::Done);
        let read = decoded.chunks.iter().flat_map(|chunk| chunk.iter(&at));
        let log = self.network.cluster.records(&at).unwrap();
        assert_eq!(
            Vec::from_iter(read.map(|record| record.offset().get())),
            Vec::from_iter(log.map(|it| it.offset).filter(|it| range.contains(it))),
        );
    }

    /// Wakes the fetcher only when it asks to be, so a missing deadline leaves a partition behind.
    fn run_until(&mut self, until: Time) {
        for _ in 0..5000 {
            let now = self.network.now();
            let mut was_busy = false;
            while let Some(&lane) = self.fetcher.due_lanes(now).first() {
                self.send(lane);
            }
            for lane in self.network.in_flight() {
                was_busy |= self.deliver(lane, Network::receive);
            }
            if !was_busy && now >= until {
                return;
            } else if !was_busy {
                let deadline = self.fetcher.next_deadline(now);
                self.network
                    .advance_towards(deadline.unwrap_or(until).min(until));
            }
        }
        panic!("fetches go round in a loop");
    }
}

impl Session {
    fn apply(&mut self, request: FetchRequest) {
        match request.session_epoch {
            0 => self.offsets.clear(),
            epoch => assert_eq!(epoch, self.epoch + 1),
        }
        self.epoch = request.session_epoch;
        for index in request
            .forgotten_topics_data
            .iter()
            .flat_map(|it| &it.partitions)
        {
            assert!(self.offsets.remove(index).is_some(), "never asked for");
        }
        let asks = request.topics.into_iter().flat_map(|it| it.partitions);
        (self.offsets).extend(asks.map(|ask| (ask.partition, ask.fetch_offset)));
    }
}

fn pick(which: Index, lanes: &[LaneId]) -> Option<LaneId> {
    (!lanes.is_empty()).then(|| *which.get(lanes))
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn fetches_tile_the_log_and_sessions_hold_exactly_what_is_wanted(
        version in select(vec![7, 12, 17]),
        partition_bytes in select(vec!["", "1", "120"]),
        steps in vec(step(), 0..120),
    ) {
        let mut model = Model::new(version, partition_bytes);
        steps.into_iter().for_each(|step| model.take(step));

        model.network.cluster.clear_injections();
        model.take(Step::Reroute);
        model.run_until(model.network.now() + ms(4000));
        for (&partition, reading) in model.readings.iter().filter(|(_, it)| it.is_wanted) {
            let log = model.network.cluster.partition(at(partition)).unwrap();
            prop_assert_eq!(reading.next, log.end);
        }
    }
}
