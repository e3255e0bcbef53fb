//! Waiting for work that may block on a pipe, or for a signal.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tracing::info;

/// After a signal, how long the records that have been taken may still take.
const LAST_SENDS: Duration = Duration::from_secs(10);

pub(crate) enum Ending {
    Signal,
    Finished(Result<()>),
}

/// Runs `work` on another thread, and tells of its end and of each Ctrl-C or SIGTERM.
pub(crate) fn watch(
    work: impl FnOnce() -> Result<()> + Send + 'static,
) -> Result<Receiver<Ending>> {
    let (finished, endings) = mpsc::channel();
    let signalled = finished.clone();
    ctrlc::set_handler(move || _ = signalled.send(Ending::Signal))?;
    spawn(work, finished);
    Ok(endings)
}

/// The outcome of `work`, which the first signal gives a deadline and the second ends.
pub(crate) fn finish(
    endings: Receiver<Ending>,
    has_been_signalled: bool,
    work: impl FnOnce() -> klamm_std::Result<()> + Send + 'static,
) -> Result<()> {
    let (finished, next) = mpsc::channel();
    spawn(|| Ok(work()?), finished.clone());
    thread::spawn(move || {
        let mut signals = endings.iter().filter(|it| matches!(it, Ending::Signal));
        signals.try_for_each(|signal| finished.send(signal))
    });
    if !has_been_signalled && let Ending::Finished(outcome) = next.recv()? {
        return outcome;
    }
    info!("sending the rest for {LAST_SENDS:?}, or until the next signal");
    match next.recv_timeout(LAST_SENDS) {
        Ok(Ending::Finished(outcome)) => outcome,
        _ => Err(anyhow!("interrupted before every record was confirmed")),
    }
}

fn spawn(work: impl FnOnce() -> Result<()> + Send + 'static, finished: Sender<Ending>) {
    thread::spawn(move || {
        let outcome = thread::spawn(work).join();
        let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("a thread panicked")));
        _ = finished.send(Ending::Finished(outcome));
    });
}
