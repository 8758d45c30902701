//! The transaction coordinator's APIs. Any broker serves them, since the journal is the only coordinator.

use std::collections::BTreeSet;

use sakia_auth::{Operation, Resource};
use sakia_groups::Pattern;
use sakia_kernels::transaction::TransactionStatus;
use sakia_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use sakia_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use sakia_protocol::messages::describe_transactions_response::{self, TopicData};
use sakia_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse,
    DescribeTransactionsRequest, DescribeTransactionsResponse, EndTxnRequest, EndTxnResponse, ListTransactionsRequest,
    ListTransactionsResponse, ProducerId, list_transactions_response,
};
use sakia_protocol::{Failure, ResponseError, text};
use sakia_state::proto::{AddToTransaction, EndTransaction, ProducerIdentity, Refusal, command, outcome};
use sakia_state::{PartitionId, State, Transaction};
use sakia_wal::Waiting;

use super::items::within_admin_limit;
use crate::call::{Call, Close};

const PRODUCER_FENCED_VERSION: i16 = 2;
const BATCHED_ADD_VERSION: i16 = 4;
const EPOCH_BUMP_VERSION: i16 = 5;
/// Kafka's states. A transaction here ends in one entry, so it is never in one that prepares.
const STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "CompleteCommit",
    "CompleteAbort",
    "PrepareCommit",
    "PrepareAbort",
    "PrepareEpochFence",
    "Dead",
];

pub(super) fn identity(producer_id: ProducerId, epoch: i16) -> Option<ProducerIdentity> {
    Some(ProducerIdentity { producer_id: *producer_id, epoch: epoch.into() })
}

pub(super) fn identity_in(outcome: outcome::Kind) -> Result<(ProducerId, i16), Failure> {
    match outcome {
        outcome::Kind::Identity(identity) => Ok((identity.producer_id.into(), identity.epoch as i16)),
        _ => Err(Refusal::unsupported().into()),
    }
}

/// The code that a transactional client handles: it retries a coordinator that is away, but not every time-out.
pub(super) fn coordinator_code(failure: Failure, knows_fenced: bool) -> i16 {
    match failure {
        _ if failure.is(ResponseError::RequestTimedOut) => ResponseError::CoordinatorNotAvailable.code(),
        _ if failure.is(ResponseError::ProducerFenced) && !knows_fenced => ResponseError::InvalidProducerEpoch.code(),
        _ => failure.code,
    }
}

impl Call {
    /// Stops the time-out of an id's transaction until the result is dropped, if this client may write to it.
    pub(super) fn waits_for_store(&self, transactional_id: &str) -> Option<Waiting> {
        let node = &self.services.node;
        let producer_id = node.state().transaction(transactional_id)?.producer.producer_id;
        self.may(Operation::Write, Resource::TransactionalId(transactional_id)).then(|| node.begin_waiting(producer_id))
    }

    fn code_of<T>(&self, result: Result<T, Failure>) -> i16 {
        coordinator_code(Failure::of(result), self.version >= PRODUCER_FENCED_VERSION)
    }
}

pub(super) async fn add_partitions(
    call: Call,
    request: AddPartitionsToTxnRequest,
) -> Result<AddPartitionsToTxnResponse, Close> {
    let mut response = AddPartitionsToTxnResponse::default();
    if call.version < BATCHED_ADD_VERSION {
        let only = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(request.v3_and_below_transactional_id)
            .with_producer_id(request.v3_and_below_producer_id)
            .with_producer_epoch(request.v3_and_below_producer_epoch)
            .with_topics(request.v3_and_below_topics);
        return Ok(response.with_results_by_topic_v3_and_below(add(&call, &only).await?));
    }
    // In Kafka only brokers send these versions.
    if let Err(denied) = call.authorize(Operation::ClusterAction, Resource::Cluster) {
        return Ok(response.with_error_code(denied.code));
    }
    within_admin_limit(request.transactions.len())?;
    let ids = || request.transactions.iter().map(|it| Resource::TransactionalId(&it.transactional_id));
    call.ask_ahead(|| ids().for_each(|id| _ = call.may(Operation::Write, id))).await;
    for transaction in request.transactions {
        let result = AddPartitionsToTxnResult::default().with_topic_results(add(&call, &transaction).await?);
        response.results_by_transaction.push(result.with_transactional_id(transaction.transactional_id));
    }
    Ok(response)
}

