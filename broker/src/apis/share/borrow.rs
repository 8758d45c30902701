//! One member's request as commands: its acknowledgements go with its first loan, and it waits until it has one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use sakia_auth::{Operation, Resource};
use sakia_protocol::{Failure, ResponseError};
use sakia_state::proto::share_command::Kind;
use sakia_state::proto::{Bygone, Exchange, Loan, ShareCommand, ShareOutcome, ShareStart, ShareStarts, outcome};
use sakia_state::settings::FirstOffset;
use sakia_state::shares::Lending;
use sakia_state::{OffsetRange, PartitionId, State};
use sakia_tiering::{Cover, ReadError, readable_bytes};
use sakia_wal::OutcomeUnknown;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};

use super::offer::Planner;
use crate::call::{COMMAND_TIMEOUT, Call, Close, SCHEDULE_INTERVAL_MS, Services, timed_out};

/// A command that the sequencer gets later than this lends nothing. After an outage, many such would use up the
/// deliveries of the same records.
const LEND_WITHIN_MS: i64 = 10_000;
const SEARCH_TIMEOUT: Duration = Duration::from_secs(10);
/// After an attempt that came to nothing and changed nothing.
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// Before a client is sent on to its other sessions. It keeps one that does not go there from spinning.
const MOVE_ON_PAUSE: Duration = Duration::from_millis(1);

/// What a ShareFetch asks for.
pub(super) struct Wish {
    /// The member's partitions that it will fetch only when this request has been answered.
    pub elsewhere: Vec<PartitionId>,
    pub records_max: i64,
    pub is_exact: bool,
    pub bytes_min: u64,
    pub bytes_max: u64,
    pub deadline: Instant,
}

#[derive(Default)]
pub(super) struct Borrowed {
    /// For each partition that was acknowledged, in order.
    pub acknowledged: Vec<Failure>,
    pub loans: Vec<Loan>,
    /// What was read for them.
    pub covers: BTreeMap<PartitionId, Cover>,
}

/// Stores the start offset of each partition that has none, so that no failover can choose a later one.
pub(super) async fn begin(call: &Call, group: &str, partitions: &[PartitionId]) -> Result<(), Failure> {
    let (node, tiers) = (&call.services.node, &call.services.tiers);
    let known = node.state();
    if partitions.iter().all(|partition| known.queue(group, *partition).is_some()) {
        return Ok(());
    }
    let state = node.barrier().await.map_err(timed_out)?;
    let first_offset = state.share_settings(group).first_offset;
    let deadline = Instant::now() + SEARCH_TIMEOUT;
    let wall_ms = node.now().wall_ms;
    let mut starts = Vec::new();
    for &partition in partitions.iter().filter(|partition| state.queue(group, **partition).is_none()) {
        let Some(log) = state.log(partition) else { continue };
        let is_mixed = first_offset == FirstOffset::Latest && state.is_scheduled(partition);
        let bygone = is_mixed.then_some(Bygone { end: log.end().0, wall_ms });
        let found = match first_offset {
            FirstOffset::Earliest => Ok(log.start()),
            FirstOffset::Latest => tiers.delivery_watermark(&state, partition, deadline).await,
            FirstOffset::NewerThan { age_ms } => {
                let found = tiers.first_at(&state, log, wall_ms.saturating_sub(age_ms), deadline).await;
                found.map(|found| found.map_or(log.end(), |found| found.offset))
            }
        };
        // One that cannot be found now is looked for again by the next fetch.
        starts.extend(found.map(|offset| ShareStart { partition: Some(partition.into()), offset: offset.0, bygone }));
    }
    call.execute(ShareCommand::of(group, Kind::Begin(ShareStarts { starts }))).await.map(drop)
}

