//! When the consumer next has to act, and whether its driver knows that.

use std::time::Duration;

use crate::Time;

/// With fewer, planning afresh after each change costs too little to be worth a timer.
const MANY_PARTITIONS: usize = 100;

/// How long changes gather, for each partition: several times what planning takes.
const GATHERING_TIME: Duration = Duration::from_micros(1);

pub(super) struct Schedule {
    /// The latest time that anyone has told. The application's calls come without one.
    pub(super) now: Time,
    /// When the next round is due, unless something happens first.
    pub(super) due_at: Option<Time>,
    pub(super) needs_driver: bool,
    gathering: Gathering,
}

/// Whether changes are waiting to be acted on together.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Gathering {
    No,
    /// A wait of this long starts when the driver next tells the time.
    Asked(Duration),
    Started,
}

impl Schedule {
    pub(super) fn new() -> Self {
        Self {
            now: Time::ZERO,
            due_at: Some(Time::ZERO),
            needs_driver: false,
            gathering: Gathering::No,
        }
    }

    pub(super) fn is_due(&self) -> bool {
        self.due_at.is_some_and(|at| self.now >= at)
    }

    pub(super) fn make_due(&mut self) {
        self.due_at = Some(Time::ZERO);
    }

    pub(super) fn wake_driver(&mut self) {
        self.make_due();
        self.needs_driver = true;
    }

    /// For a change to one of `partitions`, of which the application may be about to make
    /// thousands. Planning visits every partition, so with many it waits for more changes to gather.
    pub(super) fn wake_driver_soon(&mut self, partitions: usize) {
        if partitions < MANY_PARTITIONS {
            self.wake_driver();
        } else if self.gathering == Gathering::No {
            self.gathering = Gathering::Asked(GATHERING_TIME * partitions as u32);
            self.needs_driver = true;
        }
    }

    /// Call once the driver has told the time.
    pub(super) fn start_gathering(&mut self) {
        if let Gathering::Asked(wait) = self.gathering {
            self.gathering = Gathering::Started;
            let until = self.now + wait;
            self.due_at = Some(self.due_at.map_or(until, |at| at.min(until)));
        }
    }

    /// Every change so far is about to be acted on.
    pub(super) fn begin_round(&mut self) -> Time {
        self.gathering = Gathering::No;
        self.now
    }
}
