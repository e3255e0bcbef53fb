//! One partition's place in the fetching, and what a broker's answer does to it.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::offset_for_leader_epoch_response::EpochEndOffset;
use tracing::{debug, warn};

use super::{FetchEvent, LaneId, LogEnds, Outcome, Route};
use crate::backoff::Backoff;
use crate::config::FetchSettings;
use crate::record::{self, AbortedTransaction};
use crate::wire::{Api, BrokerId};
use crate::{Error, Leader, LeaderEpoch, Offset, Position, Time, TopicPartition};

/// How long a position may be from a later epoch than any leader that we can find. After that it is
/// taken to be from another log.
const EPOCH_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub(super) struct Cursor {
    pub(super) position: Position,
    pub(super) route: Route,
    pub(super) wanted: bool,
    pub(super) state: State,
    pub(super) pace: Pace,
    /// The backlog lane that it last used. Staying there keeps both sessions small.
    pub(super) backlog_lane: Option<u8>,
    /// When it last got records. Those who have waited longest are asked for first.
    pub(super) served_at: Time,
    pub(super) asked_at: Time,
    pub(super) backoff: Backoff,
    follower: Option<(BrokerId, Time)>,
    /// A follower has said once that our position is not in its log.
    disputed: bool,
    /// The leader epoch that its last request was fenced with.
    asked_in: Option<LeaderEpoch>,
    /// The leader epoch in which its position was last found to be in the log, if it has been.
    confirmed_in: Option<Option<LeaderEpoch>>,
    /// When a leader from before the position's epoch first called it out of range.
    ahead_since: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Idle,
    /// It goes in this lane's next request.
    Planned(LaneId),
    InFlight(LaneId),
    /// It cannot go on from its position.
    Halted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pace {
    /// Nothing has been heard since it was started.
    Unknown,
    Behind,
    CaughtUp,
}

/// What a request is made, or its answer read, against.
pub(super) struct Context<'a> {
    pub(super) now: Time,
    pub(super) lane: LaneId,
    pub(super) settings: &'a FetchSettings,
    follower_lease: Duration,
}

impl<'a> Context<'a> {
    pub(super) fn new(
        now: Time,
        lane: LaneId,
        settings: &'a FetchSettings,
        follower_lease: Duration,
    ) -> Self {
        Self {
            now,
            lane,
            settings,
            follower_lease,
        }
    }
}

impl Cursor {
    pub(super) fn new(position: Position, route: Route, backoff: Backoff) -> Self {
        Self {
            position,
            route,
            wanted: true,
            state: State::Idle,
            pace: Pace::Unknown,
            backlog_lane: None,
            served_at: Time::ZERO,
            asked_at: Time::ZERO,
            backoff,
            follower: None,
            disputed: false,
            asked_in: None,
            confirmed_in: None,
            ahead_since: None,
        }
    }

    pub(super) fn send(&mut self, now: Time, lane: LaneId) {
        self.state = State::InFlight(lane);
        self.asked_at = now;
        self.asked_in = self.route.leader.epoch;
    }

    /// The position's epoch, if a broker is to compare it with its log. Like the metadata's epochs,
    /// it is believed only of a topic with an id.
    pub(super) fn epoch_to_check(&self, settings: &FetchSettings) -> Option<LeaderEpoch> {
        let is_checked = settings.check_truncation && self.route.topic_id.is_some();
        self.position.leader_epoch().filter(|_| is_checked)
    }

    /// Whether a leader that may lack what was read has yet to vouch for the position.
    pub(super) fn is_in_doubt(&self, settings: &FetchSettings) -> bool {
        let current = self.route.leader.epoch;
        let may_be_older = |epoch| current.is_none_or(|current| epoch < current);
        self.confirmed_in != Some(current)
            && self.epoch_to_check(settings).is_some_and(may_be_older)
    }

    /// Where to fetch from: the leader, or for a while the follower that it recommended (KIP-392).
    pub(super) fn source(&self, now: Time) -> Option<BrokerId> {
        let follower = self.follower.filter(|&(_, until)| now < until);
        follower
            .map(|(broker, _)| broker)
            .or(self.route.leader.broker)
    }

