//! The one receiving end of a consumer.

use std::ops::Deref;
use std::task::{Poll, Waker};

use super::consumer::ConsumerHandle;
use super::engine::Engine;
use super::event::Event;
use super::pending::Pending;
use super::records::Records;
use super::shared::State;
use crate::consumer::{Consumer, Decode};
use crate::{CloseOptions, ConsumerConfig, Result, Time};

/// A consumer without a driver: what an adapter's `Consumer` wraps. It derefs to the handle.
///
/// Dropping it starts a close, which the driver finishes in the background.
#[derive(Debug)]
pub struct Poller {
    handle: ConsumerHandle,
}

impl Poller {
    /// Creates a consumer, and the engine that a driver must run for it.
    ///
    /// Fill `seed` from the system's randomness: consumers that share one also share a member id
    /// under the consumer protocol, and SCRAM's nonces are only as secret as it is. The same seed and
    /// inputs give the same frames.
    pub fn new(config: ConsumerConfig, seed: [u8; 32]) -> (Self, Engine) {
        let (handle, engine) = ConsumerHandle::new(config, seed);
        (Self { handle }, engine)
    }

    /// The next event, or else `waker` is woken when it is worth calling again.
    ///
    /// Each call counts towards `max.poll.interval.ms`, and the first one joins the group. Nothing
    /// is taken unless it is returned, so a future built on this is safe to cancel.
    ///
    /// # Errors
    ///
    /// Only for what needs a person. Unless the error [is fatal](crate::Error::is_fatal), polling
    /// may go on.
    pub fn poll_event(&mut self, now: Time, waker: &Waker) -> Poll<Result<Event>> {
        let take_news = |state: &mut State<Consumer>| {
            let news = state.client.next_news(now);
            state.application = news.is_none().then(|| waker.clone());
            news
        };
        let shared = self.handle.shared();
        let at_once = shared.with(|state| match state.client.take_checks() {
            checks if checks.is_empty() => Ok(take_news(state)),
            checks => Err(checks),
        });
        let news = at_once.unwrap_or_else(|checks| {
            let checked: Vec<_> = checks.into_iter().map(Decode::run).collect();
            shared.with(|state| {
                for outcome in checked {
                    state.client.finish_decoding(outcome);
                }
                take_news(state)
            })
        });
        match news {
            Some(news) => Poll::Ready(news.map(|news| Event::new(news, &self.handle))),
            None => Poll::Pending,
        }
    }

    /// As [`Self::poll_event`], but it drops every event other than records.
    ///
    /// # Errors
    ///
    /// As [`Self::poll_event`].
    pub fn poll_records(&mut self, now: Time, waker: &Waker) -> Poll<Result<Records>> {
        loop {
            if let Event::Records(records) = std::task::ready!(self.poll_event(now, waker))? {
                return Poll::Ready(Ok(records));
            }
        }
    }

    /// Finishes the commits under way, commits what is acknowledged if auto commit is on, and
    /// leaves the group. Deliveries that are still unfinished are not waited for.
    ///
    /// It fails if one of those commits does, and ends within its timeout either way. Their
    /// [callbacks](Pending::then) get up to a second more.
    pub fn close(&mut self, options: CloseOptions) -> Pending<()> {
        Pending::start_closing(self.handle.shared(), options.timeout, |consumer, op| {
            consumer.close(op, options)
        })
    }
}

impl Deref for Poller {
    type Target = ConsumerHandle;

    fn deref(&self) -> &ConsumerHandle {
        &self.handle
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        self.close(CloseOptions::default()).detach();
    }
}
