//! The timer thread's one deadline.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use klamm_core::Time;

use crate::lock;

#[derive(Default)]
pub(crate) struct Alarm {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    at: Option<Time>,
    stopped: bool,
}

impl Alarm {
    /// Rings by `at`. Ringing early is harmless, and cheaper than waking the thread to postpone it.
    pub(crate) fn ring_by(&self, at: Time) {
        let mut state = lock(&self.state);
        if state.at.is_none_or(|set| at < set) {
            state.at = Some(at);
            self.changed.notify_one();
        }
    }

    pub(crate) fn stop(&self) {
        lock(&self.state).stopped = true;
        self.changed.notify_one();
    }

    /// Blocks until the alarm rings, or returns `false` once it has been stopped.
    pub(crate) fn wait(&self, clock: impl Fn() -> Time) -> bool {
        let mut state = lock(&self.state);
        while !state.stopped {
            let now = clock();
            if state.at.take_if(|at| now >= *at).is_some() {
                return true;
            }
            let timeout = state.at.map_or(Duration::MAX, |at| at - now);
            (state, _) = self
                .changed
                .wait_timeout(state, timeout)
                .unwrap_or_else(PoisonError::into_inner);
        }
        false
    }
}
