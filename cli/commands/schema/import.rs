//! `sakia schema import`: copies another registry, with its ids and versions.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, ensure};
use sakia_registry::documents::{Registered, Rules, SchemaDocument};
use sakia_registry::error::{DENIED, NO_CONFIG, NO_SUBJECT};
use sakia_registry::{Client, ClientError, segment};
use serde_json::{Map, Value};

use crate::commands::consent::counted;
use crate::output::{self, note};

type Place = (String, i32);

#[derive(Default)]
struct Progress {
    created: usize,
    present: usize,
    failed: usize,
}

impl Progress {
    /// A refusal of one thing is named, and the import goes on. Any other failure ends it.
    fn unless_refused<T>(&mut self, what: &str, result: Result<T, ClientError>) -> anyhow::Result<Option<T>> {
        match result {
            Err(ClientError::Answered(error)) if error.status() < 500 && error.error_code != DENIED => {
                self.refuse(what, &error.message);
                Ok(None)
            }
            other => other.map(Some).with_context(|| format!("cannot copy {what}; the import can be repeated")),
        }
    }

    fn refuse(&mut self, what: &str, reason: &str) {
        self.failed += 1;
        note(&format!("not copied: {what}: {reason}"));
    }
}

pub(super) async fn run(source: &Client, cluster: &Client) -> anyhow::Result<()> {
    let subjects: Vec<String> =
        source.get("/subjects?deleted=true").await.context("cannot list the source's subjects")?;
    let mut progress = Progress::default();
    let mut deleted_by_place = BTreeMap::new();
    copy_config(source, cluster, "", &mut progress).await?;
    for subject in &subjects {
        let versions = versions(source, subject).await;
        deleted_by_place.extend(versions.with_context(|| format!("cannot list the source's subject {subject:?}"))?);
        copy_config(source, cluster, subject, &mut progress).await?;
    }
    copy_versions(source, cluster, deleted_by_place, &mut progress).await?;
    let Progress { created, present, failed } = progress;
    let created = counted(created, "version");
    let subjects = counted(subjects.len(), "subject");
    output::line(&format!("copied {created}, and {present} were here already, in {subjects}"))?;
    ensure!(
        failed == 0,
        "{} could not be copied; if an id or a version is taken here, find it with sakia schema list --deleted, delete it with --permanent, and import again",
        counted(failed, "item")
    );
    Ok(())
}

/// Each with whether it is soft-deleted. In this order, one that is registered meanwhile is not taken for deleted.
async fn versions(source: &Client, subject: &str) -> Result<Vec<(Place, bool)>, ClientError> {
    let list = async |deleted: bool| {
        let target = format!("/subjects/{}/versions?deleted={deleted}", segment(subject));
        source.get_unless::<BTreeSet<i32>>(&target, &[NO_SUBJECT]).await.map(Option::unwrap_or_default)
    };
    let all = list(true).await?;
    let live = list(false).await?;
    Ok(all.into_iter().map(|version| ((subject.into(), version), !live.contains(&version))).collect())
}

async fn copy_config(source: &Client, cluster: &Client, subject: &str, progress: &mut Progress) -> anyhow::Result<()> {
    let (what, target) = match subject {
        "" => ("the registry's config".into(), "/config".into()),
        _ => (format!("the config of subject {subject}"), format!("/config/{}", segment(subject))),
    };
    let config = source.get_unless::<Map<String, Value>>(&target, &[NO_CONFIG, NO_SUBJECT]).await;
    let Some(mut config) = progress.unless_refused(&what, config)?.flatten() else { return Ok(()) };
    config.retain(|key, value| {
        let lacks = Rules::lacks(key, &value.to_string());
        if lacks {
            progress.refuse(&format!("{key} in {what}"), "Sakia's registry has no such setting");
        }
        !lacks
    });
    if ["compatibilityLevel", "normalize"].iter().any(|key| config.get(*key).is_some_and(|it| !it.is_null())) {
        progress
            .unless_refused(&what, cluster.send::<Rules>("PUT", &format!("{target}?import=true"), &config).await)?;
    }
    Ok(())
}

/// A version is copied after those that it refers to.
async fn copy_versions(
    source: &Client,
    cluster: &Client,
    mut deleted_by_place: BTreeMap<Place, bool>,
    progress: &mut Progress,
) -> anyhow::Result<()> {
    let mut waiting: Vec<(String, SchemaDocument)> = Vec::new();
    loop {
        let references = waiting.last().into_iter().flat_map(|(_, document)| document.references.iter().flatten());
        let needed =
            references.into_iter().find_map(|it| deleted_by_place.remove_entry(&(it.subject.clone(), it.version)));
        if let Some(((subject, version), deleted)) =
            needed.or_else(|| waiting.is_empty().then(|| deleted_by_place.pop_first())?)
        {
            let what = format!("version {version} of subject {subject}");
            if let Some(document) = progress.unless_refused(&what, source.version(&subject, version).await)? {
                ensure!(document.id.is_some_and(|id| id > 0), "the source gives {what} no id");
                waiting.push((
                    what,
                    SchemaDocument {
                        subject: Some(subject),
                        version: Some(version),
                        deleted: Some(deleted),
                        ..document
                    },
                ));
            }
            continue;
        }
        let Some((what, document)) = waiting.pop() else { return Ok(()) };
        let target =
            format!("/subjects/{}/versions?import=true", segment(document.subject.as_deref().unwrap_or_default()));
        match progress.unless_refused(&what, cluster.send::<Registered>("POST", &target, &document).await)? {
            Some(Registered { created: Some(true), unparsed, .. }) => {
                progress.created += 1;
                unparsed
                    .iter()
                    .for_each(|reason| note(&format!("warning: {what} is copied, but does not parse: {reason}")));
            }
            Some(_) => progress.present += 1,
            None => {}
        }
    }
}
