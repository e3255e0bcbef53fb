//! The engine's time, on the system's clock and smol's timers.

use std::task::Context;
use std::time::Instant;

use klamm_core::Time;
use smol::Timer;
use smol::future::FutureExt;

/// One clock serves a driver and its application.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock(Instant);

impl Clock {
    pub(crate) fn start() -> Self {
        Self(Instant::now())
    }

    #[inline]
    pub(crate) fn now(self) -> Time {
        Time::new(self.0.elapsed())
    }
}

/// The driver's one deadline.
#[derive(Default)]
pub(crate) struct Alarm(Option<(Time, Timer)>);

impl Alarm {
    /// Rings by `at`. Ringing early is harmless, and moving a timer interrupts the reactor.
    pub(crate) fn ring_by(&mut self, clock: Clock, at: Time) {
        if self.0.as_ref().is_none_or(|(set, _)| at < *set) {
            let instant = clock.0.checked_add(at.elapsed());
            self.0 = Some((at, instant.map_or_else(Timer::never, Timer::at)));
        }
    }

    /// Says so once. Otherwise the task is woken when it rings.
    pub(crate) fn has_rung(&mut self, cx: &mut Context<'_>) -> bool {
        let rung = self.0.take_if(|(_, timer)| timer.poll(cx).is_ready());
        rung.is_some()
    }
}
