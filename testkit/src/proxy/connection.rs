//! One client's connection through the proxy.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Instant;

use super::{Action, Direction, Frame, Hook, RequestHeader, Shared};
use crate::support::lock;

/// The size of the pieces in which a response that no hook wants is passed on.
const CHUNK: usize = 256 << 10;

pub(super) struct Connection {
    id: u64,
    client: TcpStream,
    broker: TcpStream,
    silent: AtomicBool,
    unanswered: Mutex<VecDeque<RequestHeader>>,
}

impl Connection {
    pub(super) fn open(id: u64, client: TcpStream, upstream: SocketAddr) -> io::Result<Self> {
        let broker = TcpStream::connect(upstream)?;
        client.set_nodelay(true)?;
        broker.set_nodelay(true)?;
        Ok(Self {
            id,
            client,
            broker,
            silent: AtomicBool::new(false),
            unanswered: Mutex::default(),
        })
    }

    pub(super) fn close(&self) {
        // Either fails only if that side has closed already.
        let _ = self.client.shutdown(Shutdown::Both);
        let _ = self.broker.shutdown(Shutdown::Both);
    }

    pub(super) fn silence(&self) {
        self.silent.store(true, Ordering::SeqCst);
    }

    /// Pumps both directions until either side closes. Every error means just that.
    pub(super) fn serve(&self, shared: &Shared) {
        let (sender, receiver) = mpsc::channel();
        thread::scope(|scope| {
            // Reading apart from forwarding lets pipelined requests wait out their delays together.
            scope.spawn(move || self.read_requests(shared, &sender));
            scope.spawn(move || {
                let _ = self.forward_requests(shared, &receiver);
                self.close();
            });
            let _ = self.forward_responses(shared);
            // On a silent connection, not even the broker's closing gets through.
            if !self.is_silent() {
                self.close();
            }
        });
    }

    fn read_requests(
        &self,
        shared: &Shared,
        queue: &mpsc::Sender<(Instant, Frame)>,
    ) -> io::Result<()> {
        loop {
            let mut bytes = Vec::new();
            let length = u32::from_be_bytes(read_word(&self.client)?);
            read_more(&self.client, length.into(), &mut bytes)?;
            let request = RequestHeader::parse(&bytes).ok_or(ErrorKind::InvalidData)?;

            let mut state = lock(&shared.state);
            *state.requests.entry(request.api_key).or_default() += 1;
            let due = Instant::now() + state.delay;
            let frame = self.frame(request, bytes);
            queue.send((due, frame)).or(Err(ErrorKind::BrokenPipe))?;
        }
    }

    fn forward_requests(
        &self,
        shared: &Shared,
        queue: &mpsc::Receiver<(Instant, Frame)>,
    ) -> io::Result<()> {
        for (due, frame) in queue {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            lock(&self.unanswered).push_back(frame.request.clone());
            let hook = hook_for(shared, Direction::Request, &frame.request);
            self.pass(shared, hook, frame, &self.broker)?;
        }
        Ok(())
    }

    fn forward_responses(&self, shared: &Shared) -> io::Result<()> {
        let mut chunk = vec![0; CHUNK];
        loop {
            let length = read_word(&self.broker)?;
            let correlation_id = read_word(&self.broker)?;
            let rest = u32::from_be_bytes(length).saturating_sub(4).into();
            let request = self.answered(i32::from_be_bytes(correlation_id))?;

            if let Some(hook) = hook_for(shared, Direction::Response, &request) {
                let mut bytes = correlation_id.to_vec();
                read_more(&self.broker, rest, &mut bytes)?;
                self.pass(shared, Some(hook), self.frame(request, bytes), &self.client)?;
            } else {
                self.write(&self.client, [length, correlation_id].as_flattened())?;
                let mut body = (&self.broker).take(rest);
                while let read @ 1.. = body.read(&mut chunk)? {
                    self.write(&self.client, &chunk[..read])?;
                }
            }
        }
    }

    /// Finds the request of a response. Those before it get none, like a Produce with `acks=0`.
    fn answered(&self, correlation_id: i32) -> io::Result<RequestHeader> {
        let mut unanswered = lock(&self.unanswered);
        std::iter::from_fn(|| unanswered.pop_front())
            .find(|request| request.correlation_id == correlation_id)
            .ok_or(ErrorKind::InvalidData.into())
    }

    fn pass(
        &self,
        shared: &Shared,
        hook: Option<Hook>,
        mut frame: Frame,
        to: &TcpStream,
    ) -> io::Result<()> {
        let hook = hook.filter(|_| !self.is_silent());
        match hook.map_or(Action::Forward, |hook| lock(&hook)(&mut frame)) {
            Action::Forward => {}
            Action::Delay(delay) => thread::sleep(delay),
            Action::Hold => await_release(shared),
            Action::Silence => self.silence(),
            Action::Cut => return Err(ErrorKind::ConnectionAborted.into()),
        }
        let length = u32::try_from(frame.bytes.len()).map_err(io::Error::other)?;
        self.write(to, &[&length.to_be_bytes(), &frame.bytes[..]].concat())
    }

    fn write(&self, mut to: &TcpStream, bytes: &[u8]) -> io::Result<()> {
        if self.is_silent() {
            return Ok(());
        }
        to.write_all(bytes)
    }

    fn frame(&self, request: RequestHeader, bytes: Vec<u8>) -> Frame {
        Frame {
            connection: self.id,
            request,
            bytes,
        }
    }

    fn is_silent(&self) -> bool {
        self.silent.load(Ordering::SeqCst)
    }
}

fn hook_for(shared: &Shared, direction: Direction, request: &RequestHeader) -> Option<Hook> {
    let state = lock(&shared.state);
    state.hooks.get(&(direction, request.api_key)).cloned()
}

fn await_release(shared: &Shared) {
    let mut state = lock(&shared.state);
    state.held += 1;
    let releases = state.releases;
    let holding = |state: &mut super::State| state.releases == releases && !state.stopped;
    drop(shared.released.wait_while(state, holding));
}

fn read_word(mut from: &TcpStream) -> io::Result<[u8; 4]> {
    let mut word = [0; 4];
    from.read_exact(&mut word)?;
    Ok(word)
}

/// Appends exactly `length` bytes, allocating only as they arrive.
fn read_more(from: &TcpStream, length: u64, bytes: &mut Vec<u8>) -> io::Result<()> {
    if from.take(length).read_to_end(bytes)? as u64 == length {
        Ok(())
    } else {
        Err(ErrorKind::UnexpectedEof.into())
    }
}
