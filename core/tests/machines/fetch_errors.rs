//! What each answer of a broker does to a [`Fetcher`].

use std::assert_matches;

use kafka_protocol::messages::fetch_response::{
    EpochEndOffset, FetchableTopicResponse, LeaderIdAndEpoch, PartitionData,
};
use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};
use klamm_core::fetch::{FetchEvent, Fetcher, LaneId, Outcome, Route};
use klamm_core::wire::{Reply, Request};
use klamm_core::{BrokerId, Error, Leader, LeaderEpoch, Position, Time};

use crate::fetch::ROOMY;
use crate::support::*;

const LEADER: i32 = 1;
const FOLLOWER: i32 = 2;
const OFFSET: i64 = 10;
const SESSION: i32 = 77;

/// A fetcher that has caught up with one partition, in a session.
struct Reader {
    fetcher: Fetcher,
    now: Time,
}

fn leader(broker: i32, epoch: i32) -> Leader {
    Leader {
        broker: BrokerId::new(broker),
        epoch: LeaderEpoch::new(epoch),
    }
}

fn response(partition: PartitionData) -> FetchResponse {
    let topic = FetchableTopicResponse::default()
        .with_topic(TopicName("t".into()))
        .with_partitions(vec![partition.with_high_watermark(OFFSET)]);
    FetchResponse::default()
        .with_session_id(SESSION)
        .with_responses(vec![topic])
}

fn refusal(code: Code) -> PartitionData {
    PartitionData::default().with_error_code(code.code())
}

impl Reader {
    fn new() -> Self {
        let (fetcher, now) = (Fetcher::new(&config(&[]), 1), Time::ZERO);
        let mut reader = Self { fetcher, now };
        reader.seek(OFFSET);
        reader.answer(&response(PartitionData::default()));
        reader
    }

    fn following() -> Self {
        let mut reader = Self::new();
        let advice = PartitionData::default().with_preferred_read_replica(FOLLOWER.into());
        reader.answer(&response(advice));
        assert_eq!(reader.peek().0, FOLLOWER);
        reader
    }

    fn seek(&mut self, offset: i64) {
        let position = Position::before(offset).with_leader_epoch(LeaderEpoch::new(3));
        let (topic_id, leader) = (None, leader(LEADER, 3));
        self.fetcher
            .start(&at(0), position, Route { topic_id, leader });
    }

    /// Waits for the next request, unless there will be none.
    fn request(&mut self) -> Option<(LaneId, Request)> {
        loop {
            if let Some(&lane) = self.fetcher.due_lanes(self.now).first() {
                let request = self
                    .fetcher
                    .poll_request(self.now, lane, &versions(), ROOMY);
                return Some((lane, request.unwrap()));
            }
            self.now = self.fetcher.next_deadline(self.now)?;
        }
    }

    /// The broker that the next request will go to, and that request.
    #[track_caller]
    fn peek(&self) -> (i32, FetchRequest) {
        let (fetcher, now) = (self.fetcher.clone(), self.now);
        let (lane, request) = Self { fetcher, now }.request().expect("it has halted");
        (lane.broker().get(), decode(&request))
    }

    fn answer(&mut self, response: &FetchResponse) -> Vec<FetchEvent> {
        let (lane, request) = self.request().unwrap();
        self.deliver(lane, answer(&request, response))
    }

    fn deliver(&mut self, lane: LaneId, reply: Reply) -> Vec<FetchEvent> {
        self.fetcher.handle_reply(self.now, lane, reply);
        std::iter::from_fn(|| self.fetcher.poll_event()).collect()
    }

