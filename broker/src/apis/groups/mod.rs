//! One handler per group API. Requests that change members or offsets need the coordinator; any broker serves the rest.

pub(super) mod admin;
pub(super) mod commit;
pub(super) mod describe;
pub(super) mod fetch;
pub(super) mod find;
pub(super) mod membership;

use std::collections::BTreeSet;

use sakia_protocol::messages::GroupId;
use sakia_protocol::{Failure, ResponseError};
use sakia_wal::OutcomeUnknown;

use crate::call::Call;

/// Clients of groups retry this code whatever the request, and conclude nothing from it.
pub(super) fn unavailable(unknown: OutcomeUnknown) -> Failure {
    Failure::new(ResponseError::CoordinatorNotAvailable, unknown)
}

/// The code for the failure of [`crate::call::Call::execute`].
pub(super) fn retriable(failure: Failure) -> Failure {
    if failure.is(ResponseError::RequestTimedOut) { unavailable(OutcomeUnknown) } else { failure }
}

/// Clients take either refusal as final, so only a fresh state may give it (R6).
pub(super) async fn check_share_group(call: &Call, id: &str) -> Result<(), Failure> {
    let node = &call.services.node;
    if node.state().check_share_group(id).is_err() {
        node.barrier().await.map_err(unavailable)?.check_share_group(id)?;
    }
    Ok(())
}

/// Each group once, so that a short request cannot ask for a long answer many times over.
fn distinct(mut ids: Vec<GroupId>) -> Vec<GroupId> {
    let mut seen = BTreeSet::new();
    ids.retain(|id| seen.insert(id.clone()));
    ids
}
