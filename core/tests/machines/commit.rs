//! [`Committer`], against a coordinator that may do anything.

use std::collections::{BTreeMap, VecDeque};

use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use klamm_core::commit::{CommitEvent, CommitId, Committer, Entry};
use klamm_core::wire::{Api, Reply, Request, Versions};
use klamm_core::{Checkpoint, Error, Identity, LeaderEpoch, Position, Time, TopicId};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::support::*;

const TIMEOUT_MS: u64 = 5000;

fn committer() -> Committer {
    let timeout = TIMEOUT_MS.to_string();
    Committer::new(&config(&[("default.api.timeout.ms", &timeout)]), 1).unwrap()
}

fn member(generation: i32) -> Identity {
    Identity {
        member_id: "m".into(),
        instance_id: None,
        generation,
    }
}

fn entry(offset: i64) -> Entry {
    Entry {
        checkpoint: Position::before(offset).into(),
        topic_id: None,
    }
}

fn offsets(request: &Request) -> BTreeMap<i32, i64> {
    let topics = decode::<OffsetCommitRequest>(request).topics;
    let partitions = topics.into_iter().flat_map(|topic| topic.partitions);
    (partitions.map(|each| (each.partition_index, each.committed_offset))).collect()
}

fn reply(request: &Request, codes: impl IntoIterator<Item = (i32, Option<Code>)>) -> Reply {
    let partitions = codes.into_iter().map(|(index, code)| {
        OffsetCommitResponsePartition::default()
            .with_partition_index(index)
            .with_error_code(code.map_or(0, |code| code.code()))
    });
    let asked = decode::<OffsetCommitRequest>(request).topics.remove(0);
    let topic = OffsetCommitResponseTopic::default()
        .with_name(asked.name)
        .with_topic_id(asked.topic_id)
        .with_partitions(partitions.collect());
    let response = OffsetCommitResponse::default().with_topics(vec![topic]);
    answer(request, &response)
}

fn events(committer: &mut Committer) -> Vec<CommitEvent> {
    std::iter::from_fn(|| committer.poll_event()).collect()
}

/// A committer whose commit of offset 10, by `identity`, has just been refused.
fn refused(identity: Option<&Identity>, refusal: Code) -> (Committer, Vec<CommitEvent>) {
    let mut committer = committer();
    committer.submit([(at(0), Ok(entry(10)))]);
    let request = committer.poll_request(Time::ZERO, &versions(), identity);
    committer.handle_reply(Time::ZERO, reply(&request.unwrap(), [(0, Some(refusal))]));
    let events = events(&mut committer);
    (committer, events)
}

#[test]
fn a_refusal_that_may_pass_is_retried_after_a_pause_with_the_generation_of_that_time() {
    let moved = Some(CommitEvent::CoordinatorMoved);
    let unknown = Some(CommitEvent::UnknownPartition(at(0)));
    let fenced = |refusal| {
        let (generation, code) = (7, code(refusal));
        (refusal, Some(CommitEvent::Fenced { generation, code }))
    };
    for (refusal, event) in [
        (Code::NotCoordinator, moved.clone()),
        (Code::CoordinatorNotAvailable, moved.clone()),
        (Code::RequestTimedOut, moved),
        (Code::CoordinatorLoadInProgress, None),
        (Code::UnknownTopicOrPartition, unknown.clone()),
        (Code::UnknownTopicId, unknown),
        fenced(Code::RebalanceInProgress),
        fenced(Code::IllegalGeneration),
        fenced(Code::UnknownMemberId),
        fenced(Code::StaleMemberEpoch),
        (Code::GroupIdNotFound, fenced(Code::UnknownMemberId).1),
    ] {
        let (mut committer, events) = refused(Some(&member(7)), refusal);

        assert_eq!(events, Vec::from_iter(event), "{refusal}");
        assert!(!committer.has_request(Time::ZERO), "{refusal}");
        let due = committer.next_deadline(Time::ZERO).unwrap();
        let retry = committer.poll_request(due, &versions(), Some(&member(8)));
        let retry: OffsetCommitRequest = decode(&retry.unwrap());
        assert_eq!(retry.generation_id_or_member_epoch, 8, "{refusal}");
    }
}

