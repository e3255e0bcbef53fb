//! `klamm sim`.

use std::num::NonZeroU8;
use std::sync::mpsc;

use anyhow::Result;
use clap::Args;
use klamm_sim::{ClusterConfig, Server};

#[derive(Args)]
pub(crate) struct Sim {
    /// The first broker's port, or 0 for any that is free. Further brokers take the next ones
    #[arg(long, default_value_t = 9092)]
    port: u16,
    /// A topic to create (repeatable). Without a count it has one partition
    #[arg(short, long = "topic", value_name = "NAME:PARTITIONS", value_parser = topic)]
    topics: Vec<(String, i32)>,
    /// How many brokers there are
    #[arg(long, value_name = "COUNT", default_value = "1")]
    brokers: NonZeroU8,
}

impl Sim {
    pub(crate) fn run(self) -> Result<()> {
        let (signalled, signals) = mpsc::channel();
        ctrlc::set_handler(move || _ = signalled.send(()))?;

        let config = ClusterConfig {
            brokers: self.brokers,
            ..ClusterConfig::default()
        };
        let server = Server::start_on(self.port, config)?;
        for (name, partitions) in &self.topics {
            server.cluster().create_topic(name, *partitions)?;
        }
        eprintln!(
            "Simulating Kafka until Ctrl-C, at {}",
            server.bootstrap_servers()
        );
        Ok(signals.recv()?)
    }
}

fn topic(text: &str) -> Result<(String, i32), &'static str> {
    let (name, count) = text.split_once(':').unwrap_or((text, "1"));
    match count.parse() {
        Ok(count @ 1..) => Ok((name.to_owned(), count)),
        _ => Err("use NAME:PARTITIONS, with at least one partition"),
    }
}
