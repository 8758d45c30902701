//! Transactional ids, their open transactions, and what those mean for a log's readers.

mod decide;
mod snapshot;
#[cfg(test)]
mod tests;
mod timeouts;

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use sakia_kernels::aborts::{Abort, abort_scan_step};
use sakia_kernels::broker::{FetchFacts, fetch_visibility};
use sakia_kernels::diskless::diskless_logical_range;
use sakia_kernels::transaction::{
    TransactionBatch, TransactionBatchFacts, TransactionStatus, first_unstable_offset, transaction_batch_admission,
};

pub use self::timeouts::{ANY_PRODUCER, UNRECORDED_WAITS_MAX};
use crate::limits::{Caps, Holder, Tally, Usage};
use crate::proto::{
    Aborted, Code, MarkerSource, ProducerIdentity, Sequence, TransactionBound, TransactionEnded, TransactionExtended,
    TransactionsExpired, Waited,
};
use crate::subject::{Apply, Describe};
use crate::{ApplyError, Extent, LeaderEpoch, Log, Now, Offset, OffsetRange, PartitionId, Source, State};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Transactions {
    by_producer: OrdMap<i64, Arc<Transaction>>,
    by_id: OrdMap<Arc<str>, i64>,
    open: OrdSet<i64>,
    /// Of each that is not open, the time of its last use and its producer id.
    by_age: OrdSet<(i64, i64)>,
    ids: Tally,
    /// Those of the open transactions.
    pub(crate) partitions: Tally,
}

/// A transactional id, and its open or last transaction.
#[derive(Debug, Clone, PartialEq)]
pub struct Transaction {
    pub id: Arc<str>,
    pub producer: ProducerIdentity,
    previous: Option<ProducerIdentity>,
    pub timeout_ms: i32,
    pub status: TransactionStatus,
    pub started_ms: i64,
    updated_ms: i64,
    /// Of the open transaction, as far as it is recorded.
    pub waited: Option<Waited>,
    /// The partitions of the open transaction, each with the first offset written to it.
    pub partitions: OrdMap<PartitionId, Option<Offset>>,
}

impl Transactions {
    fn insert(&mut self, transaction: Transaction) {
        let producer_id = transaction.producer.producer_id;
        if transaction.status == TransactionStatus::Open {
            self.open.insert(producer_id);
        } else {
            self.by_age.insert((transaction.updated_ms, producer_id));
        }
        self.ids.change(Holder::of_producer(producer_id), 0, 1);
        self.partitions.change(Holder::of_producer(producer_id), 0, transaction.partitions.len());
        self.by_id.insert(Arc::clone(&transaction.id), producer_id);
        self.by_producer.insert(producer_id, Arc::new(transaction));
    }

    pub(crate) fn is_open(&self, producer_id: i64) -> bool {
        self.open.contains(&producer_id)
    }

    pub(crate) fn usage(&self, caps: &Caps, now_ms: i64) -> [Usage; 2] {
        let has_leftovers = self.by_age.get_min().is_some_and(|(ms, _)| *ms < now_ms.saturating_sub(caps.protected_ms));
        [
            Usage { has_leftovers, ..caps.transactional_ids.usage(&self.ids) },
            caps.open_partitions.usage(&self.partitions),
        ]
    }

    fn get_mut(&mut self, producer_id: i64) -> Result<&mut Transaction, ApplyError> {
        self.by_producer.get_mut(&producer_id).map(Arc::make_mut).ok_or_else(|| ApplyError::missing(producer_id))
    }

    /// A partition's first offset in the producer's open transaction, to which it is added if need be.
    fn first_offset(
        &mut self,
        producer_id: i64,
        partition: PartitionId,
        now_ms: i64,
    ) -> Result<&mut Option<Offset>, ApplyError> {
        let is_new = !self.opened(producer_id, now_ms)?.partitions.contains_key(&partition);
        self.partitions.change(Holder::of_producer(producer_id), 0, is_new.into());
        Ok(self.get_mut(producer_id)?.partitions.entry(partition).or_default())
    }

    /// The producer's open transaction, which begins now if there is none.
    fn opened(&mut self, producer_id: i64, now_ms: i64) -> Result<&mut Transaction, ApplyError> {
        if self.open.insert(producer_id).is_none() {
            let updated_ms = self.get_mut(producer_id)?.updated_ms;
            self.by_age.remove(&(updated_ms, producer_id));
        }
        let transaction = self.get_mut(producer_id)?;
        if transaction.status != TransactionStatus::Open {
            (transaction.status, transaction.started_ms, transaction.previous) =
                (TransactionStatus::Open, now_ms, None);
        }
        transaction.updated_ms = now_ms;
        Ok(transaction)
    }

