//! One request: who asks, of which state, and the subjects and versions that it names.

use std::sync::Arc;

use sakia_auth::{Authorizer, Principal};
use sakia_state::State;
use sakia_state::limits::Holder;
use sakia_state::proto::{
    Actor, Code, SchemaCommand, SchemaOutcome, SchemaVersion, StoredSchema, SubjectRules, command, outcome,
    schema_command,
};
use sakia_state::schemas::Schemas;
use sakia_wal::Node;
use serde::Serialize;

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
    pub node: &'a Arc<Node>,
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

impl Asked<'_> {
    pub fn schemas(&self) -> &Schemas {
        self.state.schemas()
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
            // Confluent's Python client expects these words.
            _ => {
                return fail(
                    BAD_VERSION,
                    format_args!(
                        "The specified version '{version:.40}' is not a valid version id; give a number, or latest"
                    ),
                );
            }
        };
        let versions = self.versions(subject, |it| deleted_too || !it.deleted)?;
        let found = versions.into_iter().rfind(|it| number.is_none_or(|number| it.version == number));
        found.map_or_else(|| fail(NO_VERSION, format_args!("Version {version} not found.")), Ok)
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
        // The request is run again once the Open Policy Agent has answered, and this error is thrown away.
        if self.caller.principal.inquiry.is_some_and(|inquiry| !inquiry.begin_acting()) {
            return fail(UNAVAILABLE, "The Open Policy Agent has not answered yet");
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
