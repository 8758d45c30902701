//! Counts over a group's members, kept in step with the roster so that no request has to visit them all.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use sakia_state::PartitionId;
use sakia_state::proto::GroupMember;

use super::packed;

/// How many members have each key.
pub(super) struct CountByKey<K>(BTreeMap<K, usize>);

#[derive(Default)]
pub(super) struct MemberCounts {
    /// How many speak the classic protocol.
    pub classic: usize,
    pub protocols: CountByKey<String>,
    pub topics: CountByKey<String>,
    pub patterns: CountByKey<String>,
    /// A pattern, the principal whose ACLs limit it, and the host that it came from.
    pub watchers: CountByKey<(String, String, String)>,
    pub assignors: CountByKey<String>,
    /// The partitions that are assigned, or not yet given up.
    pub held: CountByKey<PartitionId>,
}

impl<K> Default for CountByKey<K> {
    fn default() -> Self {
        CountByKey(BTreeMap::new())
    }
}

impl<K: Ord> CountByKey<K> {
    pub(super) fn count<Q: Ord + ?Sized>(&self, key: &Q) -> usize
    where
        K: Borrow<Q>,
    {
        self.0.get(key).copied().unwrap_or(0)
    }

    pub(super) fn keys(&self) -> impl ExactSizeIterator<Item = &K> {
        self.0.keys()
    }

    fn shift(&mut self, key: &K, by: isize)
    where
        K: Clone,
    {
        match self.0.get_mut(key) {
            Some(count) if count.saturating_add_signed(by) > 0 => *count = count.saturating_add_signed(by),
            Some(_) => drop(self.0.remove(key)),
            None => drop(self.0.insert(key.clone(), 1)),
        }
    }
}

impl MemberCounts {
    pub(super) fn add(&mut self, member: &GroupMember) {
        self.shift(member, 1);
    }

    /// The member must have been added.
    pub(super) fn subtract(&mut self, member: &GroupMember) {
        self.shift(member, -1);
    }

    fn shift(&mut self, member: &GroupMember, by: isize) {
        if let Some(classic) = &member.classic {
            self.classic = self.classic.saturating_add_signed(by);
            classic.protocols.iter().for_each(|protocol| self.protocols.shift(&protocol.name, by));
        }
        if let Some(consumer) = &member.consumer {
            consumer.topics.iter().for_each(|topic| self.topics.shift(topic, by));
            consumer.assignor.iter().for_each(|assignor| self.assignors.shift(assignor, by));
            if !consumer.pattern.is_empty() {
                self.patterns.shift(&consumer.pattern, by);
                let watcher =
                    (consumer.pattern.clone(), consumer.pattern_principal.clone(), member.client_host.clone());
                self.watchers.shift(&watcher, by);
            }
            let held = packed::partitions(&consumer.assigned).chain(packed::partitions(&consumer.revoking));
            held.for_each(|partition| self.held.shift(&partition, by));
        }
    }
}
