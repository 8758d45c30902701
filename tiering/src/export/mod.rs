//! Committed records as Parquet files, from the bucket alone. `docs/export.md` states what is stored.
//!
//! A file is named after the offset at which it starts, and says where it ends. Its conditional create is thus the
//! one step that commits it: of all who start at an offset one wins, and the others go on from the winner's end.
//!
//! | module | holds |
//! |---|---|
//! | `pass` | from logs to files, and the files on their way to the target |
//! | `folder` | the target: names, bookkeeping and creates |
//! | `rows` | records as columns |
//! | `format` | what counts as text and as JSON |
//! | `parquet` | the file format, and the only use of its library |

mod folder;
mod format;
mod parquet;
mod pass;
mod rows;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use sakia_state::{Log, PartitionId, State, Topic, TopicId};
use sakia_store::Store;
use sakia_wal::journal::View;
use tokio_util::sync::CancellationToken;

use self::folder::{Folder, Place};
pub use self::format::Format;
use self::format::Formats;
pub use self::parquet::Compression;
use self::parquet::Footer;
use self::pass::{Goal, Pass};
use crate::archive::{Archive, ArchiveError, Progress};

const FOOTERS_READ_AT_ONCE: usize = 16;
const TOPICS_NAMED_MAX: usize = 20;

#[derive(Debug, Clone)]
pub struct Request {
    pub topics: BTreeSet<String>,
    /// `None` is as the target has it, and binary in a new one.
    pub key_format: Option<Format>,
    pub value_format: Option<Format>,
    pub compression: Compression,
}

/// What this run has added of one topic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Added {
    pub files: u64,
    pub records: u64,
    /// Those that are not of their format, and so are in `key_raw` or `value_raw`.
    pub invalid_keys: u64,
    pub invalid_values: u64,
}

/// Offsets that left the log before they were exported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Missed {
    pub partition: i32,
    pub first_offset: i64,
    pub end_offset: i64,
}

/// How far one topic has come.
#[derive(Debug)]
pub struct Exported {
    pub name: Arc<str>,
    pub added: Added,
    /// In this run or any other.
    pub missed: BTreeSet<Missed>,
    /// The offsets from the last stable one on, which wait for a transaction to end.
    pub unstable_offsets: u64,
    id: TopicId,
    /// Where each partition's next file starts, if not at 0.
    next: BTreeMap<i32, i64>,
}

pub struct Export {
    archive: Arc<Archive>,
    folder: Arc<Folder>,
    formats: Formats,
    compression: Compression,
    /// Tells this run's files from those of another.
    writer: String,
    view: View,
    topics: Vec<Exported>,
}

impl Export {
    /// Finds how far the target has come. It is opened only once the topics are known to exist.
    pub async fn open(
        archive: Archive,
        target: impl Future<Output = Result<Arc<dyn Store>, sakia_store::StoreError>>,
        request: &Request,
        progress: &dyn Progress,
    ) -> Result<Export, ArchiveError> {
        progress.begin("reading the journal", 0);
        let view = archive.head().await?;
        let state = Arc::clone(&view.state);
        let topics: Vec<_> = request.topics.iter().map(|name| find(&state, name)).collect::<Result<_, _>>()?;
        progress.begin("reading the target", 0);
        let (folder, formats) = Folder::open(target.await.map_err(folder::in_target)?, request).await?;
        let mut export = Export {
            writer: format!("{:032x}", archive.host().random_u128()),
            archive: Arc::new(archive),
            folder: Arc::new(folder),
            formats,
            compression: request.compression,
            view,
            topics: Vec::new(),
        };
        for topic in topics {
            export.topics.push(export.resume(topic, progress).await?);
        }
        Ok(export)
    }

    async fn resume(&self, topic: &Topic, progress: &dyn Progress) -> Result<Exported, ArchiveError> {
        self.folder.claim(self.archive.cluster_id(), topic).await?;
        let found = self.folder.survey(&topic.name).await?;
        let mut exported = Exported {
            name: Arc::clone(&topic.name),
            added: Added::default(),
            missed: found.missed,
            unstable_offsets: 0,
            id: topic.id,
            next: found.next,
        };
        let follow = async |(partition, offset)| {
            let place = Place { topic: Arc::clone(&topic.name), partition };
            self.folder.follow(&place, offset).await.map(|footers| (partition, footers))
        };
        let mut chains = stream::iter(found.unmarked).map(follow).buffered(FOOTERS_READ_AT_ONCE);
        while let Some((partition, footers)) = chains.try_next().await? {
            footers.iter().for_each(|footer| exported.take(partition, footer, &self.writer, progress));
        }
        Ok(exported)
    }

