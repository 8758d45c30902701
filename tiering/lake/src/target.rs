//! The target: what its first run fixed, whose each topic's folder is, and requests that keep to a time limit.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use sakia_archive::ArchiveError;
use sakia_state::Topic;
use sakia_store::{Created, Part, Scope, Store, StoreError};
use sakia_wal::Host;
use sakia_wal::bucket::{Bucket, keys};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::format::{Format, Formats, Output, Period};
use crate::request::{Compression, Request};

/// Version 2 brought Iceberg and typed columns. A target with neither has version 1.
const VERSION: u32 = 2;
const SETTINGS: &str = "_export.json";
const ORIGIN: &str = "_topic.json";
const NOTE_BYTES_MAX: u64 = 16 << 20;
const CREATE_ATTEMPTS: u32 = 4;
/// There are few attempts, so the pauses between them are longer than a broker's.
const PAUSE_FACTOR: u32 = 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The slowest upload that is waited for.
const BYTES_PER_SECOND_MIN: u64 = 128 << 10;

#[derive(Deserialize)]
struct Version {
    version: u32,
}

#[derive(Serialize, Deserialize)]
struct Settings {
    version: u32,
    #[serde(flatten)]
    formats: Formats,
}

/// Offsets mean something only within one topic of one cluster.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
struct Origin {
    cluster_id: String,
    topic_id: String,
}

pub(crate) fn folder_of(topic: &str) -> String {
    format!("topic={topic}")
}

/// A store's advice is about `--store`.
pub(crate) fn in_target(error: StoreError) -> StoreError {
    let reword = |text: String| {
        format!("in the target: {}", text.replace("--store", "--into").replace("init --into", "init --store"))
    };
    match error {
        StoreError::Transient(text) => StoreError::Transient(reword(text)),
        StoreError::Refused(text) => StoreError::Refused(reword(text)),
    }
}

pub(crate) fn unreadable(key: &str) -> ArchiveError {
    ArchiveError::Refused(format!(
        "{key} in the target is not as an export wrote it; put it back or remove it, or choose another --into"
    ))
}

pub(crate) fn parse<T: DeserializeOwned>(key: &str, note: &[u8]) -> Result<T, ArchiveError> {
    serde_json::from_slice(note).map_err(|_| unreadable(key))
}

pub(crate) fn json(value: &impl Serialize) -> Result<String, ArchiveError> {
    serde_json::to_string(value).map_err(cannot_encode)
}

pub(crate) fn cannot_encode(error: impl std::fmt::Display) -> ArchiveError {
    ArchiveError::Refused(format!("cannot encode a file: {error}"))
}

fn late(key: &str) -> StoreError {
    StoreError::Transient(format!("the store did not answer in time for {key}"))
}

pub(crate) struct Target {
    bucket: Bucket,
    pub formats: Formats,
    pub compression: Compression,
}

impl Target {
    /// Opens the export in a store, and starts one if there is none.
    pub(crate) async fn open(store: Arc<dyn Store>, host: &dyn Host, request: &Request) -> Result<Self, ArchiveError> {
        let formats = Formats {
            output: request.output.unwrap_or_default(),
            key_format: request.key_format.unwrap_or_default(),
            value_format: request.value_format.unwrap_or_default(),
            partition_by: request.partition_by.unwrap_or_default(),
        };
        let bucket = Bucket::of(store, 0).with_jitter(host);
        let target = Target { bucket, formats, compression: request.compression };
        if target.get(keys::CLUSTER, Part::Suffix(1)).await?.is_some() {
            return Err(ArchiveError::Refused("the target holds a cluster; give --into a folder of its own".into()));
        }
        let version = if formats.is_iceberg() || formats.sides().contains(&Format::Schema) { VERSION } else { 1 };
        let note = target.note(SETTINGS, &Settings { version, formats }).await?;
        let Version { version } = parse(SETTINGS, &note)?;
        if version > VERSION {
            return Err(ArchiveError::Refused(format!(
                "the target has version {version} of the export format, and this release knows up to {VERSION}; \
                 upgrade Sakia"
            )));
        }
        let Settings { formats, .. } = parse(SETTINGS, &note)?;
        for (flag, asked, stored) in [
            ("--format", request.output.map(Output::name), formats.output.name()),
            ("--key-format", request.key_format.map(Format::name), formats.key_format.name()),
            ("--value-format", request.value_format.map(Format::name), formats.value_format.name()),
            ("--partition-by", request.partition_by.map(Period::name), formats.partition_by.name()),
        ] {
            if asked.is_some_and(|asked| asked != stored) {
                return Err(ArchiveError::Refused(format!(
                    "the target was started with {flag} {stored}, and all its files must be alike; leave the flag \
                     out, or choose another --into"
                )));
            }
        }
        // R7. A probe under a key of its own would be in the way of readers.
        if target.create(SETTINGS, note).await? == Created::Stored {
            return Err(ArchiveError::Refused(
                "the target ignores conditional writes, so records could be lost or exported twice; use a store that \
                 honours If-None-Match, such as Amazon S3 or a current MinIO"
                    .into(),
            ));
        }
        Ok(Target { formats, ..target })
    }

