//! When offsets and groups are forgotten.

use sakia_kernels::group::{GroupExpiryFacts, OFFSET_REFRESH_MS, OffsetAge, OffsetUse, group_expired, offset_expired};

use super::Group;
use crate::proto::group_header::Phase;
use crate::proto::{DeleteGroup, DeleteOffsets, PartitionName, StoredOffset, group_fact};
use crate::{PartitionId, State};

impl State {
    /// Whether `ExpireGroup` would do anything at this time.
    pub fn has_expired(&self, group: &Group, now_ms: i64) -> bool {
        self.expiry(group, now_ms).is_some()
    }

    pub(super) fn expiry(&self, group: &Group, now_ms: i64) -> Option<group_fact::Kind> {
        let Group { roster, offsets, changed_ms, .. } = Some(group).filter(|group| !group.is_share())?;
        let retention_ms = self.settings().offsets_retention_ms;
        let facts = GroupExpiryFacts {
            now_ms,
            changed_ms: *changed_ms,
            is_empty: roster.is_empty(),
            is_rebalancing: roster.header.phase() != Phase::Settled,
            retention_ms,
        };
        let expired = |partition: PartitionId, stored: &StoredOffset| {
            let retention_ms = stored.value.as_ref().and_then(|value| value.retention_ms);
            offset_expired(facts, OffsetAge { committed_ms: stored.committed_ms, retention_ms }, || OffsetUse {
                pending: offsets.is_pending(partition),
                subscribed: self.is_imported(partition.topic)
                    || self.topic(partition.topic).is_some_and(|topic| roster.may_read(&topic.name)),
            })
        };
        // Under a longer retention, repeated commits were skipped for longer than a short one allows for.
        let is_new = now_ms.saturating_sub(self.settings.cluster.offsets_retention_changed_ms) < retention_ms;
        let is_kept = self.grace_left_ms(now_ms).is_some() || (is_new && retention_ms < 8 * OFFSET_REFRESH_MS);
        let partitions: Vec<PartitionName> = (offsets.all().take_while(|_| !is_kept))
            .filter_map(|stored| stored.value.as_ref()?.partition.filter(|&it| expired(it.into(), stored)))
            .collect();
        if group_expired(facts, offsets.len() - partitions.len()) {
            return Some(group_fact::Kind::GroupDeleted(DeleteGroup {}));
        }
        (!partitions.is_empty()).then_some(group_fact::Kind::OffsetsDeleted(DeleteOffsets { partitions }))
    }
}
