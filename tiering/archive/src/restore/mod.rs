//! Copying one moment of a cluster into an empty store, as a cluster of its own.
//!
//! | module | holds |
//! |---|---|
//! | `plan` | the moment, and what will be written |
//! | `salvage`, `undecided` | the same from a store that is damaged |
//! | `without_wal` | the same when the WAL store is lost |
//! | `feed`, `filters`, `copy` | reading the records, leaving some out, and writing them as segments |
//! | `fork` | a copy that shares its source's objects |
//! | `upload` | storing the segments, and reading them back |
//! | `resume` | what an interrupted attempt left in the target |
//!
//! The `restore` marker is stored first and `cluster` last, after the copy has been verified. Brokers refuse a store
//! that has the one and not the other.

mod copy;
mod feed;
mod filters;
mod fork;
mod plan;
mod resume;
mod salvage;
mod undecided;
mod upload;
mod without_wal;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use sakia_state::proto::{ExtentRecord, LogRecord, ObjectName, extent_record};
use sakia_state::signing::SigningKey;
use sakia_state::{Founding, PartitionId, State, Topic};
use sakia_store::{Lock, Store};
use sakia_wal::bucket::frame::{Kind, sha256};
use sakia_wal::bucket::keys::{self, Key};
use sakia_wal::bucket::{Bucket, BucketError, PutOutcome};
use sakia_wal::proto::{ClusterBody, RestoreBody};

use self::copy::Copier;
pub use self::filters::{Excluded, Filters, Scope};
pub use self::fork::ForkRequest;
pub use self::plan::{Plan, PlannedTopic};
use self::upload::Uploaded;
use crate::error::ArchiveError;
use crate::manifest;
use crate::progress::Progress;
use crate::reader::{Archive, Moment};
use crate::verify::{self, Lost, Tip, Verdict};

const PUT_TIMEOUT: Duration = Duration::from_secs(120);
const LOCKS_AT_ONCE: usize = 16;
const DAY_MS: i64 = 24 * 3600 * 1000;

#[derive(Default)]
pub struct Request {
    /// With the words that named it, as "15m ago" is another moment when the command is repeated. `None` for the last.
    pub moment: Option<(Moment, String)>,
    /// In place of a moment: `NAME` or `NAME@EPOCH`.
    pub cut: Option<String>,
    /// The plan is for [`Plan::fork`].
    pub is_fork: bool,
    /// Empty for all.
    pub topics: BTreeSet<String>,
    pub filters: Filters,
    pub salvage: bool,
    /// The WAL store is lost, and only what the other stores hold is restored.
    pub without_wal: bool,
    pub signing_key: Option<SigningKey>,
    pub lock_days: Option<u32>,
}

impl Request {
    fn has_topic(&self, name: &str) -> bool {
        self.topics.is_empty() || self.topics.contains(name)
    }
}

/// Offsets that a salvage leaves out, or that were lost with the WAL.
#[derive(Debug, Clone)]
pub struct Dropped {
    pub range: Lost,
    /// The damaged object, if one is to blame.
    pub key: Option<String>,
    pub reason: String,
}

#[derive(Debug, Default)]
pub struct Restored {
    pub cluster_id: u128,
    pub format: u32,
    pub tip: Option<Tip>,
    pub written_bytes: u64,
    /// Of an earlier attempt's segments. What the filters left out of those is not counted.
    pub reused_bytes: u64,
    pub excluded: Excluded,
    /// The filters by key, header and producer that matched no record.
    pub unmatched: BTreeSet<String>,
    pub dropped: Vec<Dropped>,
    pub locked_until_ms: Option<i64>,
}

impl Plan {
    /// `lock` is the target's, if the request has days to lock it for.
    pub async fn run(
        &self,
        target: Arc<dyn Store>,
        lock: Option<&dyn Lock>,
        progress: &Arc<dyn Progress>,
    ) -> Result<Restored, ArchiveError> {
        let (target, marker) = self.begin(target).await?;
        let bucket = target.bucket();
        let mut restored =
            Restored { cluster_id: bucket.cluster_id(), dropped: self.dropped.clone(), ..Restored::default() };
        restored.unmatched = self.request.filters.by_content().collect();
        self.copy_secret(bucket, progress.as_ref()).await?;
        let (state, Uploaded { bytes, mut digests, read_back }) =
            match target.journal().list_checkpoints().await?.first() {
                Some(slot) => {
                    let state = target.journal().read_checkpoint(*slot).await.map_err(unsound)?.state;
                    restored.reused_bytes = state.objects().live().map(|(_, bytes)| bytes).sum();
                    (State::clone(&state), Uploaded::default())
                }
                None => self.write(&target, &marker, &mut restored, progress.as_ref()).await?,
            };
        restored.format = state.format();
        restored.written_bytes = bytes;
        if restored.reused_bytes > 0 {
            restored.unmatched.clear();
        }
        restored.dropped.sort_by_key(|it| (it.range.topic.clone(), it.range.partition, it.range.offsets.base));
        restored
            .dropped
            .dedup_by(|next, it| (&it.key, &it.reason) == (&next.key, &next.reason) && it.range.absorb(&next.range));
        let mut stored =
            resume::clear(bucket, |key| resume::is_unused(&state, key) || matches!(key, Key::Probe(_))).await?;

        let report = verify::verify_rest(&target, &verify::Request::default(), read_back, progress).await;
        if report.verdict() != Verdict::Sound {
            let damage = report.damage.iter().map(|(key, damage)| format!("{key}: {}", damage.reason));
            return Err(unsound(damage.chain(report.unread).next().unwrap_or_default()));
        }
        restored.tip = report.tip.map(|(tip, _)| tip);

        let cluster =
            bucket.seal(Vec::new(), Kind::Cluster, &ClusterBody { created_ms: marker.began_ms, parents: Vec::new() });
        if let Some(key) = &self.request.signing_key {
            digests.insert(keys::CLUSTER.into(), (cluster.len() as u64, sha256(&cluster)));
            put(bucket, keys::MANIFEST, manifest::sign(bucket, key, digests, progress.as_ref()).await?).await?;
            stored.push(keys::MANIFEST.into());
        }
        if let Some((lock, days)) = lock.zip(self.request.lock_days) {
            progress.begin("locking", 0);
            // S3 keeps whole seconds.
            let until_ms = (target.host().now_ms() / 1000 + 1) * 1000 + i64::from(days) * DAY_MS;
            let stored: BTreeSet<String> = stored.into_iter().filter(|key| key != keys::RESTORE).collect();
            stream::iter(&stored)
                .map(Ok)
                .try_for_each_concurrent(LOCKS_AT_ONCE, |key| lock.lock(key, until_ms))
                .await?;
            lock.create(keys::CLUSTER, cluster.clone(), until_ms).await?;
            restored.locked_until_ms = Some(until_ms);
        }
        put(bucket, keys::CLUSTER, cluster).await?;
        if let Err(error) = bucket.store().delete(&[keys::RESTORE.into()]).await {
            progress.warn(&format!("the copy is whole, but its object `restore` could not be deleted: {error}"));
        }
        Ok(restored)
    }

