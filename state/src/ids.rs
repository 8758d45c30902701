//! The names of things.

use std::fmt;
use std::ops::{Add, Sub};

use crate::proto::{ObjectName, PartitionName};

/// A position in the journal. The first entry has slot 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot(pub u64);

impl Slot {
    pub fn next(self) -> Slot {
        Slot(self.0.saturating_add(1))
    }
}

/// A sequencer's term, named by the slot of its takeover entry.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(pub u64);

impl Epoch {
    pub fn slot(self) -> Slot {
        Slot(self.0)
    }
}

/// Kafka's leader epoch, by which a client tells newer leaders from older ones. All partitions have the same (R11).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LeaderEpoch(pub i32);

/// A position in a partition's log. Offsets lie a count apart.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Offset(pub i64);

impl Offset {
    pub const MIN: Offset = Offset(i64::MIN);
    pub const MAX: Offset = Offset(i64::MAX);

    pub fn abs_diff(self, other: Offset) -> u64 {
        self.0.abs_diff(other.0)
    }
}

impl Add<i64> for Offset {
    type Output = Offset;

    fn add(self, count: i64) -> Offset {
        Offset(self.0 + count)
    }
}

impl Sub<i64> for Offset {
    type Output = Offset;

    fn sub(self, count: i64) -> Offset {
        Offset(self.0 - count)
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Offset) -> i64 {
        self.0 - earlier.0
    }
}

/// Formats a name as its bare number.
macro_rules! as_number {
    ($($format:ident for $name:ty),*) => {$(
        impl fmt::$format for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::$format::fmt(&self.0, formatter)
            }
        }
    )*};
}

as_number!(Display for Slot, Display for Offset, Debug for Offset);

/// A half-open range of offsets. The kernels have its twin in plain integers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OffsetRange {
    pub base: Offset,
    pub end: Offset,
}

impl OffsetRange {
    /// The range between two numbers of a message.
    pub const fn new(base: i64, end: i64) -> Self {
        OffsetRange { base: Offset(base), end: Offset(end) }
    }

    /// `count` offsets from `base` on. It saturates, since both may come from damaged bytes.
    pub fn counted(base: Offset, count: i64) -> Self {
        OffsetRange { base, end: Offset(base.0.saturating_add(count)) }
    }
}

impl From<sakia_kernels::OffsetRange> for OffsetRange {
    fn from(plain: sakia_kernels::OffsetRange) -> Self {
        OffsetRange::new(plain.base, plain.end)
    }
}

impl From<OffsetRange> for sakia_kernels::OffsetRange {
    fn from(offsets: OffsetRange) -> Self {
        Self { base: offsets.base.0, end: offsets.end.0 }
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
    /// An entry's is its own slot.
    pub fn birth(self) -> u64 {
        match self {
            ObjectId::Entry(slot) => slot.0,
            ObjectId::Upload(name) | ObjectId::Segment(name) => name.birth,
        }
    }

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
