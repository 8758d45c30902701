//! Produce. Its first half runs as the request is read, and its second when the journal holds the outcome (R1).

mod batch;
mod skipped;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use sakia_auth::{Operation, Resource};
use sakia_protocol::messages::produce_response::{NodeEndpoint, PartitionProduceResponse, TopicProduceResponse};
use sakia_protocol::messages::{ProduceRequest, ProduceResponse};
use sakia_protocol::reply::old_produce_refusal;
use sakia_protocol::{Failure, ResponseError, error_name, text};
use sakia_records::{Codec, NAMED_RECORDS_MAX};
use sakia_registry::Verdict;
use sakia_state::proto::{BatchDescription, BatchOutcome, Code};
use sakia_state::{PartitionId, State};
use sakia_wal::bucket::SHARED_BYTES_MIN;
use sakia_wal::{NewBatch, NoRoom, OutcomeUnknown};
use tokio::time::{Instant, timeout_at};

use self::batch::admit;
use super::cluster::rack_of;
use crate::call::{Answer, Call, Close, find_topic, timed_out};

/// A request's own time-out is for replication, and some clients set it below what one PUT can take.
const TIMEOUT_MIN: Duration = Duration::from_secs(5);
const TIMEOUT_MAX: Duration = Duration::from_secs(120);
/// Older clients would not know to try again.
const STORAGE_ERROR_VERSION: i16 = 4;
const LEADER_HINT_VERSION: i16 = 10;

/// A large batch stays in its frame for as long as the local tier holds it, and only its own bytes are counted there.
/// So it gets a copy if much of the frame is something else.
fn detach(batches: &mut [NewBatch], frame_bytes: usize) {
    let large = batches.iter_mut().map(|new| &mut new.batch.bytes).filter(|bytes| bytes.len() >= SHARED_BYTES_MIN);
    let large: Vec<&mut Bytes> = large.collect();
    if large.iter().map(|bytes| bytes.len()).sum::<usize>() < frame_bytes - frame_bytes / 8 {
        large.into_iter().for_each(|bytes| *bytes = Bytes::copy_from_slice(bytes));
    }
}

/// Validates and buffers a request's batches, and returns the rest of the work.
pub(super) async fn produce(
    call: Call,
    request: ProduceRequest,
) -> Result<impl Future<Output = Result<Option<ProduceResponse>, Close>>, Close> {
    let received = Instant::now();
    let waiting = request.transactional_id.as_ref().and_then(|id| call.waits_for_store(id));
    let node = &call.services.node;
    let partitions = request.topic_data.iter().map(|topic| 1 + topic.partition_data.len()).sum();
    let ahead = call.client.partitions_ahead.borrow(partitions).await;
    call.services.room_for_records().await;
    call.confirm_user().await?;

    let state = node.state();
    let parts = request.topic_data.iter().flat_map(|topic| &topic.partition_data);
    let room =
        node.room().admit_records(parts.filter_map(|part| part.records.as_ref()).map(|it| it.len() as u64).sum());
    let refusal = match request.acks {
        ..-1 | 2.. => Some(ResponseError::InvalidRequiredAcks.into()),
        // With no acks there is no way to say so, and the batch would be lost.
        acks if acks != 0 && call.must_move() => Some(ResponseError::NotLeaderOrFollower.into()),
        _ => room.as_ref().err().map(|full| refuse_for_room(&call, *full)),
    };
    let mut admitted = admit_all(&call, &request, &state, refusal.clone()).await;
    // A topic, and the settings and schemas that refuse a batch, may just have changed on another broker (R6).
    if refusal.is_none() && admitted.refused_some {
        match node.barrier().await {
            Ok(fresh) if fresh.slot() == state.slot() => {}
            Ok(fresh) => admitted = admit_all(&call, &request, &fresh, None).await,
            Err(unknown) => {
                let refusal = Failure::new(ResponseError::NotEnoughReplicas, unknown);
                admitted = admit_all(&call, &request, &state, Some(refusal)).await;
            }
        }
    }
    call.begin_acting()?;
    // The frame's memory goes with its records, until they are stored.
    let memory = std::mem::replace(&mut *call.loans.lock(), vec![ahead]);
    let Admitted { mut batches, places, mut responses, mut refused, mut monotonic, verdicts, .. } = admitted;
    verdicts.into_iter().for_each(|verdict| call.services.validator.report(&verdict, call.actor()));
    detach(&mut batches, memory.iter().flatten().map(|loan| loan.num_permits()).sum());

    let bytes: usize = batches.iter().map(|new| new.batch.bytes.len()).sum();
    let appended = (!batches.is_empty())
        .then(|| node.append(&call.client.batch_order, batches, Box::new((memory, room, waiting))));
    if let Some(held) = call.client.batch_order.take_held_back() {
        call.services.held_producers.report(&call.client_id, &call.client.software.lock(), held, node.findings());
    }
    let timeout = Duration::from_millis(request.timeout_ms.max(0) as u64).clamp(TIMEOUT_MIN, TIMEOUT_MAX);
    let acks = request.acks;
    Ok(async move {
        if let Some(appended) = appended {
            let outcomes = timeout_at(received + timeout, appended).await.unwrap_or(Err(OutcomeUnknown));
            let state = call.services.node.state();
            for (index, &(topic, place, partition)) in places.iter().enumerate() {
                let outcome = outcomes.as_ref().map(|outcomes| outcomes[index]).map_err(|unknown| *unknown);
                let TopicProduceResponse { name, partition_responses: answers, .. } = &mut responses[topic];
                report(&mut answers[place], outcome, partition, &state);
                if answers[place].error_code == ResponseError::InvalidTimestamp.code() {
                    refused.extend(monotonic.remove(&index));
                }
                // The name meant a deleted topic when the batch came, and means a new one now: the client must try again.
                if answers[place].error_code == Failure::unknown_topic().code && state.topic_named(name).is_some() {
                    answers[place].error_code = ResponseError::NotLeaderOrFollower.code();
                }
            }
            if outcomes.is_ok() {
                metrics::counter!("sakia_produced_bytes_total").increment(bytes as u64);
                metrics::histogram!("sakia_ack_seconds").record(received.elapsed());
            }
        }
        let answers = responses.iter().flat_map(|topic| &topic.partition_responses);
        if let count @ 1.. = answers.filter(|answer| answer.error_code == ResponseError::PolicyViolation.code()).count()
        {
            metrics::counter!("sakia_read_only_refusals_total").increment(count as u64);
        }
        let recorded = skipped::record(&call, refused).await;
        // The client sends the batch again on a new connection, and so does not count on.
        recorded.map_err(|_| Close::because("a producer's first batch is refused, and that cannot be recorded"))?;
        if acks == 0 {
            return close_on_failure(&call, &responses).map(|()| None);
        }
        let mut response = ProduceResponse::default().with_responses(responses).with_throttle_time_ms(call.throttle_ms);
        if call.must_move() && call.version >= LEADER_HINT_VERSION {
            point_to_leaders(&call, &mut response);
        }
        Ok(Some(response))
    })
}

