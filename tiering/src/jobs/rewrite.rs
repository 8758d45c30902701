//! One job: its extents, checked, become the sections of one segment. Tiering, merging and purging are all this.

use std::time::Duration;

use bytes::Bytes;
use sakia_records::batches;
use sakia_state::{Extent, Log, OffsetRange, Source, State};
use tokio::time::Instant;

use super::inputs::{Inputs, location};
use super::plan::{Job, bytes_of};
use super::{Jobs, Progress};
use crate::batches::{marker_batch, place};
use crate::read::ReadRequest;
use crate::segment::{Index, Misplaced, SectionWriter, SegmentWriter};
use crate::trouble::ReadError;

/// A job gives its thread to others whenever it has copied this much.
const BYTES_PER_YIELD: u64 = 256 << 10;
/// What handling an extent costs beyond its bytes.
const EXTENT_COST: u64 = 2 << 10;
const READ_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
enum CopyError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Misplaced(#[from] Misplaced),
}

impl Jobs {
    pub(super) async fn rewrite(&self, state: &State, job: &Job) -> Progress {
        let window_bytes = self.limits.input_bytes(job.bytes);
        let memory = self.borrow(job.bytes + window_bytes).await;
        let in_parts = |extent: &Extent| extent.section().is_some() && bytes_of(extent) > self.limits.large_bytes();
        let extents = job.sections.iter().flat_map(|planned| &planned.extents).filter(|extent| !in_parts(extent));
        let mut inputs =
            Inputs::new(&self.tiers, extents.filter_map(|extent| location(extent)).collect(), window_bytes);
        let mut segment = SegmentWriter::new(state, job.bytes as usize, job.sections.len()).kept_in(&self.tiers.local);
        let mut copied = 0;
        let mut unread = None;
        for planned in &job.sections {
            let (Some(log), Some(mut section)) =
                (state.log(planned.partition), segment.section(planned.partition, &planned.extents))
            else {
                return Progress::default();
            };
            let mut whole = true;
            for extent in &planned.extents {
                let result = match &extent.source {
                    Source::Marker(marker) => self.copy(&mut section, extent, Ok(marker_batch(extent, marker))),
                    _ if in_parts(extent) => self.copy_in_parts(&mut section, state, log, extent).await,
                    _ => self.copy(&mut section, extent, inputs.next().await),
                };
                if let Err(error) = result {
                    self.unreadable.lock().insert((planned.partition, extent.offsets.end));
                    whole = false;
                    unread = Some(error);
                }
                copied += bytes_of(extent) + EXTENT_COST;
                if copied >= BYTES_PER_YIELD {
                    copied = 0;
                    tokio::task::yield_now().await;
                }
            }
            if whole {
                section.finish(planned.level, false);
            }
        }
        drop(inputs);
        if let Some(error) = &unread {
            tracing::warn!(%error, "some records could not be read, and stay where they are");
        }
        let committed = segment.commit(&self.tiers.node, memory).await;
        if let Err(error) = &committed {
            tracing::warn!(%error, "a tiering job failed, and will be repeated");
        }
        let accepted = committed.unwrap_or_default().into_iter().filter(|accepted| *accepted).count();
        metrics::counter!("sakia_tiering_failures_total").increment((accepted < job.sections.len()).into());
        Progress { moved: accepted > 0, failed: accepted < job.sections.len(), left_some: false }
    }

    fn copy(
        &self,
        section: &mut SectionWriter,
        extent: &Extent,
        bytes: Result<Bytes, ReadError>,
    ) -> Result<(), CopyError> {
        let bytes = bytes?;
        let batches = match &extent.source {
            Source::Marker(_) => vec![(extent.offsets, bytes)],
            Source::Wal(source) => self.tiers.split(extent, source, &bytes)?,
            Source::Section(stored) => {
                let read = Index::read_whole(extent.offsets, stored, &bytes);
                let (index, batches) = read.map_err(|reason| self.tiers.loader.damage(stored.object(), reason))?;
                section.keep_aborts(index.aborts());
                batches
            }
        };
        for (offsets, batch) in batches {
            self.tiers.check(extent, &batch)?;
            section.push_patched(&batch, |copy| place(copy, extent, offsets))?;
        }
        Ok(())
    }

    /// A large section does not fit in memory beside its copy, so it is read as a consumer would read it.
    async fn copy_in_parts(
        &self,
        section: &mut SectionWriter<'_, '_>,
        state: &State,
        log: &Log,
        extent: &Extent,
    ) -> Result<(), CopyError> {
        let mut offsets = OffsetRange { base: extent.offsets.base.max(log.start()), end: extent.offsets.end };
        while offsets.base < offsets.end {
            let request = ReadRequest { offsets, bytes_max: self.limits.large_bytes() / 4, must_progress: true };
            let read = self.tiers.read_within(state, log, request, 0, Instant::now() + READ_TIMEOUT).await?;
            if read.end_offset <= offsets.base {
                return Err(Misplaced.into());
            }
            section.keep_aborts(&read.aborted);
            for batch in batches(&read.records.to_vec()) {
                section.push(batch.map_err(|_| Misplaced)?.1)?;
            }
            offsets.base = read.end_offset;
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}
