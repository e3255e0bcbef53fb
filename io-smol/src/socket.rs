//! One socket, from resolving its name to its end.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::task::{Context, Poll, ready};

use klamm_core::{Address, CloseReason, ConnId, Exchange, Input, Link};
use smol::future::{Boxed, FutureExt};
use smol::{Async, Timer};

/// Dropping it closes it, or gives up opening it.
pub(crate) struct Socket {
    conn: ConnId,
    pub(crate) link: Link,
    state: State,
}

enum State {
    Opening(Boxed<io::Result<Async<TcpStream>>>),
    Open(Async<TcpStream>),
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
        let stream = match &mut self.state {
            State::Open(stream) => &*stream,
            State::Opening(opening) => {
                self.state = State::Open(ready!(opening.poll(cx))?);
                return Poll::Ready(Ok(Input::Connected(self.conn)));
            }
            State::Ended => return Poll::Pending,
        };
        loop {
            // Asking the reactor first spares each quiet socket a system call.
            let readable = stream.poll_readable(cx)?.is_ready();
            let read = |buf: &mut [u8]| match readable {
                true => stream.get_ref().read(buf),
                false => Err(ErrorKind::WouldBlock.into()),
            };
            let writable = match self
                .link
                .exchange(read, |buf| stream.get_ref().write(buf))?
            {
                Exchange::Frame(frame) => return Poll::Ready(Ok(Input::Frame(self.conn, frame))),
                Exchange::Blocked { writing } => writing && stream.poll_writable(cx)?.is_ready(),
            };
            // Only a direction that has said `Pending` will wake the task.
            if !readable && !writable {
                return Poll::Pending;
            }
        }
    }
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
