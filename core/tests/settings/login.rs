//! Logins against a scripted broker, for what a real one cannot be made to do.

use std::assert_matches;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Poll, Waker};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::metadata_response::MetadataResponseBroker;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsResponse, MetadataResponse, RequestHeader, ResponseHeader,
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeResponse,
};
use kafka_protocol::protocol::{Decodable, Encodable, decode_request_header_from_buffer};
use klamm_core::config::{Builder, SaslMechanism, SecurityProtocol};
use klamm_core::{
    AuthFault, ConnId, ConsumerConfig, Engine, Error, Input, Output, Poller, Time, Token,
};

use crate::{SECRET, base};

const HOUR: Duration = Duration::from_secs(3600);

/// Plays the driver and the broker.
struct Script {
    consumer: Poller,
    engine: Engine,
    now: Time,
    requests: VecDeque<(ConnId, RequestHeader, Bytes)>,
    drops_errands: bool,
}

impl Script {
    /// Runs up to the first message of the login.
    fn new(config: Builder<ConsumerConfig>, mechanism: SaslMechanism, seed: [u8; 32]) -> Self {
        let config = config.security_protocol(SecurityProtocol::SaslPlaintext);
        let config = config.sasl_mechanism(mechanism).build().unwrap();
        let (consumer, engine) = Poller::new(config, seed);
        let mut script = Self {
            consumer,
            engine,
            now: Time::ZERO,
            requests: VecDeque::new(),
            drops_errands: false,
        };
        script.greet();
        script
    }

    /// Answers what a new connection asks before its login.
    fn greet(&mut self) {
        let api = |key: ApiKey, max| {
            ApiVersion::default()
                .with_api_key(key as i16)
                .with_max_version(max)
        };
        let apis = vec![
            api(ApiKey::Metadata, 12),
            api(ApiKey::SaslHandshake, 1),
            api(ApiKey::SaslAuthenticate, 2),
        ];
        self.answer(ApiVersionsResponse::default().with_api_keys(apis));
        self.answer(SaslHandshakeResponse::default());
    }

    fn scram(seed: [u8; 32]) -> Self {
        let config = base().sasl_username("a=b,c").sasl_password(SECRET);
        Self::new(config, SaslMechanism::ScramSha256, seed)
    }

    /// Returns when the engine next wants to be polled.
    fn drain(&mut self) -> Option<Time> {
        loop {
            let output = self.engine.poll(self.now, Waker::noop());
            assert!(!format!("{output:?}").contains(SECRET));
            match output {
                Output::Connect { conn, .. } => {
                    self.engine.handle(self.now, Input::Connected(conn))
                }
                Output::Send { conn, mut frame } => {
                    frame.advance(4);
                    let header = decode_request_header_from_buffer(&mut frame).unwrap();
                    self.requests.push_back((conn, header, frame));
                }
                Output::Close(_) => {}
                Output::Call(callback) => callback.run(),
                Output::Errand(errand) if self.drops_errands => drop(errand),
                Output::Errand(errand) => errand.run(),
                Output::Sleep { until } => return until,
                Output::Done => return None,
            }
        }
    }

    /// Wakes the engine only when it asks.
    fn pass(&mut self, period: Duration) {
        let end = self.now + period;
        while let Some(at) = self.drain().filter(|&at| at <= end) {
            self.now = at;
        }
        self.now = end;
    }

    fn answer(&mut self, response: impl Encodable) {
        self.drain();
        let (conn, request, _) = self.requests.pop_front().expect("a request");
        let (api, version) = (request.request_api_key, request.request_api_version);
        let layout = ApiKey::try_from(api)
            .unwrap()
            .response_header_version(version);
        let mut frame = BytesMut::new();
        let header = ResponseHeader::default().with_correlation_id(request.correlation_id);
        header.encode(&mut frame, layout).unwrap();
        response.encode(&mut frame, version).unwrap();
        self.engine
            .handle(self.now, Input::Frame(conn, frame.freeze()));
        self.drain();
    }

    /// What the client's waiting SaslAuthenticate says.
    fn message(&self) -> String {
        let (_, header, body) = &self.requests[0];
        let request =
            SaslAuthenticateRequest::decode(&mut body.clone(), header.request_api_version);
        String::from_utf8(request.unwrap().auth_bytes.into()).unwrap()
    }

    fn nonce(&self) -> String {
        self.message().split_once(",r=").unwrap().1.to_owned()
    }

    fn say(&mut self, message: String) {
        self.answer(SaslAuthenticateResponse::default().with_auth_bytes(message.into()));
    }

    fn fault(&mut self) -> AuthFault {
        match self.consumer.poll_event(self.now, Waker::noop()) {
            Poll::Ready(Err(Error::Authentication { fault, .. })) => fault,
            other => panic!("{other:?}"),
        }
    }
}

pub(crate) fn plain_message(config: Builder<ConsumerConfig>) -> String {
    Script::new(config, SaslMechanism::Plain, [0; 32]).message()
}

#[test]
fn a_scram_user_name_is_escaped() {
    assert!(
        Script::scram([0; 32])
            .message()
            .starts_with("n,,n=a=3Db=2Cc,r=")
    );
}

#[test]
fn a_nonce_is_an_hmac_under_the_whole_seed() {
    let seed = std::array::from_fn(|at| at as u8);

    // From Python's hmac module: the first 24 bytes for "SCRAM nonce 1".
    assert_eq!(
        Script::scram(seed).nonce(),
        "c552DnrgAmkM8TUvfOupCbU/6AqX9kk1"
    );
}

