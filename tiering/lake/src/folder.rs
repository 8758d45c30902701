//! The target: the names in it, its bookkeeping, and creates that find out their own outcome.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use sakia_archive::ArchiveError;
use sakia_state::Topic;
use sakia_store::{Created, Part, Store, StoreError};
use sakia_wal::Host;
use sakia_wal::bucket::{Bucket, keys};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::footer::{Chain, Deferred, Footer, Missed};
use crate::format::Formats;
use crate::parquet::{footer_length, read_footer};
use crate::request::Request;

const VERSION: u32 = 1;
const SETTINGS: &str = "_export.json";
const ORIGIN: &str = "_topic.json";
const NOTE_BYTES_MAX: u64 = 64 << 10;
const FOOTER_GUESS_BYTES: u64 = 64 << 10;
const FOOTER_BYTES_MAX: usize = 16 << 20;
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

/// One chain, in the folder of its partition.
#[derive(Debug, Clone)]
pub(crate) struct Place {
    pub topic: Arc<str>,
    pub chain: Chain,
}

#[derive(Debug, Clone, Copy)]
enum Name {
    File(i64),
    /// Where the next file starts. It saves reading a footer, and lets the files be taken away.
    Next(i64),
    Missed(i64, i64),
}

/// What the listing of a topic's folder shows.
#[derive(Default)]
pub(crate) struct Survey {
    pub next: BTreeMap<Chain, i64>,
    /// The start of a chain's last file, if no mark lies beyond it.
    pub unmarked: BTreeMap<Chain, i64>,
    pub missed: BTreeSet<Missed>,
}

impl Place {
    /// A folder called `partition` would override the column's type in DuckDB, and clash with it in pyarrow.
    fn key(&self, name: Name) -> String {
        let chain = self.chain.deferred.map(|it| format!("-{}-{:020}", it.producer_id, it.end_offset));
        let chain = chain.unwrap_or_default();
        let name = match name {
            Name::File(start) => format!("{start:020}{chain}.parquet"),
            Name::Next(start) => format!("_next-{start:020}{chain}"),
            Name::Missed(first, end) => format!("_missed-{first:020}-{end:020}"),
        };
        format!("{}/part={}/{name}", folder_of(&self.topic), self.chain.partition)
    }

    /// The inverse of [`Place::key`].
    fn parse(topic: &Arc<str>, key: &str) -> Option<(Chain, Name)> {
        let (partition, name) = key.split_once("/part=")?.1.split_once('/')?;
        let words: Vec<_> = name.trim_end_matches(".parquet").split('-').collect();
        let (name, rest) = match &words[..] {
            ["_missed", first, end, rest @ ..] => (Name::Missed(first.parse().ok()?, end.parse().ok()?), rest),
            ["_next", start, rest @ ..] => (Name::Next(start.parse().ok()?), rest),
            [start, rest @ ..] => (Name::File(start.parse().ok()?), rest),
            [] => return None,
        };
        let deferred = match rest {
            [producer, end] => Some(Deferred { producer_id: producer.parse().ok()?, end_offset: end.parse().ok()? }),
            _ => None,
        };
        let place = Place { topic: Arc::clone(topic), chain: Chain { partition: partition.parse().ok()?, deferred } };
        (place.key(name) == key).then_some((place.chain, name))
    }
}

