//! `sakia restore`: copies one moment of a cluster into an empty store.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, anyhow, bail};
use clap::Args;
use sakia_archive::restore::{Dropped, Plan, PlannedTopic, Request, Restored};
use sakia_archive::{Archive, ArchiveError, Progress};
use sakia_store::{Location, Lock, ObjectLock, OldVersions, StoreError};
use sakia_wal::bucket::BucketError;
use uuid::Uuid;

use super::selection::{self, What, When};
use super::verify::range_fields;
use super::{Bar, DAMAGE, Source, Target, explain, open_to_read, with_exit_code};
use crate::commands::keys;
use crate::commands::tree::{Fields, Node, fields, print};
use crate::exit::Exit;
use crate::host::ThisHost;
use crate::output::{self, time};
use crate::wal::Access;

/// About what a restore uses at once. Freed pages that the allocator keeps would add a third.
pub(super) const BUFFER_BYTES: u64 = 200 << 20;

/// Copy a cluster, as it is or as it was, into a new store that a broker can serve; needs no broker
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  sakia restore --store s3://logs/prod --into s3://logs/restored --at '15m ago'
  sakia restore --store s3://logs/prod --into s3://logs/restored --at-cut nightly
  sakia restore --store s3://logs/prod --into ./clean --topic orders --exclude-key poison --dry-run
  sakia restore --store s3://logs/prod --into s3://vault/2026-12 --sign-key restore.key --lock-days 30")]
pub struct Restore {
    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    target: Target,

    /// Add a manifest of the copy, signed with this Ed25519 private key in PEM
    #[arg(long, value_name = "FILE")]
    sign_key: Option<PathBuf>,

    /// Put the copy under S3 Object Lock in compliance mode: nobody can delete it for this many days
    #[arg(long, value_name = "DAYS", value_parser = clap::value_parser!(u32).range(1..=36_500))]
    lock_days: Option<u32>,

    #[command(flatten)]
    when: When,

    /// Ignore what was written to a versioned bucket from this time on, as after objects were overwritten
    #[arg(long, value_name = "TIME", value_parser = selection::time)]
    versions_before: Option<(i64, String)>,

    #[command(flatten)]
    what: What,

    /// Copy what is left of a damaged store, from its segments alone if need be, and list what is dropped
    #[arg(long, help_heading = "Options")]
    salvage: bool,

    /// Take the WAL store for lost although it does not say so, as when it cannot be reached
    #[arg(long, help_heading = "Options")]
    without_wal: bool,

    /// Read only current objects, as when the credentials may not list a versioned bucket's old versions
    #[arg(long, conflicts_with = "versions_before", help_heading = "Options")]
    no_old_versions: bool,

    /// Show the plan, and write nothing
    #[arg(long, help_heading = "Options")]
    dry_run: bool,

    /// Print JSON, with sizes in bytes and times in milliseconds
    #[arg(long, help_heading = "Options")]
    json: bool,
}

type Keys = Arc<Mutex<BTreeSet<String>>>;

impl Restore {
    pub async fn run(self) -> anyhow::Result<()> {
        let bar = Arc::new(Bar::new());
        let fields = self.restore(bar.clone()).await;
        bar.clear();
        print(fields.map_err(|error| self.explain(error))?, self.json).map_err(with_exit_code)?;
        match (self.json, self.dry_run) {
            (true, _) => Ok(()),
            (_, true) => output::line("This is the plan. Nothing was written."),
            (_, false) => output::line(
                "The copy is verified, and a broker can serve it. \
                 For seven days from then nothing in it expires or is compacted, except in a topic whose retention you \
                 change. See: sakia grace --help",
            ),
        }
    }

    async fn restore(&self, progress: Arc<dyn Progress>) -> anyhow::Result<Fields> {
        crate::allocator::trim_above(BUFFER_BYTES).context("cannot start threads")?;
        let (location, wal) = self.source.start()?;
        let into = &self.target.into;
        let options = self.target.options();
        self.target.check(&location)?;
        let signing_key = self.sign_key.as_deref().map(|path| keys::read_private("--sign-key", path)).transpose()?;
        let filters = self.what.filters();
        let topics = self.what.topic.iter().cloned().collect();
        let excludes: Node = filters.describe().collect();
        let mut request = Request {
            moment: None,
            cut: self.when.at_cut.clone(),
            is_fork: false,
            topics,
            filters,
            salvage: self.salvage,
            without_wal: false,
            signing_key,
            lock_days: self.lock_days,
        };
        let lock = if self.lock_days.is_some() { Some(ObjectLock::open(into, &options).await?) } else { None };

        let old_versions = Keys::default();
        let source = self
            .open_source(&location, &old_versions, &progress)
            .await
            .with_context(|| format!("cannot read {location}"))?;
        request.without_wal = self
            .lacks_wal(&source, &wal, progress.as_ref())
            .await
            .with_context(|| format!("cannot read {location}"))?;
        let without_wal = request.without_wal;
        let source_id = source.cluster_id();
        let restoring = || format!("cannot restore {location} into {into}");
        let source = Arc::new(source);
        request.moment = self.when.moment(&source).await.with_context(restoring)?;
        let plan =
            Plan::new(source, self.target.peek().await?, request, progress.as_ref()).await.with_context(restoring)?;
        let mut restored = None;
        if !self.dry_run {
            let target = sakia_store::open(into, &options).await?;
            let done = restored.insert(
                plan.run(target, lock.as_ref().map(|lock| lock as &dyn Lock), &progress)
                    .await
                    .with_context(restoring)?,
            );
            done.unmatched.iter().for_each(|filter| progress.warn(&format!("no record was left out for {filter}")));
        }
        let dropped = restored.as_ref().map_or(plan.dropped(), |restored| &restored.dropped).to_vec();
        let old_versions = std::mem::take(&mut *old_versions.lock().unwrap_or_else(PoisonError::into_inner));
        Ok(fields! {
            store: location.to_string(),
            into: into.to_string(),
            source_cluster_id: Uuid::from_u128(source_id).to_string(),
            entry: plan.entry().map(|(slot, _)| slot),
            entry_time_ms: plan.entry().map(|(_, time_ms)| Node::TimeMs(time_ms)),
            resumes: plan.resumes(),
            without_wal: without_wal,
            topics: Node::table(plan.topics(), topic_fields),
            excludes: excludes,
            groups: plan.groups(),
            schemas: plan.schemas(),
            aborted_transactions: plan.aborted_transactions().into_iter().collect::<Node>(),
            objects_from_old_versions: old_versions.len(),
            dropped: Node::table(dropped, dropped_fields),
            notes: plan.notes().iter().map(String::as_str).collect::<Node>(),
            copy: restored.map(|restored| self.copy_fields(restored)),
        })
    }

