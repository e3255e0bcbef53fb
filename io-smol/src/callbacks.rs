//! The application's callbacks, which may block, run in order on smol's pool.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};

use klamm_core::{Callback, Engine};

thread_local! {
    static IS_RUNNER: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is running a client's callbacks.
#[inline]
pub(crate) fn is_in_callback() -> bool {
    IS_RUNNER.get()
}

pub(crate) struct Callbacks {
    queue: mpsc::Sender<Callback>,
    /// Until it is needed, so that a client with no callbacks holds no thread for them.
    runner: Option<Box<dyn FnOnce() + Send>>,
}

impl Callbacks {
    /// Dropping an engine runs the callbacks that are left. So this keeps it until the end of the
    /// queue, and lets go of it on the pool.
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        let (queue, callbacks) = mpsc::channel::<Callback>();
        let runner = move || {
            IS_RUNNER.set(true);
            for callback in callbacks {
                // The panic has been printed, and later callbacks are still owed their results.
                _ = catch_unwind(AssertUnwindSafe(|| callback.run()));
            }
            // The thread goes back to the pool.
            IS_RUNNER.set(false);
            drop(engine);
        };
        Self {
            queue,
            runner: Some(Box::new(runner)),
        }
    }

    pub(crate) fn call(&mut self, callback: Callback) {
        self.start();
        self.queue
            .send(callback)
            .expect("the runner outlives the queue");
    }

    fn start(&mut self) {
        if let Some(runner) = self.runner.take() {
            smol::unblock(runner).detach();
        }
    }
}

impl Drop for Callbacks {
    fn drop(&mut self) {
        self.start();
    }
}
