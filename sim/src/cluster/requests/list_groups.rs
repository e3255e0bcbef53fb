//! ListGroups. One broker coordinates every group, so the others list none.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{GroupId, ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;

use crate::cluster::connection::Call;
use crate::cluster::group::Membership;
use crate::cluster::{Cluster, error_code, text};

pub(super) fn handle(
    cluster: &mut Cluster,
    call: &Call,
    request: ListGroupsRequest,
) -> ListGroupsResponse {
    let response = ListGroupsResponse::default().with_throttle_time_ms(call.throttle_ms());
    match cluster.coordinator.admit(call, cluster.now) {
        Ok(()) => {}
        Err(ResponseError::NotCoordinator) => return response,
        refused => return response.with_error_code(error_code(&refused)),
    }
    let groups = cluster.coordinator.groups().map(|(id, group)| {
        let (kind, protocol_type) = match &group.membership {
            Membership::Classic(group) => ("classic", group.protocol_type()),
            Membership::Consumer(_) => ("consumer", "consumer".into()),
        };
        ListedGroup::default()
            .with_group_id(GroupId(text(id)))
            .with_protocol_type(protocol_type)
            .with_group_state(group.state_name(&cluster.topics).into())
            .with_group_type(kind.into())
    });
    let wanted = groups.filter(|group| {
        passes(&request.states_filter, &group.group_state)
            && passes(&request.types_filter, &group.group_type)
    });
    response.with_groups(wanted.collect())
}

fn passes(filter: &[StrBytes], name: &str) -> bool {
    filter.is_empty() || filter.iter().any(|it| it.eq_ignore_ascii_case(name))
}
