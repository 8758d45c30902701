//! Transactions in checkpoints. They are restored after the logs.

use std::sync::Arc;

use sakia_kernels::transaction::TransactionStatus;

use super::{Transaction, Transactions};
use crate::proto::transaction_record::Status;
use crate::proto::{AbortsRecord, PartitionOffset, TransactionRecord, record};
use crate::subject::{InCopy, Restore, Subject};
use crate::{ApplyError, Offset, State, TopicId};

const ABORTS_PER_RECORD: usize = 1024;

fn record(transaction: &Transaction) -> TransactionRecord {
    let status = match transaction.status {
        TransactionStatus::Empty => Status::Empty,
        TransactionStatus::Open => Status::Open,
        TransactionStatus::Committed => Status::Committed,
        TransactionStatus::Aborted => Status::Aborted,
    };
    TransactionRecord {
        transactional_id: transaction.id.to_string(),
        producer: Some(transaction.producer),
        previous: transaction.previous,
        timeout_ms: transaction.timeout_ms,
        status: status.into(),
        started_ms: transaction.started_ms,
        updated_ms: transaction.updated_ms,
        waited: transaction.waited,
        partitions: (transaction.partitions.iter())
            .map(|(&partition, first)| PartitionOffset {
                partition: Some(partition.into()),
                offset: first.map(|it| it.0),
            })
            .collect(),
    }
}

impl Subject for Transactions {
    fn records(state: &State) -> impl Iterator<Item = record::Kind> + Send {
        let aborts = state.logs().flat_map(|(partition, log)| {
            (0..log.aborts.len()).step_by(ABORTS_PER_RECORD).map(move |first| AbortsRecord {
                partition: Some(partition.into()),
                aborts: (first..log.aborts.len()).take(ABORTS_PER_RECORD).map(|index| *log.aborts[index]).collect(),
            })
        });
        aborts.map(record::Kind::Aborts).chain(state.transactions().map(record).map(record::Kind::Transaction))
    }

    /// An open transaction keeps the topic's partitions until it ends, and writes no marker for them.
    fn forget_topic(&mut self, _: TopicId) {}
}

impl Restore for AbortsRecord {
    const IN_COPY: InCopy<Self> = InCopy::Dropped;

    fn restore(self, state: &mut State) -> Result<(), ApplyError> {
        state.logs.log_mut(self.partition.into()).aborts.extend(self.aborts.into_iter().map(Arc::new));
        Ok(())
    }
}

impl Restore for TransactionRecord {
    const IN_COPY: InCopy<Self> = InCopy::Kept;

    fn restore(self, state: &mut State) -> Result<(), ApplyError> {
        for written in &self.partitions {
            if let Some(offset) = written.offset.filter(|_| state.topic_of(written.partition.into()).is_some()) {
                state.logs.log_mut(written.partition.into()).mark_unstable(Offset(offset));
            }
        }
        state.transactions.insert(Transaction {
            id: self.transactional_id.as_str().into(),
            producer: self.producer.unwrap_or_default(),
            previous: self.previous,
            timeout_ms: self.timeout_ms,
            status: match self.status() {
                Status::Empty => TransactionStatus::Empty,
                Status::Open => TransactionStatus::Open,
                Status::Committed => TransactionStatus::Committed,
                Status::Aborted => TransactionStatus::Aborted,
            },
            started_ms: self.started_ms,
            updated_ms: self.updated_ms,
            waited: self.waited,
            partitions: self
                .partitions
                .iter()
                .map(|it| (crate::PartitionId::from(it.partition), it.offset.map(Offset)))
                .collect(),
        });
        Ok(())
    }
}
