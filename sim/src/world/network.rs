//! The network between the clients and the brokers, on the virtual clock.
//!
//! Like TCP, a socket keeps its bytes in order. Different sockets overtake each other.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use klamm_core::ConnId;

use crate::{Cluster, ClusterOutput, ConnectionId, World};

const USUAL_LATENCY: Duration = Duration::from_micros(250);

/// A client's number, and one of its sockets.
type SocketId = (usize, ConnId);

/// Something that reaches a client's socket.
pub(super) enum Arrival {
    Connected,
    Refused,
    Bytes(Bytes),
    Closed,
}

enum Packet {
    Dial,
    Request(Bytes),
    HangUp,
    Down(Arrival),
}

struct Socket {
    /// 0 if no broker has the address that was dialled.
    broker: i32,
    connection: Option<ConnectionId>,
    /// When the last packet in each direction arrives.
    up: Duration,
    down: Duration,
    /// Nothing gets through any more, and neither end is told.
    silent: bool,
}

/// How one client's machine reaches the brokers.
#[derive(Default)]
struct Host {
    extra_latency: Duration,
    fragments: bool,
    /// Packets to and from each broker wait until this time.
    blocked: BTreeMap<i32, Duration>,
    /// When what its closed sockets sent has arrived. Kafka cannot order requests across
    /// connections, so no client could stop one on an old socket from overtaking a later one.
    drained: Duration,
}

pub(super) struct Network {
    rng: Rng,
    hosts: BTreeMap<usize, Host>,
    sockets: BTreeMap<SocketId, Socket>,
    by_connection: BTreeMap<ConnectionId, SocketId>,
    packets: BTreeMap<(Duration, u64), (SocketId, Packet)>,
    sent: u64,
    /// A broker that runs and that no client can reach. Sockets to it fall silent.
    pub(super) isolated: Option<i32>,
    digest: DefaultHasher,
}

