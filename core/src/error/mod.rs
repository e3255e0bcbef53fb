//! What can go wrong, grouped by who has to act.

mod code;

use std::collections::BTreeMap;
use std::fmt;

use kafka_protocol::ResponseError;

pub use self::code::ErrorCode;
use crate::record::Corruption;
use crate::wire::{Api, BrokerId};
use crate::{Address, AuthFault, CloseReason, Offset, Position, TlsFault, Topic, TopicPartition};

/// The result of most calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Unless it [is fatal](Self::is_fatal), the client can be used further.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    // The network, or a broker.
    /// No bootstrap server has ever answered, or an address that the cluster advertises never has.
    #[error("cannot reach Kafka at {}; check {}", list(.failures), .setting)]
    #[non_exhaustive]
    Unreachable {
        /// Each address, with why its last attempt failed.
        failures: Vec<(Address, CloseReason)>,
        /// The setting that the addresses came from.
        setting: &'static str,
    },
    /// TLS with a broker failed. The client goes on trying, in case the cause is mended.
    #[error("no TLS connection with {address}: {fault}")]
    #[non_exhaustive]
    Tls {
        /// The broker.
        address: Address,
        /// What is wrong.
        fault: TlsFault,
    },
    /// A SASL login failed. The client goes on trying, in case the cause is mended.
    #[error("cannot log in at {address}: {fault}")]
    #[non_exhaustive]
    Authentication {
        /// The broker.
        address: Address,
        /// What is wrong.
        fault: AuthFault,
    },
    /// The deadline passed. What was asked for may still happen.
    #[error("{operation} timed out{}", suffix(.cause))]
    #[non_exhaustive]
    Timeout {
        /// What was being waited for.
        operation: &'static str,
        /// The latest trouble, when there was any.
        cause: Option<String>,
    },
    /// The connection ended before the broker answered.
    #[error("the connection to broker {broker} ended before it answered")]
    #[non_exhaustive]
    Disconnected {
        /// The broker.
        broker: BrokerId,
    },
    /// A broker refused a request.
    #[error("{api} for {subject} was refused with {code}{}", suffix(.message))]
    #[non_exhaustive]
    Refused {
        /// The request.
        api: Api,
        /// The group, topic or partition that it was about.
        subject: String,
        /// The broker's reason.
        code: ErrorCode,
        /// More about it.
        message: Option<String>,
    },
    /// A broker is too old or too new for something that is needed.
    #[error("the broker does not support {feature}")]
    #[non_exhaustive]
    Unsupported {
        /// What it lacks.
        feature: String,
    },
    /// A broker or another member sent something that cannot be read.
    #[error("cannot read {what}: {detail}")]
    #[non_exhaustive]
    Malformed {
        /// What it should have been.
        what: String,
        /// What is wrong with it.
        detail: String,
    },

    // The data.
    /// The topic does not exist. A consumer goes on looking for it.
    #[error("topic {topic:?} does not exist; create it, or check its name")]
    #[non_exhaustive]
    UnknownTopic {
        /// The topic.
        topic: Topic,
    },
    /// A topic of this name exists already.
    #[error("topic {topic:?} exists already")]
    #[non_exhaustive]
    TopicExists {
        /// The topic.
        topic: Topic,
    },
    /// The topic has been created, grown or deleted, but some broker may not know that yet.
    #[error("the change is made, but not every broker shows it for topic {topic:?}: {cause}")]
    #[non_exhaustive]
    Unsettled {
        /// The topic.
        topic: Topic,
        /// Why the wait for the brokers ended.
        cause: Box<Error>,
    },
    /// The topic exists, but has no such partition.
    #[error("partition {partition} does not exist: the topic has {count}")]
    #[non_exhaustive]
    UnknownPartition {
        /// The partition.
        partition: TopicPartition,
        /// How many the topic has.
        count: i32,
    },
    /// There is no committed offset, and `auto.offset.reset` is `none`.
    #[error("{partition} has no committed offset and auto.offset.reset is none; seek to start it")]
    #[non_exhaustive]
    NoOffset {
        /// The partition, which waits for a seek.
        partition: TopicPartition,
    },
    /// The position is no longer in the log, and `auto.offset.reset` is `none`.
    #[error(
        "offset {position} is not in the log of {partition} and auto.offset.reset is none; \
         seek to go on"
    )]
    #[non_exhaustive]
    OutOfRange {
        /// The partition, which waits for a seek.
        partition: TopicPartition,
        /// Where it stopped.
        position: Position,
    },
    /// A batch cannot be read. Everything before it has been delivered.
    #[error("{partition} has stopped: {corruption}; {}", way_past(.corruption))]
    #[non_exhaustive]
    Corrupt {
        /// The partition, which alone stops.
        partition: TopicPartition,
        /// Which offsets, and what is wrong with them.
        corruption: Corruption,
    },

    /// A record's key or value is not in the format that it was read with.
    #[error("cannot decode the {part} at offset {offset} of {partition}: {detail}")]
    #[non_exhaustive]
    Undecodable {
        /// The record's partition.
        partition: TopicPartition,
        /// The record's offset.
        offset: Offset,
        /// The key or the value.
        part: RecordPart,
        /// What is wrong with it.
        detail: String,
    },

    // Producing.
    /// A format cannot express a key or a value.
    #[error("cannot encode the {part} of a record for topic {topic:?}: {detail}")]
    #[non_exhaustive]
    Unencodable {
        /// Where it was to go.
        topic: Topic,
        /// The key or the value.
        part: RecordPart,
        /// What is wrong with it.
        detail: String,
    },
    /// The record is in no log, so sending it again cannot repeat it.
    #[error("not written to {partition}: {cause}")]
    #[non_exhaustive]
    NotWritten {
        /// Where it was to go.
        partition: TopicPartition,
        /// Why the producer gave up.
        cause: Box<Error>,
    },
    /// The record may be in the log, or may yet get there. Sending it again may repeat it.
    #[error("possibly written to {partition}, but not confirmed: {cause}")]
    #[non_exhaustive]
    MaybeWritten {
        /// Where it was to go.
        partition: TopicPartition,
        /// Why the producer gave up.
        cause: Box<Error>,
    },
    /// Sends have failed whose results nobody waited for.
    #[error("{count} of the sends that nobody watched failed; the first was {first}")]
    #[non_exhaustive]
    Unwatched {
        /// How many records failed.
        count: u64,
        /// How many of those may have been written all the same.
        in_doubt: u64,
        /// The first one's error.
        first: Box<Error>,
    },
    /// The record is over a limit of this producer's, and was not taken.
    #[error("the record takes {size} bytes, which is over {setting} ({limit})")]
    #[non_exhaustive]
    RecordTooLarge {
        /// Its size before compression, with what has to go round it.
        size: usize,
        /// The limit.
        limit: usize,
        /// The limit's key.
        setting: &'static str,
    },
    /// `buffer.memory` stayed full for `max.block.ms`, and the record was not taken.
    #[error("buffer.memory stayed full for max.block.ms{}", suffix(.cause))]
    #[non_exhaustive]
    BufferFull {
        /// The latest trouble, when there was any.
        cause: Option<String>,
    },
    /// The topic's partitions were not learnt within `max.block.ms`, and the record was not taken.
    #[error("no metadata for topic {topic:?} within max.block.ms{}", suffix(.cause))]
    #[non_exhaustive]
    NoMetadata {
        /// The topic.
        topic: Topic,
        /// The latest trouble, when there was any.
        cause: Option<String>,
    },

    // The group.
    /// The coordinator knows no such group of consumers.
    #[error("group {group:?} does not exist")]
    #[non_exhaustive]
    UnknownGroup {
        /// Its id.
        group: String,
    },
    /// Some partitions of a commit failed.
    #[error(transparent)]
    Commit(CommitError),
    /// The partition now belongs to another member, or to nobody.
    #[error(
        "a rebalance took {partition} away before the commit; keep polling, and its next owner \
         reads the uncommitted records again"
    )]
    #[non_exhaustive]
    Rebalanced {
        /// The partition.
        partition: TopicPartition,
    },

    // The caller.
    /// A setting is wrong.
    #[error("{key}: {problem}")]
    #[non_exhaustive]
    Config {
        /// The key, as it was written.
        key: String,
        /// What is wrong, and what would be right.
        problem: String,
    },
    /// Records were dropped unacknowledged. They have been put back, and will come again.
    #[error(
        "records of {partition} from offset {offset} were dropped unacknowledged and will come \
         again; finish each delivery with ack(), commit(), retry() or process()"
    )]
    #[non_exhaustive]
    Unacknowledged {
        /// Their partition.
        partition: TopicPartition,
        /// The first of them.
        offset: Offset,
    },
    /// The call needs a partition that this consumer reads.
    #[error("{partition} is not assigned to this consumer")]
    #[non_exhaustive]
    NotAssigned {
        /// The partition.
        partition: TopicPartition,
    },
    /// Blocking there could deadlock. The call goes on, detached.
    #[error("wait() cannot be called in a callback; use then()")]
    WaitInCallback,
    /// The call cannot work with these arguments or in this state.
    #[error("{0}")]
    Misuse(String),

    /// The operating system refused the driver something, such as a thread.
    #[error("{0}")]
    System(String),

    // The end.
    /// The client has been closed.
    #[error("the client is closed")]
    Closed,
    /// The client cannot go on. Close it, and mend the cause.
    #[error("fatal: {0}")]
    Fatal(Box<Error>),
}

