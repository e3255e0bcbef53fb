//! An example that is running.

use std::fs;
use std::process::{Child, Command, Stdio};

use klamm_testkit::{eventually, shared, wait_until};
use tempfile::NamedTempFile;

/// Lets a killed member expire soon. Under the consumer protocol the broker decides that.
pub(crate) const CLASSIC: &[&str] = &["session.timeout.ms=3000", "heartbeat.interval.ms=100"];
pub(crate) const CONSUMER: &[&str] = &["group.protocol=consumer"];

/// Killed on drop. If the test dies first, its input closes and it ends by itself.
pub(crate) struct Program {
    child: Child,
    /// A file, not a pipe, so that a line can be read as soon as it has been printed.
    output: NamedTempFile,
}

impl Program {
    pub(crate) fn start(path: &str, arguments: &[&str]) -> Self {
        let output = NamedTempFile::new().unwrap();
        let child = Command::new(path)
            .args(arguments)
            .arg(format!("bootstrap.servers={}", shared().bootstrap()))
            .stdin(Stdio::piped())
            .stdout(output.reopen().unwrap())
            .spawn()
            .unwrap();
        Self { child, output }
    }

    /// The whole lines that it has printed.
    pub(crate) fn lines(&self) -> Vec<String> {
        let text = fs::read_to_string(&self.output).unwrap();
        let whole = text.rsplit_once('\n').map_or("", |(whole, _)| whole);
        whole.lines().map(str::to_owned).collect()
    }

    /// Sends SIGKILL.
    #[track_caller]
    pub(crate) fn kill(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "it had already ended");
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// Closes its input, and expects it to succeed.
    #[track_caller]
    pub(crate) fn finish(&mut self) {
        self.child.stdin = None;
        let status = eventually("it ends", || self.child.try_wait().unwrap());
        assert!(status.success(), "{status}");
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // Either fails only if the child is already gone.
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// Waits until `group` has this many members, each with a share.
#[track_caller]
pub(crate) fn wait_for_members(group: &str, count: usize) {
    wait_until("the group has settled", || {
        shared().describe_group(group).is_some_and(|group| {
            group.is_stable_with(count) && group.members.iter().all(|m| !m.assignment.is_empty())
        })
    });
}
