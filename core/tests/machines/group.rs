//! Several [`Membership`]s and the simulator's coordinator, in any interleaving.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, JoinGroupRequest};
use klamm_core::assignor::Subscription;
use klamm_core::group::{Departure, GroupEvent, Membership, TopicShape, Wanted};
use klamm_core::wire::{Reply, Request};
use klamm_core::{Api, MemberState, Time, Topic, TopicPartition};
use klamm_sim::{Cluster, ClusterConfig, Fault, Injection};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::support::*;

const MEMBERS: usize = 3;
const TOPICS: [&str; 2] = ["a", "b"];

type Partitions = BTreeSet<TopicPartition>;

#[derive(Clone, Debug)]
enum Step {
    Join(usize, Vec<&'static str>),
    Leave(usize),
    Release(usize),
    Send(usize),
    Receive(usize),
    Cut(usize),
    ShowTopics(usize),
    /// Everybody exchanges requests for a while, but nobody releases anything.
    Talk(u64),
    Wait(u64),
    Grow(&'static str),
    Refuse(klamm_sim::Api, Code),
}

fn step() -> impl Strategy<Value = Step> {
    use klamm_sim::Api::{ConsumerGroupHeartbeat, Heartbeat, JoinGroup, SyncGroup};
    let apis = select(vec![
        JoinGroup,
        SyncGroup,
        Heartbeat,
        ConsumerGroupHeartbeat,
    ]);
    let codes = select(vec![Code::NotCoordinator, Code::CoordinatorLoadInProgress]);
    let topics = subsequence(TOPICS.to_vec(), 1..=2);
    let member = || 0..MEMBERS;
    prop_oneof![
        4 => (member(), topics).prop_map(|(member, topics)| Step::Join(member, topics)),
        1 => member().prop_map(Step::Leave),
        4 => member().prop_map(Step::Release),
        4 => member().prop_map(Step::Send),
        4 => member().prop_map(Step::Receive),
        1 => member().prop_map(Step::Cut),
        1 => member().prop_map(Step::ShowTopics),
        6 => (0..900_u64).prop_map(Step::Talk),
        1 => select(vec![1, 400, 2900, 3100]).prop_map(Step::Wait),
        1 => select(TOPICS.to_vec()).prop_map(Step::Grow),
        1 => (apis, codes).prop_map(|(api, code)| Step::Refuse(api, code)),
    ]
}

/// A machine, and what its events alone say of it.
struct Member {
    machine: Membership,
    wanted: BTreeSet<Topic>,
    held: Partitions,
    revoking: Partitions,
    needs_topics: bool,
}

struct Group {
    network: Network<usize>,
    topics: BTreeMap<Topic, TopicShape>,
    members: Vec<Member>,
}

impl Group {
    fn new(setting: (&str, &str)) -> Self {
        let mut cluster = Cluster::new(ClusterConfig {
            consumer_session_timeout: ms(3000),
            consumer_heartbeat_interval: ms(500),
            ..ClusterConfig::default()
        });
        let topics = TOPICS.map(|name| {
            cluster.create_topic(name, 3).unwrap();
            let id = topic_id(&mut cluster, name);
            (name.into(), TopicShape { id, partitions: 3 })
        });
        let config = config(&[
            setting,
            ("session.timeout.ms", "3000"),
            ("heartbeat.interval.ms", "500"),
            ("max.poll.interval.ms", "5000"),
        ]);
        let members = (0..MEMBERS).map(|seed| Member {
            machine: Membership::new(&config, seed as u64).unwrap(),
            wanted: BTreeSet::new(),
            held: Partitions::new(),
            revoking: Partitions::new(),
            needs_topics: false,
        });
        Self {
            network: Network::new(cluster),
            topics: topics.into(),
            members: members.collect(),
        }
    }

    fn take(&mut self, step: Step) {
        let now = self.network.now();
        match step {
            Step::Join(index, topics) => {
                let topics: BTreeSet<_> = topics.into_iter().map(Topic::from).collect();
                let (member, pattern) = (&mut self.members[index], None);
                member.wanted = topics.clone();
                member.machine.join(now, Wanted { topics, pattern });
            }
            Step::Leave(index) => {
                self.members[index].wanted.clear();
                self.members[index].machine.leave(now, Departure::Permanent);
            }
            Step::Release(index) => {
                let member = &mut self.members[index];
                member.held = &member.held - &std::mem::take(&mut member.revoking);
                member.machine.released(now);
            }
            Step::Send(index) => _ = self.send(index),
            Step::Receive(index) => _ = self.receive(index),
            Step::Cut(index) => _ = self.deliver(index, Network::cut),
            Step::ShowTopics(index) => self.show_topics(index),
            Step::Talk(millis) => self.talk(now + ms(millis), false),
            Step::Wait(millis) => {
                while self.network.now() < now + ms(millis) {
                    self.advance_towards(now + ms(millis));
                }
            }
            Step::Grow(topic) => {
                let shape = self.topics.get_mut(topic).unwrap();
                shape.partitions += 1;
                (self.network.cluster.grow_topic(topic, shape.partitions)).unwrap();
            }
            Step::Refuse(api, code) => {
                (self.network.cluster).inject(Injection::new(api, Fault::Error(code.code())));
            }
        }
        self.check();
    }

    /// Wakes each machine only when it asks to be, so a missing deadline leaves the group stuck.
    fn talk(&mut self, until: Time, releases: bool) {
        let mut rounds_at_one_instant = 0;
        loop {
            let mut was_busy = false;
            for index in 0..MEMBERS {
                if releases && !self.members[index].revoking.is_empty() {
                    self.take(Step::Release(index));
                }
                if std::mem::take(&mut self.members[index].needs_topics) {
                    self.take(Step::ShowTopics(index));
                }
                was_busy |= self.send(index) | self.receive(index);
            }
            if was_busy {
                rounds_at_one_instant += 1;
                assert!(rounds_at_one_instant < 100, "requests go round in a loop");
            } else if self.network.now() < until {
                rounds_at_one_instant = 0;
                self.advance_towards(until);
            } else {
                return;
            }
        }
    }

    fn advance_towards(&mut self, limit: Time) {
        let now = self.network.now();
        let machines = self.members.iter().map(|member| &member.machine);
        let deadlines = machines.filter_map(|machine| machine.next_deadline(now));
        self.network
            .advance_towards(deadlines.fold(limit, Time::min));
        for member in &mut self.members {
            member.machine.handle_timeout(self.network.now());
        }
        self.check();
    }

    fn show_topics(&mut self, index: usize) {
        (self.members[index].machine).handle_topics(self.network.now(), &self.topics);
    }

    fn send(&mut self, index: usize) -> bool {
        let member = &mut self.members[index];
        let Some(request) = member.machine.poll_request(self.network.now(), &versions()) else {
            return false;
        };
        if let Some(claimed) = claims(&request, &self.topics) {
            assert_eq!(claimed, member.held, "{request:?} misstates what is held");
        }
        self.network.send(index, 1, request);
        true
    }

    fn receive(&mut self, index: usize) -> bool {
        self.deliver(index, Network::receive)
    }

    fn deliver(
        &mut self,
        index: usize,
        get: fn(&mut Network<usize>, usize) -> Option<Reply>,
    ) -> bool {
        let Some(reply) = get(&mut self.network, index) else {
            return false;
        };
        (self.members[index].machine).handle_reply(self.network.now(), reply);
        self.check();
        true
    }

    fn check(&mut self) {
        for (index, member) in self.members.iter_mut().enumerate() {
            while let Some(event) = member.machine.poll_event() {
                if event == GroupEvent::HangUp && self.network.cut(index).is_some() {
                    member.machine.handle_reply(self.network.now(), Reply::Lost);
                }
                member.hear(event);
            }
            assert_eq!(member.machine.owned(), &member.held);
            let is_revoking = member.machine.state() == MemberState::Revoking;
            assert_eq!(is_revoking, !member.revoking.is_empty());
        }

        // One that the coordinator has expelled may not know yet, and its commits are refused.
        let group = self.network.cluster.group("g");
        let known: Vec<_> = group.iter().flat_map(|group| &group.members).collect();
        let mut owned = Partitions::new();
        for member in self.members.iter().filter(|member| !member.held.is_empty()) {
            let id = member.machine.identity().unwrap().member_id;
            if known.iter().any(|known| known.member_id == id) {
                assert!(
                    owned.is_disjoint(&member.held),
                    "a partition has two owners"
                );
                owned.extend(member.held.iter().cloned());
            }
        }
    }

    fn assert_settles(mut self) {
        self.network.cluster.clear_injections();
        for _ in 0..2 {
            (0..MEMBERS).for_each(|index| self.take(Step::ShowTopics(index)));
            self.talk(self.network.now() + ms(7000), true);
        }

        let mut unowned = Partitions::from_iter(self.network.cluster.partitions());
        unowned.retain(|at| self.members.iter().any(|it| it.wanted.contains(&at.topic)));
        let mut present = 0;
        for member in &self.members {
            assert!(
                member
                    .held
                    .iter()
                    .all(|at| member.wanted.contains(&at.topic))
            );
            assert!(member.held.iter().all(|at| unowned.remove(at)));
            present += usize::from(!member.wanted.is_empty());
            let state = match member.wanted.is_empty() {
                true => MemberState::Outside,
                false => MemberState::Stable,
            };
            assert_eq!(member.machine.state(), state);
        }
        assert_eq!(unowned, Partitions::new());
        let group = self.network.cluster.group("g");
        assert_eq!(group.map_or(0, |group| group.members.len()), present);
    }
}

impl Member {
    fn hear(&mut self, event: GroupEvent) {
        match event {
            GroupEvent::Assigned(added) => {
                assert!(added.is_disjoint(&self.held), "assigned twice");
                self.held.extend(added);
            }
            GroupEvent::Revoke(taken) => {
                assert!(taken.is_subset(&self.held) && taken.is_disjoint(&self.revoking));
                self.revoking.extend(taken);
            }
            GroupEvent::Lost(lost) => {
                assert_eq!(lost, std::mem::take(&mut self.held));
                self.revoking.clear();
            }
            GroupEvent::NeedTopics => self.needs_topics = true,
            GroupEvent::CoordinatorMoved | GroupEvent::HangUp => {}
            GroupEvent::Error(error) => panic!("{error}"),
            other => panic!("unexpected {other:?}"),
        }
    }
}

/// What a request tells the coordinator that the member holds, if it speaks of that.
fn claims(request: &Request, topics: &BTreeMap<Topic, TopicShape>) -> Option<Partitions> {
    match request.api {
        Api::LeaveGroup => Some(Partitions::new()),
        Api::JoinGroup => {
            let metadata = decode::<JoinGroupRequest>(request)
                .protocols
                .remove(0)
                .metadata;
            Some(Subscription::decode(metadata).unwrap().owned)
        }
        Api::ConsumerGroupHeartbeat => {
            let heartbeat: ConsumerGroupHeartbeatRequest = decode(request);
            if heartbeat.member_epoch <= 0 {
                return Some(Partitions::new());
            }
            let held = heartbeat.topic_partitions?.into_iter().flat_map(|held| {
                let id = klamm_core::TopicId::new(held.topic_id.into_bytes());
                let (name, _) = topics.iter().find(|(_, shape)| shape.id == id).unwrap();
                (held.partitions.into_iter()).map(move |index| TopicPartition::new(name, index))
            });
            Some(held.collect())
        }
        _ => None,
    }
}

fn play(setting: (&str, &str), steps: Vec<Step>) {
    let mut group = Group::new(setting);
    steps.into_iter().for_each(|step| group.take(step));
    group.assert_settles();
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn an_eager_group_hands_over_only_what_is_released_and_settles(steps in vec(step(), 0..60)) {
        play(("partition.assignment.strategy", "range"), steps);
    }

    #[test]
    fn a_cooperative_group_hands_over_only_what_is_released_and_settles(
        steps in vec(step(), 0..60),
    ) {
        play(("partition.assignment.strategy", "cooperative-sticky"), steps);
    }

    #[test]
    fn a_consumer_protocol_group_hands_over_only_what_is_released_and_settles(
        steps in vec(step(), 0..60),
    ) {
        play(("group.protocol", "consumer"), steps);
    }
}
