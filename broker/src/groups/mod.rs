//! Consumer groups.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;
use sakia_wal::Node;

use crate::api::{Api, Call, Close, api};
use crate::handlers::address_of;

pub(crate) const APIS: &[Api] = &[api!(FindCoordinatorRequest => find_coordinator)];

pub(crate) struct Groups {}

impl Groups {
    pub(crate) fn start(_: &Arc<Node>) -> Arc<Groups> {
        Arc::new(Groups {})
    }
}

async fn find_coordinator(call: Call, request: FindCoordinatorRequest) -> Result<FindCoordinatorResponse, Close> {
    let state = call.broker.node.state();
    let find = |key: StrBytes| match state.steering(None).owner(sakia_records::crc32c(key.as_bytes()).into()) {
        Some(member) => {
            let (host, port) = address_of(member);
            Coordinator::default().with_key(key).with_node_id(member.node_id().into()).with_host(host).with_port(port)
        }
        None => Coordinator::default().with_key(key).with_error_code(ResponseError::CoordinatorNotAvailable.code()),
    };
    let response = FindCoordinatorResponse::default();
    if call.version >= 4 {
        return Ok(response.with_coordinators(request.coordinator_keys.into_iter().map(find).collect()));
    }
    let Coordinator { error_code, node_id, host, port, .. } = find(request.key);
    Ok(response.with_error_code(error_code).with_node_id(node_id).with_host(host).with_port(port))
}
