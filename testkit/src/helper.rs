//! The one JVM that runs the Java client for all the tests of a process.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, ChildStdout, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock, mpsc};
use std::thread;

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{PATIENCE, lock};
use crate::{DEFAULT_VERSION, tools};

static HELPER: OnceLock<Result<Mutex<ChildStdin>>> = OnceLock::new();

/// Who waits for which reply. `None` once the JVM has gone.
static WAITING: Mutex<Option<HashMap<u64, mpsc::Sender<Reply>>>> = Mutex::new(None);

#[derive(Deserialize)]
struct Reply {
    id: u64,
    #[serde(default)]
    ok: Value,
    error: Option<String>,
}

/// A number that no other call in this process gets.
pub(crate) fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub(crate) fn is_started() -> bool {
    HELPER.get().is_some()
}

/// Runs one command of `Helper.java`. Calls from different threads run concurrently.
pub(crate) fn call(session: u64, bootstrap: &str, op: &str, args: Value) -> Result<Value> {
    let helper = HELPER.get_or_init(start).as_ref();
    let input = helper.map_err(|error| anyhow!("cannot start the Java helper: {error:#}"))?;

    let id = next_id();
    let (sender, receiver) = mpsc::channel();
    lock(&WAITING)
        .as_mut()
        .context("the Java helper has exited")?
        .insert(id, sender);
    let command =
        json!({ "id": id, "op": op, "session": session, "bootstrap": bootstrap, "args": args });
    lock(input).write_all(format!("{command}\n").as_bytes())?;

    // Longer than the Java client's own timeouts, whose messages say more.
    let reply = receiver.recv_timeout(3 * PATIENCE);
    match reply.with_context(|| format!("the Java helper did not answer {op}"))? {
        Reply {
            error: Some(error), ..
        } => bail!("{op} failed in the Java client: {error}"),
        Reply { ok, .. } => Ok(ok),
    }
}

fn start() -> Result<Mutex<ChildStdin>> {
    let mut child = tools::testkit_java(DEFAULT_VERSION)?
        .args(tools::LIGHT_JVM)
        // Failures come back in replies. The log would only add the noise of stopped brokers.
        .args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=off", "Helper"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let input = child.stdin.take().expect("stdin is piped");
    let output = child.stdout.take().expect("stdout is piped");
    *lock(&WAITING) = Some(HashMap::new());
    thread::spawn(move || {
        route_replies(output);
        *lock(&WAITING) = None;
        child.wait()
    });
    Ok(Mutex::new(input))
}

fn route_replies(output: ChildStdout) {
    for line in BufReader::new(output).lines().map_while(Result::ok) {
        let Ok(reply) = serde_json::from_str::<Reply>(&line) else {
            // The JVM prints its own warnings to standard output.
            eprintln!("Java helper: {line}");
            continue;
        };
        if let Some(caller) = lock(&WAITING)
            .as_mut()
            .and_then(|all| all.remove(&reply.id))
        {
            // The caller may have timed out.
            let _ = caller.send(reply);
        }
    }
}
