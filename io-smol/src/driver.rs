//! Runs an engine as one future.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::UNIX_EPOCH;
use std::{fmt, thread};

use klamm_core::{ConnId, Engine, Input, Output};

use crate::callbacks::Callbacks;
use crate::clock::{Alarm, Clock};
use crate::decoders::Decoders;
use crate::socket::Socket;
use crate::{Error, Result};

/// After this many passes over the sockets, the executor's other tasks get their turn.
const PASSES: usize = 4;

/// A client's sockets and timers, as a future that ends once the client has closed.
///
/// It never blocks, and any executor may run it. Heartbeats stop for as long as it is not polled,
/// so keep it away from tasks that block their thread.
///
/// # Cancel safety
///
/// Dropping it ends the client as a crash would: calls fail with [`Error::Closed`], and records
/// that were not committed go to the group's next member.
#[must_use = "a client does nothing until its driver is spawned or awaited"]
pub struct Driver {
    engine: Arc<Engine>,
    clock: Clock,
    alarm: Alarm,
    sockets: BTreeMap<ConnId, Socket>,
    /// A socket has been opened or given a frame since the last pass began.
    sockets_have_work: bool,
    decoders: Decoders,
    /// Last, so that it outlives `engine`.
    callbacks: Callbacks,
}

pub(crate) fn seed() -> Result<[u8; 32]> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(|error| Error::System(format!("no randomness: {error}")))?;
    Ok(seed)
}

impl Driver {
    pub(crate) fn new(engine: Engine, clock: Clock) -> Self {
        let engine = Arc::new(engine);
        let driver = Self {
            clock,
            alarm: Alarm::default(),
            sockets: BTreeMap::new(),
            sockets_have_work: false,
            decoders: Decoders::default(),
            callbacks: Callbacks::new(engine.clone()),
            engine,
        };
        driver.tell_wall_clock();
        driver
    }

    /// smol's global executor has one thread, which any of the application's tasks could block.
    pub(crate) fn run_on_own_thread(self) -> Result<()> {
        let thread = thread::Builder::new().name("klamm-driver".into());
        match thread.spawn(|| smol::block_on(self)) {
            Ok(_) => Ok(()),
            Err(error) => Err(Error::System(format!("no thread: {error}"))),
        }
    }

    /// Breaks when the engine is done. Otherwise the task is woken when there is more to do.
    fn drive(&mut self, cx: &mut Context<'_>) -> ControlFlow<()> {
        for _ in 0..PASSES {
            self.drain(cx)?;
            self.serve_sockets(cx)?;
            if self.alarm.has_rung(cx) {
                self.tell_wall_clock();
            } else if !self.sockets_have_work {
                return ControlFlow::Continue(());
            }
        }
        cx.waker().wake_by_ref();
        ControlFlow::Continue(())
    }

    fn drain(&mut self, cx: &mut Context<'_>) -> ControlFlow<()> {
        loop {
            match self.engine.poll(self.clock.now(), cx.waker()) {
                Output::Connect {
                    conn,
                    address,
                    link,
                } => {
                    self.sockets.insert(conn, Socket::open(conn, address, link));
                    self.sockets_have_work = true;
                }
                Output::Send { conn, frame } => {
                    if let Some(socket) = self.sockets.get_mut(&conn) {
                        socket.link.send(frame);
                        self.sockets_have_work = true;
                    }
                }
                Output::Close(conn) => drop(self.sockets.remove(&conn)),
                Output::Call(callback) => self.callbacks.call(callback),
                Output::Errand(errand) => smol::unblock(|| errand.run()).detach(),
                Output::Sleep { until } => {
                    if let Some(at) = until {
                        self.alarm.ring_by(self.clock, at);
                    }
                    self.decoders.dispatch(&self.engine, cx);
                    return ControlFlow::Continue(());
                }
                Output::Done => return ControlFlow::Break(()),
            }
        }
    }

    /// A socket's next request leaves before another is read, so its broker works meanwhile.
    fn serve_sockets(&mut self, cx: &mut Context<'_>) -> ControlFlow<()> {
        self.sockets_have_work = false;
        for conn in self.sockets.keys().copied().collect::<Vec<_>>() {
            while let Some(socket) = self.sockets.get_mut(&conn)
                && let Poll::Ready(input) = socket.poll_input(cx)
            {
                self.engine.handle(self.clock.now(), input);
                self.drain(cx)?;
            }
        }
        ControlFlow::Continue(())
    }

    fn tell_wall_clock(&self) {
        let input = Input::wall_clock(UNIX_EPOCH.elapsed().unwrap_or_default());
        self.engine.handle(self.clock.now(), input);
    }
}

impl Future for Driver {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        match self.drive(cx) {
            ControlFlow::Break(()) => Poll::Ready(()),
            ControlFlow::Continue(()) => Poll::Pending,
        }
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}
