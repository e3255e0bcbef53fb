//! One file for each request.
//!
//! A handler gives its response, or `None` if it has arranged for one to be sent.

mod api_versions;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod create_partitions;
mod create_topics;
mod delete_topics;
mod describe_groups;
mod fetch;
mod find_coordinator;
mod heartbeat;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_groups;
mod list_offsets;
mod metadata;
mod offset_commit;
mod offset_fetch;
mod offset_for_leader_epoch;
mod produce;
mod sync_group;

use bytes::{Buf, Bytes};
use kafka_protocol::protocol::{Request, StrBytes, decode_request_header_from_buffer};
use tracing::{debug, warn};

pub(super) use fetch::{WaitingFetch, resume as resume_fetch};
pub(super) use metadata::describe;

use super::connection::Call;
use super::{Api, Cluster, ConnectionId, Fault, Flavour};

/// Serves one request. Like Kafka, it closes the connection of one that it cannot read.
pub(super) fn dispatch(cluster: &mut Cluster, connection: ConnectionId, broker: i32, frame: Bytes) {
    if let Err(reason) = try_dispatch(cluster, connection, broker, frame) {
        warn!("broker {broker} closes a connection: {reason}");
        cluster.connections.close(connection);
    }
}

fn try_dispatch(
    cluster: &mut Cluster,
    connection: ConnectionId,
    broker: i32,
    mut frame: Bytes,
) -> Result<(), String> {
    let mut fixed = frame.get(..8).ok_or("a request has no header")?;
    let (key, version) = (fixed.get_i16(), fixed.get_i16());
    let mut call = Call {
        connection,
        broker,
        correlation_id: fixed.get_i32(),
        version,
        client_id: StrBytes::default(),
        fault: None,
    };
    let (api, versions) = (cluster.config.versions())
        .find(|&(api, _)| api.key() == key)
        .ok_or_else(|| format!("request {key} is not served"))?;
    *cluster.request_counts.entry(api).or_default() += 1;
    if api == Api::ApiVersions && version > 3 && cluster.is(Flavour::EventHubs) {
        return Err(format!("{api:?} version {version} is too new"));
    }
    if !versions.contains(&version) {
        if api != Api::ApiVersions {
            return Err(format!("{api:?} version {version} is not served"));
        }
        api_versions::refuse_version(cluster, call, versions);
        return Ok(());
    }
    let header = decode_request_header_from_buffer(&mut frame)
        .map_err(|error| format!("{api:?} has a bad header: {error}"))?;
    call.client_id = header.client_id.unwrap_or_default();
    call.fault = cluster.injections.take(api, broker, &call.client_id);
    if let Some(fault) = call.fault {
        debug!("{call}: {fault:?} strikes {api:?}");
        if fault == Fault::Disconnect {
            cluster.connections.close(connection);
            return Ok(());
        }
    }

    let request = Undecoded {
        cluster,
        call,
        frame,
    };
    let served = match api {
        Api::Produce => request.serve(produce::handle),
        Api::Fetch => request.serve(fetch::handle),
        Api::ListOffsets => request.serve(list_offsets::handle),
        Api::Metadata => request.serve(metadata::handle),
        Api::OffsetCommit => request.serve(offset_commit::handle),
        Api::OffsetFetch => request.serve(offset_fetch::handle),
        Api::FindCoordinator => request.serve(find_coordinator::handle),
        Api::JoinGroup => request.serve(join_group::handle),
        Api::Heartbeat => request.serve(heartbeat::handle),
        Api::LeaveGroup => request.serve(leave_group::handle),
        Api::SyncGroup => request.serve(sync_group::handle),
        Api::DescribeGroups => request.serve(describe_groups::handle),
        Api::ListGroups => request.serve(list_groups::handle),
        Api::ApiVersions => request.serve(api_versions::handle),
        Api::CreateTopics => request.serve(create_topics::handle),
        Api::DeleteTopics => request.serve(delete_topics::handle),
        Api::InitProducerId => request.serve(init_producer_id::handle),
        Api::OffsetForLeaderEpoch => request.serve(offset_for_leader_epoch::handle),
        Api::CreatePartitions => request.serve(create_partitions::handle),
        Api::ConsumerGroupHeartbeat => request.serve(consumer_group_heartbeat::handle),
        Api::ConsumerGroupDescribe => request.serve(consumer_group_describe::handle),
        _ => return Err(format!("{api:?} is not served")),
    };
    served.map_err(|error| format!("{api:?} version {version} is malformed: {error}"))
}

struct Undecoded<'a> {
    cluster: &'a mut Cluster,
    call: Call,
    frame: Bytes,
}

impl Undecoded<'_> {
    fn serve<R: Request, T: Into<Option<R::Response>>>(
        mut self,
        handle: fn(&mut Cluster, &Call, R) -> T,
    ) -> Result<(), String> {
        let request = R::decode(&mut self.frame, self.call.version).map_err(|it| it.to_string())?;
        if let Some(response) = handle(self.cluster, &self.call, request).into() {
            self.cluster.connections.reply(&self.call, &response);
        }
        Ok(())
    }
}
