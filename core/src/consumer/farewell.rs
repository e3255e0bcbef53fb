//! Closing fetch sessions, of which a broker has only so many. It is a courtesy, so it is brief.

use std::time::Duration;

use super::Tag;
use crate::Time;
use crate::cluster::{Cluster, Lane, Target};
use crate::fetch::{Fetcher, SessionId};
use crate::wire::BrokerId;

const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Farewells {
    unsent: Vec<(BrokerId, SessionId)>,
    in_flight: usize,
    deadline: Option<Time>,
}

impl Farewells {
    pub(super) fn extend(&mut self, session: Option<(BrokerId, SessionId)>) {
        if let Some(session) = session {
            self.unsent.push(session);
            self.deadline = None;
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.unsent.is_empty() && self.in_flight == 0
    }

    /// Whether there are sessions that no attempt has been made to close.
    pub(super) fn is_unsent(&self) -> bool {
        self.deadline.is_none() && !self.unsent.is_empty()
    }

    pub(super) fn handle_reply(&mut self) {
        self.in_flight = self.in_flight.saturating_sub(1);
    }

    pub(super) fn send(&mut self, now: Time, cluster: &mut Cluster<Tag>) {
        if self.is_done() || now >= *self.deadline.get_or_insert(now + PATIENCE) {
            *self = Self::default();
        }
        self.unsent.retain(|&(broker, session)| {
            !cluster.try_send(now, Target::Broker(broker, Lane::Control), |versions, _| {
                let request = Fetcher::closing_request(session, versions).ok()?;
                self.in_flight += 1;
                Some((request, Tag::Farewell))
            })
        });
    }

    pub(super) fn next_deadline(&self, now: Time) -> Option<Time> {
        now.next_of([self.deadline])
    }
}
