//! One [`Membership`], whose coordinator is the test.

use std::collections::BTreeSet;

use kafka_protocol::protocol::Encodable;
use klamm_core::group::{GroupEvent, Membership, Wanted};
use klamm_core::wire::Request;
use klamm_core::{Error, MemberState, Time, TopicPartition};

use crate::support::*;

/// What a member tells its driver of a refusal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Told {
    Find,
    Revoke,
    Lost,
    Surface,
    Fatal,
}

pub(crate) struct Member {
    pub(crate) machine: Membership,
    pub(crate) now: Time,
}

/// What a member holds once it has joined.
pub(crate) fn share() -> BTreeSet<TopicPartition> {
    [at(0)].into()
}

impl Member {
    pub(crate) fn joining(settings: &[(&str, &str)]) -> Self {
        let mut machine = Membership::new(&config(settings), 1).unwrap();
        let (topics, pattern) = (["t".into()].into(), None);
        let now = Time::ZERO;
        machine.join(now, Wanted { topics, pattern });
        Self { machine, now }
    }

    /// Waits for the next request.
    #[track_caller]
    pub(crate) fn request(&mut self) -> Request {
        loop {
            if let Some(request) = self.machine.poll_request(self.now, &versions()) {
                return request;
            }
            self.now = self.machine.next_deadline(self.now).expect("it never asks");
            self.machine.handle_timeout(self.now);
        }
    }

    /// Answers the next request, and returns it.
    #[track_caller]
    pub(crate) fn answer(&mut self, response: &impl Encodable) -> Request {
        let request = self.request();
        (self.machine).handle_reply(self.now, answer(&request, response));
        request
    }

    pub(crate) fn events(&mut self) -> Vec<GroupEvent> {
        std::iter::from_fn(|| self.machine.poll_event()).collect()
    }

    /// Sums up the events since `refusal`.
    #[track_caller]
    pub(crate) fn told(&mut self, refusal: Code) -> Vec<Told> {
        let told = self.events().into_iter().map(|event| match event {
            GroupEvent::CoordinatorMoved => Told::Find,
            GroupEvent::Revoke(partitions) if partitions == share() => Told::Revoke,
            GroupEvent::Lost(partitions) if partitions == share() => Told::Lost,
            GroupEvent::Error(Error::Fatal(error)) if reports(&error, refusal) => Told::Fatal,
            GroupEvent::Error(error) if reports(&error, refusal) => Told::Surface,
            other => panic!("{other:?} after {refusal}"),
        });
        told.collect()
    }

    #[track_caller]
    pub(crate) fn assert_failed(&self) {
        assert_eq!(self.machine.state(), MemberState::Failed);
        assert!(!self.machine.has_request(self.now + REST));
        assert!(self.machine.owned().is_empty());
    }
}
