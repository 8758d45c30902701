//! Transactions in checkpoints. They are restored after the logs.

use std::sync::Arc;

use sakia_kernels::transaction::TransactionStatus;

use super::Transaction;
use crate::State;
use crate::proto::record::Kind;
use crate::proto::transaction_record::Status;
use crate::proto::{AbortsRecord, PartitionOffset, TransactionRecord};

const ABORTS_PER_RECORD: usize = 1024;

impl State {
    pub(crate) fn transaction_records(&self) -> impl Iterator<Item = Kind> {
        let aborts = self.logs().flat_map(|(partition, log)| {
            (0..log.aborts.len()).step_by(ABORTS_PER_RECORD).map(move |first| AbortsRecord {
                partition: Some(partition.into()),
                aborts: (first..log.aborts.len()).take(ABORTS_PER_RECORD).map(|index| *log.aborts[index]).collect(),
            })
        });
        aborts.map(Kind::Aborts).chain(self.transactions().map(record).map(Kind::Transaction))
    }

    pub(crate) fn restore_aborts(&mut self, record: AbortsRecord) {
        self.logs.log_mut(record.partition.into()).aborts.extend(record.aborts.into_iter().map(Arc::new));
    }

    pub(crate) fn restore_transaction(&mut self, record: &TransactionRecord) {
        for written in &record.partitions {
            if let Some(offset) = written.offset.filter(|_| self.topic_of(written.partition.into()).is_some()) {
                self.logs.log_mut(written.partition.into()).mark_unstable(offset);
            }
        }
        self.transactions.insert(Transaction {
            id: record.transactional_id.as_str().into(),
            producer: record.producer.unwrap_or_default(),
            previous: record.previous,
            timeout_ms: record.timeout_ms,
            status: match record.status() {
                Status::Empty => TransactionStatus::Empty,
                Status::Open => TransactionStatus::Open,
                Status::Committed => TransactionStatus::Committed,
                Status::Aborted => TransactionStatus::Aborted,
            },
            started_ms: record.started_ms,
            updated_ms: record.updated_ms,
            partitions: record
                .partitions
                .iter()
                .map(|it| (crate::PartitionId::from(it.partition), it.offset))
                .collect(),
        });
    }
}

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
        partitions: (transaction.partitions.iter())
            .map(|(&partition, &offset)| PartitionOffset { partition: Some(partition.into()), offset })
            .collect(),
    }
}
