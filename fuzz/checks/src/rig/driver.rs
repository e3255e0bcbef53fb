//! The smallest driver: one engine, and its sockets to a simulated cluster.

use std::collections::BTreeMap;
use std::task::Waker;

use bytes::Buf;
use klamm_core::{CloseReason, ConnId, Engine, Input, Link, Output, Time};
use klamm_sim::{Cluster, ClusterOutput, ConnectionId};

/// An engine that gives more outputs than this at one instant is spinning.
const MOST_OUTPUTS: usize = 1000;

/// Does what one engine asks.
#[derive(Debug)]
pub struct Driver {
    /// The engine.
    pub engine: Engine,
    /// Every connection that it has asked for.
    pub conns: Vec<ConnId>,
    sockets: BTreeMap<ConnectionId, Socket>,
    /// The outcomes of dials, which arrive one step later.
    dialled: Vec<Input>,
    done_by: Option<Time>,
    is_done: bool,
}

#[derive(Debug)]
struct Socket {
    conn: ConnId,
    link: Link,
    /// The API key of each unanswered request, by correlation id. With `acks=0` some stay so.
    awaited: BTreeMap<i32, i16>,
}

impl Driver {
    pub(super) fn new(engine: Engine, cluster: &Cluster) -> Self {
        let wall_clock = Input::WallClock(cluster.timestamp());
        engine.handle(Time::new(cluster.now()), wall_clock);
        Self {
            engine,
            conns: Vec::new(),
            sockets: BTreeMap::new(),
            dialled: Vec::new(),
            done_by: None,
            is_done: false,
        }
    }

    pub(super) fn expect_done_by(&mut self, deadline: Time) {
        self.done_by = Some(deadline);
    }

    pub(super) fn is_done(&self) -> bool {
        self.is_done
    }

    /// Drains the engine, and says when it next needs a turn.
    pub(super) fn drain(&mut self, cluster: &mut Cluster, runs_jobs: bool) -> Option<Time> {
        let now = Time::new(cluster.now());
        for outputs in 0..MOST_OUTPUTS {
            match self.engine.poll(now, Waker::noop()) {
                Output::Connect {
                    conn,
                    address,
                    link,
                } => self.dial(cluster, conn, &address.to_string(), link),
                Output::Send { conn, frame } => {
                    let Some((&id, socket)) = self.find(conn) else {
                        continue;
                    };
                    let (key, correlation) = ((&frame[4..]).get_i16(), (&frame[8..]).get_i32());
                    socket.awaited.insert(correlation, key);
                    socket.link.send(frame);
                    while let Some(buf) = socket.link.take_write_buf() {
                        cluster.receive(id, &buf);
                        socket.link.finish_write(buf.clone(), buf.len());
                    }
                }
                Output::Close(conn) => {
                    if let Some((&id, _)) = self.find(conn) {
                        self.hang_up(cluster, id);
                    }
                }
                Output::Call(callback) => callback.run(),
                Output::Errand(errand) => errand.run(),
                Output::Sleep { until } => {
                    assert!(until.is_none_or(|until| until > now), "a busy loop");
                    let is_in_time = self.done_by.is_none_or(|deadline| now < deadline);
                    assert!(is_in_time, "close has missed its deadline");
                    match runs_jobs.then(|| self.engine.take_job()).flatten() {
                        Some(job) => job.run(),
                        None if outputs > 0 => return Some(now),
                        None => return until,
                    }
                }
                Output::Done => {
                    assert!(self.sockets.is_empty(), "a socket has outlived its engine");
                    self.is_done = true;
                    return None;
                }
            }
        }
        panic!("the engine never sleeps");
    }

    pub(super) fn finish_dials(&mut self, cluster: &Cluster) {
        for outcome in self.dialled.drain(..) {
            self.engine.handle(Time::new(cluster.now()), outcome);
        }
    }

    /// Passes `output` on, if it is for one of this engine's sockets.
    pub(super) fn receive(
        &mut self,
        cluster: &mut Cluster,
        output: &ClusterOutput,
        tamper: impl FnOnce(i16, &mut Vec<u8>),
    ) {
        let (&ClusterOutput::Reply(id, _) | &ClusterOutput::Closed(id)) = output;
        let Some(socket) = self.sockets.get_mut(&id) else {
            return;
        };
        let outcome = match output {
            ClusterOutput::Reply(_, response) => {
                let mut frame = response[4..].to_vec();
                let key = socket.awaited.remove(&(&frame[..]).get_i32());
                tamper(key.expect("the cluster answers a request"), &mut frame);
                socket.read(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat())
            }
            ClusterOutput::Closed(_) => Err(CloseReason::Eof),
        };
        let now = Time::new(cluster.now());
        while let Some(frame) = socket.link.next_frame() {
            self.engine.handle(now, Input::Frame(socket.conn, frame));
        }
        if let Err(reason) = outcome {
            self.engine.handle(now, Input::Closed(socket.conn, reason));
            self.hang_up(cluster, id);
        }
    }

    fn dial(&mut self, cluster: &mut Cluster, conn: ConnId, address: &str, link: Link) {
        self.conns.push(conn);
        let broker = cluster.addresses().find(|(_, at)| at == address);
        let outcome = match broker.and_then(|(broker, _)| cluster.connect(broker)) {
            Some(id) => {
                let socket = Socket {
                    conn,
                    link,
                    awaited: BTreeMap::new(),
                };
                self.sockets.insert(id, socket);
                Input::Connected(conn)
            }
            None => Input::Closed(conn, CloseReason::Io("connection refused".into())),
        };
        self.dialled.push(outcome);
    }

    fn find(&mut self, conn: ConnId) -> Option<(&ConnectionId, &mut Socket)> {
        (self.sockets.iter_mut()).find(|(_, socket)| socket.conn == conn)
    }

    fn hang_up(&mut self, cluster: &mut Cluster, id: ConnectionId) {
        self.sockets.remove(&id);
        cluster.disconnect(id);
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
