//! CreateAcls, DescribeAcls and DeleteAcls. Filters are resolved here, so the sequencer is handed plain lists.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use sakia_auth::{Operation, Resource, ResourceType, SecurityConfig};
use sakia_protocol::messages::create_acls_response::AclCreationResult;
use sakia_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use sakia_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use sakia_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse, DescribeAclsRequest,
    DescribeAclsResponse,
};
use sakia_protocol::protocol::StrBytes;
use sakia_protocol::{Failure, ResponseError, text};
use sakia_state::proto::{Acl, AclList, PatternType, Permission, security_command};
use sakia_state::security::Acls;

use super::items::{ADMIN_ITEMS_MAX, within_admin_limit};
use crate::call::{Call, Close};

/// Keeps a command well inside one entry.
const ACLS_PER_COMMAND: usize = 1000;

/// What is absent or `Any` matches every ACL.
struct Filter {
    resource_type: ResourceType,
    name: Option<StrBytes>,
    pattern_type: PatternType,
    principal: Option<StrBytes>,
    host: Option<StrBytes>,
    operation: Operation,
    permission: Permission,
}

/// The two requests that hold a filter give its fields the same names.
macro_rules! filter_in {
    ($request:expr) => {
        (|| {
            Ok::<_, Failure>(Filter {
                resource_type: known($request.resource_type_filter)?,
                name: $request.resource_name_filter.clone(),
                pattern_type: known($request.pattern_type_filter)?,
                principal: $request.principal_filter.clone(),
                host: $request.host_filter.clone(),
                operation: known($request.operation)?,
                permission: known($request.permission_type)?,
            })
        })()
    };
}

fn known<T: TryFrom<i32>>(code: i8) -> Result<T, Failure> {
    let unknown =
        || Failure::new(ResponseError::InvalidRequest, "the filter has an unknown type, operation or permission");
    T::try_from(code.into()).ok().filter(|_| code != 0).ok_or_else(unknown)
}

impl Filter {
    fn select<'a>(&'a self, acls: &'a Acls) -> impl Iterator<Item = &'a Acl> {
        let own = self.principal.iter().flat_map(|principal| acls.of_principal(principal));
        own.chain(acls.iter().take_while(|_| self.principal.is_none())).filter(|acl| self.matches(acl))
    }

    fn matches(&self, acl: &Acl) -> bool {
        let is_named = self.name.as_deref().is_none_or(|name| match self.pattern_type {
            PatternType::Match => acl.covers(name),
            _ => acl.resource_name == name,
        });
        is_named
            && [ResourceType::Any, acl.resource_type()].contains(&self.resource_type)
            && [PatternType::Any, PatternType::Match, acl.pattern_type()].contains(&self.pattern_type)
            && [Operation::Any, acl.operation()].contains(&self.operation)
            && [Permission::Any, acl.permission()].contains(&self.permission)
            && self.host.as_deref().is_none_or(|host| acl.host == host)
    }
}

/// `change` is the action in the audit trail, for a request that does more than look.
fn authorize(call: &Call, change: Option<&str>) -> Result<(), Failure> {
    match change {
        Some(action) => {
            call.authorize(Operation::Alter, Resource::Cluster).inspect_err(call.refused(action, "cluster"))?
        }
        None => call.authorize(Operation::Describe, Resource::Cluster)?,
    }
    let reason = match &call.services.config.security {
        SecurityConfig { opa: Some(_), .. } => {
            "this broker reads no ACLs, as the Open Policy Agent of --opa-url decides"
        }
        SecurityConfig { authorizes: false, .. } => "this broker reads no ACLs; start it with --auth",
        _ => return Ok(()),
    };
    Err(Failure::new(ResponseError::SecurityDisabled, reason))
}

/// The failure, or error code 0, of each ACL.
async fn execute<'a>(
    call: &Call,
    acls: BTreeSet<&'a Acl>,
    command: fn(AclList) -> security_command::Kind,
) -> BTreeMap<&'a Acl, Failure> {
    let acls = Vec::from_iter(acls);
    let mut commands = Vec::new();
    for chunk in acls.chunks(ACLS_PER_COMMAND) {
        commands.push(call.execute(command(AclList { acls: chunk.iter().copied().cloned().collect() }).into()));
    }
    let failures: Vec<_> = join_all(commands).await.into_iter().map(Failure::of).collect();
    acls.into_iter().enumerate().map(|(index, acl)| (acl, failures[index / ACLS_PER_COMMAND].clone())).collect()
}

