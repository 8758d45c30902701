//! `sakia acl`: grants, denies, lists and removes.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use sakia_client::{Cluster, check};
use sakia_protocol::messages::create_acls_request::AclCreation;
use sakia_protocol::messages::delete_acls_request::DeleteAclsFilter;
use sakia_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};
use sakia_protocol::protocol::StrBytes;
use sakia_state::proto::{AclOperation, PatternType, Permission, ResourceType};
use sakia_state::security::{CLUSTER_NAME, USER_PREFIX};

use super::connect::Connect;
use super::consent::{Consent, counted};
use crate::output;

const HEADER: [&str; 7] = ["PRINCIPAL", "PERMISSION", "OPERATION", "RESOURCE", "PATTERN", "NAME", "HOST"];

/// Allow, deny, list and remove what users may do
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  sakia acl allow alice --operation write --topic orders
  sakia acl allow bob --operation read --topic orders --group billing
  sakia acl list")]
pub struct Acl {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    connect: Connect,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Allow each operation on each resource
    #[command(after_help = "Example:\n  sakia acl allow alice --operation write,create --topic orders- --prefixed")]
    Allow(Rule),

    /// Deny each operation on each resource, whatever is allowed
    #[command(after_help = "Example:\n  sakia acl deny '*' --operation delete --topic orders")]
    Deny(Rule),

    /// List the ACLs; with a resource, all that cover it
    #[command(after_help = "Examples:\n  sakia acl list alice\n  sakia acl list --topic orders")]
    List {
        /// Only those that name this user
        #[arg(value_name = "USER", value_parser = principal)]
        principal: Option<String>,

        #[command(flatten)]
        resources: Resources,
    },

    /// Remove a user's grants: all of them, or those with these operations and resources
    #[command(
        after_help = "Examples:\n  sakia acl remove alice --operation write --topic orders\n  sakia acl remove bob"
    )]
    Remove {
        #[command(flatten)]
        rule: Rule,

        /// Remove denials instead
        #[arg(long)]
        deny: bool,

        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Debug, Args)]
struct Rule {
    /// A user's name, a certificate's subject, or * for all; User: may go before it
    #[arg(value_name = "USER", value_parser = principal)]
    principal: String,

    /// read, write, create, delete, alter, describe, describe-configs, alter-configs, idempotent-write, cluster-action, create-tokens, describe-tokens or all
    #[arg(short, long, value_name = "LIST", value_delimiter = ',', value_parser = operation)]
    operation: Vec<AclOperation>,

    #[command(flatten)]
    resources: Resources,

    /// Only for clients at this address [default: all]
    #[arg(long, value_name = "IP")]
    host: Option<String>,
}

#[derive(Debug, Args)]
struct Resources {
    /// A topic, or * for all; may be repeated
    #[arg(short, long, value_name = "NAME")]
    topic: Vec<String>,

    /// A group, or * for all; may be repeated
    #[arg(short, long, value_name = "NAME")]
    group: Vec<String>,

    /// A transactional id, or * for all; may be repeated
    #[arg(long, value_name = "NAME")]
    transactional_id: Vec<String>,

    /// A delegation token's id, or * for all; may be repeated
    #[arg(long, value_name = "ID")]
    delegation_token: Vec<String>,

    /// A user as the owner of delegation tokens, or * for all; may be repeated
    #[arg(long, value_name = "USER", value_parser = token_owner)]
    user_principal: Vec<String>,

    /// The cluster itself
    #[arg(long)]
    cluster: bool,

    /// The names are prefixes
    #[arg(long)]
    prefixed: bool,
}

/// Kafka's numbers for a type of resource and of pattern, and a name.
type Pattern = (i8, i8, Option<StrBytes>);

impl Resources {
    fn patterns(&self, unprefixed: PatternType) -> Vec<Pattern> {
        let pattern_type = if self.prefixed { PatternType::Prefixed } else { unprefixed };
        let kinds = [
            (ResourceType::Topic, &self.topic),
            (ResourceType::Group, &self.group),
            (ResourceType::TransactionalId, &self.transactional_id),
            (ResourceType::DelegationToken, &self.delegation_token),
            (ResourceType::User, &self.user_principal),
        ];
        let named = kinds.into_iter().flat_map(|(kind, names)| {
            names.iter().map(move |name| (kind as i8, pattern_type as i8, Some(name.clone().into())))
        });
        named
            .chain(self.cluster.then(|| (ResourceType::Cluster as i8, unprefixed as i8, Some(CLUSTER_NAME.into()))))
            .collect()
    }

    /// As a filter, no resource means every one.
    fn filters(&self, unprefixed: PatternType) -> Vec<Pattern> {
        let any = if self.prefixed { PatternType::Prefixed } else { PatternType::Any };
        Some(self.patterns(unprefixed)).filter(|it| !it.is_empty()).unwrap_or(vec![(
            ResourceType::Any as i8,
            any as i8,
            None,
        )])
    }
}

