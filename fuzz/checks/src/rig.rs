//! The smallest driver: consumers and a simulated cluster on one thread and a virtual clock.
//!
//! Unlike the whole simulation it has no model of what should be delivered, so replies may lie.
//! It holds engines only to the driver contract.

use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Buf;
use klamm_core::record::Compression;
use klamm_core::{
    CloseOptions, CloseReason, ConnId, ConsumerConfig, Engine, Event, Input, Link, Output, Pending,
    Poller, Result, Time,
};
use klamm_sim::{Append, Cluster, ClusterConfig, ClusterOutput, ConnectionId, Outcome};

/// The topic that a rig starts with.
pub const TOPIC: &str = "t";

/// How many records a `read_committed` consumer finds in each of its two partitions.
pub const RECORDS: usize = 5;

const LATENCY: Duration = Duration::from_millis(1);
const LONGEST_SLEEP: Duration = Duration::from_secs(5);
const CLOSE_TIMEOUT: Duration = Duration::from_millis(200);

/// An engine that gives more outputs than this at one instant is spinning.
const MOST_OUTPUTS: usize = 1000;

/// A cluster and its consumers.
#[derive(Debug)]
pub struct Rig {
    /// The brokers.
    pub cluster: Cluster,
    /// The consumers, in the order in which they were started.
    pub members: Vec<Member>,
    /// Whether [`Self::step`] runs the engines' jobs.
    pub runs_jobs: bool,
    sockets: BTreeMap<ConnectionId, Socket>,
    /// The outcomes of dials, which arrive one step later.
    dialled: Vec<(usize, Input)>,
}

/// The two ends of a consumer.
#[derive(Debug)]
pub struct Member {
    /// The application's end.
    pub consumer: Poller,
    /// The driver's end.
    pub engine: Engine,
    /// Every connection that the engine has asked for.
    pub conns: Vec<ConnId>,
    /// Whether the engine has said [`Output::Done`].
    pub is_done: bool,
}

