//! What the ACLs, or an Open Policy Agent in their place, allow a principal.

use std::sync::Arc;

use sakia_protocol::{Failure, ResponseError};
pub use sakia_state::proto::{AclOperation as Operation, ResourceType};
use sakia_state::security::{Asker, CLUSTER_NAME, USER_PREFIX};

use crate::opa::{Action, Context, Opa};
use crate::refusals::LogLimit;
use crate::{Cluster, Inquiry, Listener, RequestHeader, SecurityConfig};

/// How much of a resource's name is logged.
const NAME_BYTES_MAX: usize = 256;

/// Who asks, and from where.
#[derive(Clone, Copy)]
pub struct Principal<'a> {
    /// `User:NAME`, or `User:ANONYMOUS` with no login.
    pub name: &'a str,
    pub host: &'a str,
    /// From [`Authorizer::inquiry`]. Where OPA decides, only a superuser is allowed anything without one.
    pub inquiry: Option<&'a Inquiry>,
}

#[derive(Debug, Clone, Copy)]
pub enum Resource<'a> {
    Cluster,
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
    /// By its id.
    DelegationToken(&'a str),
    /// `User:NAME`, as the owner of delegation tokens.
    User(&'a str),
}

impl<'a> Resource<'a> {
    pub fn parts(self) -> (ResourceType, &'a str) {
        match self {
            Resource::Cluster => (ResourceType::Cluster, CLUSTER_NAME),
            Resource::Topic(name) => (ResourceType::Topic, name),
            Resource::Group(name) => (ResourceType::Group, name),
            Resource::TransactionalId(name) => (ResourceType::TransactionalId, name),
            Resource::DelegationToken(id) => (ResourceType::DelegationToken, id),
            Resource::User(principal) => (ResourceType::User, principal),
        }
    }

    /// The operations that Kafka reports for it.
    fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Resource::Cluster => {
                &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite]
            }
            Resource::Topic(_) => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
            Resource::Group(_) => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Resource::TransactionalId(_) => &[Write, Describe],
            Resource::DelegationToken(_) => &[Describe],
            Resource::User(_) => &[CreateTokens, DescribeTokens],
        }
    }
}

pub struct Authorizer {
    /// Otherwise everyone may do everything.
    authorizes: bool,
    opa: Option<Arc<Opa>>,
    superusers: Vec<String>,
    cluster: Arc<dyn Cluster>,
    denials: LogLimit,
}

impl Authorizer {
    pub fn new(config: &SecurityConfig, cluster: Arc<dyn Cluster>) -> Self {
        let superusers = config.superusers.iter().map(|user| format!("{USER_PREFIX}{user}")).collect();
        let opa = config.opa.clone().map(|server| Arc::new(Opa::new(server, Arc::clone(&cluster))));
        opa.iter().for_each(|opa| cluster.spawn(Box::pin(Arc::clone(opa).probe())));
        Authorizer { authorizes: config.authorizes, opa, superusers, cluster, denials: LogLimit::default() }
    }

    /// For a request that OPA decides. Its handler must run in [`Inquiry::run`].
    pub fn inquiry(
        &self,
        principal: Principal<'_>,
        listener: &Listener,
        header: impl FnOnce() -> RequestHeader,
    ) -> Option<Inquiry> {
        let opa = self.opa.as_ref().filter(|_| !self.is_unrestricted(principal))?;
        Some(Inquiry::new(opa, Context::new(principal.name, principal.host, listener, header())))
    }

    /// No ACL or policy can refuse this principal anything.
    pub fn is_unrestricted(&self, principal: Principal<'_>) -> bool {
        !self.authorizes || self.superusers.iter().any(|name| name == principal.name)
    }

    /// A "no" is not logged: see [`Authorizer::deny`].
    pub fn allows(&self, principal: Principal<'_>, operation: Operation, resource: Resource<'_>) -> bool {
        let (resource_type, name) = resource.parts();
        if self.opa.is_some() {
            return self.policy_allows(principal, Action { operation, resource_type, name: Some(name) });
        }
        !self.authorizes || self.cluster.state().acls().allow(self.asker(principal), operation, resource_type, name)
    }

    pub fn allows_on_some_topic(&self, principal: Principal<'_>, operation: Operation) -> bool {
        if self.opa.is_some() {
            return self.policy_allows(principal, Action { operation, resource_type: ResourceType::Topic, name: None });
        }
        self.cluster.state().acls().allow_some(self.asker(principal), operation, ResourceType::Topic)
    }

    fn policy_allows(&self, principal: Principal<'_>, action: Action<'_>) -> bool {
        principal.inquiry.map_or_else(|| self.is_unrestricted(principal), |inquiry| inquiry.allows(action))
    }

    /// The value of an `authorized_operations` field: a bit for each operation that is allowed.
    pub fn allowed_operations(&self, principal: Principal<'_>, resource: Resource<'_>) -> i32 {
        if matches!(resource, Resource::Cluster) && !self.allows(principal, Operation::Describe, resource) {
            return 0;
        }
        let allowed = resource.operations().iter().filter(|operation| self.allows(principal, **operation, resource));
        allowed.map(|operation| 1 << *operation as i32).sum()
    }

    /// Logs and counts a denial, and gives Kafka's error for it.
    pub fn deny(&self, principal: Principal<'_>, operation: Operation, resource: Resource<'_>) -> Failure {
        let (error, subject) = match resource {
            Resource::Cluster => (ResponseError::ClusterAuthorizationFailed, "the cluster"),
            Resource::Topic(_) => (ResponseError::TopicAuthorizationFailed, "this topic"),
            Resource::Group(_) => (ResponseError::GroupAuthorizationFailed, "this group"),
            Resource::TransactionalId(_) => {
                (ResponseError::TransactionalIdAuthorizationFailed, "this transactional id")
            }
            Resource::DelegationToken(_) => (ResponseError::DelegationTokenAuthorizationFailed, "this token"),
            Resource::User(_) => (ResponseError::DelegationTokenAuthorizationFailed, "that user"),
        };
        let failure = Failure::new(error, format_args!("this user is not allowed {operation:?} on {subject}"));

        let (resource_type, name) = resource.parts();
        if principal.inquiry.is_some_and(|it| !it.logs_denial(Action { operation, resource_type, name: Some(name) })) {
            return failure;
        }
        let operation = format!("{operation:?}");
        let resource = format!("{resource_type:?}");
        if let Some(unlogged) = self.denials.take() {
            let Principal { name: principal, host: client, .. } = principal;
            let name = &name[..name.floor_char_boundary(NAME_BYTES_MAX)];
            tracing::warn!(principal, client, operation, resource, name, unlogged, "a request was denied");
        }
        metrics::counter!("sakia_denials_total", "operation" => operation, "resource" => resource).increment(1);
        failure
    }

    fn asker<'a>(&self, principal: Principal<'a>) -> Asker<'a> {
        Asker { principal: principal.name, host: principal.host, superuser: self.is_unrestricted(principal) }
    }
}
