//! One producer of a benchmark. It keeps only a description of each batch in flight, and makes it again to resend it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::BytesMut;
use sakia_client::{Cluster, Error, IDEMPOTENT_BATCHES_MAX, Pipeline, Topic, check};
use sakia_protocol::ResponseError;
use sakia_protocol::messages::ProduceResponse;
use sakia_records::HEADER_BYTES;
use sakia_wal::Host;
use tokio::time::sleep_until;

use crate::latency::Latencies;
use crate::load::{Load, Shape};
use crate::payload::{Batch, FRAMING_BYTES_MAX, Format, Stamp, Stream};
use crate::schedule::Schedule;
use crate::tally::Acknowledged;

/// Records that were due before the end are still sent for this long after it.
const GRACE_NS: u64 = 2_000_000_000;
/// The records that were never sent enter the latencies in this many groups.
const UNSENT_GROUPS: u64 = 1000;

/// What producers did.
#[derive(Debug, Default)]
pub struct Written {
    pub streams: BTreeMap<Stream, Acknowledged>,
    /// From when each record was due until it was acknowledged, and until it was first sent.
    pub acks: Latencies,
    pub queued: Latencies,
    /// The records acknowledged in each second after the warm-up.
    pub timeline: BTreeMap<u64, u64>,
    pub unsent: u64,
    pub retries: u64,
}

impl Written {
    pub fn merged(all: Vec<Written>) -> Written {
        let mut sum = Written::default();
        for mut one in all {
            sum.streams.append(&mut one.streams);
            sum.acks.merge(&one.acks);
            sum.queued.merge(&one.queued);
            for (second, count) in one.timeline {
                *sum.timeline.entry(second).or_default() += count;
            }
            sum.unsent += one.unsent;
            sum.retries += one.retries;
        }
        sum
    }
}

#[derive(Default, Clone)]
struct Partition {
    next_number: u64,
    unacknowledged: VecDeque<Batch>,
}

pub struct Writer {
    pipeline: Pipeline,
    host: Arc<dyn Host>,
    shape: Shape,
    format: Format,
    trial: u32,
    index: u32,
    partitions: Vec<Partition>,
    /// The partition that gets the next batch, if it has room.
    turn: usize,
    /// How many partitions have as many batches in flight as they may.
    full_partitions: usize,
    batches_in_flight: usize,
    /// How many of this producer's scheduled records have been put into batches.
    records_taken: u64,
    buffer: BytesMut,
    written: Written,
}

impl Writer {
    /// Connects producer number `index` of the trial whose id is `trial`.
    pub async fn connect(
        mut cluster: Cluster,
        topic: Topic,
        load: &Load,
        trial: u32,
        index: u32,
        host: Arc<dyn Host>,
    ) -> Result<Writer, Error> {
        let Load { shape, active_partitions: partitions, .. } = *load;
        let mut format = Format { record_bytes: shape.record_bytes as usize, codec: shape.codec, identity: None };
        if shape.idempotence {
            format.identity = Some(cluster.new_producer_id().await?);
        }
        Ok(Writer {
            pipeline: Pipeline::open(cluster, topic).await?,
            host,
            shape,
            format,
            trial,
            index,
            partitions: vec![Partition::default(); partitions],
            turn: partitions * index as usize / shape.producers as usize,
            full_partitions: 0,
            batches_in_flight: 0,
            records_taken: 0,
            buffer: BytesMut::new(),
            written: Written::default(),
        })
    }

    /// Ends when the schedule has, and every record that was sent is acknowledged.
    pub async fn run(mut self, schedule: Arc<Schedule>) -> Result<Written, Error> {
        while let Err(error) = self.attempt(&schedule).await {
            self.written.retries += 1;
            self.pipeline.recover(error).await?;
        }
        self.count_unsent(&schedule);
        Ok(self.written)
    }