    /// With another secret, the copy's decoy salts would differ from the original's while its real ones did not.
    async fn copy_secret(&self, target: &Bucket, progress: &dyn Progress) -> Result<(), ArchiveError> {
        match self.source.bucket().secret().await {
            Ok(Some(secret)) => put(target, keys::SECRET, target.seal_secret(&secret)).await?,
            Ok(None) => {}
            Err(BucketError::Damaged { .. }) => {
                progress.warn("the object `secret` is damaged, so the copy gets a new one")
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Marks the target as this restore's, unless an earlier attempt has.
    async fn begin(&self, store: Arc<dyn Store>) -> Result<(Arc<Archive>, RestoreBody), ArchiveError> {
        let host = self.source.host();
        sakia_store::probe(store.as_ref(), host.random()).await?;
        let open = |cluster_id| Arc::new(Archive::of(Bucket::of(Arc::clone(&store), cluster_id), Arc::clone(host)));
        match &self.unfinished {
            Some((cluster_id, marker)) if self.resumes() => return Ok((open(*cluster_id), marker.clone())),
            // A salvage starts over, as only the attempt that drops a range can list it.
            Some((cluster_id, _)) => {
                resume::clear(open(*cluster_id).bucket(), |key| key != Key::Restore).await?;
                store.delete(&[keys::RESTORE.into()]).await?;
            }
            None => {}
        }
        let target = open(host.random_u128());
        let marker = self.marker();
        put(target.bucket(), keys::RESTORE, target.bucket().seal(Vec::new(), Kind::Restore, &marker)).await?;
        Ok((target, marker))
    }

    /// Stores the segments and the journal, and gives the copy's state.
    async fn write(
        &self,
        target: &Arc<Archive>,
        marker: &RestoreBody,
        restored: &mut Restored,
        progress: &dyn Progress,
    ) -> Result<(State, Uploaded), ArchiveError> {
        let (mut sections, cursor) = resume::reusable(target.bucket(), &self.spans).await?;
        restored.reused_bytes = sections.iter().map(|(_, extent)| length(extent)).sum();
        let slot = self.state.slot();
        let nonce = target.host().random();
        let name = ObjectName { birth: slot.0, nonce, counter: 0 };
        let copier = Copier { plan: self, target, progress, name, sections: &mut sections, restored };
        let uploaded = copier.copy(feed::after(&self.spans, cursor).collect()).await?;

        let mut extents: BTreeMap<PartitionId, Vec<ExtentRecord>> = BTreeMap::new();
        sections.into_iter().for_each(|(partition, extent)| extents.entry(partition).or_default().push(extent));
        let logs = self.state.logs().map(|(partition, log)| LogRecord {
            partition: Some(partition.into()),
            start: log.start().0,
            end: log.end().0,
            extents: extents.remove(&partition).unwrap_or_default(),
        });
        let founding = Founding {
            slot,
            time_ms: self.state.time_ms(),
            now_ms: marker.began_ms,
            leader_epoch: self.state.leader_epoch(),
            settings: None,
            topics: self.state.topics().map(Topic::record).collect(),
            logs: logs.collect(),
            shares_logs: false,
        };
        let state = self.state.refounded(founding).map_err(|error| self.unfit(error))?;
        target.journal().found(state.clone(), marker.hash.clone(), nonce).await.map_err(unsound)?;
        Ok((state, uploaded))
    }
}

fn length(extent: &ExtentRecord) -> u64 {
    if let Some(extent_record::Source::Section(section)) = extent.source { section.length() } else { 0 }
}

/// Trouble with the copy, which must not be taken for damage in the source.
fn unsound(cause: impl std::fmt::Display) -> ArchiveError {
    ArchiveError::Refused(format!(
        "the copy could not be completed and verified ({cause}); run the same command again, or choose a new target"
    ))
}

async fn put(bucket: &Bucket, key: &str, object: Bytes) -> Result<(), ArchiveError> {
    let time_limit = PUT_TIMEOUT + Duration::from_secs(object.len() as u64 >> 16);
    match bucket.put_within(key, &[object], time_limit).await? {
        PutOutcome::Ours => Ok(()),
        PutOutcome::Foreign => {
            Err(ArchiveError::Refused(format!("something else is writing to the target: it stored {key}")))
        }
    }
}
