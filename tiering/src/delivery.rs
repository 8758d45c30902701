//! Finding a scheduled topic's delivery watermark. Pages and indexes lead to one block, and only that block is read.

use std::ops::ControlFlow;

use sakia_state::{Extent, Log, Now, Offset, OffsetRange, PartitionId, State};
use tokio::time::Instant;

use crate::read::Tiers;
use crate::segment::offsets_of;
use crate::trouble::{ReadError, within};
use crate::watermarks::{HeldBy, Progress, Watermark};

impl Tiers {
    /// The delivery watermark as far as it is known with no I/O. On an ordinary topic it is the log's end.
    pub fn known_watermark(&self, state: &State, partition: PartitionId) -> Watermark {
        match state.log(partition) {
            Some(log) if state.is_scheduled(partition) => {
                self.watermarks.advance(state, partition, log, self.node.now())
            }
            log => Watermark { offset: log.map(Log::end).unwrap_or_default(), held_by: None },
        }
    }

    /// The first offset of the first batch that is not due, or else the log's end. Once that batch has been found,
    /// nothing more is read until it is due.
    pub async fn delivery_watermark(
        &self,
        state: &State,
        partition: PartitionId,
        deadline: Instant,
    ) -> Result<Offset, ReadError> {
        let Some(log) = state.log(partition).filter(|_| state.is_scheduled(partition)) else {
            return Ok(self.known_watermark(state, partition).offset);
        };
        // One moment for the whole search, which would otherwise chase a dense schedule.
        let now = self.node.now();
        loop {
            let known = self.watermarks.advance(state, partition, log, now);
            if known.held_by != Some(HeldBy::Unread) {
                return Ok(known.offset);
            }
            let searched = self.search_due(state, log, known.offset, now, deadline).await?;
            self.watermarks.note(partition, searched);
        }
    }

    /// Goes on from `watermark` through the first block or WAL extent that is not wholly due.
    async fn search_due(
        &self,
        state: &State,
        log: &Log,
        watermark: Offset,
        now: Now,
        deadline: Instant,
    ) -> Result<Progress, ReadError> {
        let passed = |watermark| Ok(Progress { watermark, pending: None });
        let Some(outer) = log.extents_from(watermark).next() else { return passed(log.end()) };
        let is_wanted = |extent: &Extent| extent.offsets.end > watermark && !now.is_due(extent.max_timestamp);
        let Some(extent) = within(deadline, self.pages.walk([outer].into_iter()).next(is_wanted)).await? else {
            return passed(outer.offsets.end);
        };
        let rest = OffsetRange { base: extent.offsets.base.max(watermark), end: extent.offsets.end };
        let index = self.index_if_tiered(&extent, deadline).await?;
        let Some(offsets) = index.map_or(Some(rest), |index| index.offsets_at_time(rest.base, now.first_pending_ms()))
        else {
            return passed(rest.end);
        };
        let mut progress = Progress { watermark: offsets.base, pending: None };
        self.walk(state, log, offsets, deadline, |header, _| {
            let batch = offsets_of(header);
            let timestamp_ms = if header.is_control() { i64::MIN } else { header.max_timestamp };
            progress = match now.advance(progress.watermark, batch, timestamp_ms) {
                ControlFlow::Continue(watermark) => Progress { watermark, pending: None },
                ControlFlow::Break(watermark) => Progress { watermark, pending: Some((batch, timestamp_ms)) },
            };
            progress.pending.is_none()
        })
        .await?;
        // A read that gave nothing must not be repeated for ever.
        if progress.pending.is_none() && progress.watermark == watermark {
            return Err(ReadError::Unavailable);
        }
        Ok(progress)
    }
}
