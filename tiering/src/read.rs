//! Turning extents back into record batches with offsets. Every byte is checked before it is served (R10).

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use sakia_kernels::OffsetRange;
use sakia_kernels::diskless::{BatchStep, BatchStepFacts, ExtentRest, diskless_batch_step, exact_wal_batch_range};
use sakia_kernels::transaction::aborted_transaction_overlaps;
use sakia_records::{CONTROL_BATCH_BYTES, Marker, Outcome, batches, control_batch, header_checksum};
use sakia_records::{HEADER_BYTES, Rope, patch, stamp_log_append_time, verify_checksum};
use sakia_state::proto::{Aborted, MarkerSource};
use sakia_state::{Extent, Log, Source, State, WalSource};
use tokio::time::{Instant, timeout_at};

use crate::segment::{Batch, Index};
use crate::{ReadError, Tiers};

const EXTENTS_PER_READ_MAX: usize = 4096;
const EXTENTS_LOADED_AT_ONCE: usize = 32;

#[derive(Debug, Clone, Copy)]
pub struct ReadRequest {
    /// From the fetch offset to the read limit.
    pub offsets: OffsetRange,
    pub bytes_max: u64,
    /// The first batch is returned even if it is above `bytes_max`.
    pub must_progress: bool,
}

/// Whole batches, as a consumer gets them.
#[derive(Debug, Clone, Default)]
pub struct Read {
    pub records: Rope,
    /// The offset after the last batch.
    pub end_offset: i64,
    /// The aborted transactions that a `read_committed` consumer of these batches must know of, by marker offset.
    pub aborted: Vec<Aborted>,
}

/// Batches of one extent. Those of a section are checked; of the others, only the headers are.
pub(crate) struct Batches {
    pub batches: Vec<Batch>,
    pub index: Option<Arc<Index>>,
}

/// The extents that a read needs, each with about how many bytes of it lie in `offsets`.
fn extents_for(log: &Log, offsets: OffsetRange, enough: u64) -> impl Iterator<Item = (&Extent, u64)> {
    let extents = log.extents_from(offsets.base).take_while(move |it| it.offsets.base.max(offsets.base) < offsets.end);
    extents.take(EXTENTS_PER_READ_MAX).scan(0, move |total, extent| {
        let length = extent.stored().map_or(CONTROL_BATCH_BYTES as u64, |(_, length)| length);
        let wanted = extent.offsets.end - extent.offsets.base.max(offsets.base);
        let bytes = (u128::from(length) * wanted as u128).div_ceil((extent.offsets.end - extent.offsets.base) as u128);
        let before = std::mem::replace(total, *total + bytes as u64);
        (before < enough.max(1)).then_some((extent.as_ref(), bytes as u64))
    })
}

/// About how many bytes a log holds in `offsets`. Counting stops at `enough`.
pub fn readable_bytes(log: &Log, offsets: OffsetRange, enough: u64) -> u64 {
    extents_for(log, offsets, enough).map(|(_, bytes)| bytes).sum()
}

impl Tiers {
    /// Reads a log of `state`. What has been read when the deadline or an error comes is returned without it.
    pub async fn read(
        &self,
        state: &State,
        log: &Log,
        request: ReadRequest,
        deadline: Instant,
    ) -> Result<Read, ReadError> {
        let window = self.remote.begin_read(log, request.offsets.base);
        let read = self.read_within(state, log, request, window, deadline).await?;
        self.end_read(log, OffsetRange { base: request.offsets.base, end: read.end_offset }, window);
        Ok(read)
    }

    /// As [`Tiers::read`], and a GET from a segment reads about `window` bytes if fewer are needed.
    pub(crate) async fn read_within(
        &self,
        state: &State,
        log: &Log,
        request: ReadRequest,
        window: u64,
        deadline: Instant,
    ) -> Result<Read, ReadError> {
        let mut room = request.bytes_max;
        let with_room = |(extent, bytes)| {
            let left = room.saturating_sub(bytes);
            (extent, std::mem::replace(&mut room, left))
        };
        let extents: Vec<(&Extent, u64)> =
            extents_for(log, request.offsets, request.bytes_max).map(with_room).collect();
        let mut read = Read { end_offset: request.offsets.base, ..Read::default() };
        let mut loads = stream::iter(0..extents.len())
            .map(|at| self.batches_of(state, extents[at].0, request.offsets, extents[at].1, window))
            .buffered(EXTENTS_LOADED_AT_ONCE);
        let mut indexes = Vec::new();
        for (extent, _) in &extents {
            let loaded = timeout_at(deadline, loads.next()).await.ok().flatten().unwrap_or(Err(ReadError::Unavailable));
            let taken = loaded.and_then(|Batches { batches, index }| {
                indexes.extend(index);
                self.take(&mut read, extent, &batches, request)
            });
            match taken {
                // Only some of a section is loaded, and what follows it must not be served before its rest.
                Ok(true) if read.end_offset >= extent.offsets.end => {}
                Err(error) if read.records.is_empty() => return Err(error),
                Ok(_) | Err(_) => break,
            }
        }
        read.aborted = aborted_in(log, &indexes, OffsetRange { base: request.offsets.base, end: read.end_offset });
        Ok(read)
    }

