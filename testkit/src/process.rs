//! Child processes and scratch directories that do not outlive their owner.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::support::poll;
use crate::tools;

/// A child that is killed on drop. If we die first, it sees its standard input close, and each of
/// our programs then exits.
#[derive(Debug)]
pub struct Process(Child);

impl Process {
    /// Starts `command`, with a pipe as its standard input.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        // In a group of its own, a frozen child is woken by the kernel once it is orphaned.
        let child = command.stdin(Stdio::piped()).process_group(0).spawn();
        let program = command.get_program().display();
        Ok(Self(
            child.with_context(|| format!("cannot run {program}"))?,
        ))
    }

    /// Its standard output, which the command must have piped.
    pub fn take_stdout(&mut self) -> ChildStdout {
        self.0.stdout.take().expect("stdout is piped")
    }

    /// How it ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().expect("the child is ours to wait for")
    }

    /// Suspends it, with SIGSTOP.
    pub fn freeze(&mut self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    /// Undoes [`Process::freeze`].
    pub fn thaw(&mut self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    /// Closes its standard input, and fails unless it then exits with success.
    pub fn finish(mut self) -> Result<()> {
        drop(self.0.stdin.take());
        let status = poll(|| self.exit_status()).context("the process did not end")?;
        ensure!(status.success(), "the process failed ({status})");
        Ok(())
    }

    pub(crate) fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once reaped, its id may belong to another process.
        if let Some(status) = self.exit_status() {
            anyhow::bail!("the process has already ended ({status})");
        }
        Ok(kill_process(Pid::from_child(&self.0), signal)?)
    }

    /// Sends SIGTERM and waits for the exit.
    pub(crate) fn terminate(mut self) -> Result<()> {
        self.signal(Signal::CONT)?;
        self.signal(Signal::TERM)?;
        poll(|| self.exit_status()).context("the process ignored SIGTERM")?;
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Either fails only if the child is already gone.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A directory that is removed on drop, unless the test is failing and its logs are wanted.
#[derive(Debug)]
pub struct Scratch(TempDir);

impl Scratch {
    /// Creates one in the cache, with a name that starts with `label`.
    pub fn new(label: &str) -> Result<Self> {
        let parent = tools::cache().join("run");
        fs::create_dir_all(&parent)?;
        Ok(Self(TempDir::with_prefix_in(format!("{label}-"), parent)?))
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Leaves it in place, and prints where.
    pub fn keep(&mut self) {
        self.0.disable_cleanup(true);
        eprintln!("Logs are kept in {}", self.path().display());
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if thread::panicking() {
            self.keep();
        }
    }
}

/// The end of a log, for an error message.
pub(crate) fn tail(log: &Path) -> String {
    let text = fs::read_to_string(log).unwrap_or_default();
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(40)..].join("\n")
}
