//! Scenarios from seeds, from a fuzzer's bytes and from proptest. All three share one decoder.

mod faults;
mod producer;

use fastrand::Rng;
use klamm_core::record::Compression;

use super::{Assignor, Call, Finish, Habit, Scenario, Setup, Step, Subscription};
use crate::{Api, Flavour, Outcome, Release};

/// Two bytes for the kind, and up to four fields.
type StepBytes = [u8; 6];
type SetupBytes = [u8; 32];

/// Bytes for more steps than this are ignored.
const MAX_STEPS: usize = 256;

/// How often a kind of step comes, and how to make one.
type Kind = (u8, fn([u8; 4]) -> Step);

/// These keep every scenario moving.
const COMMON: [Kind; 4] = [
    (52, |[a, b, ..]| Step::Wait {
        micros: spread(a, b, 7, 20),
    }),
    (12, |[a, ..]| Step::Await(pick(a, &APIS))),
    (44, append),
    (8, |[consumer, ..]| Step::Start {
        consumer: consumer % 4,
    }),
];

/// Each seed uses only some of these. Bugs that need one fault many times, or the absence of
/// another, then come up far more often.
const RARE: &[Kind] = &[
    (10, |[partition, b, c, _]| Step::EndTransaction {
        partition: partition % 8,
        producer: (b % 2).into(),
        outcome: pick(c, &[Outcome::Commit, Outcome::Abort]),
    }),
    (4, |[partition, ..]| Step::Compact {
        partition: partition % 8,
    }),
    (4, |[partition, keep, ..]| Step::Expire {
        partition: partition % 8,
        keep: keep % 8,
    }),
    (5, |[partition, lose, ..]| Step::Truncate {
        partition: partition % 8,
        lose: lose % 16,
    }),
    (2, |[partition, back, ..]| Step::Corrupt {
        partition: partition % 8,
        back: back % 8,
    }),
    (2, |[partition, ..]| Step::Grow {
        partition: partition % 8,
    }),
    (2, |[partition, ..]| Step::Recreate {
        partition: partition % 8,
    }),
    (5, |[broker, ..]| Step::ToggleBroker { broker: broker % 3 }),
    (5, |[partition, broker, ..]| Step::MoveLeader {
        partition: partition % 8,
        broker: broker % 3,
    }),
    (4, |[broker, ..]| Step::MoveCoordinator {
        broker: broker % 3,
    }),
    (3, |[broker, b, ..]| Step::StaleMetadata {
        broker: broker % 3,
        stale: b % 3 > 0,
    }),
    (2, |[partition, broker, ..]| Step::StallFollower {
        partition: partition % 8,
        broker: broker % 3,
    }),
    (2, |[broker, ..]| Step::EvictSessions { broker: broker % 3 }),
    (2, |[partition, b, ..]| Step::PendingOffset {
        partition: partition % 8,
        pending: b % 2 == 0,
    }),
    (12, faults::inject),
    (4, |[a, b, c, _]| Step::Latency {
        consumer: a % 4,
        millis: spread(b, c, 0, 7) as u16,
    }),
    (1, |[a, ..]| Step::SplitReplies { consumer: a % 4 }),
    (4, |[a, socket, ..]| Step::Cut {
        consumer: a % 4,
        socket: socket % 12,
    }),
    (3, |[a, socket, ..]| Step::Silence {
        consumer: a % 4,
        socket: socket % 12,
    }),
    (4, |[a, broker, c, d]| Step::Block {
        consumer: a % 4,
        broker: broker % 3,
        millis: spread(c, d, 7, 12) as u16,
    }),
    (1, |[broker, ..]| Step::Isolate { broker: broker % 3 }),
    (3, |[a, ..]| Step::Crash { consumer: a % 4 }),
    (2, |[a, ..]| Step::Panic { consumer: a % 4 }),
    (2, |[a, b, c, _]| Step::Freeze {
        consumer: a % 4,
        millis: spread(b, c, 8, 12) as u16,
    }),
    (4, |[a, b, c, _]| Step::Stall {
        consumer: a % 4,
        millis: spread(b, c, 6, 12) as u16,
    }),
    (3, |[a, b, c, _]| Step::Slow {
        consumer: a % 4,
        millis: spread(b, c, 0, 6) as u16,
    }),
    (2, |[a, b, c, _]| Step::Linger {
        consumer: a % 4,
        millis: spread(b, c, 4, 12) as u16,
    }),
    (9, behave),
    (9, |[a, delivery, c, _]| Step::Finish {
        consumer: a % 4,
        delivery,
        how: pick(c, &FINISHES),
    }),
    (16, call),
    (4, |[a, ..]| Step::Call {
        consumer: a % 4,
        call: Call::Close,
    }),
    (5, |[a, after, ..]| Step::FailStore {
        consumer: a % 4,
        after: after % 8,
    }),
    (3, |[partition, ..]| Step::Unseat {
        partition: partition % 8,
    }),
    (5, |[broker, address, ..]| Step::Readdress {
        broker: broker % 3,
        address: address % 5,
    }),
    (8, faults::misinform),
    (10, transact),
];

