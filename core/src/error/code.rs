//! The error codes that brokers send.

use std::fmt;

use kafka_protocol::ResponseError;

/// An error code from a broker. It prints as Kafka's name for it.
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
