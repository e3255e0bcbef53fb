//! One blocking socket, shared by the thread that reads it and whoever writes to it.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use klamm_core::{Address, CloseReason, Link};

use crate::lock;

/// Every system's send buffer holds this much.
const NEVER_BLOCKS: usize = 8 << 10;

pub(crate) struct Socket {
    state: Mutex<State>,
    writable: Condvar,
}

struct State {
    link: Link,
    stream: Option<Arc<TcpStream>>,
    closed: bool,
    /// Frames sent less frames received. At zero, the peer has read all that we wrote.
    unanswered: usize,
    has_writer: bool,
    /// Some thread is writing without the lock.
    is_writing: bool,
}

/// What is left to do after [`Socket::send`].
pub(crate) enum Sent {
    Done,
    /// Start a thread on [`Socket::write_until_closed`].
    NeedsWriter,
}

impl Socket {
    pub(crate) fn new(link: Link) -> Self {
        Self {
            state: Mutex::new(State {
                link,
                stream: None,
                closed: false,
                unanswered: 0,
                has_writer: false,
                is_writing: false,
            }),
            writable: Condvar::new(),
        }
    }

    pub(crate) fn connect(&self, address: &Address) -> Result<Arc<TcpStream>, CloseReason> {
        let candidates = (address.host(), address.port()).to_socket_addrs()?;
        let mut failure = io::Error::other("the name has no address");
        for (candidate, timeout) in Address::attempts(candidates) {
            let attempt = TcpStream::connect_timeout(&candidate, timeout);
            let mut state = lock(&self.state);
            match attempt {
                _ if state.closed => break,
                Ok(stream) => {
                    stream.set_nodelay(true)?;
                    return Ok(state.stream.insert(Arc::new(stream)).clone());
                }
                Err(error) => failure = error,
            }
        }
        Err(failure.into())
    }

    /// Blocks until there is a frame.
    pub(crate) fn read_frame(&self, mut stream: &TcpStream) -> Result<Bytes, CloseReason> {
        let mut state = lock(&self.state);
        loop {
            if let Some(frame) = state.link.next_frame() {
                state.unanswered = state.unanswered.saturating_sub(1);
                return Ok(frame);
            }
            let mut buf = state.link.take_read_buf();
            drop(state);
            let count = match stream.read(&mut buf) {
                Ok(0) => return Err(CloseReason::Eof),
                Err(error) if error.kind() == ErrorKind::Interrupted => 0,
                read => read?,
            };
            state = lock(&self.state);
            state.link.finish_read(buf, count)?;
            // TLS answers some of what it reads. A reader that took on a writer's large frame
            // could block against a broker that waits to be read.
            state = self.write_while(state, stream, |state| !state.has_writer)?;
            if !state.is_writing
                && let Some(buf) = state.link.take_write_buf()
            {
                state.link.finish_write(buf, 0);
                self.writable.notify_one();
            }
        }
    }

    /// Never blocks. A small frame to a peer that has read all the others is written at once,
    /// which saves most requests a thread switch and most connections a thread.
    pub(crate) fn send(&self, frame: Bytes) -> io::Result<Sent> {
        let mut state = lock(&self.state);
        let at_once = state.unanswered == 0 && !state.is_writing && frame.len() <= NEVER_BLOCKS;
        state.unanswered += 1;
        state.link.send(frame);
        if let Some(stream) = state.stream.clone().filter(|_| at_once) {
            while let Some(buf) = state.link.take_write_buf() {
                (&*stream).write_all(&buf)?;
                state.link.finish_write(buf.clone(), buf.len());
            }
            return Ok(Sent::Done);
        }
        self.writable.notify_one();
        let had_writer = std::mem::replace(&mut state.has_writer, true);
        Ok(if had_writer {
            Sent::Done
        } else {
            Sent::NeedsWriter
        })
    }

    pub(crate) fn write_until_closed(&self) -> io::Result<()> {
        let mut state = lock(&self.state);
        while let Some(stream) = state.stream.clone() {
            state = self.write_while(state, &stream, |_| true)?;
            if !state.closed {
                state = self
                    .writable
                    .wait(state)
                    .unwrap_or_else(PoisonError::into_inner);
            }
        }
        Ok(())
    }

    fn write_while<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
        mut stream: &TcpStream,
        is_my_job: fn(&State) -> bool,
    ) -> io::Result<MutexGuard<'a, State>> {
        while !state.is_writing
            && is_my_job(&state)
            && let Some(buf) = state.link.take_write_buf()
        {
            state.is_writing = true;
            drop(state);
            stream.write_all(&buf)?;
            state = lock(&self.state);
            state.is_writing = false;
            state.link.finish_write(buf.clone(), buf.len());
        }
        Ok(state)
    }

    /// Unblocks the socket's threads, which then end.
    pub(crate) fn close(&self) {
        let mut state = lock(&self.state);
        state.closed = true;
        if let Some(stream) = state.stream.take() {
            // It fails only if the peer was first.
            _ = stream.shutdown(Shutdown::Both);
        }
        self.writable.notify_one();
    }
}
