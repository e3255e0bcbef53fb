//! Real clients, a simulated network and a simulated cluster on one virtual clock.

mod clients;
mod driver;
mod faults;
mod network;

use std::collections::BTreeMap;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use fastrand::Rng;
use klamm_core::{
    CloseOptions, ConsumerConfig, Engine, Event, Pending, Poller, ProducerConfig, ProducerHandle,
    ProducerRecord, Receipt, Records, Result, Sender, Time,
};

pub use clients::{Process, ProcessId, SimConsumer, SimProducer};
pub(crate) use driver::Bell;
use driver::Driver;
use network::Network;

use crate::violation::{Checked, ensure};
use crate::{Cluster, ClusterConfig, timeline};

/// More work than this without the clock moving is a busy loop.
const MAX_WORK_AT_ONCE: u32 = 100_000;

/// No call's deadline is this far off, unless a test has asked for it.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

/// A cluster and real clients that a test drives call by call.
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
/// The methods that wait panic if a client spins, floods the brokers or never ends a call.
pub struct World {
    cluster: Cluster,
    network: Network,
    drivers: BTreeMap<usize, Driver>,
    started: usize,
    rng: Rng,
    work_at_once: u32,
}

/// # Clients and time
impl World {
    /// An address for `bootstrap.servers` that leads to any running broker, wherever they move.
    pub const ANY_BROKER: &str = "kafka.invalid:9092";

    /// A world with no topics and no clients. The cluster's seed decides everything random.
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
    ///
    /// # Errors
    ///
    /// As [`ConsumerConfig::from_pairs`].
    pub fn consumer<K: AsRef<str>, V: AsRef<str>>(
        &mut self,
        settings: impl IntoIterator<Item = (K, V)>,
    ) -> Result<SimConsumer> {
        let (name, pairs) = self.complete(settings);
        let (poller, engine) = Poller::new(ConsumerConfig::from_pairs(pairs)?, self.seed());
        let (id, bell) = (self.start(name, engine, None), Bell::new());
        Ok(SimConsumer { id, poller, bell })
    }

    /// Starts a producer with these settings. `bootstrap.servers` is filled in.
    ///
    /// # Errors
    ///
    /// As [`ProducerConfig::from_pairs`].
    pub fn producer<K: AsRef<str>, V: AsRef<str>>(
        &mut self,
        settings: impl IntoIterator<Item = (K, V)>,
    ) -> Result<SimProducer> {
        let (name, pairs) = self.complete(settings);
        let (sender, engine) = Sender::new(ProducerConfig::from_pairs(pairs)?, self.seed());
        let id = self.start(name, engine, Some(ProducerHandle::clone(&sender)));
        Ok(SimProducer { id, sender })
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
    ///
    /// # Errors
    ///
    /// As [`Poller::poll_event`].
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
    ///
    /// # Errors
    ///
    /// As [`Poller::poll_event`].
    pub fn poll_event(
        &mut self,
        consumer: &mut SimConsumer,
        timeout: Duration,
    ) -> Result<Option<Event>> {
        consumer.bell.waker.wake_by_ref();
        let attempt = |world: &mut Self| consumer.bell.take().then(|| world.try_poll(consumer))?;
        self.run_until(timeout, attempt).transpose()
    }

    /// Waits until a producer has taken a record, and gives its result to come.
    ///
    /// # Errors
    ///
    /// When the record was not taken, as [`Sending::poll`](klamm_core::Sending::poll) lists.
    pub fn send(
        &mut self,
        producer: &SimProducer,
        mut record: ProducerRecord<'_>,
    ) -> Result<Pending<Receipt>> {
        let (mut sending, bell) = (producer.sender.send(&mut record), Bell::new());
        let taken = self.run_until(LONGEST_WAIT, |world| {
            let now = Time::new(world.now());
            ready(bell.take().then(|| sending.poll(now, &bell.waker))?)
        });
        taken.expect("a send ends by its deadline")
    }

    /// Waits for a call to end.
    ///
    /// # Errors
    ///
    /// The call's own.
    pub fn wait<T: 'static>(&mut self, mut pending: Pending<T>) -> Result<T> {
        let bell = Bell::new();
        let result = self.run_until(LONGEST_WAIT, |_| poll_if_rung(&mut pending, &bell));
        result.expect("a call ends by its deadline")
    }

    /// Closes a consumer, and waits until it has committed and left.
    ///
    /// # Errors
    ///
    /// As [`Poller::close`].
    pub fn close(&mut self, mut consumer: SimConsumer) -> Result<()> {
        self.wait(consumer.poller.close(CloseOptions::default()))
    }

    /// Closes a producer, and waits until each of its records has been written or has failed.
    ///
    /// # Errors
    ///
    /// As [`Sender::close`].
    pub fn close_producer(&mut self, producer: SimProducer) -> Result<()> {
        self.wait(producer.sender.close(Duration::MAX))
    }
}

impl World {
    /// A new client's name in the timeline, and all its settings.
    fn complete<K: AsRef<str>, V: AsRef<str>>(
        &self,
        settings: impl IntoIterator<Item = (K, V)>,
    ) -> (String, Vec<(String, String)>) {
        let mut pairs = vec![(
            "bootstrap.servers".to_owned(),
            self.cluster.bootstrap_servers(),
        )];
        pairs.extend(
            (settings.into_iter())
                .map(|(key, value)| (key.as_ref().to_owned(), value.as_ref().to_owned())),
        );
        let client_id = pairs.iter().rfind(|(key, _)| key == "client.id");
        let name = client_id.map_or_else(|| format!("c{}", self.started), |(_, name)| name.clone());
        (name, pairs)
    }

    fn seed(&mut self) -> [u8; 32] {
        let mut seed = [0; 32];
        self.rng.fill(&mut seed);
        seed
    }

    fn start(&mut self, name: String, engine: Engine, producer: Option<ProducerHandle>) -> usize {
        let id = self.started;
        let mut driver = Driver::new(id, name, engine, &self.cluster);
        driver.producer = producer.map(|producer| (producer, 0));
        self.drivers.insert(id, driver);
        self.started += 1;
        id
    }

    /// Does some of what is due at this instant, and says whether anything was.
    pub(crate) fn work(&mut self) -> Checked<bool> {
        self.work_at_once += 1;
        ensure!(
            self.work_at_once < MAX_WORK_AT_ONCE,
            Bounds,
            "a client is busy while no time passes"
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
        let event = ready(consumer.poller.poll_event(now, &consumer.bell.waker))?;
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

    pub(crate) fn set_job_time(&mut self, client: &impl Process, time: Duration) {
        if let Some(driver) = self.drivers.get_mut(&client.id().0) {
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

/// Polls a future only if its waker has fired, so that a lost wake-up leaves it waiting.
pub(crate) fn poll_if_rung<F: Future + Unpin>(future: &mut F, bell: &Bell) -> Option<F::Output> {
    bell.take().then(|| poll_now(future, bell))?
}

pub(crate) fn poll_now<F: Future + Unpin>(future: &mut F, bell: &Bell) -> Option<F::Output> {
    ready(Pin::new(future).poll(&mut Context::from_waker(&bell.waker)))
}

fn ready<T>(poll: Poll<T>) -> Option<T> {
    match poll {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}