    /// What one answer for the partition comes to.
    fn outcome(&mut self, partition: PartitionData) -> Option<Outcome> {
        match &self.answer(&response(partition))[..] {
            [] => None,
            [FetchEvent::Partition(_, outcome)] => Some(outcome.clone()),
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    fn assert_retries_after_a_pause(&mut self) {
        assert_eq!(self.fetcher.due_lanes(self.now), []);
        assert_eq!(self.peek().0, LEADER);
        assert_eq!(
            self.fetcher.position(&at(0)).unwrap().offset().get(),
            OFFSET
        );
    }
}

#[test]
fn a_broker_that_no_longer_leads_passes_on_its_hint() {
    let hint = LeaderIdAndEpoch::default().with_leader_id(3.into());
    for code in [Code::NotLeaderOrFollower, Code::FencedLeaderEpoch] {
        let hinted = refusal(code).with_current_leader(hint.clone().with_leader_epoch(4));
        let outcome = Reader::new().outcome(hinted);
        assert_matches!(outcome, Some(Outcome::Moved(to)) if to == Some(leader(3, 4)));
    }
}

#[test]
fn a_refusal_that_metadata_may_mend_asks_for_it_and_is_retried() {
    for code in [
        Code::NotLeaderOrFollower,
        Code::FencedLeaderEpoch,
        Code::ReplicaNotAvailable,
        Code::KafkaStorageError,
        Code::OffsetNotAvailable,
        Code::UnknownTopicOrPartition,
        Code::UnknownTopicId,
        Code::InconsistentTopicId,
        Code::UnknownLeaderEpoch,
    ] {
        let mut reader = Reader::new();
        let outcome = reader.outcome(refusal(code));
        assert_matches!(outcome, Some(Outcome::Moved(None)), "{code}");
        reader.assert_retries_after_a_pause();
    }
}

#[test]
fn an_unknown_server_error_is_retried_in_silence() {
    let mut reader = Reader::new();
    assert!(reader.outcome(refusal(Code::UnknownServerError)).is_none());
    reader.assert_retries_after_a_pause();
}

#[test]
fn a_refusal_that_needs_a_person_is_named_and_retried() {
    for code in [
        Code::TopicAuthorizationFailed,
        Code::CorruptMessage,
        Code::InvalidRequest,
    ] {
        let mut reader = Reader::new();
        let outcome = reader.outcome(refusal(code));
        assert_matches!(outcome, Some(Outcome::Failed(error)) if reports(&error, code));
        reader.assert_retries_after_a_pause();
    }
}

#[test]
fn out_of_range_from_the_leader_halts_the_partition() {
    let mut reader = Reader::new();
    let outcome = reader.outcome(refusal(Code::OffsetOutOfRange));
    assert_matches!(outcome, Some(Outcome::OutOfRange));
    assert!(reader.request().is_none());
}

#[test]
fn out_of_range_from_a_follower_goes_back_to_the_leader() {
    let mut reader = Reader::following();
    assert!(reader.outcome(refusal(Code::OffsetOutOfRange)).is_none());
    reader.assert_retries_after_a_pause();
}

#[test]
fn bad_news_of_a_position_that_has_been_left_is_ignored() {
    let end = EpochEndOffset::default().with_epoch(2).with_end_offset(1);
    let truncated = PartitionData::default().with_diverging_epoch(end);
    for news in [refusal(Code::OffsetOutOfRange), truncated] {
        let mut reader = Reader::new();
        let (lane, request) = reader.request().unwrap();
        reader.seek(4);

        let late = answer(&request, &response(news));

        assert!(reader.deliver(lane, late).is_empty());
        assert_eq!(reader.peek().1.topics[0].partitions[0].fetch_offset, 4);
    }
}

#[test]
fn a_log_that_diverges_below_the_position_halts_the_partition() {
    let mut reader = Reader::new();
    let end = EpochEndOffset::default().with_epoch(2).with_end_offset(6);

    let outcome = reader.outcome(PartitionData::default().with_diverging_epoch(end));

    assert_matches!(outcome, Some(Outcome::Truncated(to)) if to.offset().get() == 6);
    assert!(reader.request().is_none());
}

#[test]
fn a_follower_is_left_when_it_is_unreachable_or_its_lease_ends() {
    let mut reader = Reader::following();
    let follower = BrokerId::new(FOLLOWER).unwrap();
    reader.fetcher.handle_unreachable(reader.now, follower);
    assert_eq!(reader.peek().0, LEADER);

    let mut reader = Reader::following();
    let (lane, request) = reader.request().unwrap();
    reader.now = reader.now + ms(300_000);
    reader.deliver(lane, answer(&request, &response(PartitionData::default())));
    assert_eq!(reader.peek().0, LEADER);
}

#[test]
fn a_backlog_that_the_broker_is_slow_to_read_gets_the_whole_wait() {
    let mut reader = Reader::new();
    reader.seek(OFFSET - 5);

    reader.answer(&response(PartitionData::default()));

    let (_, next) = reader.peek();
    assert_eq!((next.max_wait_ms, next.min_bytes), (500, 1));
}

#[test]
fn a_session_that_works_repeats_nothing() {
    let (_, next) = Reader::new().peek();
    assert_eq!((next.session_id, next.session_epoch), (SESSION, 1));
    assert_eq!(next.topics, []);
}

#[test]
fn any_end_of_a_session_leads_to_a_full_fetch() {
    let ended = |code: Code| Some(FetchResponse::default().with_error_code(code.code()));
    let throttled = Some(FetchResponse::default().with_throttle_time_ms(5));
    type Check = fn(&[FetchEvent]) -> bool;
    let cases: [(_, Check); 6] = [
        (None, <[_]>::is_empty),
        (throttled, <[_]>::is_empty),
        (ended(Code::FetchSessionIdNotFound), <[_]>::is_empty),
        (ended(Code::InvalidFetchSessionEpoch), <[_]>::is_empty),
        (ended(Code::FetchSessionTopicIdError), |events| {
            matches!(events, [FetchEvent::StaleMetadata])
        }),
        (ended(Code::InvalidRequest), |events| {
            matches!(events, [FetchEvent::Error(Error::Refused { .. })])
        }),
    ];
    for (response, is_expected) in cases {
        let mut reader = Reader::new();
        let (lane, request) = reader.request().unwrap();
        let reply = (response.as_ref()).map_or(Reply::Lost, |it| answer(&request, it));

        let events = reader.deliver(lane, reply);

        assert!(is_expected(&events), "{response:?}: {events:?}");
        let (_, next) = reader.peek();
        assert_eq!(
            (next.session_epoch, next.topics.len()),
            (0, 1),
            "{response:?}"
        );
    }
}

#[test]
fn a_response_that_cannot_be_read_is_reported_and_retried() {
    let mut reader = Reader::new();
    let (lane, request) = reader.request().unwrap();

    let events = reader.deliver(lane, request.answer("?".into()));

    assert_matches!(events[..], [FetchEvent::Error(Error::Malformed { .. })]);
    reader.assert_retries_after_a_pause();
}

#[test]
fn closing_gives_back_the_session() {
    let mut reader = Reader::new();

    reader.fetcher.close();

    let Some(FetchEvent::Retired(_, Some(session))) = reader.fetcher.poll_event() else {
        panic!("no session is retired");
    };
    let request: FetchRequest = decode(&Fetcher::closing_request(session, &versions()).unwrap());
    assert_eq!((request.session_id, request.session_epoch), (SESSION, -1));
}
