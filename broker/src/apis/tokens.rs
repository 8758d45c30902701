//! Creating, renewing, expiring and describing delegation tokens, with Kafka's checks in Kafka's order.

use std::collections::BTreeSet;
use std::time::Duration;

use sakia_auth::delegation::{self, DelegationConfig};
use sakia_auth::{Operation, Resource};
use sakia_protocol::messages::describe_delegation_token_response::{
    DescribedDelegationToken, DescribedDelegationTokenRenewer,
};
use sakia_protocol::messages::{
    CreateDelegationTokenRequest, CreateDelegationTokenResponse, DescribeDelegationTokenRequest,
    DescribeDelegationTokenResponse, ExpireDelegationTokenRequest, ExpireDelegationTokenResponse,
    RenewDelegationTokenRequest, RenewDelegationTokenResponse,
};
use sakia_protocol::protocol::StrBytes;
use sakia_protocol::{Failure, ResponseError, text};
use sakia_state::proto::{ChangeToken, CreateToken, DelegationToken, Refusal, outcome, token_command};
use sakia_state::security::USER_PREFIX;

use super::items::within_admin_limit;
use crate::call::{Call, Close};

/// The one type of principal that there is.
const USER: &str = "User";
const NO_TIME: i64 = -1;

/// A token must not renew itself, or make another.
fn check_login(call: &Call) -> Result<(), Failure> {
    let session = &call.client.session;
    if session.is_anonymous() || session.delegation_token().is_some() {
        let reason = "a request about delegation tokens needs a login, and not one with such a token";
        return Err(Failure::new(ResponseError::DelegationTokenRequestNotAllowed, reason));
    }
    Ok(())
}

fn config(call: &Call) -> Result<&DelegationConfig, Failure> {
    let reason = "delegation tokens are off; give every broker the same --delegation-token-secret-file";
    let config = call.services.config.security.delegation.as_ref();
    config.ok_or_else(|| Failure::new(ResponseError::DelegationTokenAuthDisabled, reason))
}

fn log_refusal(call: &Call, reason: &str) {
    if call.begin_acting().is_ok() {
        call.services
            .authenticator
            .refusals
            .request_refused(call.principal().host, &format!("{}: {reason}", call.principal().name));
    }
}

/// These responses have no room for a message, so it goes to the log.
fn code_of(call: &Call, failure: Failure) -> i16 {
    failure.message.iter().for_each(|reason| log_refusal(call, reason));
    failure.code
}

async fn execute(call: &Call, command: token_command::Kind, event: &'static str) -> Result<DelegationToken, Failure> {
    let outcome::Kind::Token(token) = call.execute(command.into()).await? else {
        return Err(Refusal::unsupported().into());
    };
    delegation::count(event);
    Ok(token)
}

