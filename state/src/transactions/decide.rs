//! Beginning, extending, ending and expiring transactions, in the older protocol and in KIP-890's version 2.

use sakia_kernels::offset_allocator::reserve_offsets;
use sakia_kernels::producer::exact_epoch_successor;
use sakia_kernels::transaction::{
    Claim, Completion, CompletionFacts, TransactionStatus, transaction_completion_decision,
};

use super::Transaction;
use crate::draft::{DONE, Decide, Decision, Halt};
use crate::limits::{EVICTIONS_MAX, Growth, Holder};
use crate::proto::{
    AddToTransaction, Code, EndTransaction, ExpireTransactions, InitTransactions, PartitionOffset, ProducerIdentity,
    Refusal, StoreWaits, TransactionBound, TransactionEnded, TransactionExtended, TransactionsExpired, fact, outcome,
};
use crate::topics::unknown_topic;
use crate::{Draft, PartitionId, State, TopicId};

const ID_BYTES_MAX: usize = 1024;
/// No producer is given the last epoch, which is kept for the markers that fence the one before it.
pub(super) const EPOCH_MAX: i32 = i16::MAX as i32 - 1;

fn fenced() -> Refusal {
    Refusal::new(Code::ProducerFenced, "a newer producer has this transactional id, or the transaction timed out")
}

fn invalid_state() -> Refusal {
    Refusal::new(Code::InvalidTxnState, "no transaction is open, or it has ended the other way")
}

impl Transaction {
    fn claim(&self, producer: Option<ProducerIdentity>) -> Claim {
        match producer {
            Some(producer) if producer == self.producer => Claim::Current,
            Some(_) if producer == self.previous => Claim::Previous,
            _ => Claim::Other,
        }
    }
}

impl State {
    fn claimed(
        &self,
        transactional_id: &str,
        producer: Option<ProducerIdentity>,
    ) -> Result<(&Transaction, Claim), Refusal> {
        let known =
            |identity: Option<ProducerIdentity>| identity.map(|it| it.producer_id) == producer.map(|it| it.producer_id);
        (self.transaction(transactional_id))
            .filter(|transaction| known(Some(transaction.producer)) || known(transaction.previous))
            .map(|transaction| (transaction, transaction.claim(producer)))
            .ok_or_else(|| {
                Refusal::new(Code::InvalidProducerIdMapping, "the transactional id does not have this producer id")
            })
    }

    /// The transactional id's state, if `producer` is its present holder.
    pub(crate) fn held_transaction(
        &self,
        id: &str,
        producer: Option<ProducerIdentity>,
    ) -> Result<&Transaction, Refusal> {
        match self.claimed(id, producer)? {
            (transaction, Claim::Current) => Ok(transaction),
            _ => Err(fenced()),
        }
    }
}

impl Draft {
    /// Aborts the chosen open transactions, and fences their producers.
    pub(crate) fn abort_open(&mut self, chosen: impl Fn(&&Transaction) -> bool) -> Result<(), Halt> {
        let open =
            self.state.transactions.open.iter().filter_map(|&producer_id| self.state.transaction_of(producer_id));
        for transaction in open.filter(chosen).cloned().collect::<Vec<_>>() {
            match self.complete(&transaction, false, true) {
                // Its epochs are used up and no producer id is free. It must not hold readers back, so the id goes.
                Err(Halt::Refused(refusal)) if refusal.code() == Code::CoordinatorNotAvailable => {
                    self.write_markers(&transaction, false, true)?;
                    let producer_ids = vec![transaction.producer.producer_id];
                    self.record(fact::Kind::TransactionsExpired(TransactionsExpired { producer_ids }))?;
                }
                other => drop(other?),
            }
        }
        Ok(())
    }

    fn complete(&mut self, transaction: &Transaction, commit: bool, bumps_epoch: bool) -> Decision {
        // The successor comes first, so that a lack of producer ids leaves no marker behind.
        let next = if bumps_epoch { Some(self.successor(transaction.producer)?) } else { None };
        self.write_markers(transaction, commit, bumps_epoch)?;
        match next {
            Some(next) => self.bind(&transaction.id, next, Some(transaction.producer), None),
            None => Ok(outcome::Kind::Identity(transaction.producer)),
        }
    }