    fn expire(&mut self, producer_ids: &[i64]) {
        for gone in producer_ids.iter().filter_map(|producer_id| self.by_producer.remove(producer_id)) {
            self.by_id.remove(&gone.id);
            let producer_id = gone.producer.producer_id;
            self.by_age.remove(&(gone.updated_ms, producer_id));
            self.ids.change(Holder::of_producer(producer_id), 1, 0);
            self.partitions.change(Holder::of_producer(producer_id), gone.partitions.len(), 0);
        }
    }

    /// Whether a batch may enter a partition: a transactional one only into an open transaction of its epoch.
    pub(crate) fn admit(&self, partition: PartitionId, sequence: &Sequence) -> Result<(), Code> {
        let transaction = self.by_producer.get(&sequence.producer_id);
        match transaction_batch_admission(TransactionBatchFacts {
            holder_epoch: transaction.map(|transaction| transaction.producer.epoch),
            partition_added: transaction.is_some_and(|transaction| transaction.partitions.contains_key(&partition)),
            epoch: sequence.epoch,
            transactional: sequence.transactional,
            joins_transaction: sequence.joins_transaction,
        }) {
            TransactionBatch::Admit => Ok(()),
            TransactionBatch::UnknownProducer => Err(Code::InvalidProducerIdMapping),
            TransactionBatch::Fenced => Err(Code::InvalidProducerEpoch),
            TransactionBatch::InvalidState => Err(Code::InvalidTxnState),
        }
    }
}

impl From<Aborted> for Abort {
    fn from(Aborted { producer_id, first_offset, marker_offset, stable_offset }: Aborted) -> Abort {
        Abort { producer_id, first_offset, marker_offset, stable_offset }
    }
}

impl Aborted {
    /// Those of `aborts`, which come in the order of their markers, that have records or their marker in `offsets`.
    pub fn reaching_into(offsets: OffsetRange, aborts: impl Iterator<Item = Aborted>) -> Vec<Aborted> {
        let mut found = Vec::new();
        for aborted in aborts {
            let step = abort_scan_step(aborted.into(), offsets.into());
            found.extend(step.listed.then_some(aborted));
            if step.is_last {
                break;
            }
        }
        found
    }
}

/// How far a reader may read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Visibility {
    /// False if its offset lies before the log's start or after its end.
    pub in_range: bool,
    /// No record at or above this offset may be returned.
    pub read_limit: Offset,
    pub last_stable_offset: Offset,
}

impl Log {
    /// Where the oldest open transaction begins, or else the log ends.
    pub fn last_stable_offset(&self) -> Offset {
        self.visibility(self.end, true).last_stable_offset
    }

    /// What a reader at `fetch_offset` may see, due or not.
    pub fn visibility(&self, fetch_offset: Offset, read_committed: bool) -> Visibility {
        self.visibility_until(self.end, fetch_offset, read_committed)
    }

    /// The same below a delivery watermark.
    pub fn visibility_until(&self, watermark: Offset, fetch_offset: Offset, read_committed: bool) -> Visibility {
        let first_unstable = first_unstable_offset(self.unstable.len(), |index| self.unstable[index].0);
        let seen = fetch_visibility(FetchFacts {
            fetch_offset: fetch_offset.0,
            log_start: self.start.0,
            high_watermark: self.end.0,
            delivery_watermark: watermark.0,
            first_unstable,
            read_committed,
        });
        Visibility {
            in_range: seen.in_range,
            read_limit: Offset(seen.read_limit),
            last_stable_offset: Offset(seen.last_stable_offset),
        }
    }

    /// The aborted transactions that have records or their marker in `offsets`.
    pub fn aborted_in(&self, offsets: OffsetRange) -> Vec<Aborted> {
        let from_base = (self.aborts_before(offsets.base)..self.aborts.len()).map(|index| *self.aborts[index]);
        Aborted::reaching_into(offsets, from_base)
    }

    /// How many aborted transactions have their marker below `offset`.
    pub(crate) fn aborts_before(&self, offset: Offset) -> usize {
        let count = self.aborts.len();
        diskless_logical_range(count, |index| self.aborts[index].marker_offset + 1, offset.0).unwrap_or(count)
    }
}

impl State {
    pub fn transaction(&self, transactional_id: &str) -> Option<&Transaction> {
        self.transaction_of(*self.transactions.by_id.get(transactional_id)?)
    }

    pub fn open_transactions(&self) -> impl Iterator<Item = &Transaction> {
        self.transactions.open.iter().filter_map(|&producer_id| self.transaction_of(producer_id))
    }

    pub fn open_transaction_of(&self, producer_id: i64) -> Option<&Transaction> {
        self.transaction_of(producer_id).filter(|transaction| transaction.status == TransactionStatus::Open)
    }

