//! One request: who asks, of which state, and what every handler needs of those.

use std::sync::Arc;

use sakia_auth::{Authorizer, Operation, Principal, Resource};
use sakia_state::State;
use sakia_state::limits::Holder;
use sakia_state::proto::{
    Actor, Code, SchemaCommand, SchemaOutcome, SchemaVersion, StoredSchema, SubjectRules, command, outcome,
    schema_command,
};
use sakia_state::schemas::Schemas;
use sakia_wal::Node;
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::form_urlencoded;
use uuid::Uuid;

use crate::error::*;
use crate::turns::{Turns, Worker};

/// The first is the default.
pub const LEVELS: [&str; 7] =
    ["BACKWARD", "BACKWARD_TRANSITIVE", "FORWARD", "FORWARD_TRANSITIVE", "FULL", "FULL_TRANSITIVE", "NONE"];
/// The first is the default.
pub const MODES: [&str; 4] = ["READWRITE", "READONLY", READONLY_OVERRIDE, IMPORT];
pub(super) const IMPORT: &str = "IMPORT";
const READONLY_OVERRIDE: &str = "READONLY_OVERRIDE";

/// Who asks. The ACLs must be recent.
pub struct Caller<'a> {
    pub authorizer: &'a Authorizer,
    pub principal: Principal<'a>,
    pub holder: Holder,
    pub actor: Actor,
}

pub(super) struct Asked<'a> {
    pub node: &'a Node,
    pub worker: &'a Worker,
    /// A turn is needed to gather or to hold a parsed schema.
    pub parsing: &'a Turns,
    pub caller: &'a Caller<'a>,
    pub state: Arc<State>,
    pub query: &'a str,
    pub body: &'a [u8],
}

pub(super) enum Stop {
    Failed(ApiError),
    /// The subject has changed since the state that was asked, so the request must begin again.
    Stale,
}

impl From<ApiError> for Stop {
    fn from(error: ApiError) -> Stop {
        Stop::Failed(error)
    }
}

pub(super) type Answer = Result<Vec<u8>, Stop>;

pub(super) fn json(document: &impl Serialize) -> Answer {
    Ok(serde_json::to_vec(document).unwrap_or_default())
}

pub(super) fn fail<T>(code: u32, message: impl ToString) -> Result<T, Stop> {
    Err(ApiError::new(code, message).into())
}

/// The topic whose ACLs a subject has. No record's name has a `-`, so this is right for both strategies that name one.
fn topic_of(subject: &str) -> &str {
    subject.rsplit_once('-').map_or(subject, |(topic, _)| topic)
}

