//! Fetch: wait until a commit or a schedule brings enough, then read. A slow store gives an empty reply, never a
//! time-out code.

mod plan;

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use sakia_auth::Operation;
use sakia_protocol::ResponseError;
use sakia_protocol::messages::fetch_response::{AbortedTransaction, FetchableTopicResponse, PartitionData};
use sakia_protocol::messages::{FetchRequest, FetchResponse};
use sakia_protocol::reply::FetchReply;
use sakia_records::Rope;
use sakia_state::State;
use sakia_tiering::{Read, ReadError};
use tokio::time::{Instant, sleep, sleep_until};

use self::plan::{Part, PerTopic, Plan};
use crate::call::{Call, Close, READ_TIMEOUT, SCHEDULE_INTERVAL_MS, Wanted, wait_deadline};

const READS_AT_ONCE: usize = 64;
const STORAGE_ERROR_VERSION: i16 = 6;

pub(super) async fn fetch(call: Call, mut request: FetchRequest) -> Result<FetchReply, Close> {
    request.max_bytes = request.max_bytes.min(call.burst_bytes());
    let new_id = (call.services.node.host().random() >> 33).max(1) as i32;
    call.begin_acting()?;
    let begun = call.client.fetches.lock().begin(&request, new_id, &call.services.memory);
    let (mut wanted, first) = match begun {
        Ok(begun) => begun,
        Err(error) => {
            return Ok(FetchReply {
                response: FetchResponse::default().with_error_code(error.code()),
                topics: Vec::new(),
            });
        }
    };
    call.ask_ahead_about(Operation::Read, || wanted.iter().map(|it| (it.name.as_str(), it.id))).await;
    let Polled { state, fresh, failures } = long_poll(&call, &request, &wanted, first).await;
    let mut plan = Plan::new(&call, &request, &wanted, first, plan::bytes_max(&call, &request), &state);
    let (granted, loan) = call.services.memory.borrow_for_reply(plan.bytes_max as usize).await;
    call.loans.lock().push(loan);
    if (granted as u64) < plan.bytes_max {
        plan = Plan::new(&call, &request, &wanted, first, granted as u64, &state);
    }
    // A consumer that names its rack is moved by a preferred read replica instead.
    let must_move = if request.rack_id.is_empty() { call.must_move() } else { call.services.is_handing_over() };
    for part in &mut plan.parts {
        if must_move || (part.is_err() && !fresh) {
            *part = Err(ResponseError::NotLeaderOrFollower.code());
        }
    }
    if call.is_over_quota() {
        plan.parts.iter_mut().flatten().for_each(|part| part.read = None);
    }
    let (mut reads, starved) = read(&call, &request, &plan, first, &state).await;
    for (index, error) in failures {
        if matches!(plan.parts[index], Ok(Part { has_records: false, .. })) {
            reads[index] = Err(error);
        }
    }
    // A grant may have gone while this fetch waited or read.
    call.confirm_user().await?;
    let mut denials = PerTopic::default();
    for (wanted, part) in wanted.iter().zip(&mut plan.parts).filter(|_| !call.is_unrestricted()) {
        let denied = denials.get(wanted, || {
            let found = call.authorized_topic(Operation::Read, &state, &wanted.name, wanted.id);
            found.is_err_and(|failure| failure.is(ResponseError::TopicAuthorizationFailed))
        });
        if denied {
            *part = Err(ResponseError::TopicAuthorizationFailed.code());
        }
    }

    let mut topics: Vec<(FetchableTopicResponse, Vec<_>)> = Vec::new();
    for ((wanted, part), read) in wanted.iter_mut().zip(plan.parts).zip(reads) {
        let (data, records) = partition_data(&call, &request, wanted, part, read);
        let watermarks =
            (data.error_code == 0).then_some([data.high_watermark, data.last_stable_offset, data.log_start_offset]);
        let has_news = !records.is_empty() || *data.preferred_read_replica >= 0;
        // Within a session, a partition with nothing new is left out.
        if std::mem::replace(&mut wanted.sent, watermarks) == watermarks && watermarks.is_some() && !has_news {
            continue;
        }
        match topics.last_mut().filter(|(topic, _)| topic.topic == wanted.name && topic.topic_id == wanted.id) {
            Some((_, partitions)) => partitions.push((data, records)),
            None => {
                let topic = FetchableTopicResponse::default().with_topic(wanted.name.clone()).with_topic_id(wanted.id);
                topics.push((topic, vec![(data, records)]));
            }
        }
    }
    let partitions = topics.iter().flat_map(|(_, partitions)| partitions);
    let throttle_ms = call.throttle(partitions.map(|(_, records)| records.len()).sum());
    let mut session = call.client.fetches.lock();
    session.keep(wanted, starved);
    let response = FetchResponse::default().with_throttle_time_ms(throttle_ms).with_session_id(session.session_id);
    Ok(FetchReply { response, topics })
}

struct Polled {
    /// To answer from.
    state: Arc<State>,
    /// It has passed a barrier.
    fresh: bool,
    /// The partitions whose delivery watermark could not be read, by their places in the request.
    failures: Vec<(usize, ReadError)>,
}

