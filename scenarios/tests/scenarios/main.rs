//! Every scenario, in one binary. `klamm_scenarios` says how to write one.

mod admin;
mod batches;
mod cluster;
mod commit;
mod connections;
mod fetch;
mod groups;
mod main_job;
mod metadata;
mod older;
mod position;
mod producer;
mod raw;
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
        batches::all(),
        position::all(),
        reset::all(),
        commit::all(),
        groups::all(),
        fetch::all(),
        refusals::all(),
        admin::all(),
        typed::all(),
        connections::all(),
        metadata::all(),
        older::all(),
        cluster::all(),
        producer::all(),
    ];
    klamm_scenarios::main(files.into_iter().flatten())
}
