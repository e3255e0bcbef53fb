//! DeleteTopics.

use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};
use uuid::Uuid;

use crate::cluster::connection::Call;
use crate::cluster::{Cluster, error_code};

pub(super) fn handle(
    cluster: &mut Cluster,
    call: &Call,
    request: DeleteTopicsRequest,
) -> DeleteTopicsResponse {
    let named = request
        .topic_names
        .into_iter()
        .map(|name| (Some(name), Uuid::nil()));
    let either = request
        .topics
        .into_iter()
        .map(|topic| (topic.name, topic.topic_id));
    let results = named.chain(either).map(|(name, id)| {
        let deleted = call.injected().and_then(|()| {
            let given = name.as_ref().map_or("", |name| name.as_str());
            let topic = cluster.topics.find(name.is_none(), id, given)?;
            let (name, id) = (topic.name.clone(), topic.id);
            cluster.topics.delete(&name)?;
            cluster.coordinator.forget_topic(&name);
            Ok((Some(name), id))
        });
        let result = DeletableTopicResult::default().with_error_code(error_code(&deleted));
        let (name, id) = deleted.unwrap_or((name, id));
        result.with_name(name).with_topic_id(id)
    });
    DeleteTopicsResponse::default()
        .with_throttle_time_ms(call.throttle_ms())
        .with_responses(results.collect())
}
