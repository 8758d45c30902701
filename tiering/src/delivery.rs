//! Finding a scheduled topic's delivery watermark. Pages and indexes lead to one block, and only that block is read.

use sakia_state::{Extent, Log, Now, Offset, OffsetRange, PartitionId, State};
use tokio::time::Instant;

use crate::read::Tiers;
use crate::trouble::{ReadError, within};
use crate::watermarks::{HeldBy, Watermark, WatermarkSearch};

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

    /// Where the batches before the first one that is not due end. Once that batch has been found, nothing more is
    /// read until it is due.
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
    ) -> Result<WatermarkSearch, ReadError> {
        let passed = |offset| Ok(WatermarkSearch::at(offset));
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
        let mut search = WatermarkSearch::at(offsets.base);
        let walked = self.walk(state, log, offsets, deadline, |header, _| search.take(header, now)).await;
        // Batches that are due before a damaged one are still delivered.
        if search == WatermarkSearch::at(watermark) { walked.and(Err(ReadError::Unavailable)) } else { Ok(search) }
    }
}
