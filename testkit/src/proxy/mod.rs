//! A loopback proxy that understands Kafka's framing, to put faults between client and broker.
//!
//! ```no_run
//! use klamm_testkit::Broker;
//! use klamm_testkit::proxy::{Action, api};
//!
//! let broker = Broker::builder().proxied().start();
//! broker.proxy().on_response(api::FETCH, |frame| {
//!     frame.replace(b"precious", b"tampered");
//!     Action::Forward
//! });
//! let bootstrap = broker.proxy().address();
//! ```

mod connection;
mod frame;

use std::collections::HashMap;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, ensure};

use self::connection::Connection;
pub use self::frame::{Frame, RequestHeader, api};
use crate::support::{lock, must};

/// What to do with a frame. Frames keep their order, so one that waits holds up those behind it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Pass it on, with any changes.
    Forward,
    /// Pass it on after this long.
    Delay(Duration),
    /// Pass it on at the next [`Proxy::release`].
    Hold,
    /// Drop it and all that follows on its connection, which stays open.
    Silence,
    /// Drop it and close its connection.
    Cut,
}

/// What happens to new connections.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Admission {
    #[default]
    Serve,
    Silence,
    Cut,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Direction {
    Request,
    Response,
}

type Hook = Arc<Mutex<dyn FnMut(&mut Frame) -> Action + Send>>;

#[derive(Default)]
struct State {
    delay: Duration,
    admission: Admission,
    hooks: HashMap<(Direction, i16), Hook>,
    connections: HashMap<u64, Arc<Connection>>,
    accepted: u64,
    requests: HashMap<i16, usize>,
    held: usize,
    releases: u64,
    stopped: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    released: Condvar,
}

/// Forwards connections to one upstream address, until dropped.
pub struct Proxy {
    address: SocketAddr,
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
}

impl Proxy {
    /// Starts a proxy to a loopback address. A broker must advertise the proxy for clients to stay
    /// on it, which [`Builder::proxied`](crate::Builder::proxied) arranges.
    #[track_caller]
    pub fn start(upstream: SocketAddr) -> Self {
        must(Self::try_start(upstream))
    }

    pub(crate) fn try_start(upstream: SocketAddr) -> Result<Self> {
        ensure!(upstream.ip().is_loopback(), "{upstream} is not loopback");
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let shared = Arc::new(Shared::default());
        Ok(Self {
            address: listener.local_addr()?,
            shared: Arc::clone(&shared),
            acceptor: Some(thread::spawn(move || accept(&listener, upstream, &shared))),
        })
    }

    /// The value for `bootstrap.servers`.
    pub fn address(&self) -> String {
        self.address.to_string()
    }

    /// Holds each request for `delay` from its arrival, as distance would.
    pub fn delay_requests(&self, delay: Duration) {
        self.state().delay = delay;
    }

    /// Decides on each request of one [API](api), in place of any earlier hook.
    pub fn on_request(&self, api: i16, hook: impl FnMut(&mut Frame) -> Action + Send + 'static) {
        self.hook(Direction::Request, api, Arc::new(Mutex::new(hook)));
    }

    /// Decides on each response of one [API](api), in place of any earlier hook.
    pub fn on_response(&self, api: i16, hook: impl FnMut(&mut Frame) -> Action + Send + 'static) {
        self.hook(Direction::Response, api, Arc::new(Mutex::new(hook)));
    }

    /// Closes every open connection. New ones work.
    pub fn cut(&self) {
        self.state().connections.values().for_each(|c| c.close());
    }

    /// Drops all traffic of every open connection without closing it, as a NAT that has forgotten
    /// them would. New ones work.
    pub fn silence(&self) {
        self.state().connections.values().for_each(|c| c.silence());
    }

    /// Closes every connection, open or new, until [`Proxy::heal`].
    pub fn cut_all(&self) {
        self.state().admission = Admission::Cut;
        self.cut();
    }

    /// Silences every connection, open or new, until [`Proxy::heal`].
    pub fn silence_all(&self) {
        self.state().admission = Admission::Silence;
        self.silence();
    }

    /// Passes on the frames that are being [held](Action::Hold).
    pub fn release(&self) {
        let mut state = self.state();
        state.releases += 1;
        state.held = 0;
        self.shared.released.notify_all();
    }

    /// Removes the delay and the hooks, releases what is held, and serves new connections again.
    /// A silenced connection stays silent, since it has lost frames.
    pub fn heal(&self) {
        let mut state = self.state();
        state.delay = Duration::ZERO;
        state.admission = Admission::Serve;
        state.hooks.clear();
        drop(state);
        self.release();
    }

    /// How many frames are being held.
    pub fn held(&self) -> usize {
        self.state().held
    }

    /// How many requests of one [API](api) have arrived.
    pub fn requests(&self, api: i16) -> usize {
        self.state().requests.get(&api).copied().unwrap_or(0)
    }

    /// How many connections are open.
    pub fn open_connections(&self) -> usize {
        self.state().connections.len()
    }

    /// How many connections clients have made.
    pub fn accepted_connections(&self) -> u64 {
        self.state().accepted
    }

    fn hook(&self, direction: Direction, api: i16, hook: Hook) {
        self.state().hooks.insert((direction, api), hook);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.shared.state)
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Proxy").field(&self.address).finish()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state().stopped = true;
        self.cut();
        self.release();
        // Only a connection wakes a blocked `accept`.
        if let (Ok(_), Some(acceptor)) = (TcpStream::connect(self.address), self.acceptor.take()) {
            let _ = acceptor.join();
        }
    }
}

fn accept(listener: &TcpListener, upstream: SocketAddr, shared: &Arc<Shared>) {
    for client in listener.incoming().flatten() {
        let mut state = lock(&shared.state);
        if state.stopped {
            return;
        }
        state.accepted += 1;
        let id = state.accepted;
        if state.admission == Admission::Cut {
            continue;
        }
        // With the broker down, the client sees its connection close.
        let Ok(connection) = Connection::open(id, client, upstream).map(Arc::new) else {
            continue;
        };
        if state.admission == Admission::Silence {
            connection.silence();
        }
        state.connections.insert(id, Arc::clone(&connection));
        let shared = Arc::clone(shared);
        thread::spawn(move || {
            connection.serve(&shared);
            lock(&shared.state).connections.remove(&id);
        });
    }
}
