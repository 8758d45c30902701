//! Which extents become one section, and which sections one segment. No I/O.

use std::collections::BTreeSet;
use std::sync::Arc;

use sakia_records::CONTROL_BATCH_BYTES;
use sakia_state::{Extent, Log, PartitionId, TopicSettings};

use super::{ExtentKey, JobLimits};

/// This many sections of one level are merged into one of the next.
const MERGED_AT_ONCE: usize = 8;
/// Retention takes whole sections, so a merge makes none that is more than one part in this many of what it keeps.
const PARTS_OF_RETENTION: i64 = 8;
/// These keep a job's command, and the entry that commits it, small.
const SECTIONS_PER_JOB_MAX: usize = 2048;
const EXTENTS_PER_JOB_MAX: usize = 32_768;

/// Adjacent extents that are to become one section.
#[derive(Debug, Clone)]
pub(super) struct Run {
    pub partition: PartitionId,
    pub extents: Vec<Arc<Extent>>,
    pub bytes: u64,
    pub level: u32,
}

/// The sections of one segment.
#[derive(Debug, Default)]
pub(super) struct Job {
    pub runs: Vec<Run>,
    pub bytes: u64,
    extents: usize,
}

pub(super) fn bytes_of(extent: &Extent) -> u64 {
    extent.stored().map_or(CONTROL_BATCH_BYTES as u64, |(_, length)| length)
}

fn level_of(extent: &Extent) -> u32 {
    extent.section().map_or(0, |section| section.level)
}

impl Run {
    pub(super) fn of(partition: PartitionId, extent: &Arc<Extent>) -> Run {
        Run { partition, extents: vec![Arc::clone(extent)], bytes: bytes_of(extent), level: level_of(extent) }
    }

    /// Takes the next extent if the section stays within `bytes_max`.
    fn grow(&mut self, extent: &Arc<Extent>, bytes_max: u64) -> bool {
        let fits = self.bytes + bytes_of(extent) <= bytes_max && self.extents.len() < EXTENTS_PER_JOB_MAX;
        if fits {
            self.extents.push(Arc::clone(extent));
            self.bytes += bytes_of(extent);
        }
        fits
    }
}

/// The WAL's extents below `end`. Those that could not be read get runs of their own, and so hold up no others.
pub(super) fn tiering(
    partition: PartitionId,
    log: &Log,
    end: i64,
    suspects: &BTreeSet<ExtentKey>,
    limits: &JobLimits,
) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    let mut before = None;
    for extent in log.extents_from(log.tiered_end()).take_while(|extent| extent.offsets.end <= end) {
        let suspect = extent.section().is_none().then(|| suspects.contains(&(partition, extent.offsets.end)));
        let alike = std::mem::replace(&mut before, suspect) == suspect;
        if suspect.is_some() && !(alike && runs.last_mut().is_some_and(|run| run.grow(extent, limits.segment_bytes))) {
            runs.push(Run::of(partition, extent));
        }
    }
    runs
}

/// Runs of small sections that are due to be merged. A byte is rewritten once for each level, and levels grow eightfold.
pub(super) fn merges(
    partition: PartitionId,
    log: &Log,
    settings: &TopicSettings,
    suspects: &BTreeSet<ExtentKey>,
    limits: &JobLimits,
) -> Vec<Run> {
    let part =
        |limit: Option<i64>| limit.filter(|_| settings.delete).map_or(i64::MAX, |limit| limit / PARTS_OF_RETENTION);
    let bounds = Bounds {
        bytes: limits.segment_bytes.min(part(settings.retention_bytes).cast_unsigned()),
        span_ms: part(settings.retention_ms),
    };
    let is_small = |extent: &Extent| {
        extent.section().is_some_and(|section| section.length() < limits.large_bytes())
            && !suspects.contains(&(partition, extent.offsets.end))
    };
    let (mut runs, mut stretch) = (Vec::new(), Vec::new());
    for extent in log.extents().iter().map(Some).chain([None]) {
        match extent.filter(|extent| is_small(extent)) {
            Some(small) => stretch.push(small),
            None => {
                let mut rest = &stretch[..];
                while let Some((_, later)) = rest.split_first() {
                    let run = merge_from(partition, rest, bounds);
                    rest = run.as_ref().map_or(later, |run| &rest[run.extents.len()..]);
                    runs.extend(run);
                }
                stretch.clear();
            }
        }
    }
    runs
}

#[derive(Clone, Copy)]
struct Bounds {
    bytes: u64,
    span_ms: i64,
}

/// The merge, if one is due, that begins with the first of these adjacent small sections.
fn merge_from(partition: PartitionId, sections: &[&Arc<Extent>], bounds: Bounds) -> Option<Run> {
    let (first, later) = sections.split_first()?;
    let (mut run, began_ms) = (Run::of(partition, first), first.section()?.first_committed_ms);
    let mut full = false;
    for next in later.iter().take_while(|next| level_of(next) <= level_of(first)) {
        full = next.committed_ms.saturating_sub(began_ms) > bounds.span_ms || !run.grow(next, bounds.bytes);
        if full {
            break;
        }
    }
    let peers = run.extents.iter().filter(|extent| level_of(extent) == run.level).count();
    // A run that can grow no further is merged too, unless that would copy one section for the sake of little else.
    let worthwhile = full && run.extents.iter().all(|extent| bytes_of(extent) * 3 <= run.bytes * 2);
    (peers >= MERGED_AT_ONCE || worthwhile).then(|| Run { level: run.level.saturating_add(1), ..run })
}

/// Shares runs out among segments: small ones packed in the order of their partitions, then large ones alone, each
/// partition's first before any's second. Also says whether some large ones were left for later.
pub(super) fn pack(runs: Vec<Run>, singles_max: usize, limits: &JobLimits) -> (Vec<Job>, bool) {
    let (mut jobs, mut singles) = (Vec::<Job>::new(), Vec::<(usize, Run)>::new());
    for run in runs {
        if run.bytes >= limits.large_bytes() {
            let earlier = singles.last().filter(|(_, last)| last.partition == run.partition);
            singles.push((earlier.map_or(0, |(rank, _)| rank + 1), run));
            continue;
        }
        let fits = |job: &mut Job| {
            job.bytes + run.bytes <= limits.pack_bytes()
                && job.runs.len() < SECTIONS_PER_JOB_MAX
                && job.extents + run.extents.len() <= EXTENTS_PER_JOB_MAX
        };
        let job = jobs.pop_if(fits).unwrap_or_default();
        jobs.push(job.with(run));
    }
    singles.sort_by_key(|(rank, run)| (*rank, run.extents.first().map(|extent| extent.committed_ms)));
    let left_some = singles.len() > singles_max;
    jobs.extend(singles.into_iter().take(singles_max).map(|(_, run)| Job::default().with(run)));
    (jobs, left_some)
}

impl Job {
    fn with(mut self, run: Run) -> Job {
        (self.bytes, self.extents) = (self.bytes + run.bytes, self.extents + run.extents.len());
        self.runs.push(run);
        self
    }
}
