//! A client that sends exactly the requests that a test spells out.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{
    FetchRequest, FetchResponse, MetadataRequest, RequestHeader, ResponseHeader, TopicName,
};
use kafka_protocol::protocol::{
    Decodable, HeaderVersion, Request, StrBytes, encode_request_header_into_buffer,
};
use uuid::Uuid;

pub(crate) struct Wire(TcpStream);

impl Wire {
    pub(crate) fn to(address: &str) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket
            .set_read_timeout(Some(Duration::from_secs(30)))
            .unwrap();
        Self(socket)
    }

    pub(crate) fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(version, request);
        self.receive::<R>(version)
    }

    pub(crate) fn send<R: Request>(&mut self, version: i16, request: &R) {
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_client_id(Some("wire".into()));
        let mut body = Vec::new();
        encode_request_header_into_buffer(&mut body, &header).unwrap();
        request.encode(&mut body, version).unwrap();
        self.write(&[&(body.len() as u32).to_be_bytes(), &body[..]].concat());
    }

    pub(crate) fn receive<R: Request>(&mut self, version: i16) -> R::Response {
        let mut len = [0; 4];
        self.0.read_exact(&mut len).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(len) as usize];
        self.0.read_exact(&mut frame).unwrap();
        let mut frame = Bytes::from(frame);
        ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
        R::Response::decode(&mut frame, version).unwrap()
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    /// Waits for the next byte, and says whether the connection ended in its place.
    pub(crate) fn is_closed(&mut self) -> bool {
        match self.0.read(&mut [0]) {
            Ok(len) => len == 0,
            Err(error) => error.kind() == std::io::ErrorKind::ConnectionReset,
        }
    }

    pub(crate) fn describe(&mut self, topic: &str) -> MetadataResponseTopic {
        let topic = MetadataRequestTopic::default().with_name(Some(name(topic)));
        let request = MetadataRequest::default()
            .with_topics(Some(vec![topic]))
            .with_allow_auto_topic_creation(false);
        self.call(12, &request).topics.remove(0)
    }

    /// Fetches one partition, without a session.
    pub(crate) fn fetch_one(&mut self, topic: Uuid, partition: FetchPartition) -> PartitionData {
        only(self.call(13, &fetch(topic, [partition])))
    }
}

pub(crate) fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

pub(crate) fn name(topic: &str) -> TopicName {
    text(topic).into()
}

pub(crate) fn from(partition: i32, offset: i64) -> FetchPartition {
    FetchPartition::default()
        .with_partition(partition)
        .with_fetch_offset(offset)
        .with_partition_max_bytes(1 << 20)
}

pub(crate) fn fetch(
    topic: Uuid,
    partitions: impl IntoIterator<Item = FetchPartition>,
) -> FetchRequest {
    let topic = FetchTopic::default()
        .with_topic_id(topic)
        .with_partitions(partitions.into_iter().collect());
    FetchRequest::default().with_topics(vec![topic])
}

pub(crate) fn only(mut response: FetchResponse) -> PartitionData {
    response.responses.remove(0).partitions.remove(0)
}

/// Each partition in a response, with its bytes of records.
pub(crate) fn sizes(response: &FetchResponse) -> Vec<(i32, usize)> {
    let partitions = response
        .responses
        .iter()
        .flat_map(|topic| &topic.partitions);
    partitions
        .map(|it| {
            (
                it.partition_index,
                it.records.as_ref().map_or(0, Bytes::len),
            )
        })
        .collect()
}
