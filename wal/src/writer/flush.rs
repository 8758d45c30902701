//! One flush: the batches of many requests laid out as one object, and the way back from its outcome to each request.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use sakia_kernels::OffsetRange;
use sakia_kernels::offset_allocator::wal_reservation_response;
use sakia_kernels::produce::{
    BatchAdmission, BatchFacts, Durability, produce_batch_admission, produce_durability_frontier,
};
use sakia_records::{Header, ValidBatch, header_checksum};
use sakia_state::proto::{AppendOutcome, BatchDescription, BatchOutcome, Code, Sequence};
use sakia_state::{PartitionId, Slot, State};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::window::{HeldBack, Window};
use crate::bucket::SHARED_BYTES_MIN;
use crate::bucket::frame::Payload;

/// Room for the envelope and trailer, so that sealing an upload does not move its payload.
const METADATA_ROOM: usize = 256;

/// A batch on its way into a partition.
#[derive(Debug, Clone)]
pub struct NewBatch {
    pub partition: PartitionId,
    pub batch: ValidBatch,
    /// Transaction version 2: the write itself adds the partition to its transaction.
    pub joins_transaction: bool,
}

/// The order of one connection's batches. Once one is given up, the later ones are too, so none overtakes it.
#[derive(Debug, Clone, Default)]
pub struct BatchOrder(Arc<Connection>);

#[derive(Debug, Default)]
struct Connection {
    is_broken: AtomicBool,
    window: Mutex<Window>,
}

impl BatchOrder {
    /// A batch was given up, and the connection must be closed.
    pub fn is_broken(&self) -> bool {
        self.0.is_broken.load(Ordering::SeqCst)
    }

    /// Every few seconds, for as long as the connection's own window holds its producer back.
    pub fn take_held_back(&self) -> Option<HeldBack> {
        self.0.window.lock().held_back.take()
    }

    fn give_up(&self) {
        self.0.is_broken.store(true, Ordering::SeqCst);
    }
}

/// The batches of one produce request.
pub(super) struct Request {
    batches: Vec<NewBatch>,
    waiter: Waiter,
    /// Its producer has more to send, and may not until this is answered.
    pub fills_window: bool,
}

impl Request {
    /// `pause` is as for [`Window::handle_request`].
    pub(super) fn new(
        order: &BatchOrder,
        batches: Vec<NewBatch>,
        memory: Box<dyn Send + Sync>,
        pause: Duration,
    ) -> (Self, oneshot::Receiver<Vec<BatchOutcome>>) {
        let bytes = batches.iter().map(|new| new.batch.bytes.len()).sum();
        let fills_window = order.0.window.lock().handle_request(bytes, Instant::now(), pause);
        let (reply, answer) = oneshot::channel();
        let waiter = Waiter { order: order.clone(), bytes, reply: Some(reply), outcomes: Vec::new(), _memory: memory };
        (Request { batches, waiter, fills_window }, answer)
    }

    pub(super) fn bytes(&self) -> usize {
        self.waiter.bytes
    }
}

/// Who waits for a request. Dropped without an answer, it breaks its connection's order.
struct Waiter {
    order: BatchOrder,
    bytes: usize,
    reply: Option<oneshot::Sender<Vec<BatchOutcome>>>,
    outcomes: Vec<BatchOutcome>,
    /// The request's part of the buffer budget, held for as long as its bytes are, even if its client has gone.
    _memory: Box<dyn Send + Sync>,
}

impl Waiter {
    fn answer(mut self) {
        if let Some(reply) = self.reply.take() {
            // First, or the producer's next request could seem to be beyond its window.
            self.order.0.window.lock().handle_answer(self.bytes, Instant::now());
            // A client that has gone does not undo its commit.
            let _ = reply.send(std::mem::take(&mut self.outcomes));
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if self.reply.is_some() {
            self.order.give_up();
        }
    }
}

pub(super) struct Flush {
    /// Each batch, with the index of its request and its index in that request.
    batches: Vec<(BatchDescription, usize, usize)>,
    waiters: Vec<Waiter>,
}

impl Flush {
    /// Lays the batches out by partition, each partition's in their order of arrival, so that they share extents.
    pub(super) fn seal(requests: Vec<Request>) -> (Flush, Payload) {
        let lengths = requests.iter().flat_map(|request| &request.batches).map(|new| new.batch.bytes.len());
        let room = lengths.filter(|length| *length < SHARED_BYTES_MIN).sum::<usize>() + METADATA_ROOM;
        let mut payload = Payload::from(Vec::with_capacity(room));
        let mut arrived = Vec::new();
        let mut waiters = Vec::with_capacity(requests.len());
        for Request { batches, mut waiter, .. } in requests {
            let refused = BatchOutcome { code: Code::InvalidRecord.into(), ..Default::default() };
            waiter.outcomes = vec![refused; batches.len()];
            arrived.extend(batches.into_iter().enumerate().map(|(index, batch)| (batch, waiters.len(), index)));
            waiters.push(waiter);
        }
        arrived.sort_by_key(|(new, ..)| new.partition);
        let mut batches = Vec::with_capacity(arrived.len());
        for (new, request, index) in arrived {
            if let Some(description) = describe(&new, payload.bytes.length()) {
                payload.checksum = new.batch.checksum_after(payload.checksum);
                match new.batch.bytes.len() {
                    ..SHARED_BYTES_MIN => payload.bytes.copied.extend_from_slice(&new.batch.bytes),
                    _ => payload.bytes.share(new.batch.bytes),
                }
                batches.push((description, request, index));
            }
        }
        (Flush { batches, waiters }, payload)
    }

