//! A worker as a child process, so that it can really be killed.

use std::env;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::Sender;
use std::thread;

use anyhow::{Context, Result, ensure};

use super::worker::Report;

/// Dropping it kills it.
pub(super) struct Process {
    name: char,
    child: Child,
}

impl Process {
    pub(super) fn start(
        name: char,
        brokers: &str,
        stuck_after: Option<usize>,
        reports: Sender<(char, Report)>,
    ) -> Result<Self> {
        let mut child = Command::new(env::current_exe()?)
            .args(["demo-worker", brokers])
            .args(stuck_after.map(|count| count.to_string()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start a consumer")?;
        let stdout = BufReader::new(child.stdout.take().expect("it was piped"));
        thread::spawn(move || {
            let lines = stdout.lines().map_while(Result::ok);
            lines
                .map_while(|line| serde_json::from_str(&line).ok())
                .try_for_each(|report| reports.send((name, report)))
        });
        Ok(Self { name, child })
    }

    /// Lets it close, and waits for that.
    pub(super) fn stop(mut self) -> Result<()> {
        drop(self.child.stdin.take());
        let status = self.child.wait()?;
        ensure!(status.success(), "consumer {} failed ({status})", self.name);
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only if it has ended already.
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
