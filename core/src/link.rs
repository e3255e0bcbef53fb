//! Turns a socket's bytes into frames and back, through TLS where that is configured.

use std::collections::VecDeque;
use std::fmt;
use std::ops::{Deref, DerefMut};

use bytes::{Buf, Bytes};

use crate::tls::Session;
use crate::{Buffer, CloseReason, Pool, TlsFault};

/// Holds most responses whole, and only the start of a large one.
const SCRATCH: usize = 8 << 10;

/// Every byte of TLS passes through the scratch buffer, so it holds several records.
const TLS_SCRATCH: usize = 64 << 10;

/// The first frame answers ApiVersions. One larger than this is some other protocol's greeting.
const FIRST_FRAME_LIMIT: usize = 1 << 20;

/// The framing and the TLS of one socket. It needs none of the engine's locks.
///
/// Write what [`Self::take_write_buf`] gives after each [`Self::send`], and also after each
/// [`Self::finish_read`], because TLS answers some of what it reads.
///
/// Buffers are passed by value, which suits completion-based IO as well as blocking reads:
///
/// ```
/// # use std::io::Read;
/// # use klamm_core::{CloseReason, Link, Pool};
/// # let mut socket: &[u8] = &[0, 0, 0, 2, b'h', b'i'];
/// # let mut link = Link::new(Pool::new(0), 1 << 20);
/// let mut buf = link.take_read_buf();
/// let count = socket.read(&mut buf)?;
/// link.finish_read(buf, count)?;
/// assert_eq!(link.next_frame().unwrap(), "hi");
/// # Ok::<(), CloseReason>(())
/// ```
pub struct Link {
    pool: Pool,
    max_frame: usize,
    greeted: bool,
    scratch: Vec<u8>,
    reading: Reading,
    frames: VecDeque<Bytes>,
    unwritten: VecDeque<Bytes>,
    tls: Option<Box<Session>>,
}

enum Reading {
    Length {
        bytes: [u8; 4],
        filled: usize,
    },
    Body(Body),
    /// The driver holds the body as its read buffer.
    Lent,
}

struct Body {
    buffer: Buffer,
    filled: usize,
}

impl Link {
    /// A link that refuses frames above `max_frame` bytes. [`Output::Connect`](crate::Output)
    /// brings one that is ready made.
    pub fn new(pool: Pool, max_frame: usize) -> Self {
        Self {
            pool,
            max_frame,
            greeted: false,
            scratch: Vec::new(),
            reading: Reading::START,
            frames: VecDeque::new(),
            unwritten: VecDeque::new(),
            tls: None,
        }
    }

    pub(crate) fn with_tls(mut self, session: Option<Session>) -> Self {
        self.tls = session.map(Box::new);
        self
    }

    /// Lends the memory to read into, which is never empty. In a large frame without TLS it is
    /// the frame's own. One above 64 KiB is always the rest of a frame, so a driver may wait until
    /// it is full.
    pub fn take_read_buf(&mut self) -> ReadBuf {
        match std::mem::replace(&mut self.reading, Reading::Lent) {
            Reading::Body(body) if self.tls.is_none() => ReadBuf(Target::Body(body)),
            other => {
                self.reading = other;
                let mut scratch = std::mem::take(&mut self.scratch);
                scratch.resize(self.tls.as_ref().map_or(SCRATCH, |_| TLS_SCRATCH), 0);
                ReadBuf(Target::Scratch(scratch))
            }
        }
    }

    /// Takes back `buf`, whose first `count` bytes were read. Zero means that none were ready.
    ///
    /// # Errors
    ///
    /// When TLS fails, the peer does not speak Kafka or a frame is over the limit.
    /// Close the socket, and give
    /// the reason to the engine.
    pub fn finish_read(&mut self, buf: ReadBuf, count: usize) -> Result<(), CloseReason> {
        let count = count.min(buf.len());
        match buf.0 {
            Target::Body(mut body) => {
                body.filled += count;
                self.reading = self.complete(body);
                Ok(())
            }
            Target::Scratch(scratch) => {
                let outcome = self.receive(&scratch[..count]);
                self.scratch = scratch;
                outcome
            }
        }
    }

    /// The next whole frame, without its length.
    pub fn next_frame(&mut self) -> Option<Bytes> {
        self.frames.pop_front()
    }

