//! What a scenario is given.

use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use klamm_core::{AdminConfig, ConsumerConfig, Topic, TopicPartition};
use klamm_sim::Server;
use klamm_testkit::{GroupProtocol, Kafka, eventually, unique};

use crate::{
    Administering, Backend, Consumer, Driver, GroupView, Kind, Member, Process, Relay, TopicSpec,
};

/// A [`Backend`], to which it derefs, with a group of its own and a driver for its consumers.
pub struct World {
    backend: Box<dyn Backend>,
    protocol: GroupProtocol,
    driver: Driver,
    session: Duration,
    group: String,
}

impl World {
    pub(crate) fn new(
        backend: Box<dyn Backend>,
        protocol: Option<GroupProtocol>,
        driver: Driver,
        session: Duration,
    ) -> Self {
        let mut world = Self {
            backend,
            protocol: protocol.unwrap_or(GroupProtocol::Classic),
            driver,
            session,
            group: String::new(),
        };
        world.group = world.new_group();
        world
    }

    /// The `group.id` of its consumers.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// A further group, with the scenario's session timeout.
    pub fn new_group(&self) -> String {
        let group = unique("group");
        if self.protocol == GroupProtocol::Consumer {
            self.set_consumer_session(&group, self.session);
        }
        group
    }

    /// The `group.protocol` of its consumers.
    pub fn protocol(&self) -> GroupProtocol {
        self.protocol
    }

    /// Real Kafka, in a scenario that is [`kafka_only`](crate::Scenario::kafka_only).
    #[track_caller]
    pub fn kafka(&self) -> &Kafka {
        match self.kind() {
            Kind::Kafka(kafka) => kafka,
            Kind::Sim(_) => panic!("the scenario must be kafka_only"),
        }
    }

    /// The simulator, in a scenario that is [`sim_only`](crate::Scenario::sim_only).
    #[track_caller]
    pub fn sim(&self) -> &Server {
        match self.kind() {
            Kind::Sim(server) => server,
            Kind::Kafka(_) => panic!("the scenario must be sim_only"),
        }
    }

    /// Creates an empty topic, and gives its name.
    pub fn topic(&self, partitions: i32) -> String {
        self.topic_set(partitions, &[])
    }

    /// Creates an empty topic with [properties](TopicSpec::settings).
    pub fn topic_set(&self, partitions: i32, settings: &'static [(&str, &str)]) -> String {
        let name = unique("topic");
        let spec = TopicSpec {
            partitions,
            settings,
        };
        self.create_topic(&name, &spec);
        name
    }

    /// Creates an empty topic with exactly this name.
    pub fn topic_named(&self, name: &str, partitions: i32) {
        let spec = TopicSpec {
            partitions,
            settings: &[],
        };
        self.create_topic(name, &spec);
    }

    /// Creates a topic with `each` [numbered](crate::numbered) records in every partition.
    pub fn topic_with(&self, partitions: i32, each: u64) -> String {
        let topic = self.topic(partitions);
        self.produce_numbered(&topic, 0..partitions, 0..each);
        topic
    }

    /// The group's committed offset for each partition of a topic.
    pub fn committed(&self, topic: &str) -> Vec<Option<i64>> {
        let commits = self.commits(&self.group, topic);
        let partitions = 0..self.end_offsets(topic).len() as i32;
        (partitions.map(|index| Some(commits.get(&index)?.offset))).collect()
    }

    /// Waits until the group has settled with this many members.
    #[track_caller]
    pub fn await_stable(&self, members: usize) -> GroupView {
        eventually(&format!("the group is stable with {members}"), || {
            let group = self.describe_group(&self.group);
            (group.is_stable && group.members.len() == members).then_some(group)
        })
    }

    /// Proxies for the consumers that are set up [`via`](Setup::via) them.
    pub fn relay(&self) -> Relay {
        Relay::start(&self.addresses())
    }