#[test]
fn any_other_refusal_fails_the_commit_and_is_named() {
    let member = member(7);
    for (identity, refusal) in [
        (Some(&member), Code::FencedInstanceId),
        (Some(&member), Code::GroupAuthorizationFailed),
        (Some(&member), Code::TopicAuthorizationFailed),
        (Some(&member), Code::OffsetMetadataTooLarge),
        (Some(&member), Code::InvalidCommitOffsetSize),
        (Some(&member), Code::UnknownServerError),
        (None, Code::UnknownMemberId),
        (None, Code::RebalanceInProgress),
    ] {
        let (committer, events) = refused(identity, refusal);

        let [CommitEvent::Finished { results, .. }] = &events[..] else {
            panic!("{refusal}: {events:?}");
        };
        assert!(reports(results[&at(0)].as_ref().unwrap_err(), refusal));
        assert!(!committer.has_request(Time::ZERO + REST), "{refusal}");
    }
}

#[test]
fn a_commit_that_times_out_names_the_last_refusal() {
    let (mut committer, _) = refused(None, Code::CoordinatorLoadInProgress);

    committer.handle_timeout(Time::ZERO);
    committer.handle_timeout(Time::ZERO + ms(TIMEOUT_MS));

    let Some(CommitEvent::Finished { results, .. }) = committer.poll_event() else {
        panic!("the commit goes on");
    };
    let error = results[&at(0)].as_ref().unwrap_err().to_string();
    assert_eq!(error, "the commit timed out: COORDINATOR_LOAD_IN_PROGRESS");
}

#[test]
fn a_commit_carries_its_topic_id_leader_epoch_and_metadata() {
    let mut committer = committer();
    let position = Position::before(10).with_leader_epoch(LeaderEpoch::new(3));
    let entry = Entry {
        checkpoint: Checkpoint::new(position, "note"),
        topic_id: TopicId::new([9; 16]),
    };
    let id = committer.submit([(at(0), Ok(entry))]);

    let request = committer
        .poll_request(Time::ZERO, &versions(), None)
        .unwrap();
    committer.handle_reply(Time::ZERO, reply(&request, [(0, None)]));

    let topic = decode::<OffsetCommitRequest>(&request).topics.remove(0);
    assert_eq!(topic.topic_id.into_bytes(), [9; 16]);
    assert_eq!(topic.partitions[0].committed_leader_epoch, 3);
    assert_eq!(
        topic.partitions[0].committed_metadata.as_deref(),
        Some("note")
    );
    let results = [(at(0), Ok(position))].into();
    assert_eq!(
        events(&mut committer),
        [CommitEvent::Finished { id, results }]
    );
}

#[test]
fn an_older_commit_follows_a_refused_one_only_if_that_cannot_have_been_stored() {
    let refusal = Some(Code::GroupAuthorizationFailed);
    // `None` is a reply that is lost.
    for (replies, older_is_sent) in [
        (&[refusal][..], true),
        (&[None, refusal], false),
        (&[Some(Code::RequestTimedOut), refusal], false),
        (&[Some(Code::UnknownServerError)], false),
    ] {
        let (mut committer, mut now) = (committer(), Time::ZERO);
        for offset in [10, 20] {
            committer.submit([(at(0), Ok(entry(offset)))]);
        }
        for &code in replies {
            let request = committer.poll_request(now, &versions(), None).unwrap();
            assert_eq!(offsets(&request)[&0], 20);
            let outcome = code.map_or(Reply::Lost, |_| reply(&request, [(0, code)]));
            committer.handle_reply(now, outcome);
            now = now + REST;
        }

        let next = committer.poll_request(now, &versions(), None);
        assert_eq!(
            next.map(|it| offsets(&it)[&0]),
            older_is_sent.then_some(10),
            "{replies:?}"
        );
        assert_eq!(committer.is_idle(), !older_is_sent);
    }
}

