//! The read and write loop that every driver of non-blocking sockets needs.

use std::io::{self, ErrorKind};

use bytes::Bytes;

use crate::{CloseReason, Link};

/// How far [`Link::exchange`] got.
#[derive(Debug, PartialEq, Eq)]
pub enum Exchange {
    /// A whole frame, for [`Input::Frame`](crate::Input). Call again: there may be more to do.
    Frame(Bytes),
    /// Nothing more until the socket is readable or the link is given a frame to send.
    Blocked {
        /// Bytes are still unwritten, so wait for the socket to be writable as well.
        writing: bool,
    },
}

impl Link {
    /// Reads and writes a non-blocking socket until there is a frame, or both would block.
    ///
    /// Call it when the socket is ready and after [`Self::send`], until it says
    /// [`Exchange::Blocked`]. Blocking and completion-based drivers pass buffers themselves.
    ///
    /// # Errors
    ///
    /// When the connection has ended. Close the socket, and give the reason to the engine.
    pub fn exchange(
        &mut self,
        mut read: impl FnMut(&mut [u8]) -> io::Result<usize>,
        mut write: impl FnMut(&[u8]) -> io::Result<usize>,
    ) -> Result<Exchange, CloseReason> {
        // Reading comes first. It may leave something to write, and a peer that has hung up may
        // have said why, which a failed write would hide.
        loop {
            if let Some(frame) = self.next_frame() {
                return Ok(Exchange::Frame(frame));
            }
            let mut buf = self.take_read_buf();
            let count = attempt(|| read(&mut buf))?;
            self.finish_read(buf, count)?;
            if count == 0 {
                break;
            }
        }
        while let Some(buf) = self.take_write_buf() {
            let count = attempt(|| write(&buf))?;
            self.finish_write(buf, count);
            if count == 0 {
                return Ok(Exchange::Blocked { writing: true });
            }
        }
        Ok(Exchange::Blocked { writing: false })
    }
}

/// How many bytes moved, which is zero when the socket would block.
fn attempt(mut transfer: impl FnMut() -> io::Result<usize>) -> Result<usize, CloseReason> {
    loop {
        match transfer() {
            Ok(0) => return Err(CloseReason::Eof),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(0),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            outcome => return Ok(outcome?),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;
    use crate::Pool;

    fn link() -> Link {
        Link::new(Pool::new(0), 1 << 20)
    }

    fn blocked() -> io::Result<usize> {
        Err(ErrorKind::WouldBlock.into())
    }

    #[test]
    fn a_frame_survives_reads_that_are_short_interrupted_and_blocked() {
        let (mut link, mut wire) = (link(), &b"\0\0\0\x02hi"[..]);
        let mut calls = 0;
        let mut read = |buf: &mut [u8]| {
            calls += 1;
            match calls % 3 {
                1 => Err(ErrorKind::Interrupted.into()),
                2 => wire.read(&mut buf[..1]),
                _ => blocked(),
            }
        };

        for _ in 0..5 {
            let outcome = link.exchange(&mut read, |_| blocked());
            assert_eq!(outcome, Ok(Exchange::Blocked { writing: false }));
        }
        let outcome = link.exchange(&mut read, |_| blocked());
        assert_eq!(outcome, Ok(Exchange::Frame("hi".into())));
    }

    #[test]
    fn a_write_that_blocks_goes_on_where_it_stopped() {
        let (mut link, mut written) = (link(), Vec::new());
        link.send("first".into());
        link.send("second".into());
        let mut write_up_to = |total: usize| {
            let write = |buf: &[u8]| match buf.len().min(total - written.len()) {
                0 => blocked(),
                count => io::Write::write(&mut written, &buf[..count]),
            };
            link.exchange(|_| blocked(), write)
        };

        assert_eq!(write_up_to(3), Ok(Exchange::Blocked { writing: true }));
        assert_eq!(write_up_to(99), Ok(Exchange::Blocked { writing: false }));
        assert_eq!(written, b"firstsecond");
    }

    #[test]
    fn the_last_words_of_a_peer_come_before_its_hanging_up() {
        let (mut link, mut wire) = (link(), &b"\0\0\0\x03bye"[..]);
        link.send("request".into());
        let mut exchange =
            || link.exchange(|buf| wire.read(buf), |_| Err(ErrorKind::BrokenPipe.into()));

        assert_eq!(exchange(), Ok(Exchange::Frame("bye".into())));
        assert_eq!(exchange(), Err(CloseReason::Eof));
    }
}
