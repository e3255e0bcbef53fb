//! What the examples share: a command line, and a way to stop.

use std::sync::LazyLock;
use std::thread::{self, JoinHandle};
use std::{env, io};

use anyhow::{Context, Result};
use klamm_std::ConsumerConfig;

/// The `KEY=VALUE` settings of a command line.
pub type Settings = Vec<(String, String)>;

/// The arguments that `names` asks for, and the settings after them.
pub fn arguments<const N: usize>(names: [&str; N]) -> Result<([String; N], Settings)> {
    let usage = || format!("expected {} KEY=VALUE...", names.join(" "));
    let words: Vec<String> = env::args().skip(1).collect();
    let (arguments, settings) = words.split_first_chunk().with_context(usage)?;
    let settings = settings.iter().map(|setting| {
        let (key, value) = setting.split_once('=').with_context(usage)?;
        Ok((key.to_owned(), value.to_owned()))
    });
    Ok((arguments.clone(), settings.collect::<Result<_>>()?))
}

/// As [`arguments`], for a consumer. The example's `own` settings override the others.
pub fn command_line<const N: usize>(
    names: [&str; N],
    own: &[(&str, &str)],
) -> Result<([String; N], ConsumerConfig)> {
    let (arguments, settings) = arguments(names)?;
    let config = ConsumerConfig::builder().pairs(settings);
    Ok((arguments, config.pairs(own.iter().copied()).build()?))
}

/// True until standard input closes, as it does on Ctrl-D.
pub fn running() -> bool {
    static INPUT: LazyLock<JoinHandle<io::Result<u64>>> =
        LazyLock::new(|| thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink())));
    !INPUT.is_finished()
}

/// Has the manual's snippets compiled. Each page is an item, so that a failure names it.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../README.md")]
    struct Readme;

    #[doc = include_str!("../../../docs/admin.md")]
    struct Admin;

    #[doc = include_str!("../../../docs/configuration.md")]
    struct Configuration;

    #[doc = include_str!("../../../docs/getting-started.md")]
    struct GettingStarted;

    #[doc = include_str!("../../../docs/groups.md")]
    struct Groups;

    #[doc = include_str!("../../../docs/migrating.md")]
    struct Migrating;

    #[doc = include_str!("../../../docs/offsets.md")]
    struct Offsets;

    #[doc = include_str!("../../../docs/producing.md")]
    struct Producing;

    #[doc = include_str!("../../../docs/security.md")]
    struct Security;

    #[doc = include_str!("../../../docs/simulator.md")]
    struct Simulator;

    #[doc = include_str!("../../../docs/typed-records.md")]
    struct TypedRecords;
}
