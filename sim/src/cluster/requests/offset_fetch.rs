//! OffsetFetch. Versions before 8 ask about one group, and are served by translation.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};
use klamm_core::TopicPartition;
use tracing::debug;

use crate::cluster::connection::Call;
use crate::cluster::group::{Group, Membership};
use crate::cluster::{Cluster, Flavour, Question, error_code, text};

pub(super) fn handle(
    cluster: &mut Cluster,
    call: &Call,
    request: OffsetFetchRequest,
) -> OffsetFetchResponse {
    let response = OffsetFetchResponse::default().with_throttle_time_ms(call.throttle_ms());
    let mut read = |wanted| {
        let group = read_group(cluster, call, wanted, request.require_stable);
        note_answers(cluster, call, &group);
        group
    };
    if call.version >= 8 {
        return response.with_groups(request.groups.into_iter().map(read).collect());
    }
    let topics = request.topics.map(|topics| {
        let topics = topics.into_iter().map(|topic| {
            OffsetFetchRequestTopics::default()
                .with_name(topic.name)
                .with_partition_indexes(topic.partition_indexes)
        });
        topics.collect()
    });
    let group = read(
        OffsetFetchRequestGroup::default()
            .with_group_id(request.group_id)
            .with_topics(topics),
    );
    let topics = group.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|it| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_committed_offset(it.committed_offset)
                .with_committed_leader_epoch(it.committed_leader_epoch)
                .with_metadata(it.metadata)
                .with_error_code(it.error_code)
        });
        OffsetFetchResponseTopic::default()
            .with_name(topic.name)
            .with_partitions(partitions.collect())
    });
    response
        .with_error_code(group.error_code)
        .with_topics(topics.collect())
}

fn read_group(
    cluster: &Cluster,
    call: &Call,
    wanted: OffsetFetchRequestGroup,
    require_stable: bool,
) -> OffsetFetchResponseGroup {
    let group = cluster.coordinator.group(&wanted.group_id);
    let admitted = (cluster.coordinator.admit(call, cluster.now)).and_then(|()| {
        match group.map(|group| &group.membership) {
            Some(Membership::Consumer(group)) => {
                group.admit_fetch(wanted.member_id.as_ref(), wanted.member_epoch)
            }
            _ => Ok(()),
        }
    });
    let response = OffsetFetchResponseGroup::default().with_group_id(wanted.group_id);
    // Version 1 has no error for the group, and repeats it for each partition.
    if let (Err(error), 2..) = (admitted, call.version) {
        debug!("{call}: OffsetFetch {error:?}");
        return response.with_error_code(error.code());
    }
    let topics = wanted
        .topics
        .unwrap_or_else(|| committed_topics(cluster, group));
    let topics = topics.into_iter().map(|topic| {
        let name = admitted.and_then(|()| match call.version {
            10.. => Ok(cluster.topics.by_id(topic.topic_id)?.name.as_str()),
            _ => Ok(topic.name.as_str()),
        });
        let partitions = topic.partition_indexes.iter().map(|&index| {
            let commit = name.and_then(|name| {
                let partition = TopicPartition::new(name, index);
                if require_stable && group.is_some_and(|it| it.unstable.contains(&partition)) {
                    return Err(ResponseError::UnstableOffsetCommit);
                }
                Ok(group.and_then(|group| group.offsets.get(&partition)))
            });
            let offset = commit.map(|commit| commit.map(|it| it.offset));
            debug!(
                "{call}: OffsetFetch {}-{index}: {offset:?}",
                name.unwrap_or("?")
            );
            let found = commit.ok().flatten();
            let epoch = match found {
                Some(_) if cluster.is(Flavour::EventHubs) => 0,
                _ => found.map_or(-1, |it| it.leader_epoch),
            };
            OffsetFetchResponsePartitions::default()
                .with_partition_index(index)
                .with_error_code(error_code(&commit))
                .with_committed_offset(found.map_or(-1, |it| it.offset))
                .with_committed_leader_epoch(epoch)
                .with_metadata(Some(text(found.map_or("", |it| &it.metadata))))
        });
        OffsetFetchResponseTopics::default()
            .with_partitions(call.omit(partitions))
            .with_name(topic.name)
            .with_topic_id(topic.topic_id)
    });
    response.with_topics(topics.collect())
}

fn committed_topics(cluster: &Cluster, group: Option<&Group>) -> Vec<OffsetFetchRequestTopics> {
    let topics = cluster.topics.iter().map(|topic| {
        let committed = group.into_iter().flat_map(|group| group.offsets.keys());
        let indexes = committed
            .filter(|it| *it.topic == **topic.name)
            .map(|it| it.partition);
        OffsetFetchRequestTopics::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.id)
            .with_partition_indexes(indexes.collect())
    });
    topics
        .filter(|topic| !topic.partition_indexes.is_empty())
        .collect()
}

fn note_answers(cluster: &mut Cluster, call: &Call, group: &OffsetFetchResponseGroup) {
    for topic in &group.topics {
        let Ok(found) = cluster
            .topics
            .find(call.version >= 10, topic.topic_id, &topic.name)
        else {
            continue;
        };
        let name = found.name.clone();
        for it in topic.partitions.iter().filter(|it| it.error_code == 0) {
            let commit = (it.committed_offset >= 0)
                .then_some((it.committed_offset, it.committed_leader_epoch));
            cluster.tell(
                call,
                (&name, it.partition_index),
                Question::Committed,
                commit,
            );
        }
    }
}
