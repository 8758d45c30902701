//! Counts over a group's members, kept in step with the roster so that no request has to visit them all.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use sakia_state::PartitionId;
use sakia_state::proto::GroupMember;

use super::shares;

/// How many members have each key.
pub(super) struct Tally<K>(BTreeMap<K, usize>);

#[derive(Default)]
pub(super) struct Census {
    /// How many speak the classic protocol.
    pub classic: usize,
    pub protocols: Tally<String>,
    pub topics: Tally<String>,
    pub patterns: Tally<String>,
    /// A pattern, the principal whose ACLs limit it, and the host that it came from.
    pub watchers: Tally<(String, String, String)>,
    pub assignors: Tally<String>,
    /// The partitions that are assigned, or not yet given up.
    pub held: Tally<PartitionId>,
}

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Tally(BTreeMap::new())
    }
}

impl<K: Ord> Tally<K> {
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

impl Census {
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
            let held = shares::partitions(&consumer.assigned).chain(shares::partitions(&consumer.revoking));
            held.for_each(|partition| self.held.shift(&partition, by));
        }
    }
}
