//! InitProducerId and DescribeProducers.

use sakia_auth::{Operation, Resource};
use sakia_protocol::ResponseError;
use sakia_protocol::messages::describe_producers_response::{PartitionResponse, ProducerState, TopicResponse};
use sakia_protocol::messages::{
    DescribeProducersRequest, DescribeProducersResponse, InitProducerIdRequest, InitProducerIdResponse,
};
use sakia_state::proto::{InitTransactions, RegisterProducer, command};
use sakia_state::{PartitionId, State};

use super::items::within_admin_limit;
use super::offsets::fresh_log;
use super::transactions::{coordinator_code, identity, identity_in};
use crate::call::{Call, Close};

const PRODUCER_FENCED_VERSION: i16 = 4;

pub(super) async fn init_producer_id(
    call: Call,
    request: InitProducerIdRequest,
) -> Result<InitProducerIdResponse, Close> {
    let refused = |code| InitProducerIdResponse::default().with_error_code(code).with_producer_epoch(-1);
    let allowed = match &request.transactional_id {
        Some(id) => call.authorize(Operation::Write, Resource::TransactionalId(id)),
        None if call.may_on_some_topic(Operation::Write) => Ok(()),
        None => call.authorize(Operation::IdempotentWrite, Resource::Cluster),
    };
    if let Err(denied) = allowed {
        return Ok(refused(denied.code));
    }
    let command = match request.transactional_id {
        _ if (*request.producer_id < 0) != (request.producer_epoch < 0) => {
            return Ok(refused(ResponseError::InvalidRequest.code()));
        }
        None => command::Kind::RegisterProducer(RegisterProducer::default()),
        Some(id) => command::Kind::InitTransactions(InitTransactions {
            transactional_id: id.to_string(),
            timeout_ms: request.transaction_timeout_ms,
            producer: identity(request.producer_id, request.producer_epoch).filter(|held| held.producer_id >= 0),
            ..InitTransactions::default()
        }),
    };
    Ok(match call.execute(command).await.and_then(identity_in) {
        Ok((id, epoch)) => InitProducerIdResponse::default().with_producer_id(id).with_producer_epoch(epoch),
        Err(failure) => {
            // The response has no room for the reason.
            if let Some(reason) =
                failure.message.as_ref().filter(|_| failure.is(ResponseError::InvalidTransactionTimeout))
            {
                call.services.authenticator.refusals.request_refused(&call.client.session.host, reason);
            }
            refused(coordinator_code(failure, call.version >= PRODUCER_FENCED_VERSION))
        }
    })
}

pub(super) async fn describe_producers(
    call: Call,
    request: DescribeProducersRequest,
) -> Result<DescribeProducersResponse, Close> {
    within_admin_limit(request.topics.iter().map(|topic| topic.partition_indexes.len()).sum())?;
    let state = call.services.node.barrier().await.ok();
    let mut topics = Vec::new();
    let mut described = std::collections::BTreeSet::new();
    for topic in request.topics {
        let mut partitions = Vec::new();
        let allowed = call.authorize(Operation::Read, Resource::Topic(&topic.name));
        for index in topic.partition_indexes.into_iter().filter(|index| described.insert((topic.name.clone(), *index)))
        {
            let answer = PartitionResponse::default().with_partition_index(index);
            partitions.push(match allowed.clone().and_then(|()| fresh_log(state.as_deref(), &topic.name, index)) {
                Ok((state, partition, _)) => answer.with_active_producers(producers(state, partition)),
                Err(failure) => answer.with_error_code(failure.code).with_error_message(failure.message),
            });
            // Each partition looks through every producer of its topic.
            tokio::task::yield_now().await;
        }
        topics.push(TopicResponse::default().with_name(topic.name).with_partitions(partitions));
    }
    Ok(DescribeProducersResponse::default().with_topics(topics))
}

fn producers(state: &State, partition: PartitionId) -> Vec<ProducerState> {
    let described = state.producers_of(partition).map(|(producer_id, window)| {
        let open = state.transaction_of(producer_id).and_then(|transaction| *transaction.partitions.get(&partition)?);
        ProducerState::default()
            .with_producer_id(producer_id.into())
            .with_producer_epoch(window.batches.epoch.into())
            .with_last_sequence(window.batches.newest.last_sequence)
            .with_last_timestamp(state.moment(window.written_ms).wall_ms)
            .with_coordinator_epoch(-1)
            .with_current_txn_start_offset(open.map_or(-1, |first| first.0))
    });
    described.collect()
}