/// By the journal's offset, so that every broker gives the same time.
fn wall_ms(call: &Call, cluster_ms: i64) -> i64 {
    call.services.node.state().moment(cluster_ms).wall_ms
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

fn name_of(principal: &str) -> StrBytes {
    text(principal.strip_prefix(USER_PREFIX).unwrap_or(principal))
}

pub(super) async fn create(
    call: Call,
    request: CreateDelegationTokenRequest,
) -> Result<CreateDelegationTokenResponse, Close> {
    within_admin_limit(request.renewers.len())?;
    let session = &call.client.session;
    let requester = call.principal().name;
    let (owner_type, owner_name) = match request.owner_principal_name.as_deref() {
        None | Some("") => (USER, session.user()),
        Some(name) => (request.owner_principal_type.as_deref().unwrap_or_default(), name),
    };
    let created = async {
        check_login(&call)?;
        let owner = format!("{owner_type}:{owner_name}");
        if owner != requester {
            call.authorize(Operation::CreateTokens, Resource::User(&owner))
                .inspect_err(call.refused("token.create", &owner))?;
        }
        if owner_type != USER || request.renewers.iter().any(|it| it.principal_type.as_str() != USER) {
            return Err(Failure::new(ResponseError::InvalidPrincipalType, "a token's owner and renewers are users"));
        }
        let config = config(&call)?;
        let node = &call.services.node;
        let id = delegation::new_id(node.host().random_u128());
        let hmac = config.hmac(node.bucket().cluster_id(), &id);
        let token = DelegationToken {
            id,
            digest: delegation::digest_of(&hmac),
            owner,
            requester: requester.into(),
            renewers: request.renewers.iter().map(|it| format!("{USER_PREFIX}{}", &*it.principal_name)).collect(),
            ..DelegationToken::default()
        };
        // Before the command is sent, so that the sequencer is handed no oversized one.
        token.check()?;
        let create = CreateToken {
            token: Some(token),
            lifetime_ms: request.max_lifetime_ms,
            lifetime_max_ms: millis(config.lifetime_max),
            period_max_ms: millis(config.period_max),
            needs_user: session.has_password(),
        };
        Ok((execute(&call, token_command::Kind::Create(create), "create").await?, hmac))
    };
    let response = CreateDelegationTokenResponse::default()
        .with_principal_type(text(owner_type))
        .with_principal_name(text(owner_name));
    let response = match call.version {
        ..3 => response,
        _ => response
            .with_token_requester_principal_type(text(USER))
            .with_token_requester_principal_name(name_of(requester)),
    };
    Ok(match created.await {
        Ok((token, hmac)) => response
            .with_issue_timestamp_ms(token.issued_ms)
            .with_expiry_timestamp_ms(wall_ms(&call, token.expiry_ms))
            .with_max_timestamp_ms(wall_ms(&call, token.max_ms))
            .with_token_id(token.id.into())
            .with_hmac(hmac.into()),
        Err(failure) => response
            .with_error_code(code_of(&call, failure))
            .with_issue_timestamp_ms(NO_TIME)
            .with_expiry_timestamp_ms(NO_TIME)
            .with_max_timestamp_ms(NO_TIME),
    })
}

/// The error code, and the new expiry.
async fn change(call: &Call, hmac: &[u8], renews: bool, period_ms: i64) -> Result<(i16, i64), Close> {
    // A row with no permissions does not have this done for it.
    call.confirm_user().await?;
    let changed = async {
        check_login(call)?;
        let period_max_ms = millis(config(call)?.period_max);
        let digest = delegation::digest_of(hmac);
        let change = ChangeToken { digest, principal: call.principal().name.into(), renews, period_ms, period_max_ms };
        execute(call, token_command::Kind::Change(change), if renews { "renew" } else { "expire" }).await
    };
    Ok(match changed.await {
        Ok(token) => (0, wall_ms(call, token.expiry_ms)),
        Err(failure) => (code_of(call, failure), NO_TIME),
    })
}

pub(super) async fn renew(
    call: Call,
    request: RenewDelegationTokenRequest,
) -> Result<RenewDelegationTokenResponse, Close> {
    let (code, expiry_ms) = change(&call, &request.hmac, true, request.renew_period_ms).await?;
    Ok(RenewDelegationTokenResponse::default().with_error_code(code).with_expiry_timestamp_ms(expiry_ms))
}

pub(super) async fn expire(
    call: Call,
    request: ExpireDelegationTokenRequest,
) -> Result<ExpireDelegationTokenResponse, Close> {
    let (code, expiry_ms) = change(&call, &request.hmac, false, request.expiry_time_period_ms).await?;
    Ok(ExpireDelegationTokenResponse::default().with_error_code(code).with_expiry_timestamp_ms(expiry_ms))
}

pub(super) async fn describe(
    call: Call,
    request: DescribeDelegationTokenRequest,
) -> Result<DescribeDelegationTokenResponse, Close> {
    within_admin_limit(request.owners.as_ref().map_or(0, Vec::len))?;
    let response = DescribeDelegationTokenResponse::default();
    let config = match check_login(&call).and_then(|()| config(&call)) {
        Ok(config) => config,
        Err(failure) => return Ok(response.with_error_code(code_of(&call, failure))),
    };
    let asked: Option<BTreeSet<String>> = request
        .owners
        .map(|owners| owners.iter().map(|it| format!("{}:{}", &*it.principal_type, &*it.principal_name)).collect());
    let node = &call.services.node;
    let state = node.barrier().await?;
    let now_ms = node.now().cluster_ms;
    let is_shown = |token: &&DelegationToken| {
        token.left_ms(now_ms).is_some()
            && asked.as_ref().is_none_or(|asked| token.principals().any(|it| asked.contains(it)))
            && (token.principals().any(|it| it == call.principal().name)
                || call.may(Operation::DescribeTokens, Resource::User(&token.owner))
                // Policies often allow Describe on everything, and the HMAC is a password.
                || (call.inquiry.is_none() && call.may(Operation::Describe, Resource::DelegationToken(&token.id))))
    };
    call.ask_ahead(|| state.tokens().filter(is_shown).for_each(drop)).await;
    let tokens: Vec<_> = state.tokens().filter(is_shown).map(|token| description(&call, config, token)).collect();
    if tokens.iter().any(|token| token.hmac.is_empty()) {
        log_refusal(&call, delegation::OTHER_SECRET);
    }
    Ok(response.with_tokens(tokens))
}

/// A token that was made with another secret gets no HMAC, since a wrong one would look like a right one.
fn description(call: &Call, config: &DelegationConfig, token: &DelegationToken) -> DescribedDelegationToken {
    let hmac = config.hmac_of(call.services.node.bucket().cluster_id(), token).unwrap_or_default();
    let renewers = token.renewers.iter().map(|renewer| {
        DescribedDelegationTokenRenewer::default().with_principal_type(text(USER)).with_principal_name(name_of(renewer))
    });
    let described = DescribedDelegationToken::default()
        .with_principal_type(text(USER))
        .with_principal_name(name_of(&token.owner))
        .with_issue_timestamp(token.issued_ms)
        .with_expiry_timestamp(wall_ms(call, token.expiry_ms))
        .with_max_timestamp(wall_ms(call, token.max_ms))
        .with_token_id(text(&token.id))
        .with_hmac(hmac.into())
        .with_renewers(renewers.collect());
    match call.version {
        ..3 => described,
        _ => described
            .with_token_requester_principal_type(text(USER))
            .with_token_requester_principal_name(name_of(&token.requester)),
    }
}
