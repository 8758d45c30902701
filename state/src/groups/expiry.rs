//! When offsets and groups are forgotten.

use super::Group;
use crate::proto::group_header::Phase;
use crate::proto::{DeleteGroup, DeleteOffsets, PartitionName, StoredOffset, group_fact};
use crate::{PartitionId, State};

/// Kafka's `offsets.retention.minutes`.
pub(super) const RETENTION_MS: i64 = 7 * 24 * 3600 * 1000;
/// A commit that repeats an offset is written only this often, so offsets are kept for this much longer.
pub(super) const REFRESH_MS: i64 = 3600 * 1000;
/// How long a group with neither members nor offsets is still listed.
pub(super) const VACANT_MS: i64 = 10 * 60 * 1000;

impl State {
    /// Whether `ExpireGroup` would do anything at this time.
    pub fn has_expired(&self, group: &Group, now_ms: i64) -> bool {
        self.expiry(group, now_ms).is_some()
    }

    pub(super) fn expiry(&self, group: &Group, now_ms: i64) -> Option<group_fact::Kind> {
        let Group { roster, offsets, changed_ms, .. } = group;
        let expired = |partition: PartitionId, stored: &StoredOffset| {
            let (since_ms, kept_ms) = match stored.value.as_ref().and_then(|value| value.retention_ms) {
                Some(retention_ms) => (stored.committed_ms, retention_ms),
                None if roster.is_empty() => (stored.committed_ms.max(*changed_ms), RETENTION_MS + REFRESH_MS),
                None => (stored.committed_ms, RETENTION_MS + REFRESH_MS),
            };
            now_ms.saturating_sub(since_ms) >= kept_ms
                && roster.header.phase() == Phase::Settled
                && !offsets.is_pending(partition)
                && !self.topic(partition.topic).is_some_and(|topic| roster.may_read(&topic.name))
        };
        let partitions: Vec<PartitionName> = (offsets.all())
            .filter_map(|stored| stored.value.as_ref()?.partition.filter(|&it| expired(it.into(), stored)))
            .collect();
        if roster.is_empty() && partitions.len() == offsets.len() && now_ms.saturating_sub(*changed_ms) >= VACANT_MS {
            return Some(group_fact::Kind::GroupDeleted(DeleteGroup {}));
        }
        (!partitions.is_empty()).then_some(group_fact::Kind::OffsetsDeleted(DeleteOffsets { partitions }))
    }
}
