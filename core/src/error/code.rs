//! The error codes that brokers send.

use std::fmt;

use kafka_protocol::ResponseError;

/// An error code from a broker. It prints as Kafka's name for it.
///
/// The codes that an application may have to act on are constants, which work as patterns.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ErrorCode(i16);

impl ErrorCode {
    /// The code with this number.
    pub const fn new(code: i16) -> Self {
        Self(code)
    }

    /// The code's number in Kafka's protocol.
    pub const fn get(self) -> i16 {
        self.0
    }

    /// Whether Kafka expects the same request to succeed later.
    pub fn is_retriable(self) -> bool {
        self.known().is_retriable()
    }

    pub(crate) fn of(error: ResponseError) -> Self {
        Self(error.code())
    }

    pub(crate) fn known(self) -> ResponseError {
        ResponseError::try_from_code(self.0).unwrap_or(ResponseError::Unknown(self.0))
    }
}

#[expect(missing_docs, reason = "the names are Kafka's own")]
impl ErrorCode {
    pub const UNKNOWN_SERVER_ERROR: Self = Self(-1);
    pub const CORRUPT_MESSAGE: Self = Self(2);
    pub const UNKNOWN_TOPIC_OR_PARTITION: Self = Self(3);
    pub const REQUEST_TIMED_OUT: Self = Self(7);
    pub const MESSAGE_TOO_LARGE: Self = Self(10);
    pub const OFFSET_METADATA_TOO_LARGE: Self = Self(12);
    pub const INVALID_TOPIC_EXCEPTION: Self = Self(17);
    pub const RECORD_LIST_TOO_LARGE: Self = Self(18);
    pub const NOT_ENOUGH_REPLICAS: Self = Self(19);
    pub const NOT_ENOUGH_REPLICAS_AFTER_APPEND: Self = Self(20);
    pub const INCONSISTENT_GROUP_PROTOCOL: Self = Self(23);
    pub const INVALID_GROUP_ID: Self = Self(24);
    pub const UNKNOWN_MEMBER_ID: Self = Self(25);
    pub const INVALID_SESSION_TIMEOUT: Self = Self(26);
    pub const INVALID_COMMIT_OFFSET_SIZE: Self = Self(28);
    pub const TOPIC_AUTHORIZATION_FAILED: Self = Self(29);
    pub const GROUP_AUTHORIZATION_FAILED: Self = Self(30);
    pub const CLUSTER_AUTHORIZATION_FAILED: Self = Self(31);
    pub const INVALID_TIMESTAMP: Self = Self(32);
    pub const INVALID_PARTITIONS: Self = Self(37);
    pub const INVALID_REPLICATION_FACTOR: Self = Self(38);
    pub const INVALID_CONFIG: Self = Self(40);
    pub const INVALID_REQUEST: Self = Self(42);
    pub const POLICY_VIOLATION: Self = Self(44);
    pub const TOPIC_DELETION_DISABLED: Self = Self(73);
    pub const UNSUPPORTED_COMPRESSION_TYPE: Self = Self(76);
    pub const GROUP_MAX_SIZE_REACHED: Self = Self(81);
    pub const FENCED_INSTANCE_ID: Self = Self(82);
    pub const INVALID_RECORD: Self = Self(87);
    pub const UNRELEASED_INSTANCE_ID: Self = Self(111);
    pub const UNSUPPORTED_ASSIGNOR: Self = Self(112);
    pub const INVALID_REGULAR_EXPRESSION: Self = Self(128);
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.known() {
            ResponseError::Unknown(_) => write!(f, "error code {}", self.0),
            // Kafka's manuals and logs spell codes in upper snake case, and people search for that.
            known => known.to_string().char_indices().try_for_each(|(at, c)| {
                let gap = if at > 0 && c.is_uppercase() { "_" } else { "" };
                write!(f, "{gap}{}", c.to_ascii_uppercase())
            }),
        }
    }
}

impl fmt::Debug for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
