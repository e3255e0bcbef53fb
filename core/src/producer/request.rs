//! Produce requests: which batches go in one, and what its reply means for them.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};

use super::accumulator::Accumulator;
use super::batch::{RecordId, State, Written};
use super::identity::Identity;
use super::verdict::{self, Verdict};
use crate::cluster::Metadata;
use crate::config::{Acks, ProduceSettings};
use crate::record::Compression;
use crate::time::{from_millis, to_millis};
use crate::topic::by_topic;
use crate::wire::{Api, BrokerId, Reply, Request, Versions};
use crate::{Address, Error, Leader, Result, TopicPartition};

/// A broker takes zstd from this version on.
const ZSTD_VERSION: i16 = 7;

/// The most that a partition takes in a request, besides its topic's name and its batch.
const ENTRY_FRAMING: usize = 16;

/// A request in flight.
pub(super) struct Flight {
    pub(super) broker: BrokerId,
    batches: Vec<(TopicPartition, RecordId)>,
}

/// The most that a request with one batch takes, besides that batch and the topic's name.
pub(super) fn framing(client_id: Option<&str>) -> usize {
    32 + ENTRY_FRAMING + client_id.map_or(0, str::len)
}

/// Fails if this broker cannot take what the settings make.
pub(super) fn check_version(versions: &Versions, settings: &ProduceSettings) -> Result<()> {
    let version = versions.pick(Api::Produce, i16::MAX)?;
    if settings.compression == Compression::Zstd && version < ZSTD_VERSION {
        let feature = format!("compression.type=zstd, which needs Produce v{ZSTD_VERSION}");
        return Err(Error::Unsupported { feature });
    }
    Ok(())
}

impl Flight {
    /// Takes a batch from each partition that has one for `broker`, oldest first, up to `room` bytes.
    pub(super) fn gather(
        broker: BrokerId,
        room: usize,
        accumulator: &mut Accumulator,
        mut identity: Option<&mut Identity>,
    ) -> Option<(Self, Vec<Bytes>)> {
        let mut chosen = choose(broker, room, accumulator)?;
        chosen.sort_unstable();
        let launched = chosen.into_iter().filter_map(|(name, id)| {
            let bytes = accumulator.with(&name, |partition, desk| {
                let next = partition.next(desk.now, desk.rules);
                let at = next.filter(|&at| partition.batches[at].id == id)?;
                partition.launch(at, identity.as_deref_mut())
            })??;
            Some(((name, id), bytes))
        });
        let (batches, bodies): (Vec<_>, _) = launched.unzip();
        if batches.is_empty() {
            return None;
        }
        accumulator.desk.schedule.outlet(broker).in_flight += 1;
        Some((Self { broker, batches }, bodies))
    }

    pub(super) fn request(
        &self,
        bodies: Vec<Bytes>,
        versions: &Versions,
        (acks, request_timeout): (Acks, Duration),
    ) -> Request {
        let entries = self.batches.iter().zip(bodies).map(|((name, _), body)| {
            let entry = PartitionProduceData::default().with_index(name.partition);
            (name, entry.with_records(Some(body)))
        });
        let topics = by_topic(entries).into_iter().map(|(topic, entries)| {
            let topic = TopicProduceData::default().with_name(topic.to_wire());
            topic.with_partition_data(entries)
        });
        let request = versions.request(Api::Produce, |_| {
            ProduceRequest::default()
                .with_acks(acks as i16)
                // The broker gives up on its replicas in time to say so before we give up on it.
                .with_timeout_ms(to_millis(request_timeout / 6 * 5))
                .with_topic_data(topics.collect())
        });
        let mut request = request.expect("the version and the topics' names have been checked");
        request.is_answered = acks != Acks::None;
        request
    }

