//! Rewind, the API of `sakia cut`, `sakia topic undelete` and `sakia fork`.

use sakia_auth::{Operation, Resource};
use sakia_protocol::Failure;
use sakia_protocol::rewind::{Action, RewindRequest, RewindResponse};
use tokio::time::timeout;

use crate::call::{COMMAND_TIMEOUT, Call, Close, timed_out};

pub(super) async fn rewind(call: Call, request: RewindRequest) -> Result<RewindResponse, Close> {
    let may_alter = |action, resource| {
        call.authorize(Operation::Alter, Resource::Cluster).inspect_err(call.refused(action, resource))
    };
    let answered = async {
        match Action::try_from(request.action) {
            // A cut's offsets in a topic tell no more than ListOffsets does.
            Ok(Action::ShowCut) if !request.topics.is_empty() => {
                call.authorize_all(Operation::Describe, request.topics.iter().map(|topic| Resource::Topic(topic)))?
            }
            Ok(Action::ListCuts | Action::ShowCut | Action::ListDeleted | Action::ShowUndelete | Action::ShowFork) => {
                call.authorize(Operation::Describe, Resource::Cluster)?
            }
            Ok(Action::TakeCut) => may_alter("cut.take", &request.name)?,
            Ok(Action::DefineCut) => may_alter("cut.define", &request.name)?,
            Ok(Action::DeleteCut) => may_alter("cut.delete", &request.name)?,
            Ok(Action::Undelete) => may_alter("topic.undelete", &request.name)?,
            Ok(Action::CancelUndelete) => may_alter("topic.undelete.cancel", &request.name)?,
            Ok(Action::DetachFork) => may_alter("fork.detach", "cluster")?,
            Err(_) => call.authorize(Operation::Alter, Resource::Cluster)?,
        }
        let answer = timeout(COMMAND_TIMEOUT, call.services.rewinder.answer(&request, call.actor()));
        answer.await.map_err(|_| timed_out(sakia_wal::OutcomeUnknown))?
    };
    Ok(answered.await.unwrap_or_else(|Failure { code, message }| RewindResponse {
        error_code: code.into(),
        error_message: message.unwrap_or_default().to_string(),
        ..RewindResponse::default()
    }))
}
