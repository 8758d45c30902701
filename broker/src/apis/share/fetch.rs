//! ShareFetch and ShareAcknowledge. A slow store gives an empty fetch, and a time-out only for the acknowledgements.

use std::collections::BTreeMap;

use sakia_auth::{Operation, Resource};
use sakia_protocol::later::{
    Later, ShareAcknowledgeRequest, ShareAcknowledgeResponse, ShareFetchRequest, ShareFetchResponse,
};
use sakia_protocol::messages::{
    self, GroupId, share_acknowledge_response as acknowledged, share_fetch_response as fetched,
};
use sakia_protocol::protocol::StrBytes;
use sakia_protocol::{Failure, ResponseError};
use sakia_state::limits::GROUP_ID_BYTES_MAX;
use sakia_state::proto::acknowledgement::Kind;
use sakia_state::proto::{Acknowledgement, Acknowledgements, Exchange, Loan};
use sakia_state::{PartitionId, State};
use tokio::time::sleep_until;
use uuid::Uuid;

use super::borrow::{Borrowed, Wish, begin, borrow, elsewhere, exchange};
use crate::apis::groups::check_share_group;
use crate::call::{CLOSING_EPOCH, Call, Close, Named, OPENING_EPOCH, SessionRequest, timed_out, wait_deadline};

const MEMBER_ID_BYTES_MAX: usize = 36;
const RECORD_LIMIT_MODE: i64 = 1;

/// A first offset, a last one, and one type for all or one for each.
type Batch<'request> = (i64, i64, &'request [i8]);

/// What the two requests have in common.
struct Asked<'request> {
    group: Option<&'request GroupId>,
    member_id: Option<&'request StrBytes>,
    epoch: i32,
    may_renew: bool,
    acknowledged: BTreeMap<Named, Vec<Batch<'request>>>,
}

/// A request that has passed its session.
struct Admitted<'request> {
    group: &'request str,
    member_id: &'request str,
    /// With the acknowledgements that are worth sending.
    exchange: Exchange,
    /// In the order of `exchange`.
    sent: Vec<Named>,
    refused: BTreeMap<Named, Failure>,
    partitions: Vec<(Named, Result<PartitionId, Failure>)>,
}

/// The two requests have the same lists under different types.
macro_rules! acknowledged_in {
    ($topics:expr) => {{
        let mut all = BTreeMap::<Named, Vec<Batch<'_>>>::new();
        for (topic, partition) in $topics.iter().flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it))) {
            let batches = partition.acknowledgement_batches.iter();
            let batches = batches.map(|it| (it.first_offset, it.last_offset, &it.acknowledge_types[..]));
            all.entry((topic.topic_id, partition.partition_index)).or_default().extend(batches);
        }
        all
    }};
}

fn invalid(reason: &str) -> Failure {
    Failure::new(ResponseError::InvalidRequest, reason)
}

