//! The `klamm` program, run as a user runs it.

mod consume;
mod ending;
mod produce;
mod refusals;
mod reports;
mod simulator;
mod support;

fn main() -> std::process::ExitCode {
    let files = [
        consume::all(),
        ending::all(),
        produce::all(),
        refusals::all(),
        reports::all(),
        simulator::all(),
    ];
    let scenarios = files.into_iter().flatten();
    klamm_scenarios::main(scenarios.map(klamm_scenarios::Scenario::one_driver))
}