impl Error {
    /// Whether the client is of no further use.
    pub fn is_fatal(&self) -> bool {
        matches!(self, Self::Fatal(_) | Self::Closed)
    }

    /// Whether the same call may succeed later, with nothing changed by the caller.
    pub fn is_retriable(&self) -> bool {
        match self {
            Self::Unreachable { .. }
            | Self::Timeout { .. }
            | Self::Disconnected { .. }
            | Self::BufferFull { .. }
            | Self::NoMetadata { .. }
            | Self::UnknownTopic { .. }
            | Self::UnknownPartition { .. } => true,
            Self::Authentication { fault, .. } => {
                matches!(fault, AuthFault::TokenCallback(_) | AuthFault::Interrupted)
            }
            Self::Refused { code, .. } => code.is_retriable(),
            Self::NotWritten { cause, .. } | Self::MaybeWritten { cause, .. } => {
                cause.is_retriable()
            }
            Self::Commit(commit) => commit.failures().all(|(_, error)| error.is_retriable()),
            _ => false,
        }
    }

    /// For the error of a send, a flush or a close: whether a record that failed may be in the log
    /// all the same. If not, sending it again cannot repeat it.
    pub fn may_be_written(&self) -> bool {
        matches!(
            self,
            Self::MaybeWritten { .. }
                | Self::WaitInCallback
                | Self::Timeout { .. }
                | Self::Unwatched { in_doubt: 1.., .. }
        )
    }

