//! Everything that can happen in a simulation.

use klamm_core::record::Compression;

use crate::{Api, Fault, Guarantee, Outcome};

/// One thing that happens to the cluster, the network or an application.
///
/// Every step is legal at any time. `consumer`, `broker`, `partition` and the like count round and
/// round whatever exists, and a step that makes no sense just then does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Step {
    /// Time passes. No other step but `Await` takes any.
    Wait { micros: u32 },
    /// Time passes until such a request reaches a broker, for at most a second.
    Await(Api),

    /// A producer writes `batches` of `records` each, perhaps large, perhaps in a transaction.
    Append {
        partition: u8,
        batches: u8,
        records: u8,
        large: bool,
        codec: Compression,
        transaction: Option<u16>,
    },
    /// A producer ends its transaction.
    EndTransaction {
        partition: u8,
        producer: u16,
        outcome: Outcome,
    },
    /// The log is compacted.
    Compact { partition: u8 },
    /// Retention deletes all but the last `keep` offsets.
    Expire { partition: u8, keep: u8 },
    /// An unclean election loses the last `lose` offsets. Not on Event Hubs.
    Truncate { partition: u8, lose: u8 },
    /// A batch is damaged, `back` offsets from the end.
    Corrupt { partition: u8, back: u8 },
    /// This partition's topic gains another.
    Grow { partition: u8 },
    /// This partition's topic is deleted and created again. It needs Kafka 4.4, since before that
    /// no client can keep a commit for the old topic from landing on the new one.
    Recreate { partition: u8 },

    /// A partition forgets its idempotent producers.
    ForgetProducers { partition: u8 },
    /// This partition's topic gets a `max.message.bytes`, of at least 200.
    LimitBatches { partition: u8, bytes: u16 },

    /// A broker stops, or starts again.
    ToggleBroker { broker: u8 },
    /// A partition gets another leader.
    MoveLeader { partition: u8, broker: u8 },
    /// A partition has no leader.
    Unseat { partition: u8 },
    /// A broker moves to one of five addresses, unless another is there. It needs
    /// [`moving_brokers`](crate::Setup::moving_brokers).
    Readdress { broker: u8, address: u8 },
    /// The group gets another coordinator.
    MoveCoordinator { broker: u8 },
    /// A broker's metadata stops following the cluster, or catches up.
    StaleMetadata { broker: u8, stale: bool },
    /// A follower stops copying a partition.
    StallFollower { partition: u8, broker: u8 },
    /// A broker forgets its fetch sessions.
    EvictSessions { broker: u8 },
    /// A transaction starts or stops committing the group's offset for a partition.
    PendingOffset { partition: u8, pending: bool },
    /// A fault strikes the next requests of one kind.
    Inject { api: Api, fault: Fault, times: u8 },

    /// A consumer's packets take this much longer.
    Latency { consumer: u8, millis: u16 },
    /// Replies reach a consumer in pieces.
    SplitReplies { consumer: u8 },
    /// One of a consumer's sockets is reset.
    Cut { consumer: u8, socket: u8 },
    /// One of a consumer's sockets goes silent for ever.
    Silence { consumer: u8, socket: u8 },
    /// Nothing passes between a consumer and a broker for a while.
    Block {
        consumer: u8,
        broker: u8,
        millis: u16,
    },
    /// A broker goes on leading, but no consumer can reach it.
    Isolate { broker: u8 },

    /// A consumer starts, unless it is running.
    Start { consumer: u8 },
    /// A consumer's process is killed.
    Crash { consumer: u8 },
    /// A consumer's application panics: its records and the consumer itself are dropped.
    Panic { consumer: u8 },
    /// A consumer's whole process stands still for a while.
    Freeze { consumer: u8, millis: u16 },
    /// A consumer's application does nothing for a while.
    Stall { consumer: u8, millis: u16 },
    /// A consumer's application takes this long over each delivery.
    Slow { consumer: u8, millis: u16 },
    /// A consumer's application keeps each `Assigned` and `Revoking` event for this long.
    Linger { consumer: u8, millis: u16 },
    /// A consumer's application treats coming deliveries in this way.
    Behave { consumer: u8, habit: Habit },
    /// A consumer's application finishes one of the deliveries that it holds.
    Finish {
        consumer: u8,
        delivery: u8,
        how: Finish,
    },
    /// A consumer's application makes a call, right after its next poll.
    Call { consumer: u8, call: Call },
    /// A handler's [`Store`](crate::Store) refuses one record, after taking this many more.
    FailStore { consumer: u8, after: u8 },

    /// Something happens to the producer, if the setup has one.
    Producer(ProducerStep),
}