#[test]
fn a_broker_that_cannot_sign_is_sent_no_request() {
    let mut script = Script::scram([0; 32]);
    script.say(format!("r={}x,s=c2FsdA==,i=4096", script.nonce()));
    assert!(script.message().contains(",p="));

    script.say("v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=".into());

    assert_matches!(script.fault(), AuthFault::Untrusted(why) if why.contains("signature"));
    assert!(script.requests.is_empty());
}

#[test]
fn a_bad_challenge_gets_no_proof() {
    for (challenge, cause) in [
        ("r=NONCEx,s=c2FsdA==,i=1", "iterations"),
        ("r=NONCEx,s=c2FsdA==,i=4000000000", "iterations"),
        ("r=replayed,s=c2FsdA==,i=4096", "nonce"),
        ("r=NONCE,s=c2FsdA==,i=4096", "nonce"),
        ("", "not SCRAM"),
    ] {
        let mut script = Script::scram([0; 32]);

        script.say(challenge.replace("NONCE", &script.nonce()));

        assert_matches!(script.fault(), AuthFault::Untrusted(why) if why.contains(cause));
        assert!(script.requests.is_empty());
    }
}

#[test]
fn a_dropped_errand_fails_its_login_and_not_the_next() {
    let mut script = Script::scram([0; 32]);
    script.drops_errands = true;
    script.say(format!("r={}x,s=c2FsdA==,i=4096", script.nonce()));
    assert_eq!(script.fault(), AuthFault::Interrupted);

    script.drops_errands = false;
    script.pass(Duration::from_secs(2));
    script.greet();
    script.say(format!("r={}x,s=c2FsdA==,i=4096", script.nonce()));

    assert!(script.message().contains(",p="));
}

#[test]
fn a_refusal_that_echoes_the_password_does_not_pass_it_on() {
    let config = base().sasl_username("me").sasl_password(SECRET);
    let mut script = Script::new(config, SaslMechanism::Plain, [0; 32]);

    let refusal = SaslAuthenticateResponse::default().with_error_code(58);
    script.answer(refusal.with_error_message(Some(format!("no:\n{SECRET}").into())));

    assert_eq!(script.fault(), AuthFault::Refused("no: <hidden>".into()));
}

#[test]
fn a_token_carries_the_extensions_of_every_source() {
    let config = base()
        .sasl_jaas_config("Module required extension_cluster='lkc-1';")
        .sasl_oauthbearer_extensions(&["pool=old", "zone=a"])
        .token_callback(|| Ok(Token::new("abc\n", HOUR).with_extension("pool", "new")));

    let script = Script::new(config, SaslMechanism::OAuthBearer, [0; 32]);

    let expected = "n,,\x01auth=Bearer abc\x01cluster=lkc-1\x01pool=new\x01zone=a\x01\x01";
    assert_eq!(script.message(), expected);
}

#[test]
fn a_token_that_would_break_its_message_is_never_sent() {
    for token in [
        Token::new(format!("{SECRET}\x01user=admin"), HOUR),
        Token::new(SECRET, HOUR).with_extension("pool", "a\x01user=admin"),
        Token::new(SECRET, Duration::ZERO),
    ] {
        let config = base().token_callback(move || Ok(token.clone()));
        let mut script = Script::new(config, SaslMechanism::OAuthBearer, [0; 32]);

        script.pass(Duration::from_millis(200));

        assert_matches!(script.fault(), AuthFault::TokenCallback(why) if !why.contains(SECRET));
    }
}

#[test]
fn a_token_is_renewed_while_no_connection_asks_for_one() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let config = base().request_timeout(HOUR).token_callback(move || {
        counter.fetch_add(1, Ordering::Relaxed);
        Ok(Token::new(SECRET, Duration::from_secs(100)))
    });
    let mut script = Script::new(config, SaslMechanism::OAuthBearer, [0; 32]);
    script.say(String::new());

    script.pass(Duration::from_secs(79));
    assert_eq!(calls.load(Ordering::Relaxed), 1);
    script.pass(Duration::from_secs(82));
    assert_eq!(calls.load(Ordering::Relaxed), 3);
}

#[test]
fn a_token_is_asked_for_again_after_a_dropped_errand() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let config = base().request_timeout(HOUR).token_callback(move || {
        counter.fetch_add(1, Ordering::Relaxed);
        Ok(Token::new(SECRET, Duration::from_secs(100)))
    });
    let mut script = Script::new(config, SaslMechanism::OAuthBearer, [0; 32]);
    script.say(String::new());
    script.drops_errands = true;
    script.pass(Duration::from_secs(81));

    script.drops_errands = false;
    script.pass(Duration::from_secs(10));

    assert_eq!(calls.load(Ordering::Relaxed), 2);
}

#[test]
fn a_login_is_renewed_before_it_expires_once_what_is_in_flight_is_answered() {
    let config = base().sasl_username("u").sasl_password(SECRET);
    let mut script = Script::new(config, SaslMechanism::Plain, [0; 32]);
    let waiting = |script: &Script| -> Vec<_> {
        let keys = script
            .requests
            .iter()
            .map(|(_, header, _)| header.request_api_key);
        keys.map(|key| ApiKey::try_from(key).unwrap()).collect()
    };
    script.answer(SaslAuthenticateResponse::default().with_session_lifetime_ms(10_000));
    let _question = script.consumer.partitions("t");
    script.pass(Duration::from_secs(9));
    assert_eq!(waiting(&script), [ApiKey::Metadata]);

    let broker = MetadataResponseBroker::default().with_host("b.invalid".into());
    script.answer(MetadataResponse::default().with_brokers(vec![broker.with_port(1)]));
    script.pass(Duration::from_millis(500));
    assert_eq!(waiting(&script), [ApiKey::SaslHandshake]);
    script.answer(SaslHandshakeResponse::default());
    script.answer(SaslAuthenticateResponse::default());

    assert_eq!(waiting(&script), [ApiKey::Metadata]);
}