fn folder_of(topic: &str) -> String {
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

fn unreadable(key: &str) -> ArchiveError {
    ArchiveError::Refused(format!(
        "{key} in the target is not as an export wrote it; put it back or remove it, or choose another --into"
    ))
}

fn parse<T: DeserializeOwned>(key: &str, note: &[u8]) -> Result<T, ArchiveError> {
    serde_json::from_slice(note).map_err(|_| unreadable(key))
}

pub(crate) struct Folder(Bucket);

impl Folder {
    /// Gives the formats of the export in a store, and starts one if there is none.
    pub(crate) async fn open(
        store: Arc<dyn Store>,
        host: &dyn Host,
        request: &Request,
    ) -> Result<(Folder, Formats), ArchiveError> {
        let folder = Folder(Bucket::of(store, 0).with_jitter(host));
        if folder.get(keys::CLUSTER, Part::Suffix(1)).await?.is_some() {
            return Err(ArchiveError::Refused("the target holds a cluster; give --into a folder of its own".into()));
        }
        let formats = Formats {
            key_format: request.key_format.unwrap_or_default(),
            value_format: request.value_format.unwrap_or_default(),
        };
        let note = folder.note(SETTINGS, &Settings { version: VERSION, formats }).await?;
        let Version { version } = parse(SETTINGS, &note)?;
        if version > VERSION {
            return Err(ArchiveError::Refused(format!(
                "the target has version {version} of the export format, and this release knows up to {VERSION}; \
                 upgrade Sakia"
            )));
        }
        let Settings { formats, .. } = parse(SETTINGS, &note)?;
        for (flag, asked, stored) in [
            ("--key-format", request.key_format, formats.key_format),
            ("--value-format", request.value_format, formats.value_format),
        ] {
            if asked.is_some_and(|asked| asked != stored) {
                return Err(ArchiveError::Refused(format!(
                    "the target was started with {flag} {}, and all its files must have the same columns; leave the \
                     flag out, or choose another --into",
                    stored.name()
                )));
            }
        }
        // R7. A probe under a key of its own would be in the way of readers.
        if folder.create(SETTINGS, note).await? == Created::Stored {
            return Err(ArchiveError::Refused(
                "the target ignores conditional writes, so records could be lost or exported twice; use a store that \
                 honours If-None-Match, such as Amazon S3 or a current MinIO"
                    .into(),
            ));
        }
        Ok((folder, formats))
    }

    /// Makes sure that a topic's folder is that of this very topic.
    pub(crate) async fn claim(&self, cluster_id: u128, topic: &Topic) -> Result<(), ArchiveError> {
        let name = &topic.name;
        let folder = folder_of(&topic.name);
        let key = format!("{folder}/{ORIGIN}");
        let ours = Origin { cluster_id: format!("{cluster_id:032x}"), topic_id: format!("{:032x}", topic.uuid) };
        // In this order, as another export writes the note before all else.
        let is_foreign =
            self.0.has_any(&folder).await.map_err(in_target)? && self.get(&key, Part::Suffix(1)).await?.is_none();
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

    pub(crate) async fn survey(&self, topic: &Arc<str>) -> Result<Survey, ArchiveError> {
        let mut survey = Survey::default();
        let mut listing = self.0.walk(&folder_of(topic));
        while let Some(listed) = listing.try_next().await.map_err(in_target)? {
            let Some((chain, name)) = Place::parse(topic, &listed.key) else { continue };
            let (greatest, start) = match name {
                Name::File(start) => (&mut survey.unmarked, start),
                Name::Next(start) => (&mut survey.next, start),
                Name::Missed(first_offset, end_offset) => {
                    survey.missed.insert(Missed { partition: chain.partition, first_offset, end_offset });
                    continue;
                }
            };
            greatest.entry(chain).and_modify(|known| *known = start.max(*known)).or_insert(start);
        }
        survey.unmarked.retain(|chain, start| survey.next.get(chain).is_none_or(|next| next <= start));
        survey.next.extend(&survey.unmarked);
        Ok(survey)
    }

    /// Offers a file, and gives the footers of those that the chain then has from its start on.
    pub(crate) async fn commit(&self, place: &Place, footer: Footer, file: Bytes) -> Result<Vec<Footer>, ArchiveError> {
        let key = place.key(Name::File(footer.start_offset));
        if self.create(&key, file).await? == Created::Stored {
            self.mark(place, &footer).await?;
            return Ok(vec![footer]);
        }
        let footers = self.follow(place, footer.start_offset).await?;
        if footers.is_empty() { Err(contended(&key)) } else { Ok(footers) }
    }

    /// Reads and marks the chain of files from an offset on, whose writer may have died before it marked them.
    pub(crate) async fn follow(&self, place: &Place, mut start: i64) -> Result<Vec<Footer>, ArchiveError> {
        let mut footers = Vec::new();
        while let Some(footer) = self.footer(place, start).await? {
            self.mark(place, &footer).await?;
            start = footer.end_offset;
            footers.push(footer);
        }
        Ok(footers)
    }

    async fn footer(&self, place: &Place, start: i64) -> Result<Option<Footer>, ArchiveError> {
        let key = place.key(Name::File(start));
        let mut tail = self.get(&key, Part::Suffix(FOOTER_GUESS_BYTES)).await?;
        if let Some(guess) = &tail
            && let Some(length) = footer_length(guess).filter(|it| (guess.len() + 1..FOOTER_BYTES_MAX).contains(it))
        {
            tail = self.get(&key, Part::Suffix(length as u64)).await?;
        }
        let is_sound = |footer: &Footer| footer.start_offset == start && start < footer.end_offset;
        tail.map(|tail| read_footer(&tail).filter(is_sound).ok_or_else(|| unreadable(&key))).transpose()
    }

    /// What was missed or deferred is stored before anyone can go past the file, so no crash hides it.
    async fn mark(&self, place: &Place, footer: &Footer) -> Result<(), ArchiveError> {
        if let Some(missed) = footer.missed(place.chain.partition) {
            self.create(&place.key(Name::Missed(missed.first_offset, missed.end_offset)), Bytes::new()).await?;
        }
        for (chain, start) in footer.deferred_chains(place.chain.partition) {
            self.create(&Place { chain, ..place.clone() }.key(Name::Next(start)), Bytes::new()).await?;
        }
        self.create(&place.key(Name::Next(footer.end_offset)), Bytes::new()).await?;
        if footer.start_offset > 0 {
            // Only the greatest mark counts, so an export needs no right to delete.
            let passed = [place.key(Name::Next(footer.start_offset))];
            let _ = timeout(REQUEST_TIMEOUT, self.0.store().delete(&passed)).await;
        }
        Ok(())
    }

    /// Gives the bytes of a small file, which are `initial` if there was none.
    async fn note(&self, key: &str, initial: &impl Serialize) -> Result<Bytes, ArchiveError> {
        if let Some(found) = self.get(key, Part::Suffix(NOTE_BYTES_MAX)).await? {
            return Ok(found);
        }
        let text = serde_json::to_string(initial).map_err(|error| ArchiveError::Refused(error.to_string()))?;
        self.create(key, (text + "\n").into()).await?;
        self.get(key, Part::Suffix(NOTE_BYTES_MAX)).await?.ok_or_else(|| contended(key))
    }

    async fn get(&self, key: &str, part: Part) -> Result<Option<Bytes>, StoreError> {
        self.0.get(key, part).await.map_err(in_target)
    }

    /// "Already exists" may speak of an earlier attempt of this call (R3).
    async fn create(&self, key: &str, bytes: Bytes) -> Result<Created, StoreError> {
        let time_limit = REQUEST_TIMEOUT + Duration::from_secs(bytes.len() as u64 / BYTES_PER_SECOND_MIN);
        let mut attempt = 1;
        loop {
            let late = |_| Err(StoreError::Transient(format!("the store did not answer in time for {key}")));
            match timeout(time_limit, self.0.store().create(key, bytes.clone())).await.unwrap_or_else(late) {
                Err(StoreError::Transient(_)) if attempt < CREATE_ATTEMPTS => {
                    sleep(self.0.backoff(attempt) * PAUSE_FACTOR).await
                }
                answer => return answer.map_err(in_target),
            }
            attempt += 1;
        }
    }
}

fn contended(key: &str) -> ArchiveError {
    in_target(StoreError::Transient(format!("{key} can be neither created nor read"))).into()
}