    async fn attempt(&mut self, schedule: &Schedule) -> Result<(), Error> {
        self.resend().await?;
        let mut sent_ns = None;
        loop {
            let next_ns = self.next_send_ns(schedule, sent_ns);
            if next_ns.is_none() && self.batches_in_flight == 0 {
                return Ok(());
            }
            let has_room = self.full_partitions < self.partitions.len()
                && self.pipeline.in_flight() < self.shape.in_flight as usize * self.pipeline.leaders();
            let due = async {
                // A timer would round up to the next millisecond even a time that has come.
                if let Some(ns) = next_ns.filter(|ns| *ns > schedule.now_ns()) {
                    sleep_until(schedule.instant(ns)).await;
                }
            };
            tokio::select! {
                biased;
                reply = self.pipeline.reply(), if self.batches_in_flight > 0 => {
                    let (read_at, response) = reply?;
                    self.record_acks(schedule, schedule.ns_at(read_at), &response)?;
                }
                () = due, if has_room && next_ns.is_some() => {
                    sent_ns = Some(schedule.now_ns());
                    let batches = self.gather(schedule);
                    self.send(&batches).await?;
                }
                else => return Err(Error::Fatal("a broker acknowledged batches before it answered for them".to_owned())),
            }
        }
    }

    fn request_records_max(&self) -> u64 {
        let room = self.shape.request_bytes.saturating_sub(HEADER_BYTES as u64);
        (room / (self.shape.record_bytes + FRAMING_BYTES_MAX as u64)).max(1)
    }

    /// A round is one request to each leader.
    fn round_records_max(&self) -> u64 {
        self.request_records_max() * self.pipeline.leaders() as u64
    }

    /// When to send next, if ever. A record leaves when it is due, unless the last request left within the linger.
    fn next_send_ns(&self, schedule: &Schedule, sent_ns: Option<u64>) -> Option<u64> {
        let now_ns = schedule.now_ns();
        if schedule.is_at_limit() {
            return None;
        }
        let Some(total) = schedule.due_before(self.index, u64::MAX) else {
            return (now_ns < schedule.end_ns).then_some(0);
        };
        let due_ns = schedule.due_ns(self.index, self.records_taken)?;
        let full_ns = schedule.due_ns(self.index, self.records_taken + self.round_records_max() - 1)?;
        let lingered_ns =
            sent_ns.map_or(0, |sent_ns| sent_ns + self.shape.linger.as_nanos() as u64).min(schedule.end_ns);
        (self.records_taken < total && now_ns < schedule.end_ns + GRACE_NS)
            .then_some(due_ns.max(lingered_ns.min(full_ns)))
    }

    /// Puts the records that are due into batches, for the next partitions that have room.
    fn gather(&mut self, schedule: &Schedule) -> Vec<Batch> {
        let now_ns = schedule.now_ns();
        let timestamp_ms = self.host.now_ms();
        let due = schedule
            .due_before(self.index, now_ns)
            .map_or(u64::MAX, |due| due.saturating_sub(self.records_taken).max(1));
        let mut left = due.min(self.round_records_max());
        let spread = left.div_ceil((self.partitions.len() - self.full_partitions) as u64);
        let batch_records =
            spread.max(self.shape.batch_bytes / self.shape.record_bytes).min(self.request_records_max());
        let mut batches = Vec::new();
        for _ in 0..self.partitions.len() {
            let index = self.turn;
            if left == 0 || schedule.is_at_limit() {
                break;
            }
            self.turn = (index + 1) % self.partitions.len();
            let count = if self.is_full(index) { 0 } else { schedule.take(batch_records.min(left)) };
            if count == 0 {
                continue;
            }
            let partition = &mut self.partitions[index];
            let stream = Stream { partition: index as i32, trial: self.trial, producer: self.index };
            let due_ns = schedule.due_ns(self.index, self.records_taken).unwrap_or(now_ns);
            let first = Stamp { stream, number: partition.next_number, due_ns };
            let batch = Batch { first, count, interval_ns: schedule.interval_ns.unwrap_or(0.0), timestamp_ms };
            partition.next_number += count;
            partition.unacknowledged.push_back(batch);
            self.full_partitions += usize::from(self.is_full(index));
            self.batches_in_flight += 1;
            self.records_taken += count;
            left -= count;
            record(&mut self.written.queued, &batch, schedule, now_ns);
            batches.push(batch);
        }
        batches
    }

    fn is_full(&self, partition: usize) -> bool {
        self.shape.idempotence && self.partitions[partition].unacknowledged.len() >= IDEMPOTENT_BATCHES_MAX
    }

