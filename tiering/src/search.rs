//! Finding a record by its timestamp. Extents say where to look; only the records say which one it is.

use sakia_kernels::OffsetRange;
use sakia_kernels::lookup::first_timestamp_index;
use sakia_records::{Rules, batches, timestamps};
use sakia_state::{Extent, Log, State};
use tokio::time::Instant;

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
            // The record that put the extent's timestamp there may have been trimmed.
            let mut found = None;
            self.scan(state, log, &extents[index], deadline, |record| {
                found = found.or(Some(record).filter(|record| record.timestamp >= target));
            })
            .await?;
            if found.is_some() {
                return Ok(found);
            }
            from = index + 1;
        }
        Ok(None)
    }

    /// The first of the records that have the highest timestamp.
    pub async fn newest(&self, state: &State, log: &Log, deadline: Instant) -> Result<Option<Found>, ReadError> {
        let mut newest = -1;
        for extent in log.extents() {
            if extent.offsets.base < log.start() {
                self.scan(state, log, extent, deadline, |record| newest = record.timestamp.max(newest)).await?;
            } else {
                newest = extent.max_timestamp.max(newest);
            }
        }
        if newest < 0 { Ok(None) } else { self.first_at(state, log, newest, deadline).await }
    }

    /// Shows `visit` each record of an extent that has not been trimmed.
    async fn scan(
        &self,
        state: &State,
        log: &Log,
        extent: &Extent,
        deadline: Instant,
        mut visit: impl FnMut(Found),
    ) -> Result<(), ReadError> {
        let mut offsets = OffsetRange { base: extent.offsets.base.max(log.start()), end: extent.offsets.end };
        while offsets.base < offsets.end {
            let read = self
                .read(state, log, ReadRequest { offsets, bytes_max: 1 << 20, must_progress: true }, deadline)
                .await?;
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
