//! What an [`Engine`](crate::Engine) and its driver say to each other.

use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::{AuthFault, Link, Time, TlsFault};

/// Names one socket. Ids are never reused, so late input for a closed socket is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnId(pub(crate) u64);

impl ConnId {
    /// The id as a number, such as for a poller's token.
    pub const fn get(self) -> u64 {
        self.0
    }
}

/// Where a broker listens.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    host: Arc<str>,
    port: u16,
}

impl Address {
    pub(crate) fn new(host: &str, port: u16) -> Self {
        Self {
            host: host.into(),
            port,
        }
    }

    /// `None` for the empty host or the port -1 with which Kafka says "no broker".
    pub(crate) fn from_wire(host: &str, port: i32) -> Option<Self> {
        let port = u16::try_from(port).ok()?;
        (!host.is_empty()).then(|| Self::new(host, port))
    }

    /// A name or an IP address, without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The TCP port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Pairs what a name resolves to with how long to try each, so that one address that stays
    /// silent does not use up the engine's deadline for them all.
    pub fn attempts(
        candidates: impl IntoIterator<Item = SocketAddr>,
    ) -> impl Iterator<Item = (SocketAddr, Duration)> {
        const WITH_MORE_TO_TRY: Duration = Duration::from_secs(2);
        // The engine keeps the real deadline. This only ends a blocking call that it has given up.
        const LAST: Duration = Duration::from_secs(30);
        let mut candidates = candidates.into_iter().peekable();
        std::iter::from_fn(move || {
            let next = candidates.next()?;
            Some((next, candidates.peek().map_or(LAST, |_| WITH_MORE_TO_TRY)))
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = self.host.escape_debug();
        if self.host.contains(':') {
            write!(f, "[{host}]:{}", self.port)
        } else {
            write!(f, "{host}:{}", self.port)
        }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Something that happened outside the engine.
#[derive(Clone)]
#[non_exhaustive]
pub enum Input {
    /// The socket that [`Output::Connect`] asked for is open.
    Connected(ConnId),
    /// The socket's [`Link`] gave a whole frame.
    Frame(ConnId, Bytes),
    /// The socket could not be opened, or has ended.
    Closed(ConnId, CloseReason),
    /// The wall clock, in milliseconds since 1970. Give it at the start, and now and then after.
    WallClock(i64),
}

impl Input {
    /// [`Self::WallClock`], from the likes of `UNIX_EPOCH.elapsed()`.
    pub fn wall_clock(since_1970: Duration) -> Self {
        Self::WallClock(i64::try_from(since_1970.as_millis()).unwrap_or(i64::MAX))
    }
}

/// Shows only the length of a frame, which may be part of a login.
impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Connected(conn) => write!(f, "Connected({conn:?})"),
            Self::Frame(conn, frame) => write!(f, "Frame({conn:?}, {} bytes)", frame.len()),
            Self::Closed(conn, reason) => write!(f, "Closed({conn:?}, {reason:?})"),
            Self::WallClock(millis) => write!(f, "WallClock({millis})"),
        }
    }
}

/// Something that the driver must do.
///
/// A driver that ignored an output would hang its client, so this enum is exhaustive on purpose.
pub enum Output {
    /// Resolve the name afresh, try each of its addresses, and report the outcome.
    ///
    /// The engine keeps the deadline, and closes an attempt that takes too long.
    Connect {
        /// The id that input about this socket carries.
        conn: ConnId,
        /// Where to connect.
        address: Address,
        /// What the socket's bytes pass through.
        link: Link,
    },
    /// Give the frame to the socket's [`Link`], and write what comes out.
    Send {
        /// The socket.
        conn: ConnId,
        /// The frame.
        frame: Bytes,
    },
    /// Close the socket, or give up opening it. No input is expected in return.
    Close(ConnId),
    /// Run this application callback, after those that came before it. It may take long.
    Call(Callback),
    /// Run this soon, and not behind the callbacks: logins wait for it. It may take long.
    Errand(Errand),
    /// Nothing more until `until`, new input or the waker.
    Sleep {
        /// When to poll again at the latest.
        until: Option<Time>,
    },
    /// The client has closed, and so have all its sockets.
    Done,
}

/// Shows only the length of a frame, which may hold a password.
impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Connect { conn, address, .. } => write!(f, "Connect({conn:?}, {address})"),
            Self::Send { conn, frame } => write!(f, "Send({conn:?}, {} bytes)", frame.len()),
            Self::Close(conn) => write!(f, "Close({conn:?})"),
            Self::Call(_) => f.write_str("Call"),
            Self::Errand(_) => f.write_str("Errand"),
            Self::Sleep { until } => write!(f, "Sleep({until:?})"),
            Self::Done => f.write_str("Done"),
        }
    }
}

/// The application's code, which may block or panic: an interceptor, or what was given to
/// [`Pending::then`](crate::Pending::then).
#[must_use = "a callback does nothing until it is run"]
pub struct Callback(Box<dyn FnOnce() + Send>);

impl Callback {
    pub(crate) fn new(work: impl FnOnce() + Send + 'static) -> Self {
        Self(Box::new(work))
    }

    /// Calls it.
    pub fn run(self) {
        (self.0)();
    }
}

impl fmt::Debug for Callback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Callback").finish_non_exhaustive()
    }
}

/// The slow part of a login, which may block: fetching a token, or stretching a password.
///
/// Dropping it fails the logins that wait for it, and they are tried again.
#[must_use = "an errand does nothing until it is run"]
pub struct Errand(Box<dyn FnOnce() + Send>);

impl Errand {
    pub(crate) fn new(work: impl FnOnce() + Send + 'static) -> Self {
        Self(Box::new(work))
    }

    /// Does the work, and hands the result to the engine.
    pub fn run(self) {
        (self.0)();
    }
}

impl fmt::Debug for Errand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Errand").finish_non_exhaustive()
    }
}

/// Why a connection ended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CloseReason {
    /// The peer closed it.
    #[error("the peer closed the connection")]
    Eof,
    /// Resolving, connecting, reading or writing failed.
    #[error(transparent)]
    Io(IoFault),
    /// This step did not finish by its deadline.
    #[error("{0} timed out")]
    TimedOut(&'static str),
    /// The peer does not speak Kafka's protocol, or broke one of its limits.
    #[error("{0}")]
    Protocol(String),
    /// TLS could not be set up.
    #[error(transparent)]
    Tls(TlsFault),
    /// The login failed.
    #[error(transparent)]
    Authentication(#[from] AuthFault),
}

impl From<io::Error> for CloseReason {
    fn from(error: io::Error) -> Self {
        Self::Io(IoFault {
            kind: error.kind(),
            message: error.to_string(),
        })
    }
}

/// What is kept of an [`io::Error`], which cannot be cloned or compared. Text converts to one of
/// the kind `Other`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct IoFault {
    kind: io::ErrorKind,
    message: String,
}

impl IoFault {
    /// Its kind, such as `ConnectionRefused`.
    pub fn kind(&self) -> io::ErrorKind {
        self.kind
    }
}

impl From<String> for IoFault {
    fn from(message: String) -> Self {
        let kind = io::ErrorKind::Other;
        Self { kind, message }
    }
}

impl From<&str> for IoFault {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}
