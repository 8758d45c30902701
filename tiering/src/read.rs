//! Turning extents back into record batches with offsets. Every byte is checked before it is served (R10).

use bytes::Bytes;
use futures::{StreamExt, stream};
use sakia_kernels::OffsetRange;
use sakia_kernels::diskless::{BatchStep, BatchStepFacts, ExtentRest, diskless_batch_step, exact_wal_batch_range};
use sakia_records::{CONTROL_BATCH_BYTES, Marker, Outcome, batches, control_batch, header_checksum};
use sakia_records::{patch, stamp_log_append_time, verify_checksum};
use sakia_state::proto::MarkerSource;
use sakia_state::{Extent, Log, Source, State, WalSource};
use tokio::time::{Instant, timeout_at};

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
    pub records: Vec<u8>,
    /// The offset after the last batch.
    pub end_offset: i64,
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
        let (extents, sizes): (Vec<&Extent>, Vec<u64>) = extents_for(log, request.offsets, request.bytes_max).unzip();
        let capacity = sizes.iter().sum::<u64>().min(request.bytes_max) as usize;
        let mut read = Read { records: Vec::with_capacity(capacity), end_offset: request.offsets.base };
        let mut loads = stream::iter(0..extents.len())
            .map(|index| self.batches_of(state, extents[index]))
            .buffered(EXTENTS_LOADED_AT_ONCE);
        for extent in &extents {
            let loaded = timeout_at(deadline, loads.next()).await.ok().flatten().unwrap_or(Err(ReadError::Unavailable));
            match loaded.and_then(|batches| self.take(&mut read, extent, &batches, request)) {
                Ok(true) => {}
                Err(error) if read.records.is_empty() => return Err(error),
                Ok(false) | Err(_) => break,
            }
        }
        Ok(read)
    }

    /// An extent's batches with their offsets. Their headers are checked, and their CRCs not yet.
    async fn batches_of(&self, state: &State, extent: &Extent) -> Result<Vec<(OffsetRange, Bytes)>, ReadError> {
        match &extent.source {
            Source::Marker(marker) => Ok(vec![(extent.offsets, marker_batch(extent, marker))]),
            Source::Wal(source) => {
                let bytes = self.load(state, extent, source).await?;
                tile(extent, source, &bytes)
                    .ok_or_else(|| self.damage(source, "its batch headers are not those in the journal"))
            }
        }
    }

    /// Adds an extent's batches to a read, and says whether it has room for more.
    fn take(
        &self,
        read: &mut Read,
        extent: &Extent,
        batches: &[(OffsetRange, Bytes)],
        request: ReadRequest,
    ) -> Result<bool, ReadError> {
        for (offsets, bytes) in batches {
            let start = read.records.len();
            let step = diskless_batch_step(BatchStepFacts {
                batch: *offsets,
                batch_bytes: bytes.len() as u64,
                fetch_offset: request.offsets.base,
                read_limit: request.offsets.end,
                taken_bytes: start as u64,
                bytes_max: request.bytes_max,
                must_progress: request.must_progress,
            });
            match step {
                BatchStep::Skip => continue,
                BatchStep::Stop => return Ok(false),
                BatchStep::Take { .. } => {}
            }
            if let Source::Wal(source) = &extent.source {
                verify_checksum(bytes).map_err(|error| self.damage(source, error))?;
            }
            read.records.extend_from_slice(bytes);
            patch(&mut read.records[start..], offsets.base, extent.leader_epoch);
            if matches!(extent.source, Source::Wal(WalSource { append_time: true, .. })) {
                stamp_log_append_time(&mut read.records[start..], extent.max_timestamp);
            }
            read.end_offset = offsets.end;
        }
        Ok(true)
    }

    fn damage(&self, source: &WalSource, reason: impl ToString) -> ReadError {
        // The copy may be at fault, or the object may be repaired: the next read asks the store again.
        self.local.forget(source.object);
        ReadError::damaged(source.object, reason)
    }
}

fn marker_batch(extent: &Extent, marker: &MarkerSource) -> Bytes {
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
fn tile(extent: &Extent, source: &WalSource, bytes: &Bytes) -> Option<Vec<(OffsetRange, Bytes)>> {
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
