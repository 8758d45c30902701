//! DescribeUserScramCredentials and AlterUserScramCredentials. A salted password goes no further than its handler.

use std::collections::BTreeMap;

use futures::future::join_all;
use sakia_auth::sasl::scram;
use sakia_auth::{Operation, Resource};
use sakia_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use sakia_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use sakia_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse, DescribeUserScramCredentialsRequest,
    DescribeUserScramCredentialsResponse,
};
use sakia_protocol::{Failure, ResponseError, text};
use sakia_state::proto::{UserChange, security_command};

use super::items::within_admin_limit;
use crate::call::{Call, Close};

pub(super) async fn describe_users(
    call: Call,
    request: DescribeUserScramCredentialsRequest,
) -> Result<DescribeUserScramCredentialsResponse, Close> {
    let asked = request.users.unwrap_or_default();
    within_admin_limit(asked.len())?;
    let response = DescribeUserScramCredentialsResponse::default().with_error_message(None);
    if let Err(Failure { code, message }) = call.authorize(Operation::Describe, Resource::Cluster) {
        return Ok(response.with_error_code(code).with_error_message(message));
    }
    let state = call.services.node.barrier().await?;
    let mut times_named = BTreeMap::<&str, usize>::new();
    asked.iter().for_each(|user| *times_named.entry(&user.name).or_default() += 1);
    if asked.is_empty() {
        times_named.extend(state.users().map(|(name, _)| (name, 1)));
    }
    let results = times_named.into_iter().map(|(name, times)| {
        let result = DescribeUserScramCredentialsResult::default().with_user(text(name)).with_error_message(None);
        let Failure { code, message } = match state.verifiers(name) {
            _ if times > 1 => Failure::new(ResponseError::DuplicateResource, "the request names it more than once"),
            [] => Failure::new(ResponseError::ResourceNotFound, "the user does not exist"),
            verifiers => {
                let described = verifiers.iter().map(|verifier| {
                    CredentialInfo::default()
                        .with_mechanism(verifier.mechanism as i8)
                        .with_iterations(verifier.iterations)
                });
                return result.with_credential_infos(described.collect());
            }
        };
        result.with_error_code(code).with_error_message(message)
    });
    Ok(response.with_results(results.collect()))
}

pub(super) async fn alter_users(
    call: Call,
    request: AlterUserScramCredentialsRequest,
) -> Result<AlterUserScramCredentialsResponse, Close> {
    within_admin_limit(request.deletions.len() + request.upsertions.len())?;
    let allowed =
        call.authorize(Operation::Alter, Resource::Cluster).inspect_err(call.refused("user.change", "cluster"));
    let mut changes = BTreeMap::<String, UserChange>::new();
    for deletion in &request.deletions {
        changes.entry(deletion.name.to_string()).or_default().deleted.push(deletion.mechanism.into());
    }
    for new in &request.upsertions {
        let verifier = scram::verifier(new.mechanism.into(), new.iterations, &new.salt, &new.salted_password);
        changes.entry(new.name.to_string()).or_default().stored.push(verifier);
    }
    let call = &call;
    let allowed = &allowed;
    let results = changes.into_iter().map(|(name, change)| async move {
        let result = AlterUserScramCredentialsResult::default().with_user(text(&name));
        let changed = async {
            allowed.clone()?;
            call.execute(security_command::Kind::ChangeUser(UserChange { name, ..change }).into()).await
        };
        let Failure { code, message } = Failure::of(changed.await);
        result.with_error_code(code).with_error_message(message)
    });
    Ok(AlterUserScramCredentialsResponse::default().with_results(join_all(results).await))
}