    async fn send(&mut self, batches: &[Batch]) -> Result<(), Error> {
        // The batches before these have been dropped, so this takes their memory back.
        let bytes =
            |batch: &Batch| HEADER_BYTES + batch.count as usize * (self.format.record_bytes + FRAMING_BYTES_MAX);
        self.buffer.reserve(batches.iter().map(bytes).sum());
        let mut encoded = Vec::with_capacity(batches.len());
        for batch in batches {
            let written = self.format.write(batch, &mut self.buffer);
            written.map_err(|error| Error::Fatal(format!("cannot build a batch: {error}")))?;
            encoded.push((batch.first.stream.partition, self.buffer.split().freeze()));
        }
        self.pipeline.send(encoded).await
    }

    /// Sends every batch that is not acknowledged, each partition's in their order.
    async fn resend(&mut self) -> Result<(), Error> {
        let depth = self.partitions.iter().map(|partition| partition.unacknowledged.len()).max().unwrap_or(0);
        for place in 0..depth {
            let batches: Vec<_> =
                self.partitions.iter().filter_map(|it| it.unacknowledged.get(place).copied()).collect();
            let largest = batches.iter().map(|batch| batch.count).max().unwrap_or(1);
            for batches in batches.chunks((self.round_records_max() / largest).max(1) as usize) {
                self.send(batches).await?;
            }
        }
        Ok(())
    }

    /// A connection is answered in order, so each answer is for its partition's oldest batch.
    fn record_acks(&mut self, schedule: &Schedule, read_ns: u64, response: &ProduceResponse) -> Result<(), Error> {
        let mut outcome = Ok(());
        for answer in response.responses.iter().flat_map(|topic| &topic.partition_responses) {
            let base_offset = match check(answer.error_code, answer.error_message.as_deref()) {
                Ok(()) => Some(answer.base_offset),
                Err(Error::Answered(ResponseError::DuplicateSequenceNumber, _)) => None,
                Err(error) => {
                    outcome = outcome.and(Err(error));
                    continue;
                }
            };
            let index = answer.index as usize;
            let was_full = index < self.partitions.len() && self.is_full(index);
            let Some(batch) = self.partitions.get_mut(index).and_then(|it| it.unacknowledged.pop_front()) else {
                return Err(Error::Fatal(format!("a broker acknowledged a batch that partition {index} was not sent")));
            };
            self.full_partitions -= usize::from(was_full);
            self.batches_in_flight -= 1;
            self.pipeline.note_progress();

            let none = Acknowledged { count: 0, offset_sum: Some(0) };
            let acknowledged = self.written.streams.entry(batch.first.stream).or_insert(none);
            let count = batch.count as i64;
            let offsets = base_offset.map(|base| base.wrapping_mul(count).wrapping_add(count * (count - 1) / 2));
            acknowledged.offset_sum = acknowledged.offset_sum.zip(offsets).map(|(sum, more)| sum.wrapping_add(more));
            acknowledged.count += batch.count;
            record(&mut self.written.acks, &batch, schedule, read_ns);
            if let Some(measured_ns) = read_ns.checked_sub(schedule.warm_ns) {
                *self.written.timeline.entry(measured_ns / 1_000_000_000).or_default() += batch.count;
            }
        }
        outcome
    }

    /// The records that were due and never left have waited longest of all, so the percentiles must not leave them out.
    fn count_unsent(&mut self, schedule: &Schedule) {
        let Some(total) = schedule.due_before(self.index, u64::MAX).filter(|_| !schedule.is_at_limit()) else { return };
        let now_ns = schedule.now_ns();
        self.written.unsent = total.saturating_sub(self.records_taken);
        let step = self.written.unsent.div_ceil(UNSENT_GROUPS).max(1);
        for first in (self.records_taken..total).step_by(step as usize) {
            if let Some(due_ns) = schedule.due_ns(self.index, first).filter(|due_ns| *due_ns >= schedule.warm_ns) {
                self.written.acks.record_many(now_ns.saturating_sub(due_ns), step.min(total - first));
                self.written.queued.record_many(now_ns.saturating_sub(due_ns), step.min(total - first));
            }
        }
    }
}

/// Records how long after they were due something happened to a batch's records.
fn record(latencies: &mut Latencies, batch: &Batch, schedule: &Schedule, at_ns: u64) {
    let (stamps, weight) = if batch.interval_ns == 0.0 { (1, batch.count) } else { (batch.count as usize, 1) };
    for stamp in batch.stamps().take(stamps).filter(|stamp| stamp.due_ns >= schedule.warm_ns) {
        latencies.record_many(at_ns.saturating_sub(stamp.due_ns), weight);
    }
}