const APIS: [Api; 12] = [
    Api::Fetch,
    Api::OffsetCommit,
    Api::JoinGroup,
    Api::SyncGroup,
    Api::Heartbeat,
    Api::ConsumerGroupHeartbeat,
    Api::OffsetFetch,
    Api::ListOffsets,
    Api::Metadata,
    Api::FindCoordinator,
    Api::LeaveGroup,
    Api::ApiVersions,
];

const FINISHES: [Finish; 6] = [
    Finish::Ack,
    Finish::Ack,
    Finish::Commit,
    Finish::Half,
    Finish::Retry,
    Finish::Forget,
];

impl Scenario {
    /// The scenario of a seed, which is the same on every machine.
    pub fn from_seed(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let setup = Setup::decode(std::array::from_fn(|_| rng.u8(..)));
        let share = rng.u8(30..);
        let (mut kinds, mut rare) = (COMMON.to_vec(), RARE.to_vec());
        if setup.producer.is_some() {
            kinds.extend(producer::COMMON);
            rare.extend(producer::RARE);
        }
        kinds.extend(rare.into_iter().filter(|_| rng.u8(..) < share));
        let steps =
            (0..rng.u32(10..100)).map(|_| draw(&kinds, rng.u32(..), rng.u32(..).to_le_bytes()));
        Self {
            setup,
            steps: steps.collect(),
        }
    }

    /// The scenario that any bytes spell: 32 for the setup, then 6 for each of up to 256 steps.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let (setup, steps) = bytes.split_first_chunk().unwrap_or((&[0; _], &[]));
        let steps = steps.as_chunks().0.iter().take(MAX_STEPS);
        Self {
            setup: Setup::decode(*setup),
            steps: steps.copied().map(Step::decode).collect(),
        }
    }

    /// A proptest strategy, which shrinks towards fewer steps and a plainer setup.
    #[cfg(feature = "proptest")]
    pub fn strategy() -> impl proptest::strategy::Strategy<Value = Self> {
        use proptest::prelude::{Strategy, any};

        let steps = proptest::collection::vec(any::<StepBytes>().prop_map(Step::decode), 0..100);
        (steps, any::<SetupBytes>()).prop_map(|(steps, setup)| Self {
            setup: Setup::decode(setup),
            steps,
        })
    }
}

#[cfg(feature = "arbitrary")]
impl<'a> arbitrary::Arbitrary<'a> for Scenario {
    fn arbitrary(input: &mut arbitrary::Unstructured<'a>) -> arbitrary::Result<Self> {
        input.bytes(input.len()).map(Self::from_bytes)
    }
}

#[cfg(feature = "arbitrary")]
impl<'a> arbitrary::Arbitrary<'a> for Step {
    fn arbitrary(input: &mut arbitrary::Unstructured<'a>) -> arbitrary::Result<Self> {
        input.arbitrary().map(Self::decode)
    }
}

impl Step {
    fn decode([low, high, fields @ ..]: StepBytes) -> Self {
        let kind = u16::from_le_bytes([low, high]);
        let kinds = [&COMMON[..], RARE, &producer::COMMON, &producer::RARE];
        draw(&kinds.concat(), kind.into(), fields)
    }
}