    /// Whether a rebalance overtook a commit, and nothing else went wrong.
    ///
    /// Do not retry such a commit. Keep polling: the records' next owner reads them again.
    pub fn is_rebalanced(&self) -> bool {
        match self {
            Self::Rebalanced { .. } => true,
            Self::Commit(commit) => commit.failures().all(|(_, error)| error.is_rebalanced()),
            _ => false,
        }
    }

    /// The innermost error behind one that wraps others, or else this one. Of several failed sends
    /// or partitions, the first is followed.
    ///
    /// ```
    /// use klamm_core::{Error, ErrorCode};
    ///
    /// fn needs_an_acl(error: &Error) -> bool {
    ///     matches!(
    ///         error.root_cause(),
    ///         Error::Refused { code: ErrorCode::TOPIC_AUTHORIZATION_FAILED, .. }
    ///     )
    /// }
    /// ```
    pub fn root_cause(&self) -> &Self {
        match self {
            Self::Unsettled { cause, .. }
            | Self::NotWritten { cause, .. }
            | Self::MaybeWritten { cause, .. }
            | Self::Unwatched { first: cause, .. }
            | Self::Fatal(cause) => cause.root_cause(),
            Self::Commit(commit) => match commit.failures().next() {
                Some((_, first)) => first.root_cause(),
                None => self,
            },
            _ => self,
        }
    }

