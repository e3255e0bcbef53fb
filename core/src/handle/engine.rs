//! The driver's side of a client.

use std::fmt;
use std::sync::Arc;
use std::task::Waker;

use super::shared::Shared;
use crate::client::{Client, Value, Work};
use crate::sasl::{self, Fetched};
use crate::{Callback, ConnId, Errand, Error, Input, Output, Time};

/// What a driver drives. The [crate's documentation](crate) shows the loop.
///
/// Its methods may be called in any order and from any thread. Dropping it before
/// [`Output::Done`] ends the client, and fails every call that waits with [`Error::Closed`].
pub struct Engine {
    shared: Arc<Shared<dyn Client>>,
}

impl Engine {
    pub(super) fn new(shared: Arc<Shared<dyn Client>>) -> Self {
        shared.with(|state| state.driver = Some(Waker::noop().clone()));
        Self { shared }
    }

    /// Takes what has happened. Follow it with [`Self::poll`].
    pub fn handle(&self, now: Time, input: Input) {
        self.shared.with(|state| state.client.handle(now, input));
    }

    /// The next thing to do. Call it until it says [`Output::Sleep`] or [`Output::Done`], and
    /// act on outputs in the order in which they come.
    ///
    /// `waker` is woken when the application or a job has made more work.
    pub fn poll(&self, now: Time, waker: &Waker) -> Output {
        self.shared.with(|state| {
            if let Some(driver) = &mut state.driver {
                driver.clone_from(waker);
            }
            state.handle_timeouts(now);
            let output = state.client.poll(now);
            if !matches!(output, Output::Sleep { .. } | Output::Done) {
                return output;
            }
            if matches!(output, Output::Sleep { .. })
                && let Some(errand) = state.client.take_errand()
            {
                return Output::Errand(self.send_on(errand));
            }
            state.collect_results();
            let output = match output {
                Output::Done => state
                    .await_callbacks(now)
                    .map_or(Output::Done, |until| Output::Sleep { until: Some(until) }),
                sleep => sleep,
            };
            match (state.calls.backlog.pop(), output) {
                (Some(callback), _) => Output::Call(self.reporting_back(callback)),
                (None, Output::Sleep { until }) => Output::Sleep {
                    until: until.into_iter().chain(state.handle_timeouts(now)).min(),
                },
                (None, done) => {
                    state.driver = None;
                    done
                }
            }
        })
    }

    /// Whether [`Self::take_job`] has a job.
    pub fn has_job(&self) -> bool {
        self.shared.with(|state| state.client.has_job())
    }

    /// Data to decompress or to compress, on whichever thread is free.
    ///
    /// After [`Output::Sleep`], see to it that this is called until it gives `None`.
    pub fn take_job(&self) -> Option<Job> {
        self.job(None)
    }

    /// A job on data that came from `conn`, and so is in the cache of the thread that read it.
    ///
    /// This is an optimisation. It does not replace [`Self::take_job`].
    pub fn take_job_from(&self, conn: ConnId) -> Option<Job> {
        self.job(Some(conn))
    }

    fn send_on(&self, errand: sasl::Errand) -> Errand {
        /// Also answers for an errand that the driver drops, as no second one would be sent.
        struct Trip {
            shared: Arc<Shared<dyn Client>>,
            outcome: Option<Fetched>,
        }

        impl Drop for Trip {
            fn drop(&mut self) {
                if let Some(outcome) = self.outcome.take() {
                    self.shared
                        .with(|state| state.client.finish_errand(outcome));
                }
            }
        }

        let trip = Trip {
            shared: self.shared.clone(),
            outcome: Some(errand.if_dropped()),
        };
        Errand::new(move || {
            let mut trip = trip;
            trip.outcome = Some(errand.run());
        })
    }

    fn reporting_back(&self, (callback, results): (Callback, u64)) -> Callback {
        /// Also counts a callback that panics, or that the driver drops.
        struct Report(Arc<Shared<dyn Client>>, u64);

        impl Drop for Report {
            fn drop(&mut self) {
                self.0.with(|state| state.calls.note_ran(self.1));
            }
        }

        let report = Report(self.shared.clone(), results);
        Callback::new(move || {
            let _report = report;
            callback.run();
        })
    }

    fn job(&self, read_by: Option<ConnId>) -> Option<Job> {
        let work = self.shared.with(|state| state.client.take_job(read_by))?;
        Some(Job {
            work: Some(work),
            shared: self.shared.clone(),
        })
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let callbacks = self.shared.with(|state| {
            state.driver = None;
            state.client.abandon();
            state.collect_results();
            let mut callbacks = state.calls.backlog.abandon();
            state.release_results();
            state.finish_closing();
            for op in state.calls.unfinished() {
                state.finish(op, Err(Error::Closed));
            }
            callbacks.extend(state.calls.backlog.abandon());
            callbacks
        });
        callbacks.into_iter().for_each(Callback::run);
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").finish_non_exhaustive()
    }
}

/// CPU work that needs no lock, typically under a millisecond of it. A job that is dropped goes
/// back to the engine.
#[must_use = "a job does nothing until it is run"]
pub struct Job {
    work: Option<Box<dyn Work>>,
    shared: Arc<Shared<dyn Client>>,
}

impl Job {
    /// One application thread cannot keep up with more jobs at once than this.
    pub const MOST_AT_ONCE: usize = 4;

    /// Does the work, and hands the result to the engine.
    pub fn run(mut self) {
        self.conclude(Work::run);
    }

    fn conclude(&mut self, end: fn(Box<dyn Work>) -> Value) {
        if let Some(outcome) = self.work.take().map(end) {
            self.shared.with(|state| state.client.finish_job(outcome));
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.conclude(Work::decline);
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").finish_non_exhaustive()
    }
}
