//! Logs as checkpoint records.

use crate::proto::{ExtentRecord, LogRecord, WalSourceRecord, extent_record, wal_source_record};
use crate::subject::{InCopy, Restore};
use crate::{
    ApplyError, Extent, LeaderEpoch, Log, ObjectId, Offset, OffsetRange, PartitionId, Slot, Source, State, WalSource,
};

const EXTENTS_PER_RECORD_MAX: usize = 1024;

/// Records end where their extents say, and only the last has the watermarks. So an append or a trim leaves most of a
/// long log's records as they were, and the parts that hold them can be reused.
pub(super) fn log_records(partition: PartitionId, log: &Log) -> impl Iterator<Item = LogRecord> {
    // One extent in 256.
    let ends_record =
        |extent: &Extent| extent.offsets.end.0.cast_unsigned().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56 == 0;
    let mut next = Some(0);
    std::iter::from_fn(move || {
        let first = next?;
        let limit = log.extents.len().min(first + EXTENTS_PER_RECORD_MAX);
        let end = (first..limit).find(|index| ends_record(&log.extents[*index])).map_or(limit, |last| last + 1);
        next = Some(end).filter(|end| *end < log.extents.len());
        let extents = (first..end).map(|index| log.extents[index].as_ref().into()).collect();
        let (start, end) = if next.is_none() { (log.start.0, log.end.0) } else { (0, 0) };
        Some(LogRecord { partition: Some(partition.into()), start, end, extents })
    })
}

impl From<&Extent> for ExtentRecord {
    fn from(extent: &Extent) -> Self {
        let source = match extent.source {
            Source::Marker(marker) => extent_record::Source::Marker(marker),
            Source::Section(ref section) => extent_record::Source::Section(**section),
            Source::Page(ref page) => extent_record::Source::Page(**page),
            Source::Wal(WalSource { object, position, length, checksum, append_time }) => {
                let object = Some(match object {
                    ObjectId::Entry(slot) => wal_source_record::Object::Entry(slot.0),
                    ObjectId::Upload(name) | ObjectId::Segment(name) => wal_source_record::Object::Upload(name),
                });
                extent_record::Source::Wal(WalSourceRecord { object, position, length, checksum, append_time })
            }
        };
        ExtentRecord {
            base_offset: extent.offsets.base.0,
            count: extent.offsets.end - extent.offsets.base,
            leader_epoch: extent.leader_epoch.0,
            max_timestamp: extent.max_timestamp,
            committed_ms: extent.committed_ms,
            source: Some(source),
        }
    }
}

impl TryFrom<ExtentRecord> for Extent {
    type Error = ApplyError;

    fn try_from(record: ExtentRecord) -> Result<Self, ApplyError> {
        let source = match record.source.ok_or_else(ApplyError::unknown_kind)? {
            extent_record::Source::Marker(marker) => Source::Marker(marker),
            extent_record::Source::Section(section) => Source::Section(Box::new(section)),
            extent_record::Source::Page(page) => Source::Page(Box::new(page)),
            extent_record::Source::Wal(WalSourceRecord { object, position, length, checksum, append_time }) => {
                let object = match object.ok_or_else(ApplyError::unknown_kind)? {
                    wal_source_record::Object::Entry(slot) => ObjectId::Entry(Slot(slot)),
                    wal_source_record::Object::Upload(name) => ObjectId::Upload(name),
                };
                Source::Wal(WalSource { object, position, length, checksum, append_time })
            }
        };
        Ok(Extent {
            offsets: OffsetRange::counted(Offset(record.base_offset), record.count),
            leader_epoch: LeaderEpoch(record.leader_epoch),
            max_timestamp: record.max_timestamp,
            committed_ms: record.committed_ms,
            source,
        })
    }
}

impl Restore for LogRecord {
    const IN_COPY: InCopy<Self> = InCopy::Dropped;

    fn restore(self, state: &mut State) -> Result<(), ApplyError> {
        let log = state.logs.log_mut(self.partition.into());
        (log.start, log.end) = (Offset(self.start), Offset(self.end));
        for extent in self.extents {
            state.logs.restore(self.partition.into(), extent.try_into()?);
        }
        Ok(())
    }
}
