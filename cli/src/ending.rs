//! Waiting for work that may block on a pipe, or for a signal.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use anyhow::{Result, anyhow};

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

/// The outcome of `work`, unless `endings` tells of a signal first.
pub(crate) fn unless_signalled(
    endings: Receiver<Ending>,
    work: impl FnOnce() -> klamm_std::Result<()> + Send + 'static,
) -> Result<()> {
    let (finished, first) = mpsc::channel();
    spawn(|| Ok(work()?), finished.clone());
    thread::spawn(move || {
        let signal = endings.iter().find(|it| matches!(it, Ending::Signal));
        signal.map(|signal| finished.send(signal))
    });
    match first.recv()? {
        Ending::Finished(outcome) => outcome,
        Ending::Signal => Err(anyhow!("interrupted before every record was confirmed")),
    }
}

fn spawn(work: impl FnOnce() -> Result<()> + Send + 'static, finished: Sender<Ending>) {
    thread::spawn(move || {
        let outcome = thread::spawn(work).join();
        let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("a thread panicked")));
        _ = finished.send(Ending::Finished(outcome));
    });
}