    /// Leaves out the batches of connections whose order is broken, and describes the rest for the sequencer.
    pub(super) fn descriptions(&mut self) -> Vec<BatchDescription> {
        let broken: Vec<bool> = self.waiters.iter().map(|waiter| waiter.order.is_broken()).collect();
        self.batches.retain(|(_, request, _)| !broken[*request]);
        for (waiter, _) in self.waiters.iter_mut().zip(broken).filter(|(_, broken)| *broken) {
            waiter.reply = None;
        }
        self.batches.iter().map(|(description, ..)| *description).collect()
    }

    /// Answers every request, if the outcomes fit the batches and the store is known to hold them (R1).
    ///
    /// `stored` must not be the replica that brought the outcomes, or the check would compare a state with itself.
    pub(super) fn answer(mut self, appended: &AppendOutcome, stored: &State) {
        let outcomes = &appended.batches;
        let entry = Slot(appended.entry);
        if outcomes.len() != self.batches.len()
            || !self.batches.iter().zip(outcomes).all(|(it, outcome)| may_acknowledge(&it.0, outcome, entry, stored))
        {
            return tracing::error!(
                entry = entry.0,
                "the outcome of a flush does not fit it, or is not known to be stored; its clients are told nothing"
            );
        }
        for ((_, request, index), outcome) in self.batches.iter().zip(outcomes) {
            self.waiters[*request].outcomes[*index] = *outcome;
        }
        self.waiters.into_iter().for_each(Waiter::answer);
    }
}

/// `entry` is the slot in which the batch was decided.
fn may_acknowledge(batch: &BatchDescription, outcome: &BatchOutcome, entry: Slot, stored: &State) -> bool {
    if outcome.code != i32::from(Code::None) {
        return true;
    }
    let answer = OffsetRange { base: outcome.base_offset, end: outcome.base_offset.saturating_add(outcome.count) };
    wal_reservation_response(batch.record_count.into(), answer).is_some_and(|offsets| {
        match stored.log(PartitionId::new(batch.topic, batch.partition)) {
            Some(log) => matches!(produce_durability_frontier(offsets, log.end().0), Durability::Durable { .. }),
            // Either the topic was deleted after the append, or the entry that created it is not stored.
            None => stored.slot() >= entry,
        }
    })
}

pub(super) fn describe(new: &NewBatch, position: usize) -> Option<BatchDescription> {
    let NewBatch { partition, ref batch, joins_transaction } = *new;
    let Header { record_count, last_offset_delta, producer_id, producer_epoch, base_sequence, .. } = batch.header;
    let admission = produce_batch_admission(BatchFacts {
        record_count,
        last_offset_delta,
        producer_id,
        producer_epoch,
        base_sequence,
        transactional: batch.header.is_transactional(),
        control: batch.header.is_control(),
    });
    let sequence = |transactional| Sequence {
        producer_id,
        epoch: producer_epoch.into(),
        base_sequence,
        transactional,
        joins_transaction: transactional && joins_transaction,
    };
    Some(BatchDescription {
        topic: partition.topic.0,
        partition: partition.index,
        position: position as u64,
        length: batch.bytes.len().try_into().ok()?,
        header_checksum: header_checksum(&batch.bytes),
        record_count,
        max_timestamp: batch.header.max_timestamp,
        sequence: match admission {
            BatchAdmission::Plain => None,
            BatchAdmission::Idempotent => Some(sequence(false)),
            BatchAdmission::Transactional => Some(sequence(true)),
            BatchAdmission::Refused => return None,
        },
    })
}
