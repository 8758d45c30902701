//! Finding a record by its timestamp. Extents and their indexes say where to look; only the records say which one it is.

use std::sync::Arc;

use sakia_kernels::lookup::first_timestamp_index;
use sakia_records::{Header, Rules, batches, timestamps};
use sakia_state::{Extent, LeaderEpoch, Log, Offset, OffsetRange, State};
use tokio::time::Instant;

use crate::read::{ReadRequest, Tiers};
use crate::segment::Index;
use crate::trouble::{ReadError, within};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: i64,
    pub leader_epoch: LeaderEpoch,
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
        let is_wanted = |extent: &Extent| extent.max_timestamp >= target && extent.offsets.end > log.start();
        while let Some(index) = first_timestamp_index(from, extents.len(), |at| extents[at].max_timestamp, target) {
            let mut walk = self.pages.walk([&extents[index]].into_iter());
            while let Some(extent) = within(deadline, walk.next(is_wanted)).await? {
                let found = self.first_in(state, log, &extent, target, deadline).await?;
                if found.is_some() {
                    return Ok(found);
                }
            }
            from = index + 1;
        }
        Ok(None)
    }

    /// As [`Tiers::first_at`], within one extent that is no page.
    pub(crate) async fn first_in(
        &self,
        state: &State,
        log: &Log,
        extent: &Extent,
        target: i64,
        deadline: Instant,
    ) -> Result<Option<Found>, ReadError> {
        let index = self.index_if_tiered(extent, deadline).await?;
        let mut from = extent.offsets.base.max(log.start());
        let mut found = None;
        // The record that put a timestamp in the extent or the index may have been trimmed.
        while found.is_none() && from < extent.offsets.end {
            let rest = Some(OffsetRange { base: from, ..extent.offsets });
            let Some(offsets) = index.as_ref().map_or(rest, |index| index.offsets_at_time(from, target)) else { break };
            found = self.scan(state, log, offsets, target, deadline).await?;
            from = offsets.end;
        }
        Ok(found)
    }

    /// The first of the records below `end` that have the highest timestamp. A batch ends there.
    pub async fn newest(
        &self,
        state: &State,
        log: &Log,
        end: Offset,
        deadline: Instant,
    ) -> Result<Option<Found>, ReadError> {
        let wanted = |it: OffsetRange| OffsetRange { base: it.base.max(log.start()), end: it.end.min(end) };
        let is_empty = |it: OffsetRange| it.base >= it.end;
        let mut newest = -1;
        let mut left: Vec<_> = log.extents().iter().cloned().collect();
        while let Some(extent) = left.pop() {
            match wanted(extent.offsets) {
                whole if whole == extent.offsets => newest = newest.max(extent.max_timestamp),
                none if is_empty(none) => {}
                _ if extent.page().is_some() => {
                    left.extend(within(deadline, self.pages.contents(&extent)).await?.iter().cloned());
                }
                part => {
                    let Some(index) = self.index_if_tiered(&extent, deadline).await? else {
                        newest = newest.max(self.scan_newest(state, log, part, deadline).await?);
                        continue;
                    };
                    for (at, block) in index.blocks().iter().enumerate() {
                        newest = newest.max(match wanted(index.block_offsets(at)) {
                            whole if whole == index.block_offsets(at) => block.max_timestamp,
                            part => self.scan_newest(state, log, part, deadline).await?,
                        });
                    }
                }
            }
        }
        if newest < 0 { Ok(None) } else { self.first_at(state, log, newest, deadline).await }
    }

    pub(crate) async fn index_if_tiered(
        &self,
        extent: &Extent,
        deadline: Instant,
    ) -> Result<Option<Arc<Index>>, ReadError> {
        let Some(section) = extent.section() else { return Ok(None) };
        within(deadline, self.remote.index(extent, section)).await.map(Some)
    }

    /// The first record of `offsets` at or after `target`.
    async fn scan(
        &self,
        state: &State,
        log: &Log,
        offsets: OffsetRange,
        target: i64,
        deadline: Instant,
    ) -> Result<Option<Found>, ReadError> {
        let mut found = None;
        self.walk(state, log, offsets, deadline, |header, batch| {
            if header.max_timestamp >= target {
                found = records_from(offsets.base, header, batch).find(|record| record.timestamp >= target);
            }
            found.is_none()
        })
        .await?;
        Ok(found)
    }

    async fn scan_newest(
        &self,
        state: &State,
        log: &Log,
        offsets: OffsetRange,
        deadline: Instant,
    ) -> Result<i64, ReadError> {
        let mut newest = -1;
        self.walk(state, log, offsets, deadline, |header, batch| {
            newest = match Offset(header.base_offset) >= offsets.base {
                true => newest.max(header.max_timestamp),
                false => {
                    records_from(offsets.base, header, batch).map(|record| record.timestamp).fold(newest, i64::max)
                }
            };
            true
        })
        .await?;
        Ok(newest)
    }

    /// Shows `visit` each batch of `offsets`, which end where a batch does, for as long as it says yes.
    pub(crate) async fn walk(
        &self,
        state: &State,
        log: &Log,
        mut offsets: OffsetRange,
        deadline: Instant,
        mut visit: impl FnMut(&Header, &[u8]) -> bool,
    ) -> Result<(), ReadError> {
        while offsets.base < offsets.end {
            // Cached bytes never make a read wait, so nothing else would give up the thread or notice the deadline.
            tokio::task::yield_now().await;
            if Instant::now() >= deadline {
                return Err(ReadError::Unavailable);
            }
            let request = ReadRequest { offsets, bytes_max: 1 << 20, must_progress: true };
            let read = self.read_within(state, log, request, 0, deadline).await?;
            let records = read.records.to_vec();
            if records.is_empty() || !batches(&records).flatten().all(|(header, batch)| visit(&header, batch)) {
                break;
            }
            offsets.base = read.end_offset;
        }
        Ok(())
    }
}

/// The batch was parsed when it was produced, and has just passed its checksum.
fn records_from(base: Offset, header: &Header, batch: &[u8]) -> impl Iterator<Item = Found> {
    let records = timestamps(batch, Rules::default().decompressed_bytes_max)
        .flatten()
        .filter(move |(offset, _)| Offset(*offset) >= base);
    records.map(|(offset, timestamp)| Found {
        offset: Offset(offset),
        timestamp,
        leader_epoch: LeaderEpoch(header.leader_epoch),
    })
}
