//! Requests and responses as bytes: what the state machines give and take.
//!
//! Bodies come without their header or length, which belong to a connection.

mod api;
mod decode;

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::protocol::{Decodable, StrBytes};

pub use self::api::{Api, Versions};
pub(crate) use self::decode::MAX_ARRAY_LEN;
pub(crate) use self::decode::{decode, decode_front};
use crate::Error;

/// The replica id of anyone who is not a broker.
pub(crate) const NOT_A_REPLICA: i32 = -1;
/// In place of a time, asks ListOffsets for the start of a log.
pub(crate) const EARLIEST: i64 = -2;
/// In place of a time, asks ListOffsets for the end of a log.
pub(crate) const LATEST: i64 = -1;

/// A request for a broker. Its sender expects exactly one [`Reply`].
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// Its kind.
    pub api: Api,
    /// The version that `body` is in, and that the response must be in.
    pub version: i16,
    /// The encoded message.
    pub body: Bytes,
    /// How long the broker may hold it on purpose, on top of the request timeout.
    pub hold: Duration,
    /// When set, a response later than this is useless, whatever the request timeout.
    pub patience: Option<Duration>,
    /// Whether a broker answers it, as it does all but a Produce with `acks=0`.
    pub(crate) is_answered: bool,
}

impl Request {
    pub(crate) fn new(api: Api, version: i16, body: Bytes) -> Self {
        Self {
            api,
            version,
            body,
            hold: Duration::ZERO,
            patience: None,
            is_answered: true,
        }
    }

    /// The reply that answers this request with `body`.
    pub fn answer(&self, body: Bytes) -> Reply {
        Reply::Response {
            api: self.api,
            version: self.version,
            body,
        }
    }

    pub(crate) fn held_for(mut self, hold: Duration) -> Self {
        self.hold = hold;
        self
    }

    pub(crate) fn within(mut self, patience: Duration) -> Self {
        self.patience = Some(patience);
        self
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} v{} ({} bytes)",
            self.api,
            self.version,
            self.body.len()
        )
    }
}

/// What became of a [`Request`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// The broker answered.
    Response {
        /// The request's kind.
        api: Api,
        /// The request's version.
        version: i16,
        /// The encoded message.
        body: Bytes,
    },
    /// The connection ended first. The broker may or may not have acted.
    Lost,
}

impl Reply {
    /// The message, or `None` when there is none to act on. `report` hears of a malformed one.
    pub(crate) fn decode<M: Decodable>(self, report: impl FnOnce(Error)) -> Option<M> {
        let Self::Response { api, version, body } = self else {
            return None;
        };
        decode(body, version)
            .map_err(|detail| report(Error::malformed(format!("a {api} response"), detail)))
            .ok()
    }
}

/// A broker's node id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BrokerId(i32);

impl BrokerId {
    /// The broker with this id, or `None` for Kafka's negative "no broker".
    pub const fn new(id: i32) -> Option<Self> {
        if id < 0 { None } else { Some(Self(id)) }
    }

    /// The id as a number.
    pub const fn get(self) -> i32 {
        self.0
    }
}

impl fmt::Display for BrokerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub(crate) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}
