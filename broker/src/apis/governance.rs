//! Governance, the API of `sakia freeze` and `sakia approval`.

use sakia_auth::{Operation, Resource};
use sakia_protocol::Failure;
use sakia_protocol::governance::{GovernanceRequest, GovernanceResponse};
use sakia_state::format::Needs;
use sakia_state::proto::governance_command::{Kind, Request};
use sakia_state::proto::{Step, outcome, step};

use crate::call::{Call, Close, timed_out};

const NEEDS: Needs = Needs { format: 2, what: "a freeze or an approver" };

pub(super) async fn governance(call: Call, request: GovernanceRequest) -> Result<GovernanceResponse, Close> {
    Ok(answer(&call, request).await.unwrap_or_else(|Failure { code, message }| GovernanceResponse {
        error_code: code.into(),
        error_message: message.unwrap_or_default().to_string(),
        ..GovernanceResponse::default()
    }))
}

async fn answer(call: &Call, request: GovernanceRequest) -> Result<GovernanceResponse, Failure> {
    let GovernanceRequest { step, signature, permit, lists_freezes, lists_proposals } = request;
    // A signature is its own authority, so an approver need be no administrator.
    let operation = match step.as_ref().map(|step| &step.kind) {
        None | Some(Some(step::Kind::Propose(_) | step::Kind::Approve(_))) => Operation::Describe,
        Some(Some(step::Kind::Withdraw(_))) if signature.is_some() => Operation::Describe,
        Some(_) => Operation::Alter,
    };
    let allowed = call.authorize(operation, Resource::Cluster);
    match step.as_ref().and_then(Step::attempt) {
        Some((action, resource)) => allowed.inspect_err(call.refused(action, &resource))?,
        None => allowed?,
    }
    let node = &call.services.node;
    let cluster_id = node.bucket().cluster_id().to_be_bytes().to_vec();
    let mut frozen = None;
    let state = if step.is_some() {
        // Or the refusal would name a field of the command.
        if node.state().format() < NEEDS.format {
            NEEDS.check(node.barrier().await.map_err(timed_out)?.format())?;
        }
        let command = Kind::Request(Request { step, signature, cluster_id: cluster_id.clone() });
        if let outcome::Kind::Frozen(outcome) = call.execute(command.into()).await? {
            frozen = Some(outcome);
        }
        node.state()
    } else {
        node.barrier().await.map_err(timed_out)?
    };
    let now = node.now();
    let prefixes = state.policy().prefixes.iter().filter(|_| lists_proposals);
    Ok(GovernanceResponse {
        cluster_id,
        cluster_ms: now.cluster_ms,
        wall_ms: now.wall_ms,
        slot: state.slot().0,
        frozen,
        permit: permit.map(|permit| state.complete_permit(&permit)).transpose()?,
        freezes: state.freezes().filter(|_| lists_freezes).cloned().collect(),
        policy: lists_proposals.then(|| state.policy().clone()),
        unused_prefixes: prefixes.filter(|prefix| state.topics_with_prefix(prefix).next().is_none()).cloned().collect(),
        proposals: state.proposals().filter(|_| lists_proposals).cloned().collect(),
        ..GovernanceResponse::default()
    })
}
