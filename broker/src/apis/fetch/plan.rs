//! What a fetch would get from one state. It does no I/O, so a long poll can repeat it at every commit.

use std::sync::Once;

use sakia_auth::{Operation, Resource};
use sakia_kernels::broker::{Rebalance, RebalanceFacts, preferred_rebalance_admission};
use sakia_protocol::messages::FetchRequest;
use sakia_protocol::{Failure, ResponseError};
use sakia_state::{Log, NodeIds, OffsetRange, PartitionId, Placement, State, Steering, Topic, Visibility};
use sakia_tiering::batches::bytes_of;
use sakia_tiering::{HeldBy, ReadRequest, readable_bytes};

use crate::call::{Call, Wanted, find_topic};

/// One reply sends a consumer elsewhere for at most this many partitions; the next reply moves more.
const REDIRECTS_MAX: u32 = 1000;

static LOW_FACTOR_WARNING: Once = Once::new();

pub(super) struct Plan<'state> {
    /// In the order of the request. An error is a Kafka code.
    pub parts: Vec<Result<Part<'state>, i16>>,
    /// About how many bytes the reads will give.
    bytes: u64,
    /// The most that they can give, a first batch above its limit aside.
    pub bytes_max: u64,
}

pub(super) struct Part<'state> {
    pub partition: PartitionId,
    pub log: &'state Log,
    pub visibility: Visibility,
    /// A broker in the consumer's zone that it should read from instead.
    pub redirect: Option<i32>,
    pub has_records: bool,
    pub read: Option<ReadRequest>,
    /// On a scheduled topic, what keeps the read from giving more.
    pub held_by: Option<HeldBy>,
}

impl<'state> Plan<'state> {
    /// Divides `room` bytes, beginning with partition `first`.
    pub(super) fn new(
        call: &Call,
        request: &FetchRequest,
        wanted: &[Wanted],
        first: usize,
        mut room: u64,
        state: &'state State,
    ) -> Self {
        let mut redirects = Redirects::new(call, &request.rack_id, state);
        let mut plan = Plan { parts: Vec::with_capacity(wanted.len()), bytes: 0, bytes_max: 0 };
        let mut readable = PerTopic::default();
        for wanted in wanted[first..].iter().chain(&wanted[..first]) {
            let topic = readable.get(wanted, || readable_topic(call, state, wanted));
            let part = topic.and_then(|topic| locate(call, state, topic, wanted, request.isolation_level == 1));
            let part = part.map_err(|failure| failure.code);
            plan.parts.push(part.map(|(partition, log, visibility, held_by)| {
                let redirect = redirects.as_mut().and_then(|redirects| redirects.admit(partition));
                let offsets = OffsetRange { base: wanted.offset, end: visibility.read_limit };
                let limit = wanted.bytes_max.min(room);
                let must_progress = plan.bytes == 0;
                let bytes = if redirect.is_some() { 0 } else { readable_bytes(log, offsets, limit) };
                let bytes_max = if bytes > 0 { whole_extent_bytes(log, offsets, limit) } else { 0 };
                let read = (bytes > 0 && (bytes_max > 0 || must_progress)).then_some(ReadRequest {
                    offsets,
                    bytes_max,
                    must_progress,
                });
                plan.bytes += bytes.min(bytes_max.max(must_progress.into()));
                plan.bytes_max += bytes_max;
                room -= bytes_max;
                let held_by = held_by.filter(|_| redirect.is_none() && bytes < limit.max(1));
                Part { partition, log, visibility, redirect, has_records: bytes > 0, read, held_by }
            }));
        }
        plan.parts.rotate_right(first);
        plan
    }

    /// The reply would say "no" for some partition, which only a fresh state may (R6).
    pub(super) fn refuses(&self) -> bool {
        self.parts.iter().any(Result::is_err)
    }

    /// The partitions that may have more due records than is known without reading, with their places in `parts`.
    pub(super) fn unread(&self) -> impl Iterator<Item = (usize, PartitionId)> {
        self.parts.iter().enumerate().filter_map(|(index, part)| match part {
            Ok(Part { partition, held_by: Some(HeldBy::Unread), .. }) => Some((index, *partition)),
            _ => None,
        })
    }

    /// The lowest timestamp of the batches that hold partitions back.
    pub(super) fn pending_ms(&self) -> Option<i64> {
        let pending = self.parts.iter().flatten().filter_map(|part| match part.held_by {
            Some(HeldBy::Pending { timestamp_ms }) => Some(timestamp_ms),
            Some(HeldBy::Unread) | None => None,
        });
        pending.min()
    }

    /// There is no reason to wait any longer.
    pub(super) fn is_due(&self, call: &Call, request: &FetchRequest) -> bool {
        let enough = (request.min_bytes.max(0) as u64).min(bytes_max(call, request).max(1));
        self.bytes >= enough
            || self.parts.is_empty()
            || self.parts.iter().any(|part| !matches!(part, Ok(Part { redirect: None, .. })))
    }
}