fn ranges(batches: &[Batch<'_>], may_renew: bool) -> Result<Vec<Acknowledgement>, Failure> {
    let mut ranges: Vec<Acknowledgement> = Vec::new();
    for &(first, last, types) in batches {
        let count = last.checked_add(1).and_then(|end| end.checked_sub(first)).filter(|count| *count > 0);
        let count = count.filter(|count| types.len() == 1 || types.len() as i64 == *count);
        let each = count.ok_or_else(|| invalid("a range must rise, and have one type or one for each offset"))?
            / types.len() as i64;
        for (base, kind) in (0..).map(|index| first + index * each).zip(types).take(types.len()) {
            let kind = Kind::try_from(i32::from(*kind)).ok().filter(|kind| may_renew || *kind != Kind::Renew);
            let kind = kind.ok_or_else(|| invalid("a type is unknown, or is a renewal without IsRenewAck"))?.into();
            let before = ranges.pop_if(|last| (last.end, last.kind) == (base, kind));
            ranges.push(Acknowledgement { base: before.map_or(base, |before| before.base), end: base + each, kind });
        }
    }
    Ok(ranges)
}

fn locate(call: &Call, state: &State, (topic, index): Named) -> Result<PartitionId, Failure> {
    let id = Some(topic).filter(|id| !id.is_nil()).ok_or(ResponseError::UnknownTopicId)?;
    call.authorized_topic(Operation::Read, state, "", id)?.partition(index).ok_or_else(Failure::unknown_topic)
}

/// `change` has the partitions that a fetch adds to its session and those that it forgets.
async fn admit<'request>(
    call: &Call,
    asked: Asked<'request>,
    change: Option<(Vec<Named>, Vec<Named>)>,
) -> Result<Admitted<'request>, Failure> {
    let node = &call.services.node;
    let group = asked.group.map(|id| id.as_str()).filter(|id| (1..=GROUP_ID_BYTES_MAX).contains(&id.len()));
    let group = group.ok_or_else(|| invalid("the group id is empty or too long"))?;
    call.authorize(Operation::Read, Resource::Group(group))?;
    let member_id = asked.member_id.filter(|id| (1..=MEMBER_ID_BYTES_MAX).contains(&id.len()));
    let member_id = member_id.ok_or_else(|| invalid("a member id has 1 to 36 characters"))?;
    let is_fetch = change.is_some();
    let acknowledged: Vec<_> = asked.acknowledged.iter().filter(|(_, it)| !is_fetch || !it.is_empty()).collect();
    match asked.epoch {
        OPENING_EPOCH if !is_fetch => return Err(ResponseError::InvalidShareSessionEpoch.into()),
        OPENING_EPOCH if !acknowledged.is_empty() => return Err(invalid("a session's first fetch cannot acknowledge")),
        _ => {}
    }
    check_share_group(call, group).await?;
    let mut state = node.state();
    let (added, forgotten) = change.unwrap_or_default();
    let request = SessionRequest { group, member_id, epoch: asked.epoch, added, forgotten };
    call.begin_acting().map_err(timed_out)?;
    let (mut exchange, mut fetched) = call.client.shares.lock().advance(request, node, &call.services.memory)?;
    fetched.retain(|_| is_fetch && asked.epoch != CLOSING_EPOCH);

    let exists = |(topic, index): &Named| {
        state.topic_with_uuid(topic.as_u128()).is_some_and(|it| it.partition(*index).is_some())
    };
    let mut is_fresh = true;
    if !fetched.iter().chain(asked.acknowledged.keys()).all(exists) {
        let fresh = node.barrier().await;
        is_fresh = fresh.is_ok();
        state = fresh.unwrap_or(state);
    }
    call.ask_ahead(|| {
        let named = fetched.iter().chain(asked.acknowledged.keys());
        let topics = named.filter_map(|(topic, _)| state.topic_with_uuid(topic.as_u128()));
        topics.for_each(|topic| _ = call.may(Operation::Read, Resource::Topic(&topic.name)));
    })
    .await;
    // Only a fresh state may say "no" (R6).
    let locate = |named| {
        locate(call, &state, named).map_err(|it| if is_fresh { it } else { ResponseError::NotLeaderOrFollower.into() })
    };
    let mut sent = Vec::new();
    let mut refused = BTreeMap::new();
    for (&named, batches) in acknowledged {
        match locate(named).and_then(|partition| Ok((partition, ranges(batches, asked.may_renew)?))) {
            Ok((partition, ranges)) => {
                exchange.acknowledged.push(Acknowledgements { partition: Some(partition.into()), ranges });
                sent.push(named);
            }
            Err(failure) => _ = refused.insert(named, failure),
        }
    }
    let partitions = fetched.into_iter().map(|named| (named, locate(named))).collect();
    Ok(Admitted { group, member_id, exchange, sent, refused, partitions })
}

async fn acknowledge_only(call: &Call, group: &str, command: Exchange) -> Borrowed {
    match command.ends_session || !command.acknowledged.is_empty() {
        true => exchange(call, group, command).await,
        false => Borrowed::default(),
    }
}