impl Setup {
    /// Zeros give the default.
    fn decode(bytes: SetupBytes) -> Self {
        use Assignor::*;
        let [a, b, c, d, e, f, g, h, i, j, k, l, m, rest @ ..] = bytes;
        let [low, middle, high, n, o, p, producer @ .., _, _, _, _, _, _] = rest;
        let assignor = pick(
            a,
            &[
                Range,
                RoundRobin,
                Sticky,
                CooperativeSticky,
                CooperativeSticky,
                ServerUniform,
                ServerUniform,
                ServerRange,
            ],
        );
        let oldest = if assignor.is_server_side() {
            Release::V3_9
        } else {
            Release::V3_3
        };
        Self {
            seed: u32::from_le_bytes([low, middle, high, 0]).into(),
            release: pick(b, &[Release::V4_4, Release::V4_4, Release::V3_9, oldest]),
            flavour: match n % 8 {
                _ if assignor.is_server_side() => Flavour::Kafka,
                5 => Flavour::EventHubs,
                6 | 7 => Flavour::Redpanda,
                _ => Flavour::Kafka,
            },
            assignor,
            brokers: pick(c, &[3, 2, 1]),
            consumers: pick(d, &[2, 1, 3]),
            partitions: pick(e, &[2, 1, 4]),
            static_members: f % 5 == 4,
            manual_commits: g % 4 == 3,
            read_uncommitted: h % 6 == 5,
            reset_to_latest: i % 8 == 7,
            small_memory: j % 3 == 2,
            small_fetches: k % 3 == 2,
            racks: l % 4 == 3,
            slow_decoding: m % 3 == 2,
            manual_assignment: o % 8 == 7,
            moving_brokers: p % 4 == 3,
            producer: producer::setup(producer),
        }
    }
}

fn draw(kinds: &[Kind], choice: u32, fields: [u8; 4]) -> Step {
    let total: u32 = kinds.iter().map(|&(weight, _)| u32::from(weight)).sum();
    let mut makers = kinds
        .iter()
        .flat_map(|&(weight, make)| std::iter::repeat_n(make, weight.into()));
    makers
        .nth((choice % total) as usize)
        .expect("the choice is below the total")(fields)
}

fn pick<T: Copy>(byte: u8, choices: &[T]) -> T {
    choices[usize::from(byte) % choices.len()]
}

/// A number whose magnitude is equally likely to be any from `2^low` to `2^high`.
fn spread(magnitude: u8, fraction: u8, low: u8, high: u8) -> u32 {
    let power = 1u32 << (low + magnitude % (high - low + 1));
    power + power * u32::from(fraction) / 256
}

fn append([partition, b, c, d]: [u8; 4]) -> Step {
    Step::Append {
        partition: partition % 8,
        batches: pick(b, &[1, 1, 1, 2, 3, 12]),
        records: 1 + b / 32,
        large: c % 4 == 3,
        codec: pick(
            c / 4,
            &[&[Compression::None; 4][..], &Compression::ALL].concat(),
        ),
        transaction: pick(d, &[None, None, None, None, None, None, Some(0), Some(1)]),
    }
}

/// Makes transactions frequent enough to overlap, and to share a response.
fn transact([a, b, c, _]: [u8; 4]) -> Step {
    let (partition, producer) = (a % 2, u16::from(b % 2));
    match c % 5 {
        0 | 1 => Step::EndTransaction {
            partition,
            producer,
            outcome: Outcome::Abort,
        },
        _ => Step::Append {
            partition,
            batches: 1,
            records: 2,
            large: false,
            codec: Compression::None,
            transaction: Some(producer),
        },
    }
}

fn behave([a, b, c, _]: [u8; 4]) -> Step {
    let finish = Habit::Finish(pick(c, &FINISHES));
    Step::Behave {
        consumer: a % 4,
        habit: pick(b, &[finish, finish, Habit::Hold, Habit::HoldEach]),
    }
}

fn call([a, b, c, d]: [u8; 4]) -> Step {
    use Subscription::*;
    let (partition, back) = (c % 4, d % 16);
    let call = match b % 16 {
        0..3 => Call::Seek { partition, back },
        3 => Call::SeekToBeginning { partition },
        4 => Call::SeekToEnd { partition },
        5 => Call::SeekToTime { partition },
        6..10 => Call::TogglePause { partition },
        10 => Call::Position { partition },
        11 | 12 => Call::Commit,
        13 => Call::CommitOffset { partition, back },
        _ => Call::Subscribe(pick(d, &[Both, One, Pattern, Nothing])),
    };
    Step::Call {
        consumer: a % 4,
        call,
    }
}