    pub(super) fn reroute(&mut self, route: Route) -> bool {
        if self.route == route {
            return false;
        }
        // The old leader may never answer, and what it says no longer matters.
        if self.route.leader.broker != route.leader.broker && self.state != State::Halted {
            self.state = State::Idle;
        }
        self.route = route;
        self.follower = None;
        self.backoff.reset();
        true
    }

    pub(super) fn avoid_follower(&mut self, now: Time, broker: BrokerId) {
        if self
            .follower
            .take_if(|(follower, _)| *follower == broker)
            .is_some()
        {
            self.backoff.fail(now);
        }
    }

    /// Takes the broker's answer for this partition, which must be in flight. `is_first` says that
    /// no records come before its own in the response.
    pub(super) fn handle_answer(
        &mut self,
        partition: &TopicPartition,
        answer: PartitionData,
        is_first: bool,
        context: &Context<'_>,
    ) -> Option<FetchEvent> {
        self.state = State::Idle;
        if let Some(error) = ResponseError::try_from_code(answer.error_code) {
            let leader = &answer.current_leader;
            let hint = Leader::from_wire(leader.leader_id.0, leader.leader_epoch);
            return self.handle_error(partition, (Api::Fetch, error), hint, context);
        }
        let diverging = &answer.diverging_epoch;
        if let Some(end) = epoch_end(diverging.epoch, diverging.end_offset) {
            return self.handle_divergence(partition, end, context);
        }
        self.confirmed_in = Some(self.asked_in);
        if let Some(follower) = BrokerId::new(answer.preferred_read_replica.0)
            .filter(|&follower| follower != context.lane.broker)
        {
            debug!(%partition, %follower, "fetching from a follower");
            self.follower = Some((follower, context.now + context.follower_lease));
            return None;
        }

        let ends = LogEnds::read(&answer, context.settings.read_committed);
        let aborted = answer
            .aborted_transactions
            .filter(|_| context.settings.read_committed);
        let aborted = aborted
            .into_iter()
            .flatten()
            .map(|aborted| AbortedTransaction {
                producer_id: aborted.producer_id.0,
                first_offset: aborted.first_offset,
            });
        let records = answer.records.unwrap_or_default();
        let must_be_whole = is_first && !records.is_empty();
        let scan = record::scan(records, self.position, aborted.collect());
        if must_be_whole && scan.slices.is_empty() && scan.corrupt.is_none() {
            // A broker never cuts a response's first batch, so asking again may never get further.
            self.backoff.fail(context.now);
            let batch = format!("the batch of {partition} at offset {}", self.position);
            let error = Error::malformed(batch, "it is shorter than its length says");
            return Some(FetchEvent::Partition(
                partition.clone(),
                Outcome::Failed(error),
            ));
        }
        self.position = scan.next;
        self.backoff.reset();
        (self.disputed, self.ahead_since) = (false, None);
        if !scan.slices.is_empty() {
            self.served_at = context.now;
        }
        if scan.corrupt.is_some() {
            self.state = State::Halted;
        }
        self.note_ends(ends);
        Some(FetchEvent::Partition(
            partition.clone(),
            Outcome::Fetched {
                lane: context.lane,
                slices: scan.slices,
                corrupt: scan.corrupt,
                ends,
            },
        ))
    }

    /// Takes the leader's word on where the position's epoch ended, which must be in flight.
    pub(super) fn handle_epoch_end(
        &mut self,
        partition: &TopicPartition,
        answer: &EpochEndOffset,
        context: &Context<'_>,
    ) -> Option<FetchEvent> {
        self.state = State::Idle;
        if let Some(error) = ResponseError::try_from_code(answer.error_code) {
            let refusal = (Api::OffsetForLeaderEpoch, error);
            return self.handle_error(partition, refusal, Leader::default(), context);
        }
        self.confirmed_in = Some(self.asked_in);
        // A broker that cannot tell is no reason to move.
        let end = epoch_end(answer.leader_epoch, answer.end_offset)?;
        self.handle_divergence(partition, end, context)
    }

