//! The engine's jobs, run on smol's pool.

use std::num::NonZero;
use std::sync::{Arc, LazyLock};
use std::task::Context;
use std::{iter, thread};

use klamm_core::{Engine, Job};
use smol::Task;
use smol::future::FutureExt;

/// The application's task never decodes, so every core may.
static DECODERS: LazyLock<usize> = LazyLock::new(|| {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    cores.min(Job::MOST_AT_ONCE)
});

#[derive(Default)]
pub(crate) struct Decoders(Vec<Task<()>>);

impl Decoders {
    /// Sees to it that every job is run. The task is woken when a decoder has run out of them,
    /// since another may have come after it last looked.
    ///
    /// A job's panic is resumed here, which ends the driver where it would otherwise hang.
    pub(crate) fn dispatch(&mut self, engine: &Arc<Engine>, cx: &mut Context<'_>) {
        self.0.retain_mut(|decoder| decoder.poll(cx).is_pending());
        while self.0.len() < *DECODERS
            && let Some(first) = engine.take_job()
        {
            let engine = engine.clone();
            let mut decoder = smol::unblock(move || {
                first.run();
                iter::from_fn(|| engine.take_job()).for_each(Job::run);
            });
            if decoder.poll(cx).is_pending() {
                self.0.push(decoder);
            }
        }
    }
}
