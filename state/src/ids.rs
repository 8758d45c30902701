//! The names of things.

use std::fmt;

use crate::proto::{ObjectName, PartitionName};

/// A position in the journal. The first entry has slot 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot(pub u64);

impl Slot {
    pub fn next(self) -> Slot {
        Slot(self.0.saturating_add(1))
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A topic's number in this cluster. A topic created again under the same name gets a new one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicId(pub u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

impl PartitionId {
    pub fn new(topic: u64, index: i32) -> Self {
        PartitionId { topic: TopicId(topic), index }
    }

    /// The keys of all of a topic's partitions.
    pub(crate) fn all_of(topic: TopicId) -> std::ops::RangeInclusive<PartitionId> {
        PartitionId { topic, index: 0 }..=PartitionId { topic, index: i32::MAX }
    }
}

impl From<PartitionName> for PartitionId {
    fn from(name: PartitionName) -> Self {
        PartitionId::new(name.topic, name.index)
    }
}

/// An absent name reads as a partition of topic 0, which never exists.
impl From<Option<PartitionName>> for PartitionId {
    fn from(name: Option<PartitionName>) -> Self {
        name.unwrap_or_default().into()
    }
}

impl From<PartitionId> for PartitionName {
    fn from(id: PartitionId) -> Self {
        PartitionName { topic: id.topic.0, index: id.index }
    }
}

/// An object that holds record batches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ObjectId {
    Entry(Slot),
    Upload(ObjectName),
    Segment(ObjectName),
}

impl ObjectId {
    /// An entry has a slot instead.
    pub fn name(self) -> Option<ObjectName> {
        match self {
            ObjectId::Entry(_) => None,
            ObjectId::Upload(name) | ObjectId::Segment(name) => Some(name),
        }
    }
}

impl Ord for ObjectName {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        (self.birth, self.nonce, self.counter).cmp(&(other.birth, other.nonce, other.counter))
    }
}

impl PartialOrd for ObjectName {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}
