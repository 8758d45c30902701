//! One cluster's objects: reads that check what they get, and creates that find out their own outcome.

mod claims;
mod deleting;
pub mod frame;
mod get;
pub mod keys;
mod kinds;
mod listing;
mod members;
mod moves;
mod parents;
mod put;
mod reader;
mod scattered;
mod secret;
mod sites;
mod stores;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use parking_lot::RwLock;
use prost::Message;
use sakia_state::format::Format;
use sakia_state::{FORMAT_VERSION, Slot, State};
use tokio::time::sleep;

use self::frame::{Flaw, Kind, Opened, Payload};
pub use self::moves::Move;
pub(crate) use self::moves::PUT_TIMEOUT as MOVE_PUT_TIMEOUT;
use self::parents::Lineage;
pub use self::put::PutOutcome;
pub use self::reader::Reader;
pub use self::scattered::{SHARED_BYTES_MIN, Scattered};
pub(crate) use self::sites::Site;
use self::sites::Sites;
pub use self::stores::{ParentStores, WalStores};
use crate::Host;
use crate::findings::Findings;
use crate::proto::ClusterBody;
use sakia_store::{Backoff, Part, Store, StoreError};

/// Most metadata fits in this many of an object's last bytes, and then takes one GET.
const METADATA_GUESS_BYTES: u64 = 64 << 10;
/// A command ends when a read fails, so it tries for about a second, and a long job for about six.
const READ_ATTEMPTS: u32 = 8;
const LONG_JOB_READ_ATTEMPTS: u32 = 12;
/// A broker's clients and tasks try again by themselves, and need to hear of a failure soon.
const BROKER_READ_ATTEMPTS: u32 = 3;
const START_PUT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BucketError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("object {key} is damaged: {reason}; put it back from a backup or from an older version of the object")]
    Damaged { key: String, reason: String },
    #[error(
        "object {key} needs format version {version}, and this release reads up to {FORMAT_VERSION}; upgrade Sakia"
    )]
    TooNew { key: String, version: u32 },
    #[error(
        "the store holds a restore that has not finished; run the same `sakia restore` or `sakia fork` again to resume it"
    )]
    Unfinished,
    #[error(
        "the WAL was moved to another store at entry {slot}; start again, and if that ends here too, repeat the \
         `sakia wal move`, which was interrupted"
    )]
    WalMoved { slot: Slot },
    #[error(
        "the cluster's WAL belongs in {store}, where there is {found}; check the mount, or the endpoint and \
         --wal-profile. If it is lost, `sakia restore` makes a cluster of what the main store holds"
    )]
    WalMissing { key: String, store: String, found: &'static str },
}

impl BucketError {
    pub fn damaged(key: &str, reason: impl ToString) -> Self {
        BucketError::Damaged { key: key.into(), reason: reason.to_string() }
    }
}

impl Flaw {
    pub fn at(self, key: &str) -> BucketError {
        match self {
            Flaw::Damaged(reason) => BucketError::damaged(key, reason),
            Flaw::TooNew(version) => BucketError::TooNew { key: key.into(), version },
        }
    }
}

/// A store that holds a cluster, with any others that hold its WAL.
pub struct Bucket {
    sites: RwLock<Arc<Sites>>,
    cluster_id: u128,
    lineage: Lineage,
    /// The newest format that is read.
    format_max: u32,
    backoff: Backoff,
    read_attempts: u32,
    /// Multiplies the time-out of a listing's page, and its square that of other requests.
    timeout_factor: u32,
    findings: Findings,
}

impl Bucket {
    /// Opens the cluster in a store, and writes nothing. `None` means that there is none.
    pub async fn open(store: Arc<dyn Store>) -> Result<Option<Bucket>, BucketError> {
        let unnamed = Bucket::of(store, 0);
        let Some(object) = unnamed.get(keys::CLUSTER, Part::Whole).await? else {
            return Ok(None);
        };
        let opened = frame::open(&object, Kind::Cluster).and_then(|opened| opened.payload(&object).map(|_| opened));
        let read = opened.and_then(|opened| Ok((opened.cluster_id()?, opened.body::<ClusterBody>()?)));
        let (cluster_id, body) = read.map_err(|flaw| flaw.at(keys::CLUSTER))?;
        Ok(Some(Bucket { cluster_id, lineage: Lineage::new(body.parents), ..unnamed }))
    }

    /// Opens the cluster that one object belongs to, for a store with no `cluster`. `None` means no such object.
    pub async fn open_by(store: Arc<dyn Store>, key: &str, kind: Kind) -> Result<Option<Bucket>, BucketError> {
        let unnamed = Bucket::of(store, 0);
        let Some(tail) = unnamed.get_metadata(key).await? else { return Ok(None) };
        let cluster_id =
            frame::open(&tail, kind).and_then(|opened| opened.cluster_id()).map_err(|flaw| flaw.at(key))?;
        Ok(Some(Bucket { cluster_id, ..unnamed }))
    }

