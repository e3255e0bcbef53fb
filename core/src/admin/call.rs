//! What each kind of call says to the task that runs it.

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::Decodable;

use crate::client::Value;
use crate::cluster::Metadata;
use crate::wire::{BrokerId, Reply, Request, Versions};
use crate::{Error, ErrorCode, Result};

/// Whom a request is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Recipient {
    Any,
    /// Under KRaft this is some broker, which forwards the request.
    Controller,
    Broker(BrokerId),
    /// That of the group with this id.
    Coordinator(String),
}

impl Recipient {
    /// The group whose coordinator this is, which is empty for any other recipient.
    pub(super) fn group(&self) -> &str {
        match self {
            Self::Coordinator(group) => group,
            _ => "",
        }
    }
}

/// Why a reply has not moved a call on.
pub(crate) enum Setback {
    /// Ask again after a backoff, and look the recipient up afresh.
    Retry(String),
    Final(Error),
}

impl Setback {
    /// Retries what Kafka expects to pass, and otherwise ends with what `refusal` makes.
    pub(super) fn check(code: i16, refusal: impl FnOnce(ResponseError) -> Error) -> Step {
        match ResponseError::try_from_code(code) {
            None => Ok(()),
            Some(error) if error.is_retriable() => Err(Self::retry(error)),
            Some(error) => Err(Self::Final(refusal(error))),
        }
    }

    pub(super) fn retry(error: ResponseError) -> Self {
        Self::Retry(ErrorCode::of(error).to_string())
    }

    /// For a response that has been read, and leaves items open because of `error` or by omission.
    pub(super) fn unless(is_complete: bool, error: Option<ResponseError>) -> Step {
        match error {
            _ if is_complete => Ok(()),
            Some(error) => Err(Self::retry(error)),
            None => Err(Self::incomplete()),
        }
    }

    pub(super) fn incomplete() -> Self {
        Self::Retry("the response was incomplete".into())
    }
}

pub(crate) type Step<T = ()> = Result<T, Setback>;

/// One call's requests and responses. It has one request in flight for each recipient.
pub(crate) trait Call: Send {
    /// What a timeout says was being waited for.
    fn operation(&self) -> &'static str;

    /// Whether it must start from a fresh list of brokers.
    fn needs_every_broker(&self) -> bool {
        false
    }

    /// Those whom it has something to ask now. With none, it is complete.
    fn recipients(&mut self, metadata: &Metadata) -> Vec<Recipient>;

    fn request(&mut self, to: &Recipient, versions: &Versions) -> Result<Request>;

    fn read(&mut self, from: &Recipient, reply: Reply) -> Step;

    /// No new connection to `broker` can be made.
    fn handle_unreachable(&mut self, _broker: BrokerId) {}

    /// Whether its work is done and it only waits, so that one broker's trouble must not fail it.
    fn is_decided(&self) -> bool {
        false
    }

    /// Nothing is to be had from this recipient. An error ends the whole call.
    fn give_up_on(&mut self, _recipient: &Recipient, error: Error) -> Result<()> {
        Err(error)
    }

    /// Its result. There is a `cause` if it is not complete.
    fn finish(self: Box<Self>, cause: Option<Error>) -> Result<Value>;
}

pub(super) fn decode<M: Decodable>(reply: Reply) -> Step<M> {
    let mut setback = Setback::Retry("the connection ended before the response".into());
    let response = reply.decode(|error| setback = Setback::Final(error));
    response.ok_or(setback)
}
