//! A group member on a thread, which records what it sees.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use klamm_core::{ConsumerHandle, Error, Event, Result};

use crate::{Consumer, Note, Seen, lock, ms};

/// One line of a member's history.
#[derive(Clone, Debug)]
pub struct Entry {
    /// When it was handled, which orders the entries of different members.
    pub at: Instant,
    /// What the poll gave.
    pub note: Note,
}

/// Polls, handles and acknowledges until it is stopped or meets a fatal error. It commits only as
/// auto commit does, and derefs to its consumer's handle.
#[derive(Debug)]
pub struct Member {
    handle: ConsumerHandle,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<Consumer>>,
}

#[derive(Debug, Default)]
struct Shared {
    history: Mutex<Vec<Entry>>,
    stop: AtomicBool,
}

impl Member {
    /// Takes over a consumer. Its handler spends `pace` on each record.
    pub fn start(consumer: Consumer, pace: Duration) -> Self {
        let shared = Arc::new(Shared::default());
        Self {
            handle: ConsumerHandle::clone(&consumer),
            shared: Arc::clone(&shared),
            thread: Some(thread::spawn(move || shared.run(consumer, pace))),
        }
    }

    /// Everything so far, in order.
    pub fn history(&self) -> Vec<Entry> {
        lock(&self.shared.history).clone()
    }

    /// Everything so far, without the times.
    pub fn notes(&self) -> Vec<Note> {
        self.history().into_iter().map(|entry| entry.note).collect()
    }

    /// The records that it has handled, in order.
    pub fn records(&self) -> Vec<Seen> {
        let records = self.notes().into_iter().filter_map(|note| match note {
            Note::Records(records) => Some(records),
            _ => None,
        });
        records.flatten().collect()
    }

    /// The errors that its polls have given.
    pub fn errors(&self) -> Vec<Error> {
        let errors = self.notes().into_iter().filter_map(|note| match note {
            Note::Error(error) => Some(error),
            _ => None,
        });
        errors.collect()
    }

    /// Stops polling after the current delivery, and hands the consumer back.
    #[track_caller]
    pub fn stop(&mut self) -> Consumer {
        self.shared.stop.store(true, Ordering::Relaxed);
        let thread = self.thread.take().expect("the member runs");
        thread.join().expect("the member does not panic")
    }

    /// Stops polling and closes. The history is complete afterwards.
    #[track_caller]
    pub fn close(&mut self) -> Result<()> {
        self.stop().close()
    }
}

impl Shared {
    fn run(&self, mut consumer: Consumer, pace: Duration) -> Consumer {
        while !self.stop.load(Ordering::Relaxed) {
            match consumer.poll_event(ms(20)) {
                Ok(None) => {}
                Ok(Some(Event::Records(records))) => {
                    thread::sleep(pace * records.len() as u32);
                    self.note(Note::Records(Seen::all(&records)));
                    records.ack();
                }
                Ok(Some(event)) => self.note(Note::from(&event)),
                Err(error) => {
                    self.stop.fetch_or(error.is_fatal(), Ordering::Relaxed);
                    self.note(Note::Error(error));
                }
            }
        }
        consumer
    }

    fn note(&self, note: Note) {
        let at = Instant::now();
        lock(&self.history).push(Entry { at, note });
    }
}

impl Deref for Member {
    type Target = ConsumerHandle;

    fn deref(&self) -> &ConsumerHandle {
        &self.handle
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.shared.stop.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.take() {
            // A panic there has already been printed, and the scenario has missed its records.
            let _ = thread.join();
        }
    }
}