    /// A store as that of the cluster with this id, whatever it holds.
    pub fn of(store: Arc<dyn Store>, cluster_id: u128) -> Bucket {
        Bucket {
            sites: RwLock::new(Arc::new(Sites { main: Site::new(store, false), stretches: Vec::new() })),
            cluster_id,
            lineage: Lineage::default(),
            format_max: FORMAT_VERSION,
            backoff: Backoff::default(),
            read_attempts: READ_ATTEMPTS,
            timeout_factor: 1,
            findings: Findings::default(),
        }
    }

    /// For a job on which no client waits, and whose many large requests may crowd a slow link.
    pub fn with_long_timeouts(self) -> Bucket {
        Bucket { read_attempts: LONG_JOB_READ_ATTEMPTS, timeout_factor: 4, ..self }
    }

    /// Gives this process pauses of its own between retries, so that it does not return to a store in step with others.
    pub fn with_jitter(self, host: &dyn Host) -> Bucket {
        Bucket { backoff: Backoff::new(host.random()), ..self }
    }

    /// How long to wait before asking the store again, after this many failures in a row.
    pub fn backoff(&self, failures: u32) -> Duration {
        self.backoff.pause(failures)
    }

    /// Reads as a release that has no newer format does, for the simulation of an upgrade.
    pub fn held_to_format(self, format_max: u32) -> Bucket {
        Bucket { format_max, ..self }
    }

    fn request_timeout(&self, site: &Site, bytes: u64) -> Duration {
        Duration::from_secs(if site.is_fast() { 1 } else { 5 } + (bytes >> 20).min(120)) * self.timeout_factor.pow(2)
    }

    /// Opens the cluster in a store for a broker, and founds one if the store has never held any.
    pub async fn open_or_create(store: Arc<dyn Store>, host: &Arc<dyn Host>) -> Result<Bucket, BucketError> {
        let unnamed = Bucket::of(Arc::clone(&store), 0).with_jitter(&**host);
        let opened = unnamed.retry_at_start(|| async {
            if let Some(bucket) = Bucket::open(Arc::clone(&store)).await? {
                return Ok(bucket);
            }
            let new = Bucket::of(Arc::clone(&store), host.random_u128());
            if new.has_unfinished_restore().await? {
                return Bucket::open(Arc::clone(&store)).await?.ok_or(BucketError::Unfinished);
            }
            if new.owner_of(&store).await?.is_some() {
                return Err(
                    StoreError::Refused("it holds only a cluster's WAL; give that cluster's --store".into()).into()
                );
            }
            // A new id on top of old records would hide their loss.
            if !new.has_any(keys::JOURNAL).await? && !new.has_any(keys::SEGMENTS).await? {
                let object = new.seal(
                    Vec::new(),
                    Kind::Cluster,
                    &ClusterBody { created_ms: host.now_ms(), parents: Vec::new() },
                );
                new.put_within(keys::CLUSTER, &[object], START_PUT_TIMEOUT).await?;
            }
            let missing =
                || BucketError::damaged(keys::CLUSTER, "it is missing, though the store holds a journal or segments");
            Bucket::open(Arc::clone(&store)).await?.ok_or_else(missing)
        });
        Ok(Bucket { read_attempts: BROKER_READ_ATTEMPTS, ..opened.await? }.with_jitter(&**host))
    }

    pub fn cluster_id(&self) -> u128 {
        self.cluster_id
    }

    /// What this process has noticed of the cluster.
    pub fn findings(&self) -> &Findings {
        &self.findings
    }

    /// The main store.
    pub fn store(&self) -> Arc<dyn Store> {
        Arc::clone(&self.sites().main.store)
    }

    pub fn store_of(&self, key: &str) -> Arc<dyn Store> {
        Arc::clone(&self.site_of(key).store)
    }

    fn sites(&self) -> Arc<Sites> {
        Arc::clone(&self.sites.read())
    }

    fn site_of(&self, key: &str) -> Arc<Site> {
        Arc::clone(self.sites.read().of(key))
    }

    fn wal_site(&self) -> Arc<Site> {
        let sites = self.sites.read();
        Arc::clone(sites.wal().unwrap_or(&sites.main))
    }

    /// The stores to which a broker writes: the main one, and then any that holds the WAL.
    pub(crate) fn written_sites(&self) -> impl Iterator<Item = Arc<Site>> + use<> {
        let sites = self.sites.read();
        [Some(Arc::clone(&sites.main)), sites.wal().cloned()].into_iter().flatten()
    }

