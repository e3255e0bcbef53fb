//! One connection: its handshake, and matching responses to requests.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiVersionsRequest, ApiVersionsResponse, RequestHeader, ResponseHeader,
};
use kafka_protocol::protocol::{Encodable, StrBytes};

use crate::config::ClientConfig;
use crate::time::from_millis;
use crate::wire::{self, Api, Reply, Request, Versions};
use crate::{CloseReason, Time};

/// A broker that asks for longer is not believed. If it meant it, it keeps us waiting anyway.
const LONGEST_THROTTLE: Duration = Duration::from_secs(300);

/// `T` tags a request, and comes back with its reply.
pub(super) struct Connection<T> {
    state: State,
    client_id: Option<StrBytes>,
    request_timeout: Duration,
    next_correlation: i32,
    /// A broker answers in order.
    in_flight: VecDeque<InFlight<T>>,
    unsent: VecDeque<Bytes>,
    /// When the oldest request's turn began, or else when the last one ended.
    active_at: Time,
    throttled_until: Time,
}

enum State {
    Dialling { deadline: Time },
    Greeting { deadline: Time },
    Ready(Versions),
}

struct InFlight<T> {
    correlation: i32,
    api: Api,
    version: i16,
    timeout: Duration,
    /// `None` for the connection's own requests.
    tag: Option<T>,
}

impl<T> Connection<T> {
    pub(super) fn new(now: Time, config: &ClientConfig) -> Self {
        Self {
            state: State::Dialling {
                deadline: now + config.setup_timeout,
            },
            client_id: config.client_id.as_deref().map(wire::text),
            request_timeout: config.request_timeout,
            next_correlation: 0,
            in_flight: VecDeque::new(),
            unsent: VecDeque::new(),
            active_at: now,
            throttled_until: now,
        }
    }

    pub(super) fn is_established(&self) -> bool {
        matches!(self.state, State::Ready(_))
    }

    pub(super) fn is_idle(&self) -> bool {
        self.is_established() && self.in_flight.is_empty()
    }

    /// The broker's versions, when a request may be sent now.
    pub(super) fn ready(&self, now: Time) -> Option<&Versions> {
        match &self.state {
            State::Ready(versions) if now >= self.throttled_until => Some(versions),
            _ => None,
        }
    }

    pub(super) fn handle_connected(&mut self, now: Time) -> Result<(), CloseReason> {
        let State::Dialling { deadline } = self.state else {
            return Ok(());
        };
        self.state = State::Greeting { deadline };
        self.greet(now, *Api::ApiVersions.versions().end())
    }

    pub(super) fn send(&mut self, now: Time, request: &Request, tag: T) {
        self.enqueue(now, request, Some(tag));
    }

    pub(super) fn take_frame(&mut self) -> Option<Bytes> {
        self.unsent.pop_front()
    }

    pub(super) fn handle_frame(
        &mut self,
        now: Time,
        mut frame: Bytes,
    ) -> Result<Option<(T, Reply)>, CloseReason> {
        let correlation = frame.first_chunk().map(|id| i32::from_be_bytes(*id));
        let awaited = |sent: &mut InFlight<T>| {
            let layout = sent.api.wire_key().response_header_version(sent.version);
            correlation == Some(sent.correlation)
                && wire::decode_front::<ResponseHeader>(&mut frame, layout).is_ok()
        };
        let Some(sent) = self.in_flight.pop_front_if(awaited) else {
            return Err(not_kafka("a frame that answers no request"));
        };
        self.active_at = now;

        let Some(tag) = sent.tag else {
            return self
                .handle_greeting(now, sent.version, frame)
                .map(|()| None);
        };
        if sent.api.opens_with_throttle() {
            let millis = (&frame[..]).try_get_i32().unwrap_or(0);
            self.throttled_until = now + from_millis(millis).min(LONGEST_THROTTLE);
        }
        let reply = Reply::Response {
            api: sent.api,
            version: sent.version,
            body: frame,
        };
        Ok(Some((tag, reply)))
    }