    async fn open_source(
        &self,
        location: &Location,
        old_versions: &Keys,
        progress: &Arc<dyn Progress>,
    ) -> Result<Archive, ArchiveError> {
        let keys = Arc::clone(old_versions);
        let found = move |key: &str| _ = keys.lock().unwrap_or_else(PoisonError::into_inner).insert(key.to_owned());
        let progress = Arc::clone(progress);
        let succeeds_another = Box::new(move |founded_ms| {
            let founded = time(founded_ms);
            progress.warn(&format!(
                "the store held another cluster earlier; to restore that, add --versions-before {founded}"
            ));
        });
        let before_ms = self.versions_before.as_ref().map(|(time_ms, _)| *time_ms);
        let options = OldVersions { before_ms, found: Box::new(found), succeeds_another };
        let versioned =
            if self.no_old_versions { None } else { sakia_store::open_with_old_versions(location, options).await? };
        if before_ms.is_some() && versioned.is_none() {
            return Err(ArchiveError::Refused("--versions-before needs a versioned bucket".into()));
        }
        let store = if let Some(store) = &versioned { Arc::clone(store) } else { open_to_read(location).await? };
        match Archive::open_damaged(store, Arc::new(ThisHost)).await? {
            (_, Some(damage)) if !self.salvage => Err(damage.into()),
            (archive, _) if versioned.is_some() => Ok(archive.with_old_versions()),
            (archive, _) => Ok(archive),
        }
    }

    /// Opens the WAL's stores, and says whether the present one is lost.
    async fn lacks_wal(&self, source: &Archive, wal: &Access, progress: &dyn Progress) -> anyhow::Result<bool> {
        let found = source.bucket().find_wal(&Access { is_lost: self.without_wal, ..wal.clone() }).await;
        match found {
            Ok(None) if self.without_wal => bail!("--without-wal is for a cluster with a WAL store, and this has none"),
            Ok(Some(_)) if self.versions_before.is_some() => {
                bail!("--versions-before cannot set a WAL store back; add --without-wal, which restores a checkpoint")
            }
            Ok(_) => Ok(false),
            Err(BucketError::WalMissing { .. }) if self.without_wal => Ok(true),
            Err(BucketError::WalMissing { store, found, .. }) => {
                progress.warn(&format!(
                    "there is {found} in {store}, so the WAL is taken for lost, with the last minutes; if it is not \
                     lost, check the mount, or the endpoint and --wal-profile"
                ));
                Ok(true)
            }
            Err(damage @ BucketError::Damaged { .. }) if self.salvage => {
                progress.warn(&format!("the WAL store is passed over: {damage}"));
                Ok(false)
            }
            Err(BucketError::Store(error)) if wal.instead.is_none() || matches!(error, StoreError::Transient(_)) => {
                bail!("{error}; if that is the WAL store and it is lost, add --without-wal")
            }
            Err(error) => Err(error.into()),
        }
    }

    fn copy_fields(&self, restored: Restored) -> Fields {
        let excluded = |(topic, records): &(String, u64)| fields! { topic: topic.as_str(), records: *records };
        fields! {
            cluster_id: Uuid::from_u128(restored.cluster_id).to_string(),
            format: restored.format,
            tip: restored.tip.map(|tip| tip.to_string()),
            written_bytes: Node::Bytes(restored.written_bytes),
            reused_bytes: Node::Bytes(restored.reused_bytes),
            excluded: Node::table(restored.excluded.into_iter().collect(), excluded),
            signed: self.sign_key.is_some(),
            grace_ms: Node::DurationMs(sakia_state::GRACE_MS),
            locked_until_ms: restored.locked_until_ms.map(Node::TimeMs),
        }
    }

    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        match error.downcast_ref() {
            Some(ArchiveError::Bucket(BucketError::Damaged { .. })) if !self.salvage => {
                let remedy = "or restore into a new target: with --versions-before if it was overwritten in a versioned \
                              bucket, or else with --salvage, which lists what it drops";
                Exit { code: DAMAGE, error: Some(anyhow!("{error:#}, {remedy}")) }.into()
            }
            _ => with_exit_code(explain(error)),
        }
    }
}

pub(super) fn topic_fields(topic: &PlannedTopic) -> Fields {
    fields! { topic: topic.name.as_str(), partitions: topic.partitions, offsets: topic.offsets, size_bytes: Node::Bytes(topic.bytes) }
}

fn dropped_fields(dropped: &Dropped) -> Fields {
    range_fields(&dropped.range)
        .into_iter()
        .chain(fields! { key: dropped.key.as_deref(), reason: dropped.reason.as_str() })
        .collect()
}
