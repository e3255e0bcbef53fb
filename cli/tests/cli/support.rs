//! Starting `klamm`, and seeing how it ends.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use klamm_scenarios::{GroupProtocol, World, eventually};

/// Its stdout is read only when asked, so that a test can let the pipe fill. Dropping it kills it.
pub(crate) struct Klamm {
    child: Child,
    stdout: Option<BufReader<ChildStdout>>,
    stderr: Arc<Mutex<String>>,
    stderr_reader: Option<JoinHandle<()>>,
}

#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

/// `arguments` are split at spaces.
pub(crate) fn klamm(arguments: &str) -> Klamm {
    Klamm::start(arguments, Stdio::piped())
}

pub(crate) fn consume(world: &World, topic: &str, flags: &str) -> Klamm {
    klamm(&format!(
        "consume -b {} -t {topic} {flags}",
        world.bootstrap()
    ))
}

/// The flags that join the world's group.
pub(crate) fn group(world: &World) -> String {
    let protocol = match world.protocol() {
        GroupProtocol::Classic => "classic",
        GroupProtocol::Consumer => "consumer",
    };
    let group = world.group();
    format!("-G {group} -X group.protocol={protocol} -X heartbeat.interval.ms=100")
}

/// util-linux's `script` supplies the terminal, and prints all that it shows. A shell reads `arguments`.
#[cfg(target_os = "linux")]
pub(crate) fn on_a_terminal(arguments: &str) -> Klamm {
    let line = format!("exec \"$KLAMM\" {arguments}");
    let mut script = Command::new("script");
    script.args(["--quiet", "--return", "--command", &line, "/dev/null"]);
    script.env("KLAMM", env!("CARGO_BIN_EXE_klamm"));
    script.env("TERM", "xterm").env("SHELL", "sh");
    Klamm::spawn(script, Stdio::piped())
}

impl Klamm {
    pub(crate) fn start(arguments: &str, stdout: Stdio) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_klamm"));
        command.args(arguments.split_whitespace());
        Self::spawn(command, stdout)
    }

    fn spawn(mut command: Command, stdout: Stdio) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(stdout)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let stderr = Arc::new(Mutex::new(String::new()));
        let (pipe, log) = (child.stderr.take().unwrap(), stderr.clone());
        let stderr_reader = thread::spawn(move || {
            for line in BufReader::new(pipe).lines() {
                *log.lock().unwrap() += &(line.unwrap() + "\n");
            }
        });
        Self {
            stdout: child.stdout.take().map(BufReader::new),
            child,
            stderr,
            stderr_reader: Some(stderr_reader),
        }
    }

    #[track_caller]
    pub(crate) fn lines(&mut self, count: usize) -> Vec<String> {
        let lines = self.stdout.as_mut().unwrap().lines().take(count);
        let lines: Vec<_> = lines.map(Result::unwrap).collect();
        assert_eq!(lines.len(), count, "{}", self.stderr.lock().unwrap());
        lines
    }

    /// Waits for a line on stderr that has `text`, and gives what follows that.
    #[track_caller]
    pub(crate) fn await_log(&self, text: &str) -> String {
        eventually(&format!("it logs {text:?}"), || {
            let stderr = self.stderr.lock().unwrap();
            let rest = stderr.lines().find_map(|line| line.split_once(text));
            Some(rest?.1.to_owned())
        })
    }

    pub(crate) fn has_logged(&self, text: &str) -> bool {
        self.stderr.lock().unwrap().contains(text)
    }

    /// Writes to its stdin, which stays open. It may have stopped reading.
    pub(crate) fn feed(mut self, bytes: &[u8]) -> Self {
        _ = self.child.stdin.as_mut().unwrap().write_all(bytes);
        self
    }

    pub(crate) fn close_stdin(&mut self) {
        self.child.stdin = None;
    }

    pub(crate) fn close_stdout(&mut self) {
        self.stdout = None;
    }

    pub(crate) fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Waits for it to exit without reading its stdout.
    #[track_caller]
    pub(crate) fn await_exit(&mut self) -> Option<i32> {
        eventually("it exits", || self.child.try_wait().unwrap()).code()
    }

    #[track_caller]
    pub(crate) fn end(mut self) -> Ended {
        self.close_stdin();
        let pipe = self.stdout.take();
        let stdout = thread::spawn(move || {
            let mut bytes = Vec::new();
            if let Some(mut pipe) = pipe {
                pipe.read_to_end(&mut bytes).unwrap();
            }
            bytes
        });
        let code = self.await_exit();
        self.stderr_reader.take().unwrap().join().unwrap();
        Ended {
            code,
            stdout: stdout.join().unwrap(),
            stderr: self.stderr.lock().unwrap().clone(),
        }
    }

    /// The rest of its stdout, once it has succeeded.
    #[track_caller]
    pub(crate) fn output(self) -> String {
        let ended = self.end();
        assert_eq!(ended.code, Some(0), "{}", ended.stderr);
        String::from_utf8(ended.stdout).unwrap()
    }

    /// Checks that it prints no record, and exits with `code` and a message that has `cause`.
    #[track_caller]
    pub(crate) fn assert_fails(self, code: i32, cause: &str) -> String {
        let ended = self.end();
        let is_named = ended.stderr.contains(cause) && !ended.stderr.contains("panicked");
        assert!(ended.code == Some(code) && is_named, "{cause}: {ended:?}");
        assert_eq!(ended.stdout, b"");
        ended.stderr
    }
}

impl Drop for Klamm {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

pub(crate) fn sorted(output: &str) -> Vec<&str> {
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort_unstable();
    lines
}
