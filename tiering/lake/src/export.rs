//! One export: finding how far the target has come, and catching up from there.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use sakia_archive::{Archive, ArchiveError, Progress, Span};
use sakia_state::proto::Cut;
use sakia_state::{Log, Now, Offset, OffsetRange, PartitionId, State, Topic};
use sakia_store::Store;
use sakia_tiering::{HeldBy, WatermarkSearch};
use sakia_wal::journal::View;
use tokio_util::sync::CancellationToken;

use crate::cut::Bounds;
use crate::exported::{Added, Exported};
use crate::folder::{self, Folder, Place};
use crate::footer::Chain;
use crate::format::Format;
use crate::pass::{Goal, Output, Pass};
use crate::request::Request;

const FOOTERS_READ_AT_ONCE: usize = 16;
const TOPICS_NAMED_MAX: usize = 20;

pub struct Export {
    archive: Arc<Archive>,
    output: Output,
    view: View,
    /// Otherwise the view is the state at a cut, and stays so.
    is_live: bool,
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
        let (cut, view_at_cut) = match &request.cut {
            Some(reference) => find_cut(&archive, reference, progress).await.map(|(cut, view)| (Some(cut), view))?,
            None => (None, None),
        };
        let head = archive.head().await?;
        let is_live = view_at_cut.is_none();
        let view = view_at_cut.unwrap_or_else(|| head.clone());
        let state = Arc::clone(&view.state);
        let topics = request.topics.iter().map(|name| match &cut {
            Some(cut) => Bounds::find(cut, name, &state, &head.state).map(|(topic, bounds)| (topic, Some(bounds))),
            None => find(&state, name).map(|topic| (topic, None)),
        });
        let topics: Vec<_> = topics.collect::<Result<_, _>>()?;
        progress.begin("reading the target", 0);
        let target = target.await.map_err(folder::in_target)?;
        let (folder, formats) = Folder::open(target, &**archive.host(), request).await?;
        let writer = format!("{:032x}", archive.host().random_u128());
        let output = Output { folder: Arc::new(folder), formats, compression: request.compression, writer };
        let mut export = Export { archive: Arc::new(archive), output, view, is_live, topics: Vec::new() };
        for (topic, bounds) in topics {
            export.topics.push(export.resume(topic, bounds, progress).await?);
        }
        Ok(export)
    }

    async fn resume(
        &self,
        topic: &Topic,
        bounds: Option<Bounds>,
        progress: &dyn Progress,
    ) -> Result<Exported, ArchiveError> {
        self.output.folder.claim(self.archive.cluster_id(), topic).await?;
        let found = self.output.folder.survey(&topic.name).await?;
        let mut exported = Exported {
            name: Arc::clone(&topic.name),
            added: Added::default(),
            missed: found.missed,
            unstable_offsets: 0,
            id: topic.id,
            bounds,
            next: found.next.into_iter().map(|(chain, next)| (chain, Offset(next))).collect(),
            watermarks: BTreeMap::new(),
        };
        let follow = async |(chain, offset)| {
            let place = Place { topic: Arc::clone(&topic.name), chain };
            self.output.folder.follow(&place, offset).await.map(|footers| (chain, footers))
        };
        let mut chains = stream::iter(found.unmarked).map(follow).buffered(FOOTERS_READ_AT_ONCE);
        while let Some((chain, footers)) = chains.try_next().await? {
            footers.iter().for_each(|footer| exported.take(chain, footer, &self.output.writer, progress));
        }
        Ok(exported)
    }

    /// Exports all that was committed before the call or at the cut, unless it is stopped. After an error it may be
    /// called again.
    pub async fn catch_up(&mut self, progress: &dyn Progress, stop: &CancellationToken) -> Result<(), ArchiveError> {
        self.refresh().await?;
        let ends = loop {
            match self.goals().await {
                Err(overtaken @ ArchiveError::Overtaken { .. }) => self.recover(overtaken).await?,
                goals => break goals?,
            }
        };
        loop {
            let unfinished = |goal: &Goal| {
                let (chain, end) = self.topics[goal.topic].unfinished(goal.chain.partition, goal.end)?;
                Some(Goal { chain, end, ..*goal })
            };
            let goals: Vec<_> = ends.iter().filter_map(unfinished).collect();
            if goals.is_empty() || stop.is_cancelled() {
                return Ok(());
            }
            match Pass::new(&self.archive, &self.output, &mut self.topics, progress, stop)
                .run(&self.view.state, &goals)
                .await
            {
                Err(overtaken @ ArchiveError::Overtaken { .. }) => self.recover(overtaken).await?,
                passed => passed?,
            }
        }
    }

    /// Gives the error back if there is no newer state.
    async fn recover(&mut self, overtaken: ArchiveError) -> Result<(), ArchiveError> {
        tracing::debug!("garbage collection overtook the export, which goes on from newer state");
        let slot = self.view.state.slot();
        self.refresh().await?;
        if self.view.state.slot() == slot { Err(overtaken) } else { Ok(()) }
    }

    pub fn cluster_id(&self) -> u128 {
        self.archive.cluster_id()
    }

    pub fn key_format(&self) -> Format {
        self.output.formats.key_format
    }

    pub fn value_format(&self) -> Format {
        self.output.formats.value_format
    }

    pub fn topics(&self) -> &[Exported] {
        &self.topics
    }

    async fn refresh(&mut self) -> Result<(), ArchiveError> {
        if self.is_live {
            self.view = self.archive.head_after(self.view.clone()).await?;
        }
        self.topics.iter().try_for_each(|exported| exported.topic(&self.view.state).map(drop))
    }

    /// Those of the main chains. A live view must be newer than all that is known of the target, which another export may be writing.
    async fn goals(&mut self) -> Result<Vec<Goal>, ArchiveError> {
        let state = &self.view.state;
        let now = state.now_by(self.archive.host().now_ms());
        let mut goals = Vec::new();
        for (topic, exported) in self.topics.iter_mut().enumerate() {
            exported.unstable_offsets = 0;
            for index in 0..exported.topic(state)?.partitions {
                let log = exported.log(state, index)?;
                let chain = Chain::main(index);
                let next = exported.next(chain);
                if let Some(bounds) = exported.bounds.as_ref().filter(|it| exported.is_beyond(it, index, log)) {
                    return Err(ArchiveError::Refused(format!(
                        "partition {index} of {} has already been exported beyond cut {}; choose another --into",
                        exported.name, bounds.cut
                    )));
                }
                if next > log.end() {
                    return Err(ArchiveError::Refused(format!(
                        "partition {index} of {} ends at offset {}, but has been exported up to {next}, so the store \
                         is an older copy or has lost the end of its journal; check --store, or choose another --into",
                        exported.name,
                        log.end()
                    )));
                }
                let partition = PartitionId { topic: exported.id, index };
                let cut_end = exported.bounds.as_ref().map(|bounds| bounds.end(index));
                let mut end = cut_end.unwrap_or_else(|| log.last_stable_offset());
                if state.is_scheduled(partition) {
                    let search = exported.watermarks.entry(index).or_insert(WatermarkSearch::at(next));
                    end = end.min(delivery_watermark(&self.archive, partition, log, search, now).await?);
                }
                exported.unstable_offsets += cut_end.unwrap_or(log.end()).abs_diff(end);
                goals.push(Goal { topic, chain, end });
            }
        }
        Ok(goals)
    }
}

/// Where the due records of a scheduled topic's log end.
async fn delivery_watermark(
    archive: &Arc<Archive>,
    partition: PartitionId,
    log: &Log,
    search: &mut WatermarkSearch,
    now: Now,
) -> Result<Offset, ArchiveError> {
    let known = search.advance(log, now);
    if known.held_by == Some(HeldBy::Unread) {
        let mut parts =
            archive.scan(Span::of(partition, log, OffsetRange { base: known.offset, end: log.end() }).collect());
        while let Some(part) = parts.try_next().await?
            && part.whole()?.batches().all(|(header, _)| search.take(&header, now))
        {}
    }
    Ok(search.advance(log, now).offset)
}

/// A cut, and the state at it if that can still be had.
async fn find_cut(
    archive: &Archive,
    reference: &str,
    progress: &dyn Progress,
) -> Result<(Cut, Option<View>), ArchiveError> {
    match archive.at_cut(reference).await {
        Err(ArchiveError::Refused(_)) => {
            let cut = archive.cut(reference).await?;
            progress.warn("the cut has left the history, so what compaction has removed since is not exported");
            Ok((cut, None))
        }
        found => found.map(|at| (at.cut, Some(at.view))),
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