pub(super) fn bytes_max(call: &Call, request: &FetchRequest) -> u64 {
    (request.max_bytes.max(0) as u64).min(call.services.memory.fetch_bytes_max() as u64)
}

/// A read gives whole batches, so it is bounded only by the whole of the extents that it touches, and by `limit`.
fn whole_extent_bytes(log: &Log, offsets: OffsetRange, limit: u64) -> u64 {
    let mut total = 0;
    for extent in log.extents_from(offsets.base).take_while(|extent| extent.offsets.base < offsets.end) {
        total += bytes_of(extent);
        if total >= limit {
            break;
        }
    }
    total.min(limit)
}

/// An answer about a topic, which its partitions share for as long as they follow one another.
pub(super) struct PerTopic<'wanted, T>(Option<(&'wanted Wanted, T)>);

impl<T> Default for PerTopic<'_, T> {
    fn default() -> Self {
        PerTopic(None)
    }
}

impl<'wanted, T: Clone> PerTopic<'wanted, T> {
    pub(super) fn get(&mut self, wanted: &'wanted Wanted, ask: impl FnOnce() -> T) -> T {
        self.0.take_if(|(last, _)| last.id != wanted.id || last.name != wanted.name);
        self.0.get_or_insert_with(|| (wanted, ask())).1.clone()
    }
}

/// A plan is made many times, so a denial is logged only with the reply.
fn readable_topic<'state>(call: &Call, state: &'state State, wanted: &Wanted) -> Result<&'state Topic, Failure> {
    let found = find_topic(state, &wanted.name, wanted.id);
    let name: &str = if wanted.id.is_nil() { &wanted.name } else { &found.clone()?.name };
    if call.may(Operation::Read, Resource::Topic(name)) {
        found
    } else {
        Err(ResponseError::TopicAuthorizationFailed.into())
    }
}

fn locate<'state>(
    call: &Call,
    state: &'state State,
    topic: &Topic,
    wanted: &Wanted,
    read_committed: bool,
) -> Result<(PartitionId, &'state Log, Visibility, Option<HeldBy>), Failure> {
    let partition = topic.partition(wanted.index);
    let (partition, log) = partition.and_then(|id| Some((id, state.log(id)?))).ok_or_else(Failure::unknown_topic)?;
    let watermark = topic.settings.scheduled.then(|| call.services.tiers.known_watermark(state, partition));
    let due_end = watermark.map_or(log.end(), |watermark| watermark.offset);
    let visibility = log.visibility_until(due_end, wanted.offset, read_committed);
    let held_by = watermark.filter(|_| visibility.read_limit == due_end).and_then(|watermark| watermark.held_by);
    if visibility.in_range {
        Ok((partition, log, visibility, held_by))
    } else {
        Err(ResponseError::OffsetOutOfRange.into())
    }
}

/// Sends a consumer that names its rack to the brokers of that zone (KIP-392).
struct Redirects<'plan> {
    state: &'plan State,
    steering: Steering<'plan>,
    /// For a consumer that can be sent only to a listed replica.
    placement: Option<Placement<'plan>>,
    ids: NodeIds,
    rack: &'plan str,
    current_node: i32,
    current_in_client_zone: bool,
    moved: u32,
}

impl<'plan> Redirects<'plan> {
    fn new(call: &Call, rack: &'plan str, state: &'plan State) -> Option<Self> {
        let own = state.member(call.services.node.nonce()).filter(|_| !rack.is_empty())?;
        let current_node = own.node_id();
        let current_in_client_zone = own.member.zone == rack;
        let is_confined = !current_in_client_zone && call.client.software.lock().reads_only_replicas;
        Some(Redirects {
            state,
            placement: is_confined.then(|| call.placement(state)),
            steering: call.steering(state, Some(rack)),
            ids: call.node_ids(state),
            rack,
            current_node,
            current_in_client_zone,
            moved: 0,
        })
    }

    fn admit(&mut self, partition: PartitionId) -> Option<i32> {
        let target = self.steering.leader(partition)?;
        let facts = RebalanceFacts {
            current_node: self.current_node,
            current_in_client_zone: self.current_in_client_zone,
            target_node: self.ids.leading(target, partition),
            target_live: !target.draining,
            target_in_client_zone: target.member.zone == self.rack,
            moved: self.moved,
            moves_max: REDIRECTS_MAX,
        };
        let Rebalance::Move { node, moved } = preferred_rebalance_admission(facts) else { return None };
        if let Some((placement, topic)) = self.placement.as_ref().zip(self.state.topic(partition.topic)) {
            let factor = self.state.replication_factor(topic, partition.index);
            if !placement.replicas(partition, factor).contains(&node) {
                LOW_FACTOR_WARNING.call_once(|| {
                    tracing::warn!(
                        topic = &*topic.name,
                        factor,
                        "a consumer with client.rack reads across zones, as no replica is listed in its own; raise \
                         the replication factor to the number of zones, or put zone=NAME in its client.id"
                    );
                });
                return None;
            }
        }
        self.moved = moved;
        Some(node)
    }
}
