//! The `klamm` command: for looking at a cluster, and for trying the library.

mod connection;
mod consume;
mod demo;
mod sim;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{ArgAction, Parser, Subcommand};
use tracing::Level;

/// A command line for Apache Kafka. Records go to stdout, and everything else to stderr.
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
        Command::Sim(sim) => sim.run(),
        Command::Demo => demo::run(),
        Command::DemoWorker(worker) => worker.run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // With stderr closed too, the exit code is all that is left.
            _ = writeln!(io::stderr(), "klamm: {error:#}");
            ExitCode::FAILURE
        }
    }
}
