//! One pass over one log: learn the newest offset of the dirty keys, then go through the log from its start.
//!
//! The order matters. A tombstone gets its horizon only once every older record of its key is gone, and a marker only
//! once its transaction's records are, so each step must be committed before the next begins.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use sakia_kernels::aborts::extent_needs_abort;
use sakia_kernels::compaction::{RecordKind, Retain, RetainFacts, compute_horizon, retain_decision};
use sakia_records::{BatchError, Header, Outline, Rules, batches, emptied, retain};
use sakia_state::proto::{Aborted, Compacted};
use sakia_state::{Extent, Log, Offset, OffsetRange, PartitionId, State};
use tokio::time::Instant;

use super::due::Due;
use super::keys::{Digest, Keys, outlines};
use crate::aborts::Aborts;
use crate::jobs::Jobs;
use crate::read::ReadRequest;
use crate::segment::{Misplaced, SegmentWriter, offsets_of};
use crate::trouble::ReadError;

const READ_BYTES: u64 = 512 << 10;
const READ_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub(super) enum PassError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error(transparent)]
    Misplaced(#[from] Misplaced),
    #[error("the topic is gone, or is no longer compacted")]
    Gone,
}

pub(super) struct Pass {
    pub partition: PartitionId,
    keys: Keys,
    /// The keys are those of all dirty records below this offset.
    pub end: Offset,
    /// All below it has been gone through.
    cursor: Offset,
    /// Producers with a record that was kept since their last marker.
    with_records: BTreeSet<i64>,
    horizon_ms: Option<i64>,
}

/// What one step has done.
pub(super) struct Step {
    pub bytes_read: u64,
    /// It added a section to the segment.
    pub wrote: bool,
}

/// One batch of a log.
struct Seen<'read> {
    header: Header,
    bytes: &'read [u8],
    /// Its transaction, if that was aborted.
    abort: Option<Aborted>,
}

enum Cleaned {
    Unchanged,
    Changed(Vec<u8>),
    Dropped,
}

fn decompressed_bytes_max() -> usize {
    Rules::default().decompressed_bytes_max
}

impl Pass {
    /// Reads the dirty records until their keys fill `key_bytes`.
    pub(super) async fn begin(jobs: &Jobs, state: &State, due: Due, key_bytes: u64) -> Result<Pass, PassError> {
        let log = state.log(due.partition).ok_or(PassError::Gone)?;
        let mut keys = Keys::new(due.dirty.end.abs_diff(due.dirty.base), key_bytes, jobs.tiers.node.host().random());
        let mut end = due.dirty.end;
        walk(jobs, state, log, due.dirty, |seen| {
            if !seen.header.is_control() && seen.abort.is_none() {
                for record in outlines(seen.bytes, decompressed_bytes_max()) {
                    let record = record?;
                    let offset = Offset(record.offset);
                    if offset >= due.dirty.base && record.key.is_some_and(|key| !keys.insert(key, offset)) {
                        end = offset;
                        return Ok(ControlFlow::Break(()));
                    }
                }
            }
            Ok(ControlFlow::Continue(()))
        })
        .await?;
        Ok(Pass {
            partition: due.partition,
            keys,
            end,
            cursor: Offset(0),
            with_records: BTreeSet::new(),
            horizon_ms: None,
        })
    }

    /// What to record, once the pass has reached its end.
    pub(super) fn result(&self) -> Option<Compacted> {
        let Pass { partition, end: Offset(clean_end), horizon_ms, .. } = *self;
        (self.cursor >= self.end).then_some(Compacted { partition: Some(partition.into()), clean_end, horizon_ms })
    }

    /// Goes through the next few sections of `state`, and writes them anew if that changes anything.
    pub(super) async fn step(
        &mut self,
        jobs: &Jobs,
        state: &State,
        segment: &mut SegmentWriter<'_>,
    ) -> Result<Step, PassError> {
        let topic = state.topic_of(self.partition).filter(|topic| topic.settings.compact);
        let (topic, log) = topic.zip(state.log(self.partition)).ok_or(PassError::Gone)?;
        let mut extents = Vec::<Arc<Extent>>::new();
        let mut bytes_read = 0;
        for extent in log.extents_in(OffsetRange { base: self.cursor, end: self.end }) {
            // A section that reaches into the tail is joined to no older one, whose age would take it out.
            let stands_alone = extent.offsets.end > self.end;
            if !extents.is_empty() && (stands_alone || bytes_read + extent.stored_bytes() > jobs.limits.large_bytes()) {
                break;
            }
            bytes_read += extent.stored_bytes();
            extents.push(Arc::clone(extent));
        }
        let (Some(first), Some(last), Some(mut section)) =
            (extents.first(), extents.last(), segment.section(self.partition, &extents))
        else {
            self.cursor = self.end;
            return Ok(Step { bytes_read, wrote: false });
        };
        let offsets = OffsetRange { base: first.offsets.base.max(log.start()), end: last.offsets.end };
        let now = jobs.tiers.node.now();
        let delete_retention_ms = topic.settings.delete_retention_ms;
        let reached_ms = state.proven_wall_ms(now, delete_retention_ms);
        let mut wrote = extents.iter().any(|extent| pins_an_abort(log, extent));
        walk(jobs, state, log, offsets, |seen| {
            section.keep_aborts(seen.abort.as_slice());
            match self.clean(&seen, now.wall_ms, reached_ms, delete_retention_ms, log)? {
                Cleaned::Unchanged => section.push(seen.bytes)?,
                Cleaned::Changed(batch) => {
                    section.push(&batch)?;
                    wrote = true;
                }
                Cleaned::Dropped => wrote = true,
            }
            Ok(ControlFlow::Continue(()))
        })
        .await?;
        if wrote {
            section.finish(
                extents.iter().filter_map(|extent| extent.section()).map(|it| it.level).max().unwrap_or(0),
                true,
            );
        }
        self.cursor = offsets.end;
        Ok(Step { bytes_read, wrote })
    }

