//! `cargo xtask fuzz`

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use klamm_testkit::tools;
use lexopt::{Arg, Parser, ValueExt};

use crate::prerequisites::{self, C_TOOLCHAIN, CARGO_FUZZ};
use crate::shell::{cargo, read, step};

/// One input may take this long and this much before it counts as a finding.
const CAPS: [&str; 3] = ["-timeout=30", "-rss_limit_mb=2048", "-malloc_limit_mb=512"];

pub(crate) fn run(mut args: Parser) -> Result<()> {
    let mut chosen = Vec::new();
    let mut seconds = 60_u32;
    let mut sanitizer = None;
    while let Some(arg) = args.next()? {
        match arg {
            Arg::Long("seconds") => seconds = args.value()?.parse()?,
            Arg::Long("sanitizer") => sanitizer = Some(args.value()?.string()?),
            Arg::Value(target) => chosen.push(target.string()?),
            _ => return crate::other(arg),
        }
    }
    // To libFuzzer, zero means for ever.
    ensure!(seconds > 0, "--seconds must be at least 1");
    prerequisites::require(&[CARGO_FUZZ, C_TOOLCHAIN])?;
    share_lock_file()?;

    let listed = read(&mut cargo(&["fuzz", "list"]))?;
    let targets: Vec<_> = listed.lines().map(str::to_owned).collect();
    for target in &chosen {
        let known = targets.join(", ");
        ensure!(targets.contains(target), "{target:?} is not one of {known}");
    }
    let sanitizer = sanitizer.unwrap_or_else(|| {
        let has_nightly = nightly().arg("--version").output();
        let has_nightly = has_nightly.is_ok_and(|output| output.status.success());
        if has_nightly { "address" } else { "none" }.to_owned()
    });
    for target in if chosen.is_empty() { targets } else { chosen } {
        let title = format!("Fuzz {target} for {seconds} s, with sanitizer {sanitizer}");
        step(&title, &mut fuzz(&target, seconds, &sanitizer)?)?;
    }
    Ok(())
}

/// The workspace's lints cover `fuzz/checks`. This covers the entry points, without libFuzzer.
pub(crate) fn lint() -> Result<()> {
    share_lock_file()?;
    let mut format = cargo(&["fmt", "--check"]);
    step("rustfmt in fuzz/", format.current_dir(directory()))?;
    let mut clippy = cargo(&["clippy", "--no-default-features", "--target-dir=../target"]);
    clippy.args(["--", "-D", "warnings"]);
    step("clippy in fuzz/", clippy.current_dir(directory()))
}

fn fuzz(target: &str, seconds: u32, sanitizer: &str) -> Result<Command> {
    let work = tools::repository().join("target/fuzz");
    // libFuzzer adds to the first corpus that it is given, and only reads the one that we keep.
    let grown = work.join("corpus").join(target);
    fs::create_dir_all(&grown)?;

    let mut command = match sanitizer {
        "none" => cargo(&[]),
        _ => nightly(),
    };
    command
        .args(["fuzz", "run", target, "--sanitizer", sanitizer])
        .args(["--codegen-units", "16", "--target-dir"])
        .arg(work.join(sanitizer))
        .args([grown, directory().join("corpus").join(target)])
        .args(["--", "-print_final_stats=1"])
        .arg(format!("-max_total_time={seconds}"))
        .args(CAPS);
    Ok(command)
}

fn nightly() -> Command {
    let mut command = Command::new("rustup");
    command.args(["run", "nightly", "cargo"]);
    command.current_dir(tools::repository());
    command
}

/// The fuzzers then build the same versions of our dependencies as the tests.
fn share_lock_file() -> Result<()> {
    let lock = tools::repository().join("Cargo.lock");
    fs::copy(lock, directory().join("Cargo.lock"))?;
    Ok(())
}

fn directory() -> PathBuf {
    tools::repository().join("fuzz")
}
