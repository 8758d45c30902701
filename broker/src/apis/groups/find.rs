//! FindCoordinator.

use sakia_auth::{Operation, Resource};
use sakia_kernels::coordinator::{CoordinatorAdmission, CoordinatorFacts, find_coordinator_admission};
use sakia_protocol::messages::find_coordinator_response::Coordinator;
use sakia_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use sakia_protocol::protocol::StrBytes;
use sakia_protocol::{Failure, ResponseError};
use sakia_state::limits::GROUP_ID_BYTES_MAX;

use crate::call::{Call, Close};

const BATCHED_VERSION: i16 = 4;
const TRANSACTION_KEY: i8 = 1;

pub(in crate::apis) async fn find_coordinator(
    call: Call,
    request: FindCoordinatorRequest,
) -> Result<FindCoordinatorResponse, Close> {
    let state = call.services.node.state();
    let steering = state.steering(None);
    let live_brokers = state.members().count();
    let reachable = call.steering(&state, None);
    let find = |key: StrBytes| {
        let facts = CoordinatorFacts {
            key_type: request.key_type,
            key_bytes: key.len(),
            group_id_bytes_max: GROUP_ID_BYTES_MAX,
            live_brokers,
        };
        let away = || Failure::new(ResponseError::CoordinatorNotAvailable, "no broker has joined the cluster yet");
        let is_transaction = request.key_type == TRANSACTION_KEY;
        let resource = if is_transaction { Resource::TransactionalId(&key) } else { Resource::Group(&key) };
        let found =
            call.authorize(Operation::Describe, resource).and_then(|()| match find_coordinator_admission(facts) {
                // Any broker can coordinate a transaction, but only one a group.
                CoordinatorAdmission::Admit if is_transaction => reachable.coordinator(&key).ok_or_else(away),
                CoordinatorAdmission::Admit => steering.coordinator(&key).ok_or_else(away),
                CoordinatorAdmission::NotAvailable => Err(away()),
                CoordinatorAdmission::UnknownKeyType => {
                    Err(Failure::new(ResponseError::InvalidRequest, "only groups and transactions have coordinators"))
                }
                CoordinatorAdmission::InvalidGroupId => Err(Failure::new(
                    ResponseError::InvalidGroupId,
                    format_args!("a group id has at most {GROUP_ID_BYTES_MAX} bytes"),
                )),
            });
        let unreachable =
            || Failure::new(ResponseError::CoordinatorNotAvailable, "the coordinator lacks this listener");
        let found = found.and_then(|member| Ok((member.node_id(), call.address_of(member).ok_or_else(unreachable)?)));
        let (node_id, (host, port)) = found.clone().unwrap_or((-1, (StrBytes::default(), -1)));
        let Failure { code, message } = Failure::of(found);
        let coordinator = Coordinator::default().with_key(key).with_error_code(code).with_error_message(message);
        coordinator.with_node_id(node_id.into()).with_host(host).with_port(port)
    };
    let response = FindCoordinatorResponse::default();
    if call.version >= BATCHED_VERSION {
        return Ok(response.with_coordinators(request.coordinator_keys.into_iter().map(find).collect()));
    }
    let Coordinator { error_code, error_message, node_id, host, port, .. } = find(request.key);
    let response = response.with_error_code(error_code).with_error_message(error_message);
    Ok(response.with_node_id(node_id).with_host(host).with_port(port))
}
