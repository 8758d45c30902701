//! Groups as checkpoint records.

use std::sync::Arc;

use prost::Message;

use super::{Group, Groups};
use crate::proto::group_record::Kind;
use crate::proto::{GroupHeader, GroupMember, GroupRecord, GroupSummary, StoredOffsets, Subscriptions, record};
use crate::subject::{Founding, InCopy, Restore, Subject};
use crate::{ApplyError, State, TopicId};

const OFFSETS_PER_RECORD: usize = 256;

fn records(group: &Group) -> impl Iterator<Item = Kind> + Send {
    let summary = GroupSummary {
        header: Some(group.roster.header.clone()),
        subscriptions: Some(Subscriptions::clone(&group.roster.subscriptions)),
        revision: group.revision,
        changed_ms: group.changed_ms,
        last_sequence: group.offsets.last_sequence,
        holder: group.creator.into(),
    };
    let mut all = group.offsets.all();
    let offsets = std::iter::from_fn(move || {
        let offsets: Vec<_> = all.by_ref().take(OFFSETS_PER_RECORD).cloned().collect();
        (!offsets.is_empty()).then_some(Kind::Offsets(StoredOffsets { offsets }))
    });
    let members = group.roster.members().map(|member| Kind::Member(GroupMember::clone(member)));
    std::iter::once(Kind::Summary(summary)).chain(members).chain(offsets)
}

impl Subject for Groups {
    fn records(state: &State) -> impl Iterator<Item = record::Kind> + Send {
        state.groups().flat_map(|(id, group)| {
            records(group).map(move |kind| record::Kind::Group(GroupRecord { group_id: id.into(), kind: Some(kind) }))
        })
    }

    fn forget_topic(&mut self, topic: TopicId) {
        for (id, group) in &self.by_id.clone() {
            let partitions = group.offsets.partitions_of(topic);
            if !partitions.is_empty() {
                self.delete_offsets(id, |offsets| partitions.into_iter().for_each(|it| offsets.delete(it)));
            }
        }
    }
}

impl Restore for GroupRecord {
    const IN_COPY: InCopy<Self> = InCopy::Changed(without_members);

    fn restore(self, state: &mut State) -> Result<(), ApplyError> {
        let id = self.group_id.as_str();
        let kind = self.kind.ok_or_else(ApplyError::unknown_kind)?;
        if let Kind::Offsets(stored) = &kind {
            let producers = stored.offsets.iter().filter_map(|offset| offset.producer_id);
            state.groups.pending.extend(producers.map(|producer_id| (producer_id, Arc::<str>::from(id))));
        }
        let creator = if let Kind::Summary(summary) = &kind { summary.holder } else { 0 };
        state.groups.create(id, creator.into(), 0);
        state.groups.change(id, |group| match kind {
            Kind::Summary(summary) => {
                group.roster.header = summary.header.unwrap_or_default();
                group.roster.subscriptions = Arc::new(summary.subscriptions.unwrap_or_default());
                group.subscription_bytes = group.roster.subscriptions.encoded_len();
                (group.revision, group.changed_ms) = (summary.revision, summary.changed_ms);
                group.offsets.last_sequence = summary.last_sequence;
            }
            Kind::Member(member) => drop(group.roster.put(Arc::new(member))),
            Kind::Offsets(stored) => stored.offsets.into_iter().for_each(|offset| group.offsets.insert(offset)),
        });
        Ok(())
    }
}

/// A group as if its members had all left when the copy was made, so that nobody waits for them and its offsets last.
fn without_members(record: GroupRecord, source: &State, founding: &Founding) -> Option<GroupRecord> {
    source.group(&record.group_id).filter(|group| group.is_copied())?;
    let kind = match record.kind? {
        Kind::Summary(summary) => {
            let GroupHeader { kind, generation, protocol_type, .. } = summary.header.unwrap_or_default();
            let generation = generation.saturating_add(1);
            Kind::Summary(GroupSummary {
                header: Some(GroupHeader { kind, generation, protocol_type, ..GroupHeader::default() }),
                subscriptions: Some(Subscriptions::default()),
                changed_ms: founding.now_ms,
                ..summary
            })
        }
        Kind::Member(_) => return None,
        offsets @ Kind::Offsets(_) => offsets,
    };
    Some(GroupRecord { group_id: record.group_id, kind: Some(kind) })
}