    /// librdkafka aborts a transaction whose first partition is refused, and is finished for good if it then hears that
    /// none had begun. So the refusal leaves an empty one that has aborted.
    fn refuse_as_aborted(&mut self, transaction: &Transaction, refusal: Refusal) -> Decision {
        if matches!(transaction.status, TransactionStatus::Empty | TransactionStatus::Committed) {
            let producer = transaction.producer;
            let begun = TransactionExtended { producer_id: producer.producer_id, ..TransactionExtended::default() };
            self.record(fact::Kind::TransactionExtended(begun))?;
            let aborted = TransactionEnded { producer: Some(producer), commit: false, markers: Vec::new() };
            self.record(fact::Kind::TransactionEnded(aborted))?;
        }
        Ok(outcome::Kind::Refused(refusal))
    }

    fn write_markers(&mut self, transaction: &Transaction, commit: bool, bumps_epoch: bool) -> Result<(), Halt> {
        let marker = |&partition| {
            let offset = reserve_offsets(self.state.log(partition)?.end().0, 1)?.base;
            Some(PartitionOffset { partition: Some(partition.into()), offset: Some(offset) })
        };
        let markers = transaction.partitions.keys().filter_map(marker).collect();
        let producer =
            ProducerIdentity { epoch: transaction.producer.epoch + i32::from(bumps_epoch), ..transaction.producer };
        self.record(fact::Kind::TransactionEnded(TransactionEnded { producer: Some(producer), commit, markers }))
    }

    /// The next epoch, or a new producer id when the epochs are used up.
    fn successor(&mut self, producer: ProducerIdentity) -> Result<ProducerIdentity, Halt> {
        Ok(match exact_epoch_successor(producer.epoch, EPOCH_MAX) {
            Some(epoch) => ProducerIdentity { epoch, ..producer },
            None => {
                let holder = Holder::of_producer(producer.producer_id);
                ProducerIdentity { producer_id: self.allocate_producer(holder, Growth::Incumbent)?, epoch: 0 }
            }
        })
    }

    /// The producer for a new transactional id.
    fn first_producer(&mut self, holder: Holder) -> Result<ProducerIdentity, Halt> {
        self.make_room_for_ids(1)?;
        let cap = self.caps().transactional_ids;
        if !cap.admits(&self.state.transactions.ids, holder, 1, Growth::Newcomer) {
            return Err(cap.refusal(Code::CoordinatorNotAvailable).into());
        }
        Ok(ProducerIdentity { producer_id: self.allocate_producer(holder, Growth::Newcomer)?, epoch: 0 })
    }

    /// Evicts as many leftovers as it takes for `more` transactional ids to fit under the limit.
    fn make_room_for_ids(&mut self, more: usize) -> Result<(), Halt> {
        let caps = self.caps();
        self.forget_ids(caps.protected_ms, caps.transactional_ids.excess(&self.state.transactions.ids, more))
    }

    /// Forgets up to `wanted` ids that have been unused for `idle_ms`, the longest unused first.
    fn forget_ids(&mut self, idle_ms: i64, wanted: usize) -> Result<(), Halt> {
        let idle = self.state.transactions.by_age.range(..(self.state.time_ms.saturating_sub(idle_ms), i64::MIN));
        let producer_ids: Vec<i64> = idle.take(wanted.min(EVICTIONS_MAX)).map(|(_, id)| *id).collect();
        if !producer_ids.is_empty() {
            self.record(fact::Kind::TransactionsExpired(TransactionsExpired { producer_ids }))?;
        }
        Ok(())
    }

    fn bind(
        &mut self,
        id: &str,
        producer: ProducerIdentity,
        previous: Option<ProducerIdentity>,
        timeout_ms: Option<i32>,
    ) -> Decision {
        let bound = TransactionBound { transactional_id: id.into(), producer: Some(producer), previous, timeout_ms };
        self.record(fact::Kind::TransactionBound(bound))?;
        Ok(outcome::Kind::Identity(producer))
    }
}

impl Decide for InitTransactions {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| false;