impl Network {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            hosts: BTreeMap::new(),
            sockets: BTreeMap::new(),
            by_connection: BTreeMap::new(),
            packets: BTreeMap::new(),
            sent: 0,
            isolated: None,
            digest: DefaultHasher::new(),
        }
    }

    /// A hash of every byte that was sent, with its socket and its time.
    pub(super) fn digest(&self) -> u64 {
        self.digest.finish()
    }

    pub(super) fn dial(&mut self, cluster: &Cluster, id: SocketId, address: &str) {
        let mut brokers = cluster.addresses();
        let broker = if address == World::ANY_BROKER {
            let running: Vec<_> = brokers.filter(|&(id, _)| cluster.is_running(id)).collect();
            self.rng.choice(running)
        } else {
            brokers.find(|(_, at)| at == address)
        };
        let socket = Socket {
            broker: broker.map_or(0, |(broker, _)| broker),
            connection: None,
            up: self.host(id.0).drained,
            down: Duration::ZERO,
            silent: false,
        };
        self.sockets.insert(id, socket);
        self.send(cluster.now(), id, Packet::Dial);
    }

    pub(super) fn write(&mut self, now: Duration, id: SocketId, bytes: Bytes) {
        (now, id, &bytes).hash(&mut self.digest);
        self.send(now, id, Packet::Request(bytes));
    }

    /// Closes a client's end. What it wrote still arrives, unless the way is blocked.
    pub(super) fn close(&mut self, cluster: &mut Cluster, id: SocketId) {
        let Some(socket) = self.sockets.get(&id) else {
            return;
        };
        let host = self.hosts.entry(id.0).or_default();
        if socket.silent || host.blocked.get(&socket.broker) > Some(&cluster.now()) {
            return self.remove(cluster, id);
        }
        host.drained = host.drained.max(socket.up);
        self.send(cluster.now(), id, Packet::HangUp);
    }

    /// Sends what the brokers have to say.
    pub(super) fn collect(&mut self, cluster: &mut Cluster) {
        while let Some(output) = cluster.poll() {
            let (ClusterOutput::Reply(connection, _) | ClusterOutput::Closed(connection)) = output;
            let Some(&id) = self.by_connection.get(&connection) else {
                continue;
            };
            match output {
                ClusterOutput::Reply(_, frame) => self.send_reply(cluster.now(), id, frame),
                ClusterOutput::Closed(_) => {
                    self.send(cluster.now(), id, Packet::Down(Arrival::Closed))
                }
            }
        }
    }

    /// Passes the packets that are due to the brokers, until one is for a client.
    pub(super) fn deliver(&mut self, cluster: &mut Cluster) -> Option<(SocketId, Arrival)> {
        loop {
            self.collect(cluster);
            let now = cluster.now();
            let (id, packet) = self
                .packets
                .first_entry()
                .filter(|it| it.key().0 <= now)?
                .remove();
            let Some(socket) = self.sockets.get_mut(&id).filter(|socket| !socket.silent) else {
                continue;
            };
            match packet {
                Packet::Dial => {
                    socket.connection = cluster.connect(socket.broker);
                    self.by_connection
                        .extend(socket.connection.map(|it| (it, id)));
                    let answer = socket
                        .connection
                        .map_or(Arrival::Refused, |_| Arrival::Connected);
                    self.send(now, id, Packet::Down(answer));
                }
                Packet::Request(bytes) => {
                    if let Some(connection) = socket.connection {
                        cluster.receive(connection, &bytes);
                    }
                }
                Packet::HangUp => self.remove(cluster, id),
                Packet::Down(arrival) => {
                    if let Arrival::Refused | Arrival::Closed = arrival {
                        self.remove(cluster, id);
                    }
                    return Some((id, arrival));
                }
            }
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.packets.first_key_value().map(|(&(at, _), _)| at)
    }

    pub(super) fn set_latency(&mut self, client: usize, extra: Duration) {
        self.host(client).extra_latency = extra;
    }

    /// From now on, replies reach this client in several pieces.
    pub(super) fn fragment(&mut self, client: usize) {
        self.host(client).fragments = true;
    }

    pub(super) fn block(&mut self, client: usize, broker: i32, until: Duration) {
        let blocked = self.host(client).blocked.entry(broker).or_default();
        *blocked = until.max(*blocked);
    }

    /// Resets one of a client's sockets. Whatever is on its way is lost.
    pub(super) fn cut(&mut self, cluster: &mut Cluster, client: usize, choice: usize) {
        let Some(id) = self.choose(client, choice) else {
            return;
        };
        self.packets.retain(|_, (socket, _)| *socket != id);
        if let Some(connection) = self.sockets.get(&id).and_then(|socket| socket.connection) {
            cluster.disconnect(connection);
        }
        self.send(cluster.now(), id, Packet::Down(Arrival::Closed));
    }

    pub(super) fn silence(&mut self, client: usize, choice: usize) {
        if let Some(socket) = self
            .choose(client, choice)
            .and_then(|id| self.sockets.get_mut(&id))
        {
            socket.silent = true;
        }
    }

    fn choose(&self, client: usize, choice: usize) -> Option<SocketId> {
        let sockets = || self.sockets.keys().filter(|(owner, _)| *owner == client);
        sockets()
            .nth(choice.checked_rem(sockets().count())?)
            .copied()
    }

    fn host(&mut self, client: usize) -> &mut Host {
        self.hosts.entry(client).or_default()
    }

    fn remove(&mut self, cluster: &mut Cluster, id: SocketId) {
        if let Some(connection) = self
            .sockets
            .remove(&id)
            .and_then(|socket| socket.connection)
        {
            self.by_connection.remove(&connection);
            cluster.disconnect(connection);
        }
    }

    fn send_reply(&mut self, now: Duration, id: SocketId, mut frame: Bytes) {
        (now, id, &frame).hash(&mut self.digest);
        if self.host(id.0).fragments {
            // The first cut often falls inside the length prefix.
            for longest in [8, u32::MAX] {
                let len = self.rng.u32(0..=longest.min(frame.len() as u32));
                let piece = frame.split_to(len as usize);
                self.send(now, id, Packet::Down(Arrival::Bytes(piece)));
            }
        }
        self.send(now, id, Packet::Down(Arrival::Bytes(frame)));
    }

    fn send(&mut self, now: Duration, id: SocketId, packet: Packet) {
        let Some(socket) = self.sockets.get_mut(&id) else {
            return;
        };
        socket.silent |= self.isolated == Some(socket.broker);
        let host = self.hosts.entry(id.0).or_default();
        let leaves = host
            .blocked
            .get(&socket.broker)
            .map_or(now, |&until| until.max(now));
        let latency = (USUAL_LATENCY + host.extra_latency) * self.rng.u32(8..24) / 16;
        let last = match packet {
            Packet::Down(_) => &mut socket.down,
            _ => &mut socket.up,
        };
        *last = (leaves + latency).max(*last);
        self.sent += 1;
        self.packets.insert((*last, self.sent), (id, packet));
    }
}
