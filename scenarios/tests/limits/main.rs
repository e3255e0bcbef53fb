//! What the client may use of memory, threads, sockets and CPU, and how that grows with the job.
//!
//! Whatever is measured runs in a [probe](probe), and every test prints its figures.

mod crowd;
mod leaks;
mod outage;
mod probe;
mod rig;
mod scale;
mod stall;
mod usage;

use std::process::ExitCode;

use klamm_scenarios::{Driver, arguments};
use libtest_mimic::Trial;

/// The published drivers.
fn adapters() -> impl Iterator<Item = Driver> {
    let drivers = Driver::ALL.iter().copied();
    drivers.filter(|driver| ["std", "smol"].contains(&driver.name))
}

fn test(name: String, body: impl FnOnce() + Send + 'static) -> Trial {
    let is_ignored = name.starts_with("full::") || name.contains("::kafka");
    let run = || {
        body();
        Ok(())
    };
    Trial::test(name, run).with_ignored_flag(is_ignored || !cfg!(target_os = "linux"))
}

fn main() -> ExitCode {
    let probes = [
        leaks::PROBE,
        outage::PROBE,
        stall::PROBE,
        scale::PARTITIONS,
        scale::MEMBERS,
        scale::TOPICS,
    ];
    if probe::run_if_child(&probes) {
        return ExitCode::SUCCESS;
    }
    let files = [
        stall::all(),
        leaks::all(),
        outage::all(),
        crowd::all(),
        scale::all(),
    ];
    let trials = files.into_iter().flatten().collect();
    libtest_mimic::run(&arguments(), trials).exit_code()
}
