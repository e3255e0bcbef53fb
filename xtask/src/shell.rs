//! Running other programs.

use std::env;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use klamm_testkit::tools;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// Turns on the example that links a C library, which a plain `cargo test` leaves out.
pub(crate) const WITH_SQLITE: &str = "--features=klamm-examples/sqlite";

/// A cargo command at the root of the repository.
pub(crate) fn cargo(args: &[&str]) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(tools::repository()).args(args);
    cargo
}

/// Announces a step and runs it with its output on show.
pub(crate) fn step(title: &str, command: &mut Command) -> Result<()> {
    eprintln!("==> {title}");
    let start = Instant::now();
    let status = command.status().with_context(|| cannot_run(command))?;
    ensure!(status.success(), "the step \"{title}\" failed ({status})");
    eprintln!("    done in {:.1} s", start.elapsed().as_secs_f64());
    Ok(())
}

/// Runs a command and gives its standard output.
pub(crate) fn read(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| cannot_run(command))?;
    let program = command.get_program().display();
    ensure!(
        output.status.success(),
        "{program} failed ({})",
        output.status
    );
    Ok(String::from_utf8(output.stdout)?)
}

fn cannot_run(command: &Command) -> String {
    format!("cannot run {}", command.get_program().display())
}

/// Turns the first Ctrl-C or SIGTERM into a flag, so that a broker's files are cleared away. The
/// second ends the process.
pub(crate) struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub(crate) fn catch() -> Result<Self> {
        let happened = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, Arc::clone(&happened))?;
            flag::register(signal, Arc::clone(&happened))?;
        }
        Ok(Self(happened))
    }

    pub(crate) fn happened(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    pub(crate) fn check(&self) -> Result<()> {
        ensure!(!self.happened(), "interrupted");
        Ok(())
    }
}