    /// The partition that the error is about, if it is about one.
    pub fn partition(&self) -> Option<&TopicPartition> {
        match self {
            Self::UnknownPartition { partition, .. }
            | Self::NoOffset { partition }
            | Self::OutOfRange { partition, .. }
            | Self::Corrupt { partition, .. }
            | Self::Undecodable { partition, .. }
            | Self::NotWritten { partition, .. }
            | Self::MaybeWritten { partition, .. }
            | Self::Rebalanced { partition }
            | Self::Unacknowledged { partition, .. }
            | Self::NotAssigned { partition } => Some(partition),
            _ => None,
        }
    }

    pub(crate) fn refused(api: Api, subject: impl fmt::Display, error: ResponseError) -> Self {
        Self::refused_with(api, subject, error, None)
    }

    pub(crate) fn refused_with(
        api: Api,
        subject: impl fmt::Display,
        error: ResponseError,
        message: Option<&str>,
    ) -> Self {
        Self::Refused {
            api,
            subject: subject.to_string(),
            code: ErrorCode::of(error),
            message: message.map(str::to_owned),
        }
    }

    pub(crate) fn malformed(what: impl fmt::Display, detail: impl fmt::Display) -> Self {
        Self::Malformed {
            what: what.to_string(),
            detail: detail.to_string(),
        }
    }

    pub(crate) fn of_send(partition: &TopicPartition, in_doubt: bool, cause: Self) -> Self {
        let (partition, cause) = (partition.clone(), cause.into());
        if in_doubt {
            Self::MaybeWritten { partition, cause }
        } else {
            Self::NotWritten { partition, cause }
        }
    }

    pub(crate) fn not_assigned(partition: &TopicPartition) -> Self {
        Self::NotAssigned {
            partition: partition.clone(),
        }
    }

    pub(crate) fn rebalanced(partition: &TopicPartition) -> Self {
        Self::Rebalanced {
            partition: partition.clone(),
        }
    }
}

/// The part of a record that a format refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RecordPart {
    /// Its key.
    Key,
    /// Its value.
    Value,
}

impl fmt::Display for RecordPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Key => "key",
            Self::Value => "value",
        })
    }
}

/// What became of each partition in a commit that did not wholly succeed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommitError {
    pub(crate) results: BTreeMap<TopicPartition, Result<Position>>,
}

impl CommitError {
    /// For each partition, the position that was stored or why it was not.
    pub fn results(&self) -> &BTreeMap<TopicPartition, Result<Position>> {
        &self.results
    }

    /// The partitions that failed.
    pub fn failures(&self) -> impl Iterator<Item = (&TopicPartition, &Error)> {
        self.results
            .iter()
            .filter_map(|(partition, result)| Some((partition, result.as_ref().err()?)))
    }
}

impl fmt::Display for CommitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (failed, all) = (self.failures().count(), self.results.len());
        write!(f, "the commit failed for {failed} of {all} partitions")?;
        match self.failures().next() {
            Some((partition, error)) => write!(f, ", first {partition}: {error}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for CommitError {}

fn list(failures: &[(Address, CloseReason)]) -> String {
    let each = failures.iter().map(|(at, why)| format!("{at} ({why})"));
    each.collect::<Vec<_>>().join(", ")
}

fn way_past(corruption: &Corruption) -> &'static str {
    if corruption.is_skippable() {
        "call skip_corrupt or seek to go on"
    } else {
        "turn that feature on"
    }
}

fn suffix(detail: &Option<String>) -> String {
    detail.iter().map(|detail| format!(": {detail}")).collect()
}