    /// When the connection has taken too long, and at what.
    pub(super) fn deadline(&self) -> Option<(Time, &'static str)> {
        match self.state {
            State::Dialling { deadline } => Some((deadline, "connecting")),
            State::Greeting { deadline } => Some((
                deadline,
                "the port is open, but waiting for a Kafka handshake",
            )),
            State::Ready(_) => {
                let oldest = self.in_flight.front()?;
                let turn = self.active_at.max(self.throttled_until);
                Some((turn + oldest.timeout, "a request"))
            }
        }
    }

    pub(super) fn idle_since(&self) -> Option<Time> {
        self.is_idle().then_some(self.active_at)
    }

    pub(super) fn throttled_until(&self) -> Time {
        self.throttled_until
    }

    /// The tags of the requests that will now never be answered.
    pub(super) fn into_tags(self) -> impl Iterator<Item = T> {
        self.in_flight.into_iter().filter_map(|sent| sent.tag)
    }

    fn greet(&mut self, now: Time, version: i16) -> Result<(), CloseReason> {
        let offer = Versions::from_iter([(Api::ApiVersions.key(), version..=version)]);
        let request = offer
            .request(Api::ApiVersions, |_| {
                ApiVersionsRequest::default()
                    .with_client_software_name("klamm".into())
                    .with_client_software_version(env!("CARGO_PKG_VERSION").into())
            })
            .map_err(|error| CloseReason::Protocol(error.to_string()))?;
        self.enqueue(now, &request, None);
        Ok(())
    }

    fn handle_greeting(&mut self, now: Time, version: i16, body: Bytes) -> Result<(), CloseReason> {
        // A refusal is laid out as v0 whatever we sent, so the code is read on its own.
        let code = (&body[..]).try_get_i16().unwrap_or(0);
        match ResponseError::try_from_code(code) {
            None => {}
            Some(ResponseError::UnsupportedVersion) if version > 0 => return self.greet(now, 0),
            Some(error) => return Err(not_kafka(&format!("{error} to ApiVersions"))),
        }
        let response: ApiVersionsResponse = wire::decode(body, version)
            .map_err(|_| not_kafka("an ApiVersions response that cannot be read"))?;
        let ranges = response.api_keys.iter();
        let ranges = ranges.map(|api| (api.api_key, api.min_version..=api.max_version));
        self.state = State::Ready(ranges.collect());
        Ok(())
    }

    fn enqueue(&mut self, now: Time, request: &Request, tag: Option<T>) {
        let correlation = self.next_correlation;
        self.next_correlation = correlation.checked_add(1).unwrap_or(0);
        self.unsent.push_back(self.frame(request, correlation));

        if self.in_flight.is_empty() {
            self.active_at = now;
        }
        let usual = self.request_timeout.saturating_add(request.hold);
        self.in_flight.push_back(InFlight {
            correlation,
            api: request.api,
            version: request.version,
            timeout: request.patience.map_or(usual, |limit| limit.min(usual)),
            tag,
        });
    }

    fn frame(&self, request: &Request, correlation: i32) -> Bytes {
        let header = RequestHeader::default()
            .with_request_api_key(request.api.key())
            .with_request_api_version(request.version)
            .with_correlation_id(correlation)
            .with_client_id(self.client_id.clone());
        let layout = request
            .api
            .wire_key()
            .request_header_version(request.version);

        let mut frame = BytesMut::with_capacity(64 + request.body.len());
        frame.put_u32(0);
        header
            .encode(&mut frame, layout)
            .expect("the configuration checked the length of client.id");
        frame.put_slice(&request.body);
        let length = (frame.len() - 4) as u32;
        frame[..4].copy_from_slice(&length.to_be_bytes());
        frame.freeze()
    }
}

fn not_kafka(what: &str) -> CloseReason {
    CloseReason::Protocol(format!("not a working Kafka broker: it sent {what}"))
}