    /// A consumer with no `group.id`.
    pub fn reader(&self) -> Setup {
        let setup = Setup {
            driver: self.driver,
            pairs: Vec::new(),
            pace: Duration::ZERO,
        };
        setup.set("bootstrap.servers", self.bootstrap())
    }

    /// A consumer in the world's group. It has Klamm's defaults, but hears of a rebalance sooner.
    pub fn consumer(&self) -> Setup {
        (self.reader().set("group.id", &self.group))
            .set("group.protocol", protocol_name(self.protocol))
            .set("session.timeout.ms", self.session.as_millis())
            .set("heartbeat.interval.ms", 100)
    }
}

impl Deref for World {
    type Target = dyn Backend;

    fn deref(&self) -> &Self::Target {
        &*self.backend
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("World").field(&self.group).finish()
    }
}

pub(crate) fn protocol_name(protocol: GroupProtocol) -> &'static str {
    match protocol {
        GroupProtocol::Classic => "classic",
        GroupProtocol::Consumer => "consumer",
    }
}

/// A consumer's settings. One of them can start any number of consumers.
#[derive(Clone, Debug)]
#[must_use]
pub struct Setup {
    pub(crate) driver: Driver,
    pub(crate) pairs: Vec<(String, String)>,
    pub(crate) pace: Duration,
}

impl Setup {
    /// Sets a key of [`ConsumerConfig`].
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.pairs.push((key.to_owned(), value.to_string()));
        self
    }

    /// Turns auto commit off.
    pub fn manual_commit(self) -> Self {
        self.set("enable.auto.commit", false)
    }

    /// Reaches the brokers only through `relay`.
    pub fn via(self, relay: &Relay) -> Self {
        self.set("bootstrap.servers", relay.bootstrap())
    }

    /// Makes a spawned member's handler take this long for each record.
    pub fn pace(mut self, each: Duration) -> Self {
        self.pace = each;
        self
    }

    /// The checked settings.
    #[track_caller]
    pub fn config(&self) -> ConsumerConfig {
        ConsumerConfig::from_pairs(self.pairs.iter().cloned()).unwrap()
    }

    /// An admin client with these settings.
    #[track_caller]
    pub fn admin(&self) -> Box<dyn Administering> {
        let config = AdminConfig::from_pairs(self.pairs.iter().cloned()).unwrap();
        (self.driver.open_admin)(config).unwrap()
    }

    /// A consumer that reads nothing yet.
    #[track_caller]
    pub fn open(&self) -> Consumer {
        self.open_with(|config| config)
    }

    /// As [`Self::open`], with settings that have no key.
    #[track_caller]
    pub fn open_with(&self, change: impl FnOnce(ConsumerConfig) -> ConsumerConfig) -> Consumer {
        Consumer::new((self.driver.open)(change(self.config())).unwrap())
    }

    /// A consumer that is subscribed to `topics`.
    #[track_caller]
    pub fn subscribe(&self, topics: impl IntoIterator<Item = impl Into<Topic>>) -> Consumer {
        let consumer = self.open();
        consumer.subscribe(topics).unwrap();
        consumer
    }

    /// A consumer that is assigned these partitions of `topic`.
    #[track_caller]
    pub fn assign(&self, topic: &str, partitions: impl IntoIterator<Item = i32>) -> Consumer {
        let consumer = self.open();
        let partitions = partitions.into_iter();
        (consumer.assign(partitions.map(|index| TopicPartition::new(topic, index)))).unwrap();
        consumer
    }

    /// A member on a thread of its own that is subscribed to `topics`.
    #[track_caller]
    pub fn spawn(&self, topics: impl IntoIterator<Item = impl Into<Topic>>) -> Member {
        Member::start(self.subscribe(topics), self.pace)
    }

    /// A member in a process of its own that is subscribed to `topics`.
    pub fn spawn_process(&self, topics: &[&str]) -> Process {
        Process::start(self, topics)
    }
}