    /// Makes sure that a topic's folder is that of this very topic.
    pub(crate) async fn claim(&self, cluster_id: u128, topic: &Topic) -> Result<(), ArchiveError> {
        let name = &topic.name;
        let folder = folder_of(&topic.name);
        let key = format!("{folder}/{ORIGIN}");
        let ours = Origin { cluster_id: format!("{cluster_id:032x}"), topic_id: format!("{:032x}", topic.uuid) };
        // In this order, as another export writes the note before all else.
        let is_foreign =
            self.bucket.has_any(&folder).await.map_err(in_target)? && self.get(&key, Part::Suffix(1)).await?.is_none();
        let content = if is_foreign {
            format!("files, but no {ORIGIN} to say what they are")
        } else {
            match parse::<Origin>(&key, &self.note(&key, &ours).await?)? {
                found if found == ours => return Ok(()),
                found if found.cluster_id != ours.cluster_id => format!("the topic {name} of another cluster"),
                _ => format!("an earlier topic called {name}, which was deleted and whose offsets the new one repeats"),
            }
        };
        Err(ArchiveError::Refused(format!(
            "{folder} in the target holds {content}; move that folder away, or choose another --into"
        )))
    }

    /// Gives the bytes of a small file, which are `initial` if there was none.
    pub(crate) async fn note(&self, key: &str, initial: &impl Serialize) -> Result<Bytes, ArchiveError> {
        if let Some(found) = self.get(key, Part::Suffix(NOTE_BYTES_MAX)).await? {
            return Ok(found);
        }
        self.create(key, (json(initial)? + "\n").into()).await?;
        self.get(key, Part::Suffix(NOTE_BYTES_MAX)).await?.ok_or_else(|| contended(key))
    }

    pub(crate) async fn get(&self, key: &str, part: Part) -> Result<Option<Bytes>, StoreError> {
        self.bucket.get(key, part).await.map_err(in_target)
    }

    /// For a key that no one else writes. "Already exists" may also mean that nothing is there yet (R3).
    pub(crate) async fn put(&self, key: &str, bytes: Bytes) -> Result<(), ArchiveError> {
        let is_stored = self.create(key, bytes).await? == Created::Stored;
        if is_stored || self.get(key, Part::Suffix(1)).await?.is_some() { Ok(()) } else { Err(contended(key)) }
    }

    pub(crate) fn list(&self, scope: Scope) -> impl Stream<Item = Result<String, StoreError>> + Unpin + use<> {
        self.bucket.walk_in(scope).map_ok(|listed| listed.key).map_err(in_target)
    }

    pub(crate) async fn delete(&self, keys: &[String]) -> Result<(), StoreError> {
        let Some(first) = keys.first() else { return Ok(()) };
        let deleted = timeout(REQUEST_TIMEOUT, self.bucket.store().delete(keys)).await;
        deleted.unwrap_or_else(|_| Err(late(first))).map_err(in_target)
    }

    /// "Already exists" may speak of an earlier attempt of this call (R3).
    pub(crate) async fn create(&self, key: &str, bytes: Bytes) -> Result<Created, StoreError> {
        let time_limit = REQUEST_TIMEOUT + Duration::from_secs(bytes.len() as u64 / BYTES_PER_SECOND_MIN);
        let mut attempt = 1;
        loop {
            match timeout(time_limit, self.bucket.store().create(key, bytes.clone()))
                .await
                .unwrap_or_else(|_| Err(late(key)))
            {
                Err(StoreError::Transient(_)) if attempt < CREATE_ATTEMPTS => {
                    sleep(self.bucket.backoff(attempt) * PAUSE_FACTOR).await
                }
                answer => return answer.map_err(in_target),
            }
            attempt += 1;
        }
    }
}

pub(crate) fn contended(key: &str) -> ArchiveError {
    in_target(StoreError::Transient(format!("{key} can be neither created nor read"))).into()
}
