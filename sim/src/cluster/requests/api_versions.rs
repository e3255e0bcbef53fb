//! ApiVersions.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};

use crate::cluster::connection::Call;
use crate::cluster::{Api, Cluster};

pub(super) fn handle(
    cluster: &mut Cluster,
    call: &Call,
    request: ApiVersionsRequest,
) -> ApiVersionsResponse {
    let response = ApiVersionsResponse::default().with_throttle_time_ms(call.throttle_ms());
    if let Err(error) = call.injected() {
        return response.with_error_code(error.code());
    }
    let labels = [
        &request.client_software_name,
        &request.client_software_version,
    ];
    if call.version >= 3 && !labels.iter().all(|label| is_label(label)) {
        return response.with_error_code(ResponseError::InvalidRequest.code());
    }
    response.with_api_keys(cluster.config.versions().map(entry).collect())
}

/// Answers a version that is too new in the layout of version 0, which every client can read.
pub(super) fn refuse_version(cluster: &mut Cluster, call: Call, versions: RangeInclusive<i16>) {
    let response = ApiVersionsResponse::default()
        .with_error_code(ResponseError::UnsupportedVersion.code())
        .with_api_keys(vec![entry((Api::ApiVersions, versions))]);
    cluster
        .connections
        .reply(&Call { version: 0, ..call }, &response);
}

fn entry((api, versions): (Api, RangeInclusive<i16>)) -> ApiVersion {
    // Kafka lists Produce from version 0 too, or librdkafka would not compress.
    let oldest = if api == Api::Produce {
        0
    } else {
        *versions.start()
    };
    ApiVersion::default()
        .with_api_key(api.key())
        .with_min_version(oldest)
        .with_max_version(*versions.end())
}

fn is_label(label: &str) -> bool {
    let inner = |char: char| matches!(char, '-' | '.');
    !label.is_empty()
        && label.trim_matches(inner) == label
        && label
            .chars()
            .all(|char| char.is_ascii_alphanumeric() || inner(char))
}