impl Asked<'_> {
    pub fn schemas(&self) -> &Schemas {
        self.state.schemas()
    }

    pub fn parameters(&self, name: &str) -> impl Iterator<Item = String> {
        form_urlencoded::parse(self.query.as_bytes()).filter(move |it| it.0 == name).map(|it| it.1.into_owned())
    }

    pub fn parameter(&self, name: &str) -> String {
        self.parameters(name).next().unwrap_or_default()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.parameter(name).eq_ignore_ascii_case("true")
    }

    /// The part of a list that `offset` and `limit` ask for.
    pub fn page<T>(&self, all: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
        let limit = self.parameter("limit").parse().ok().filter(|limit| *limit > 0);
        all.skip(self.parameter("offset").parse().unwrap_or(0)).take(limit.unwrap_or(usize::MAX))
    }

    /// Confluent's Python client has a spelling of its own.
    pub fn wants_only_deleted(&self) -> bool {
        self.flag("deletedOnly") || self.flag("deleted_only")
    }

    /// Whether a list has this version, by `deleted` and `deletedOnly`.
    pub fn lists(&self) -> impl Fn(&&SchemaVersion) -> bool + use<> {
        let deleted_only = self.wants_only_deleted();
        let deleted_too = self.flag("deleted");
        move |version| if deleted_only { version.deleted } else { deleted_too || !version.deleted }
    }

    pub fn read_body<T: DeserializeOwned>(&self) -> Result<T, Stop> {
        serde_json::from_slice(self.body).or_else(|error| {
            let code = if error.is_data() || self.body.is_empty() { UNPROCESSABLE } else { BAD_REQUEST };
            fail(code, format_args!("The body is not the JSON that this route takes: {:.500}", error.to_string()))
        })
    }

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

    pub fn schema_of(&self, version: &SchemaVersion) -> Result<&StoredSchema, Stop> {
        let missing = || ApiError::new(NO_SCHEMA, format_args!("Schema {} not found", version.id)).into();
        self.schemas().by_id(version.id).map(Arc::as_ref).ok_or_else(missing)
    }

    /// Oldest first.
    pub fn live(&self, subject: &str) -> impl DoubleEndedIterator<Item = &SchemaVersion> + use<'_> {
        self.schemas().versions(subject).filter(|version| !version.deleted)
    }

    /// Oldest first; at least one.
    pub fn versions(
        &self,
        subject: &str,
        is_wanted: impl Fn(&&SchemaVersion) -> bool,
    ) -> Result<Vec<&SchemaVersion>, Stop> {
        let versions: Vec<_> = self.schemas().versions(subject).filter(is_wanted).collect();
        if versions.is_empty() {
            fail(NO_SUBJECT, format_args!("Subject '{subject}' not found."))
        } else {
            Ok(versions)
        }
    }

    /// `version` is a number, or `latest`.
    pub fn version(&self, subject: &str, version: &str, deleted_too: bool) -> Result<&SchemaVersion, Stop> {
        let number = match version.parse::<i32>() {
            Ok(number @ 1..) => Some(number),
            Ok(-1) => None,
            _ if version.eq_ignore_ascii_case("latest") => None,
            _ => {
                let allowed = "Allowed values are between [1, 2^31-1] and the string \"latest\"";
                return fail(
                    BAD_VERSION,
                    format_args!("The specified version '{version:.40}' is not a valid version id. {allowed}"),
                );
            }
        };
        let versions = self.versions(subject, |it| deleted_too || !it.deleted)?;
        let found = versions.into_iter().rfind(|it| number.is_none_or(|number| it.version == number));
        found.map_or_else(|| fail(NO_VERSION, format_args!("Version {version} not found.")), Ok)
    }

    pub fn readable(&self, subject: &str, version: &str) -> Result<&SchemaVersion, Stop> {
        self.authorize(Operation::Describe, subject)?;
        self.version(subject, version, self.flag("deleted"))
    }

    /// A subject's rules with what it inherits. The level and the mode are always there.
    pub fn rules_in_force(&self, subject: &str) -> SubjectRules {
        let own = self.schemas().rules(subject);
        let all = self.schemas().rules("");
        let overriding = all.mode.clone().filter(|mode| mode == READONLY_OVERRIDE);
        SubjectRules {
            compatibility: own.compatibility.or(all.compatibility).or(Some(LEVELS[0].into())),
            normalize: own.normalize.or(all.normalize),
            mode: overriding.or(own.mode).or(all.mode).or(Some(MODES[0].into())),
            ..own
        }
    }

    pub fn check_writable(&self, subject: &str) -> Result<(), Stop> {
        if !self.rules_in_force(subject).mode().starts_with("READONLY") {
            return Ok(());
        }
        let what = if subject.is_empty() { "The registry".into() } else { format!("Subject '{subject}'") };
        fail(NOT_PERMITTED, format_args!("{what} is in read-only mode; see: sakia schema config"))
    }

    /// Has a change decided, if the subject is still as it is in this request's state.
    pub async fn change(&self, subject: &str, change: schema_command::Kind) -> Result<SchemaOutcome, Stop> {
        if subject.starts_with(":.") || subject.contains(char::is_control) || matches!(subject, "." | "..") {
            return fail(BAD_SUBJECT, "A subject is not . or .., has no control characters, and names no context");
        }
        let basis = self.schemas().basis(subject, change.references());
        let holder = self.caller.holder.into();
        let command =
            command::Kind::Schema(SchemaCommand { subject: subject.into(), basis, holder, kind: Some(change) });
        let outcome = self.node.execute(command.by(self.caller.actor.clone())).await;
        match outcome.map_err(|_| ApiError::store_away())?.into_result() {
            Ok(outcome::Kind::Schema(outcome)) if !outcome.stale => Ok(outcome),
            Ok(_) => Err(Stop::Stale),
            Err(refusal) if refusal.code() == Code::InvalidRequest => fail(REFERENCED, refusal.message),
            Err(refusal) => fail(NOT_PERMITTED, refusal.message),
        }
    }
}
