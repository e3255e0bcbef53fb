//! One member of a classic group.

use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, JoinGroupRequest, JoinGroupResponse, SyncGroupResponse,
};
use kafka_protocol::protocol::{Decodable, StrBytes};
use klamm_core::TopicPartition;
use tracing::debug;

use crate::cluster::connection::Call;
use crate::cluster::group::{Context, MemberInfo};
use crate::cluster::{detach, millis, text};

#[derive(Clone, Default)]
pub(super) struct Member {
    pub(super) instance_id: Option<StrBytes>,
    client_id: StrBytes,
    /// Its assignors by preference, each with its subscription.
    pub(super) protocols: Vec<(StrBytes, Bytes)>,
    pub(super) assignment: Bytes,
    pub(super) rebalance_timeout: Duration,
    session_timeout: Duration,
    session_deadline: Duration,
    pub(super) joining: Option<Call>,
    pub(super) syncing: Option<Call>,
    /// It is in the current generation, and has not asked for its assignment.
    pub(super) owes_sync: bool,
}

impl Member {
    /// Takes a join request's settings, and says whether the protocols changed.
    pub(super) fn update(&mut self, call: &Call, request: &JoinGroupRequest) -> bool {
        let protocols: Vec<_> = (request.protocols.iter())
            .map(|protocol| (text(&protocol.name), detach(&protocol.metadata)))
            .collect();
        self.instance_id = request.group_instance_id.as_deref().map(text);
        self.client_id = text(&call.client_id);
        self.session_timeout = millis(request.session_timeout_ms);
        self.rebalance_timeout = match call.version {
            0 => self.session_timeout,
            _ => millis(request.rebalance_timeout_ms),
        };
        self.joining = Some(call.clone());
        std::mem::replace(&mut self.protocols, protocols) != self.protocols
    }

    pub(super) fn subscription(&self, protocol: &str) -> Option<&Bytes> {
        let mut protocols = self.protocols.iter();
        let (_, subscription) = protocols.find(|(name, _)| name.as_str() == protocol)?;
        Some(subscription)
    }

    pub(super) fn touch(&mut self, now: Duration) {
        self.session_deadline = now + self.session_timeout;
    }

    /// When its session ends. A member that waits for the coordinator cannot expire.
    pub(super) fn deadline(&self) -> Option<Duration> {
        (self.joining.is_none() && self.syncing.is_none()).then_some(self.session_deadline)
    }

    /// Fails the request that it is waiting on, if any.
    pub(super) fn refuse(&mut self, error: ResponseError, context: &mut Context<'_>) {
        if let Some(call) = self.joining.take() {
            let response = refuse_join(&call, error, StrBytes::default());
            context.connections.reply(&call, &response);
        }
        self.refuse_sync(error, context);
    }

    pub(super) fn refuse_sync(&mut self, error: ResponseError, context: &mut Context<'_>) {
        if let Some(call) = self.syncing.take() {
            context.connections.reply(&call, &refuse_sync(&call, error));
            self.touch(context.now);
        }
    }

    pub(super) fn describe(&self, id: &str) -> MemberInfo {
        let mut bytes = self.assignment.clone();
        let assignment = (bytes.try_get_i16().ok()).and_then(|version| {
            ConsumerProtocolAssignment::decode(&mut bytes, version.min(3)).ok()
        });
        let mut partitions = Vec::new();
        for topic in assignment.unwrap_or_default().assigned_partitions {
            let named = |&index| TopicPartition::new(topic.topic.as_str(), index);
            partitions.extend(topic.partitions.iter().map(named));
        }
        partitions.sort();
        MemberInfo {
            member_id: id.to_owned(),
            instance_id: self.instance_id.as_deref().map(str::to_owned),
            client_id: self.client_id.to_string(),
            partitions,
        }
    }
}

pub(in crate::cluster) fn refuse_join(
    call: &Call,
    error: ResponseError,
    member_id: StrBytes,
) -> JoinGroupResponse {
    debug!("{call}: JoinGroup {error:?}");
    JoinGroupResponse::default()
        .with_throttle_time_ms(call.throttle_ms())
        .with_error_code(error.code())
        .with_generation_id(-1)
        .with_protocol_name((call.version < 7).then(StrBytes::default))
        .with_member_id(member_id)
}

pub(in crate::cluster) fn refuse_sync(call: &Call, error: ResponseError) -> SyncGroupResponse {
    debug!("{call}: SyncGroup {error:?}");
    SyncGroupResponse::default()
        .with_throttle_time_ms(call.throttle_ms())
        .with_error_code(error.code())
}