    /// Queues a frame from [`Output::Send`](crate::Output).
    pub fn send(&mut self, frame: Bytes) {
        match &mut self.tls {
            Some(session) => session.encrypt(&frame),
            None => self.unwritten.push_back(frame),
        }
    }

    /// Lends the next bytes to write. Finish one write before taking another.
    pub fn take_write_buf(&mut self) -> Option<Bytes> {
        let unwritten = self.unwritten.pop_front();
        unwritten.or_else(|| self.tls.as_mut()?.take_output())
    }

    /// Takes back `buf`, whose first `count` bytes were written.
    pub fn finish_write(&mut self, mut buf: Bytes, count: usize) {
        if count < buf.len() {
            buf.advance(count);
            self.unwritten.push_front(buf);
        }
    }

    fn receive(&mut self, input: &[u8]) -> Result<(), CloseReason> {
        let Some(mut session) = self.tls.take() else {
            return self.feed(input);
        };
        let outcome = session.decrypt(input, |plaintext| self.feed(plaintext));
        self.tls = Some(session);
        match outcome {
            // A broker's last frame may say why it is closing. The socket's own end follows.
            Err(CloseReason::Eof) if !self.frames.is_empty() => Ok(()),
            outcome => outcome,
        }
    }

    fn feed(&mut self, mut input: &[u8]) -> Result<(), CloseReason> {
        while !input.is_empty() {
            self.reading = match std::mem::replace(&mut self.reading, Reading::Lent) {
                Reading::Length { mut bytes, filled } => {
                    let filled = filled + fill(&mut bytes[filled..], &mut input);
                    if filled < bytes.len() {
                        Reading::Length { bytes, filled }
                    } else {
                        let buffer = self.pool.take(self.check_length(bytes)?);
                        self.greeted = true;
                        self.complete(Body { buffer, filled: 0 })
                    }
                }
                Reading::Body(mut body) => {
                    body.filled += fill(&mut body.buffer[body.filled..], &mut input);
                    self.complete(body)
                }
                Reading::Lent => {
                    let lost = "an earlier read failed, or its buffer was never given back";
                    return Err(CloseReason::Io(lost.into()));
                }
            };
        }
        Ok(())
    }

    fn complete(&mut self, body: Body) -> Reading {
        if body.filled < body.buffer.len() {
            return Reading::Body(body);
        }
        self.frames.push_back(body.buffer.freeze());
        Reading::START
    }

    fn check_length(&self, bytes: [u8; 4]) -> Result<usize, CloseReason> {
        let length = u32::from_be_bytes(bytes) as usize;
        if !self.greeted && length > FIRST_FRAME_LIMIT {
            return Err(match bytes {
                [0x15 | 0x16, 3, ..] => CloseReason::Tls(TlsFault::Expected),
                _ => CloseReason::Protocol(format!(
                    "not a Kafka broker: its answer begins \"{}\"",
                    bytes.escape_ascii()
                )),
            });
        }
        if length > self.max_frame {
            return Err(CloseReason::Protocol(format!(
                "a response of {length} bytes is over receive.message.max.bytes ({})",
                self.max_frame
            )));
        }
        Ok(length)
    }
}

impl Reading {
    const START: Self = Self::Length {
        bytes: [0; 4],
        filled: 0,
    };
}

/// Moves as much of `input` as fits into `target`, and says how much that was.
fn fill(target: &mut [u8], input: &mut &[u8]) -> usize {
    let count = target.len().min(input.len());
    input.copy_to_slice(&mut target[..count]);
    count
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link").finish_non_exhaustive()
    }
}

/// Memory that a [`Link`] has lent for one read.
pub struct ReadBuf(Target);

enum Target {
    Scratch(Vec<u8>),
    Body(Body),
}

impl Deref for ReadBuf {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            Target::Scratch(scratch) => scratch,
            Target::Body(body) => &body.buffer[body.filled..],
        }
    }
}

impl DerefMut for ReadBuf {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            Target::Scratch(scratch) => scratch,
            Target::Body(body) => &mut body.buffer[body.filled..],
        }
    }
}

impl fmt::Debug for ReadBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadBuf").field("len", &self.len()).finish()
    }
}
