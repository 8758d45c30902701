//! Produce. Its first half runs as the request is read, and its second when the journal holds the outcome (R1).

use std::time::Duration;

use futures::future::BoxFuture;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::TopicProduceData;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use sakia_records::{BatchError, Codec, Rules, validate};
use sakia_state::proto::BatchOutcome;
use sakia_state::{Log, PartitionId, State, Topic};
use sakia_wal::{NewBatch, Unsettled};
use tokio::time::{Instant, timeout_at};

use super::{Failure, find_topic, text};
use crate::api::{Answer, Call, Close};
use crate::memory::Loan;

/// A request's own time-out is for replication, and some clients set it below what one PUT can take.
const PATIENCE_MIN: Duration = Duration::from_secs(5);
const PATIENCE_MAX: Duration = Duration::from_secs(120);
const ZSTD_VERSION: i16 = 7;
const TRANSACTIONS_2_VERSION: i16 = 12;

/// Validates and buffers a request's batches, and returns the rest of the work.
pub(crate) async fn begin_produce(
    call: Call,
    request: ProduceRequest,
    memory: Vec<Loan>,
) -> Result<BoxFuture<'static, Answer>, Close> {
    let received = Instant::now();
    let node = &call.broker.node;
    let partitions = request.topic_data.iter().map(|topic| 1 + topic.partition_data.len()).sum();
    let ahead = call.client.partitions_ahead.borrow(partitions).await;
    call.loans.lock().push(ahead);
    call.broker.room_for_records().await;

    let mut state = node.state();
    let mut refusal = match request.acks {
        ..-1 | 2.. => Some(ResponseError::InvalidRequiredAcks.into()),
        // With no acks there is no way to say so, and the batch would be lost.
        acks if acks != 0 && call.broker.is_handing_over() => Some(ResponseError::NotLeaderOrFollower.into()),
        _ => None,
    };
    if refusal.is_none() && !request.topic_data.iter().all(|data| is_known(&state, data)) {
        match node.barrier().await {
            Ok(fresh) => state = fresh,
            Err(unsettled) => refusal = Some(Failure::new(ResponseError::NotEnoughReplicas, unsettled)),
        }
    }

    let (mut batches, mut places, mut responses) = (Vec::new(), Vec::new(), Vec::new());
    for data in request.topic_data {
        let topic = refusal.clone().map_or_else(|| find_topic(&state, &data.name, data.topic_id), Err);
        let mut answers = Vec::with_capacity(data.partition_data.len());
        for part in data.partition_data {
            let mut answer = PartitionProduceResponse::default().with_index(part.index).with_base_offset(-1);
            let records = part.records.unwrap_or_default();
            let named = request.transactional_id.is_some();
            match topic.clone().and_then(|topic| admit(&call, topic, part.index, records, named)) {
                Ok(new) => {
                    // Decompressing can take a while, and must not keep this thread from other connections.
                    if new.batch.header.codec() != Codec::None {
                        tokio::task::yield_now().await;
                    }
                    places.push((responses.len(), answers.len(), new.partition));
                    batches.push(new);
                }
                Err(Failure { code, message }) => {
                    (answer.error_code, answer.error_message) = (code, message);
                    tokio::task::yield_now().await;
                }
            }
            answers.push(answer);
        }
        // The name is copied, since a slice of the frame would keep all its records alive.
        let response = TopicProduceResponse::default().with_name(text(&*data.name).into()).with_topic_id(data.topic_id);
        responses.push(response.with_partition_responses(answers));
    }

    let bytes: usize = batches.iter().map(|new| new.batch.bytes.len()).sum();
    let appended = (!batches.is_empty()).then(|| node.append(&call.client.lane, batches, Box::new(memory)));
    let patience = Duration::from_millis(request.timeout_ms.max(0) as u64).clamp(PATIENCE_MIN, PATIENCE_MAX);
    let acks = request.acks;
    Ok(Box::pin(async move {
        if let Some(appended) = appended {
            let outcomes = timeout_at(received + patience, appended).await.unwrap_or(Err(Unsettled));
            let state = call.broker.node.state();
            for (index, &(topic, place, partition)) in places.iter().enumerate() {
                let outcome = outcomes.as_ref().map(|outcomes| outcomes[index]).map_err(|unsettled| *unsettled);
                report(&mut responses[topic].partition_responses[place], outcome, partition, &state);
            }
            if outcomes.is_ok() {
                metrics::counter!("sakia_produced_bytes_total").increment(bytes as u64);
                metrics::histogram!("sakia_ack_seconds").record(received.elapsed());
            }
        }
        let mut answers = responses.iter().flat_map(|topic| &topic.partition_responses);
        match (acks, answers.find(|answer| answer.error_code != 0)) {
            (0, None) => Ok(None),
            (0, Some(failed)) => Err(Close(format!("a produce with acks=0 failed with error {}", failed.error_code))),
            _ => call.encode(&ProduceResponse::default().with_responses(responses)),
        }
    }))
}

