//! Drives one client's [`Engine`] as strictly as its contract allows: it is polled only after
//! input, at the time that it asked for, and when its waker fires.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};
use std::time::Duration;

use klamm_core::{CloseReason, ConnId, Engine, Input, Job, Link, Output, ProducerHandle, Time};

use super::network::{Arrival, Network};
use crate::violation::{Checked, ensure};
use crate::{Cluster, Invariant, timeline};

/// A loop that waits only for replies makes four times as many in a second.
const MAX_REQUESTS_PER_SECOND: u32 = 500;
const MAX_OUTPUTS_AT_ONCE: u32 = 10_000;

/// A waker that remembers being woken.
pub(crate) struct Bell {
    rung: Arc<Rung>,
    pub(crate) waker: Waker,
}

struct Rung(AtomicBool);

impl Wake for Rung {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Bell {
    /// It starts rung, because a first poll needs no invitation.
    pub(crate) fn new() -> Self {
        let rung = Arc::new(Rung(AtomicBool::new(true)));
        let waker = rung.clone().into();
        Self { rung, waker }
    }

    pub(crate) fn has_rung(&self) -> bool {
        self.rung.0.load(Ordering::Relaxed)
    }

    pub(crate) fn take(&self) -> bool {
        self.has_rung() && self.rung.0.swap(false, Ordering::Relaxed)
    }
}

pub(super) struct Driver {
    id: usize,
    pub(super) name: String,
    engine: Engine,
    bell: Bell,
    links: BTreeMap<ConnId, Link>,
    pub(super) inbox: VecDeque<(ConnId, Arrival)>,
    sleep_until: Option<Duration>,
    pub(super) frozen_until: Duration,
    /// How long a job takes. The newest of those that are under way finishes first.
    pub(super) job_time: Duration,
    jobs: Vec<Job>,
    jobs_done_at: Option<Duration>,
    /// When counting began, and the requests since. A delivery starts the count again.
    pub(super) requests: (Duration, u32),
    /// If it drives a producer, that and how many of its records had ended at the last request.
    pub(super) producer: Option<(ProducerHandle, u64)>,
    pub(super) done: bool,
}

impl Driver {
    pub(super) fn new(id: usize, name: String, engine: Engine, cluster: &Cluster) -> Self {
        engine.handle(
            Time::new(cluster.now()),
            Input::WallClock(cluster.timestamp()),
        );
        Self {
            id,
            name,
            engine,
            bell: Bell::new(),
            links: BTreeMap::new(),
            inbox: VecDeque::new(),
            sleep_until: None,
            frozen_until: Duration::ZERO,
            job_time: Duration::ZERO,
            jobs: Vec::new(),
            jobs_done_at: None,
            requests: (Duration::ZERO, 0),
            producer: None,
            done: false,
        }
    }

    pub(super) fn sockets(&self) -> impl Iterator<Item = ConnId> {
        self.links.keys().copied()
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        let at_once = (self.bell.has_rung() || !self.inbox.is_empty()).then_some(Duration::ZERO);
        let first = [at_once, self.sleep_until, self.jobs_done_at]
            .into_iter()
            .flatten()
            .min()?;
        Some(first.max(self.frozen_until))
    }

    /// Does what is due, and says whether anything was.
    pub(super) fn work(&mut self, cluster: &mut Cluster, network: &mut Network) -> Checked<bool> {
        let now = cluster.now();
        if self.next_deadline().is_none_or(|deadline| deadline > now) {
            return Ok(false);
        }
        timeline::focus(now, &self.name);
        let mut must_poll = self.sleep_until.is_some_and(|until| until <= now);
        if let Some((conn, arrival)) = self.inbox.pop_front() {
            must_poll |= self.receive(Time::new(now), conn, arrival)?;
        }
        if self.jobs_done_at.take_if(|at| *at <= now).is_some() {
            self.jobs.drain(..).rev().for_each(Job::run);
            self.take_jobs(now);
        }
        if self.bell.take() | must_poll {
            self.drain(cluster, network)?;
            self.take_jobs(now);
        }
        Ok(true)
    }