    /// Gives each batch its verdict. Returns for how long the broker wants no more requests.
    pub(super) fn land(
        self,
        reply: Reply,
        accumulator: &mut Accumulator,
        metadata: &mut Metadata,
    ) -> Duration {
        accumulator.desk.schedule.outlet(self.broker).in_flight -= 1;
        let mut otherwise = Verdict::unanswered(Error::Disconnected {
            broker: self.broker,
        });
        let response = match reply {
            Reply::Response { .. } if accumulator.desk.settings.acks == Acks::None => {
                otherwise = Verdict::Written(Written::default());
                None
            }
            reply => reply.decode(|error| otherwise = Verdict::unanswered(error)),
        };
        let response: ProduceResponse = response.unwrap_or_default();

        for node in &response.node_endpoints {
            let address = Address::from_wire(&node.host, node.port);
            if let Some((broker, address)) = BrokerId::new(node.node_id.0).zip(address) {
                metadata.add_broker(broker, address);
            }
        }
        let answers = response.responses.iter().flat_map(|topic| {
            let partitions = topic.partition_responses.iter();
            partitions.map(|answer| ((topic.name.as_str(), answer.index), answer))
        });
        let answers: BTreeMap<_, _> = answers.collect();
        for (name, id) in &self.batches {
            let verdict = match answers.get(&(name.topic.as_str(), name.partition)) {
                Some(answer) => {
                    follow_leader(name, answer, accumulator, metadata);
                    Verdict::read(name, answer)
                }
                None if answers.is_empty() => otherwise.clone(),
                None => Verdict::unanswered(Error::malformed(
                    "a Produce response",
                    format_args!("it leaves out {name}"),
                )),
            };
            accumulator.handle_verdict(name, (self.broker, *id), verdict);
        }
        from_millis(response.throttle_time_ms)
    }
}

/// `None` while some of the batches are being compressed: requests cost a broker more than bytes.
fn choose(
    broker: BrokerId,
    mut room: usize,
    accumulator: &mut Accumulator,
) -> Option<Vec<(TopicPartition, RecordId)>> {
    let mut awaited = std::mem::take(&mut accumulator.desk.schedule.outlet(broker).awaited);
    // Sealing newcomers as well could put the request off again and again.
    let seals = awaited.is_empty();
    while awaited
        .pop_if(|(name, id)| !accumulator.is_away(name, *id))
        .is_some()
    {}

    let (mut chosen, mut from, is_worth_a_look) =
        (Vec::new(), RecordId::default(), awaited.is_empty());
    while is_worth_a_look
        && let Some((id, name)) = accumulator.desk.schedule.outlet(broker).first_from(from)
    {
        let is_first = chosen.is_empty();
        from = id.plus(1);
        let fits = accumulator.with(&name, |partition, desk| {
            let at = partition.find(id)?;
            let batch = &partition.batches[at];
            let size = match &batch.state {
                State::Open { .. } if !seals && !is_first => return Some(true),
                State::Ready(bytes) => bytes.len(),
                _ => batch.plain_size,
            };
            let left = room.checked_sub(size + ENTRY_FRAMING + name.topic.len());
            room = left.or(is_first.then_some(0))?;
            desk.seal(partition, at);
            if matches!(partition.batches[at].state, State::Away) {
                awaited.push((name.clone(), id));
            }
            chosen.push((name.clone(), id));
            Some(true)
        });
        if fits.flatten().is_none() {
            break;
        }
    }
    let is_complete = awaited.is_empty();
    accumulator.desk.schedule.outlet(broker).awaited = awaited;
    is_complete.then_some(chosen)
}

/// A broker that no longer leads says who does (KIP-951), which saves waiting for a refresh.
fn follow_leader(
    name: &TopicPartition,
    answer: &PartitionProduceResponse,
    accumulator: &mut Accumulator,
    metadata: &mut Metadata,
) {
    if !verdict::is_stale_route(answer.error_code) {
        return;
    }
    metadata.refresh();
    let leader = &answer.current_leader;
    let hint = Leader::from_wire(leader.leader_id.0, leader.leader_epoch);
    if hint.broker.is_some() && metadata.apply_hint(name, hint) {
        accumulator.with(name, |partition, _| partition.set_leader(hint.broker));
    }
}
