//! Runs an engine on threads.
//!
//! There is no thread for the engine itself. Whichever thread gives it input or wakes it carries
//! out its outputs, none of which blocks. So a response is followed by the next request, and a
//! commit leaves, without a thread switch.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Wake, Waker};
use std::thread;
use std::time::{Instant, SystemTime};

use bytes::Bytes;
use klamm_core::{Address, CloseReason, ConnId, Engine, Errand, Input, Job, Output, Time};
use tracing::error;

use crate::alarm::Alarm;
use crate::callbacks::Callbacks;
use crate::socket::{Sent, Socket};
use crate::workers::Workers;
use crate::{Error, Result, lock, wait};

/// Room for a decompressor's tables, and for an application's log subscriber or assignor.
const STACK_SIZE: usize = 1 << 20;

/// The application's link to its driver, which lives for as long as its own threads do.
#[derive(Clone, Debug)]
pub(crate) struct Remote {
    origin: Instant,
    driver: Weak<Driver>,
}

struct Driver {
    engine: Engine,
    origin: Instant,
    waker: Waker,
    /// Wishes for a drain. The thread that raises it from zero grants them all.
    wishes: AtomicUsize,
    stopped: AtomicBool,
    sockets: Mutex<HashMap<ConnId, Arc<Socket>>>,
    callbacks: Mutex<Callbacks>,
    alarm: Alarm,
    workers: Workers,
}

pub(crate) fn seed() -> Result<[u8; 32]> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(|error| Error::System(format!("no randomness: {error}")))?;
    Ok(seed)
}

pub(crate) fn start(engine: Engine) -> Result<Remote> {
    let origin = Instant::now();
    let driver = Arc::new_cyclic(|driver| Driver {
        engine,
        origin,
        waker: Arc::new(Wakeup(driver.clone())).into(),
        wishes: AtomicUsize::new(0),
        stopped: AtomicBool::new(false),
        sockets: Mutex::default(),
        callbacks: Mutex::default(),
        alarm: Alarm::default(),
        workers: Workers::default(),
    });
    let timer = driver.spawn("klamm-timer", |driver| {
        while driver.alarm.wait(|| driver.now()) {
            driver.tick();
        }
    });
    timer.map_err(|error| Error::System(format!("no thread: {error}")))?;
    driver.tick();
    let driver = Arc::downgrade(&driver);
    Ok(Remote { origin, driver })
}

impl Remote {
    #[inline]
    pub(crate) fn now(&self) -> Time {
        Time::new(self.origin.elapsed())
    }

    /// Says whether there was a job to run.
    pub(crate) fn run_job(&self) -> bool {
        let job = self
            .driver
            .upgrade()
            .and_then(|driver| driver.engine.take_job());
        job.map(Job::run).is_some()
    }
}

impl Driver {
    fn now(&self) -> Time {
        Time::new(self.origin.elapsed())
    }

    fn tick(self: &Arc<Self>) {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.give(Input::wall_clock(since_1970));
    }

    fn give(self: &Arc<Self>, input: Input) {
        self.engine.handle(self.now(), input);
        self.pump();
    }

    /// Sees to it that the engine is drained: by this thread, or by the one that is at it already.
    fn pump(self: &Arc<Self>) {
        if self.wishes.fetch_add(1, Ordering::AcqRel) > 0 {
            return;
        }
        let _guard = StopOnPanic::new(self);
        let mut granting = 1;
        while granting > 0 {
            self.drain();
            granting = self.wishes.fetch_sub(granting, Ordering::AcqRel) - granting;
        }
        self.dispatch_jobs();
    }

    fn drain(self: &Arc<Self>) {
        while !self.stopped.load(Ordering::Acquire) {
            match self.engine.poll(self.now(), &self.waker) {
                Output::Connect {
                    conn,
                    address,
                    link,
                } => self.open(conn, address, Socket::new(link)),
                Output::Send { conn, frame } => self.send(conn, frame),
                Output::Close(conn) => lock(&self.sockets)
                    .remove(&conn)
                    .iter()
                    .for_each(|s| s.close()),
                Output::Call(callback) => {
                    if let Err(error) = lock(&self.callbacks).call(callback) {
                        error!(%error, "a callback could not be run");
                    }
                }
                Output::Errand(errand) => {
                    if let Err(error) = send_on(errand) {
                        error!(%error, "a login's errand could not be run");
                    }
                }
                Output::Sleep { until } => {
                    return until.into_iter().for_each(|at| self.alarm.ring_by(at));
                }
                Output::Done => self.stop(),
            }
        }
    }

