//! What a member keeps under both protocols: its partitions, its session and its one request.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::GroupId;
use kafka_protocol::protocol::{Decodable, StrBytes};
use tracing::{debug, warn};

use super::{Departure, GroupEvent, Wanted};
use crate::backoff::Backoff;
use crate::config::GroupSettings;
use crate::wire::{self, Api, Reply, Request};
use crate::{ConsumerConfig, Error, Result, Time, TopicPartition};

/// A member that fails to leave keeps its partitions from the others until its session ends. With
/// the default backoff, this many attempts fit in a close.
const MAX_FAREWELLS: u32 = 8;

/// How long a member that is leaving waits for a reply before it tries a new connection. Each
/// farewell that fails adds as much again.
const PARTING_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub(super) struct Member {
    group: String,
    pub(super) settings: GroupSettings,
    pub(super) rack: Option<String>,
    /// `None` while the member should be outside the group.
    pub(super) wanted: Option<Wanted>,
    pub(super) departure: Departure,
    /// `None` until the group accepts the member, and again once it is lost.
    pub(super) generation: Option<i32>,
    pub(super) owned: BTreeSet<TopicPartition>,
    revoking: BTreeSet<TopicPartition>,
    pub(super) in_flight: Option<Sent>,
    backoff: Backoff,
    farewells: u32,
    /// When the request in flight is given up, if the member is leaving by then.
    hang_up_at: Option<Time>,
    heartbeat_at: Time,
    /// The coordinator may give our partitions away after this, heard from or not.
    session_ends: Time,
    pub(super) failed: bool,
    /// A member that has failed may still have a place, which it gives up when told to leave.
    pub(super) parting: bool,
    pub(super) events: VecDeque<GroupEvent>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Sent {
    pub(super) api: Api,
    pub(super) at: Time,
    pub(super) generation: Option<i32>,
}

impl Member {
    pub(super) fn new(config: &ConsumerConfig, seed: u64) -> Option<Self> {
        Some(Self {
            group: config.group.id.clone()?,
            settings: config.group.clone(),
            rack: config.fetch.rack.clone(),
            wanted: None,
            departure: Departure::Permanent,
            generation: None,
            owned: BTreeSet::new(),
            revoking: BTreeSet::new(),
            in_flight: None,
            backoff: Backoff::new(config.client.retry, seed),
            farewells: 0,
            hang_up_at: None,
            heartbeat_at: Time::ZERO,
            session_ends: Time::ZERO,
            failed: false,
            parting: false,
            events: VecDeque::new(),
        })
    }

    pub(super) fn group_id(&self) -> GroupId {
        GroupId(wire::text(&self.group))
    }

    pub(super) fn instance_id(&self) -> Option<StrBytes> {
        self.settings.instance_id.as_deref().map(wire::text)
    }

    /// Whether the group should keep this member's place after it has gone.
    pub(super) fn keeps_its_place(&self) -> bool {
        self.settings.instance_id.is_some() && self.departure == Departure::Temporary
    }

    pub(super) fn is_revoking(&self) -> bool {
        !self.revoking.is_empty()
    }

    pub(super) fn assign(&mut self, added: BTreeSet<TopicPartition>) {
        self.owned.extend(added.iter().cloned());
        self.events.push_back(GroupEvent::Assigned(added));
    }

    /// Starts handing over every owned partition that `keep` does not want.
    pub(super) fn revoke_unless(&mut self, keep: impl Fn(&TopicPartition) -> bool) {
        // This is asked again after every input for as long as a handover lasts.
        if self.revoking.len() == self.owned.len() {
            return;
        }
        let unwanted = self.owned.difference(&self.revoking).filter(|p| !keep(p));
        let unwanted: BTreeSet<_> = unwanted.cloned().collect();
        if !unwanted.is_empty() {
            self.revoking.extend(unwanted.iter().cloned());
            self.events.push_back(GroupEvent::Revoke(unwanted));
        }
    }

    pub(super) fn release(&mut self) {
        let released = std::mem::take(&mut self.revoking);
        self.owned.retain(|partition| !released.contains(partition));
    }

    pub(super) fn lose(&mut self, why: impl std::fmt::Display) {
        if self.generation.take().is_some() {
            warn!(group = self.group, %why, "no longer a member of the group");
        }
        self.lose_where(|_| true);
    }

    /// Drops partitions without a handover.
    pub(super) fn lose_where(&mut self, is_lost: impl Fn(&TopicPartition) -> bool) {
        let lost: BTreeSet<_> = self.owned.extract_if(.., is_lost).collect();
        if !lost.is_empty() {
            self.revoking.retain(|partition| !lost.contains(partition));
            self.events.push_back(GroupEvent::Lost(lost));
        }
    }

    /// The coordinator knew this member at `at`.
    pub(super) fn renew_session(&mut self, at: Time, heartbeat_interval: Duration) {
        self.session_ends = at + self.settings.session_timeout;
        self.heartbeat_at = at + heartbeat_interval;
        self.backoff.reset();
    }

    /// The coordinator held a request this long, and its clock for this member stood still.
    pub(super) fn extend_session(&mut self, held: Duration) {
        self.session_ends = self.session_ends + held;
    }

    pub(super) fn has_expired(&self, now: Time) -> bool {
        self.generation.is_some() && now >= self.session_ends
    }

    pub(super) fn heartbeat_is_due(&self, now: Time) -> bool {
        self.generation.is_some() && now >= self.heartbeat_at
    }

    /// Short enough that a silent connection is replaced while the session still lasts.
    pub(super) fn heartbeat_patience(&self) -> Duration {
        self.settings.session_timeout / 2
    }

    pub(super) fn is_halted(&self) -> bool {
        self.failed && !self.parting
    }

    pub(super) fn may_send(&self, now: Time) -> bool {
        !self.is_halted() && self.in_flight.is_none() && self.backoff.is_over(now)
    }

    pub(super) fn send(&mut self, now: Time, request: Result<Request>) -> Option<Request> {
        let request = request.map_err(|error| self.fail(error)).ok()?;
        self.hang_up_at = Some(now + PARTING_PATIENCE * (self.farewells + 1));
        self.in_flight = Some(Sent {
            api: request.api,
            at: now,
            generation: self.generation,
        });
        Some(request)
    }

    /// A request's own timeout is longer than a close, which a silent connection would thus end
    /// with the member still in the group.
    pub(super) fn hurry_to_leave(&mut self, now: Time) {
        if self.parting_deadline().is_some_and(|at| now >= at) {
            self.hang_up_at = None;
            self.events.push_back(GroupEvent::HangUp);
        }
    }

    pub(super) fn parting_deadline(&self) -> Option<Time> {
        self.in_flight.and(self.hang_up_at)
    }

    /// The response, or `None` after arranging a retry.
    pub(super) fn decode<M: Decodable>(&mut self, now: Time, reply: Reply) -> Option<M> {
        let response = reply.decode(|error| self.events.push_back(GroupEvent::Error(error)));
        if response.is_none() {
            self.back_off(now);
        }
        response
    }

    pub(super) fn back_off(&mut self, now: Time) {
        self.backoff.fail(now);
    }

    /// Takes the error code that a request to leave got, if it got a response, and says whether to
    /// send it again.
    pub(super) fn repeats_farewell(&mut self, now: Time, api: Api, code: Option<i16>) -> bool {
        let error = code.and_then(ResponseError::try_from_code);
        let may_pass = code.is_none() || error.is_some_and(|error| error.is_retriable());
        self.farewells += 1;
        if !may_pass || self.farewells == MAX_FAREWELLS {
            self.farewells = 0;
            return false;
        }
        if let Some(error) = error {
            self.handle_refusal(now, api, error, None);
        }
        true
    }

    /// Handles the refusals that mean the same for every request of either protocol.
    pub(super) fn handle_refusal(
        &mut self,
        now: Time,
        api: Api,
        error: ResponseError,
        message: Option<&str>,
    ) {
        use ResponseError as E;
        debug!(group = self.group, %api, %error, "refused");
        self.back_off(now);
        let refusal = || {
            let message = message.or(advice(api, error));
            Error::refused_with(api, format_args!("group {:?}", self.group), error, message)
        };
        match error {
            E::NotCoordinator | E::CoordinatorNotAvailable => {
                self.events.push_back(GroupEvent::CoordinatorMoved);
            }
            E::FencedInstanceId
            | E::UnreleasedInstanceId
            | E::InconsistentGroupProtocol
            | E::InvalidSessionTimeout
            | E::InvalidGroupId
            | E::GroupIdNotFound
            | E::GroupMaxSizeReached
            | E::UnsupportedVersion
            | E::UnsupportedAssignor
            | E::InvalidRegularExpression
            | E::InvalidRequest => self.fail(refusal()),
            _ if error.is_retriable() => {}
            // An ACL may yet be granted, so these are reported and retried.
            _ => self.events.push_back(GroupEvent::Error(refusal())),
        }
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.lose(&error);
        (self.failed, self.parting) = (true, false);
        self.events
            .push_back(GroupEvent::Error(Error::Fatal(Box::new(error))));
    }

    pub(super) fn next_deadline(&self, now: Time) -> Option<Time> {
        let session = self
            .generation
            .map(|_| [self.heartbeat_at, self.session_ends]);
        now.next_of(
            session
                .into_iter()
                .flatten()
                .chain([self.backoff.until()])
                .map(Some),
        )
    }
}

fn advice(api: Api, error: ResponseError) -> Option<&'static str> {
    Some(match error {
        ResponseError::FencedInstanceId => "another consumer has the same group.instance.id",
        ResponseError::InconsistentGroupProtocol => {
            "partition.assignment.strategy shares no assignor with the group's other members"
        }
        ResponseError::InvalidSessionTimeout => {
            "session.timeout.ms is outside the broker's group.min.session.timeout.ms and \
             group.max.session.timeout.ms"
        }
        ResponseError::GroupMaxSizeReached => "the group is as large as the broker allows",
        // Kafka 3.7 to 3.9 offer the request even while the protocol is off.
        ResponseError::UnsupportedVersion if api == Api::ConsumerGroupHeartbeat => {
            "group.protocol=consumer (KIP-848) needs Kafka 4.0, with that protocol turned on"
        }
        _ => return None,
    })
}
