//! One group's offsets: those that are committed, and those that wait for a transaction to end.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

use crate::proto::{GroupOffset, OffsetsCommitted, StoredOffset};
use crate::{PartitionId, TopicId};

/// What an offset costs in memory beyond its metadata.
const OFFSET_OVERHEAD_BYTES: usize = 192;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Offsets {
    committed: OrdMap<PartitionId, Arc<StoredOffset>>,
    pending: OrdMap<(PartitionId, i64), Arc<StoredOffset>>,
    pending_by_producer: OrdSet<(i64, PartitionId)>,
    pub(super) last_sequence: u64,
    bytes: usize,
}

impl GroupOffset {
    /// The bytes that it counts for against the limits.
    pub(super) fn weight(&self) -> usize {
        OFFSET_OVERHEAD_BYTES + self.metadata.len()
    }
}

fn weight(stored: Option<&Arc<StoredOffset>>) -> usize {
    stored.and_then(|stored| stored.value.as_ref()).map_or(0, GroupOffset::weight)
}

impl Offsets {
    pub fn get(&self, partition: PartitionId) -> Option<&GroupOffset> {
        self.stored(partition)?.value.as_ref()
    }

    /// The committed offsets, by partition.
    pub fn iter(&self) -> impl Iterator<Item = (PartitionId, &GroupOffset)> {
        self.committed.iter().filter_map(|(partition, stored)| Some((*partition, stored.value.as_ref()?)))
    }

    /// An open transaction may yet change this partition's offset.
    pub fn is_pending(&self, partition: PartitionId) -> bool {
        self.pending_at(partition).next().is_some()
    }

    /// The partitions that have a committed or a pending offset.
    pub fn partitions(&self) -> BTreeSet<PartitionId> {
        self.committed.keys().copied().chain(self.pending.keys().map(|(partition, _)| *partition)).collect()
    }

    pub(super) fn stored(&self, partition: PartitionId) -> Option<&StoredOffset> {
        self.committed.get(&partition).map(Arc::as_ref)
    }

    /// The committed offsets, and then the pending ones.
    pub(super) fn all(&self) -> impl Iterator<Item = &StoredOffset> {
        self.committed.values().chain(self.pending.values()).map(Arc::as_ref)
    }

    pub(super) fn len(&self) -> usize {
        self.committed.len() + self.pending.len()
    }

    /// How many commits there have been.
    pub(crate) fn commits(&self) -> u64 {
        self.last_sequence
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The producer of each pending offset.
    pub(super) fn producers(&self) -> impl Iterator<Item = i64> {
        self.pending_by_producer.iter().map(|(producer_id, _)| *producer_id)
    }

    pub(super) fn awaits(&self, producer_id: i64) -> bool {
        self.pending_of(producer_id).next().is_some()
    }

    pub(super) fn partitions_of(&self, topic: TopicId) -> Vec<PartitionId> {
        let (first, last) = PartitionId::all_of(topic).into_inner();
        let pending = self.pending.range((first, i64::MIN)..=(last, i64::MAX)).map(|((partition, _), _)| *partition);
        self.committed.range(first..=last).map(|(partition, _)| *partition).chain(pending).collect()
    }

    pub(super) fn commit(&mut self, committed: &OffsetsCommitted, committed_ms: i64) {
        self.last_sequence += 1;
        let sequence = self.last_sequence;
        let producer_id = committed.producer_id;
        for value in &committed.offsets {
            self.insert(StoredOffset { value: Some(value.clone()), committed_ms, sequence, producer_id });
        }
    }

    pub(super) fn insert(&mut self, stored: StoredOffset) {
        let partition = stored.value.as_ref().and_then(|value| value.partition).into();
        let stored = Arc::new(stored);
        self.bytes += weight(Some(&stored));
        let replaced = match stored.producer_id {
            Some(producer_id) => {
                self.pending_by_producer.insert((producer_id, partition));
                self.pending.insert((partition, producer_id), stored)
            }
            None => self.committed.insert(partition, stored),
        };
        self.bytes -= weight(replaced.as_ref());
    }

    pub(super) fn delete(&mut self, partition: PartitionId) {
        self.bytes -= weight(self.committed.remove(&partition).as_ref());
        for producer_id in self.pending_at(partition).collect::<Vec<_>>() {
            self.take_pending(partition, producer_id);
        }
    }

    pub(super) fn end_transaction(&mut self, producer_id: i64, commit: bool, committed_ms: i64) {
        for partition in self.pending_of(producer_id).collect::<Vec<_>>() {
            if let Some(pending) = self.take_pending(partition, producer_id)
                && commit
                && self.stored(partition).is_none_or(|present| present.sequence < pending.sequence)
            {
                self.insert(StoredOffset { committed_ms, producer_id: None, ..Arc::unwrap_or_clone(pending) });
            }
        }
    }

    fn take_pending(&mut self, partition: PartitionId, producer_id: i64) -> Option<Arc<StoredOffset>> {
        self.pending_by_producer.remove(&(producer_id, partition));
        let pending = self.pending.remove(&(partition, producer_id));
        self.bytes -= weight(pending.as_ref());
        pending
    }

    fn pending_at(&self, partition: PartitionId) -> impl Iterator<Item = i64> {
        self.pending.range((partition, i64::MIN)..=(partition, i64::MAX)).map(|((_, producer_id), _)| *producer_id)
    }

    fn pending_of(&self, producer_id: i64) -> impl Iterator<Item = PartitionId> {
        let first = PartitionId::new(0, i32::MIN);
        let last = PartitionId::new(u64::MAX, i32::MAX);
        self.pending_by_producer.range((producer_id, first)..=(producer_id, last)).map(|(_, partition)| *partition)
    }
}
