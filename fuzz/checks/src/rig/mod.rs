//! Clients and a simulated cluster on one thread and a virtual clock.
//!
//! Unlike the whole simulation it has no model of what should be delivered, so replies may lie.
//! It holds engines only to the driver contract.

mod driver;

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use klamm_core::record::Compression;
use klamm_core::{
    AdminClient, AdminConfig, AdminHandle, CloseOptions, ConsumerConfig, Event, Pending, Poller,
    ProducerConfig, Result, Sender, Time,
};
use klamm_sim::{Append, Cluster, ClusterConfig, Outcome};

pub use self::driver::Driver;

/// The topic that a rig starts with.
pub const TOPIC: &str = "t";

/// How many records a `read_committed` consumer finds in each of its two partitions.
pub const RECORDS: usize = 5;

const LATENCY: Duration = Duration::from_millis(1);
const LONGEST_SLEEP: Duration = Duration::from_secs(5);
const CLOSE_TIMEOUT: Duration = Duration::from_millis(200);

/// An admin client's is fixed.
const ADMIN_CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// A cluster and its clients.
#[derive(Debug)]
pub struct Rig {
    /// The brokers.
    pub cluster: Cluster,
    /// The consumers, in the order in which they were started.
    pub members: Vec<Member>,
    /// Whether [`Self::step`] runs the engines' jobs.
    pub runs_jobs: bool,
    producer: Option<(Sender, Driver)>,
    admin: Option<(AdminClient, Driver)>,
}

/// The two ends of a consumer.
#[derive(Debug)]
pub struct Member {
    /// The application's end.
    pub consumer: Poller,
    /// The engine's end.
    pub driver: Driver,
}

impl Rig {
    /// A cluster whose [`TOPIC`] holds plain, compressed and aborted batches.
    pub fn new(config: ClusterConfig) -> Self {
        let mut cluster = Cluster::new(config);
        cluster.create_topic(TOPIC, 2).unwrap();
        for at in [(TOPIC, 0), (TOPIC, 1)] {
            let how = |compression, transaction| Append {
                compression,
                transaction,
            };
            cluster.append(at, ["a", "b", "c"]).unwrap();
            (cluster.append_with(at, how(Compression::None, Some(1)), ["aborted"])).unwrap();
            cluster.end_transaction(at, 1, Outcome::Abort).unwrap();
            (cluster.append_with(at, how(Compression::Snappy, None), ["d", "e"])).unwrap();
        }
        Self {
            cluster,
            members: Vec::new(),
            runs_jobs: true,
            producer: None,
            admin: None,
        }
    }

    /// Starts a consumer of this cluster, unless `settings` are refused.
    pub fn start(&mut self, settings: &[(&str, &str)]) -> Result<&mut Poller> {
        let config = ConsumerConfig::from_pairs(self.pairs(settings))?;
        let index = self.members.len();
        let (consumer, engine) = Poller::new(config, [index as u8; 32]);
        let driver = Driver::new(engine, &self.cluster);
        self.members.push(Member { consumer, driver });
        Ok(&mut self.members[index].consumer)
    }

    /// The one producer, which the first call starts with its `settings`.
    pub fn producer(&mut self, settings: &[(&str, &str)]) -> Sender {
        let pairs = self.pairs(settings);
        let (sender, _) = self.producer.get_or_insert_with(|| {
            let (sender, engine) = Sender::new(ProducerConfig::from_pairs(pairs).unwrap(), [0; 32]);
            (sender, Driver::new(engine, &self.cluster))
        });
        sender.clone()
    }

    /// The one admin client, which the first call starts.
    pub fn admin(&mut self) -> AdminHandle {
        let pairs = self.pairs(&[]);
        let (admin, _) = self.admin.get_or_insert_with(|| {
            let (admin, engine) =
                AdminClient::new(AdminConfig::from_pairs(pairs).unwrap(), [0; 32]);
            (admin, Driver::new(engine, &self.cluster))
        });
        AdminHandle::clone(admin)
    }

    /// The virtual clock.
    pub fn now(&self) -> Time {
        Time::new(self.cluster.now())
    }

    /// A consumer's next event.
    pub fn poll(&mut self, member: usize) -> Poll<Result<Event>> {
        let now = self.now();
        self.members[member].consumer.poll_event(now, Waker::noop())
    }

    /// Does what the engines ask, moves on to the next thing that happens, and tells them of it.
    pub fn step(&mut self) {
        self.step_with(|_, _| {});
    }

    /// As [`Self::step`], but each response first passes through `tamper`, with its API key.
    pub fn step_with(&mut self, mut tamper: impl FnMut(i16, &mut Vec<u8>)) {
        let (now, runs_jobs) = (self.now(), self.runs_jobs);
        let (cluster, mut drivers) = self.drivers();
        let wake = drivers
            .iter_mut()
            .filter_map(|it| it.drain(cluster, runs_jobs));
        let wake = wake.fold(now + LONGEST_SLEEP, Time::min).elapsed();
        let wake = wake.min(cluster.next_deadline().unwrap_or(wake));
        cluster.advance(wake.max((now + LATENCY).elapsed()));

        drivers.iter_mut().for_each(|it| it.finish_dials(cluster));
        while let Some(output) = cluster.poll() {
            for driver in &mut drivers {
                driver.receive(cluster, &output, &mut tamper);
            }
        }
    }

    /// Closes every client, and checks that each ends in time with no socket open.
    pub fn close_all(&mut self, mut tamper: impl FnMut(i16, &mut Vec<u8>)) {
        let (now, mut closes) = (self.now(), Vec::new());
        for Member { consumer, driver } in &mut self.members {
            closes.push(consumer.close(CloseOptions::default().timeout(CLOSE_TIMEOUT)));
            driver.expect_done_by(now + CLOSE_TIMEOUT);
        }
        if let Some((sender, driver)) = &mut self.producer {
            closes.push(sender.close(CLOSE_TIMEOUT));
            driver.expect_done_by(now + CLOSE_TIMEOUT);
        }
        if let Some((admin, driver)) = &mut self.admin {
            closes.push(admin.close());
            driver.expect_done_by(now + ADMIN_CLOSE_TIMEOUT);
        }
        while !self.drivers().1.iter().all(|driver| driver.is_done()) {
            self.step_with(&mut tamper);
        }
        assert!(closes.iter_mut().all(|close| result(close).is_some()));
        if let Some(status) = self.producer.as_ref().map(|(sender, _)| sender.status()) {
            let ended = status.records_written + status.records_failed;
            assert_eq!((ended, status.buffered_bytes), (status.records_sent, 0));
        }
    }

    /// Every client's driver, beside the cluster that it talks to.
    fn drivers(&mut self) -> (&mut Cluster, Vec<&mut Driver>) {
        let drivers = (self.members.iter_mut().map(|member| &mut member.driver))
            .chain(self.producer.as_mut().map(|(_, driver)| driver))
            .chain(self.admin.as_mut().map(|(_, driver)| driver));
        (&mut self.cluster, drivers.collect())
    }

    fn pairs<'a>(&self, settings: &[(&'a str, &str)]) -> Vec<(&'a str, String)> {
        let mut pairs = vec![("bootstrap.servers", self.cluster.bootstrap_servers())];
        pairs.extend(settings.iter().map(|&(key, value)| (key, value.to_owned())));
        pairs
    }
}

/// Takes the result of a call, if it has ended.
pub fn result<T: 'static>(pending: &mut Pending<T>) -> Option<Result<T>> {
    match Pin::new(pending).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => Some(result),
        Poll::Pending => None,
    }
}
