//! Klamm's development tasks: `cargo xtask help`.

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
    Lints, then runs every test, with real Kafka on loopback.
    --kafka VERSION    the Kafka release to test against (4.4.0)
    --full             also the long tests, and the real-Kafka tests on 3.9.2 and 3.3.2
    --no-lint          only the tests

cargo xtask kafka [--version VERSION] [--port PORT]
    Runs an empty broker on loopback until Ctrl-C (4.4.0, on port 9092).

Downloads are kept in target/kafka, or in the directory that KLAMM_CACHE names.";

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
        Some(Arg::Value(task)) if task == "kafka" => kafka::run(args),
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
