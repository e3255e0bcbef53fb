//! Klamm's development tasks: `cargo xtask help`.

mod bench;
mod chaos;
mod fuzz;
mod jobs;
mod kafka;
mod lint;
mod prerequisites;
mod shell;
mod test;

use std::process::ExitCode;

use anyhow::{Result, bail};
use lexopt::{Arg, Parser};

const USAGE: &str = "\
cargo xtask test [OPTIONS] [-- CARGO TEST ARGUMENTS]
    Lints, and runs every test, with real Kafka on loopback.
    --kafka VERSION    the Kafka release to test against (4.4.0)
    --full             also the long tests, and the real-Kafka tests on 3.9.2 and 3.3.2
    --no-lint          only the tests

cargo xtask lint
    Only the lints.

cargo xtask kafka [--version VERSION] [--port PORT]
    Runs an empty broker on loopback until Ctrl-C (4.4.0, on port 9092).

cargo xtask chaos [OPTIONS]
    Runs producers and consumers on three real brokers under random faults, then checks the log.
    --minutes N        how long faults go on (1)
    --seed N           chooses the faults (any)
    --protocol NAME    the group protocol: classic, consumer or both (both)
    --withhold         has the consumers skip one record, so that the run must fail

cargo xtask fuzz [TARGET]... [OPTIONS]
    Runs fuzz targets, or all of them, one after another. It needs cargo-fuzz.
    --seconds N        how long each runs (60)
    --sanitizer NAME   address if there is a nightly toolchain, or else none

cargo xtask bench [build | load | run | serve] [OPTIONS] [-- COMMAND]
    Builds the clients, writes the topics that are missing, and measures.
    build              only builds the clients
    load               only writes the topics
    run                measures without building
    serve              runs the broker until Ctrl-C, or for as long as COMMAND runs,
                       which finds its addresses in KLAMM_KAFKA, KLAMM_KAFKA_FAR and
                       KLAMM_KAFKA_TLS, and the certificate in KLAMM_KAFKA_CA
    -w, --workloads    some of those in docs/testing.md, as in tiny,far (all)
    -c, --clients      some of the tables' columns, as in klamm,java (all)
    --passes N         timed passes, of which the median counts (3)
    --port PORT        the broker's port (any that is free)
    -X KEY=VALUE       a setting for Klamm; may be repeated

Downloads and the benchmark's topics are kept in target/kafka, or where KLAMM_CACHE says.";

fn main() -> ExitCode {
    match run(Parser::from_env()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(mut args: Parser) -> Result<()> {
    match args.next()? {
        Some(Arg::Value(task)) if task == "test" => test::run(args),
        Some(Arg::Value(task)) if task == "lint" => lint::run(args),
        Some(Arg::Value(task)) if task == "kafka" => kafka::run(args),
        Some(Arg::Value(task)) if task == "chaos" => chaos::run(args),
        Some(Arg::Value(task)) if task == "fuzz" => fuzz::run(args),
        Some(Arg::Value(task)) if task == "bench" => bench::run(args),
        Some(Arg::Value(task)) if task == "help" => other(Arg::Long("help")),
        Some(arg) => other(arg),
        None => bail!("name a task\n\n{USAGE}"),
    }
}

/// Handles an argument that a task does not know.
fn other(arg: Arg<'_>) -> Result<()> {
    if let Arg::Short('h') | Arg::Long("help") = arg {
        println!("{USAGE}");
        return Ok(());
    }
    bail!("{}\n\n{USAGE}", arg.unexpected())
}
