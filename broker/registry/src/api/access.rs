//! What the ACLs let a request read and change.

use std::sync::Arc;

use sakia_auth::{Operation, Resource};
use sakia_state::proto::{AuditEvent, SchemaVersion, StoredSchema};
use uuid::Uuid;

use super::asked::{Asked, Caller, Stop, fail};
use crate::error::{DENIED, NO_SCHEMA};

/// The topic whose ACLs a subject has. No record's name has a `-`, so this is right for both strategies that name one.
fn topic_of(subject: &str) -> &str {
    subject.rsplit_once('-').map_or(subject, |(topic, _)| topic)
}

impl Asked<'_> {
    /// For filtering a list: a "no" is not logged.
    pub fn may_read(&self, subject: &str) -> bool {
        self.caller.authorizer.allows(self.caller.principal, Operation::Describe, Resource::Topic(topic_of(subject)))
    }

    pub fn may_read_schema(&self, schema: &StoredSchema) -> bool {
        self.schemas().uses(schema.id).any(|version| self.may_read(&version.subject))
    }

    pub fn authorize(&self, operation: Operation, subject: &str) -> Result<(), Stop> {
        let topic = topic_of(subject);
        self.require(operation, Resource::Topic(topic), || {
            format!("topic '{topic}', whose ACLs subject '{subject}' has")
        })
    }

    pub fn authorize_on_cluster(&self, operation: Operation) -> Result<(), Stop> {
        self.require(operation, Resource::Cluster, || "the cluster".into())
    }

    fn require(&self, operation: Operation, resource: Resource<'_>, name: impl Fn() -> String) -> Result<(), Stop> {
        let Caller { authorizer, principal, .. } = *self.caller;
        if authorizer.allows(principal, operation, resource) {
            return Ok(());
        }
        authorizer.deny(principal, operation, resource);
        fail(DENIED, format_args!("This user is not allowed {operation:?} on {:.1200}", name()))
    }

    /// For `inspect_err` on a check of the ACLs. The audit trail gets the denial as an attempt at `action`.
    pub fn refused(&self, action: &str, subject: &str) -> impl Fn(&Stop) {
        move |stop| {
            if let Stop::Failed(error) = stop
                && self.caller.principal.inquiry.is_none_or(|inquiry| inquiry.records_refusal(action, subject))
            {
                self.node.note_denial(AuditEvent::attempt(&self.caller.actor, action, subject), &error.message);
            }
        }
    }

    /// `sakia schema import` says so, and then neither the mode nor the level binds it.
    pub fn is_import(&self) -> Result<bool, Stop> {
        if self.flag("import") { self.authorize_on_cluster(Operation::Alter).map(|()| true) } else { Ok(false) }
    }

    /// Those of these schemas that the user may read; at least one.
    fn permitted<'s>(&self, name: &str, all: Vec<&'s Arc<StoredSchema>>) -> Result<Vec<&'s StoredSchema>, Stop> {
        let Some(first) = all.first().and_then(|schema| self.schemas().uses(schema.id).next()) else {
            return fail(NO_SCHEMA, format_args!("Schema {name:.40} not found"));
        };
        let all = all.into_iter().map(Arc::as_ref);
        let permitted: Vec<_> = all.filter(|schema| self.may_read_schema(schema)).collect();
        if permitted.is_empty() {
            let Caller { authorizer, principal, .. } = *self.caller;
            authorizer.deny(principal, Operation::Describe, Resource::Topic(topic_of(&first.subject)));
            return fail(DENIED, format_args!("This user is not allowed Describe for any subject of schema {name}"));
        }
        Ok(permitted)
    }

    pub fn by_id(&self, id: &str) -> Result<&StoredSchema, Stop> {
        let found = id.parse().ok().and_then(|id| self.schemas().by_id(id));
        Ok(self.permitted(id, found.into_iter().collect())?[0])
    }

    /// Only an import can give several ids one guid.
    pub fn by_guid(&self, guid: &str) -> Result<Vec<&StoredSchema>, Stop> {
        let found = Uuid::try_parse(guid).map(|guid| self.schemas().named(guid.as_bytes()).collect());
        self.permitted(guid, found.unwrap_or_default())
    }

    pub fn readable(&self, subject: &str, version: &str) -> Result<&SchemaVersion, Stop> {
        self.authorize(Operation::Describe, subject)?;
        self.version(subject, version, self.flag("deleted"))
    }
}