/// One thing that a producer does, or that happens to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum ProducerStep {
    /// It starts if need be, and sends `records` values of up to 1,000 `bytes`: to this partition if
    /// it is `placed`, and otherwise to wherever in that topic their keys lead.
    Send {
        partition: u8,
        placed: bool,
        records: u8,
        bytes: u16,
    },
    /// It flushes.
    Flush,
    /// It closes, and gives up after a while.
    Close { millis: u16 },
    /// Its process is killed.
    Crash,
    /// Its process stands still for a while.
    Freeze { millis: u16 },
    /// Its packets take this much longer.
    Latency { millis: u16 },
    /// One of its sockets is reset.
    Cut { socket: u8 },
    /// One of its sockets goes silent for ever.
    Silence { socket: u8 },
    /// Nothing passes between it and a broker for a while.
    Block { broker: u8, millis: u16 },
}

/// What a simulated application does with a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Habit {
    /// It finishes it at once.
    Finish(Finish),
    /// It keeps each partition's share for later.
    Hold,
    /// It keeps a copy of each record for later.
    HoldEach,
}

/// How a simulated application finishes a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// With `ack`.
    Ack,
    /// With `commit`.
    Commit,
    /// With `process`, which fails half way.
    Half,
    /// With `retry`.
    Retry,
    /// By dropping it.
    Forget,
}

/// A call on the consumer. `partition` counts round those that the consumer has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Call {
    /// Seeks to `back` offsets before the end.
    Seek { partition: u8, back: u8 },
    /// Seeks to the beginning.
    SeekToBeginning { partition: u8 },
    /// Seeks to the end.
    SeekToEnd { partition: u8 },
    /// Seeks to a second ago.
    SeekToTime { partition: u8 },
    /// Pauses a partition, or resumes it.
    TogglePause { partition: u8 },
    /// Resumes every partition.
    ResumeAll,
    /// Asks for a partition's position.
    Position { partition: u8 },
    /// Commits what is acknowledged.
    Commit,
    /// Commits the offset `back` before the end.
    CommitOffset { partition: u8, back: u8 },
    /// Changes the subscription.
    Subscribe(Subscription),
    /// Closes the consumer.
    Close,
}

/// What a simulated application subscribes to, or assigns itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subscription {
    /// Both topics.
    Both,
    /// The first topic.
    One,
    /// Both topics by a pattern, which the broker matches if it can.
    Pattern,
    /// Nothing.
    Nothing,
}

impl Step {
    /// Which of the running consumers it happens to.
    pub(super) fn consumer(self) -> Option<u8> {
        match self {
            Self::Latency { consumer, .. }
            | Self::SplitReplies { consumer, .. }
            | Self::Cut { consumer, .. }
            | Self::Silence { consumer, .. }
            | Self::Block { consumer, .. }
            | Self::Crash { consumer, .. }
            | Self::Panic { consumer, .. }
            | Self::Freeze { consumer, .. }
            | Self::Stall { consumer, .. }
            | Self::Slow { consumer, .. }
            | Self::Linger { consumer, .. }
            | Self::Behave { consumer, .. }
            | Self::Finish { consumer, .. }
            | Self::Call { consumer, .. }
            | Self::FailStore { consumer, .. } => Some(consumer),
            _ => None,
        }
    }

    pub(super) fn hides_partitions(self) -> bool {
        match self {
            Self::Inject { api, fault, .. } => (api, fault) == (Api::Metadata, Fault::Omit),
            _ => matches!(self, Self::StaleMetadata { .. }),
        }
    }

    /// Whether it may make a send fail that its topic's limit allows.
    pub(super) fn hinders_sends(self, guarantee: Guarantee) -> bool {
        use ProducerStep as P;
        match self {
            Self::Producer(P::Send { .. } | P::Flush) => false,
            Self::Producer(P::Latency { millis }) => millis > 2,
            Self::Inject { api, .. } => matches!(
                api,
                Api::Produce | Api::InitProducerId | Api::Metadata | Api::ApiVersions
            ),
            Self::Producer(_)
            | Self::ToggleBroker { .. }
            | Self::Readdress { .. }
            | Self::Unseat { .. }
            | Self::StaleMetadata { .. }
            | Self::Truncate { .. }
            | Self::Recreate { .. }
            | Self::Isolate { .. } => true,
            Self::MoveLeader { .. } | Self::LimitBatches { .. } => {
                guarantee != Guarantee::Idempotent
            }
            _ => false,
        }
    }

    /// Whether it may make a handover fail, and so repeat records.
    pub(super) fn disturbs(self) -> bool {
        match self {
            Self::Stall { millis, .. } | Self::Linger { millis, .. } => millis > 500,
            Self::Latency { millis, .. } => millis > 50,
            Self::Inject { api, .. } => !matches!(
                api,
                Api::Fetch
                    | Api::ListOffsets
                    | Api::OffsetForLeaderEpoch
                    | Api::Produce
                    | Api::InitProducerId
            ),
            Self::ToggleBroker { .. }
            | Self::Readdress { .. }
            | Self::MoveCoordinator { .. }
            | Self::Cut { .. }
            | Self::Silence { .. }
            | Self::Block { .. }
            | Self::Isolate { .. }
            | Self::Recreate { .. }
            | Self::Crash { .. }
            | Self::Freeze { .. } => true,
            _ => false,
        }
    }
}
