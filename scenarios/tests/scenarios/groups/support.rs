//! Short ways to say who has what.

use std::collections::BTreeSet;
use std::time::Duration;

use klamm_core::{Assigned, ConsumerHandle, Error, Event, GroupStatus, Revoking, TopicPartition};
use klamm_scenarios::{Consumer, GroupProtocol, Member, Note, Setup, World, eventually};
use klamm_testkit::proxy::{Action, Frame, api};

pub(super) type Partitions = BTreeSet<TopicPartition>;

pub(super) const STRATEGY: &str = "partition.assignment.strategy";

/// A classic session that outlasts any wait, so that no scenario passes through its expiry.
pub(super) const ENDLESS: Duration = Duration::from_secs(600);

/// One list for every scenario that needs other broker settings, so that they share a broker.
pub(super) const UNUSUAL_BROKER: &[(&str, &str)] = &[
    ("auto.create.topics.enable", "true"),
    ("group.max.size", "2"),
    ("group.consumer.max.size", "2"),
];

/// Members that give up only what moves, under either protocol.
pub(super) fn incremental(world: &World) -> Setup {
    world.consumer().set(STRATEGY, "cooperative-sticky")
}

/// Leaves the automatic commits to handovers and closing.
pub(super) fn without_timer(setup: Setup) -> Setup {
    setup.set("auto.commit.interval.ms", 3_600_000)
}

pub(super) fn partitions(topic: &str, numbers: impl IntoIterator<Item = i32>) -> Partitions {
    let numbers = numbers.into_iter();
    numbers.map(|n| TopicPartition::new(topic, n)).collect()
}

pub(super) fn standing(consumer: &ConsumerHandle) -> GroupStatus {
    consumer.status().group.expect("it has a group")
}

pub(super) fn heartbeat_api(world: &World) -> i16 {
    match world.protocol() {
        GroupProtocol::Classic => api::HEARTBEAT,
        GroupProtocol::Consumer => api::CONSUMER_GROUP_HEARTBEAT,
    }
}

/// A proxy's hook that strikes the next frame alone.
pub(super) fn once(action: Action) -> impl FnMut(&mut Frame) -> Action + Send {
    let mut action = Some(action);
    move |_| action.take().unwrap_or(Action::Forward)
}

/// What a member has been told of its partitions, without the assignments that added none.
pub(super) fn changes(member: &Member) -> Vec<Note> {
    let mut notes = member.notes();
    notes.retain(|note| match note {
        Note::Assigned(it) | Note::Revoking(it) | Note::Lost(it) => !it.is_empty(),
        _ => false,
    });
    notes
}

/// What a member has, going by its events.
pub(super) fn announced(member: &Member) -> Partitions {
    (changes(member).iter()).fold(Partitions::new(), |held, note| match note {
        Note::Assigned(more) => &held | more,
        Note::Revoking(gone) | Note::Lost(gone) => &held - gone,
        _ => held,
    })
}

/// Waits until `members` have, and have been told of, shares of these sizes in some order.
#[track_caller]
pub(super) fn await_shares(members: &[&Member], sizes: &[usize]) -> Vec<Partitions> {
    let mut sizes = sizes.to_vec();
    sizes.sort_unstable();
    eventually(&format!("the members have {sizes:?} partitions"), || {
        let shares: Vec<_> = members.iter().map(|member| member.assignment()).collect();
        let mut found: Vec<_> = shares.iter().map(Partitions::len).collect();
        found.sort_unstable();
        let all: BTreeSet<_> = shares.iter().flatten().collect();
        let is_told = |(member, share): (&&Member, &Partitions)| announced(member) == *share;
        let is_settled = found == sizes
            && all.len() == sizes.iter().sum::<usize>()
            && members.iter().zip(&shares).all(is_told);
        is_settled.then_some(shares)
    })
}

/// The next assignment that adds partitions, before which no record may come.
#[track_caller]
pub(super) fn next_assigned(consumer: &mut Consumer) -> Assigned {
    consumer.next_event("an assignment", |event| match event {
        Event::Assigned(guard) if !guard.partitions().is_empty() => Some(guard),
        Event::Records(records) => panic!("{records:?} came before the assignment"),
        _ => None,
    })
}

/// The next revocation, before which no record may come.
#[track_caller]
pub(super) fn next_revoking(consumer: &mut Consumer) -> Revoking {
    consumer.next_event("a revocation", |event| match event {
        Event::Revoking(guard) => Some(guard),
        Event::Records(records) => panic!("{records:?} came before the revocation"),
        _ => None,
    })
}

/// The next loss, before which no record may come.
#[track_caller]
pub(super) fn next_lost(consumer: &mut Consumer) -> Partitions {
    consumer.next_event("a loss", |event| match event {
        Event::Lost(partitions) => Some(partitions),
        Event::Records(records) => panic!("{records:?} came before the loss"),
        _ => None,
    })
}

/// Asserts that the next poll and the one after fail for good, with Kafka's `code`.
#[track_caller]
pub(super) fn assert_refused_for_good(consumer: &mut Consumer, code: &str) {
    let error = consumer.next_error();
    assert!(error.is_fatal(), "{error}");
    assert!(error.to_string().contains(code), "{error}");
    assert_eq!(consumer.next_error(), error);
    assert_eq!(consumer.assignment(), Partitions::new());
}

pub(super) fn is_misuse<T>(outcome: Result<T, Error>) -> bool {
    matches!(outcome, Err(Error::Misuse(_)))
}