/// Has an exchange decided. If its client has stopped waiting by then, the loans are undone.
pub(super) async fn exchange(call: &Call, group: &str, exchange: Exchange) -> Borrowed {
    let Exchange { member, session, .. } = exchange;
    let Services { node, claims, polls, .. } = &*call.services;
    let acknowledged = exchange.acknowledged.clone();
    let (reply, mut answer) = oneshot::channel();
    let (sender, id) = (Arc::clone(node), group.to_owned());
    let under_way = call.client.shares.lock().begin_command();
    node.spawn_until_stopped(async move {
        let _under_way = under_way;
        let outcome = sender.execute(ShareCommand::of(&id, Kind::Exchange(exchange))).await;
        if let Ok(Some(outcome::Kind::Share(outcome))) = outcome.map(|outcome| outcome.kind)
            && let Err(ShareOutcome { loans: undone, .. }) = reply.send(outcome)
            && !undone.is_empty()
        {
            let undoing = Exchange { member, session, undone, ..Exchange::default() };
            let _ = sender.submit(ShareCommand::of(&id, Kind::Exchange(undoing))).await;
        }
    });
    let _accepting: Vec<_> = acknowledged.iter().map(|it| claims.accept(polls, group, it)).collect();
    let outcome = tokio::select! {
        biased;
        outcome = &mut answer => outcome.ok(),
        () = call.client.hung_up.cancelled() => None,
        () = sleep(COMMAND_TIMEOUT) => None,
    };
    answer.close();
    match outcome.or_else(|| answer.try_recv().ok()) {
        Some(ShareOutcome { acknowledged, loans }) => {
            let failure = |refusal| Some(Failure::from(refusal)).filter(|it| it.code != 0).unwrap_or_default();
            Borrowed { acknowledged: acknowledged.into_iter().map(failure).collect(), loans, ..Borrowed::default() }
        }
        None => Borrowed { acknowledged: vec![timed_out(OutcomeUnknown); acknowledged.len()], ..Borrowed::default() },
    }
}

/// `first` has the request's acknowledgements. A member that finds its offer taken tries again.
pub(super) async fn borrow(
    call: &Call,
    group: &str,
    partitions: &[PartitionId],
    mut first: Exchange,
    wish: Wish,
) -> Result<Borrowed, Close> {
    let services = &call.services;
    let poll = services.polls.join([partitions, &wish.elsewhere].concat());
    let mut borrowed = Borrowed::default();
    loop {
        call.confirm_user().await?;
        let is_last = Instant::now() >= wish.deadline;
        let state = services.node.state();
        let is_leaving = call.must_move()
            || services.closing.is_cancelled()
            || call.client.hung_up.is_cancelled()
            || !may_read(call, &state, group, partitions);
        let settings = state.share_settings(group);
        let planner = Planner { call, state: &state, group, settings: &settings, now: services.node.now() };
        let acknowledged = std::mem::take(&mut first.acknowledged);
        let caps = services.node.host().caps();
        let lending = |partition: &_| state.lending(group, &settings, *partition, planner.now, &caps);
        let mut queues: Vec<_> = if is_leaving || call.is_over_quota() {
            Vec::new()
        } else {
            partitions.iter().filter_map(lending).collect()
        };
        let mut changes_in_ms = queues.iter().filter_map(Lending::changes_in_ms).min();
        let by_partition: BTreeMap<PartitionId, _> = acknowledged.iter().map(|it| (it.partition.into(), it)).collect();
        for queue in &mut queues {
            let own = by_partition.get(&queue.partition);
            own.into_iter().for_each(|own| _ = queue.acknowledge(first.member, &own.ranges));
        }
        let records_max = if is_last || has_bytes(&queues, wish.bytes_min) { wish.records_max } else { 0 };
        let parts = planner.plan(&mut queues, records_max, !acknowledged.is_empty());
        let has_tried = !parts.is_empty();
        let (covers, memory) = planner.read(&parts, wish.bytes_max).await;
        let offers: Vec<_> = covers.iter().map(|it| planner.offer(it)).filter(|it| !it.batches.is_empty()).collect();
        borrowed.covers = covers.into_iter().collect();
        if !offers.is_empty() || !acknowledged.is_empty() {
            let lend_by_ms = services.node.now().cluster_ms + LEND_WITHIN_MS;
            let command =
                Exchange { acknowledged, offers, records_max, is_exact: wish.is_exact, lend_by_ms, ..first.clone() };
            let outcome = exchange(call, group, command).await;
            borrowed.acknowledged.extend(outcome.acknowledged);
            borrowed.loans = outcome.loans;
        }
        drop(parts);
        if !borrowed.loans.is_empty() || is_last || is_leaving || (has_tried && Instant::now() >= wish.deadline) {
            call.loans.lock().push(memory);
            return Ok(borrowed);
        }
        let is_stuck = has_tried && services.node.state().slot() == state.slot();
        let would_lend = |queue: &Lending<'_>| {
            services.claims.leaves_any(group, queue) && has_bytes(std::slice::from_ref(queue), wish.bytes_min)
        };
        for partition in wish.elsewhere.iter().filter(|partition| state.topic_of(**partition).is_some()) {
            // One that the group has not begun must be fetched soon as well.
            let Some(queue) = lending(partition).filter(|queue| !would_lend(queue)) else {
                sleep(if is_stuck { RETRY_PAUSE } else { MOVE_ON_PAUSE }).await;
                return Ok(borrowed);
            };
            changes_in_ms = changes_in_ms.into_iter().chain(queue.changes_in_ms()).min();
        }
        borrowed.covers.clear();
        drop((memory, queues));
        drop(state);
        let timer = if is_stuck {
            Some(RETRY_PAUSE)
        } else {
            changes_in_ms.map(|ms| Duration::from_millis(ms.min(SCHEDULE_INTERVAL_MS)))
        };
        tokio::select! {
            biased;
            () = sleep_until(wish.deadline) => {}
            () = sleep(timer.unwrap_or_default()), if timer.is_some() => {}
            () = poll.touched(), if !is_stuck => {}
            () = services.closing.cancelled() => {}
            () = call.client.hung_up.cancelled() => {}
        }
    }
}