fn by_topic<T>(partitions: BTreeMap<Named, T>) -> BTreeMap<Uuid, Vec<T>> {
    let mut topics = BTreeMap::<Uuid, Vec<T>>::new();
    partitions.into_iter().for_each(|((topic, _), data)| topics.entry(topic).or_default().push(data));
    topics
}

fn lock_ms(call: &Call, group: Option<&GroupId>) -> i32 {
    call.services.node.state().share_settings(group.map_or("", |id| id.as_str())).lock_ms
}

pub(in crate::apis) async fn share_acknowledge(
    call: Call,
    Later { message: request, added }: ShareAcknowledgeRequest,
) -> Result<ShareAcknowledgeResponse, Close> {
    let asked = Asked {
        group: request.group_id.as_ref(),
        member_id: request.member_id.as_ref(),
        epoch: request.share_session_epoch,
        may_renew: added.first().is_some_and(|is_renewal| *is_renewal != 0),
        acknowledged: acknowledged_in!(request.topics),
    };
    let response = messages::ShareAcknowledgeResponse::default();
    let Admitted { group, exchange, sent, mut refused, .. } = match admit(&call, asked, None).await {
        Ok(admitted) => admitted,
        Err(Failure { code, message }) => {
            return Ok(Later { message: response.with_error_code(code).with_error_message(message), added: vec![0] });
        }
    };
    refused.extend(sent.into_iter().zip(acknowledge_only(&call, group, exchange).await.acknowledged));
    let partitions = refused.into_iter().map(|(named, Failure { code, message })| {
        let leader = acknowledged::LeaderIdAndEpoch::default().with_leader_id(-1).with_leader_epoch(-1);
        let data = acknowledged::PartitionData::default().with_partition_index(named.1).with_current_leader(leader);
        (named, data.with_error_code(code).with_error_message(message))
    });
    let topics = by_topic(partitions.collect()).into_iter().map(|(id, partitions)| {
        acknowledged::ShareAcknowledgeTopicResponse::default().with_topic_id(id).with_partitions(partitions)
    });
    let added = vec![lock_ms(&call, request.group_id.as_ref()).into()];
    Ok(Later { message: response.with_responses(topics.collect()), added })
}

pub(in crate::apis) async fn share_fetch(
    call: Call,
    Later { message: request, added }: ShareFetchRequest,
) -> Result<ShareFetchResponse, Close> {
    let [mode, is_renewal] = added.try_into().unwrap_or([0, 0]);
    let bytes_max =
        (request.max_bytes.min(call.burst_bytes()).max(0) as u64).min(call.services.memory.fetch_bytes_max() as u64);
    let wish = Wish {
        elsewhere: Vec::new(),
        records_max: if request.max_bytes > 0 { request.max_records.into() } else { 0 },
        is_exact: mode == RECORD_LIMIT_MODE,
        bytes_min: bytes_max.min(request.min_bytes.max(0) as u64),
        bytes_max,
        deadline: wait_deadline(request.max_wait_ms),
    };
    let asked = Asked {
        group: request.group_id.as_ref(),
        member_id: request.member_id.as_ref(),
        epoch: request.share_session_epoch,
        may_renew: is_renewal != 0,
        acknowledged: acknowledged_in!(request.topics),
    };
    let forgotten =
        request.forgotten_topics_data.iter().flat_map(|it| it.partitions.iter().map(|index| (it.topic_id, *index)));
    let change = (asked.acknowledged.keys().copied().collect(), forgotten.collect());
    let fetches = [request.max_wait_ms, request.min_bytes, request.max_bytes, request.max_records] != [0; 4];
    let admitted = match asked.may_renew && fetches {
        true => Err(invalid("a fetch with IsRenewAck must have 0 for its wait, its bytes and its records")),
        false => admit(&call, asked, Some(change)).await,
    };
    let response = messages::ShareFetchResponse::default();
    let message = match admitted {
        Ok(admitted) => {
            let partitions = fetch(&call, admitted, wish, request.share_session_epoch == OPENING_EPOCH).await?;
            let bytes = partitions.values().filter_map(|data| data.records.as_ref()).map(|it| it.len()).sum();
            metrics::counter!("sakia_fetched_bytes_total").increment(bytes as u64);
            let topics = by_topic(partitions).into_iter().map(|(id, partitions)| {
                fetched::ShareFetchableTopicResponse::default().with_topic_id(id).with_partitions(partitions)
            });
            response
                .with_throttle_time_ms(call.throttle(bytes))
                .with_acquisition_lock_timeout_ms(lock_ms(&call, request.group_id.as_ref()))
                .with_responses(topics.collect())
        }
        Err(failure) => {
            // Clients try again at once.
            if failure.is(ResponseError::ShareSessionLimitReached) {
                call.client.hung_up.run_until_cancelled(sleep_until(wish.deadline)).await;
            }
            response.with_error_code(failure.code).with_error_message(failure.message)
        }
    };
    Ok(Later { message, added: Vec::new() })
}