async fn add(call: &Call, asked: &AddPartitionsToTxnTransaction) -> Result<Vec<AddPartitionsToTxnTopicResult>, Close> {
    let may_write = |resource| match call.version {
        BATCHED_ADD_VERSION.. => Ok(()),
        _ => call.authorize(Operation::Write, resource),
    };
    let _waiting = call.waits_for_store(&asked.transactional_id);
    let own = may_write(Resource::TransactionalId(&asked.transactional_id));
    let allowed: Vec<_> =
        asked.topics.iter().map(|topic| own.clone().and_then(|()| may_write(Resource::Topic(&topic.name)))).collect();
    let resolve = |state: &State| -> Option<Vec<PartitionId>> {
        asked
            .topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(|&index| state.partition_named(&topic.name, index)))
            .collect()
    };
    let mut state = call.services.node.state();
    if asked.verify_only || resolve(&state).is_none() {
        state = call.services.node.barrier().await?;
    }
    let code = match resolve(&state).filter(|_| own.is_ok() && allowed.iter().all(Result::is_ok)) {
        None => ResponseError::OperationNotAttempted.code(),
        Some(partitions) => {
            let add = command::Kind::AddToTransaction(AddToTransaction {
                transactional_id: asked.transactional_id.to_string(),
                producer: identity(asked.producer_id, asked.producer_epoch),
                partitions: partitions.into_iter().map(Into::into).collect(),
            });
            match asked.verify_only && call.services.node.rehearse(&state, &add)?.1 {
                true => ResponseError::InvalidTxnState.code(),
                false => call.code_of(call.execute_unless(asked.verify_only, &state, add).await),
            }
        }
    };
    let results = asked.topics.iter().zip(&allowed).map(|(topic, allowed)| {
        let partitions = topic.partitions.iter().map(|&index| {
            let code = state
                .partition_named(&topic.name, index)
                .map_or(ResponseError::UnknownTopicOrPartition.code(), |_| code);
            let code = allowed.as_ref().map_or_else(|denied| denied.code, |()| code);
            AddPartitionsToTxnPartitionResult::default().with_partition_index(index).with_partition_error_code(code)
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    Ok(results.collect())
}

/// A transaction's offsets are kept under its producer id, so this only has to make sure that it is open.
pub(super) async fn add_offsets(call: Call, request: AddOffsetsToTxnRequest) -> Result<AddOffsetsToTxnResponse, Close> {
    let allowed = call.authorize(Operation::Write, Resource::TransactionalId(&request.transactional_id));
    if let Err(denied) = allowed.and_then(|()| call.authorize(Operation::Read, Resource::Group(&request.group_id))) {
        return Ok(AddOffsetsToTxnResponse::default().with_error_code(denied.code));
    }
    let _waiting = call.waits_for_store(&request.transactional_id);
    let added = call.execute(command::Kind::AddToTransaction(AddToTransaction {
        transactional_id: request.transactional_id.to_string(),
        producer: identity(request.producer_id, request.producer_epoch),
        partitions: Vec::new(),
    }));
    Ok(AddOffsetsToTxnResponse::default().with_error_code(call.code_of(added.await)))
}

pub(super) async fn end_transaction(call: Call, request: EndTxnRequest) -> Result<EndTxnResponse, Close> {
    if let Err(denied) = call.authorize(Operation::Write, Resource::TransactionalId(&request.transactional_id)) {
        return Ok(EndTxnResponse::default().with_error_code(denied.code));
    }
    let _waiting = call.waits_for_store(&request.transactional_id);
    let bumps_epoch = call.version >= EPOCH_BUMP_VERSION;
    let ended = call.execute(command::Kind::EndTransaction(EndTransaction {
        transactional_id: request.transactional_id.to_string(),
        producer: identity(request.producer_id, request.producer_epoch),
        commit: request.committed,
        bumps_epoch,
    }));
    Ok(match ended.await.and_then(identity_in) {
        Ok((id, epoch)) if bumps_epoch => EndTxnResponse::default().with_producer_id(id).with_producer_epoch(epoch),
        other => EndTxnResponse::default().with_error_code(call.code_of(other)),
    })
}

fn state_name(transaction: &Transaction) -> &'static str {
    match transaction.status {
        TransactionStatus::Empty => STATES[0],
        TransactionStatus::Open => STATES[1],
        TransactionStatus::Committed => STATES[2],
        TransactionStatus::Aborted => STATES[3],
    }
}

pub(super) async fn describe_transactions(
    call: Call,
    request: DescribeTransactionsRequest,
) -> Result<DescribeTransactionsResponse, Close> {
    within_admin_limit(request.transactional_ids.len())?;
    let state = call.services.node.barrier().await?;
    let mut seen = BTreeSet::new();
    let described = request.transactional_ids.into_iter().filter(|id| seen.insert(id.clone())).map(|id| {
        let answer = describe_transactions_response::TransactionState::default().with_transactional_id(id.clone());
        if let Err(denied) = call.authorize(Operation::Describe, Resource::TransactionalId(&id)) {
            return answer.with_error_code(denied.code);
        }
        let Some(transaction) = state.transaction(&id) else {
            return answer.with_error_code(ResponseError::TransactionalIdNotFound.code());
        };
        let partitions: Vec<&PartitionId> = transaction.partitions.keys().collect();
        let topics = partitions.chunk_by(|a, b| a.topic == b.topic).filter_map(|same| {
            let topic =
                state.topic(same[0].topic).filter(|it| call.may(Operation::Describe, Resource::Topic(&it.name)))?;
            let topic = TopicData::default().with_topic(text(&topic.name).into());
            Some(topic.with_partitions(same.iter().map(|partition| partition.index).collect()))
        });
        answer
            .with_transaction_state(state_name(transaction).into())
            .with_transaction_timeout_ms(transaction.timeout_ms)
            .with_transaction_start_time_ms(if transaction.started_ms < 0 {
                -1
            } else {
                state.moment(transaction.started_ms).wall_ms
            })
            .with_producer_id(transaction.producer.producer_id.into())
            .with_producer_epoch(transaction.producer.epoch as i16)
            .with_topics(topics.collect())
    });
    Ok(DescribeTransactionsResponse::default().with_transaction_states(described.collect()))
}

/// Tools ask every broker and join the lists, so each lists only those that it coordinates.
pub(super) async fn list_transactions(
    call: Call,
    request: ListTransactionsRequest,
) -> Result<ListTransactionsResponse, Close> {
    let pattern = request.transactional_id_pattern.as_ref().filter(|pattern| !pattern.is_empty());
    let Ok(pattern) = pattern.map(|it| Pattern::of_ids(it)).transpose() else {
        return Ok(ListTransactionsResponse::default().with_error_code(ResponseError::InvalidRegularExpression.code()));
    };
    let node = &call.services.node;
    let state = node.barrier().await?;
    let steering = call.steering(&state, None);
    let own_id = state.member(node.nonce()).map(|own| own.node_id());
    let states: BTreeSet<&str> = request.state_filters.iter().map(|name| name.as_str()).collect();
    let producers: BTreeSet<i64> = request.producer_id_filters.iter().map(|id| **id).collect();
    let started_before = node.now().cluster_ms.saturating_sub(request.duration_filter);
    let visible = || {
        (state.transactions())
            .filter(|it| steering.owner(it.producer.producer_id.cast_unsigned()).map(|owner| owner.node_id()) == own_id)
            .filter(|it| states.is_empty() || states.contains(state_name(it)))
            .filter(|it| producers.is_empty() || producers.contains(&it.producer.producer_id))
            .filter(|it| request.duration_filter < 0 || it.started_ms < started_before)
            .filter(|it| pattern.as_ref().is_none_or(|pattern| pattern.matches(&it.id)))
            .filter(|it| call.may(Operation::Describe, Resource::TransactionalId(&it.id)))
    };
    call.ask_ahead(|| visible().for_each(drop)).await;
    let listed = visible().map(|it| {
        let listed = list_transactions_response::TransactionState::default().with_transactional_id(text(&it.id).into());
        listed.with_producer_id(it.producer.producer_id.into()).with_transaction_state(state_name(it).into())
    });
    let unknown = states.iter().filter(|name| !STATES.contains(name)).map(text).collect();
    Ok(ListTransactionsResponse::default()
        .with_transaction_states(listed.collect())
        .with_unknown_state_filters(unknown))
}
