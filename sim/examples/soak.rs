//! Runs many seeds on one core, and reports how many a second.
//!
//! ```text
//! cargo run --release -p klamm-sim --example soak -- FIRST COUNT
//! ```
//!
//! It stops after five failures. With a count of 1 it prints the whole timeline.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use klamm_sim::Scenario;

const MAX_FAILURES: u32 = 5;

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|arg| arg.parse()).collect();
    match numbers.as_deref() {
        Ok(&[seed, 1]) => show(seed),
        Ok(&[first, count]) => soak(first, count),
        _ => {
            eprintln!("usage: soak FIRST_SEED COUNT");
            ExitCode::from(2)
        }
    }
}

fn show(seed: u64) -> ExitCode {
    let Err(failure) = Scenario::run_seed(seed) else {
        println!("{}", Scenario::from_seed(seed).timeline().join("\n"));
        return ExitCode::SUCCESS;
    };
    println!(
        "{}\n\n{:?}",
        failure.timeline().join("\n"),
        failure.scenario()
    );
    ExitCode::FAILURE
}

fn soak(first: u64, count: u64) -> ExitCode {
    let started = Instant::now();
    let (mut simulated, mut deliveries, mut commits) = (Duration::ZERO, 0, 0);
    let (mut receipts, mut failed_sends, mut failures) = (0, 0, 0);
    for seed in first..first.saturating_add(count) {
        match Scenario::run_seed(seed) {
            Ok(report) => {
                simulated += report.duration;
                deliveries += report.deliveries;
                commits += report.commits;
                receipts += report.receipts;
                failed_sends += report.failed_sends;
            }
            Err(failure) => {
                println!("{failure}\n");
                failures += 1;
            }
        }
        if failures == MAX_FAILURES {
            break;
        }
    }
    if failures > 0 {
        return ExitCode::FAILURE;
    }
    let rate = count as f64 / started.elapsed().as_secs_f64();
    println!(
        "{count} seeds passed at {rate:.0} a second: {} simulated seconds, {deliveries} records \
         delivered, {commits} offsets committed, {receipts} sends acknowledged, \
         {failed_sends} failed",
        simulated.as_secs(),
    );
    ExitCode::SUCCESS
}
