//! Group join: a member's life in a consumer group, under either of Kafka's protocols.
//!
//! ```text
//!              join()                  the group settles
//!   Outside ───────────▶ Joining ───────────────────────▶ Stable ◀───────────┐
//!      ▲                  ▲   ▲          Assigned          │  │              │ released(), when
//!      │                  │   └─── fenced or expired ──────┘  │ Revoke       │ no join is needed
//!      │                  │             Lost                  ▼              │
//!      │                  └─────────── released() ──────── Revoking ─────────┘
//!      │                                                      │
//!      └──── Leaving ◀──────── released(), after leave() ─────┘
//!
//!   From any state: a refusal that a retry cannot mend ──▶ Failed ◀── leave() ──▶ Leaving
//! ```
//!
//! Heartbeats go on while revoking. No partition is given up to the group before
//! [`Membership::released`], so whoever drives the machine can commit first.

pub mod assignor;
mod classic;
mod kip848;
mod member;

use std::collections::{BTreeMap, BTreeSet};

use self::classic::Classic;
use self::kip848::Kip848;
use self::member::Member;
use crate::config::GroupProtocol;
use crate::wire::{Reply, Request, Versions};
use crate::{ConsumerConfig, Error, ErrorCode, Time, Topic, TopicId, TopicPartition};

/// What a member wants to read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    /// Topics by name.
    pub topics: BTreeSet<Topic>,
    /// A pattern for the broker to match. Only the consumer protocol has this.
    pub pattern: Option<String>,
}

impl Wanted {
    /// Only the broker knows what its pattern matches.
    fn may_cover(&self, topic: &Topic) -> bool {
        self.pattern.is_some() || self.topics.contains(topic)
    }
}

/// What a member needs to know of a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicShape {
    /// Its id, if the cluster has them.
    pub id: Option<TopicId>,
    /// How many partitions it has.
    pub partitions: i32,
}

/// Who a commit comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    /// The member's id.
    pub member_id: String,
    /// Its `group.instance.id`.
    pub instance_id: Option<String>,
    /// Its generation, or under the consumer protocol its member epoch.
    pub generation: i32,
}

/// Whether a static member means to come back. Any other member leaves either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Departure {
    /// Its partitions wait for it, for as long as its session lasts.
    Temporary,
    /// Its partitions go to the others at once.
    Permanent,
}

/// The states of the [module's diagram](self).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemberState {
    /// Not in the group, and not trying to be.
    Outside,
    /// Waiting for an assignment.
    Joining,
    /// Holding an assignment.
    Stable,
    /// Handing partitions over.
    Revoking,
    /// Telling the coordinator that it has gone.
    Leaving,
    /// Refused for good.
    Failed,
}

/// What a [`Membership`] tells its driver.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupEvent {
    /// These partitions, perhaps none, have been added.
    Assigned(BTreeSet<TopicPartition>),
    /// Stop reading these, commit, and call [`Membership::released`].
    Revoke(BTreeSet<TopicPartition>),
    /// These may already have another owner. Do not commit them.
    Lost(BTreeSet<TopicPartition>),
    /// Fetch fresh metadata, [`Membership::foreign_topics`] included, and give it to
    /// [`Membership::handle_topics`].
    NeedTopics,
    /// Find the coordinator again.
    CoordinatorMoved,
    /// Close the connection: the request that is held there is in the way.
    HangUp,
    /// Something that needs a person. After a fatal error the machine can only leave.
    Error(Error),
}

/// One member of a consumer group, as a pure state machine. See the [module](self).
///
/// It has one request in flight at a time, always for the group's coordinator.
#[derive(Clone, Debug)]
pub struct Membership {
    member: Member,
    protocol: Protocol,
}

#[derive(Clone, Debug)]
enum Protocol {
    Classic(Classic),
    Kip848(Kip848),
}

