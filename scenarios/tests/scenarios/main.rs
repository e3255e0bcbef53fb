//! Every scenario, in one binary. `klamm_scenarios` says how to write one.

mod admin;
mod cluster;
mod commit;
mod fetch;
mod groups;
mod main_job;
mod position;
mod producer;
mod records;
mod refusals;
mod reset;
mod support;
mod trouble;
mod typed;
mod unfinished;

fn main() -> std::process::ExitCode {
    let files = [
        main_job::all(),
        trouble::all(),
        unfinished::all(),
        records::all(),
        position::all(),
        reset::all(),
        commit::all(),
        groups::all(),
        fetch::all(),
        refusals::all(),
        admin::all(),
        typed::all(),
        cluster::all(),
        producer::all(),
    ];
    klamm_scenarios::main(files.into_iter().flatten())
}
