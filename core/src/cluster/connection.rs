//! One connection: setting it up, renewing its login, and matching responses to requests.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Encodable, StrBytes};

use super::handshake::{Handshake, Step, not_kafka};
use crate::config::ClientConfig;
use crate::sasl::Login;
use crate::time::from_millis;
use crate::tls::Progress;
use crate::wire::{self, Api, Reply, Request, Versions};
use crate::{CloseReason, Time};

/// A broker that asks for longer is not believed. If it meant it, it keeps us waiting anyway.
const LONGEST_THROTTLE: Duration = Duration::from_secs(300);

/// A broker hangs up on a connection that logs in again more often than this.
const BETWEEN_LOGINS: Duration = Duration::from_secs(1);

/// `T` tags a request, and comes back with its reply.
pub(super) struct Connection<T> {
    state: State,
    versions: Versions,
    /// Whether the first handshake has ended.
    established: bool,
    tls: Option<Progress>,
    /// When the login must be renewed before the next request (KIP-368).
    renew_at: Option<Time>,
    next_login_at: Time,
    setup_timeout: Duration,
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
    Dialling {
        deadline: Time,
    },
    /// The first handshake, or a later login.
    Shaking {
        deadline: Time,
        handshake: Handshake,
    },
    Ready,
}

struct InFlight<T> {
    correlation: i32,
    api: Api,
    version: i16,
    timeout: Duration,
    is_answered: bool,
    /// `None` for the connection's own requests, and for those that are not answered.
    tag: Option<T>,
}