impl Acl {
    pub async fn run(self) -> anyhow::Result<()> {
        let cluster = &mut self.connect.cluster().await?;
        let mut rows = match self.action {
            Action::Allow(rule) => create(cluster, rule, Permission::Allow).await.context("cannot allow it")?,
            Action::Deny(rule) => create(cluster, rule, Permission::Deny).await.context("cannot deny it")?,
            Action::List { principal, resources } => {
                list(cluster, principal, resources).await.context("cannot list ACLs")?
            }
            Action::Remove { rule, deny, consent } => {
                let permission = if deny { Permission::Deny } else { Permission::Allow };
                let removed = remove(cluster, rule, permission, consent).await.context("cannot remove ACLs")?;
                ensure!(!removed.is_empty(), "no ACL matches, so nothing was removed; see: sakia acl list");
                removed
            }
        };
        rows.sort();
        rows.dedup();
        output::table(HEADER, rows)
    }
}

async fn create(cluster: &mut Cluster, rule: Rule, permission: Permission) -> anyhow::Result<Vec<[String; 7]>> {
    let patterns = rule.resources.patterns(PatternType::Literal);
    ensure!(
        !patterns.is_empty(),
        "name a resource with --topic, --group, --transactional-id, --delegation-token, --user-principal or --cluster"
    );
    ensure!(!rule.operation.is_empty(), "name what is meant with --operation");
    ensure!(
        !has_spaced_subject(&rule.principal),
        "a certificate's subject has no space after its commas; write it like CN=alice,O=Example"
    );
    let mut creations = Vec::new();
    let mut rows = Vec::new();
    let host = rule.host.unwrap_or("*".into());
    for (resource_type, pattern_type, name) in patterns {
        let name = name.unwrap_or_default();
        ensure!(
            !name.ends_with('*') || (name.len() == 1 && !rule.resources.prefixed),
            "* is a wildcard only by itself; for all names that begin alike, give the beginning and --prefixed"
        );
        for &operation in &rule.operation {
            let kind = ResourceType::try_from(i32::from(resource_type))?;
            ensure!(
                permission == Permission::Allow || applies(operation, kind),
                "no request needs {operation:?} on {kind:?}, so that would deny nothing; for all topics, write --topic '*'"
            );
            rows.push(row(
                [&rule.principal, &name, &host],
                [permission as i8, operation as i8, resource_type, pattern_type],
            ));
            let creation = AclCreation::default()
                .with_resource_type(resource_type)
                .with_resource_name(name.clone())
                .with_resource_pattern_type(pattern_type)
                .with_principal(rule.principal.clone().into())
                .with_host(host.clone().into());
            creations.push(creation.with_operation(operation as i8).with_permission_type(permission as i8));
        }
    }
    let request = CreateAclsRequest::default().with_creations(creations);
    cluster
        .ask(&request, |reply| {
            reply.results.iter().try_for_each(|it| check(it.error_code, it.error_message.as_deref()))
        })
        .await?;
    Ok(rows)
}

/// Whether any request needs this operation on this type of resource.
fn applies(operation: AclOperation, kind: ResourceType) -> bool {
    use AclOperation::*;
    use ResourceType::{Cluster, Group, Topic, TransactionalId, User};
    if kind == User {
        return matches!(operation, All | CreateTokens | DescribeTokens);
    }
    matches!(
        (operation, kind),
        (All | Describe, _)
            | (Read, Topic | Group)
            | (Write, Topic | TransactionalId)
            | (Create | Alter, Topic | Cluster)
            | (Delete | DescribeConfigs | AlterConfigs, Topic | Group | Cluster)
            | (ClusterAction | IdempotentWrite, Cluster)
    )
}

/// As `openssl` prints one: `CN=alice, O=Example`. A comma within a value is escaped.
fn has_spaced_subject(principal: &str) -> bool {
    let is_key = |key: &str| key.trim().bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'.');
    principal.match_indices(", ").any(|(at, _)| {
        !principal[..at].ends_with('\\') && principal[at + 1..].split_once('=').is_some_and(|(key, _)| is_key(key))
    })
}

async fn list(
    cluster: &mut Cluster,
    principal: Option<String>,
    resources: Resources,
) -> anyhow::Result<Vec<[String; 7]>> {
    let mut rows = Vec::new();
    for (resource_type, pattern_type, name) in resources.filters(PatternType::Match) {
        let filter = DeleteAclsFilter::default()
            .with_resource_type_filter(resource_type)
            .with_resource_name_filter(name)
            .with_pattern_type_filter(pattern_type)
            .with_principal_filter(principal.clone().map(Into::into))
            .with_host_filter(None)
            .with_operation(AclOperation::Any as i8)
            .with_permission_type(Permission::Any as i8);
        rows.extend(matching(cluster, filter).await?);
    }
    Ok(rows)
}

