//! `klamm offsets`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use klamm_std::{Admin, AdminConfig, Consumer, ConsumerConfig, TopicPartition, Wait};
use serde::Serialize;

use crate::connection::Connection;
use crate::report::{Report, Row, or_dash};

#[derive(Args)]
pub(crate) struct Offsets {
    #[command(flatten)]
    connection: Connection,
    /// The group, which is neither joined nor changed
    #[arg(short = 'G', long, value_parser = NonEmptyStringValueParser::new())]
    group: String,
    #[command(flatten)]
    report: Report,
}

#[derive(Serialize)]
struct Progress<'a> {
    topic: String,
    partition: i32,
    committed: Option<i64>,
    end: Option<i64>,
    lag: Option<i64>,
    client_id: Option<&'a str>,
    metadata: Option<&'a str>,
}

impl Offsets {
    pub(crate) fn run(self) -> Result<()> {
        let admin = Admin::new(self.connection.config(AdminConfig::builder())?.build()?)?;
        let commits = admin.group_offsets(&self.group);
        let groups = admin.describe_groups([&self.group]);
        let commits = commits.wait()?.all()?;
        let mut failures = Vec::new();
        let groups = groups.wait().and_then(|groups| groups.all());
        let groups = groups
            .map_err(|error| failures.push(error))
            .unwrap_or_default();
        let members = groups.values().flat_map(|group| group.members.values());
        let owners: BTreeMap<_, _> = members
            .flat_map(|member| member.partitions.iter().map(|at| (at, &*member.client_id)))
            .collect();

        // Every partition of the group's topics, since one without a commit may be the problem.
        let mut partitions: BTreeSet<_> = commits
            .keys()
            .chain(owners.keys().copied())
            .cloned()
            .collect();
        let topics = admin.describe_topics(partitions.iter().map(|at| &at.topic));
        let (consumer, mut lookups) = (self.reader()?, Vec::new());
        for (topic, found) in topics.wait()? {
            let Ok(found) = found.map_err(|error| failures.push(error)) else {
                continue;
            };
            let at = |index| TopicPartition::new(&topic, index);
            partitions.extend(found.partitions.iter().map(|it| at(it.partition)));
            // Asking about a partition that has no leader would only wait for one.
            let led = found.partitions.iter().filter(|it| it.leader.is_some());
            lookups.push(consumer.watermarks(led.map(|it| at(it.partition))));
        }
        // The ends are read after the commits, so that they are not behind them.
        let mut logs = BTreeMap::new();
        for lookup in lookups {
            logs.extend(
                lookup
                    .wait()
                    .map_err(|error| failures.push(error))
                    .unwrap_or_default(),
            );
        }

        let rows = partitions.iter().map(|at| {
            let commit = commits.get(at);
            let committed = commit.map(|it| it.position.offset().get());
            let end = logs.get(at).map(|log| log.end.offset().get());
            Progress {
                topic: at.topic.to_string(),
                partition: at.partition,
                committed,
                end,
                lag: end.zip(committed).map(|(end, committed)| end - committed),
                client_id: owners.get(at).copied(),
                metadata: commit.map(|it| &*it.metadata),
            }
        });
        self.report.print(&rows.collect::<Vec<_>>(), &failures)
    }

    fn reader(&self) -> Result<Consumer> {
        // The group may read, and commit, past an open transaction.
        let defaults = ConsumerConfig::builder().set("isolation.level", "read_uncommitted");
        let config = self.connection.config(defaults)?;
        let outside = config.group_id("").group_instance_id("");
        Ok(Consumer::new(
            outside.allow_auto_create_topics(false).build()?,
        )?)
    }
}

impl Row<6> for Progress<'_> {
    const HEADINGS: [&'static str; 6] = ["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "CLIENT"];

    fn cells(&self) -> [String; 6] {
        [
            self.topic.clone(),
            self.partition.to_string(),
            or_dash(self.committed),
            or_dash(self.end),
            or_dash(self.lag),
            or_dash(self.client_id),
        ]
    }
}
