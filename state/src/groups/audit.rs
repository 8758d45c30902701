//! What a change of a group says in the audit trail.

use crate::audit::{Details, change, step};
use crate::proto::{AuditEvent, GroupFact, PartitionName, group_fact};
use crate::{PartitionId, State};

/// A `routine` commit is a consumer's progress, and is recorded only if it moves an offset back.
pub(super) fn describe(fact: &GroupFact, before: &State, routine: bool) -> Vec<AuditEvent> {
    let id = fact.group_id.as_str();
    let old = |partition: PartitionName| Some(before.group(id)?.offsets.get(partition.into())?.offset);
    let (action, mut moves): (_, Vec<(PartitionName, Option<i64>)>) = match &fact.kind {
        Some(group_fact::Kind::GroupDeleted(_)) => return change("group.delete", id, Details::new()),
        Some(group_fact::Kind::OffsetsDeleted(deleted)) => {
            ("offsets.delete", deleted.partitions.iter().map(|&partition| (partition, None)).collect())
        }
        Some(group_fact::Kind::OffsetsCommitted(committed)) => {
            let own = committed.offsets.iter().filter(|it| !it.imported);
            ("offsets.set", own.map(|it| (it.partition.unwrap_or_default(), Some(it.offset))).collect())
        }
        Some(group_fact::Kind::RosterChanged(_)) | None => return Vec::new(),
    };
    moves.retain(|&(partition, new)| new.is_none() || new != old(partition));
    if moves.iter().all(|&(partition, new)| routine && new >= old(partition)) {
        return Vec::new();
    }
    describe_moves(
        action,
        id,
        before,
        moves.into_iter().map(|(partition, new)| (partition.into(), [old(partition), new])),
    )
}

/// Each partition comes with its offset before and after.
pub(crate) fn describe_moves(
    action: &str,
    id: &str,
    before: &State,
    moves: impl Iterator<Item = (PartitionId, [Option<i64>; 2])>,
) -> Vec<AuditEvent> {
    let mut by_topic = Details::new();
    for (partition, offsets) in moves {
        let [old, new] = offsets.map(|offset| offset.map_or("none".into(), |offset| offset.to_string()));
        let text = by_topic.entry(before.topic_name(partition.topic.0).into()).or_default();
        let separator = if text.is_empty() { "" } else { ", " };
        text.push_str(&format!("{separator}{}: {}", partition.index, step(old, new)));
    }
    change(action, id, by_topic)
}
