//! Requests that the Java client cannot be made to send, for partition 0. They go to the last broker.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, ElectLeadersRequest, EndTxnRequest, FetchRequest,
    FindCoordinatorRequest, InitProducerIdRequest, ProduceRequest, RequestHeader, ResponseHeader,
    TopicName, TransactionalId,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use kafka_protocol::records::{
    Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};
use klamm_scenarios::{Kind, PATIENCE, World, eventually, unique, wait_until};
use klamm_sim::{Append, Outcome};

use crate::support::now_millis;

/// A producer's id and epoch.
type Producer = (i64, i16);

const TRANSACTION_COORDINATOR: i8 = 1;
const UNCLEAN: i8 = 1;

pub(crate) struct Raw {
    broker: SocketAddr,
    topic: TopicName,
}

impl Raw {
    pub(crate) fn new(world: &World, topic: &str) -> Self {
        let (broker, topic) = (
            world.addresses().pop().unwrap(),
            TopicName(topic.to_owned().into()),
        );
        Self { broker, topic }
    }

    /// The log from its start, as the broker sends it.
    pub(crate) fn log(&self) -> Bytes {
        let partition = FetchPartition::default().with_partition_max_bytes(1 << 20);
        let topic = FetchTopic::default().with_topic(self.topic.clone());
        let fetch =
            FetchRequest::default().with_topics(vec![topic.with_partitions(vec![partition])]);
        let mut topic = self.call(12, &fetch).responses.remove(0);
        topic.partitions.remove(0).records.unwrap_or_default()
    }

    /// Asks for a leader even if none is in sync. Kafka 3.3 never elects such a one by itself.
    pub(crate) fn elect_uncleanly(&self) {
        let topic = TopicPartitions::default().with_topic(self.topic.clone());
        let elect = ElectLeadersRequest::default()
            .with_election_type(UNCLEAN)
            .with_topic_partitions(Some(vec![topic.with_partitions(vec![0])]));
        self.call(2, &elect);
    }

    /// Writes a short value as one snappy block, as librdkafka does, without Java's framing.
    pub(crate) fn produce_raw_snappy(&self, value: &'static str) {
        let one_literal = |plain: &mut BytesMut, out: &mut BytesMut, _| {
            out.put_slice(&[plain.len() as u8, (plain.len() as u8 - 1) << 2]);
            out.put_slice(plain);
            Ok(())
        };
        let mut batch = BytesMut::new();
        let (records, options) = ([record(value, None)], options(Compression::Snappy));
        RecordBatchEncoder::encode_with_custom_compression(
            &mut batch,
            &records,
            &options,
            Some(one_literal),
        )
        .unwrap();
        self.produce(None, batch);
    }

    /// Writes the only record of an idempotent producer, which the simulator's writers are not.
    pub(crate) fn produce_idempotently(&self, key: &'static str) {
        let given = eventually("it has an id", || {
            let init = InitProducerIdRequest::default().with_transactional_id(None);
            Some(self.call(4, &init)).filter(|given| given.error_code == 0)
        });
        let records = [Record {
            transactional: false,
            key: Some(key.into()),
            ..record("v", Some((given.producer_id.0, given.producer_epoch)))
        }];
        let mut batch = BytesMut::new();
        RecordBatchEncoder::encode(&mut batch, &records, &options(Compression::None)).unwrap();
        self.produce(None, batch);
    }

    /// One producer aborts a transaction that wrote nothing, and then commits `value`, if any.
    pub(crate) fn abort_nothing_then_commit(&self, world: &World, value: Option<&'static str>) {
        if let Kind::Sim(server) = world.kind() {
            let (mut cluster, at, id) = (server.cluster(), (self.topic.as_str(), 0), 999);
            cluster.end_transaction(at, id, Outcome::Abort).unwrap();
            if value.is_some() {
                let how = Append {
                    transaction: Some(id),
                    ..Append::default()
                };
                cluster.append_with(at, how, value).unwrap();
                cluster.end_transaction(at, id, Outcome::Commit).unwrap();
            }
            return;
        }

        let end = || world.end_offsets(&self.topic)[0];
        let (id, before) = (TransactionalId(unique("producer").into()), end());
        let producer = self.init_producer(&id);
        self.transact(&id, producer, None);
        value.inspect(|_| self.transact(&id, producer, value));
        let written = if value.is_some() { 3 } else { 1 };
        wait_until("the markers are written", || end() == before + written);
    }

