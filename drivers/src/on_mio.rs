//! A driver on one thread, which it shares with the application.
//!
//! With no other thread, resolving a name, a job, an errand, a callback and the application's own
//! work each hold up the heartbeats. Keep them well below `session.timeout.ms`.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant, UNIX_EPOCH};

use klamm_core::{Address, CloseReason, ConnId, Engine, Exchange, Input, Job, Link, Output, Time};
use mio::net::TcpStream;
use mio::{Events, Interest, Registry, Token};

/// Runs an engine whenever the application waits.
#[derive(Debug)]
pub struct Driver {
    engine: Engine,
    origin: Instant,
    poll: mio::Poll,
    waker: Waker,
    sockets: HashMap<ConnId, Socket>,
}

impl Driver {
    /// The application must count its [`Time`] from the same `origin`.
    pub fn new(engine: Engine, origin: Instant) -> io::Result<Self> {
        let poll = mio::Poll::new()?;
        let waker = Arc::new(Wakeup(mio::Waker::new(poll.registry(), Token(0))?));
        Ok(Self {
            engine,
            origin,
            poll,
            waker: waker.into(),
            sockets: HashMap::new(),
        })
    }

    /// Drives the engine until `future` is ready. Gives `None` if the client closes without that.
    pub fn run_until<T>(&mut self, future: impl Future<Output = T>) -> io::Result<Option<T>> {
        let (mut future, mut events) = (pin!(future), Events::with_capacity(64));
        loop {
            let sleep = self.turn();
            let mut context = Context::from_waker(&self.waker);
            if let Poll::Ready(value) = future.as_mut().poll(&mut context) {
                return Ok(Some(value));
            }
            let Some(sleep) = sleep else { return Ok(None) };
            match self.poll.poll(&mut events, Some(sleep)) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
    }

    /// Does what is due. Says how long the loop may sleep, or `None` once the client has closed.
    fn turn(&mut self) -> Option<Duration> {
        let now = || Time::new(self.origin.elapsed());
        let wall_clock = UNIX_EPOCH.elapsed().unwrap_or_default();
        self.engine.handle(now(), Input::wall_clock(wall_clock));

        // A client has few sockets, so trying them all is simpler than looking at the events.
        let mut wake_at = now() + Duration::from_secs(60);
        for (&conn, socket) in &mut self.sockets {
            let outcome = socket.advance(conn, now(), self.poll.registry());
            if let Some(input) = outcome.unwrap_or_else(|why| Some(Input::Closed(conn, why))) {
                self.engine.handle(now(), input);
                wake_at = Time::ZERO;
            } else if let Some(at) = socket.give_up_at {
                wake_at = wake_at.min(at);
            }
        }
        loop {
            match self.engine.poll(now(), &self.waker) {
                Output::Connect {
                    conn,
                    address,
                    link,
                } => match Socket::new(&address, link) {
                    Ok(socket) => drop(self.sockets.insert(conn, socket)),
                    Err(error) => self.engine.handle(now(), Input::Closed(conn, error.into())),
                },
                Output::Send { conn, frame } => {
                    self.sockets
                        .entry(conn)
                        .and_modify(|socket| socket.link.send(frame));
                }
                Output::Close(conn) => drop(self.sockets.remove(&conn)),
                Output::Call(callback) => callback.run(),
                Output::Errand(errand) => errand.run(),
                Output::Sleep { until } => {
                    // One job a turn, so that the sockets and the application get theirs.
                    if self.engine.take_job().map(Job::run).is_some() {
                        return Some(Duration::ZERO);
                    }
                    return Some(wake_at.min(until.unwrap_or(wake_at)) - now());
                }
                Output::Done => return None,
            }
            // The sockets have something new to do.
            wake_at = Time::ZERO;
        }
    }
}

#[derive(Debug)]
struct Socket {
    link: Link,
    /// The addresses that are left to try, the next one last.
    untried: Vec<(SocketAddr, Duration)>,
    stream: Option<TcpStream>,
    /// Set while `stream` is connecting.
    give_up_at: Option<Time>,
}

impl Socket {
    fn new(address: &Address, link: Link) -> io::Result<Self> {
        let candidates = (address.host(), address.port()).to_socket_addrs()?;
        let mut untried: Vec<_> = Address::attempts(candidates).collect();
        untried.reverse();
        Ok(Self {
            link,
            untried,
            stream: None,
            give_up_at: None,
        })
    }

    /// Gives the next input, or `None` when all has been done that can be without an event.
    fn advance(
        &mut self,
        conn: ConnId,
        now: Time,
        registry: &Registry,
    ) -> Result<Option<Input>, CloseReason> {
        while self.give_up_at.is_some() || self.stream.is_none() {
            match self.connect(now, registry) {
                Ok(connected) => return Ok(connected.then_some(Input::Connected(conn))),
                Err(error) if self.untried.is_empty() => return Err(error.into()),
                Err(_) => self.stream = None,
            }
        }
        let stream = self.stream.as_ref().expect("the loop above ends with one");
        let (mut reader, mut writer) = (stream, stream);
        match (self.link).exchange(|buf| reader.read(buf), |buf| writer.write(buf))? {
            Exchange::Frame(frame) => Ok(Some(Input::Frame(conn, frame))),
            Exchange::Blocked { .. } => Ok(None),
        }
    }

    /// Starts or checks on one attempt, and says whether it has succeeded.
    fn connect(&mut self, now: Time, registry: &Registry) -> io::Result<bool> {
        let Some(stream) = &self.stream else {
            let (candidate, patience) = self.untried.pop().ok_or(ErrorKind::AddrNotAvailable)?;
            let stream = self.stream.insert(TcpStream::connect(candidate)?);
            registry.register(stream, Token(1), Interest::READABLE | Interest::WRITABLE)?;
            self.give_up_at = Some(now + patience);
            return Ok(false);
        };
        if let Some(error) = stream.take_error()? {
            return Err(error);
        }
        if stream.peer_addr().is_ok() {
            stream.set_nodelay(true)?;
            self.give_up_at = None;
        }
        match self.give_up_at {
            Some(at) if now >= at => Err(ErrorKind::TimedOut.into()),
            connecting => Ok(connecting.is_none()),
        }
    }
}

/// Interrupts the loop's sleep, from any thread.
struct Wakeup(mio::Waker);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        // It fails only when the loop is gone.
        _ = self.0.wake();
    }
}
