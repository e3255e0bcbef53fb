//! Seven short lessons, from creating a topic to each way of committing. Each is one file.

mod auto_commit;
mod avro;
mod backlog;
mod commit;
mod commit_styles;
mod hooks;
mod produce;
mod seek;

use anyhow::{Result, bail};
use klamm_examples::arguments;

fn main() -> Result<()> {
    let ([lesson, topic], settings) = arguments(["LESSON", "TOPIC"])?;
    match lesson.as_str() {
        "produce" => produce::run(&topic, settings),
        "commit-nothing" => commit::run(&topic, settings, commit::Which::Nothing),
        "commit-all" => commit::run(&topic, settings, commit::Which::All),
        "commit-ones" => commit::run(&topic, settings, commit::Which::Ones),
        "auto-commit" => auto_commit::run(&topic, settings),
        "background-commit" => commit_styles::run(&topic, settings, commit_styles::in_background),
        "timed-commit" => commit_styles::run(&topic, settings, commit_styles::with_timeout),
        "avro-send" => avro::send(&topic, settings),
        "avro-read" => avro::read(&topic, settings),
        "seek" => seek::run(&topic, settings),
        "hooks" => hooks::run(&topic, settings),
        _ => bail!("{lesson:?} is not a lesson; the examples' README lists them"),
    }
}
