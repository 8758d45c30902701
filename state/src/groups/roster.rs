//! A group's members, and what they have agreed on.

use std::sync::Arc;

use imbl::OrdMap;
use prost::Message;

use crate::PartitionId;
use crate::proto::{ConsumerPart, GroupHeader, GroupMember, RosterChange, Subscriptions};

/// What a member costs in memory beyond its encoded bytes.
const MEMBER_OVERHEAD_BYTES: usize = 384;
/// What a subscribed topic's name takes in memory beyond its bytes.
const TOPIC_OVERHEAD_BYTES: usize = 256;

/// Cheap to clone, so a coordinator works on a copy.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Roster {
    pub header: GroupHeader,
    pub subscriptions: Arc<Subscriptions>,
    members: OrdMap<Arc<str>, Arc<GroupMember>>,
    instances: OrdMap<Arc<str>, Arc<str>>,
    bytes: usize,
}

impl Roster {
    pub fn member(&self, id: &str) -> Option<&Arc<GroupMember>> {
        self.members.get(id)
    }

    /// The static member with this instance id.
    pub fn instance(&self, instance_id: &str) -> Option<&Arc<GroupMember>> {
        self.member(self.instances.get(instance_id)?)
    }

    /// All members, by id.
    pub fn members(&self) -> impl Iterator<Item = &Arc<GroupMember>> {
        self.members.values()
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// The weight of all members.
    pub fn bytes(&self) -> usize {
        self.bytes + self.subscriptions.topics.len() * TOPIC_OVERHEAD_BYTES
    }

    /// Whether a member reads the topic, or may for all that is known.
    pub(super) fn may_read(&self, topic: &str) -> bool {
        let Subscriptions { known, topics } = &*self.subscriptions;
        !self.is_empty() && (!known || topics.binary_search_by(|it| it.name.as_str().cmp(topic)).is_ok())
    }

    /// Adds a member, or replaces the one with its id. No other member may have its instance id.
    pub fn put(&mut self, member: Arc<GroupMember>) -> Option<Arc<GroupMember>> {
        let replaced = self.remove(&member.id);
        let id = Arc::<str>::from(member.id.as_str());
        if let Some(instance_id) = &member.instance_id {
            self.instances.insert(instance_id.as_str().into(), Arc::clone(&id));
        }
        self.bytes += member.weight();
        self.members.insert(id, member);
        replaced
    }

    pub fn remove(&mut self, id: &str) -> Option<Arc<GroupMember>> {
        let member = self.members.remove(id)?;
        // Within one change, another member may have taken the instance id already.
        if let Some(instance_id) = member.instance_id.as_deref()
            && self.instances.get(instance_id).is_some_and(|holder| **holder == *id)
        {
            self.instances.remove(instance_id);
        }
        self.bytes -= member.weight();
        Some(member)
    }

    pub(super) fn apply(&mut self, change: &RosterChange) {
        if let Some(header) = &change.header {
            self.header = header.clone();
        }
        if let Some(subscriptions) = &change.subscriptions {
            self.subscriptions = Arc::new(subscriptions.clone());
        }
        for id in &change.removed {
            self.remove(id);
        }
        for member in &change.members {
            self.put(Arc::new(member.clone()));
        }
    }
}

impl GroupMember {
    /// The bytes that it counts for against the limits.
    pub fn weight(&self) -> usize {
        let topics = self.consumer.as_ref().map_or(0, |consumer| consumer.topics.len());
        MEMBER_OVERHEAD_BYTES + self.encoded_len() + topics * TOPIC_OVERHEAD_BYTES
    }
}

impl ConsumerPart {
    /// The epoch since which the member has held a partition, if it does.
    pub fn held_since(&self, partition: PartitionId) -> Option<i32> {
        [&self.assigned, &self.revoking].into_iter().find_map(|topics| {
            let held = &topics[topics.binary_search_by_key(&partition.topic.0, |held| held.topic).ok()?];
            held.epochs.get(held.indexes.binary_search(&partition.index).ok()?).copied()
        })
    }

    /// It holds exactly its target, and has been given the group's epoch.
    pub fn is_reconciled(&self, generation: i32) -> bool {
        let [assigned, target] = [&self.assigned, &self.target].map(|it| it.iter().map(|it| (it.topic, &it.indexes)));
        self.epoch == generation && self.revoking.is_empty() && assigned.eq(target)
    }
}