    fn clean(
        &mut self,
        seen: &Seen<'_>,
        now_ms: i64,
        reached_ms: i64,
        delete_retention_ms: i64,
        log: &Log,
    ) -> Result<Cleaned, PassError> {
        let header = &seen.header;
        let offsets = offsets_of(header);
        // A merge since the last step may have joined sections across the cursor or the end.
        if offsets.end <= self.cursor || offsets.base >= self.end {
            return Ok(Cleaned::Unchanged);
        }
        // The keys of the rest of this batch did not fit, so nothing in it may start or end its wait yet.
        let whole = offsets.end <= self.end;
        let transaction_has_records = header.is_control() && self.with_records.remove(&header.producer_id);

        let is_listed =
            header.is_control() && log.aborted_in(offsets).iter().any(|it| Offset(it.marker_offset) == offsets.base);
        let decide = |record: Outline<Digest>| {
            retain_decision(RetainFacts {
                kind: match (record.key, record.has_value) {
                    _ if header.is_control() => RecordKind::Marker,
                    (None, _) => RecordKind::Keyless,
                    (_, false) => RecordKind::Tombstone,
                    _ => RecordKind::Value,
                },
                offset: record.offset,
                newest_of_key: record.key.and_then(|key| self.keys.newest(key)).map(|newest| newest.0),
                aborted: seen.abort.is_some(),
                transaction_has_records,
                horizon_ms: header.delete_horizon().filter(|_| whole && !is_listed),
                now_ms: reached_ms,
            })
        };
        let mut keeps = Vec::new();
        let mut kept = 0;
        let mut waits = false;
        for record in outlines(seen.bytes, decompressed_bytes_max()) {
            let decision = decide(record?);
            keeps.push(decision != Retain::Drop);
            kept += i32::from(decision != Retain::Drop);
            waits |= decision == Retain::KeepUntilHorizon;
        }
        let horizon_ms = match waits && whole {
            true => Some(compute_horizon(header.delete_horizon(), now_ms, delete_retention_ms)),
            false => header.delete_horizon().filter(|_| waits),
        };
        let is_last = offsets.end >= self.end;
        let cleaned = if kept == header.record_count && horizon_ms == header.delete_horizon() && (kept > 0 || is_last) {
            Cleaned::Unchanged
        } else {
            let left = retain(seen.bytes, decompressed_bytes_max(), horizon_ms, &keeps)?;
            // A pass may end at the log's end or its last stable offset, and only a batch moves a consumer up to there.
            left.or_else(|| is_last.then(|| emptied(header))).map_or(Cleaned::Dropped, Cleaned::Changed)
        };
        if kept > 0 && header.is_transactional() && !header.is_control() {
            self.with_records.insert(header.producer_id);
        }
        self.horizon_ms = self.horizon_ms.into_iter().chain(horizon_ms.filter(|_| whole)).min();
        Ok(cleaned)
    }
}

/// An abort that readers are told of after its marker has gone would hide that producer's later records. So a section
/// is written anew, even unchanged, if it may list one for deleted records or keeps the state from forgetting one.
fn pins_an_abort(log: &Log, extent: &Extent) -> bool {
    extent.section().is_some_and(|section| {
        log.has_cut(section)
            || log
                .aborted_in(extent.offsets)
                .iter()
                .any(|&aborted| extent_needs_abort(extent.knowledge(), aborted.into()))
    })
}

/// Shows `visit` each batch of `offsets`, which end at the end of a batch.
async fn walk(
    jobs: &Jobs,
    state: &State,
    log: &Log,
    mut offsets: OffsetRange,
    mut visit: impl FnMut(Seen<'_>) -> Result<ControlFlow<()>, PassError>,
) -> Result<(), PassError> {
    let window = jobs.limits.large_bytes() / 4;
    while offsets.base < offsets.end && log.extents_in(offsets).next().is_some() {
        let request = ReadRequest { offsets, bytes_max: READ_BYTES, must_progress: true };
        let read = jobs.tiers.read_within(state, log, request, window, Instant::now() + READ_TIMEOUT).await?;
        if read.end_offset <= offsets.base {
            // Only a hole may be passed over, and then the next batch lies beyond the offsets.
            let beyond = log.extents_in(offsets).all(|extent| extent.offsets.end > offsets.end);
            return if beyond { Ok(()) } else { Err(Misplaced.into()) };
        }
        let aborts = Aborts::new(&read.aborted);
        for batch in batches(&read.records.to_vec()) {
            let (header, bytes) = batch?;
            if visit(Seen { header, bytes, abort: aborts.of(&header) })?.is_break() {
                return Ok(());
            }
            // A small batch may decompress to a great deal.
            tokio::task::yield_now().await;
        }
        offsets.base = read.end_offset;
    }
    Ok(())
}