/// Unless the session `is_new`, a partition with nothing to say is left out.
async fn fetch(
    call: &Call,
    admitted: Admitted<'_>,
    wish: Wish,
    is_new: bool,
) -> Result<BTreeMap<Named, fetched::PartitionData>, Close> {
    let Admitted { group, member_id, exchange, sent, mut refused, partitions } = admitted;
    let found: Vec<PartitionId> = partitions.iter().filter_map(|(_, found)| found.clone().ok()).collect();
    let unbegun = begin(call, group, &found).await.err().filter(|it| !it.is(ResponseError::RequestTimedOut));
    let mut borrowed = match wish.records_max > 0 && !found.is_empty() {
        true => {
            call.ask_ahead(|| drop(elsewhere(call, group, member_id, &found))).await;
            borrow(call, group, &found, exchange, Wish { elsewhere: elsewhere(call, group, member_id, &found), ..wish })
                .await?
        }
        false => acknowledge_only(call, group, exchange).await,
    };
    refused.extend(sent.into_iter().zip(std::mem::take(&mut borrowed.acknowledged)));

    let empty = |named: &Named| {
        let leader = fetched::LeaderIdAndEpoch::default().with_leader_id(-1).with_leader_epoch(-1);
        fetched::PartitionData::default().with_partition_index(named.1).with_current_leader(leader)
    };
    let acknowledged = refused.into_iter().map(|(named, Failure { code, message })| {
        (named, empty(&named).with_acknowledge_error_code(code).with_acknowledge_error_message(message))
    });
    let mut all: BTreeMap<Named, fetched::PartitionData> = acknowledged.collect();
    let mut loans = BTreeMap::<PartitionId, Vec<Loan>>::new();
    borrowed.loans.iter().for_each(|loan| loans.entry(loan.partition.into()).or_default().push(*loan));
    let must_move = loans.is_empty() && call.must_move();
    let state = call.services.node.state();
    for (named, found) in partitions {
        let own = found.as_ref().ok().and_then(|partition| loans.remove(partition)).unwrap_or_default();
        let records = found.and_then(|partition| match unbegun.clone() {
            _ if !own.is_empty() => borrowed.records(partition, &own),
            _ if must_move => Err(ResponseError::NotLeaderOrFollower.into()),
            Some(failure) if state.queue(group, partition).is_none() => Err(failure),
            // The topic or the grant may have gone meanwhile.
            _ => locate(call, &state, named).and(borrowed.records(partition, &own)),
        });
        if is_new || records.is_err() || !own.is_empty() {
            let data = all.entry(named).or_insert_with(|| empty(&named));
            let acquired = own.iter().map(|loan| {
                let range = fetched::AcquiredRecords::default().with_first_offset(loan.base);
                range.with_last_offset(loan.end - 1).with_delivery_count(loan.delivery as i16)
            });
            data.acquired_records = acquired.collect();
            match records {
                Ok(records) => data.records = Some(records.into()),
                Err(Failure { code, message }) => (data.error_code, data.error_message) = (code, message),
            }
        }
    }
    Ok(all)
}