/// The ACLs that a filter would remove.
async fn matching(cluster: &mut Cluster, filter: DeleteAclsFilter) -> anyhow::Result<Vec<[String; 7]>> {
    let request = DescribeAclsRequest::default()
        .with_resource_type_filter(filter.resource_type_filter)
        .with_resource_name_filter(filter.resource_name_filter)
        .with_pattern_type_filter(filter.pattern_type_filter)
        .with_principal_filter(filter.principal_filter)
        .with_host_filter(filter.host_filter)
        .with_operation(filter.operation)
        .with_permission_type(filter.permission_type);
    let found = cluster
        .ask(&request, |reply| check(reply.error_code, reply.error_message.as_deref()).map(|()| reply.resources));
    let mut rows = Vec::new();
    for resource in found.await? {
        rows.extend(resource.acls.iter().map(|acl| {
            let codes = [acl.permission_type, acl.operation, resource.resource_type, resource.pattern_type];
            row([&acl.principal, &resource.resource_name, &acl.host], codes)
        }));
    }
    Ok(rows)
}

async fn remove(
    cluster: &mut Cluster,
    rule: Rule,
    permission: Permission,
    consent: Consent,
) -> anyhow::Result<Vec<[String; 7]>> {
    let operations = if rule.operation.is_empty() { vec![AclOperation::Any] } else { rule.operation };
    let mut filters = Vec::new();
    for (resource_type, pattern_type, name) in rule.resources.filters(PatternType::Literal) {
        let filter = DeleteAclsFilter::default()
            .with_resource_type_filter(resource_type)
            .with_resource_name_filter(name)
            .with_pattern_type_filter(pattern_type)
            .with_principal_filter(Some(rule.principal.clone().into()))
            .with_host_filter(rule.host.clone().map(Into::into))
            .with_permission_type(permission as i8);
        filters.extend(operations.iter().map(|&operation| filter.clone().with_operation(operation as i8)));
    }
    let mut found = BTreeSet::new();
    for filter in &filters {
        found.extend(matching(cluster, filter.clone()).await?);
    }
    if found.is_empty() {
        return Ok(Vec::new());
    }
    let kind = if permission == Permission::Deny { "denial" } else { "grant" };
    consent.ask(&format!("This removes {} of {}.", counted(found.len(), kind), rule.principal))?;
    let request = DeleteAclsRequest::default().with_filters(filters);
    let removed = cluster.ask(&request, |reply| {
        let mut rows = Vec::new();
        for result in reply.filter_results {
            check(result.error_code, result.error_message.as_deref())?;
            for acl in result.matching_acls {
                check(acl.error_code, acl.error_message.as_deref())?;
                let codes = [acl.permission_type, acl.operation, acl.resource_type, acl.pattern_type];
                rows.push(row([&acl.principal, &acl.resource_name, &acl.host], codes));
            }
        }
        Ok(rows)
    });
    Ok(removed.await?)
}

fn row(
    [principal, name, host]: [&str; 3],
    [permission, operation, resource_type, pattern_type]: [i8; 4],
) -> [String; 7] {
    fn named<T: TryFrom<i32> + std::fmt::Debug>(code: i8) -> String {
        T::try_from(code.into()).map_or(code.to_string(), |known| format!("{known:?}"))
    }
    [
        principal.into(),
        named::<Permission>(permission),
        named::<AclOperation>(operation),
        named::<ResourceType>(resource_type),
        named::<PatternType>(pattern_type),
        name.into(),
        host.into(),
    ]
}

/// As a resource, a user is named with its `User:`, and all of them by a bare `*`.
fn token_owner(text: &str) -> Result<String, &'static str> {
    principal(text).map(|owner| if &owner[USER_PREFIX.len()..] == "*" { "*".into() } else { owner })
}

pub(super) fn principal(text: &str) -> Result<String, &'static str> {
    let prefixed =
        text.split_at_checked(USER_PREFIX.len()).filter(|(prefix, _)| prefix.eq_ignore_ascii_case(USER_PREFIX));
    if text.split_once(':').is_some_and(|(kind, _)| kind.eq_ignore_ascii_case("Group")) {
        return Err("ACLs name users, not groups of users; if a user has this name, put User: before it");
    }
    let name = prefixed.map_or(text, |(_, name)| name);
    if name.is_empty() { Err("write a user's name") } else { Ok(format!("{USER_PREFIX}{name}")) }
}

/// In this command's spelling, in Kafka's, or in the table's.
fn operation(text: &str) -> Result<AclOperation, &'static str> {
    let folded = text.trim().replace(['-', '_'], "");
    let mut known = (AclOperation::All as i32..).map_while(|code| AclOperation::try_from(code).ok());
    known.find(|operation| format!("{operation:?}").eq_ignore_ascii_case(&folded)).ok_or("--help lists the operations")
}
