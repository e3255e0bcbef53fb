//! `cargo xtask test`

use std::process::Command;

use anyhow::Result;
use klamm_testkit::{BOOTSTRAP_VAR, Broker, DEFAULT_VERSION, VERSION_VAR, tools};
use lexopt::{Arg, Parser, ValueExt};

use crate::lint;
use crate::prerequisites::{self, CLIPPY, JAVA, MAVEN, OPENSSL, PYTHON, RUSTFMT, SQLITE};
use crate::shell::{Interrupt, WITH_SQLITE, cargo, step};

const OLDER_VERSIONS: [&str; 2] = ["3.9.2", "3.3.2"];

/// More than a small machine has cores, since these tests mostly wait.
const TEST_THREADS: &str = "8";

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
    let selection = Selection::new(rest);

    if lint {
        prerequisites::require(&[JAVA, MAVEN, OPENSSL, PYTHON, SQLITE, RUSTFMT, CLIPPY])?;
        lint::run()?;
    } else {
        prerequisites::require(&[JAVA, MAVEN, OPENSSL, PYTHON, SQLITE])?;
        // Installed now, so that no test spends its time on it.
        tools::python()?;
    }
    if !selection.cargo.iter().any(|arg| arg == "--doc") {
        step("Build the tests", selection.cargo_test().arg("--no-run"))?;
    }

    let interrupt = Interrupt::catch()?;
    let long: &[&str] = if full { &[] } else { &["--skip", "full::"] };
    let all = [&["--include-ignored"], long].concat();
    selection.run_on(&version, &all, &interrupt)?;
    if full {
        for older in OLDER_VERSIONS.into_iter().filter(|older| *older != version) {
            selection.run_on(older, &["--ignored", "--skip", "full::"], &interrupt)?;
        }
    }
    Ok(())
}

/// The caller's arguments for `cargo test`, split at their own `--`.
struct Selection {
    cargo: Vec<String>,
    harness: Vec<String>,
}

impl Selection {
    fn new(args: Vec<String>) -> Self {
        let mut args = args.into_iter();
        let mut cargo: Vec<_> = args.by_ref().take_while(|arg| arg != "--").collect();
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
        let harness = args.collect();
        Self { cargo, harness }
    }

    fn cargo_test(&self) -> Command {
        let mut test = cargo(&["test"]);
        test.args(&self.cargo);
        test
    }

    fn run_on(&self, version: &str, filters: &[&str], interrupt: &Interrupt) -> Result<()> {
        interrupt.check()?;
        eprintln!("==> Start Kafka {version}");
        let mut broker = Broker::builder().version(version).try_start()?;
        interrupt.check()?;

        let mut test = self.cargo_test();
        test.args(["--no-fail-fast", "--"])
            .args(filters)
            .args(&self.harness)
            .env(BOOTSTRAP_VAR, broker.bootstrap())
            .env(VERSION_VAR, version);
        if version.starts_with("3.") {
            test.args(["--skip", "kafka4::"]);
        }
        if std::env::var_os("RUST_TEST_THREADS").is_none() {
            test.env("RUST_TEST_THREADS", TEST_THREADS);
        }
        let result = step(&format!("Test on Kafka {version}"), &mut test);
        interrupt.check()?;
        if result.is_err() {
            broker.node().keep_logs();
        }
        result
    }
}
