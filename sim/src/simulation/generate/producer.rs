//! The settings and the steps of a scenario that has a producer.

use std::time::Duration;

use kafka_protocol::ResponseError as E;

use super::{Kind, pick, spread};
use crate::{Api, Compression, Fault, Guarantee, ProducerSetup, ProducerStep as P, Step};

/// These keep it busy, and stop the clock while its requests are under way.
pub(super) const COMMON: [Kind; 2] = [
    (50, |[partition, b, c, d]| {
        Step::Producer(P::Send {
            // Mostly the same few, so that batches queue up.
            partition: pick(partition, &[0, 0, 0, 1, 1, 2, 3, 4, 5]),
            placed: b % 4 > 0,
            records: pick(c, &[1, 1, 2, 4, 8, 20]),
            bytes: pick(d, &[0, 0, 100, 100, 300, 1000]),
        })
    }),
    (20, |_| Step::Await(Api::Produce)),
];

pub(super) const RARE: [Kind; 11] = [
    (30, inject),
    (4, |[partition, ..]| Step::ForgetProducers {
        partition: partition % 3,
    }),
    (5, |[partition, b, c, _]| Step::LimitBatches {
        partition: partition % 8,
        bytes: spread(b, c, 8, 11) as u16,
    }),
    (4, |_| Step::Producer(P::Flush)),
    (2, |[a, b, ..]| {
        let millis = spread(a, b, 0, 11) as u16;
        Step::Producer(P::Close { millis })
    }),
    (1, |_| Step::Producer(P::Crash)),
    (2, |[a, b, ..]| {
        let millis = spread(a, b, 8, 12) as u16;
        Step::Producer(P::Freeze { millis })
    }),
    (6, |[a, b, ..]| {
        let millis = spread(a, b, 0, 7) as u16;
        Step::Producer(P::Latency { millis })
    }),
    (10, |[a, ..]| Step::Producer(P::Cut { socket: a % 12 })),
    (4, |[a, ..]| Step::Producer(P::Silence { socket: a % 12 })),
    (4, |[a, b, c, _]| {
        let (broker, millis) = (a % 3, spread(b, c, 8, 12) as u16);
        Step::Producer(P::Block { broker, millis })
    }),
];

/// Zeros give none.
pub(super) fn setup([a, b, c, d, e, f, g]: [u8; 7]) -> Option<ProducerSetup> {
    (a % 2 == 1).then(|| ProducerSetup {
        guarantee: match b % 10 {
            0..6 => Guarantee::Idempotent,
            6 => Guarantee::OneRetry,
            7 => Guarantee::Leader,
            8 => Guarantee::NoRetry,
            _ => Guarantee::Unanswered,
        },
        codec: pick(
            c,
            &[&[Compression::None; 6][..], &Compression::ALL].concat(),
        ),
        linger_millis: pick(d, &[0, 0, 5, 100]),
        small_batches: e % 3 > 0,
        small_memory: f % 4 == 3,
        late_epoch: g % 4 == 3,
    })
}

fn inject([a, b, c, d]: [u8; 4]) -> Step {
    const REFUSALS: [E; 8] = [
        E::NotEnoughReplicas,
        E::NotEnoughReplicas,
        E::NotLeaderOrFollower,
        E::KafkaStorageError,
        E::UnknownTopicOrPartition,
        E::CorruptMessage,
        E::InvalidRecord,
        E::TopicAuthorizationFailed,
    ];
    const DOUBTS: [E; 3] = [
        E::NotEnoughReplicasAfterAppend,
        E::RequestTimedOut,
        E::NotLeaderOrFollower,
    ];
    let time = Duration::from_millis(spread(c, d, 4, 11).into());
    let (api, fault) = match a % 16 {
        0 => (Api::InitProducerId, Fault::LoseReply),
        1 => (
            Api::InitProducerId,
            Fault::Error(E::CoordinatorLoadInProgress.code()),
        ),
        2 => (Api::Produce, Fault::Disconnect),
        3 => (Api::Produce, Fault::Throttle(time)),
        4..6 => (Api::Produce, Fault::Delay(time)),
        6..9 => (Api::Produce, Fault::LoseReply),
        9..13 => (Api::Produce, Fault::Error(pick(c, &REFUSALS).code())),
        _ => (
            Api::Produce,
            Fault::ErrorAfterAppend(pick(c, &DOUBTS).code()),
        ),
    };
    let times = pick(b, &[1, 1, 1, 2, 3, 12]);
    Step::Inject { api, fault, times }
}
