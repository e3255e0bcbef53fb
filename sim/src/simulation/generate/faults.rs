//! Faults that strike a consumer's requests.

use std::time::Duration;

use kafka_protocol::ResponseError as E;

use super::{APIS, pick, spread};
use crate::{Api, Fault, Step};

pub(super) fn inject([a, b, c, d]: [u8; 4]) -> Step {
    let api = pick(a, &APIS);
    let time = Duration::from_millis(spread(c, d, 0, 10).into());
    let fault = match (b % 8, errors(api)) {
        (0, _) => Fault::Disconnect,
        (1, _) => Fault::Throttle(time),
        (2, _) => Fault::Delay(time),
        (3 | 4, _) | (_, []) => Fault::LoseReply,
        (_, errors) => Fault::Error(pick(c, errors).code()),
    };
    Step::Inject {
        api,
        fault,
        times: 1 + b / 8 % 3,
    }
}

/// A reply that is well formed, and not the whole truth.
pub(super) fn misinform([a, b, ..]: [u8; 4]) -> Step {
    let lookup = Api::OffsetForLeaderEpoch;
    let (api, fault) = pick(
        a,
        &[
            (Api::Metadata, Fault::Omit),
            (Api::Metadata, Fault::NoBrokers),
            (Api::Metadata, Fault::LeaderEpoch(-1)),
            (Api::Metadata, Fault::LeaderEpoch(0)),
            (Api::OffsetFetch, Fault::Omit),
            (Api::ListOffsets, Fault::Omit),
            (lookup, Fault::Omit),
            (lookup, Fault::LoseReply),
            (lookup, Fault::Delay(Duration::from_millis(300))),
            (lookup, Fault::Error(E::UnknownLeaderEpoch.code())),
        ],
    );
    let times = 1 + b % 4;
    Step::Inject { api, fault, times }
}

/// The errors that a client must get over by itself.
fn errors(api: Api) -> &'static [E] {
    match api {
        Api::Fetch => &[
            E::NotLeaderOrFollower,
            E::FencedLeaderEpoch,
            E::UnknownLeaderEpoch,
            E::KafkaStorageError,
            E::UnknownTopicOrPartition,
            E::UnknownServerError,
            E::FetchSessionIdNotFound,
            E::InvalidFetchSessionEpoch,
        ],
        Api::ListOffsets => &[
            E::NotLeaderOrFollower,
            E::OffsetNotAvailable,
            E::UnknownLeaderEpoch,
        ],
        Api::Metadata => &[E::LeaderNotAvailable],
        Api::FindCoordinator => &[E::CoordinatorNotAvailable],
        Api::OffsetCommit => &[
            E::NotCoordinator,
            E::CoordinatorLoadInProgress,
            E::RequestTimedOut,
            E::UnknownTopicOrPartition,
        ],
        Api::OffsetFetch | Api::LeaveGroup => &[E::NotCoordinator, E::CoordinatorLoadInProgress],
        Api::JoinGroup | Api::SyncGroup => &[
            E::NotCoordinator,
            E::CoordinatorLoadInProgress,
            E::RebalanceInProgress,
            E::UnknownMemberId,
        ],
        Api::Heartbeat => &[
            E::NotCoordinator,
            E::RebalanceInProgress,
            E::IllegalGeneration,
            E::UnknownMemberId,
        ],
        Api::ConsumerGroupHeartbeat => &[
            E::NotCoordinator,
            E::CoordinatorLoadInProgress,
            E::FencedMemberEpoch,
        ],
        _ => &[],
    }
}