    /// Exports all that was committed before the call, unless it is stopped. After an error it may be called again.
    pub async fn catch_up(&mut self, progress: &dyn Progress, stop: &CancellationToken) -> Result<(), ArchiveError> {
        self.refresh().await?;
        let mut goals = self.goals()?;
        loop {
            goals.retain(|goal| self.topics[goal.topic].next(goal.partition.index) < goal.end);
            if goals.is_empty() || stop.is_cancelled() {
                return Ok(());
            }
            let slot = self.view.state.slot();
            match Pass::new(self, progress, stop).run(&goals).await {
                Err(overtaken @ ArchiveError::Overtaken { .. }) => {
                    tracing::debug!("garbage collection overtook the export, which goes on from newer state");
                    self.refresh().await?;
                    if self.view.state.slot() == slot {
                        return Err(overtaken);
                    }
                }
                passed => passed?,
            }
        }
    }

    pub fn cluster_id(&self) -> u128 {
        self.archive.cluster_id()
    }

    pub fn key_format(&self) -> Format {
        self.formats.key_format
    }

    pub fn value_format(&self) -> Format {
        self.formats.value_format
    }

    pub fn topics(&self) -> &[Exported] {
        &self.topics
    }

    async fn refresh(&mut self) -> Result<(), ArchiveError> {
        self.view = self.archive.head_after(self.view.clone()).await?;
        self.topics.iter().try_for_each(|exported| exported.topic(&self.view.state).map(drop))
    }

    /// The view must be newer than all that is known of the target, which another export may be writing.
    fn goals(&mut self) -> Result<Vec<Goal>, ArchiveError> {
        let (state, mut goals) = (&self.view.state, Vec::new());
        for (topic, exported) in self.topics.iter_mut().enumerate() {
            exported.unstable_offsets = 0;
            for index in 0..exported.topic(state)?.partitions {
                let (log, next) = (exported.log(state, index)?, exported.next(index));
                if next > log.end() {
                    return Err(ArchiveError::Refused(format!(
                        "partition {index} of {} ends at offset {}, but has been exported up to {next}, so the store \
                         is an older copy or has lost the end of its journal; check --store, or choose another --into",
                        exported.name,
                        log.end()
                    )));
                }
                let end = log.visibility(log.start(), true).read_limit;
                exported.unstable_offsets += log.end().abs_diff(end);
                goals.push(Goal { topic, partition: PartitionId { topic: exported.id, index }, end });
            }
        }
        Ok(goals)
    }
}

impl Exported {
    fn next(&self, partition: i32) -> i64 {
        self.next.get(&partition).copied().unwrap_or(0)
    }

    fn topic<'state>(&self, state: &'state State) -> Result<&'state Topic, ArchiveError> {
        state.topic(self.id).ok_or_else(|| self.deleted())
    }

    fn log<'state>(&self, state: &'state State, index: i32) -> Result<&'state Log, ArchiveError> {
        state.log(PartitionId { topic: self.id, index }).ok_or_else(|| self.deleted())
    }

    fn deleted(&self) -> ArchiveError {
        ArchiveError::Refused(format!(
            "the topic {} has been deleted, and its last records may not have been exported; `sakia restore --at` \
             brings it back while the history lasts",
            self.name
        ))
    }

    /// Moves past a file that is in the target, whoever wrote it.
    fn take(&mut self, partition: i32, footer: &Footer, writer: &str, progress: &dyn Progress) {
        self.next.insert(partition, footer.end_offset);
        if footer.writer == writer {
            self.added.files += 1;
            self.added.records += footer.records;
            self.added.invalid_keys += footer.invalid_keys;
            self.added.invalid_values += footer.invalid_values;
        }
        if let Some(missed) = footer.missed(partition)
            && self.missed.insert(missed)
        {
            progress.warn(&format!(
                "offsets {} to {} of partition {partition} of {} were removed, by retention or on request, before \
                 they were exported",
                missed.first_offset,
                missed.end_offset - 1,
                self.name
            ));
        }
    }
}

fn find<'state>(state: &'state State, name: &str) -> Result<&'state Topic, ArchiveError> {
    state.topic_named(name).ok_or_else(|| {
        let names: Vec<_> = state.topics().take(TOPICS_NAMED_MAX + 1).map(|topic| &*topic.name).collect();
        ArchiveError::Refused(match names.len() {
            0 => format!("there is no topic {name:?}, nor any other"),
            1..=TOPICS_NAMED_MAX => format!("there is no topic {name:?}; the topics are {}", names.join(", ")),
            _ => format!("there is no topic {name:?}; `sakia inspect` lists the topics"),
        })
    })
}