    /// The broker left this partition out of its response: no records, and `ends` as before.
    pub(super) fn handle_silence(
        &mut self,
        lane: LaneId,
        ends: Option<LogEnds>,
    ) -> Option<Outcome> {
        self.state = State::Idle;
        let is_news = self.pace == Pace::Unknown;
        self.note_ends(Some(ends?));
        is_news.then(|| Outcome::Fetched {
            lane,
            slices: Vec::new(),
            corrupt: None,
            ends,
        })
    }

    fn note_ends(&mut self, ends: Option<LogEnds>) {
        let behind = ends.is_some_and(|ends| self.position.offset() < ends.readable);
        self.pace = if behind { Pace::Behind } else { Pace::CaughtUp };
    }

    /// A broker that has not heard of its successor refuses all that was read from that one.
    fn awaits_later_leader(&mut self, context: &Context<'_>) -> bool {
        let epochs = self.epoch_to_check(context.settings).zip(self.asked_in);
        epochs.is_some_and(|(position, leader)| position > leader)
            && context.now < *self.ahead_since.get_or_insert(context.now) + EPOCH_PATIENCE
    }

    fn is_from_follower(&self, context: &Context<'_>) -> bool {
        self.route.leader.broker != Some(context.lane.broker)
    }

    /// The broker's log holds nothing of our position's epoch beyond `end` (KIP-320).
    fn handle_divergence(
        &mut self,
        partition: &TopicPartition,
        end: Position,
        context: &Context<'_>,
    ) -> Option<FetchEvent> {
        // A follower may only be lagging. If the leader sends us back to it, it is not.
        if self.is_from_follower(context) && !std::mem::replace(&mut self.disputed, true) {
            self.follower = None;
            self.backoff.fail(context.now);
            return None;
        }
        if end.offset() >= self.position.offset() {
            self.position = self.position.with_leader_epoch(end.leader_epoch());
            return None;
        }
        self.state = State::Halted;
        Some(FetchEvent::Partition(
            partition.clone(),
            Outcome::Truncated(end),
        ))
    }

    fn handle_error(
        &mut self,
        partition: &TopicPartition,
        (api, error): (Api, ResponseError),
        hint: Leader,
        context: &Context<'_>,
    ) -> Option<FetchEvent> {
        use ResponseError as E;
        debug!(%partition, %error, broker = %context.lane.broker, "{api} was refused");
        if error == E::UnknownServerError && !self.backoff.has_failed() {
            warn!(%partition, broker = %context.lane.broker, "{api} failed in the broker; retrying");
        }
        self.follower = None;
        self.backoff.fail(context.now);
        let outcome = match error {
            E::OffsetOutOfRange if self.is_from_follower(context) => return None,
            E::OffsetOutOfRange if self.awaits_later_leader(context) => {
                return Some(FetchEvent::Outdated(context.lane.broker));
            }
            E::OffsetOutOfRange => {
                self.state = State::Halted;
                Outcome::OutOfRange
            }
            E::NotLeaderOrFollower | E::FencedLeaderEpoch => {
                Outcome::Moved(hint.broker.map(|_| hint))
            }
            E::UnknownServerError => return None,
            E::CorruptMessage => Outcome::Failed(Error::refused(api, partition, error)),
            _ if error.is_retriable() => Outcome::Moved(None),
            _ => Outcome::Failed(Error::refused(api, partition, error)),
        };
        Some(FetchEvent::Partition(partition.clone(), outcome))
    }
}

fn epoch_end(epoch: i32, offset: i64) -> Option<Position> {
    let epoch = LeaderEpoch::new(epoch).filter(|_| offset >= 0)?;
    Some(Position::before(offset).with_leader_epoch(Some(epoch)))
}

impl LogEnds {
    pub(super) fn read(answer: &PartitionData, read_committed: bool) -> Option<Self> {
        let stable = Some(answer.last_stable_offset).filter(|&lso| read_committed && lso >= 0);
        (answer.error_code == 0 && answer.high_watermark >= 0).then(|| Self {
            start: Offset::new(answer.log_start_offset.max(0)),
            readable: Offset::new(stable.unwrap_or(answer.high_watermark)),
        })
    }
}
