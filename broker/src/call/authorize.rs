//! The questions that a handler asks. It may ask only what its row in the table of APIs states.

use std::time::Duration;

use sakia_auth::{Operation, Principal, Resource, ResourceType};
use sakia_protocol::{Failure, ResponseError};
use sakia_state::limits::Holder;
use sakia_state::{State, Topic};
use uuid::Uuid;

use super::{Call, Close};

/// For so long the login check still counts. On a slow store, to repeat it at once would cost a second barrier.
const ADMITTED_FOR: Duration = Duration::from_millis(10);

/// Finds a topic as newer versions name it, by id, or as older ones do. `id` is nil in those.
pub(crate) fn find_topic<'state>(state: &'state State, name: &str, id: Uuid) -> Result<&'state Topic, Failure> {
    match id.is_nil() {
        true => state.topic_named(name).ok_or_else(Failure::unknown_topic),
        false => state.topic_with_uuid(id.as_u128()).ok_or(ResponseError::UnknownTopicId.into()),
    }
}

impl Call {
    pub(crate) fn principal(&self) -> Principal<'_> {
        Principal { inquiry: self.inquiry.as_deref(), ..self.client.session.principal() }
    }

    /// For whom what this client creates counts against the limits. A user cannot pass for another by its client id.
    pub(crate) fn holder(&self) -> Holder {
        let Principal { name, host, .. } = self.principal();
        if self.client.session.is_anonymous() { Holder::client(&self.client_id, host) } else { Holder::user(name) }
    }

    /// No ACL or policy can refuse this client anything.
    pub(crate) fn is_unrestricted(&self) -> bool {
        self.services.authorizer.is_unrestricted(self.principal())
    }

    /// For a request that may have waited since it was read: its user may be gone, and the ACLs out of date.
    pub(crate) async fn confirm_user(&self) -> Result<(), Close> {
        if self.admitted.elapsed() < ADMITTED_FOR {
            return Ok(());
        }
        self.client.session.confirm_user().await.map_err(Close::because)
    }

    /// For filtering a list, and for one of several ways to be allowed: a "no" is not logged.
    pub(crate) fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.has_stated(operation, resource.parts().0)
            && self.services.authorizer.allows(self.principal(), operation, resource)
    }

    /// Logs and counts a denial, and gives Kafka's error for it.
    pub(crate) fn authorize(&self, operation: Operation, resource: Resource<'_>) -> Result<(), Failure> {
        if self.may(operation, resource) {
            return Ok(());
        }
        Err(self.services.authorizer.deny(self.principal(), operation, resource))
    }

    /// As [`Call::authorize`] for each, up to the first denial. An Open Policy Agent is asked about all in one round.
    pub(crate) fn authorize_all<'a>(
        &self,
        operation: Operation,
        resources: impl IntoIterator<Item = Resource<'a>>,
    ) -> Result<(), Failure> {
        let mut resources = resources.into_iter();
        let result = resources.try_for_each(|resource| self.authorize(operation, resource));
        if self.is_in_doubt() {
            resources.for_each(|resource| _ = self.may(operation, resource));
        }
        result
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
            && self.services.authorizer.allows_on_some_topic(self.principal(), operation)
    }

    /// The value of an `authorized_operations` field.
    pub(crate) fn authorized_operations(&self, asked: bool, resource: Resource<'_>) -> i32 {
        if asked { self.services.authorizer.allowed_operations(self.principal(), resource) } else { i32::MIN }
    }

    /// It holds with authorization off as well, so that any test of a handler finds a row that is incomplete.
    fn has_stated(&self, operation: Operation, resource_type: ResourceType) -> bool {
        let stated = self.permissions.contains(&(operation, resource_type));
        if !stated {
            tracing::error!(?operation, ?resource_type, "a handler asks for a permission that its row does not state");
        }
        stated
    }
}
