//! Consumers and a simulated cluster in lock step, with the consumers' CPU time counted apart.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use klamm_core::{ConnId, ConsumerConfig, Engine, Event, Input, Output, Pending, Poller, Time};
use klamm_sim::{Cluster, ClusterOutput, ConnectionId};

use crate::usage;

/// The virtual time that a call takes, and that an answer does.
const CALL: Duration = Duration::from_micros(2);
const ROUND_TRIP: Duration = Duration::from_millis(1);

const PATIENCE: Duration = Duration::from_secs(600);

pub(crate) struct Rig {
    pub(crate) cluster: Cluster,
    pub(crate) members: Vec<Member>,
    owners: BTreeMap<ConnectionId, (usize, ConnId)>,
    now: Duration,
    /// What the consumers have used.
    pub(crate) cpu: Duration,
}

pub(crate) struct Member {
    pub(crate) poller: Poller,
    engine: Engine,
    driver: Arc<Flag>,
    application: Arc<Flag>,
    wake_at: Option<Duration>,
    inbox: Vec<Input>,
    sockets: BTreeMap<ConnId, ConnectionId>,
}

struct Flag(AtomicBool);

impl Flag {
    fn raised() -> Arc<Self> {
        Arc::new(Self(true.into()))
    }

    fn take(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Rig {
    pub(crate) fn new(cluster: Cluster) -> Self {
        Self {
            cluster,
            members: Vec::new(),
            owners: BTreeMap::new(),
            now: Duration::ZERO,
            cpu: Duration::ZERO,
        }
    }

    /// Adds a consumer that subscribes to `topic`.
    pub(crate) fn join<'a>(&mut self, topic: &str, more: impl Iterator<Item = (&'a str, &'a str)>) {
        let bootstrap = self.cluster.bootstrap_servers();
        let mut pairs = vec![("bootstrap.servers", &*bootstrap), ("group.id", "group")];
        for pair in more {
            pairs.push(pair);
        }
        let mut seed = [0; 32];
        fastrand::Rng::with_seed(self.members.len() as u64).fill(&mut seed);
        let (poller, engine) = Poller::new(ConsumerConfig::from_pairs(pairs).unwrap(), seed);
        poller.subscribe([topic]).unwrap();
        self.members.push(Member {
            poller,
            engine,
            driver: Flag::raised(),
            application: Flag::raised(),
            wake_at: None,
            inbox: Vec::new(),
            sockets: BTreeMap::new(),
        });
    }

    /// Makes a call on the first consumer. Its engine is driven at once, as `klamm-std` does.
    pub(crate) fn call<T>(&mut self, call: impl FnOnce(&mut Poller) -> T) -> T {
        self.now += CALL;
        let outcome = metered(&mut self.cpu, || call(&mut self.members[0].poller));
        self.drive(0);
        outcome
    }

    /// Lets time pass, with nobody polling, until a call has ended.
    pub(crate) fn wait<T: 'static>(&mut self, mut pending: Pending<T>) -> T {
        let mut context = Context::from_waker(Waker::noop());
        loop {
            match std::pin::Pin::new(&mut pending).poll(&mut context) {
                Poll::Ready(outcome) => return outcome.unwrap(),
                Poll::Pending => self.round(),
            }
        }
    }

    /// Lets time pass, with nobody polling.
    pub(crate) fn idle(&mut self, duration: Duration) {
        let until = self.now + duration;
        while self.now < until {
            self.round();
        }
    }

    /// Lets time pass, and gives each member's events to `handle`, until it says that it is done.
    pub(crate) fn poll_until(&mut self, mut handle: impl FnMut(usize, Event) -> bool) {
        loop {
            self.round();
            for index in 0..self.members.len() {
                while let Some(event) = self.next_event(index) {
                    let is_done = metered(&mut self.cpu, || handle(index, event));
                    self.drive(index);
                    if is_done {
                        return;
                    }
                }
            }
        }
    }

    fn next_event(&mut self, index: usize) -> Option<Event> {
        let member = &mut self.members[index];
        member.application.take().then_some(())?;
        let waker = Waker::from(member.application.clone());
        let poll = || member.poller.poll_event(Time::new(self.now), &waker);
        let Poll::Ready(event) = metered(&mut self.cpu, poll) else {
            return None;
        };
        waker.wake();
        Some(event.unwrap())
    }

    fn round(&mut self) {
        self.now += ROUND_TRIP;
        assert!(self.now < PATIENCE, "it takes too long");
        self.cluster.advance(self.now);
        while let Some(output) = self.cluster.poll() {
            let ClusterOutput::Reply(connection, frame) = output else {
                panic!("a broker hung up");
            };
            let (index, conn) = self.owners[&connection];
            let frame = Input::Frame(conn, frame.slice(4..));
            self.members[index].inbox.push(frame);
        }
        (0..self.members.len()).for_each(|index| self.drive(index));
    }

    fn drive(&mut self, index: usize) {
        let member = &mut self.members[index];
        let is_due = member.wake_at.is_some_and(|at| at <= self.now);
        if !(member.driver.take() || is_due || !member.inbox.is_empty()) {
            return;
        }
        for output in metered(&mut self.cpu, || member.drain(Time::new(self.now))) {
            match output {
                Output::Connect { conn, address, .. } => {
                    let is_dialled = |(_, at): &(i32, String)| *at == address.to_string();
                    let (broker, _) = self.cluster.addresses().find(is_dialled).unwrap();
                    let connection = self.cluster.connect(broker).unwrap();
                    self.owners.insert(connection, (index, conn));
                    member.sockets.insert(conn, connection);
                    member.inbox.push(Input::Connected(conn));
                }
                Output::Send { conn, frame } => self.cluster.receive(member.sockets[&conn], &frame),
                Output::Close(conn) => self.cluster.disconnect(member.sockets[&conn]),
                Output::Call(callback) => callback.run(),
                Output::Errand(errand) => errand.run(),
                Output::Sleep { until } => member.wake_at = until.map(Time::elapsed),
                Output::Done => member.wake_at = None,
            }
        }
    }
}

impl Member {
    fn drain(&mut self, now: Time) -> Vec<Output> {
        for input in self.inbox.drain(..) {
            self.engine.handle(now, input);
        }
        let (waker, mut outputs) = (Waker::from(self.driver.clone()), Vec::new());
        while !matches!(outputs.last(), Some(Output::Sleep { .. } | Output::Done)) {
            outputs.push(self.engine.poll(now, &waker));
        }
        outputs
    }
}

pub(crate) fn metered<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let before = usage::cpu();
    let outcome = work();
    *total += usage::cpu() - before;
    outcome
}