#[test]
fn a_commit_by_name_says_which_topic_was_read_unless_the_broker_has_no_room() {
    let by_name: Versions = [(Api::OffsetCommit.key(), 0..=9)].into_iter().collect();
    let metadata = |request: &Request| {
        let mut topic = decode::<OffsetCommitRequest>(request).topics.remove(0);
        topic.partitions.remove(0).committed_metadata.unwrap()
    };
    let mut committer = committer();
    committer.set_cluster_id(Some("cluster"));
    let topic_id = TopicId::new([9; 16]);
    committer.submit([(
        at(0),
        Ok(Entry {
            topic_id,
            ..entry(10)
        }),
    )]);

    let by_id = committer
        .clone()
        .poll_request(Time::ZERO, &versions(), None);
    assert!(metadata(&by_id.unwrap()).is_empty());
    let request = committer.poll_request(Time::ZERO, &by_name, None).unwrap();
    assert!(metadata(&request).ends_with(&"09".repeat(16)));

    let refusal = reply(&request, [(0, Some(Code::OffsetMetadataTooLarge))]);
    committer.handle_reply(Time::ZERO, refusal);
    let retry = committer.poll_request(Time::ZERO + REST, &by_name, None);
    assert!(metadata(&retry.unwrap()).is_empty());
}

#[derive(Clone, Debug)]
enum Step {
    Submit(Vec<i32>),
    Send,
    /// With a code for each partition from 0. The response leaves out those beyond them.
    Answer(Vec<Option<Code>>),
    Lose {
        was_stored: bool,
    },
    Forget(i32),
    Wait(u64),
}

fn step() -> impl Strategy<Value = Step> {
    let refusals = [
        Code::NotCoordinator,
        Code::CoordinatorLoadInProgress,
        Code::IllegalGeneration,
        Code::OffsetMetadataTooLarge,
    ];
    let code = proptest::option::weighted(0.3, select(refusals.to_vec()));
    prop_oneof![
        3 => subsequence(vec![0, 1, 2], 0..=3).prop_map(Step::Submit),
        4 => Just(Step::Send),
        3 => vec(code, 2..=3).prop_map(Step::Answer),
        1 => any::<bool>().prop_map(|was_stored| Step::Lose { was_stored }),
        1 => (0..3).prop_map(Step::Forget),
        2 => (0..2000_u64).prop_map(Step::Wait),
    ]
}

/// Each commit has one offset for all its partitions, greater than that of the commit before.
struct Submitted {
    id: CommitId,
    offset: i64,
    deadline: Time,
    partitions: Vec<i32>,
    /// `true` once the coordinator has confirmed this offset or a later one, and `false` once it
    /// has to fail.
    outcomes: BTreeMap<i32, bool>,
}

struct Model {
    committer: Committer,
    now: Time,
    last_offset: i64,
    open: VecDeque<Submitted>,
    in_flight: Option<Request>,
    /// The highest offset of each partition that the coordinator has said it stored.
    confirmed: BTreeMap<i32, i64>,
    stored: BTreeMap<i32, i64>,
    /// How often each offset of each partition has been sent.
    attempts: BTreeMap<(i32, i64), u32>,
}

impl Model {
    fn take(&mut self, step: Step) {
        match step {
            Step::Submit(partitions) => {
                self.last_offset += 1;
                let entries = partitions
                    .iter()
                    .map(|&p| (at(p), Ok(entry(self.last_offset))));
                self.open.push_back(Submitted {
                    id: self.committer.submit(entries),
                    offset: self.last_offset,
                    deadline: self.now + ms(TIMEOUT_MS),
                    partitions,
                    outcomes: BTreeMap::new(),
                });
            }
            Step::Send => self.send(),
            Step::Answer(codes) => self.answer(&codes),
            Step::Lose { was_stored } => {
                if let Some(request) = self.in_flight.take().filter(|_| was_stored) {
                    self.stored.extend(offsets(&request));
                }
                self.committer.handle_reply(self.now, Reply::Lost);
            }
            Step::Forget(partition) => {
                self.committer.forget(&at(partition), &Error::Closed);
                self.settle(partition, false, |_| true);
            }
            Step::Wait(millis) => self.now = self.now + ms(millis),
        }
        let now = self.now;
        self.committer.handle_timeout(now);
        (0..3).for_each(|partition| self.settle(partition, false, |it| it.deadline <= now));
        self.check();
    }

