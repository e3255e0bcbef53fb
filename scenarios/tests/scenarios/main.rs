//! Every scenario, in one binary. `klamm_scenarios` says how to write one.

mod main_job;

fn main() -> std::process::ExitCode {
    let files = [main_job::all()];
    klamm_scenarios::main(files.into_iter().flatten())
}
