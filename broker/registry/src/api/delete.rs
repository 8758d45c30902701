//! Deleting a subject or a version: first softly, and only then permanently (R17).

use sakia_auth::Operation;
use sakia_state::proto::{DeleteVersions, schema_command};

use super::asked::{Answer, Asked, Stop, fail, json};
use crate::error::{SUBJECT_DELETED, SUBJECT_NOT_DELETED, VERSION_DELETED, VERSION_NOT_DELETED};

fn authorize(asked: &Asked<'_>, subject: &str) -> Result<(), Stop> {
    let action = if asked.flag("permanent") { "schema.purge" } else { "schema.delete" };
    asked.authorize(Operation::Delete, subject).inspect_err(asked.refused(action, subject))
}

pub(super) async fn subject(asked: &Asked<'_>, subject: &str) -> Answer {
    authorize(asked, subject)?;
    let all = asked.versions(subject, |_| true)?;
    let live: Vec<_> = asked.live(subject).collect();
    let chosen = match (asked.flag("permanent"), live.is_empty()) {
        (true, true) => all,
        (false, false) => live,
        (true, false) => {
            return fail(
                SUBJECT_NOT_DELETED,
                format_args!("Soft-delete subject '{subject}' first, without permanent=true"),
            );
        }
        (false, true) => {
            return fail(
                SUBJECT_DELETED,
                format_args!("Subject '{subject}' is soft-deleted already; permanent=true removes it"),
            );
        }
    };
    let versions: Vec<i32> = chosen.iter().map(|it| it.version).collect();
    delete(asked, subject, versions.clone()).await?;
    json(&versions)
}

pub(super) async fn version(asked: &Asked<'_>, subject: &str, version: &str) -> Answer {
    authorize(asked, subject)?;
    let is_permanent = asked.flag("permanent");
    let is_numbered = version.parse::<u32>().is_ok();
    let found = asked.version(subject, version, is_permanent || is_numbered)?;
    let what = format!("Version {} of subject '{subject}'", found.version);
    match (is_permanent, found.deleted) {
        (true, false) => {
            fail(VERSION_NOT_DELETED, format_args!("{what} must be soft-deleted first, without permanent=true"))
        }
        (false, true) => {
            fail(VERSION_DELETED, format_args!("{what} is soft-deleted already; permanent=true removes it"))
        }
        _ => delete(asked, subject, vec![found.version]).await.and_then(|()| json(&found.version)),
    }
}

async fn delete(asked: &Asked<'_>, subject: &str, versions: Vec<i32>) -> Result<(), Stop> {
    asked.check_writable(subject)?;
    let delete = DeleteVersions { versions, permanently: asked.flag("permanent") };
    asked.change(subject, schema_command::Kind::Delete(delete)).await.map(drop)
}
