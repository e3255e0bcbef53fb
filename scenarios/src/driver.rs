//! The drivers under test. To add one, implement [`Polling`] and list it in [`Driver::ALL`].

use std::future::{pending, poll_fn};
use std::ops::Deref;
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use klamm_core::{
    AdminConfig, CloseOptions, ConsumerConfig, ConsumerHandle, Engine, Event, Input, Pending,
    Poller, ProducerConfig, ProducerRecord, Receipt, Records, Result, Sender, Time,
};
use klamm_drivers::{on_mio, on_tokio};
use smol::Timer;
use smol::future::{FutureExt, yield_now};

use crate::admin::{self, Administering};
use crate::{Producer, Producing};

/// A driver's consumer behind blocking calls.
///
/// Its IO must go on between those calls, since scenarios wait on the handle from any thread.
pub trait Polling: Deref<Target = ConsumerHandle> + Send {
    /// The next records, or none if `timeout` passes first.
    fn poll(&mut self, timeout: Duration) -> Result<Records>;

    /// The next event, unless `timeout` passes first.
    fn poll_event(&mut self, timeout: Duration) -> Result<Option<Event>>;

    /// Closes the consumer and waits for the outcome.
    fn close(self: Box<Self>, options: CloseOptions) -> Result<()>;
}

/// One way to drive the core.
#[derive(Clone, Copy, Debug)]
pub struct Driver {
    /// The end of its tests' names.
    pub name: &'static str,
    /// Creates a consumer.
    pub open: fn(ConsumerConfig) -> Result<Box<dyn Polling>>,
    /// Creates an admin client.
    pub open_admin: fn(AdminConfig) -> Result<Box<dyn Administering>>,
    /// Creates a producer.
    pub produce: fn(ProducerConfig) -> Result<Producer>,
}

impl Driver {
    /// The first runs the whole matrix by default. The others run the classic protocol on the
    /// shared broker, and the rest under `full`.
    pub const ALL: &[Self] = &[
        Self {
            name: "std",
            open: |config| Ok(Box::new(klamm_std::Consumer::new(config)?)),
            open_admin: |config| Ok(Box::new(klamm_std::Admin::new(config)?)),
            produce: |config| Ok(Box::new(klamm_std::Producer::new(config)?)),
        },
        Self {
            name: "smol",
            open: |config| Ok(Box::new(klamm_smol::Consumer::new(config)?)),
            open_admin: |config| Ok(Box::new(klamm_smol::Admin::new(config)?)),
            produce: |config| Ok(Box::new(klamm_smol::Producer::new(config)?)),
        },
        Self {
            name: "mio",
            open_admin: |config| Ok(admin::embed(config, drive_on_mio)),
            open: |config| {
                Ok(Embedded::start(
                    |seed| Poller::new(config, seed),
                    drive_on_mio,
                ))
            },
            produce: |config| {
                Ok(Embedded::start(
                    |seed| Sender::new(config, seed),
                    drive_on_mio,
                ))
            },
        },
        Self {
            name: "tokio",
            open_admin: |config| Ok(admin::embed(config, drive_on_tokio)),
            open: |config| {
                Ok(Embedded::start(
                    |seed| Poller::new(config, seed),
                    drive_on_tokio,
                ))
            },
            produce: |config| {
                Ok(Embedded::start(
                    |seed| Sender::new(config, seed),
                    drive_on_tokio,
                ))
            },
        },
    ];
}

impl Polling for klamm_std::Consumer {
    fn poll(&mut self, timeout: Duration) -> Result<Records> {
        self.poll(timeout)
    }

    fn poll_event(&mut self, timeout: Duration) -> Result<Option<Event>> {
        self.poll_event(timeout)
    }

    fn close(self: Box<Self>, options: CloseOptions) -> Result<()> {
        self.close_with(options)
    }
}

impl Polling for klamm_smol::Consumer {
    fn poll(&mut self, timeout: Duration) -> Result<Records> {
        within(timeout, self.poll()).unwrap_or_else(|| Ok(self.no_records()))
    }

    fn poll_event(&mut self, timeout: Duration) -> Result<Option<Event>> {
        within(timeout, self.poll_event()).transpose()
    }

    fn close(self: Box<Self>, options: CloseOptions) -> Result<()> {
        smol::block_on(self.close_with(options))
    }
}

/// The core under an example driver. Scenarios block their own thread, so the driver gets another.
struct Embedded<C> {
    client: C,
    origin: Instant,
}

impl<C> Embedded<C> {
    fn start(new: impl FnOnce([u8; 32]) -> (C, Engine), drive: fn(Engine, Instant)) -> Box<Self> {
        let (client, engine) = new(seed());
        let origin = Instant::now();
        // A send may come before the driver's thread has started.
        engine.handle(Time::ZERO, Input::wall_clock(UNIX_EPOCH.elapsed().unwrap()));
        thread::spawn(move || drive(engine, origin));
        Box::new(Self { client, origin })
    }

    fn now(&self) -> Time {
        Time::new(self.origin.elapsed())
    }
}

pub(crate) fn seed() -> [u8; 32] {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).expect("the system has randomness");
    seed
}

fn drive_on_mio(engine: Engine, origin: Instant) {
    let driver = on_mio::Driver::new(engine, origin);
    let ended = driver.and_then(|mut driver| driver.run_until(pending::<()>()));
    ended.expect("the poller works");
}

fn drive_on_tokio(engine: Engine, origin: Instant) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime
        .expect("a runtime starts")
        .block_on(on_tokio::drive(engine, origin));
}

impl Polling for Embedded<Poller> {
    fn poll(&mut self, timeout: Duration) -> Result<Records> {
        let poll = poll_fn(|cx| {
            let now = self.now();
            self.client.poll_records(now, cx.waker())
        });
        within(timeout, poll).unwrap_or_else(|| Ok(self.no_records()))
    }

    fn poll_event(&mut self, timeout: Duration) -> Result<Option<Event>> {
        let poll = poll_fn(|cx| {
            let now = self.now();
            self.client.poll_event(now, cx.waker())
        });
        within(timeout, poll).transpose()
    }

    fn close(mut self: Box<Self>, options: CloseOptions) -> Result<()> {
        smol::block_on(self.client.close(options))
    }
}

impl Producing for Embedded<Sender> {
    fn send(&self, mut record: ProducerRecord<'_>) -> Result<Pending<Receipt>> {
        let mut sending = self.client.send(&mut record);
        smol::block_on(poll_fn(|cx| sending.poll(self.now(), cx.waker())))
    }

    fn close_within(self: Box<Self>, timeout: Duration) -> Result<()> {
        smol::block_on(self.client.close(timeout))
    }
}

impl<C: Deref> Deref for Embedded<C> {
    type Target = C::Target;

    fn deref(&self) -> &C::Target {
        &self.client
    }
}

/// Blocks on `future`, and cancels it after `timeout`.
fn within<T>(timeout: Duration, future: impl Future<Output = T>) -> Option<T> {
    let give_up = async {
        Timer::after(timeout).await;
        // A future that has only yielded gets another go, even with a timeout of zero.
        yield_now().await;
        None
    };
    smol::block_on(async { Some(future.await) }.or(give_up))
}
