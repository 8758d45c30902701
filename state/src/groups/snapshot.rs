//! Groups as checkpoint records.

use std::sync::Arc;

use prost::Message;

use super::Group;
use crate::proto::group_record::Kind;
use crate::proto::{GroupMember, GroupRecord, GroupSummary, StoredOffsets, Subscriptions};
use crate::{ApplyError, State};

const OFFSETS_PER_RECORD: usize = 256;

fn records(group: &Group) -> impl Iterator<Item = Kind> + Send {
    let summary = GroupSummary {
        header: Some(group.roster.header.clone()),
        subscriptions: Some(Subscriptions::clone(&group.roster.subscriptions)),
        revision: group.revision,
        changed_ms: group.changed_ms,
        last_sequence: group.offsets.last_sequence,
    };
    let mut all = group.offsets.all();
    let offsets = std::iter::from_fn(move || {
        let offsets: Vec<_> = all.by_ref().take(OFFSETS_PER_RECORD).cloned().collect();
        (!offsets.is_empty()).then_some(Kind::Offsets(StoredOffsets { offsets }))
    });
    let members = group.roster.members().map(|member| Kind::Member(GroupMember::clone(member)));
    std::iter::once(Kind::Summary(summary)).chain(members).chain(offsets)
}

impl State {
    pub(crate) fn group_records(&self) -> impl Iterator<Item = GroupRecord> + Send {
        self.groups().flat_map(|(id, group)| {
            records(group).map(move |kind| GroupRecord { group_id: id.into(), kind: Some(kind) })
        })
    }

    pub(crate) fn restore_group(&mut self, record: GroupRecord) -> Result<(), ApplyError> {
        let (id, kind) = (record.group_id.as_str(), record.kind.ok_or_else(ApplyError::unknown_kind)?);
        if let Kind::Offsets(stored) = &kind {
            let producers = stored.offsets.iter().filter_map(|offset| offset.producer_id);
            self.groups.pending.extend(producers.map(|producer_id| (producer_id, Arc::<str>::from(id))));
        }
        self.groups.change(id, 0, |group| match kind {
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
