//! Users who log in and use one topic, while an administrator changes their passwords and their grants.
//!
//! Every other client is `ANONYMOUS`, which is a superuser.

use std::sync::Arc;

use futures::future::{join, join_all, join3};
use sakia_protocol::ResponseError::*;
use sakia_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use sakia_protocol::messages::create_acls_request::AclCreation;
use sakia_protocol::messages::delete_acls_request::DeleteAclsFilter;
use sakia_protocol::messages::{
    AlterUserScramCredentialsRequest, CreateAclsRequest, CreateDelegationTokenRequest, DeleteAclsRequest,
    ExpireDelegationTokenRequest,
};
use sakia_protocol::text;
use sakia_records::batches;
use sakia_state::proto::{Acl, AclOperation, PatternType, Permission, ResourceType, ScramMechanism};

use super::batch::{Author, Batch};
use super::consumer::{LATEST, Reader, list_offsets_request};
use super::login::{log_in, log_in_with_token, salted_password};
use super::{Client, admin, producer};
use crate::faults;
use crate::judge::{Place, Policy, Rules};
use crate::run::Check;
use crate::world::World;

const TOPIC: &str = "secret";
/// The last one never gets a grant.
const USERS: [&str; 3] = ["ann", "bob", "eve"];
const OPERATIONS: [AclOperation; 3] = [AclOperation::Read, AclOperation::Write, AclOperation::Describe];
/// So long may a broker take to heed a change.
const HEEDED_MS: i64 = 1000;

pub(super) async fn serve(world: &Arc<World>) -> Place {
    let mut client = Client::new(world, "warden").with_long_timeout();
    let place = admin::create(&mut client, TOPIC, Policy::Keep, 1).await[0];
    let administering = async {
        for user in USERS {
            change_user(&mut client, user, true).await;
        }
        for user in &USERS[..2] {
            change_acl(&mut client, acl(user, AclOperation::All, TOPIC, Permission::Allow), true).await;
        }
        while client.rest().await {
            match client.dice().percent(25) {
                true => revoke_unseen(&client, place).await,
                false => administer(&mut client).await,
            };
            // It wakes the fetches that wait.
            producer::write_one(&mut client, place).await;
        }
    };
    let users = USERS.map(|user| work(Client::new(world, user).logging_in(), place));
    let delegating = async {
        let mut owner = Client::new(world, USERS[1]).logging_in();
        while owner.rest().await {
            delegate(&mut owner, place).await;
        }
    };
    join3(administering, delegating, join_all(users)).await;
    place
}

fn acl(user: &str, operation: AclOperation, name: &str, permission: Permission) -> Acl {
    Acl {
        principal: format!("User:{user}"),
        resource_type: ResourceType::Topic.into(),
        resource_name: name.into(),
        pattern_type: if [TOPIC, "*"].contains(&name) { PatternType::Literal } else { PatternType::Prefixed }.into(),
        host: "*".into(),
        operation: operation.into(),
        permission: permission.into(),
    }
}

async fn administer(client: &mut Client) -> Option<()> {
    let rules = client.world.witness.lock().access.newest().clone();
    let user = client.dice().pick(&USERS);
    match client.dice().within(0..10) {
        _ if !rules.salts.contains_key(user) && client.dice().percent(60) => change_user(client, user, true).await,
        choice @ 0..3 => change_user(client, user, choice > 0).await,
        3..7 if !rules.acls.is_empty() => change_acl(client, client.dice().pick(&rules.acls), false).await,
        _ => {
            let dice = client.dice();
            let operation = dice.pick(&[AclOperation::All, AclOperation::Read, AclOperation::Write]);
            let permission = if dice.percent(20) { Permission::Deny } else { Permission::Allow };
            let acl = acl(dice.pick(&USERS[..2]), operation, dice.pick(&[TOPIC, "*", "sec", "other"]), permission);
            change_acl(client, acl, true).await
        }
    }
}

/// Chance seldom has a broker miss just the entry that takes something away. So a user's broker is cut off first.
async fn revoke_unseen(client: &Client, place: Place) -> Option<()> {
    let world = Arc::clone(&client.world);
    let dice = &world.run.dice;
    let sequencer = world.sequencer()?.position;
    let client = &mut Client::new(&world, &client.name).pinned_to(sequencer);
    let others: Vec<usize> = (0..world.plan.brokers).filter(|position| *position != sequencer).collect();
    let position = (!others.is_empty()).then(|| dice.pick(&others))?;
    let user = dice.pick(&USERS[..2]);
    let salt = world.witness.lock().access.newest().salts.get(user).cloned()?;
    let mut victim = Client::new(&world, user).logging_in().pinned_to(position);
    // A fetch from the log's end is one that the broker can answer by itself.
    let mut reader = Reader::new(place, world.ledger.lock().end(place), false);
    log_in(&mut victim, salt).await?;
    faults::cut_off(&world, position);
    world.outside.start(async move {
        for _ in 0..10 {
            victim.world.run.wait(100..400).await;
            if victim.position().is_some() {
                use_topic(&mut victim, &mut reader, AclOperation::Read, None).await;
            }
        }
    });
    // The next entry may still reach it, by a call that was already waiting.
    producer::write_one(client, place).await;
    match dice.within(0..3) {
        0 => change_acl(client, acl(user, AclOperation::Read, TOPIC, Permission::Deny), true).await,
        choice => change_user(client, user, choice == 1).await,
    }
}