fn is_known(state: &State, data: &TopicProduceData) -> bool {
    let topic = find_topic(state, &data.name, data.topic_id);
    topic.is_ok_and(|topic| data.partition_data.iter().all(|part| topic.partition(part.index).is_some()))
}

fn admit(
    call: &Call,
    topic: &Topic,
    index: i32,
    records: bytes::Bytes,
    names_transaction: bool,
) -> Result<NewBatch, Failure> {
    let partition = topic.partition(index).ok_or_else(Failure::unknown_topic)?;
    let (settings, now_ms) = (&topic.settings, call.broker.node.host().now_ms());
    let earliest = now_ms.saturating_sub(settings.timestamp_before_max_ms);
    let latest = now_ms.saturating_add(settings.timestamp_after_max_ms);
    let rules = Rules {
        batch_bytes_max: settings.max_message_bytes as usize,
        key_required: settings.compact,
        timestamps: if settings.log_append_time { i64::MIN..=i64::MAX } else { earliest..=latest },
        zstd_allowed: call.version >= ZSTD_VERSION,
        ..Rules::default()
    };
    let batch = validate(records, &rules).map_err(|error| Failure::new(kafka_error(&error), error))?;
    if batch.header.is_transactional() && !names_transaction {
        let message = "a transactional batch needs the request's transactional id";
        return Err(Failure::new(ResponseError::TransactionalIdAuthorizationFailed, message));
    }
    Ok(NewBatch { partition, batch, joins_transaction: call.version >= TRANSACTIONS_2_VERSION })
}

fn kafka_error(error: &BatchError) -> ResponseError {
    match error {
        BatchError::Corrupt(_) => ResponseError::CorruptMessage,
        BatchError::Invalid(_) | BatchError::OldFormat { .. } => ResponseError::InvalidRecord,
        BatchError::TooLarge { .. } | BatchError::DecompressedTooLarge { .. } => ResponseError::MessageTooLarge,
        BatchError::Timestamp { .. } => ResponseError::InvalidTimestamp,
        BatchError::ZstdNotAllowed => ResponseError::UnsupportedCompressionType,
    }
}

fn report(
    answer: &mut PartitionProduceResponse,
    outcome: Result<BatchOutcome, Unsettled>,
    partition: PartitionId,
    state: &State,
) {
    answer.log_start_offset = state.log(partition).map_or(-1, Log::start);
    match outcome {
        Ok(outcome) if outcome.code == 0 => {
            answer.base_offset = outcome.base_offset;
            answer.log_append_time_ms = outcome.append_time_ms.unwrap_or(-1);
        }
        Ok(outcome) => answer.error_code = outcome.code as i16,
        Err(unsettled) => Failure { code: answer.error_code, message: answer.error_message } = unsettled.into(),
    }
}
