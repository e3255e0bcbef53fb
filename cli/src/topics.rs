//! `klamm topics`.

use anyhow::{Context, Result};
use clap::error::ErrorKind;
use clap::{Args, ValueEnum};
use klamm_std::{
    Admin, AdminConfig, BrokerId, Error, NewTopic, Pending, Results, Topic, TopicDescription, Wait,
};
use serde::Serialize;

use crate::connection::Connection;
use crate::report::{Report, Row, or_dash};

#[derive(Args)]
pub(crate) struct Topics {
    #[command(flatten)]
    connection: Connection,
    action: Action,
    /// The topics to act on
    #[arg(value_name = "TOPIC", required_if_eq_any = NEED_TOPICS)]
    topics: Vec<String>,
    /// For create and grow: how many partitions each topic has in all
    #[arg(long, value_name = "COUNT", required_if_eq("action", "grow"), value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// For create: how many brokers hold each partition
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// For create: a topic setting, such as cleanup.policy=compact (repeatable)
    #[arg(long = "with", value_name = "KEY=VALUE")]
    topic_settings: Vec<String>,
    #[command(flatten)]
    report: Report,
}

const NEED_TOPICS: [(&str, &str); 4] = [
    ("action", "describe"),
    ("action", "create"),
    ("action", "grow"),
    ("action", "delete"),
];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Action {
    /// One line for each topic, or for those that are named
    List,
    /// One line for each partition
    Describe,
    /// Create topics, and wait until they can be used
    Create,
    /// Add partitions
    Grow,
    /// Delete topics, with all their records
    Delete,
}

impl Topics {
    pub(crate) fn run(self) -> Result<()> {
        self.check_flags().unwrap_or_else(|error| error.exit());
        let config = self.connection.config(AdminConfig::builder())?;
        let admin = Admin::new(config.build()?)?;
        let topics = self.topics.iter();
        let done = |result| move |topic: Topic, ()| [Outcome::new(&topic, result)];
        match self.action {
            Action::List if self.topics.is_empty() => self.show(admin.list_topics(), summary),
            Action::List => self.show(admin.describe_topics(topics), summary),
            Action::Describe => self.show(admin.describe_topics(topics), partitions),
            Action::Create => {
                let new: Vec<_> = topics.map(|it| self.new_topic(it)).collect::<Result<_>>()?;
                self.show(admin.create_topics(new), done("created"))
            }
            Action::Grow => {
                let totals = topics.filter_map(|topic| Some((topic, self.partitions?)));
                self.show(admin.grow_topics(totals), done("grown"))
            }
            Action::Delete => self.show(admin.delete_topics(topics), done("deleted")),
        }
    }

    /// `delete --partitions 1` must not pass for deleting less than the topic.
    fn check_flags(&self) -> Result<(), clap::Error> {
        let shapes = self.replication_factor.is_some() || !self.topic_settings.is_empty();
        let problem = match self.action {
            Action::Create => return Ok(()),
            _ if shapes => "--replication-factor and --with are only for create\n",
            Action::Grow => return Ok(()),
            _ if self.partitions.is_some() => "--partitions is only for create and grow\n",
            _ => return Ok(()),
        };
        Err(clap::Error::raw(ErrorKind::ArgumentConflict, problem))
    }

    fn new_topic(&self, name: &str) -> Result<NewTopic> {
        let mut topic = NewTopic::new(name);
        if let Some(count) = self.partitions {
            topic = topic.partitions(count);
        }
        if let Some(count) = self.replication_factor {
            topic = topic.replication_factor(count);
        }
        self.topic_settings.iter().try_fold(topic, |topic, it| {
            let (key, value) = it.split_once('=').context("--with takes KEY=VALUE")?;
            Ok(topic.set(key, value))
        })
    }

    fn show<V: 'static, const N: usize, I: IntoIterator<Item: Row<N>>>(
        &self,
        call: Pending<Results<Topic, V>>,
        rows_of: impl Fn(Topic, V) -> I,
    ) -> Result<()> {
        let (mut rows, mut failures) = (Vec::new(), Vec::<Error>::new());
        for (topic, result) in call.wait()? {
            match result {
                Ok(value) => rows.extend(rows_of(topic, value)),
                Err(error) => failures.push(error),
            }
        }
        self.report.print(&rows, &failures)
    }
}

#[derive(Serialize)]
struct Summary {
    topic: String,
    partitions: usize,
    replication_factor: usize,
    internal: bool,
    id: Option<String>,
}

fn summary(topic: Topic, found: TopicDescription) -> [Summary; 1] {
    // A partition that is being moved has more replicas for a while.
    let replicas = found.partitions.iter().map(|it| it.replicas.len());
    [Summary {
        topic: topic.to_string(),
        partitions: found.partitions.len(),
        replication_factor: replicas.min().unwrap_or(0),
        internal: found.is_internal,
        id: found.id.map(|id| id.to_string()),
    }]
}

impl Row<3> for Summary {
    const HEADINGS: [&str; 3] = ["TOPIC", "PARTITIONS", "REPLICAS"];

    fn cells(&self) -> [String; 3] {
        let [partitions, replicas] = [self.partitions, self.replication_factor];
        [
            self.topic.clone(),
            partitions.to_string(),
            replicas.to_string(),
        ]
    }
}

#[derive(Serialize)]
struct Partition {
    topic: String,
    partition: i32,
    leader: Option<i32>,
    replicas: Vec<i32>,
    in_sync: Vec<i32>,
}

fn partitions(topic: Topic, found: TopicDescription) -> impl Iterator<Item = Partition> {
    let ids = |brokers: Vec<BrokerId>| brokers.into_iter().map(BrokerId::get).collect();
    found.partitions.into_iter().map(move |it| Partition {
        topic: topic.to_string(),
        partition: it.partition,
        leader: it.leader.map(BrokerId::get),
        replicas: ids(it.replicas),
        in_sync: ids(it.in_sync),
    })
}

impl Row<5> for Partition {
    const HEADINGS: [&str; 5] = ["TOPIC", "PARTITION", "LEADER", "REPLICAS", "IN-SYNC"];

    fn cells(&self) -> [String; 5] {
        let list =
            |ids: &[i32]| or_dash(ids.iter().map(i32::to_string).reduce(|a, b| a + "," + &b));
        [
            self.topic.clone(),
            self.partition.to_string(),
            or_dash(self.leader),
            list(&self.replicas),
            list(&self.in_sync),
        ]
    }
}

#[derive(Serialize)]
struct Outcome {
    topic: String,
    result: &'static str,
}

impl Outcome {
    fn new(topic: &Topic, result: &'static str) -> Self {
        let topic = topic.to_string();
        Self { topic, result }
    }
}

impl Row<2> for Outcome {
    const HEADINGS: [&str; 2] = ["TOPIC", "RESULT"];

    fn cells(&self) -> [String; 2] {
        [self.topic.clone(), self.result.into()]
    }
}
