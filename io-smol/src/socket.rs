//! One socket, from resolving its name to its end.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use klamm_core::{Address, CloseReason, ConnId, Exchange, Input, Link, ReadBuf};
use smol::future::{Boxed, FutureExt};
use smol::{Async, Task, Timer};

/// The rest of a frame is read on smol's pool from this size on. It would take several trips through
/// the reactor, each with a thread switch, and copying it would hold up the other sockets.
const BULK: usize = 256 << 10;

type Stream = Arc<Async<TcpStream>>;

/// Dropping it closes it, or gives up opening it.
pub(crate) struct Socket {
    conn: ConnId,
    pub(crate) link: Link,
    state: State,
}

enum State {
    Opening(Boxed<io::Result<Async<TcpStream>>>),
    Open(Stream),
    /// The socket blocks until the task is done, so nothing else may use it.
    Lent(Stream, Task<Result<ReadBuf, CloseReason>>),
    Ended,
}

impl Socket {
    pub(crate) fn open(conn: ConnId, address: Address, link: Link) -> Self {
        let state = State::Opening(connect(address).boxed());
        Self { conn, link, state }
    }

    /// Moves bytes both ways until there is something to tell the engine.
    pub(crate) fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<Input> {
        self.advance(cx).map(|outcome| {
            outcome.unwrap_or_else(|reason| {
                self.state = State::Ended;
                Input::Closed(self.conn, reason)
            })
        })
    }

    fn advance(&mut self, cx: &mut Context<'_>) -> Poll<Result<Input, CloseReason>> {
        loop {
            match &mut self.state {
                State::Opening(opening) => {
                    self.state = State::Open(ready!(opening.poll(cx))?.into());
                    return Poll::Ready(Ok(Input::Connected(self.conn)));
                }
                State::Open(stream) => {
                    if let Some(frame) = ready!(exchange(&mut self.link, stream, cx))? {
                        return Poll::Ready(Ok(Input::Frame(self.conn, frame)));
                    }
                    let (lent, buf) = (stream.clone(), self.link.take_read_buf());
                    let reading = smol::unblock(move || fill(lent.get_ref(), buf));
                    self.state = State::Lent(stream.clone(), reading);
                }
                State::Lent(stream, reading) => {
                    let buf = ready!(reading.poll(cx))?;
                    self.state = State::Open(stream.clone());
                    let count = buf.len();
                    self.link.finish_read(buf, count)?;
                }
                State::Ended => return Poll::Pending,
            }
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let State::Lent(stream, _) = &self.state {
            // This ends the read. It fails only if the peer was first.
            _ = stream.get_ref().shutdown(Shutdown::Both);
        }
    }
}

/// The next frame, or `None` when its rest is to be read in [`BULK`].
fn exchange(
    link: &mut Link,
    stream: &Async<TcpStream>,
    cx: &mut Context<'_>,
) -> Poll<Result<Option<Bytes>, CloseReason>> {
    loop {
        // Asking the reactor first spares each quiet socket a system call.
        let readable = stream.poll_readable(cx)?.is_ready();
        let mut is_bulk = false;
        let read = |buf: &mut [u8]| {
            is_bulk = buf.len() >= BULK;
            match readable && !is_bulk {
                true => stream.get_ref().read(buf),
                false => Err(ErrorKind::WouldBlock.into()),
            }
        };
        let writable = match link.exchange(read, |buf| stream.get_ref().write(buf))? {
            Exchange::Frame(frame) => return Poll::Ready(Ok(Some(frame))),
            Exchange::Blocked { .. } if is_bulk => return Poll::Ready(Ok(None)),
            Exchange::Blocked { writing } => writing && stream.poll_writable(cx)?.is_ready(),
        };
        // Only a direction that has said `Pending` will wake the task.
        if !readable && !writable {
            return Poll::Pending;
        }
    }
}

fn fill(mut stream: &TcpStream, mut buf: ReadBuf) -> Result<ReadBuf, CloseReason> {
    stream.set_nonblocking(false)?;
    match stream.read_exact(&mut buf) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Err(CloseReason::Eof),
        outcome => outcome?,
    }
    stream.set_nonblocking(true)?;
    Ok(buf)
}

/// smol's own `connect` would spend the engine's whole deadline on an address that stays silent.
async fn connect(address: Address) -> io::Result<Async<TcpStream>> {
    let candidates = smol::net::resolve((address.host(), address.port())).await?;
    let mut failure = io::Error::other("the name has no address");
    for (candidate, patience) in Address::attempts(candidates) {
        let give_up = async {
            Timer::after(patience).await;
            Err(ErrorKind::TimedOut.into())
        };
        match Async::<TcpStream>::connect(candidate).or(give_up).await {
            Ok(stream) => return stream.get_ref().set_nodelay(true).map(|()| stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}