    fn init_producer(&self, id: &TransactionalId) -> Producer {
        let find = FindCoordinatorRequest::default().with_key(StrBytes::clone(id));
        let find = find.with_key_type(TRANSACTION_COORDINATOR);
        wait_until("it has a coordinator", || {
            self.call(3, &find).error_code == 0
        });
        let init = InitProducerIdRequest::default()
            .with_transactional_id(Some(id.clone()))
            .with_transaction_timeout_ms(600_000);
        eventually("it has an id", || {
            let given = self.call(4, &init);
            (given.error_code == 0).then_some((given.producer_id.0, given.producer_epoch))
        })
    }

    /// Registers the partition, and commits `value`, or else aborts.
    fn transact(&self, id: &TransactionalId, producer: Producer, value: Option<&'static str>) {
        let topic = AddPartitionsToTxnTopic::default().with_name(self.topic.clone());
        let add = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(id.clone())
            .with_v3_and_below_producer_id(producer.0.into())
            .with_v3_and_below_producer_epoch(producer.1)
            .with_v3_and_below_topics(vec![topic.with_partitions(vec![0])]);
        wait_until("the partition is registered", || {
            let topics = self.call(3, &add).results_by_topic_v3_and_below;
            topics[0].results_by_partition[0].partition_error_code == 0
        });
        if let Some(value) = value {
            let (mut batch, records) = (BytesMut::new(), [record(value, Some(producer))]);
            RecordBatchEncoder::encode(&mut batch, &records, &options(Compression::None)).unwrap();
            self.produce(Some(id.clone()), batch);
        }
        let end = EndTxnRequest::default()
            .with_transactional_id(id.clone())
            .with_producer_id(producer.0.into())
            .with_producer_epoch(producer.1)
            .with_committed(value.is_some());
        wait_until("it has ended", || self.call(3, &end).error_code == 0);
    }

    fn produce(&self, id: Option<TransactionalId>, batch: BytesMut) {
        let partition = PartitionProduceData::default().with_records(Some(batch.freeze()));
        let topic = TopicProduceData::default().with_name(self.topic.clone());
        let produce = ProduceRequest::default()
            .with_transactional_id(id)
            .with_acks(-1)
            .with_timeout_ms(30_000)
            .with_topic_data(vec![topic.with_partition_data(vec![partition])]);
        let topics = self.call(9, &produce).responses;
        assert_eq!(topics[0].partition_responses[0].error_code, 0);
    }

    fn call<R: Request>(&self, version: i16, request: &R) -> R::Response {
        let header = RequestHeader::default().with_request_api_key(R::KEY);
        let (header, mut body) = (header.with_request_api_version(version), Vec::new());
        header
            .encode(&mut body, R::header_version(version))
            .unwrap();
        request.encode(&mut body, version).unwrap();

        let mut socket = TcpStream::connect(self.broker).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut length = (body.len() as u32).to_be_bytes();
        socket.write_all(&[&length, &body[..]].concat()).unwrap();
        socket.read_exact(&mut length).unwrap();
        body.resize(u32::from_be_bytes(length) as usize, 0);
        socket.read_exact(&mut body).unwrap();

        let body = &mut Bytes::from(body);
        ResponseHeader::decode(body, R::Response::header_version(version)).unwrap();
        R::Response::decode(body, version).unwrap()
    }
}

fn options(compression: Compression) -> RecordEncodeOptions {
    RecordEncodeOptions {
        version: 2,
        compression,
    }
}

fn record(value: &'static str, transaction: Option<Producer>) -> Record {
    let (producer_id, producer_epoch) = transaction.unwrap_or((-1, -1));
    Record {
        transactional: transaction.is_some(),
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id,
        producer_epoch,
        timestamp_type: TimestampType::Creation,
        offset: 0,
        sequence: if transaction.is_some() { 0 } else { -1 },
        timestamp: now_millis(),
        key: None,
        value: Some(value.into()),
        headers: Default::default(),
    }
}
