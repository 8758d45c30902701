//! What extents alone say about which records of a scheduled topic are due. Only its batches can say more.

use std::sync::Arc;

use super::{Extent, Log, Source};
use crate::{Now, Offset, PartitionId, State};

impl Extent {
    /// The timestamp by which all of it is due. A transaction's marker is no record, and waits for nothing.
    pub(crate) fn delivery_timestamp(&self) -> i64 {
        if matches!(self.source, Source::Marker(_)) { i64::MIN } else { self.max_timestamp }
    }
}

impl Log {
    /// The timestamp by which all of it is due.
    pub(super) fn delivery_timestamp(&self) -> i64 {
        self.extents.iter().map(|extent| extent.delivery_timestamp()).fold(i64::MIN, i64::max)
    }

    /// Moves a delivery watermark over the extents that are wholly due. Also gives the extent that stops it.
    pub fn pass_due_extents(&self, watermark: Offset, now: Now) -> (Offset, Option<&Arc<Extent>>) {
        let mut watermark = watermark.max(self.start);
        for extent in self.extents_from(watermark) {
            match now.advance(watermark, extent.offsets, extent.delivery_timestamp()) {
                Some(passed) => watermark = passed,
                None => return (watermark, Some(extent)),
            }
        }
        (watermark.max(self.end), None)
    }
}

impl State {
    pub fn is_scheduled(&self, partition: PartitionId) -> bool {
        self.topic_of(partition).is_some_and(|topic| topic.settings.scheduled)
    }

    /// The log's end, or on a scheduled topic the start of the first extent that is not wholly due. That is never above
    /// the delivery watermark, and at most one extent below it.
    pub fn due_end(&self, partition: PartitionId, now: Now) -> Offset {
        match self.log(partition) {
            Some(log) if self.is_scheduled(partition) => log.pass_due_extents(log.start, now).0,
            log => log.map(Log::end).unwrap_or_default(),
        }
    }
}