/// Gives the user a new password, or deletes it. The new and the old one are tried at once on every broker.
async fn change_user(client: &mut Client, user: &'static str, exists: bool) -> Option<()> {
    let salt = exists.then(|| client.dice().roll().to_be_bytes().repeat(2));
    let mechanism = ScramMechanism::Sha256 as i8;
    let mut request = AlterUserScramCredentialsRequest::default();
    match &salt {
        Some(salt) => request.upsertions.push(
            (ScramCredentialUpsertion::default().with_name(user.into()).with_mechanism(mechanism))
                .with_iterations(4096)
                .with_salted_password(salted_password(salt).into())
                .with_salt(salt.clone().into()),
        ),
        None => {
            request.deletions.push(ScramCredentialDeletion::default().with_name(user.into()).with_mechanism(mechanism));
        }
    }
    let old = client.world.witness.lock().access.newest().salts.get(user).cloned();
    let asked_ms = client.world.run.now_ms();
    let code = client.call(0, &request).await?.results.first()?.error_code;
    acknowledged(client, code, asked_ms, |rules| rules.salts.get(user) == salt.as_ref())?;
    client.world.run.count(if exists { "passwords set" } else { "users deleted" });
    let world = &client.world;
    for position in 0..world.plan.brokers {
        for salt in salt.iter().chain(&old).cloned() {
            let mut client = Client::new(world, user).logging_in().pinned_to(position);
            world.outside.start(async move {
                log_in(&mut client, salt).await;
            });
        }
    }
    Some(())
}

async fn change_acl(client: &mut Client, acl: Acl, exists: bool) -> Option<()> {
    let asked_ms = client.world.run.now_ms();
    let code = if exists {
        let row = (AclCreation::default().with_principal(text(&acl.principal)).with_host(text(&acl.host)))
            .with_resource_type(acl.resource_type as i8)
            .with_resource_name(text(&acl.resource_name))
            .with_resource_pattern_type(acl.pattern_type as i8)
            .with_operation(acl.operation as i8)
            .with_permission_type(acl.permission as i8);
        client.call(3, &CreateAclsRequest::default().with_creations(vec![row])).await?.results.first()?.error_code
    } else {
        let row =
            (DeleteAclsFilter::default().with_principal_filter(Some(text(&acl.principal))).with_host_filter(None))
                .with_resource_type_filter(acl.resource_type as i8)
                .with_resource_name_filter(Some(text(&acl.resource_name)))
                .with_pattern_type_filter(acl.pattern_type as i8)
                .with_operation(acl.operation as i8)
                .with_permission_type(acl.permission as i8);
        let response = client.call(3, &DeleteAclsRequest::default().with_filters(vec![row])).await?;
        let result = response.filter_results.first()?;
        result.matching_acls.iter().map(|it| it.error_code).fold(result.error_code, i16::max)
    };
    acknowledged(client, code, asked_ms, |rules| rules.acls.contains(&acl) == exists)?;
    client.world.run.count(if exists { "ACLs created" } else { "ACLs deleted" });
    Some(())
}

/// A change that is acknowledged is in the journal.
fn acknowledged(client: &Client, code: i16, asked_ms: i64, holds: impl Fn(&Rules) -> bool) -> Option<()> {
    client
        .error("change access", code, &[RequestTimedOut, ResourceNotFound, DelegationTokenNotFound])
        .is_none()
        .then_some(())?;
    let is_stored = client.world.witness.lock().access.has_held(asked_ms, holds);
    client.demand(is_stored, Check::Lost, format_args!("a change of access is not in the journal"));
    Some(())
}

/// It stays on one connection for long, so that it sees what a broker does that has lost touch with the others.
async fn work(mut client: Client, place: Place) {
    let world = Arc::clone(&client.world);
    let mut known = Vec::new();
    let mut reader = Reader::new(place, 0, false);
    while world.healed.run_until_cancelled(world.run.wait(50..700)).await.is_some() {
        let present = world.witness.lock().access.newest().salts.get(&client.name).cloned();
        known.extend(present.filter(|salt| !known.contains(salt)));
        if client.position().is_some() && client.dice().percent(92) {
            let operation = client.dice().pick(&OPERATIONS);
            use_topic(&mut client, &mut reader, operation, None).await;
        } else if client.dice().percent(5) {
            client.hang_up();
            let is_served = client.call(7, &list_offsets_request(place, LATEST, false)).await.is_some();
            client.demand(!is_served, Check::Unauthorized, format_args!("a request is answered with no login"));
        } else if let Some(newest) = known.last() {
            let salt = if client.dice().percent(80) { newest.clone() } else { client.dice().pick(&known) };
            log_in(&mut client, salt).await;
        }
    }
}