    fn send(&mut self) {
        let request = self
            .committer
            .poll_request(self.now, &versions(), Some(&member(1)));
        if let Some(request) = request {
            let unsettled = self.open.iter().flat_map(|commit| {
                let partitions = commit.partitions.iter();
                let unsettled = partitions.filter(|p| !commit.outcomes.contains_key(p));
                unsettled.map(|&partition| (partition, commit.offset))
            });
            assert_eq!(offsets(&request), unsettled.collect(), "not the newest");
            for (partition, offset) in offsets(&request) {
                assert!(
                    Some(&offset) >= self.stored.get(&partition),
                    "it would go back"
                );
                *self.attempts.entry((partition, offset)).or_default() += 1;
            }
            assert!(self.in_flight.replace(request).is_none(), "two in flight");
        }
    }

    fn answer(&mut self, codes: &[Option<Code>]) {
        let Some(request) = self.in_flight.take() else {
            return;
        };
        let mut answers = Vec::new();
        for (partition, offset) in offsets(&request) {
            let Some(&code) = codes.get(partition as usize) else {
                continue;
            };
            answers.push((partition, code));
            if code.is_none() {
                self.stored.insert(partition, offset);
                let confirmed = self.confirmed.entry(partition).or_default();
                *confirmed = offset.max(*confirmed);
                self.settle(partition, true, |commit| commit.offset <= offset);
            } else if code == Some(Code::OffsetMetadataTooLarge) {
                let is_retry = self.attempts[&(partition, offset)] > 1;
                self.settle(partition, false, |commit| {
                    commit.offset == offset || is_retry && commit.offset < offset
                });
            }
        }
        self.committer
            .handle_reply(self.now, reply(&request, answers));
    }

    fn settle(&mut self, partition: i32, is_stored: bool, which: impl Fn(&Submitted) -> bool) {
        for commit in &mut self.open {
            if commit.partitions.contains(&partition) && which(commit) {
                commit.outcomes.entry(partition).or_insert(is_stored);
            }
        }
    }

    fn check(&mut self) {
        for event in events(&mut self.committer) {
            if let CommitEvent::Finished { id, results } = event {
                let commit = self.open.pop_front().expect("a commit has ended twice");
                assert_eq!(id, commit.id, "out of order");
                assert_eq!(results.len(), commit.partitions.len());
                let outcomes = results.iter().map(|(at, it)| (at.partition, it.is_ok()));
                assert_eq!(commit.outcomes, outcomes.collect());
            }
        }
        if let Some(oldest) = self.open.front() {
            assert!(
                oldest.outcomes.len() < oldest.partitions.len(),
                "unreported"
            );
            let wake = self.committer.next_deadline(self.now);
            assert!(wake.is_some_and(|wake| wake <= oldest.deadline));
        }
        for (partition, confirmed) in &self.confirmed {
            assert!(self.stored[partition] >= *confirmed, "a commit was undone");
        }
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn each_commit_ends_once_in_order_and_no_retry_undoes_a_newer_one(steps in vec(step(), 0..60)) {
        let mut model = Model {
            committer: committer(),
            now: Time::ZERO,
            last_offset: 0,
            open: VecDeque::new(),
            in_flight: None,
            confirmed: BTreeMap::new(),
            stored: BTreeMap::new(),
            attempts: BTreeMap::new(),
        };
        steps.into_iter().for_each(|step| model.take(step));

        // Once the coordinator works, one request ends all that is left.
        let healthy = || Step::Answer(vec![None; 3]);
        for step in [healthy(), Step::Wait(1300), Step::Send, healthy()] {
            model.take(step);
        }
        prop_assert!(model.open.is_empty() && model.committer.is_idle());
    }
}