async fn long_poll(call: &Call, request: &FetchRequest, wanted: &[Wanted], first: usize) -> Polled {
    let services = &call.services;
    let node = &call.services.node;
    let deadline = wait_deadline(request.max_wait_ms);
    let room = plan::bytes_max(call, request);
    // The timestamp for which the timer is set.
    let mut pending_ms = None;
    loop {
        let awaited = || {
            let state = node.state();
            let plan = Plan::new(call, request, wanted, first, room, &state);
            let is_timed = plan.pending_ms() == pending_ms && plan.unread().next().is_none();
            let partitions = plan.parts.iter().flatten().map(|part| part.partition);
            (is_timed && !services.is_handing_over() && !plan.is_due(call, request)).then(|| partitions.collect())
        };
        let timer = async {
            let due_in_ms = node.now().due_in_ms(pending_ms?);
            sleep(Duration::from_millis(due_in_ms.clamp(1, SCHEDULE_INTERVAL_MS))).await;
            Some(())
        };
        tokio::select! {
            biased;
            () = services.polls.wait_while(awaited) => {}
            () = services.closing.cancelled() => {}
            () = sleep_until(deadline) => {}
            Some(()) = timer => {}
        }
        let state = node.state();
        let mut plan = Plan::new(call, request, wanted, first, room, &state);
        let fresh = match plan.refuses() {
            false => None,
            true if let Ok(fresh) = node.barrier().await => Some(fresh),
            true => return Polled { state, fresh: false, failures: Vec::new() },
        };
        if let Some(fresh) = &fresh {
            plan = Plan::new(call, request, wanted, first, room, fresh);
        }
        let state = fresh.as_ref().unwrap_or(&state);
        let mut failures = Vec::new();
        if plan.unread().next().is_some() {
            failures = read_watermarks(call, &plan, state).await;
            plan = Plan::new(call, request, wanted, first, room, state);
        }
        let is_over = Instant::now() >= deadline || services.closing.is_cancelled() || services.is_handing_over();
        if is_over || plan.is_due(call, request) || !failures.is_empty() {
            return Polled { state: Arc::clone(state), fresh: fresh.is_some(), failures };
        }
        pending_ms = plan.pending_ms();
    }
}

/// Makes the delivery watermarks known that the plan lacks, and gives the failures.
async fn read_watermarks(call: &Call, plan: &Plan<'_>, state: &State) -> Vec<(usize, ReadError)> {
    let deadline = Instant::now() + READ_TIMEOUT;
    let searches: Vec<_> = (plan.unread())
        .map(|(index, partition)| async move {
            call.services.tiers.delivery_watermark(state, partition, deadline).await.err().map(|error| (index, error))
        })
        .collect();
    stream::iter(searches).buffer_unordered(READS_AT_ONCE).filter_map(std::future::ready).collect().await
}

/// Reads every partition at once. Gives the index of the first one, from `first` on, that had records and got none.
async fn read(
    call: &Call,
    request: &FetchRequest,
    plan: &Plan<'_>,
    first: usize,
    state: &State,
) -> (Vec<Result<Read, ReadError>>, Option<usize>) {
    let deadline = Instant::now() + READ_TIMEOUT;
    let planned = plan.parts.iter().enumerate().filter_map(|(index, part)| match part {
        Ok(Part { log, read: Some(read), .. }) => Some((index, *log, *read)),
        _ => None,
    });
    let planned: Vec<_> = planned
        .map(|(index, log, read)| async move { (index, call.services.tiers.read(state, log, read, deadline).await) })
        .collect();
    let mut reads = vec![Ok(Read::default()); plan.parts.len()];
    for (index, read) in stream::iter(planned).buffer_unordered(READS_AT_ONCE).collect::<Vec<_>>().await {
        reads[index] = read;
    }
    // A first batch above its own limit may have taken the others' room.
    let mut taken = 0;
    let mut starved = None;
    for index in (first..reads.len()).chain(0..first) {
        let Ok(read) = &mut reads[index] else { continue };
        if taken > 0 && taken + read.records.len() as u64 > plan::bytes_max(call, request) {
            *read = Read::default();
        }
        taken += read.records.len() as u64;
        if read.records.is_empty() && matches!(plan.parts[index], Ok(Part { has_records: true, .. })) {
            starved = starved.or(Some(index));
        }
    }
    metrics::counter!("sakia_fetched_bytes_total").increment(taken);
    (reads, starved)
}

fn partition_data(
    call: &Call,
    request: &FetchRequest,
    wanted: &Wanted,
    part: Result<Part<'_>, i16>,
    read: Result<Read, ReadError>,
) -> (PartitionData, Rope) {
    let data = PartitionData::default().with_partition_index(wanted.index).with_aborted_transactions(None);
    let refused = |code| (data.clone().with_error_code(code).with_high_watermark(-1), Rope::default());
    let (part, read) = match (part, read) {
        (Ok(part), Ok(read)) => (part, read),
        (Ok(part), Err(ReadError::Unavailable)) => (part, Read::default()),
        (Ok(_), Err(ReadError::Damaged { .. })) => {
            let known = call.version >= STORAGE_ERROR_VERSION;
            let error = if known { ResponseError::KafkaStorageError } else { ResponseError::NotLeaderOrFollower };
            return refused(error.code());
        }
        (Err(code), _) => return refused(code),
    };
    let aborted = (request.isolation_level == 1).then(|| {
        let aborted = read.aborted.iter();
        aborted
            .map(|it| {
                AbortedTransaction::default().with_producer_id(it.producer_id.into()).with_first_offset(it.first_offset)
            })
            .collect()
    });
    let data = data
        .with_high_watermark(part.log.end().0)
        .with_last_stable_offset(part.visibility.last_stable_offset.0)
        .with_log_start_offset(part.log.start().0)
        .with_preferred_read_replica(part.redirect.unwrap_or(-1).into())
        .with_aborted_transactions(aborted);
    (data, read.records)
}
