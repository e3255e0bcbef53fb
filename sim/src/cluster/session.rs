//! Fetch sessions (KIP-227), in which a broker remembers what a client is fetching.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, TopicName};
use uuid::Uuid;

use super::Answer;

/// A session that has been idle this long gives way to any new one.
const EVICTION_AGE: Duration = Duration::from_secs(120);

const OPEN_EPOCH: i32 = 0;
const CLOSE_EPOCH: i32 = -1;

/// One partition that a client is fetching.
#[derive(Clone)]
pub(super) struct Wanted {
    /// Nil when the request names its topics.
    pub(super) topic_id: Uuid,
    /// Empty until the broker has seen a topic with that id.
    pub(super) topic: TopicName,
    pub(super) request: FetchPartition,
    /// The high watermark and log start that the client was last told.
    told: Option<(i64, i64)>,
}

impl Wanted {
    /// Notes a result, and says whether an incremental response must carry it.
    pub(super) fn tell(&mut self, data: &PartitionData) -> bool {
        let marks = (data.error_code == 0).then_some((data.high_watermark, data.log_start_offset));
        std::mem::replace(&mut self.told, marks) != marks
            || marks.is_none()
            || data.records.as_ref().is_some_and(|bytes| !bytes.is_empty())
            || data.preferred_read_replica.0 >= 0
            || data.diverging_epoch.epoch >= 0
    }

    fn is(&self, topic_id: Uuid, topic: &TopicName, partition: i32) -> bool {
        self.request.partition == partition
            && self.topic_id == topic_id
            && (!topic_id.is_nil() || self.topic == *topic)
    }
}

/// How a fetch relates to a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Sessionless,
    Opening,
    Incremental(i32),
}

struct Session {
    next_epoch: i32,
    uses_topic_ids: bool,
    last_used: Duration,
    wanted: Vec<Wanted>,
}

#[derive(Default)]
pub(super) struct Sessions(BTreeMap<i32, Session>);

impl Sessions {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Applies a request to its session, and gives the partitions to read, in order.
    pub(super) fn begin(
        &mut self,
        request: &FetchRequest,
        uses_topic_ids: bool,
        now: Duration,
    ) -> Answer<(Mode, Vec<Wanted>)> {
        let id = request.session_id;
        if let OPEN_EPOCH | CLOSE_EPOCH = request.session_epoch {
            self.0.remove(&id);
            let mut wanted = Vec::new();
            add(&mut wanted, request);
            let opens = request.session_epoch == OPEN_EPOCH;
            return Ok((
                if opens {
                    Mode::Opening
                } else {
                    Mode::Sessionless
                },
                wanted,
            ));
        }
        let session = (self.0.get_mut(&id)).ok_or(ResponseError::FetchSessionIdNotFound)?;
        if session.next_epoch != request.session_epoch {
            return Err(ResponseError::InvalidFetchSessionEpoch);
        }
        if session.uses_topic_ids != uses_topic_ids {
            return Err(ResponseError::FetchSessionTopicIdError);
        }
        add(&mut session.wanted, request);
        for topic in &request.forgotten_topics_data {
            for &partition in &topic.partitions {
                (session.wanted).retain(|it| !it.is(topic.topic_id, &topic.topic, partition));
            }
        }
        if session.wanted.is_empty() {
            self.0.remove(&id);
            return Ok((Mode::Sessionless, Vec::new()));
        }
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        session.last_used = now;
        Ok((Mode::Incremental(id), session.wanted.clone()))
    }

    /// Starts a session and gives its id, or 0 if there is no room.
    pub(super) fn open(
        &mut self,
        wanted: Vec<Wanted>,
        uses_topic_ids: bool,
        slots: usize,
        now: Duration,
        rng: &mut Rng,
    ) -> i32 {
        if self.0.len() >= slots {
            let victim = self.0.iter().find(|(_, old)| {
                now - old.last_used > EVICTION_AGE || old.wanted.len() < wanted.len()
            });
            let Some((&victim, _)) = victim else {
                return 0;
            };
            self.0.remove(&victim);
        }
        let mut id = rng.i32(1..);
        while self.0.contains_key(&id) {
            id = rng.i32(1..);
        }
        let session = Session {
            next_epoch: 1,
            uses_topic_ids,
            last_used: now,
            wanted,
        };
        self.0.insert(id, session);
        id
    }

    /// Keeps what a response told the client, and the order for the next read.
    pub(super) fn finish(&mut self, id: i32, wanted: Vec<Wanted>) {
        if let Some(session) = self.0.get_mut(&id) {
            session.wanted = wanted;
        }
    }
}

fn add(wanted: &mut Vec<Wanted>, request: &FetchRequest) {
    for topic in &request.topics {
        for partition in &topic.partitions {
            let mut known = wanted.iter_mut();
            match known.find(|it| it.is(topic.topic_id, &topic.topic, partition.partition)) {
                Some(known) => known.request = partition.clone(),
                None => wanted.push(Wanted {
                    topic_id: topic.topic_id,
                    topic: topic.topic.clone(),
                    request: partition.clone(),
                    told: None,
                }),
            }
        }
    }
}