    fn decide(&self, draft: &mut Draft) -> Decision {
        if !(1..=ID_BYTES_MAX).contains(&self.transactional_id.len()) {
            return Err(Refusal::new(
                Code::InvalidRequest,
                format!("a transactional id has 1 to {ID_BYTES_MAX} bytes"),
            )
            .into());
        }
        let longest_ms = draft.state.settings().transaction_timeout_max_ms;
        if !(1..=longest_ms).contains(&self.timeout_ms) {
            let limit = format!(
                "transaction.timeout.ms is {}, and must be from 1 to the cluster's transaction.max.timeout.ms, which is \
                 {longest_ms}",
                self.timeout_ms
            );
            return Err(Refusal::new(Code::InvalidTransactionTimeout, limit).into());
        }
        let producer = match draft.state.transaction(&self.transactional_id).cloned() {
            None => draft.first_producer(self.holder.into())?,
            Some(transaction) => match transaction.claim(self.producer) {
                Claim::Previous => return Ok(outcome::Kind::Identity(transaction.producer)),
                Claim::Other if self.producer.is_some() => return Err(fenced().into()),
                _ => {
                    let next = draft.successor(transaction.producer)?;
                    if transaction.status == TransactionStatus::Open {
                        draft.write_markers(&transaction, false, true)?;
                    }
                    next
                }
            },
        };
        draft.bind(&self.transactional_id, producer, self.producer, Some(self.timeout_ms))
    }
}

impl Decide for AddToTransaction {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| false;

    fn decide(&self, draft: &mut Draft) -> Decision {
        let transaction = draft.state.held_transaction(&self.transactional_id, self.producer)?;
        if self.partitions.iter().any(|&partition| draft.state.topic_of(partition.into()).is_none()) {
            return Err(unknown_topic().into());
        }
        let topics = || self.partitions.iter().map(|partition| TopicId(partition.topic));
        if let Err(frozen) = topics().try_for_each(|topic| draft.state.check_unfrozen(topic)) {
            return draft.refuse_as_aborted(&transaction.clone(), frozen);
        }
        topics().try_for_each(|topic| draft.state.check_writable(topic))?;
        let new = self
            .partitions
            .iter()
            .filter(|&&partition| !transaction.partitions.contains_key(&PartitionId::from(partition)));
        let producer_id = transaction.producer.producer_id;
        let extended = TransactionExtended { producer_id, partitions: new.copied().collect(), waited: None };
        let cap = draft.caps().open_partitions;
        let holder = Holder::of_producer(producer_id);
        if !cap.admits(&draft.state.transactions.partitions, holder, extended.partitions.len(), Growth::Newcomer) {
            return Err(cap.refusal(Code::CoordinatorNotAvailable).into());
        }
        if transaction.status != TransactionStatus::Open || !extended.partitions.is_empty() {
            draft.record(fact::Kind::TransactionExtended(extended))?;
        }
        DONE
    }
}

impl Decide for EndTransaction {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| false;

    fn decide(&self, draft: &mut Draft) -> Decision {
        let (transaction, claim) = draft.state.claimed(&self.transactional_id, self.producer)?;
        let EndTransaction { commit, bumps_epoch, .. } = *self;
        match transaction_completion_decision(CompletionFacts {
            status: transaction.status,
            claim,
            commit,
            bumps_epoch,
        }) {
            Completion::Fenced => Err(fenced().into()),
            Completion::InvalidState => Err(invalid_state().into()),
            Completion::Repeat => Ok(outcome::Kind::Identity(transaction.producer)),
            Completion::Complete => draft.complete(&transaction.clone(), commit, bumps_epoch),
        }
    }
}

impl Decide for ExpireTransactions {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| false;

    fn decide(&self, draft: &mut Draft) -> Decision {
        let now_ms = draft.state.time_ms;
        draft.review_timeouts(self.waits.as_ref().unwrap_or(&StoreWaits { until_ms: now_ms, ..Default::default() }))?;
        if self.ids {
            if draft.state.grace_left_ms(now_ms).is_none() {
                draft.forget_ids(draft.state.settings().transactional_id_expiry_ms, usize::MAX)?;
            }
            draft.make_room_for_ids(0)?;
        }
        DONE
    }
}
