//! A [`Cluster`] on loopback ports and the real clock.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::ops::{Deref, DerefMut};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle, Scope};
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use tracing::warn;

use crate::{Cluster, ClusterConfig, ClusterOutput, ConnectionId};

/// Serves a [`Cluster`] to any Kafka client, on one loopback port for each broker.
///
/// Dropping it closes its ports and connections, and waits for its threads.
///
/// ```
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let server = klamm_sim::Server::start(Default::default())?;
/// server.cluster().create_topic("orders", 3)?;
/// server.cluster().append(("orders", 0), ["first", "second"])?;
/// println!("bootstrap.servers={}", server.bootstrap_servers());
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Server {
    shared: Arc<Shared>,
    listeners: Vec<(SocketAddr, JoinHandle<()>)>,
    clock: Option<JoinHandle<()>>,
}

impl Server {
    /// Serves a new cluster on ports that the system picks. Its wall clock is the real one.
    ///
    /// # Errors
    ///
    /// When the system gives no port or no thread.
    pub fn start(config: ClusterConfig) -> io::Result<Self> {
        Self::start_on(0, config)
    }

    /// Like [`start`](Self::start), with broker 1 on `port`, broker 2 on the next, and so on.
    ///
    /// # Errors
    ///
    /// When one of the ports is taken or above 65,535, or the system gives no thread.
    pub fn start_on(port: u16, mut config: ClusterConfig) -> io::Result<Self> {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        config.start_timestamp = since_1970.as_millis() as i64;
        let brokers = config.brokers.get();
        let mut cluster = Cluster::new(config);
        let mut listeners = Vec::new();
        for index in 0..brokers {
            let listener = listen(port, index)?;
            let (broker, address) = (i32::from(index) + 1, listener.local_addr()?);
            (cluster.advertise(broker, "127.0.0.1", address.port())).map_err(io::Error::other)?;
            listeners.push((broker, address, listener));
        }

        let state = State {
            cluster,
            peers: BTreeMap::new(),
            stopping: false,
        };
        let mut server = Self {
            shared: Arc::new(Shared {
                state: Mutex::new(state),
                changed: Condvar::new(),
                started: Instant::now(),
            }),
            listeners: Vec::new(),
            clock: None,
        };
        let shared = server.shared.clone();
        server.clock = Some(named("clock").spawn(move || shared.keep_time())?);
        for (broker, address, listener) in listeners {
            let shared = server.shared.clone();
            let thread = named("accept").spawn(move || shared.accept(broker, &listener))?;
            server.listeners.push((address, thread));
        }
        Ok(server)
    }

    /// A value for `bootstrap.servers`.
    pub fn bootstrap_servers(&self) -> String {
        let addresses = self
            .listeners
            .iter()
            .map(|(address, _)| address.to_string());
        addresses.collect::<Vec<_>>().join(",")
    }

    /// The cluster's controls and observers. No client is served until the guard is dropped.
    pub fn cluster(&self) -> impl DerefMut<Target = Cluster> {
        self.shared.enter()
    }

    /// Waits until `condition` holds, for at most `timeout`, and says whether it does.
    #[must_use]
    pub fn wait_until(
        &self,
        timeout: Duration,
        mut condition: impl FnMut(&Cluster) -> bool,
    ) -> bool {
        let waited =
            (self.shared.changed).wait_timeout_while(self.shared.lock(), timeout, |state| {
                !condition(&state.cluster)
            });
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        state.stopping = true;
        for peer in std::mem::take(&mut state.peers).into_values() {
            // This also frees a writer whose client has stopped reading.
            let _ = peer.socket.shutdown(Shutdown::Both);
        }
        drop(state);
        self.shared.changed.notify_all();
        // Only a connection wakes a thread that is accepting.
        let woken = self
            .listeners
            .drain(..)
            .filter(|(address, _)| TcpStream::connect(address).is_ok());
        for thread in woken.map(|(_, thread)| thread).chain(self.clock.take()) {
            let _ = thread.join();
        }
    }
}

fn listen(first_port: u16, index: u8) -> io::Result<TcpListener> {
    let port = match first_port {
        0 => 0,
        _ => (first_port.checked_add(index.into())).ok_or_else(|| {
            let message = format!("there are too few ports from {first_port} for every broker");
            io::Error::new(io::ErrorKind::InvalidInput, message)
        })?,
    };
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("cannot listen on 127.0.0.1:{port}: {error}"),
        )
    })
}

