//! Real consumers, a simulated network and a simulated cluster on one virtual clock.

mod driver;
mod network;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use fastrand::Rng;
use klamm_core::{
    CloseOptions, ConsumerConfig, ConsumerHandle, Event, Pending, Poller, Records, Result, Time,
};

pub(crate) use driver::Bell;
use driver::Driver;
use network::Network;

use crate::violation::{Checked, ensure};
use crate::{Cluster, ClusterConfig, timeline};

/// More work than this without the clock moving is a busy loop.
const MAX_WORK_AT_ONCE: u32 = 100_000;

/// No call's deadline is this far off, unless a test has asked for it.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

/// A cluster and real consumers that a test drives call by call.
///
/// Time passes only inside the methods that wait, and costs nothing: a session timeout is over in
/// microseconds. The same calls give the same bytes.
///
/// ```
/// # use std::time::Duration;
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let mut world = klamm_sim::World::default();
/// world.cluster().create_topic("orders", 1)?;
/// world.cluster().append(("orders", 0), ["first", "second"])?;
///
/// let mut consumer = world.consumer([("group.id", "billing")])?;
/// consumer.subscribe(["orders"])?;
/// let records = world.poll(&mut consumer, Duration::from_secs(5))?;
/// world.wait(records.commit())?;
/// assert_eq!(world.cluster().committed("billing", ("orders", 0)), Some(2));
/// # Ok(()) }
/// ```
///
/// # Panics
///
/// The methods that wait panic if a consumer spins, floods the brokers or never ends a call.
pub struct World {
    cluster: Cluster,
    network: Network,
    drivers: BTreeMap<usize, Driver>,
    started: usize,
    rng: Rng,
    work_at_once: u32,
}

/// A consumer in a [`World`]. It derefs to the handle that every Klamm consumer has.
pub struct SimConsumer {
    id: usize,
    pub(crate) poller: Poller,
    pub(crate) bell: Bell,
}

/// # Consumers and time
impl World {
    /// An address for `bootstrap.servers` that leads to any running broker, wherever they move.
    pub const ANY_BROKER: &str = "kafka.invalid:9092";

    /// A world with no topics and no consumers. The cluster's seed decides everything random.
    pub fn new(config: ClusterConfig) -> Self {
        let mut rng = Rng::with_seed(!config.seed);
        Self {
            cluster: Cluster::new(config),
            network: Network::new(rng.u64(..)),
            drivers: BTreeMap::new(),
            started: 0,
            rng,
            work_at_once: 0,
        }
    }

    /// The cluster's controls and observers.
    pub fn cluster(&mut self) -> &mut Cluster {
        &mut self.cluster
    }

    /// The time since the world began.
    pub fn now(&self) -> Duration {
        self.cluster.now()
    }

    /// A hash of every byte that has crossed the network, and of when it did.
    pub fn digest(&self) -> u64 {
        self.network.digest()
    }

    /// Starts a consumer with these settings. `bootstrap.servers` is filled in.
    pub fn consumer<K: AsRef<str>, V: AsRef<str>>(
        &mut self,
        settings: impl IntoIterator<Item = (K, V)>,
    ) -> Result<SimConsumer> {
        let id = self.started;
        let mut pairs = vec![(
            "bootstrap.servers".to_owned(),
            self.cluster.bootstrap_servers(),
        )];
        pairs.extend(
            (settings.into_iter())
                .map(|(key, value)| (key.as_ref().to_owned(), value.as_ref().to_owned())),
        );
        let client_id = pairs.iter().rfind(|(key, _)| key == "client.id");
        let name = client_id.map_or_else(|| format!("c{id}"), |(_, name)| name.clone());
        let mut seed = [0; 32];
        self.rng.fill(&mut seed);
        let (poller, engine) = Poller::new(ConsumerConfig::from_pairs(pairs)?, seed);
        self.drivers
            .insert(id, Driver::new(id, name, engine, &self.cluster));
        self.started += 1;
        let bell = Bell::new();
        Ok(SimConsumer { id, poller, bell })
    }

    /// Lets time pass. Consumers heartbeat, fetch and commit, but nobody polls them.
    pub fn run_for(&mut self, duration: Duration) {
        self.run_until(duration, |_| None::<()>);
    }

    /// Lets time pass until `attempt` gives a value, for at most `timeout`.
    pub fn run_until<T>(
        &mut self,
        timeout: Duration,
        mut attempt: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<T> {
        let deadline = self.now().saturating_add(timeout);
        loop {
            if let Some(value) = attempt(self) {
                return Some(value);
            }
            if !self
                .work()
                .unwrap_or_else(|violation| panic!("{violation}"))
            {
                if self.now() >= deadline {
                    return None;
                }
                self.advance(
                    self.next_deadline()
                        .map_or(deadline, |next| next.min(deadline)),
                );
            }
        }
    }

    /// Waits for records, and gives none if `timeout` passes first. Other events are dropped.
    pub fn poll(&mut self, consumer: &mut SimConsumer, timeout: Duration) -> Result<Records> {
        let deadline = self.now().saturating_add(timeout);
        loop {
            match self.poll_event(consumer, deadline - self.now())? {
                Some(Event::Records(records)) => return Ok(records),
                Some(_) => {}
                None => return Ok(consumer.poller.no_records()),
            }
        }
    }

    /// Waits for the next event, for at most `timeout`.
    pub fn poll_event(
        &mut self,
        consumer: &mut SimConsumer,
        timeout: Duration,
    ) -> Result<Option<Event>> {
        consumer.bell.waker.wake_by_ref();
        let attempt = |world: &mut Self| consumer.bell.take().then(|| world.try_poll(consumer))?;
        self.run_until(timeout, attempt).transpose()
    }

    /// Waits for a call to end.
    pub fn wait<T: 'static>(&mut self, mut pending: Pending<T>) -> Result<T> {
        let bell = Bell::new();
        let result = self.run_until(LONGEST_WAIT, |_| poll_if_rung(&mut pending, &bell));
        result.expect("a call ends by its deadline")
    }