/// Lets a job work with a token of its user's, which runs out, is expired, or ends with that user.
async fn delegate(owner: &mut Client, place: Place) -> Option<()> {
    let world = Arc::clone(&owner.world);
    let run = &world.run;
    let salt = world.witness.lock().access.newest().salts.get(&owner.name).cloned()?;
    log_in(owner, salt).await?;
    let is_brief = run.dice.percent(30);
    let request = CreateDelegationTokenRequest::default().with_max_lifetime_ms(if is_brief { 1500 } else { -1 });
    let token = owner.call(3, &request).await?;
    let handled = [RequestTimedOut, UnsupportedVersion, DelegationTokenAuthorizationFailed];
    owner.error("create token", token.error_code, &handled).is_none().then_some(())?;
    let mut job = Client::new(&world, &owner.name).logging_in();
    log_in_with_token(&mut job, &token, is_brief).await?;
    let position = job.position()?;
    let mut reader = Reader::new(place, world.ledger.lock().end(place), false);
    let working = async {
        while job.position().is_some() && !world.healed.is_cancelled() {
            run.wait(50..500).await;
            use_topic(&mut job, &mut reader, AclOperation::Read, Some(&token.token_id)).await;
        }
    };
    let ending = async {
        world.healed.run_until_cancelled(run.wait(0..3000)).await.filter(|()| !is_brief)?;
        if owner.position() != Some(position) && run.dice.percent(20) {
            faults::cut_off(&world, position);
        }
        let asked_ms = run.now_ms();
        let request =
            ExpireDelegationTokenRequest::default().with_hmac(token.hmac.clone()).with_expiry_time_period_ms(-1);
        let code = owner.call(2, &request).await?.error_code;
        acknowledged(owner, code, asked_ms, |rules| !rules.has_token(&token.token_id))
    };
    join(working, ending).await.1
}

/// `token` is the id of the one that the client has logged in with.
async fn use_topic(
    client: &mut Client,
    reader: &mut Reader,
    operation: AclOperation,
    token: Option<&str>,
) -> Option<()> {
    let place = reader.place;
    let world = Arc::clone(&client.world);
    let user = client.name.clone();
    let asked_ms = world.run.now_ms();
    // A fetch that waits must heed what changes meanwhile, so it counts from when its newest record was sent.
    let mut served_ms = asked_ms;
    let answer = async {
        let code = match operation {
            AclOperation::Write => {
                let batch = Batch::new(client, place, Author::default());
                let sent = batch.send_once(client, 9, &batch.request(), &[TopicAuthorizationFailed]).await;
                return Some(sent.err().filter(|_| sent != Err(PolicyViolation)));
            }
            AclOperation::Read => {
                let request = reader.request(client.dice().pick(&[0, 0, 0, 0, 3000]));
                let response = client.call(16, &request).await?;
                let data = response.responses.first()?.partitions.first()?;
                let newest = batches(data.records.as_deref().unwrap_or_default()).flatten().last();
                served_ms = newest.map_or(asked_ms, |(header, _)| header.max_timestamp.max(asked_ms));
                reader.position = reader.position.max(data.high_watermark);
                data.error_code
            }
            _ => {
                let response = client.call(7, &list_offsets_request(place, LATEST, false)).await?;
                response.topics.first()?.partitions.first()?.error_code
            }
        };
        Some(client.error("use a topic", code, &[TopicAuthorizationFailed, NotLeaderOrFollower]))
    };
    let error = answer.await;
    let witness = world.witness.lock();
    let exists = |rules: &Rules| token.map_or(rules.salts.contains_key(&user), |id| rules.has_token(id));
    let existed = witness.access.has_held(asked_ms - HEEDED_MS, exists);
    if error.is_none() && !exists(witness.access.newest()) {
        world.run.count(if token.is_some() { "sessions ended with their tokens" } else { "deleted users shut out" });
    }
    let is_allowed = match error? {
        None => true,
        Some(TopicAuthorizationFailed) => false,
        Some(_) => return None,
    };
    client.demand(existed, Check::Unauthorized, format_args!("its user or its token has ended, and it is answered"));
    let is_right = |rules: &Rules| rules.allow(&user, operation, TOPIC) == is_allowed;
    let is_right = witness.access.has_held(served_ms - HEEDED_MS, is_right);
    let check = if is_allowed { Check::Unauthorized } else { Check::StaleNo };
    client.demand(is_right, check, format_args!("against the ACLs, {operation:?} is allowed: {is_allowed}"));
    let was_allowed = witness.access.has_held(i64::MIN + 1, |rules| rules.allow(&user, operation, TOPIC));
    world.run.count(match (is_allowed, was_allowed) {
        (true, _) => "requests allowed by an ACL",
        (false, true) => "requests denied after a revocation",
        (false, false) => "requests denied",
    });
    Some(())
}
