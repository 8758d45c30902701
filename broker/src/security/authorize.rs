//! The questions that a handler asks. It may ask only what its row in the table of APIs states.

use kafka_protocol::ResponseError;
use sakia_state::security::{Asker, CLUSTER_NAME};
use sakia_state::{State, Topic};
use uuid::Uuid;

use super::{Operation, ResourceType};
use crate::api::Call;
use crate::handlers::{Failure, find_topic};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Resource<'a> {
    Cluster,
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
}

impl<'a> Resource<'a> {
    pub(super) fn parts(self) -> (ResourceType, &'a str) {
        match self {
            Resource::Cluster => (ResourceType::Cluster, CLUSTER_NAME),
            Resource::Topic(name) => (ResourceType::Topic, name),
            Resource::Group(name) => (ResourceType::Group, name),
            Resource::TransactionalId(name) => (ResourceType::TransactionalId, name),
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
        }
    }
}

impl Call {
    /// `User:NAME`, or `User:ANONYMOUS` with no login.
    pub(crate) fn principal(&self) -> &str {
        self.client.session.principal()
    }

    /// The principal without `User:`.
    pub(crate) fn user(&self) -> &str {
        self.client.session.user()
    }

    /// No ACL can refuse this client anything.
    pub(crate) fn is_unrestricted(&self) -> bool {
        let config = &self.broker.config.security;
        !config.authorizes || config.superusers.iter().any(|name| name == self.user())
    }

    /// For filtering a list, and for one of several ways to be allowed: a "no" is not logged.
    pub(crate) fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.has_stated(operation, resource.parts().0) && self.is_allowed(operation, resource)
    }

    /// Logs and counts a denial, and gives Kafka's error for it.
    pub(crate) fn authorize(&self, operation: Operation, resource: Resource<'_>) -> Result<(), Failure> {
        if self.may(operation, resource) {
            return Ok(());
        }
        self.broker.security.refusals.denied(self, operation, resource);
        let (error, subject) = match resource {
            Resource::Cluster => (ResponseError::ClusterAuthorizationFailed, "the cluster"),
            Resource::Topic(_) => (ResponseError::TopicAuthorizationFailed, "this topic"),
            Resource::Group(_) => (ResponseError::GroupAuthorizationFailed, "this group"),
            Resource::TransactionalId(_) => {
                (ResponseError::TransactionalIdAuthorizationFailed, "this transactional id")
            }
        };
        Err(Failure::new(error, format_args!("this user is not allowed {operation:?} on {subject}")))
    }

    /// As [`Call::authorize`] for a topic, which the same operation on the cluster allows too.
    pub(crate) fn authorize_on_cluster_or(&self, operation: Operation, topic: &str) -> Result<(), Failure> {
        if self.may(operation, Resource::Cluster) { Ok(()) } else { self.authorize(operation, Resource::Topic(topic)) }
    }

    /// As [`find_topic`]. Whoever is denied a name does not learn whether it exists.
    pub(crate) fn authorized_topic<'state>(
        &self,
        operation: Operation,
        state: &'state State,
        name: &str,
        id: Uuid,
    ) -> Result<&'state Topic, Failure> {
        let found = find_topic(state, name, id);
        self.authorize(operation, Resource::Topic(if id.is_nil() { name } else { &found.clone()?.name }))?;
        found
    }

    pub(crate) fn may_on_some_topic(&self, operation: Operation) -> bool {
        self.has_stated(operation, ResourceType::Topic)
            && self.broker.node.state().acls().allow_some(self.asker(), operation, ResourceType::Topic)
    }

    /// The value of an `authorized_operations` field: a bit for each operation that is allowed.
    pub(crate) fn authorized_operations(&self, asked: bool, resource: Resource<'_>) -> i32 {
        let allowed = resource.operations().iter().filter(|operation| self.is_allowed(**operation, resource));
        match resource {
            _ if !asked => i32::MIN,
            Resource::Cluster if !self.is_allowed(Operation::Describe, resource) => 0,
            _ => allowed.map(|operation| 1 << *operation as i32).sum(),
        }
    }

    fn is_allowed(&self, operation: Operation, resource: Resource<'_>) -> bool {
        let (resource_type, name) = resource.parts();
        !self.broker.config.security.authorizes
            || self.broker.node.state().acls().allow(self.asker(), operation, resource_type, name)
    }

    fn asker(&self) -> Asker<'_> {
        Asker { principal: self.principal(), host: &self.client.host, superuser: self.is_unrestricted() }
    }

    /// It holds with authorization off as well, so that any test of a handler finds a row that is incomplete.
    fn has_stated(&self, operation: Operation, resource_type: ResourceType) -> bool {
        let stated = self.asks.contains(&(operation, resource_type));
        if !stated {
            tracing::error!(?operation, ?resource_type, "a handler asks for a permission that its row does not state");
        }
        stated
    }
}