    /// Checks that a sleeping engine has nothing to do, by giving it input that changes nothing.
    pub(super) fn probe(&mut self, cluster: &Cluster) -> Checked {
        let now = cluster.now();
        if self.frozen_until > now || self.next_deadline().is_some_and(|deadline| deadline <= now) {
            return Ok(());
        }
        timeline::focus(now, &self.name);
        let name = &self.name;
        ensure!(
            !self.jobs.is_empty() || !self.engine.has_job(),
            Wakeups,
            "{name}'s engine slept with a job to give"
        );
        self.engine
            .handle(Time::new(now), Input::WallClock(cluster.timestamp()));
        match self.engine.poll(Time::new(now), &self.bell.waker) {
            Output::Sleep { until } => self.sleep_until = until.map(Time::elapsed),
            Output::Send { frame, .. } => {
                let key = frame.get(4..6).unwrap_or_default();
                return Err(Invariant::Wakeups.broken(format!(
                    "{name}'s engine slept with a request (key {key:?}) to send"
                )));
            }
            output => {
                return Err(
                    Invariant::Wakeups.broken(format!("{name}'s engine slept on {output:?}"))
                );
            }
        }
        Ok(())
    }

    /// Says whether the engine got any input.
    fn receive(&mut self, now: Time, conn: ConnId, arrival: Arrival) -> Checked<bool> {
        let Some(link) = self.links.get_mut(&conn) else {
            return Ok(false);
        };
        let reason = match arrival {
            Arrival::Connected => {
                self.engine.handle(now, Input::Connected(conn));
                return Ok(true);
            }
            Arrival::Bytes(bytes) => {
                let mut rest = &bytes[..];
                while !rest.is_empty() {
                    let mut buf = link.take_read_buf();
                    let (read, later) = rest.split_at(buf.len().min(rest.len()));
                    buf[..read.len()].copy_from_slice(read);
                    (link.finish_read(buf, read.len()))
                        .map_err(|why| Invariant::Errors.broken(why))?;
                    rest = later;
                }
                let frames = std::iter::from_fn(|| link.next_frame());
                let handled =
                    frames.map(|frame| self.engine.handle(now, Input::Frame(conn, frame)));
                return Ok(handled.count() > 0);
            }
            Arrival::Refused => CloseReason::Io("connection refused".into()),
            Arrival::Closed => CloseReason::Eof,
        };
        self.links.remove(&conn);
        self.engine.handle(now, Input::Closed(conn, reason));
        Ok(true)
    }

    fn drain(&mut self, cluster: &mut Cluster, network: &mut Network) -> Checked {
        let now = cluster.now();
        for _ in 0..MAX_OUTPUTS_AT_ONCE {
            match self.engine.poll(Time::new(now), &self.bell.waker) {
                Output::Connect {
                    conn,
                    address,
                    link,
                } => {
                    self.count_request(now)?;
                    self.links.insert(conn, link);
                    network.dial(cluster, (self.id, conn), &address.to_string());
                }
                Output::Send { conn, frame } => {
                    self.count_request(now)?;
                    let Some(link) = self.links.get_mut(&conn) else {
                        continue;
                    };
                    link.send(frame);
                    while let Some(bytes) = link.take_write_buf() {
                        network.write(now, (self.id, conn), bytes.clone());
                        let written = bytes.len();
                        link.finish_write(bytes, written);
                    }
                }
                Output::Close(conn) => {
                    self.links.remove(&conn);
                    network.close(cluster, (self.id, conn));
                }
                Output::Call(callback) => callback.run(),
                Output::Errand(errand) => errand.run(),
                Output::Sleep { until } => {
                    self.sleep_until = until.map(Time::elapsed);
                    let ahead = self.sleep_until.is_none_or(|until| until > now);
                    ensure!(
                        ahead,
                        Bounds,
                        "{}'s engine sleeps until a time that has passed",
                        self.name
                    );
                    return Ok(());
                }
                Output::Done => {
                    self.done = true;
                    ensure!(
                        self.links.is_empty(),
                        Bounds,
                        "{} ended with sockets open",
                        self.name
                    );
                    return Ok(());
                }
            }
        }
        Err(Invariant::Bounds.broken(format!("{}'s engine never sleeps", self.name)))
    }

    fn take_jobs(&mut self, now: Duration) {
        while let Some(job) = self.engine.take_job() {
            if self.job_time.is_zero() {
                job.run();
            } else {
                self.jobs.push(job);
                self.jobs_done_at.get_or_insert(now + self.job_time);
            }
        }
    }

    fn count_request(&mut self, now: Duration) -> Checked {
        if let Some((producer, ended)) = &mut self.producer {
            let status = producer.status();
            if std::mem::replace(ended, status.records_written + status.records_failed) != *ended {
                self.requests.1 = 0;
            }
        }
        let (since, count) = self.requests;
        self.requests = if now - since < Duration::from_secs(1) {
            (since, count + 1)
        } else {
            (now, 1)
        };
        ensure!(
            self.requests.1 <= MAX_REQUESTS_PER_SECOND,
            Bounds,
            "{} made {count} requests within {:?}, and delivered nothing",
            self.name,
            now - since
        );
        Ok(())
    }
}
