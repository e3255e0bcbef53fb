//! What a connection says for itself: ApiVersions, then the SASL login.
//!
//! ```text
//!   Greeting ──▶ Offering a mechanism ──▶ Exchanging ──▶ done
//!      │            ▲ (a new login starts here)
//!      └──▶ done, without SASL; or first Probing, if the port may want it after all
//! ```

use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiVersionsRequest, ApiVersionsResponse, SaslAuthenticateRequest, SaslAuthenticateResponse,
    SaslHandshakeRequest, SaslHandshakeResponse,
};
use kafka_protocol::protocol::Decodable;

use crate::sasl::{Dialogue, Login, printable};
use crate::wire::{self, Api, Request, Versions};
use crate::{AuthFault, CloseReason, Result, Time};

pub(super) enum Handshake {
    Greeting {
        probes: bool,
    },
    /// A SASL port answers ApiVersions and then hangs up on any other request, without a word. An
    /// offer of no mechanism makes it say what it wants.
    Probing,
    Offering,
    Exchanging(Dialogue),
}

/// What the connection does next.
pub(super) enum Step {
    Send(Request),
    /// Call [`Handshake::speak`] when an errand is back.
    Wait,
    /// The login, if there was one, lasts for `session`.
    Done {
        session: Option<Duration>,
    },
}

type Outcome = Result<Step, CloseReason>;

impl Handshake {
    pub(super) fn greet() -> Outcome {
        greet(*Api::ApiVersions.versions().end())
    }

    pub(super) fn log_in(&mut self, versions: &Versions, login: &Login) -> Outcome {
        *self = Self::Offering;
        offer(versions, login.mechanism())
    }

    /// Takes the response to the last request, which was in `version`.
    pub(super) fn hear(
        &mut self,
        now: Time,
        (version, body): (i16, Bytes),
        versions: &mut Versions,
        login: Option<&mut Login>,
    ) -> Outcome {
        match (&mut *self, login) {
            (&mut Self::Greeting { probes }, login) => {
                // A refusal is laid out as v0 whatever we sent, so the code is read on its own.
                match ResponseError::try_from_code((&body[..]).try_get_i16().unwrap_or(0)) {
                    None => {}
                    Some(ResponseError::UnsupportedVersion) if version > 0 => return greet(0),
                    Some(error) => return Err(not_kafka(&format!("{error} to ApiVersions"))),
                }
                let response: ApiVersionsResponse = decode(Api::ApiVersions, body, version)?;
                let ranges = response.api_keys.iter();
                *versions =
                    (ranges.map(|api| (api.api_key, api.min_version..=api.max_version))).collect();
                match login {
                    Some(login) => self.log_in(versions, login),
                    None if probes => {
                        *self = Self::Probing;
                        offer(versions, "").or(Ok(Step::Done { session: None }))
                    }
                    None => Ok(Step::Done { session: None }),
                }
            }
            (Self::Offering, Some(login)) => match answer_to_offer(body, version)? {
                (None, _) => {
                    *self = Self::Exchanging(Dialogue::Start);
                    self.speak(now, versions, login)
                }
                (Some(ResponseError::UnsupportedSaslMechanism), offered) => {
                    Err(AuthFault::WrongMechanism(offered).into())
                }
                (Some(ResponseError::IllegalSaslState), _) => Err(AuthFault::NotExpected.into()),
                (Some(error), _) => Err(not_kafka(&format!("{error} to SaslHandshake"))),
            },
            (Self::Exchanging(dialogue), Some(login)) => {
                let response: SaslAuthenticateResponse =
                    decode(Api::SaslAuthenticate, body, version)?;
                if let Some(error) = ResponseError::try_from_code(response.error_code) {
                    let words = response.error_message.filter(|words| !words.is_empty());
                    let words = words.map_or_else(|| error.to_string(), |words| words.to_string());
                    return Err(login.refused(now, dialogue, &words).into());
                }
                dialogue.hear(&response.auth_bytes)?;
                if !matches!(dialogue, Dialogue::Done) {
                    return self.speak(now, versions, login);
                }
                let millis = u64::try_from(response.session_lifetime_ms).unwrap_or(0);
                let session = (millis > 0).then(|| Duration::from_millis(millis));
                Ok(Step::Done { session })
            }
            _ => match answer_to_offer(body, version)? {
                (Some(ResponseError::UnsupportedSaslMechanism), offered) if !offered.is_empty() => {
                    Err(AuthFault::Required(offered).into())
                }
                _ => Ok(Step::Done { session: None }),
            },
        }
    }

    /// The login's next message, if it has what that takes.
    pub(super) fn speak(&mut self, now: Time, versions: &Versions, login: &mut Login) -> Outcome {
        let Self::Exchanging(dialogue) = self else {
            return Ok(Step::Wait);
        };
        let Some(message) = login.speak(now, dialogue) else {
            return Ok(Step::Wait);
        };
        send(versions.request(Api::SaslAuthenticate, |_| {
            SaslAuthenticateRequest::default().with_auth_bytes(message.into())
        }))
    }

    /// What is being waited for, for a timeout to name.
    pub(super) fn awaited(&self, has_asked: bool) -> &'static str {
        match self {
            Self::Greeting { .. } | Self::Probing => {
                "the port is open, but waiting for a Kafka handshake"
            }
            Self::Exchanging(Dialogue::Start) if !has_asked => "waiting for the token callback",
            Self::Offering | Self::Exchanging(_) => "logging in",
        }
    }
}

fn greet(version: i16) -> Outcome {
    let offer = Versions::from_iter([(Api::ApiVersions.key(), version..=version)]);
    send(offer.request(Api::ApiVersions, |_| {
        ApiVersionsRequest::default()
            .with_client_software_name("klamm".into())
            .with_client_software_version(env!("CARGO_PKG_VERSION").into())
    }))
}

fn offer(versions: &Versions, mechanism: &'static str) -> Outcome {
    let request = versions.request(Api::SaslHandshake, |_| {
        SaslHandshakeRequest::default().with_mechanism(mechanism.into())
    });
    Ok(Step::Send(request.or(Err(AuthFault::NotExpected))?))
}

fn answer_to_offer(
    body: Bytes,
    version: i16,
) -> Result<(Option<ResponseError>, Vec<String>), CloseReason> {
    let response: SaslHandshakeResponse = decode(Api::SaslHandshake, body, version)?;
    let offered = response
        .mechanisms
        .iter()
        .take(16)
        .map(|name| printable(name));
    let error = ResponseError::try_from_code(response.error_code);
    Ok((error, offered.collect()))
}

fn send(request: Result<Request>) -> Outcome {
    let request = request.map_err(|error| CloseReason::Protocol(error.to_string()))?;
    Ok(Step::Send(request))
}

fn decode<M: Decodable>(api: Api, body: Bytes, version: i16) -> Result<M, CloseReason> {
    wire::decode(body, version)
        .map_err(|_| not_kafka(&format!("a response to {api} that cannot be read")))
}

pub(super) fn not_kafka(what: &str) -> CloseReason {
    CloseReason::Protocol(format!("not a working Kafka broker: it sent {what}"))
}