fn named(job: &str) -> thread::Builder {
    thread::Builder::new().name(format!("klamm-sim-{job}"))
}

#[derive(Debug)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    started: Instant,
}

#[derive(Debug)]
struct State {
    cluster: Cluster,
    peers: BTreeMap<ConnectionId, Peer>,
    stopping: bool,
}

#[derive(Debug)]
struct Peer {
    socket: Arc<TcpStream>,
    /// Dropping this closes the socket, once what was sent before is written.
    replies: Sender<Bytes>,
}

impl State {
    fn flush(&mut self) {
        while let Some(output) = self.cluster.poll() {
            match output {
                ClusterOutput::Reply(id, frame) => {
                    if let Some(peer) = self.peers.get(&id) {
                        // If the writer has failed, the reader is about to tidy up.
                        let _ = peer.replies.send(frame);
                    }
                }
                ClusterOutput::Closed(id) => drop(self.peers.remove(&id)),
            }
        }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn enter(&self) -> Entered<'_> {
        let mut state = self.lock();
        state.cluster.advance(self.started.elapsed());
        Entered {
            state,
            changed: &self.changed,
        }
    }

    fn keep_time(&self) {
        let mut state = self.lock();
        while !state.stopping {
            let now = self.started.elapsed();
            state = match state.cluster.next_deadline() {
                Some(deadline) if deadline <= now => {
                    drop(state);
                    drop(self.enter());
                    self.lock()
                }
                deadline => {
                    let timeout = deadline.map_or(Duration::MAX, |deadline| deadline - now);
                    let waited = self.changed.wait_timeout(state, timeout);
                    waited.unwrap_or_else(PoisonError::into_inner).0
                }
            };
        }
    }

    fn accept(&self, broker: i32, listener: &TcpListener) {
        thread::scope(|scope| {
            for socket in listener.incoming() {
                if self.lock().stopping {
                    return;
                }
                if let Err(error) = socket.and_then(|socket| self.serve(scope, broker, socket)) {
                    warn!(%error, "broker {broker} cannot take a connection");
                    thread::sleep(Duration::from_millis(10));
                }
            }
        });
    }

    /// Starts a connection's threads. A stopped broker keeps its port, and hangs up at once.
    fn serve<'a>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        broker: i32,
        socket: TcpStream,
    ) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let mut state = self.lock();
        if state.stopping {
            return Ok(());
        }
        let Some(id) = state.cluster.connect(broker) else {
            return Ok(());
        };
        let socket = Arc::new(socket);
        let (replies, queue) = mpsc::channel();
        let (reader, writer) = (socket.clone(), socket.clone());
        (named("write").spawn_scoped(scope, move || write(&writer, queue)))
            .and_then(|_| named("read").spawn_scoped(scope, move || self.read(id, &reader)))
            .inspect_err(|_| state.cluster.disconnect(id))?;
        state.peers.insert(id, Peer { socket, replies });
        Ok(())
    }

    fn read(&self, id: ConnectionId, mut socket: &TcpStream) {
        let mut buffer = vec![0; 64 << 10];
        loop {
            match socket.read(&mut buffer) {
                Ok(len @ 1..) => self.enter().receive(id, &buffer[..len]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(0) | Err(_) => break,
            }
        }
        let _ = socket.shutdown(Shutdown::Both);
        let mut cluster = self.enter();
        cluster.disconnect(id);
        cluster.state.peers.remove(&id);
    }
}

fn write(mut socket: &TcpStream, queue: Receiver<Bytes>) {
    // A client that reads nothing for this long is given up, so that no thread waits for ever.
    let _ = socket.set_write_timeout(Some(Duration::from_secs(30)));
    let _ = queue
        .into_iter()
        .try_for_each(|frame| socket.write_all(&frame));
    let _ = socket.shutdown(Shutdown::Both);
}

/// The cluster, brought up to the present. Whatever is done to it reaches the clients on drop.
struct Entered<'a> {
    state: MutexGuard<'a, State>,
    changed: &'a Condvar,
}

impl Deref for Entered<'_> {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.state.cluster
    }
}

impl DerefMut for Entered<'_> {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.state.cluster
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        self.state.flush();
        self.changed.notify_all();
    }
}