    fn open(self: &Arc<Self>, conn: ConnId, address: Address, socket: Socket) {
        let socket = Arc::new(socket);
        lock(&self.sockets).insert(conn, socket.clone());
        let reader = self.spawn("klamm-read", move |driver| {
            let Err(reason) = driver.read(conn, &address, &socket);
            driver.give(Input::Closed(conn, reason));
        });
        self.fail_if(conn, reader);
    }

    fn read(
        self: &Arc<Self>,
        conn: ConnId,
        address: &Address,
        socket: &Socket,
    ) -> Result<!, CloseReason> {
        let stream = socket.connect(address)?;
        self.give(Input::Connected(conn));
        loop {
            let frame = socket.read_frame(&stream)?;
            // Decoding here finds the bytes still in this core's cache.
            self.workers.begin_shift();
            self.give(Input::Frame(conn, frame));
            while let Some(job) = self.engine.take_job_from(conn) {
                job.run();
            }
            self.workers.end_shift();
            self.dispatch_jobs();
        }
    }

    fn send(self: &Arc<Self>, conn: ConnId, frame: Bytes) {
        let Some(socket) = lock(&self.sockets).get(&conn).cloned() else {
            return;
        };
        let sent = socket.send(frame).and_then(|sent| match sent {
            Sent::Done => Ok(()),
            Sent::NeedsWriter => self.spawn("klamm-write", move |driver| {
                driver.fail_if(conn, socket.write_until_closed());
            }),
        });
        self.fail_if(conn, sent);
    }

    fn fail_if(self: &Arc<Self>, conn: ConnId, outcome: io::Result<()>) {
        if let Err(error) = outcome {
            self.give(Input::Closed(conn, error.into()));
        }
    }

    fn dispatch_jobs(self: &Arc<Self>) {
        if !self.workers.has_spare_core() || !self.engine.has_job() || self.workers.call() {
            return;
        }
        let worker = self.spawn("klamm-codec", |driver| {
            loop {
                while let Some(job) = driver.engine.take_job() {
                    driver.dispatch_jobs();
                    job.run();
                }
                if !driver.workers.rest(|| driver.dispatch_jobs()) {
                    return;
                }
            }
        });
        // A poll that waits runs jobs itself, so the work is late but not lost.
        if worker.is_err() {
            self.workers.end_shift();
        }
    }

    fn spawn(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> io::Result<()> {
        let driver = self.clone();
        let thread = thread::Builder::new()
            .name(name.into())
            .stack_size(STACK_SIZE);
        let body = move || {
            wait::mark_as_driver_thread();
            let _guard = StopOnPanic::new(&driver);
            work(&driver);
        };
        thread.spawn(body).map(drop)
    }

    /// Ends every thread. The last one drops the engine, which fails any call that still waits.
    fn stop(&self) {
        self.stopped.store(true, Ordering::Release);
        lock(&self.sockets)
            .drain()
            .for_each(|(_, socket)| socket.close());
        self.alarm.stop();
        self.workers.stop();
    }
}

/// Errands are rare, so each gets a thread. That does not hold the driver, which a token callback
/// that hangs would keep from ending.
fn send_on(errand: Errand) -> io::Result<()> {
    let thread = thread::Builder::new().name("klamm-login".into());
    let body = || {
        wait::mark_as_driver_thread();
        errand.run();
    };
    thread.spawn(body).map(drop)
}

struct Wakeup(Weak<Driver>);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        if let Some(driver) = self.0.upgrade() {
            driver.pump();
        }
    }
}

/// A driver with a thread missing would hang its application. A stopped one fails its calls.
struct StopOnPanic<'a> {
    driver: &'a Driver,
    /// Records that a panicking application drops are put back through here, and that is fine.
    was_panicking: bool,
}

impl<'a> StopOnPanic<'a> {
    fn new(driver: &'a Driver) -> Self {
        let was_panicking = thread::panicking();
        Self {
            driver,
            was_panicking,
        }
    }
}

impl Drop for StopOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() && !self.was_panicking {
            self.driver.stop();
        }
    }
}
