//! What the examples share: a command line, and a way to stop.

use std::sync::LazyLock;
use std::thread::{self, JoinHandle};
use std::{env, io};

use anyhow::{Context, Result};
use klamm_std::ConsumerConfig;

/// The arguments that `names` asks for, and the `KEY=VALUE` settings after them. The example's
/// `own` settings override those.
pub fn command_line<const N: usize>(
    names: [&str; N],
    own: &[(&str, &str)],
) -> Result<([String; N], ConsumerConfig)> {
    let usage = || format!("expected {} KEY=VALUE...", names.join(" "));
    let words: Vec<String> = env::args().skip(1).collect();
    let (arguments, settings) = words.split_first_chunk().with_context(usage)?;
    let settings = settings.iter().map(|setting| setting.split_once('='));
    let mut pairs: Vec<_> = settings.collect::<Option<_>>().with_context(usage)?;
    pairs.extend(own);
    Ok((arguments.clone(), ConsumerConfig::from_pairs(pairs)?))
}

/// True until standard input closes, as it does on Ctrl-D.
pub fn running() -> bool {
    static INPUT: LazyLock<JoinHandle<io::Result<u64>>> =
        LazyLock::new(|| thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink())));
    !INPUT.is_finished()
}

/// Has the manual's snippets compiled.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/groups.md")]
#[doc = include_str!("../../../docs/offsets.md")]
#[doc = include_str!("../../../docs/producing.md")]
struct Manual;
