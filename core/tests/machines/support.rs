//! Settings, wire bytes, and a line to a simulated broker.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
pub(crate) use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{
    ApiKey, MetadataRequest, MetadataResponse, RequestHeader, ResponseHeader,
};
use kafka_protocol::protocol::{Decodable, Encodable};
use klamm_core::wire::{Reply, Request, Versions};
use klamm_core::{ConsumerConfig, Error, ErrorCode, Time, TopicId, TopicPartition};
use klamm_sim::{Cluster, ClusterOutput, ConnectionId};
use proptest::test_runner::{Config, RngSeed};

/// Longer than any backoff.
pub(crate) const REST: Duration = Duration::from_millis(1300);

pub(crate) fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

pub(crate) fn config(settings: &[(&str, &str)]) -> ConsumerConfig {
    let usual = [("bootstrap.servers", "broker-1.invalid"), ("group.id", "g")];
    ConsumerConfig::from_pairs([&usual, settings].concat()).unwrap()
}

/// A broker that speaks every version.
pub(crate) fn versions() -> Versions {
    (0..100).map(|key| (key, 0..=i16::MAX)).collect()
}

pub(crate) fn at(partition: i32) -> TopicPartition {
    TopicPartition::new("t", partition)
}

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn code(code: Code) -> ErrorCode {
    ErrorCode::new(code.code())
}

/// Whether `error` passes on this refusal.
pub(crate) fn reports(error: &Error, refusal: Code) -> bool {
    matches!(error, Error::Refused { code, .. } if code.get() == refusal.code())
}

pub(crate) fn decode<M: Decodable>(request: &Request) -> M {
    M::decode(&mut request.body.clone(), request.version).unwrap()
}

pub(crate) fn answer(request: &Request, response: &impl Encodable) -> Reply {
    let mut body = BytesMut::new();
    response.encode(&mut body, request.version).unwrap();
    request.answer(body.freeze())
}

/// Carries the machines' requests to a simulated cluster, and keeps its replies until they are
/// taken. Each `K` names a connection, which has one request at a time.
pub(crate) struct Network<K> {
    pub(crate) cluster: Cluster,
    lines: BTreeMap<K, Line>,
}

struct Line {
    id: ConnectionId,
    request: Request,
    reply: Option<Reply>,
}

impl<K: Ord + Copy> Network<K> {
    pub(crate) fn new(cluster: Cluster) -> Self {
        let lines = BTreeMap::new();
        Self { cluster, lines }
    }

    pub(crate) fn now(&self) -> Time {
        Time::new(self.cluster.now())
    }

    pub(crate) fn send(&mut self, key: K, broker: i32, request: Request) {
        let header = RequestHeader::default()
            .with_request_api_key(request.api.key())
            .with_request_api_version(request.version);
        let mut frame = BytesMut::new();
        let layout = api_key(&request).request_header_version(request.version);
        header.encode(&mut frame, layout).unwrap();
        frame.put_slice(&request.body);

        let id = self.cluster.connect(broker).unwrap();
        (self.cluster).receive(id, &(frame.len() as u32).to_be_bytes());
        self.cluster.receive(id, &frame);
        let reply = None;
        let earlier = self.lines.insert(key, Line { id, request, reply });
        assert!(earlier.is_none(), "two requests are in flight");
        self.serve();
    }

    pub(crate) fn in_flight(&self) -> Vec<K> {
        self.lines.keys().copied().collect()
    }

    /// The reply, once the broker has sent it.
    pub(crate) fn receive(&mut self, key: K) -> Option<Reply> {
        self.serve();
        let reply = self.lines.get_mut(&key)?.reply.take()?;
        self.cut(key);
        Some(reply)
    }

    /// Ends a connection, and gives the reply that this leaves its request with.
    pub(crate) fn cut(&mut self, key: K) -> Option<Reply> {
        self.cluster.disconnect(self.lines.remove(&key)?.id);
        Some(Reply::Lost)
    }

    /// Moves the clock to `limit`, or to the cluster's next deadline if that is sooner.
    pub(crate) fn advance_towards(&mut self, limit: Time) {
        let limit = limit.elapsed();
        let next = self.cluster.next_deadline().unwrap_or(limit);
        self.cluster.advance(next.min(limit));
        self.serve();
    }

    fn serve(&mut self) {
        while let Some(output) = self.cluster.poll() {
            let ClusterOutput::Reply(id, frame) = output else {
                panic!("the broker could not read a request");
            };
            if let Some(line) = self.lines.values_mut().find(|line| line.id == id) {
                let mut body: Bytes = frame.slice(4..);
                let layout = api_key(&line.request).response_header_version(line.request.version);
                ResponseHeader::decode(&mut body, layout).unwrap();
                line.reply = Some(line.request.answer(body));
            }
        }
    }
}

fn api_key(request: &Request) -> ApiKey {
    ApiKey::try_from(request.api.key()).unwrap()
}

/// The id that the cluster gave a topic, as a client would learn it.
pub(crate) fn topic_id(cluster: &mut Cluster, topic: &str) -> Option<TopicId> {
    let mut frame = BytesMut::new();
    let header = RequestHeader::default().with_request_api_key(ApiKey::Metadata as i16);
    (header.with_request_api_version(12).encode(&mut frame, 2)).unwrap();
    (MetadataRequest::default()
        .with_topics(None)
        .encode(&mut frame, 12))
    .unwrap();
    let id = cluster.connect(1).unwrap();
    cluster.receive(
        id,
        &[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat(),
    );
    let Some(ClusterOutput::Reply(_, reply)) = cluster.poll() else {
        panic!("no metadata");
    };
    cluster.disconnect(id);

    let mut reply = reply.slice(4..);
    ResponseHeader::decode(&mut reply, 1).unwrap();
    let mut topics = MetadataResponse::decode(&mut reply, 12).unwrap().topics;
    topics.retain(|each| {
        each.name
            .as_ref()
            .is_some_and(|name| name.as_str() == topic)
    });
    TopicId::new(topics[0].topic_id.into_bytes())
}
