//! One handler per group API. Requests that change members or offsets need the coordinator; any broker serves the rest.

pub(super) mod admin;
pub(super) mod commit;
pub(super) mod describe;
pub(super) mod fetch;
pub(super) mod find;
pub(super) mod membership;

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::GroupId;
use sakia_wal::Unsettled;

use crate::api::Close;
use crate::handlers::{Failure, within_admin_limit};

/// Clients of groups retry this code whatever the request, and conclude nothing from it.
fn unavailable(unsettled: Unsettled) -> Failure {
    Failure::new(ResponseError::CoordinatorNotAvailable, unsettled)
}

/// The code for the failure of [`crate::api::Call::execute`].
fn retriable(failure: Failure) -> Failure {
    if failure.is(ResponseError::RequestTimedOut) { unavailable(Unsettled) } else { failure }
}

/// Each group once, so that a short request cannot ask for a long answer many times over.
fn distinct(mut ids: Vec<GroupId>) -> Result<Vec<GroupId>, Close> {
    within_admin_limit(ids.len())?;
    let mut seen = BTreeSet::new();
    ids.retain(|id| seen.insert(id.clone()));
    Ok(ids)
}