    /// An extent's batches: all, or of a section enough to give `bytes` of `offsets`.
    async fn batches_of(
        &self,
        state: &State,
        extent: &Extent,
        offsets: OffsetRange,
        bytes: u64,
        window: u64,
    ) -> Result<Batches, ReadError> {
        let batches = match &extent.source {
            Source::Section(section) => return self.section_batches(extent, section, offsets, bytes, window).await,
            Source::Marker(marker) => vec![(extent.offsets, marker_batch(extent, marker))],
            Source::Wal(source) => self.split(extent, source, &self.load(state, extent, source).await?)?,
        };
        Ok(Batches { batches, index: None })
    }

    /// A WAL extent's batches with their offsets. Their headers are checked, and their CRCs not yet.
    pub(crate) fn split(&self, extent: &Extent, source: &WalSource, bytes: &Bytes) -> Result<Vec<Batch>, ReadError> {
        tile(extent, source, bytes)
            .ok_or_else(|| self.damage(source.object, "its batch headers are not those in the journal"))
    }

    /// Adds an extent's batches to a read, and says whether it has room for more.
    fn take(
        &self,
        read: &mut Read,
        extent: &Extent,
        batches: &[Batch],
        request: ReadRequest,
    ) -> Result<bool, ReadError> {
        for (offsets, bytes) in batches {
            let step = diskless_batch_step(BatchStepFacts {
                batch: *offsets,
                batch_bytes: bytes.len() as u64,
                fetch_offset: request.offsets.base,
                read_limit: request.offsets.end,
                taken_bytes: read.records.len() as u64,
                bytes_max: request.bytes_max,
                must_progress: request.must_progress,
            });
            match step {
                BatchStep::Skip => continue,
                BatchStep::Stop => return Ok(false),
                BatchStep::Take { .. } => {}
            }
            self.check(extent, bytes)?;
            let changed = match extent.source {
                Source::Section(_) => 0,
                Source::Wal(WalSource { append_time: false, .. }) => HEADER_BYTES,
                Source::Wal(_) | Source::Marker(_) => bytes.len(),
            };
            place(read.records.copy(&bytes[..changed]), extent, *offsets);
            read.records.share(bytes.slice(changed..));
            read.end_offset = offsets.end;
        }
        Ok(true)
    }

    /// Tests the CRC of a batch from the WAL.
    pub(crate) fn check(&self, extent: &Extent, batch: &[u8]) -> Result<(), ReadError> {
        match &extent.source {
            Source::Wal(source) => verify_checksum(batch).map_err(|error| self.damage(source.object, error)),
            Source::Marker(_) | Source::Section(_) => Ok(()),
        }
    }
}

/// Makes a copy of an extent's batch what a consumer gets. In a section it is that already, and only a stamp of the
/// append time needs more of it than the header.
pub(crate) fn place(batch: &mut [u8], extent: &Extent, offsets: OffsetRange) {
    if extent.section().is_none() {
        patch(batch, offsets.base, extent.leader_epoch);
    }
    if matches!(extent.source, Source::Wal(WalSource { append_time: true, .. })) {
        stamp_log_append_time(batch, extent.max_timestamp);
    }
}

/// Each is listed by the state, or by every section that has a batch of it, or by both.
pub(crate) fn aborted_in(log: &Log, indexes: &[Arc<Index>], offsets: OffsetRange) -> Vec<Aborted> {
    let mut all = log.aborted_in(offsets);
    for aborts in indexes.iter().map(|index| index.aborts()) {
        for aborted in &aborts[aborts.partition_point(|aborted| aborted.marker_offset < offsets.base)..] {
            let span = OffsetRange { base: aborted.first_offset, end: aborted.marker_offset.saturating_add(1) };
            all.extend(aborted_transaction_overlaps(span, offsets).then_some(*aborted));
            if aborted.stable_offset >= offsets.end {
                break;
            }
        }
    }
    all.sort_by_key(|aborted| aborted.marker_offset);
    all.dedup();
    all
}

pub(crate) fn marker_batch(extent: &Extent, marker: &MarkerSource) -> Bytes {
    let outcome = if marker.commit { Outcome::Commit } else { Outcome::Abort };
    let (producer_id, producer_epoch) = (marker.producer_id, marker.epoch as i16);
    control_batch(Marker {
        outcome,
        producer_id,
        producer_epoch,
        coordinator_epoch: 0,
        timestamp: extent.max_timestamp,
    })
    .into()
}

/// Splits an extent's bytes into batches, which must use up its offsets exactly and match its checksum.
pub(crate) fn tile(extent: &Extent, source: &WalSource, bytes: &Bytes) -> Option<Vec<Batch>> {
    let mut rest = ExtentRest { offsets: extent.offsets, bytes: source.length };
    let (mut tiles, mut checksum) = (Vec::new(), 0);
    for batch in batches(bytes) {
        let (header, batch) = batch.ok()?;
        let offsets;
        (offsets, rest) = exact_wal_batch_range(rest, header.record_count, batch.len() as u64)?;
        checksum = WalSource::fold_checksum(checksum, header_checksum(batch));
        tiles.push((offsets, bytes.slice_ref(batch)));
    }
    (rest.bytes == 0 && checksum == source.checksum).then_some(tiles)
}