/// With no acks, only the end of its connection tells a client of a failure, and only the log says which.
fn close_on_failure(call: &Call, responses: &[TopicProduceResponse]) -> Result<(), Close> {
    let mut answers = responses.iter().flat_map(|topic| topic.partition_responses.iter().map(move |it| (topic, it)));
    let Some((topic, failed)) = answers.find(|(_, answer)| answer.error_code != 0) else { return Ok(()) };
    let state = call.services.node.state();
    let name: &str = find_topic(&state, &topic.name, topic.topic_id).map_or(topic.name.as_str(), |it| &it.name);
    let reason = failed.error_message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
    let error = error_name(failed.error_code);
    Err(Close(format!("acks=0, and partition {} of topic {name:.249} answers {error}{reason}", failed.index)))
}

fn refuse_for_room(call: &Call, full: NoRoom) -> Failure {
    metrics::counter!("sakia_store_full_refusals_total").increment(1);
    match call.version {
        STORAGE_ERROR_VERSION.. => Failure::new(ResponseError::KafkaStorageError, full),
        _ => Failure::new(ResponseError::NotLeaderOrFollower, full),
    }
}

fn out_of_schedule() -> Failure {
    let reason = "an earlier batch of the partition is due later, and the topic has delivery.schedule.monotonic";
    Failure::new(ResponseError::InvalidTimestamp, reason)
}

/// Versions 0 to 2 carry old message formats. Some librdkafka releases stop compressing unless they are advertised, so
/// Kafka 4 does that too.
pub(super) fn refuse_old(call: &Call, frame: &[u8]) -> Answer {
    let reason = "Produce below version 3 is not served; use a client for Kafka 0.11 or later";
    call.services.authenticator.refusals.request_refused(&call.client.session.host, reason);
    old_produce_refusal(frame, call.version, call.correlation_id).map(Some).ok_or_else(|| Close::because(reason))
}

#[derive(Default)]
struct Admitted {
    batches: Vec<NewBatch>,
    /// For each batch: the index of its topic in the response, its index there, and its partition.
    places: Vec<(usize, usize, PartitionId)>,
    /// With the errors of the batches that were refused.
    responses: Vec<TopicProduceResponse>,
    refused_some: bool,
    /// Those of them that their producers may count on from.
    refused: Vec<BatchDescription>,
    /// Likewise for the batches that the sequencer may find out of schedule, by their indexes.
    monotonic: BTreeMap<usize, BatchDescription>,
    /// Of the batches that fail schema validation.
    verdicts: Vec<Verdict>,
}

