//! Who decodes what the reading threads leave over.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, LazyLock, Mutex, PoisonError};
use std::thread;

use klamm_core::Job;

use crate::lock;

/// One core is left to the application, which decodes too whenever it would otherwise wait.
static DECODERS: LazyLock<usize> = LazyLock::new(|| {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    (cores - 1).clamp(1, Job::MOST_AT_ONCE)
});

#[derive(Default)]
pub(crate) struct Workers {
    /// Threads of either kind that are taking jobs, or have been called to.
    decoding: AtomicUsize,
    state: Mutex<State>,
    called: Condvar,
}

#[derive(Default)]
struct State {
    /// Workers that are resting, or on their way to, and have not been called.
    idle: usize,
    calls: usize,
    stopped: bool,
}

impl Workers {
    pub(crate) fn has_spare_core(&self) -> bool {
        self.decoding.load(Ordering::SeqCst) < *DECODERS
    }

    /// Counts a thread as decoding until [`Self::end_shift`].
    pub(crate) fn begin_shift(&self) {
        self.decoding.fetch_add(1, Ordering::SeqCst);
    }

    pub(crate) fn end_shift(&self) {
        self.decoding.fetch_sub(1, Ordering::SeqCst);
    }

    /// Begins the shift of an idle worker. With none, the caller must start a thread for it.
    pub(crate) fn call(&self) -> bool {
        self.begin_shift();
        let mut state = lock(&self.state);
        let Some(others) = state.idle.checked_sub(1) else {
            return false;
        };
        state.idle = others;
        state.calls += 1;
        drop(state);
        self.called.notify_one();
        true
    }

    /// Ends a worker's shift and blocks until its next, or returns `false` once stopped.
    ///
    /// `look_again` covers a job that came after the worker last looked, while it still counted.
    pub(crate) fn rest(&self, look_again: impl FnOnce()) -> bool {
        lock(&self.state).idle += 1;
        self.end_shift();
        look_again();
        let resting = |state: &mut State| state.calls == 0 && !state.stopped;
        let mut state = self
            .called
            .wait_while(lock(&self.state), resting)
            .unwrap_or_else(PoisonError::into_inner);
        state.calls = state.calls.saturating_sub(1);
        !state.stopped
    }

    pub(crate) fn stop(&self) {
        lock(&self.state).stopped = true;
        self.called.notify_all();
    }
}
