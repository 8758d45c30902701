//! One job: its extents, checked, become the sections of one segment. Tiering, merging and purging are all this.

use std::time::Duration;

use sakia_records::{Recompression, batches};
use sakia_state::{Extent, Log, OffsetRange, Source, State};
use tokio::time::Instant;

use super::inputs::{Inputs, location};
use super::plan::{Job, bytes_of};
use super::recompress::{self, Allowance, Tally};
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

/// The memory that a segment may fill, if its batches can grow.
#[derive(Debug, Clone, Copy)]
struct Room {
    bytes: u64,
    /// No segment would get more.
    is_most: bool,
}

/// What the extents of one segment share.
struct Copying<'job> {
    state: &'job State,
    inputs: Inputs<'job>,
    room: Option<Room>,
    round_began: Instant,
    tally: Tally,
}

/// Whether an extent went into the segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Copied {
    Whole,
    NoRoom,
}

impl Jobs {
    /// A job is planned as one segment. If its batches outgrow that in their topic's codec, it writes as many as it takes.
    pub(super) async fn rewrite(&self, state: &State, mut job: Job, round_began: Instant) -> Progress {
        let mut progress = Progress::default();
        let mut growth_bytes = self.limits.large_bytes();
        loop {
            let may_grow = job.sections.iter().any(|planned| {
                recompress::wanted(state, planned.partition).is_some()
                    && planned.extents.iter().any(|extent| extent.section().is_none())
            });
            let most = self.limits.grown_bytes(job.bytes);
            let bytes = most.min(job.bytes.saturating_add(growth_bytes));
            let room = may_grow.then_some(Room { bytes, is_most: bytes == most });
            let (written, rest) = self.write_segment(state, &job, room, round_began).await;
            progress.moved |= written.moved;
            progress.failed |= written.failed;
            let Some(rest) = rest else { return progress };
            job = rest;
            growth_bytes = u64::MAX;
        }
    }

    /// Also gives the rest of the job, if there was no room for all of it.
    async fn write_segment(
        &self,
        state: &State,
        job: &Job,
        room: Option<Room>,
        round_began: Instant,
    ) -> (Progress, Option<Job>) {
        let window_bytes = self.limits.input_bytes(job.bytes);
        let segment_bytes = room.map_or(job.bytes, |room| room.bytes);
        let memory = self.borrow(segment_bytes + window_bytes).await;
        let extents = job.sections.iter().flat_map(|planned| &planned.extents);
        let locations = extents.filter(|extent| !self.is_read_in_parts(extent)).filter_map(|extent| location(extent));
        let inputs = Inputs::new(&self.tiers, locations.collect(), window_bytes);
        let mut copying = Copying { state, inputs, room, round_began, tally: Tally::default() };
        let mut segment =
            SegmentWriter::new(state, segment_bytes as usize, job.sections.len()).kept_in(&self.tiers.local);
        let mut copied = 0;
        let mut sections = 0;
        let mut unread = None;
        let mut rest = None;
        for (section_at, planned) in job.sections.iter().enumerate() {
            let (Some(log), Some(mut section)) =
                (state.log(planned.partition), segment.section(planned.partition, &planned.extents))
            else {
                return (Progress::default(), None);
            };
            let wanted = recompress::wanted(state, planned.partition);
            let mut whole = true;
            let mut taken = 0;
            for extent in &planned.extents {
                match self.copy(&mut section, log, extent, wanted, &mut copying).await {
                    Ok(Copied::Whole) => {}
                    Ok(Copied::NoRoom) => {
                        rest = Some(job.rest(section_at, taken));
                        break;
                    }
                    Err(error) => {
                        self.unreadable.lock().insert((planned.partition, extent.offsets.end));
                        whole = false;
                        unread = Some(error);
                    }
                }
                taken += 1;
                copied += bytes_of(extent) + EXTENT_COST;
                if copied >= BYTES_PER_YIELD {
                    copied = 0;
                    tokio::task::yield_now().await;
                }
            }
            sections += usize::from(taken > 0);
            if whole && taken > 0 {
                section.shorten(&planned.extents[..taken]);
                section.finish(planned.level, false);
            }
            if rest.is_some() {
                break;
            }
        }
        if room.is_some() {
            copying.tally.report();
        }
        drop(copying);
        if let Some(error) = &unread {
            tracing::warn!(%error, "some records could not be read, and stay where they are");
        }
        let committed = segment.commit(&self.tiers.node, memory).await;
        if let Err(error) = &committed {
            tracing::warn!(%error, "a tiering job failed, and will be repeated");
        }
        let accepted = committed.unwrap_or_default().into_iter().filter(|accepted| *accepted).count();
        metrics::counter!("sakia_tiering_failures_total").increment((accepted < sections).into());
        (Progress { moved: accepted > 0, failed: accepted < sections, left_some: false }, rest)
    }

    async fn copy(
        &self,
        section: &mut SectionWriter<'_, '_>,
        log: &Log,
        extent: &Extent,
        wanted: Option<Recompression>,
        copying: &mut Copying<'_>,
    ) -> Result<Copied, CopyError> {
        let Copying { state, room, round_began, .. } = *copying;
        let used = section.segment_bytes();
        let spare = room.and_then(|room| room.bytes.checked_sub(used + bytes_of(extent)));
        let may_move_on = room.is_some_and(|room| used > 0 || !room.is_most);
        if spare.is_none() && may_move_on {
            return Ok(Copied::NoRoom);
        }
        let batches = match &extent.source {
            Source::Marker(marker) => vec![(extent.offsets, marker_batch(extent, marker))],
            Source::Wal(source) => {
                let mut batches = self.tiers.split(extent, source, &copying.inputs.next().await?)?;
                batches.iter().try_for_each(|(_, batch)| self.tiers.check(extent, batch))?;
                if let Some(wanted) = wanted {
                    let allowance = Allowance { growth_bytes: spare.unwrap_or(0), may_move_on, round_began };
                    let changed = self.recompress(batches, wanted, allowance, &mut copying.tally).await;
                    let Some(changed) = changed else { return Ok(Copied::NoRoom) };
                    batches = changed;
                }
                batches
            }
            Source::Section(_) if self.is_read_in_parts(extent) => {
                return self.copy_in_parts(section, state, log, extent).await.map(|()| Copied::Whole);
            }
            Source::Section(stored) => {
                let read = Index::read_whole(extent.offsets, stored, &copying.inputs.next().await?);
                let (index, batches) = read.map_err(|reason| self.tiers.loader.damage(stored.object(), reason))?;
                section.keep_aborts(index.aborts());
                batches
            }
        };
        for (offsets, batch) in batches {
            section.push_patched(&batch, |copy| place(copy, extent, offsets))?;
        }
        Ok(Copied::Whole)
    }

    fn is_read_in_parts(&self, extent: &Extent) -> bool {
        extent.section().is_some() && bytes_of(extent) > self.limits.large_bytes()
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