impl<T> Connection<T> {
    pub(super) fn new(now: Time, config: &ClientConfig, tls: Option<Progress>) -> Self {
        Self {
            state: State::Dialling {
                deadline: now + config.setup_timeout,
            },
            versions: Versions::default(),
            established: false,
            tls,
            renew_at: None,
            next_login_at: now,
            setup_timeout: config.setup_timeout,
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
        self.established
    }

    pub(super) fn is_idle(&self) -> bool {
        matches!(self.state, State::Ready) && self.in_flight.is_empty()
    }

    /// Whether the handshake stands still until an errand is back.
    pub(super) fn awaits_errand(&self) -> bool {
        matches!(self.state, State::Shaking { .. }) && self.in_flight.is_empty()
    }

    /// The broker's versions, when a request may be sent now.
    pub(super) fn ready(&self, now: Time) -> Option<&Versions> {
        // The broker checks the login when it reads a request, which is after those before it.
        let read_by = || {
            self.in_flight
                .iter()
                .fold(now, |at, sent| at + sent.timeout)
        };
        let is_ready = matches!(self.state, State::Ready)
            && now >= self.throttled_until
            && self.renew_at.is_none_or(|at| read_by() < at);
        is_ready.then_some(&self.versions)
    }

    /// With `probes`, a connection without a login asks whether the port wants one.
    pub(super) fn handle_connected(&mut self, now: Time, probes: bool) -> Result<(), CloseReason> {
        let State::Dialling { deadline } = self.state else {
            return Ok(());
        };
        let handshake = Handshake::Greeting { probes };
        self.state = State::Shaking {
            deadline,
            handshake,
        };
        self.take_step(now, Handshake::greet()?);
        Ok(())
    }

    /// Logs in again if that is due. Call it only when there is a request to send: a broker keeps
    /// an expired connection open, so an idle one costs nothing.
    ///
    /// It waits for what is in flight, so no response is lost or overtaken.
    pub(super) fn renew(&mut self, now: Time, login: &Login) -> Result<(), CloseReason> {
        let is_due = self
            .renew_at
            .is_some_and(|at| now >= at.max(self.held_until()));
        if is_due && self.is_idle() {
            let mut handshake = Handshake::Offering;
            let step = handshake.log_in(&self.versions, login)?;
            let deadline = now + self.setup_timeout;
            self.state = State::Shaking {
                deadline,
                handshake,
            };
            self.take_step(now, step);
        }
        Ok(())
    }

    /// Goes on with a login that [waited](Self::awaits_errand).
    pub(super) fn resume(&mut self, now: Time, login: &mut Login) -> Result<(), CloseReason> {
        if let State::Shaking { handshake, .. } = &mut self.state {
            let step = handshake.speak(now, &self.versions, login)?;
            self.take_step(now, step);
        }
        Ok(())
    }

    /// A request that gets no response is followed by one that does, and that stands in for it. Its
    /// sender would otherwise never learn that the broker has read it, or has stopped reading.
    pub(super) fn send(&mut self, now: Time, request: &Request, tag: T) {
        if request.is_answered {
            return self.enqueue(now, request, Some(tag));
        }
        self.enqueue(now, request, None);
        let echo = Request::new(Api::ApiVersions, 0, Bytes::new());
        self.enqueue(now, &echo, Some(tag));
    }

    pub(super) fn throttle(&mut self, now: Time, pause: Duration) {
        self.throttled_until = self.throttled_until.max(now + pause.min(LONGEST_THROTTLE));
    }

    pub(super) fn take_frame(&mut self) -> Option<Bytes> {
        self.unsent.pop_front()
    }

    pub(super) fn handle_frame(
        &mut self,
        now: Time,
        mut frame: Bytes,
        login: Option<&mut Login>,
    ) -> Result<Option<(T, Reply)>, CloseReason> {
        let correlation = frame.first_chunk().map(|id| i32::from_be_bytes(*id));
        // Event Hubs answers even what Kafka does not, so this may be the answer to one of those.
        (self.in_flight)
            .pop_front_if(|sent| !sent.is_answered && correlation != Some(sent.correlation));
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
            if let State::Shaking { handshake, .. } = &mut self.state {
                let step = handshake.hear(now, (sent.version, frame), &mut self.versions, login)?;
                self.take_step(now, step);
            }
            return Ok(None);
        };
        if sent.api.opens_with_throttle() {
            let millis = (&frame[..]).try_get_i32().unwrap_or(0);
            self.throttle(now, from_millis(millis));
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
        match &self.state {
            State::Dialling { deadline } => Some((*deadline, "connecting")),
            State::Shaking {
                deadline,
                handshake,
            } => Some((*deadline, handshake.awaited(!self.in_flight.is_empty()))),
            State::Ready => {
                let oldest = self.in_flight.front()?;
                let turn = self.active_at.max(self.throttled_until);
                Some((turn + oldest.timeout, "a request"))
            }
        }
    }

    /// Adds what the state of the handshake says about a peer that has hung up without a word.
    pub(super) fn explain(&self, reason: CloseReason) -> CloseReason {
        let State::Shaking { handshake, .. } = &self.state else {
            return reason;
        };
        match (handshake, &self.tls, &reason) {
            (Handshake::Greeting { .. }, Some(tls), CloseReason::Eof | CloseReason::Io(_)) => {
                tls.explain_hang_up().map_or(reason, CloseReason::Tls)
            }
            (Handshake::Greeting { .. }, None, CloseReason::Eof | CloseReason::Io(_)) => CloseReason::Protocol(
                "it closed the connection during the handshake, so it may expect TLS or not be a \
                 Kafka broker"
                    .into(),
            ),
            (Handshake::Offering | Handshake::Exchanging(_), _, CloseReason::Eof) => {
                CloseReason::Io("it closed the connection during the login".into())
            }
            _ => reason,
        }
    }

    pub(super) fn idle_since(&self) -> Option<Time> {
        self.is_idle().then_some(self.active_at)
    }

    pub(super) fn throttled_until(&self) -> Time {
        self.throttled_until
    }

    /// Until when a login that is due has to wait.
    pub(super) fn held_until(&self) -> Time {
        self.next_login_at.max(self.throttled_until)
    }

    /// The tags of the requests that will now never be answered.
    pub(super) fn into_tags(self) -> impl Iterator<Item = T> {
        self.in_flight.into_iter().filter_map(|sent| sent.tag)
    }

    fn take_step(&mut self, now: Time, step: Step) {
        match step {
            Step::Send(request) => self.enqueue(now, &request, None),
            Step::Wait => {}
            Step::Done { session } => {
                self.state = State::Ready;
                // The last fifth is for a request to reach the broker in.
                self.renew_at = session.map(|session| now + session / 5 * 4);
                if std::mem::replace(&mut self.established, true) {
                    self.next_login_at = now + BETWEEN_LOGINS;
                }
            }
        }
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
            is_answered: request.is_answered,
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