#[derive(Debug)]
struct Socket {
    member: usize,
    conn: ConnId,
    link: Link,
    /// The API key of each unanswered request.
    awaited: VecDeque<i16>,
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
            sockets: BTreeMap::new(),
            dialled: Vec::new(),
        }
    }

    /// Starts a consumer of this cluster, unless `settings` are refused.
    pub fn start(&mut self, settings: &[(&str, &str)]) -> Result<&mut Poller> {
        let servers = self.cluster.bootstrap_servers();
        let pairs = [&[("bootstrap.servers", servers.as_str())], settings].concat();
        let index = self.members.len();
        let (consumer, engine) = Poller::new(ConsumerConfig::from_pairs(pairs)?, [index as u8; 32]);
        engine.handle(self.now(), Input::WallClock(self.cluster.timestamp()));
        self.members.push(Member {
            consumer,
            engine,
            conns: Vec::new(),
            is_done: false,
        });
        Ok(&mut self.members[index].consumer)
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
        let now = self.now();
        let wake = (0..self.members.len()).map(|member| self.drive(member));
        let wake = wake.fold(now + LONGEST_SLEEP, Time::min).elapsed();
        let wake = wake.min(self.cluster.next_deadline().unwrap_or(wake));
        self.cluster.advance(wake.max((now + LATENCY).elapsed()));

        let mut inputs = std::mem::take(&mut self.dialled);
        while let Some(output) = self.cluster.poll() {
            let (ClusterOutput::Reply(id, _) | ClusterOutput::Closed(id)) = output;
            let Some(socket) = self.sockets.get_mut(&id) else {
                continue;
            };
            let outcome = match output {
                ClusterOutput::Reply(_, response) => {
                    let mut frame = response[4..].to_vec();
                    tamper(socket.awaited.pop_front().unwrap_or(-1), &mut frame);
                    socket.read(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat())
                }
                ClusterOutput::Closed(_) => Err(CloseReason::Eof),
            };
            while let Some(frame) = socket.link.next_frame() {
                inputs.push((socket.member, Input::Frame(socket.conn, frame)));
            }
            if let Err(reason) = outcome {
                inputs.push((socket.member, Input::Closed(socket.conn, reason)));
                self.hang_up(id);
            }
        }
        for (member, input) in inputs {
            self.members[member].engine.handle(self.now(), input);
        }
    }

    /// Closes every consumer, and checks that each ends in time with no socket open.
    pub fn close_all(&mut self, mut tamper: impl FnMut(i16, &mut Vec<u8>)) {
        let options = CloseOptions::default().timeout(CLOSE_TIMEOUT);
        let closes = self.members.iter_mut().map(|m| m.consumer.close(options));
        let mut closes: Vec<_> = closes.collect();
        let deadline = self.now() + CLOSE_TIMEOUT;
        while !self.members.iter().all(|member| member.is_done) {
            let was_due = self.now() >= deadline;
            self.step_with(&mut tamper);
            let is_done = self.members.iter().all(|member| member.is_done);
            assert!(is_done || !was_due, "close has missed its deadline");
        }
        assert!(closes.iter_mut().all(|close| result(close).is_some()));
        assert!(self.sockets.is_empty(), "a socket has outlived its engine");
    }

    /// Drains one engine, and says when it next needs a turn.
    fn drive(&mut self, member: usize) -> Time {
        let now = self.now();
        for outputs in 0..MOST_OUTPUTS {
            match self.members[member].engine.poll(now, Waker::noop()) {
                Output::Connect {
                    conn,
                    address,
                    link,
                } => self.dial(member, conn, &address.to_string(), link),
                Output::Send { conn, frame } => {
                    let Some((&id, socket)) = find(&mut self.sockets, member, conn) else {
                        continue;
                    };
                    socket.awaited.push_back((&frame[4..]).get_i16());
                    socket.link.send(frame);
                    while let Some(buf) = socket.link.take_write_buf() {
                        self.cluster.receive(id, &buf);
                        socket.link.finish_write(buf.clone(), buf.len());
                    }
                }
                Output::Close(conn) => {
                    if let Some((&id, _)) = find(&mut self.sockets, member, conn) {
                        self.hang_up(id);
                    }
                }
                Output::Call(callback) => callback.run(),
                Output::Sleep { until } => {
                    assert!(until.is_none_or(|until| until > now), "a busy loop");
                    let engine = &self.members[member].engine;
                    match self.runs_jobs.then(|| engine.take_job()).flatten() {
                        Some(job) => job.run(),
                        None if outputs > 0 => return now,
                        None => return until.unwrap_or(now + LONGEST_SLEEP),
                    }
                }
                Output::Done => {
                    self.members[member].is_done = true;
                    return now + LONGEST_SLEEP;
                }
            }
        }
        panic!("the engine never sleeps");
    }

    fn dial(&mut self, member: usize, conn: ConnId, address: &str, link: Link) {
        self.members[member].conns.push(conn);
        let broker = self.cluster.addresses().find(|(_, at)| at == address);
        let outcome = match broker.and_then(|(broker, _)| self.cluster.connect(broker)) {
            Some(id) => {
                let socket = Socket {
                    member,
                    conn,
                    link,
                    awaited: VecDeque::new(),
                };
                self.sockets.insert(id, socket);
                Input::Connected(conn)
            }
            None => Input::Closed(conn, CloseReason::Io("connection refused".into())),
        };
        self.dialled.push((member, outcome));
    }

    fn hang_up(&mut self, id: ConnectionId) {
        self.sockets.remove(&id);
        self.cluster.disconnect(id);
    }
}

impl Socket {
    fn read(&mut self, mut bytes: &[u8]) -> Result<(), CloseReason> {
        while !bytes.is_empty() {
            let mut buf = self.link.take_read_buf();
            let count = buf.len().min(bytes.len());
            bytes.copy_to_slice(&mut buf[..count]);
            self.link.finish_read(buf, count)?;
        }
        Ok(())
    }
}

fn find(
    sockets: &mut BTreeMap<ConnectionId, Socket>,
    member: usize,
    conn: ConnId,
) -> Option<(&ConnectionId, &mut Socket)> {
    (sockets.iter_mut()).find(|(_, socket)| (socket.member, socket.conn) == (member, conn))
}

/// Takes the result of a call, if it has ended.
pub fn result<T: 'static>(pending: &mut Pending<T>) -> Option<Result<T>> {
    match Pin::new(pending).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => Some(result),
        Poll::Pending => None,
    }
}
