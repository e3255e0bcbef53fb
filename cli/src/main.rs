//! The `klamm` command: for looking at a cluster, and for trying the library.

mod connection;
mod consume;
mod demo;
mod ending;
mod offsets;
mod produce;
mod report;
mod sim;
mod topics;

use std::io;
use std::process::ExitCode;

use clap::{ArgAction, Parser, Subcommand};
use tracing::Level;

/// A command line for Apache Kafka. Records and tables go to stdout, and everything else to stderr.
#[derive(Parser)]
#[command(name = "klamm", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Log more: -v for rebalances, -vv for connections and retries
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    /// Print the records of topics
    Consume(consume::Consume),
    /// Write each line of stdin as a record
    Produce(produce::Produce),
    /// List, describe, create, grow or delete topics
    Topics(topics::Topics),
    /// Show a group's committed offset, the end and the lag of each partition
    Offsets(offsets::Offsets),
    /// Serve a simulated cluster on loopback
    Sim(sim::Sim),
    /// Kill a consumer and watch another take over, with no broker to install
    Demo,
    #[command(hide = true)]
    DemoWorker(demo::Worker),
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let level = match arguments.verbose {
        0 => Level::WARN,
        1 => Level::INFO,
        _ => Level::DEBUG,
    };
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .with_writer(io::stderr)
        .init();

    let outcome = match arguments.command {
        Command::Consume(consume) => consume.run(),
        Command::Produce(produce) => produce.run(),
        Command::Topics(topics) => topics.run(),
        Command::Offsets(offsets) => offsets.run(),
        Command::Sim(sim) => sim.run(),
        Command::Demo => demo::run(),
        Command::DemoWorker(worker) => worker.run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            report::complain(error);
            ExitCode::FAILURE
        }
    }
}