/// librdkafka fetches from one broker id at a time, so a wait at one that has nothing would hold up the others.
pub(super) fn elsewhere(call: &Call, group: &str, member_id: &str, partitions: &[PartitionId]) -> Vec<PartitionId> {
    let state = call.services.node.state();
    let member = state.group(group).and_then(|group| group.roster.member(member_id)?.consumer.as_ref());
    let topics = member.filter(|_| call.client.software.lock().is_librdkafka).into_iter().flat_map(|it| &it.assigned);
    let assigned = topics.flat_map(|it| it.indexes.iter().map(|index| PartitionId::new(it.topic, *index)));
    let here: BTreeSet<_> = partitions.iter().collect();
    assigned.filter(|it| !here.contains(it) && may_read(call, &state, group, &[*it])).collect()
}

/// A grant or a topic may have gone while the request waited.
fn may_read(call: &Call, state: &State, group: &str, partitions: &[PartitionId]) -> bool {
    let may_read_topic =
        |it: &PartitionId| state.topic_of(*it).is_some_and(|it| call.may(Operation::Read, Resource::Topic(&it.name)));
    call.may(Operation::Read, Resource::Group(group)) && partitions.iter().all(may_read_topic)
}

/// Whether `fetch.min.bytes` are there.
fn has_bytes(queues: &[Lending<'_>], bytes_min: u64) -> bool {
    let bytes_of = |queue: &Lending<'_>| {
        let unseen = queue.unseen();
        let base = queue.waiting().next().map_or(unseen.base, |run| run.offsets().base);
        readable_bytes(queue.log, OffsetRange { base, ..unseen }, bytes_min)
    };
    bytes_min <= 1 || queues.iter().map(bytes_of).sum::<u64>() >= bytes_min
}

impl Borrowed {
    /// The whole batches that hold a partition's loans, or the reason why it has none.
    pub(super) fn records(&self, partition: PartitionId, loans: &[Loan]) -> Result<Vec<u8>, Failure> {
        let Some(cover) = self.covers.get(&partition) else { return Ok(Vec::new()) };
        if loans.is_empty() && matches!(cover.error, Some(ReadError::Damaged { .. })) {
            return Err(ResponseError::KafkaStorageError.into());
        }
        let is_lent = |offsets: OffsetRange| {
            let reaching = loans.get(loans.partition_point(|loan| loan.end <= offsets.base.0));
            reaching.is_some_and(|loan| loan.base < offsets.end.0)
        };
        let lent = cover.pieces.iter().filter(|piece| is_lent(piece.offsets)).filter_map(|piece| piece.batch.as_ref());
        Ok(lent.map(|(_, bytes)| &bytes[..]).collect::<Vec<_>>().concat())
    }
}
