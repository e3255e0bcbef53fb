//! What a Produce response says of each batch.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::PartitionProduceResponse;

use super::batch::Written;
use crate::wire::Api;
use crate::{Error, Offset, TopicPartition};

/// The outcome of one attempt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Written(Written),
    Failed(Failure),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Failure {
    pub(super) error: Error,
    /// The attempt may have been written all the same.
    pub(super) in_doubt: bool,
    pub(super) remedy: Remedy,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Remedy {
    Retry,
    /// The broker expects another sequence number.
    Resequence,
    Halve,
    /// The rest would be taken without these records.
    Remove(BTreeMap<u32, Error>),
    None,
}

impl Verdict {
    /// Nothing was heard of the attempt.
    pub(super) fn unanswered(error: Error) -> Self {
        Self::Failed(Failure {
            error,
            in_doubt: true,
            remedy: Remedy::Retry,
        })
    }

    pub(super) fn read(partition: &TopicPartition, response: &PartitionProduceResponse) -> Self {
        use ResponseError as E;
        let code = match E::try_from_code(response.error_code) {
            Some(E::DuplicateSequenceNumber) => return Self::Written(Written::default()),
            Some(code) => code,
            None => {
                let known = |number: i64| (number >= 0).then_some(number);
                return Self::Written(Written {
                    base_offset: known(response.base_offset).map(Offset::new),
                    log_append_time: known(response.log_append_time_ms),
                });
            }
        };
        let refusal = |message: Option<&str>| {
            let message = message.or(advice(code));
            Error::refused_with(Api::Produce, partition, code, message)
        };
        let culprits = response.record_errors.iter().filter_map(|record| {
            let error = refusal(record.batch_index_error_message.as_deref());
            Some((u32::try_from(record.batch_index).ok()?, error))
        });
        let remedy = match code {
            E::OutOfOrderSequenceNumber | E::UnknownProducerId | E::InvalidProducerEpoch => {
                Remedy::Resequence
            }
            E::MessageTooLarge | E::RecordListTooLarge => Remedy::Halve,
            _ if !response.record_errors.is_empty() => Remedy::Remove(culprits.collect()),
            _ if code.is_retriable() => Remedy::Retry,
            _ => Remedy::None,
        };
        Self::Failed(Failure {
            error: refusal(response.error_message.as_deref()),
            in_doubt: !leaves_no_trace(code),
            remedy,
        })
    }
}

/// Whether `code` rules out that the attempt is in a log. Any other may come after the append:
/// a leader that is deposed while it waits for its replicas says NOT_LEADER_OR_FOLLOWER.
fn leaves_no_trace(code: ResponseError) -> bool {
    use ResponseError as E;
    matches!(
        code,
        E::ClusterAuthorizationFailed
            | E::CorruptMessage
            | E::InvalidProducerEpoch
            | E::InvalidRecord
            | E::InvalidRequiredAcks
            | E::InvalidTimestamp
            | E::InvalidTopicException
            | E::LeaderNotAvailable
            | E::MessageTooLarge
            | E::NotEnoughReplicas
            | E::OutOfOrderSequenceNumber
            | E::PolicyViolation
            | E::RecordListTooLarge
            | E::TopicAuthorizationFailed
            | E::UnknownProducerId
            | E::UnknownTopicOrPartition
            | E::UnsupportedCompressionType
            | E::UnsupportedForMessageFormat
    )
}

/// Whether `code` says that the partition is no longer where we thought.
pub(super) fn is_stale_route(code: i16) -> bool {
    use ResponseError as E;
    matches!(
        E::try_from_code(code),
        Some(
            E::FencedLeaderEpoch
                | E::KafkaStorageError
                | E::LeaderNotAvailable
                | E::NetworkException
                | E::NotLeaderOrFollower
                | E::ReplicaNotAvailable
                | E::UnknownTopicOrPartition
        )
    )
}

fn advice(code: ResponseError) -> Option<&'static str> {
    Some(match code {
        ResponseError::MessageTooLarge => "see the topic's max.message.bytes",
        ResponseError::RecordListTooLarge => "see the topic's segment.bytes",
        ResponseError::NotEnoughReplicas => "see the topic's min.insync.replicas",
        ResponseError::UnsupportedCompressionType => "see compression.type",
        _ => return None,
    })
}