    /// Makes an object of this cluster, which only a release that misses nothing of its body will read.
    pub fn seal(&self, payload: impl Into<Payload>, kind: Kind, body: &(impl Message + Format)) -> Bytes {
        frame::seal(payload, kind, self.cluster_id, body.needs().format, body)
    }

    /// Makes an entry or a checkpoint of `state`. It asks for the cluster's format, and may hold nothing newer (R2).
    pub(crate) fn seal_state(
        &self,
        state: &State,
        payload: Vec<u8>,
        kind: Kind,
        body: &(impl Message + Format),
    ) -> Result<Bytes, Flaw> {
        body.needs().check(state.format()).map_err(|refusal| Flaw::Damaged(refusal.message))?;
        Ok(frame::seal(payload, kind, self.cluster_id, state.format(), body))
    }

    /// Checks the metadata at the end of `tail`, and that the object is this cluster's or a parent's.
    pub fn unseal(&self, tail: &Bytes, kind: Kind) -> Result<Opened, Flaw> {
        let opened = frame::open(tail, kind)?;
        if opened.envelope.reader_version > self.format_max {
            return Err(Flaw::TooNew(opened.envelope.reader_version));
        }
        let cluster_id = &opened.envelope.cluster_id[..];
        if cluster_id != self.cluster_id.to_be_bytes() && !self.lineage.admits(kind, cluster_id) {
            return Err("it belongs to another cluster".into());
        }
        Ok(opened)
    }

    /// Reads an object's metadata, and little or none of its payload.
    pub async fn read_metadata(&self, key: &str, kind: Kind) -> Result<Option<Opened>, BucketError> {
        let tail = self.get_metadata(key).await?;
        tail.map(|tail| self.unseal(&tail, kind).map_err(|flaw| flaw.at(key))).transpose()
    }

    /// Unchecked bytes from an object's end, with all that its trailer says is metadata.
    async fn get_metadata(&self, key: &str) -> Result<Option<Bytes>, BucketError> {
        let Some(tail) = self.get(key, Part::Suffix(METADATA_GUESS_BYTES)).await? else {
            return Ok(None);
        };
        let length = frame::metadata_length(&tail).map_err(|flaw| flaw.at(key))?;
        if length > tail.len() { Ok(self.get(key, Part::Suffix(length as u64)).await?) } else { Ok(Some(tail)) }
    }

    /// Reads the body of an object whose payload is of no interest.
    pub async fn read_body<M: Message + Default>(&self, key: &str, kind: Kind) -> Result<Option<M>, BucketError> {
        self.read_metadata(key, kind).await?.map(|opened| opened.body().map_err(|flaw| flaw.at(key))).transpose()
    }

    /// Reads a whole object, and gives its body and its checked payload.
    pub async fn read<M: Message + Default>(&self, key: &str, kind: Kind) -> Result<Option<(M, Bytes)>, BucketError> {
        let Some(object) = self.get(key, Part::Whole).await? else {
            return Ok(None);
        };
        let read = self.unseal(&object, kind).and_then(|opened| Ok((opened.body()?, opened.payload(&object)?)));
        read.map(Some).map_err(|flaw| flaw.at(key))
    }

    /// Asked of a store with no `cluster`. A marker that a crash left in a whole copy does not count once a broker has
    /// served it, which always adds a takeover entry to the restore's own.
    pub async fn has_unfinished_restore(&self) -> Result<bool, StoreError> {
        let is_marked = self.get(keys::RESTORE, Part::Suffix(1)).await?.is_some();
        Ok(is_marked && self.walk(keys::JOURNAL).take(2).try_collect::<Vec<_>>().await?.len() < 2)
    }

    pub async fn has_any(&self, folder: &str) -> Result<bool, StoreError> {
        Ok(self.walk(folder).try_next().await?.is_some())
    }

    /// Rides out a store that is slow to wake, such as one that answers 503, for about a minute.
    pub async fn retry_at_start<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T, BucketError>
    where
        F: Future<Output = Result<T, BucketError>>,
    {
        let deadline = tokio::time::Instant::now() + Duration::from_secs(60);
        let mut failures = 0;
        loop {
            match attempt().await {
                Err(BucketError::Store(StoreError::Transient(reason))) if tokio::time::Instant::now() < deadline => {
                    tracing::warn!(reason, "the store failed during start-up; trying again");
                    failures += 1;
                    sleep(self.backoff(failures)).await;
                }
                result => return result,
            }
        }
    }
}

fn timed_out(key: &str) -> StoreError {
    StoreError::Transient(format!("the store did not answer in time for {key}"))
}