    /// Closes a consumer, and waits until it has committed and left.
    pub fn close(&mut self, mut consumer: SimConsumer) -> Result<()> {
        self.wait(consumer.poller.close(CloseOptions::default()))
    }
}

/// # Faults between a consumer and the brokers
impl World {
    /// Kills a consumer's process: its sockets close, and it says nothing more.
    pub fn crash(&mut self, consumer: SimConsumer) {
        for conn in self
            .drivers
            .remove(&consumer.id)
            .iter()
            .flat_map(Driver::sockets)
        {
            self.network.close(&mut self.cluster, (consumer.id, conn));
        }
    }

    /// Stops a consumer's heartbeats, fetches and timers for a while, as a long pause of its
    /// process would.
    pub fn freeze(&mut self, consumer: &SimConsumer, duration: Duration) {
        let until = self.now().saturating_add(duration);
        if let Some(driver) = self.drivers.get_mut(&consumer.id) {
            driver.frozen_until = until;
        }
    }

    /// Adds about this much to the journey of each of a consumer's packets.
    pub fn set_latency(&mut self, consumer: &SimConsumer, latency: Duration) {
        self.network.set_latency(consumer.id, latency);
    }

    /// From now on, each reply reaches this consumer in several pieces.
    pub fn split_replies(&mut self, consumer: &SimConsumer) {
        self.network.fragment(consumer.id);
    }

    /// Holds up everything between a consumer and a broker for a while.
    pub fn block(&mut self, consumer: &SimConsumer, broker: i32, duration: Duration) {
        self.network
            .block(consumer.id, broker, self.now().saturating_add(duration));
    }

    /// Resets a consumer's `nth` socket, counted round and round. What was on its way is lost.
    pub fn cut(&mut self, consumer: &SimConsumer, nth: usize) {
        self.network.cut(&mut self.cluster, consumer.id, nth);
    }

    /// Makes a consumer's `nth` socket drop everything for ever, with no word to either end.
    pub fn silence(&mut self, consumer: &SimConsumer, nth: usize) {
        self.network.silence(consumer.id, nth);
    }

    /// Makes one broker, or none, unreachable for all consumers while it goes on leading.
    pub fn isolate(&mut self, broker: Option<i32>) {
        self.network.isolated = broker;
    }
}

impl World {
    /// Does some of what is due at this instant, and says whether anything was.
    pub(crate) fn work(&mut self) -> Checked<bool> {
        self.work_at_once += 1;
        ensure!(
            self.work_at_once < MAX_WORK_AT_ONCE,
            Bounds,
            "a consumer is busy while no time passes"
        );
        let mut worked = false;
        for driver in self.drivers.values_mut() {
            worked |= driver.work(&mut self.cluster, &mut self.network)?;
        }
        if worked {
            self.drivers.retain(|_, driver| !driver.done);
            return Ok(true);
        }
        timeline::focus(self.now(), "");
        let Some(((id, conn), arrival)) = self.network.deliver(&mut self.cluster) else {
            return Ok(false);
        };
        if let Some(driver) = self.drivers.get_mut(&id) {
            driver.inbox.push_back((conn, arrival));
        }
        Ok(true)
    }

    pub(crate) fn next_deadline(&self) -> Option<Duration> {
        let drivers = self.drivers.values().filter_map(Driver::next_deadline);
        drivers
            .chain(self.network.next_deadline())
            .chain(self.cluster.next_deadline())
            .min()
    }

    pub(crate) fn advance(&mut self, now: Duration) {
        if now > self.now() {
            self.work_at_once = 0;
        }
        timeline::focus(now, "");
        self.cluster.advance(now);
    }

    pub(crate) fn try_poll(&mut self, consumer: &mut SimConsumer) -> Option<Result<Event>> {
        let now = Time::new(self.now());
        let Poll::Ready(event) = consumer.poller.poll_event(now, &consumer.bell.waker) else {
            return None;
        };
        if let (Ok(Event::Records(_)), Some(driver)) = (&event, self.drivers.get_mut(&consumer.id))
        {
            driver.requests.1 = 0;
        }
        Some(event)
    }

    /// Checks that no engine sleeps with something to do.
    pub(crate) fn probe(&mut self) -> Checked {
        (self.drivers.values_mut()).try_for_each(|driver| driver.probe(&self.cluster))
    }

    pub(crate) fn set_job_time(&mut self, consumer: &SimConsumer, time: Duration) {
        if let Some(driver) = self.drivers.get_mut(&consumer.id) {
            driver.job_time = time;
        }
    }
}

impl Default for World {
    fn default() -> Self {
        Self::new(ClusterConfig::default())
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World")
            .field("cluster", &self.cluster)
            .finish_non_exhaustive()
    }
}

impl Deref for SimConsumer {
    type Target = ConsumerHandle;

    fn deref(&self) -> &ConsumerHandle {
        &self.poller
    }
}

impl fmt::Debug for SimConsumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimConsumer")
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}

/// Polls a future only if its waker has fired, so that a lost wake-up leaves it waiting.
pub(crate) fn poll_if_rung<F: Future + Unpin>(future: &mut F, bell: &Bell) -> Option<F::Output> {
    match bell
        .take()
        .then(|| Pin::new(future).poll(&mut Context::from_waker(&bell.waker)))?
    {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}
