//! The thread for the application's callbacks, so that a slow one delays no heartbeat.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Sender};
use std::thread;

use klamm_core::Callback;

use crate::wait;

/// The thread starts with the first callback, and ends after the last when this is dropped.
#[derive(Default)]
pub(crate) struct Callbacks(Option<Sender<Callback>>);

impl Callbacks {
    pub(crate) fn call(&mut self, callback: Callback) -> io::Result<()> {
        let sender = match &self.0 {
            Some(sender) => sender,
            None => self.0.insert(spawn()?),
        };
        sender
            .send(callback)
            .map_err(|_| io::Error::other("the callback thread has ended"))
    }
}

fn spawn() -> io::Result<Sender<Callback>> {
    let (sender, receiver) = mpsc::channel::<Callback>();
    thread::Builder::new()
        .name("klamm-callback".into())
        .spawn(move || {
            wait::mark_as_driver_thread();
            for callback in receiver {
                // The panic has been printed, and later callbacks are still owed their results.
                _ = catch_unwind(AssertUnwindSafe(|| callback.run()));
            }
        })?;
    Ok(sender)
}
