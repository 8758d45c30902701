//! Finding a record by its timestamp. Extents and their indexes say where to look; only the records say which one it is.

use std::sync::Arc;

use sakia_kernels::OffsetRange;
use sakia_kernels::lookup::first_timestamp_index;
use sakia_records::{Rules, batches, timestamps};
use sakia_state::{Extent, Log, State};
use tokio::time::{Instant, timeout_at};

use crate::segment::Index;
use crate::{ReadError, ReadRequest, Tiers};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Found {
    pub offset: i64,
    pub timestamp: i64,
    pub leader_epoch: i32,
}

impl Tiers {
    /// The first record whose timestamp is at least `target`.
    pub async fn first_at(
        &self,
        state: &State,
        log: &Log,
        target: i64,
        deadline: Instant,
    ) -> Result<Option<Found>, ReadError> {
        let extents = log.extents();
        let mut from = 0;
        while let Some(index) = first_timestamp_index(from, extents.len(), |at| extents[at].max_timestamp, target) {
            let found = self.first_in(state, log, &extents[index], target, deadline).await?;
            if found.is_some() {
                return Ok(found);
            }
            from = index + 1;
        }
        Ok(None)
    }

    /// As [`Tiers::first_at`], within one extent.
    pub(crate) async fn first_in(
        &self,
        state: &State,
        log: &Log,
        extent: &Extent,
        target: i64,
        deadline: Instant,
    ) -> Result<Option<Found>, ReadError> {
        let index = self.index_if_tiered(extent, deadline).await?;
        let (mut from, mut found) = (extent.offsets.base.max(log.start()), None);
        // The record that put a timestamp in the extent or the index may have been trimmed.
        while found.is_none() && from < extent.offsets.end {
            let rest = Some(OffsetRange { base: from, ..extent.offsets });
            let Some(offsets) = index.as_ref().map_or(rest, |index| index.offsets_at_time(from, target)) else { break };
            self.scan(state, log, offsets, deadline, |record| {
                found = found.or(Some(record).filter(|record| record.timestamp >= target));
            })
            .await?;
            from = offsets.end;
        }
        Ok(found)
    }

    /// The first of the records that have the highest timestamp.
    pub async fn newest(&self, state: &State, log: &Log, deadline: Instant) -> Result<Option<Found>, ReadError> {
        let mut newest = -1;
        for extent in log.extents() {
            if extent.offsets.base >= log.start() {
                newest = extent.max_timestamp.max(newest);
                continue;
            }
            let mut cut = OffsetRange { base: log.start(), end: extent.offsets.end };
            if let Some(index) = self.index_if_tiered(extent, deadline).await?
                && let Some([first, whole @ ..]) = index.block_at(cut).map(|at| &index.blocks()[at..])
            {
                cut.end = first.end_offset;
                newest = whole.iter().map(|block| block.max_timestamp).fold(newest, i64::max);
            }
            self.scan(state, log, cut, deadline, |record| newest = record.timestamp.max(newest)).await?;
        }
        if newest < 0 { Ok(None) } else { self.first_at(state, log, newest, deadline).await }
    }

    async fn index_if_tiered(&self, extent: &Extent, deadline: Instant) -> Result<Option<Arc<Index>>, ReadError> {
        let Some(section) = extent.section() else { return Ok(None) };
        timeout_at(deadline, self.index(extent, section)).await.unwrap_or(Err(ReadError::Unavailable)).map(Some)
    }

    /// Shows `visit` each record in `offsets`, which end where a batch does.
    async fn scan(
        &self,
        state: &State,
        log: &Log,
        mut offsets: OffsetRange,
        deadline: Instant,
        mut visit: impl FnMut(Found),
    ) -> Result<(), ReadError> {
        while offsets.base < offsets.end {
            let request = ReadRequest { offsets, bytes_max: 1 << 20, must_progress: true };
            let read = self.read_within(state, log, request, 0, deadline).await?;
            if read.records.is_empty() {
                break;
            }
            // These batches were parsed when they were produced, and have just passed their checksums.
            for (header, batch) in batches(&read.records).flatten() {
                for (offset, timestamp) in timestamps(batch, Rules::default().decompressed_bytes_max).flatten() {
                    if offset >= offsets.base {
                        visit(Found { offset, timestamp, leader_epoch: header.leader_epoch });
                    }
                }
            }
            offsets.base = read.end_offset;
        }
        Ok(())
    }
}