    pub fn transaction_of(&self, producer_id: i64) -> Option<&Transaction> {
        self.transactions.by_producer.get(&producer_id).map(Arc::as_ref)
    }

    /// Every transactional id, by producer id.
    pub fn transactions(&self) -> impl Iterator<Item = &Transaction> {
        self.transactions.by_producer.values().map(Arc::as_ref)
    }

    pub(crate) fn apply_transactional_batch(
        &mut self,
        producer_id: i64,
        partition: PartitionId,
        offset: Offset,
    ) -> Result<(), ApplyError> {
        let first = self.transactions.first_offset(producer_id, partition, self.time_ms)?;
        if first.is_none() {
            *first = Some(offset);
            self.logs.log_mut(partition).mark_unstable(offset);
        }
        Ok(())
    }
}

impl TransactionEnded {
    /// The extent of its marker at `offset`.
    pub fn extent(&self, offset: Offset, leader_epoch: LeaderEpoch, committed: Now) -> Extent {
        let ProducerIdentity { producer_id, epoch } = self.producer.unwrap_or_default();
        Extent {
            offsets: OffsetRange::counted(offset, 1),
            leader_epoch,
            max_timestamp: committed.wall_ms,
            committed_ms: committed.cluster_ms,
            source: Source::Marker(MarkerSource { producer_id, epoch, commit: self.commit }),
        }
    }
}

impl Log {
    fn mark_unstable(&mut self, offset: Offset) {
        // In order, so that a restored state equals a replayed one.
        self.unstable.insert(self.unstable.partition_point(|other| *other < offset), offset);
    }
}

impl Apply for TransactionBound {
    const AUDIT: Describe<Self> = None;

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        let before = state.transaction(&self.transactional_id).cloned();
        let kept = before.as_ref().filter(|_| self.timeout_ms.is_none());
        state.transactions.expire(before.as_ref().map(|old| old.producer.producer_id).as_slice());
        state.transactions.insert(Transaction {
            id: self.transactional_id.as_str().into(),
            producer: self.producer.unwrap_or_default(),
            previous: self.previous,
            timeout_ms: kept.map_or(self.timeout_ms(), |old| old.timeout_ms),
            status: kept.map_or(TransactionStatus::Empty, |old| old.status),
            started_ms: kept.map_or(-1, |old| old.started_ms),
            updated_ms: state.time_ms,
            waited: None,
            partitions: OrdMap::new(),
        });
        Ok(())
    }
}

impl Apply for TransactionExtended {
    const AUDIT: Describe<Self> = None;

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        let transaction = state.transactions.opened(self.producer_id, state.time_ms)?;
        transaction.waited = self.waited.or(transaction.waited);
        for &partition in &self.partitions {
            state.transactions.first_offset(self.producer_id, partition.into(), state.time_ms)?;
        }
        Ok(())
    }
}

impl Apply for TransactionEnded {
    const AUDIT: Describe<Self> = None;

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        let producer_id = self.producer.unwrap_or_default().producer_id;
        state.transactions.open.remove(&producer_id);
        let transaction = state.transactions.get_mut(producer_id)?;
        transaction.status = if self.commit { TransactionStatus::Committed } else { TransactionStatus::Aborted };
        transaction.waited = None;
        let updated_ms = std::mem::replace(&mut transaction.updated_ms, state.time_ms);
        let partitions = std::mem::take(&mut transaction.partitions);
        state.transactions.by_age.remove(&(updated_ms, producer_id));
        state.transactions.by_age.insert((state.time_ms, producer_id));
        state.transactions.partitions.change(Holder::of_producer(producer_id), partitions.len(), 0);
        for marker in &self.markers {
            let partition = PartitionId::from(marker.partition);
            let marker_offset = marker.offset();
            state.topic_of(partition).ok_or_else(|| ApplyError::missing(partition))?;
            let marker = self.extent(Offset(marker_offset), state.leader_epoch(), state.moment(state.time_ms));
            state.logs.extend(partition, marker)?;
            if let Some(&Some(Offset(first_offset))) = partitions.get(&partition) {
                let log = state.logs.log_mut(partition);
                log.unstable.retain(|offset| offset.0 != first_offset);
                if !self.commit {
                    let stable_offset = log.last_stable_offset().0;
                    log.aborts.push_back(Arc::new(Aborted { producer_id, first_offset, marker_offset, stable_offset }));
                }
            }
        }
        state.groups.end_transaction(producer_id, self.commit, state.time_ms);
        Ok(())
    }
}

impl Apply for TransactionsExpired {
    const AUDIT: Describe<Self> = None;

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        state.transactions.expire(&self.producer_ids);
        Ok(())
    }
}
