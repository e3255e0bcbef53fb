//! `cargo xtask test`

use std::path::PathBuf;
use std::process::Command;
use std::{env, thread};

use anyhow::{Result, ensure};
use klamm_testkit::{BOOTSTRAP_VAR, Broker, DEFAULT_VERSION, VERSION_VAR, tools};
use lexopt::{Arg, Parser, ValueExt};
use serde::Deserialize;

use crate::jobs::{self, Job};
use crate::prerequisites::{self, C_TOOLCHAIN, JAVA, MAVEN, OPENSSL, PYTHON};
use crate::shell::{Interrupt, WITH_SQLITE, cargo, read, step};

const OLDER_VERSIONS: [&str; 2] = ["3.9.2", "3.3.2"];

/// More than a small machine has cores, since these tests mostly wait.
const TEST_THREADS: &str = "8";

/// The test binary that takes longer than all the others together.
const LONGEST: &str = "scenarios";

pub(crate) fn run(mut args: Parser) -> Result<()> {
    let mut version = DEFAULT_VERSION.to_owned();
    let mut full = false;
    let mut lint = true;
    let mut rest = Vec::new();
    while let Some(arg) = args.next()? {
        match arg {
            Arg::Long("kafka") => version = args.value()?.string()?,
            Arg::Long("full") => full = true,
            Arg::Long("no-lint") => lint = false,
            Arg::Value(value) => rest.push(value.string()?),
            _ => return crate::other(arg),
        }
    }
    prerequisites::require(&[JAVA, MAVEN, OPENSSL, PYTHON, C_TOOLCHAIN])?;
    let lints = lint.then(lints).transpose()?;
    let mut selection = Selection::new(rest);
    thread::scope(|scope| {
        let downloads = scope.spawn(|| download(&version));
        selection.build()?;
        downloads.join().expect("no panic")
    })?;

    let interrupt = Interrupt::catch()?;
    let long: &[&str] = if full { &[] } else { &["--skip", "full::"] };
    let all = [&["--include-ignored"], long].concat();
    selection.run_on(&version, &all, lints, &interrupt)?;
    if full {
        for older in OLDER_VERSIONS.into_iter().filter(|older| *older != version) {
            selection.run_on(older, &["--ignored", "--skip", "full::"], None, &interrupt)?;
        }
    }
    Ok(())
}

/// The lints get only the processor time that the tests leave while they wait.
fn lints() -> Result<Job> {
    let mut command = Command::new("nice");
    command.arg("-n19").arg(env::current_exe()?).arg("lint");
    let title = "Lints".to_owned();
    Ok(Job { title, command })
}

/// Fetches what the tests need, so that none of them spends its time on it.
fn download(version: &str) -> Result<()> {
    tools::java(version, &tools::repository().join("testkit/java"))?;
    tools::python().map(drop)
}

/// The caller's arguments for `cargo test`, split at their own `--`.
struct Selection {
    cargo: Vec<String>,
    harness: Vec<String>,
    /// The caller has not narrowed what cargo tests.
    is_whole: bool,
    /// Those of a whole run, once they are built.
    binaries: Vec<Binary>,
}

impl Selection {
    fn new(args: Vec<String>) -> Self {
        let mut args = args.into_iter();
        let mut cargo: Vec<_> = args.by_ref().take_while(|arg| arg != "--").collect();
        let is_whole = cargo.is_empty();
        let names_packages = |arg: &String| {
            arg.starts_with("-p") || arg.starts_with("--package") || arg == "--workspace"
        };
        if !cargo.iter().any(names_packages) {
            cargo.push("--workspace".to_owned());
        }
        let has_examples = |arg: &String| arg == "--workspace" || arg.ends_with("klamm-examples");
        if cargo.iter().any(has_examples) {
            cargo.push(WITH_SQLITE.to_owned());
        }
        Self {
            cargo,
            harness: args.collect(),
            is_whole,
            binaries: Vec::new(),
        }
    }

    fn cargo_test(&self) -> Command {
        let mut test = cargo(&["test"]);
        test.args(&self.cargo);
        test
    }

    fn build(&mut self) -> Result<()> {
        if self.cargo.iter().any(|arg| arg == "--doc") {
            return Ok(());
        }
        let mut build = self.cargo_test();
        step("Build the tests", build.arg("--no-run"))?;
        if self.is_whole {
            let messages = read(build.args(["--quiet", "--message-format=json"]))?;
            // Messages of other kinds, and artifacts that cannot be run, do not parse.
            let built = (messages.lines()).flat_map(serde_json::from_str::<Binary>);
            self.binaries = built.filter(|binary| binary.profile.test).collect();
            (self.binaries).sort_by(|a, b| a.target.src_path.cmp(&b.target.src_path));
            let has_longest = self.binaries.iter().any(|it| it.target.name == LONGEST);
            ensure!(has_longest, "cargo did not name the test binaries");
        }
        Ok(())
    }

    /// Cargo runs one binary after another. These mostly wait, so a whole run has two queues.
    fn queues(&self) -> Vec<Vec<Job>> {
        let through_cargo = |title: &str, args: &[&str]| {
            let (title, mut command) = (title.to_owned(), self.cargo_test());
            command.args(args).args(["--no-fail-fast", "--"]);
            Job { title, command }
        };
        if !self.is_whole {
            return vec![vec![through_cargo("Test", &[])]];
        }
        let mut queues = vec![Vec::new(), Vec::new()];
        for binary in &self.binaries {
            queues[usize::from(binary.target.name != LONGEST)].push(binary.job());
        }
        queues[1].push(through_cargo("Test the documentation", &["--doc"]));
        queues
    }

    fn run_on(
        &self,
        version: &str,
        filters: &[&str],
        beside: Option<Job>,
        interrupt: &Interrupt,
    ) -> Result<()> {
        interrupt.check()?;
        eprintln!("==> Start Kafka {version}");
        let mut broker = Broker::builder().version(version).try_start()?;

        let mut queues = self.queues();
        for Job { command, .. } in queues.iter_mut().flatten() {
            (command.args(filters).args(&self.harness))
                .env(BOOTSTRAP_VAR, broker.bootstrap())
                .env(VERSION_VAR, version);
            if version.starts_with("3.") {
                command.args(["--skip", "kafka4::"]);
            }
            if env::var_os("RUST_TEST_THREADS").is_none() {
                command.env("RUST_TEST_THREADS", TEST_THREADS);
            }
        }
        queues.extend(beside.map(|job| vec![job]));
        let result = jobs::run(queues, interrupt);
        if result.is_err() && !interrupt.happened() {
            broker.node().keep_logs();
        }
        result
    }
}

/// What cargo says of a program that it has built.
#[derive(Deserialize)]
struct Binary {
    executable: PathBuf,
    manifest_path: PathBuf,
    target: Target,
    profile: Profile,
}

#[derive(Deserialize)]
struct Target {
    name: String,
    src_path: PathBuf,
}

#[derive(Deserialize)]
struct Profile {
    test: bool,
}

impl Binary {
    /// Runs it in its package's directory, as cargo would.
    fn job(&self) -> Job {
        let mut command = Command::new(&self.executable);
        command.current_dir(self.manifest_path.with_file_name(""));
        let source = &self.target.src_path;
        let source = source.strip_prefix(tools::repository()).unwrap_or(source);
        let title = format!("Test {}", source.display());
        Job { title, command }
    }
}