pub(super) async fn create_acls(call: Call, request: CreateAclsRequest) -> Result<CreateAclsResponse, Close> {
    within_admin_limit(request.creations.len())?;
    let allowed = authorize(&call, Some("acl.create"));
    let checked = request.creations.iter().map(|creation| {
        allowed.clone()?;
        let acl = Acl {
            principal: creation.principal.to_string(),
            resource_type: creation.resource_type.into(),
            resource_name: creation.resource_name.to_string(),
            pattern_type: creation.resource_pattern_type.into(),
            host: creation.host.to_string(),
            operation: creation.operation.into(),
            permission: creation.permission_type.into(),
        };
        acl.check()?;
        Ok(acl)
    });
    let checked: Vec<Result<Acl, Failure>> = checked.collect();
    let failures = execute(&call, checked.iter().flatten().collect(), security_command::Kind::CreateAcls).await;
    let results = checked.iter().map(|acl| {
        let Failure { code, message } = acl.as_ref().map_or_else(Clone::clone, |acl| failures[acl].clone());
        AclCreationResult::default().with_error_code(code).with_error_message(message)
    });
    Ok(CreateAclsResponse::default().with_results(results.collect()))
}

pub(super) async fn describe_acls(call: Call, request: DescribeAclsRequest) -> Result<DescribeAclsResponse, Close> {
    let response = DescribeAclsResponse::default().with_error_message(None);
    let filter = match authorize(&call, None).and_then(|()| filter_in!(request)) {
        Ok(filter) => filter,
        Err(Failure { code, message }) => return Ok(response.with_error_code(code).with_error_message(message)),
    };
    let state = call.services.node.barrier().await?;
    let mut by_resource = BTreeMap::<_, Vec<_>>::new();
    for acl in filter.select(state.acls()) {
        let described = AclDescription::default()
            .with_principal(text(&acl.principal))
            .with_host(text(&acl.host))
            .with_operation(acl.operation as i8)
            .with_permission_type(acl.permission as i8);
        by_resource.entry((acl.resource_type, &acl.resource_name, acl.pattern_type)).or_default().push(described);
    }
    let resources = by_resource.into_iter().map(|((resource_type, name, pattern_type), acls)| {
        let resource = DescribeAclsResource::default().with_resource_type(resource_type as i8);
        resource.with_resource_name(text(name)).with_pattern_type(pattern_type as i8).with_acls(acls)
    });
    Ok(response.with_resources(resources.collect()))
}

pub(super) async fn delete_acls(call: Call, request: DeleteAclsRequest) -> Result<DeleteAclsResponse, Close> {
    within_admin_limit(request.filters.len())?;
    let allowed = authorize(&call, Some("acl.delete"));
    let state = call.services.node.barrier().await?;
    let mut selected = Vec::new();
    let mut room = ADMIN_ITEMS_MAX;
    for filter in &request.filters {
        selected.push(allowed.clone().and_then(|()| filter_in!(filter)).and_then(|filter| {
            let acls: Vec<Acl> = filter.select(state.acls()).take(room + 1).cloned().collect();
            let rule = || format!("a request deletes at most {ADMIN_ITEMS_MAX} ACLs; use narrower filters");
            room = room.checked_sub(acls.len()).ok_or_else(|| Failure::new(ResponseError::PolicyViolation, rule()))?;
            Ok(acls)
        }));
        // A filter that names no principal looks through every ACL.
        tokio::task::yield_now().await;
    }
    let failures =
        execute(&call, selected.iter().flatten().flatten().collect(), security_command::Kind::DeleteAcls).await;
    let results = selected.iter().map(|selected| {
        let Failure { code, message } = selected.as_ref().err().cloned().unwrap_or_default();
        let deleted = selected.iter().flatten().map(|acl| deletion(acl, failures[acl].clone()));
        let result = DeleteAclsFilterResult::default().with_error_code(code).with_error_message(message);
        result.with_matching_acls(deleted.collect())
    });
    Ok(DeleteAclsResponse::default().with_filter_results(results.collect()))
}

fn deletion(acl: &Acl, failure: Failure) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_code(failure.code)
        .with_error_message(failure.message)
        .with_resource_type(acl.resource_type as i8)
        .with_resource_name(text(&acl.resource_name))
        .with_pattern_type(acl.pattern_type as i8)
        .with_principal(text(&acl.principal))
        .with_host(text(&acl.host))
        .with_operation(acl.operation as i8)
        .with_permission_type(acl.permission as i8)
}