impl Membership {
    /// A member outside the group, or `None` when `config` has no `group.id`.
    pub fn new(config: &ConsumerConfig, seed: u64) -> Option<Self> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let member = Member::new(config, rng.u64(..))?;
        let protocol = match config.group.protocol {
            GroupProtocol::Classic => Protocol::Classic(Classic::default()),
            GroupProtocol::Consumer => Protocol::Kip848(Kip848::new(rng.u128(..))),
        };
        Some(Self { member, protocol })
    }

    /// Joins the group, or changes what this member wants from it. Topics that it no longer wants
    /// are revoked at once.
    pub fn join(&mut self, now: Time, wanted: Wanted) {
        if self.member.failed {
            return;
        }
        let is_news = self.member.wanted.as_ref() != Some(&wanted);
        self.member.wanted = Some(wanted.clone());
        if is_news && let Protocol::Kip848(kip848) = &mut self.protocol {
            kip848.handle_new_subscription();
        }
        self.handle_timeout(now);
        if is_news {
            (self.member).revoke_unless(|partition| wanted.may_cover(&partition.topic));
        }
    }

    /// Revokes everything, then leaves.
    pub fn leave(&mut self, now: Time, departure: Departure) {
        self.member.wanted = None;
        self.member.departure = departure;
        self.member.parting = self.member.failed;
        self.handle_timeout(now);
    }

    /// The partitions of the last [`GroupEvent::Revoke`] may go to others.
    pub fn released(&mut self, now: Time) {
        self.member.release();
        self.handle_timeout(now);
    }

    /// Takes all topics that are known to exist. Call it whenever they may have changed.
    pub fn handle_topics(&mut self, now: Time, topics: &BTreeMap<Topic, TopicShape>) {
        match &mut self.protocol {
            Protocol::Classic(classic) => classic.handle_topics(&mut self.member, topics),
            Protocol::Kip848(kip848) => kip848.handle_topics(&mut self.member, topics),
        }
        self.handle_timeout(now);
    }

    /// The coordinator refused a commit that carried `generation`.
    pub fn handle_fenced(&mut self, now: Time, generation: i32, code: ErrorCode) {
        if self
            .identity()
            .is_some_and(|me| me.generation == generation)
        {
            match &mut self.protocol {
                Protocol::Classic(classic) => classic.handle_fenced(&mut self.member, code.known()),
                Protocol::Kip848(kip848) => kip848.handle_fenced(&mut self.member, code.known()),
            }
        }
        self.handle_timeout(now);
    }

    /// Takes the outcome of the last request. With none in flight, it does nothing.
    pub fn handle_reply(&mut self, now: Time, reply: Reply) {
        if let Some(sent) = self.member.in_flight.take() {
            let member = &mut self.member;
            match &mut self.protocol {
                Protocol::Classic(classic) => classic.handle_reply(member, now, sent, reply),
                Protocol::Kip848(kip848) => kip848.handle_reply(member, now, sent, reply),
            }
        }
        self.handle_timeout(now);
    }

    /// Acts on whatever is due. Call it by [`Self::next_deadline`].
    pub fn handle_timeout(&mut self, now: Time) {
        match &mut self.protocol {
            _ if self.member.is_halted() => {}
            Protocol::Classic(classic) => classic.advance(&mut self.member, now),
            Protocol::Kip848(kip848) => kip848.advance(&mut self.member, now),
        }
        if self.state() == MemberState::Leaving {
            self.member.hurry_to_leave(now);
        }
    }

    /// Whether [`Self::poll_request`] has a request.
    pub fn has_request(&self, now: Time) -> bool {
        self.member.may_send(now)
            && match &self.protocol {
                Protocol::Classic(classic) => classic.next_api(&self.member, now).is_some(),
                Protocol::Kip848(kip848) => kip848.has_request(&self.member, now),
            }
    }

    /// The next request, for a coordinator that speaks `versions`.
    pub fn poll_request(&mut self, now: Time, versions: &Versions) -> Option<Request> {
        if !self.has_request(now) {
            return None;
        }
        let request = match &mut self.protocol {
            Protocol::Classic(classic) => classic.request(&self.member, now, versions)?,
            Protocol::Kip848(kip848) => kip848.request(&self.member, versions),
        };
        self.member.send(now, request)
    }

    /// The next thing that the driver must know. Drain it after every other call.
    pub fn poll_event(&mut self) -> Option<GroupEvent> {
        self.member.events.pop_front()
    }

    /// When something next falls due.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let deadline = self.member.next_deadline(now);
        match self.state() {
            MemberState::Outside => None,
            MemberState::Leaving => now.next_of([deadline, self.member.parting_deadline()]),
            _ => deadline,
        }
    }

    /// Where the member stands.
    pub fn state(&self) -> MemberState {
        let state = match &self.protocol {
            _ if self.member.is_revoking() => MemberState::Revoking,
            Protocol::Classic(classic) => classic.state(),
            Protocol::Kip848(kip848) => kip848.state(),
        };
        let is_parting = self.member.parting && state == MemberState::Leaving;
        if self.member.failed && !is_parting {
            MemberState::Failed
        } else {
            state
        }
    }

    /// What commits must carry, once the group has accepted this member.
    pub fn identity(&self) -> Option<Identity> {
        Some(Identity {
            member_id: match &self.protocol {
                Protocol::Classic(classic) => classic.member_id().to_owned(),
                Protocol::Kip848(kip848) => kip848.member_id().to_owned(),
            },
            instance_id: self.member.settings.instance_id.clone(),
            generation: self.member.generation?,
        })
    }

    /// The partitions that this member holds, those being revoked included.
    pub fn owned(&self) -> &BTreeSet<TopicPartition> {
        &self.member.owned
    }

    /// The topics of the whole group, while this member leads it and so must watch them.
    pub fn foreign_topics(&self) -> Option<&BTreeSet<Topic>> {
        match &self.protocol {
            Protocol::Classic(classic) => classic.group_topics(),
            Protocol::Kip848(_) => None,
        }
    }
}
