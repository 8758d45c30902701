//! Transactions: which batches enter one, what is stable, and how one ends.

use crate::OffsetRange;
use crate::iterate::iterate;

/// A batch that has a producer id, and the transactional id that this producer id belongs to.
#[derive(Debug, Clone, Copy)]
pub struct TransactionBatchFacts {
    /// The epoch of the transactional id's holder. `None` if the producer id belongs to no transactional id.
    pub holder_epoch: Option<i32>,
    /// The holder has a transaction open, and has added the batch's partition to it.
    pub partition_added: bool,
    pub epoch: i32,
    pub transactional: bool,
    /// Transaction version 2: the write itself adds its partition, and opens a transaction if none is open.
    pub joins_transaction: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TransactionBatch {
    Admit,
    /// It is transactional, and its producer id belongs to no transactional id.
    UnknownProducer,
    Fenced,
    InvalidState,
}

/// Decides whether a batch may enter a partition: a transactional one only into an open transaction of its epoch.
pub fn transaction_batch_admission(facts: TransactionBatchFacts) -> TransactionBatch {
    match facts.holder_epoch {
        None if facts.transactional => TransactionBatch::UnknownProducer,
        None => TransactionBatch::Admit,
        Some(epoch) if epoch != facts.epoch => TransactionBatch::Fenced,
        Some(_) if facts.transactional && (facts.partition_added || facts.joins_transaction) => TransactionBatch::Admit,
        Some(_) => TransactionBatch::InvalidState,
    }
}

/// The lowest of the first offsets of a partition's open transactions.
pub fn first_unstable_offset(len: usize, first_offset_at: impl Fn(usize) -> i64) -> Option<i64> {
    if len == 0 {
        return None;
    }
    let (_, lowest) = iterate(
        (1, 0),
        |(next, lowest): (usize, usize)| next <= len && lowest < next,
        |(next, _)| len - next,
        |(next, lowest)| {
            if next == len {
                return None;
            }
            Some((next + 1, if first_offset_at(next) < first_offset_at(lowest) { next } else { lowest }))
        },
    );
    Some(first_offset_at(lowest))
}

/// Whether a reply that covers `fetched` must list an aborted transaction, which spans its first record to its marker.
pub fn aborted_transaction_overlaps(transaction: OffsetRange, fetched: OffsetRange) -> bool {
    transaction.base.max(fetched.base) < transaction.end.min(fetched.end)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TransactionStatus {
    /// None has begun since the producer was initialised.
    Empty,
    Open,
    Committed,
    Aborted,
}

/// How a request's producer id and epoch relate to those of its transactional id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    Current,
    /// Those before the last bump, which the same producer caused.
    Previous,
    Other,
}

/// An EndTxn request.
#[derive(Debug, Clone, Copy)]
pub struct CompletionFacts {
    pub status: TransactionStatus,
    pub claim: Claim,
    pub commit: bool,
    /// Transaction version 2: ending bumps the epoch.
    pub bumps_epoch: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Completion {
    Complete,
    /// It has ended this way already: answer as before, and change nothing.
    Repeat,
    Fenced,
    InvalidState,
}

/// Decides EndTxn as Kafka does. Under version 2 a delayed request carries an old epoch, so it never ends a later one.
pub fn transaction_completion_decision(facts: CompletionFacts) -> Completion {
    use TransactionStatus::{Aborted, Committed, Empty, Open};
    let ended_so = facts.status == if facts.commit { Committed } else { Aborted };
    let repeat = if ended_so { Completion::Repeat } else { Completion::InvalidState };
    match (facts.claim, facts.bumps_epoch, facts.status) {
        (Claim::Other, ..) | (Claim::Previous, false, _) | (Claim::Previous, true, Empty | Open) => Completion::Fenced,
        (Claim::Current, _, Open) => Completion::Complete,
        // The producer cannot know whether its writes opened a transaction; the bump fences those still on their way.
        (Claim::Current, true, _) if !facts.commit => Completion::Complete,
        (Claim::Current, true, _) => Completion::InvalidState,
        (Claim::Current, false, _) | (Claim::Previous, true, _) => repeat,
    }
}

/// Waits for the store make a time-out at most this many times as long.
const EXTENSION_FACTOR_MAX: i64 = 10;

/// A transaction's age, and what it is allowed.
#[derive(Debug, Clone, Copy)]
pub struct TimeoutFacts {
    /// Only an open transaction times out.
    pub status: TransactionStatus,
    /// When it was opened.
    pub started_ms: i64,
    /// What its producer asked for.
    pub timeout_ms: i32,
    /// The cluster's `transaction.max.timeout.ms`. As in Kafka, lowering it shortens no time-out that was granted.
    pub timeout_ms_max: i32,
    /// For how long some request of it has waited for the store.
    pub waited_ms: i64,
    /// The time of the judgement.
    pub now_ms: i64,
}

/// Whether a transaction has been open for longer than its time-out, as its waits for the store extend it.
pub fn should_abort_idle_transaction(facts: TimeoutFacts) -> bool {
    if facts.status != TransactionStatus::Open {
        return false;
    }
    let timeout_ms = i64::from(facts.timeout_ms.max(0));
    let longest_ms = (timeout_ms * EXTENSION_FACTOR_MAX).min(facts.timeout_ms_max.into());
    let allowed_ms = timeout_ms + facts.waited_ms.min(longest_ms - timeout_ms).max(0);
    facts.started_ms.checked_add(allowed_ms).is_some_and(|due| due < facts.now_ms)
}