/// Validates every batch against `state`, or refuses them all with `refusal`.
async fn admit_all(call: &Call, request: &ProduceRequest, state: &State, refusal: Option<Failure>) -> Admitted {
    let mut admitted = Admitted::default();
    let transactional_id = request.transactional_id.as_ref().map(|id| id.as_str());
    let mut names_left = NAMED_RECORDS_MAX;
    for data in &request.topic_data {
        let topic = call.authorized_topic(Operation::Write, state, &data.name, data.topic_id);
        let topic = refusal.clone().map_or(topic, Err);
        let mut answers = Vec::with_capacity(data.partition_data.len());
        for part in &data.partition_data {
            let mut answer = PartitionProduceResponse::default().with_index(part.index).with_base_offset(-1);
            let records = part.records.clone().unwrap_or_default();
            let result = match topic.clone() {
                Ok(topic) => {
                    admit(call, state, transactional_id, topic, part.index, records, &mut admitted.verdicts).await
                }
                Err(failure) => Err(failure.into()),
            };
            // Decompressing can take a while, and must not keep this thread from other connections.
            if topic.is_ok() && !result.as_ref().is_ok_and(|new| new.batch.header.codec() == Codec::None) {
                tokio::task::yield_now().await;
            }
            match result {
                Ok(new) => {
                    if topic.as_ref().is_ok_and(|topic| topic.settings.monotonic)
                        && let Some(batch) =
                            skipped::describe(call, new.partition, &new.batch.bytes, &out_of_schedule())
                    {
                        admitted.monotonic.insert(admitted.batches.len(), batch);
                    }
                    admitted.places.push((admitted.responses.len(), answers.len(), new.partition));
                    admitted.batches.push(new);
                }
                Err(rejection) => {
                    let known = find_topic(state, &data.name, data.topic_id).ok();
                    let refused = known.and_then(|topic| topic.partition(part.index)).zip(part.records.as_deref());
                    admitted.refused.extend(
                        refused.and_then(|(at, records)| skipped::describe(call, at, records, &rejection.failure)),
                    );
                    rejection.report(&mut answer, &mut names_left);
                    admitted.refused_some = true;
                }
            }
            answers.push(answer);
        }
        // The name is copied, since a slice of the frame would keep all its records alive.
        let response = TopicProduceResponse::default().with_name(text(&*data.name).into()).with_topic_id(data.topic_id);
        admitted.responses.push(response.with_partition_responses(answers));
    }
    admitted
}

/// Names each refused partition's new leader (KIP-951), so that the client goes there without asking Metadata first.
fn point_to_leaders(call: &Call, response: &mut ProduceResponse) {
    let state = call.services.node.state();
    let steering = call.steering(&state, call.zone());
    let ids = call.node_ids(&state);
    let mut leaders = BTreeMap::new();
    for topic in &mut response.responses {
        let known = find_topic(&state, &topic.name, topic.topic_id).ok();
        let Some(known) = known.filter(|known| call.may(Operation::Write, Resource::Topic(&known.name))) else {
            continue;
        };
        let refused = topic.partition_responses.iter_mut();
        for answer in refused.filter(|answer| answer.error_code == ResponseError::NotLeaderOrFollower.code()) {
            if let Some(partition) = known.partition(answer.index)
                && let Some(leader) = steering.leader(partition)
            {
                let node_id = ids.leading(leader, partition);
                answer.current_leader.leader_id = node_id.into();
                answer.current_leader.leader_epoch = state.leader_epoch().0;
                leaders.insert(node_id, leader);
            }
        }
    }
    response.node_endpoints.extend(leaders.into_iter().map(|(node_id, leader)| {
        let (host, port) = call.address_of(leader).unwrap_or_default();
        NodeEndpoint::default().with_node_id(node_id.into()).with_host(host).with_port(port).with_rack(rack_of(leader))
    }));
}

fn report(
    answer: &mut PartitionProduceResponse,
    outcome: Result<BatchOutcome, OutcomeUnknown>,
    partition: PartitionId,
    state: &State,
) {
    answer.log_start_offset = state.log(partition).map_or(-1, |log| log.start().0);
    match outcome {
        Ok(outcome) if outcome.code == 0 => {
            answer.base_offset = outcome.base_offset;
            answer.log_append_time_ms = outcome.append_time_ms.unwrap_or(-1);
        }
        Ok(outcome) if outcome.code() == Code::InvalidTimestamp => {
            Failure { code: answer.error_code, message: answer.error_message } = out_of_schedule();
        }
        Ok(outcome) => {
            answer.error_code = outcome.code as i16;
            let frozen = state.check_unfrozen(partition.topic).err().filter(|it| it.code == outcome.code);
            answer.error_message = frozen.map(|refusal| text(refusal.message));
        }
        Err(unknown) => Failure { code: answer.error_code, message: answer.error_message } = timed_out(unknown),
    }
}
