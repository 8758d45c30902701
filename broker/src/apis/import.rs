//! Import, the API of `sakia import`.

use sakia_auth::{Operation, Resource};
use sakia_protocol::import::{Action, ImportRequest, ImportResponse};
use sakia_protocol::{Failure, ResponseError};

use crate::call::{Call, Close};

pub(super) async fn import(call: Call, request: ImportRequest) -> Result<ImportResponse, Close> {
    let answered = async {
        let only_looks = request.action == Action::Status as i32;
        let allowed =
            call.authorize(if only_looks { Operation::Describe } else { Operation::Alter }, Resource::Cluster);
        match Action::try_from(request.action) {
            Ok(Action::Start) => allowed.inspect_err(call.refused("import.start", "cluster"))?,
            Ok(Action::Stop) => allowed.inspect_err(call.refused("import.stop", "cluster"))?,
            Ok(Action::Promote) => allowed.inspect_err(call.refused("import.promote", "cluster"))?,
            _ => allowed?,
        }
        call.services.importer.answer(&request, &call.actor()).await.map_err(|error| match error.is_retriable() {
            true => Failure::new(ResponseError::NetworkException, error),
            false => Failure::new(ResponseError::InvalidRequest, error),
        })
    };
    Ok(answered.await.unwrap_or_else(|Failure { code, message }| ImportResponse {
        error_code: code.into(),
        error_message: message.unwrap_or_default().to_string(),
        ..ImportResponse::default()
    }))
}
