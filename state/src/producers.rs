//! Idempotent producers: their ids, and the last batches of each on each partition. A producer expires whole.

use std::sync::Arc;

use imbl::OrdMap;
use sakia_kernels::producer::{
    ProducerWindow, RememberedBatch, producer_id_block_allocation, producer_window_advance, remembered_batch,
};

use crate::draft::{DONE, Decide, Decision, Halt};
use crate::proto::{
    Code, ExpireProducers, ProducerIdentity, ProducerRecord, ProducerRegistered, ProducersExpired, Refusal,
    RegisterProducer, RememberedRecord, Sequence, WindowRecord, fact, outcome, record,
};
use crate::subject::{Apply, Describe, InCopy, Restore, Subject};
use crate::{ApplyError, Draft, Offset, PartitionId, State, TopicId};

const PRODUCERS_MAX: usize = 100_000;
const WINDOWS_MAX: usize = 1_000_000;
/// Kafka's `producer.id.expiration.ms`.
const IDLE_MS_MAX: i64 = 24 * 3600 * 1000;
/// Near a limit, producers go sooner, though well after clients' default delivery time-outs.
const IDLE_MS_MAX_WHEN_CROWDED: i64 = 15 * 60 * 1000;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Producers {
    pub(crate) by_id: OrdMap<i64, Producer>,
    pub(crate) windows: OrdMap<(i64, PartitionId), Arc<Window>>,
    pub(crate) next_id: i64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Producer {
    pub(crate) active_ms: i64,
    /// False for one that expired and came back, or whose topic was deleted: its sequences may start anywhere.
    pub(crate) history_complete: bool,
}

/// What one partition remembers of one producer.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Window {
    pub batches: ProducerWindow,
    pub written_ms: i64,
}

impl Window {
    /// The window once a batch has been appended.
    pub(crate) fn after(
        before: Option<Window>,
        sequence: &Sequence,
        count: i32,
        base_offset: Offset,
        now_ms: i64,
    ) -> Window {
        Window::push(before, sequence.epoch, remembered_batch(sequence.base_sequence, count, base_offset.0), now_ms)
    }

    pub(crate) fn push(before: Option<Window>, epoch: i32, newest: RememberedBatch, written_ms: i64) -> Window {
        Window {
            batches: producer_window_advance(before.map(|window| window.batches), epoch as i16, newest),
            written_ms,
        }
    }
}

impl Producers {
    pub(crate) fn window(&self, producer_id: i64, partition: PartitionId) -> Option<&Window> {
        self.windows.get(&(producer_id, partition)).map(Arc::as_ref)
    }

    pub(crate) fn windows_of(&self, producer_id: i64) -> impl Iterator<Item = (PartitionId, &Window)> {
        let all = (producer_id, PartitionId::new(0, 0))..=(producer_id, PartitionId::new(u64::MAX, i32::MAX));
        self.windows.range(all).map(|((_, partition), window)| (*partition, window.as_ref()))
    }

    pub(crate) fn history_complete(&self, producer_id: i64) -> bool {
        self.by_id.get(&producer_id).is_some_and(|producer| producer.history_complete)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.windows.len() >= WINDOWS_MAX || self.by_id.len() > PRODUCERS_MAX
    }

    /// Whether a batch may bring in an id that is not remembered, after `pending` others. A client can make ids up, so
    /// they must leave room for those that are asked for. One that may just have expired gets further.
    pub(crate) fn has_room_for(&self, unknown_id: i64, pending: usize) -> bool {
        let was_given_out = (0..self.next_id).contains(&unknown_id);
        self.by_id.len() + pending < if was_given_out { PRODUCERS_MAX / 10 * 9 } else { PRODUCERS_MAX / 2 }
    }

    pub(crate) fn remember(
        &mut self,
        partition: PartitionId,
        sequence: &Sequence,
        count: i32,
        base: Offset,
        now_ms: i64,
    ) {
        let id = sequence.producer_id;
        if self.by_id.get(&id).is_none_or(|producer| producer.active_ms != now_ms) {
            self.by_id.insert(id, Producer { active_ms: now_ms, history_complete: self.history_complete(id) });
        }
        let after = |before| Window::after(before, sequence, count, base, now_ms);
        match self.windows.get_mut(&(id, partition)).map(Arc::make_mut) {
            Some(window) => *window = after(Some(*window)),
            None => drop(self.windows.insert((id, partition), Arc::new(after(None)))),
        }
    }
}

impl State {
    /// How many pairs of a producer and a partition are remembered.
    pub fn producer_windows(&self) -> usize {
        self.producers.windows.len()
    }

    /// Every producer that a partition remembers, by id.
    pub fn producers_of(&self, partition: PartitionId) -> impl Iterator<Item = (i64, &Window)> {
        self.producers.by_id.keys().filter_map(move |&id| Some((id, self.producers.window(id, partition)?)))
    }
}

impl Draft {
    pub(crate) fn allocate_producer(&mut self) -> Result<i64, Halt> {
        let full = || Refusal::new(Code::CoordinatorNotAvailable, format!("{PRODUCERS_MAX} producers are active"));
        let producers = &self.state.producers;
        if producers.by_id.len() >= PRODUCERS_MAX {
            return Err(full().into());
        }
        let mut block = producer_id_block_allocation(producers.next_id, 1).ok_or_else(full)?;
        // A client may write under an id that another cluster gave it.
        while producers.by_id.contains_key(&block.first) {
            block = producer_id_block_allocation(block.next, 1).ok_or_else(full)?;
        }
        self.record(fact::Kind::ProducerRegistered(ProducerRegistered { producer_id: block.first }))?;
        Ok(block.first)
    }
}

impl Decide for RegisterProducer {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| false;

    fn decide(&self, draft: &mut Draft) -> Decision {
        Ok(outcome::Kind::Identity(ProducerIdentity { producer_id: draft.allocate_producer()?, epoch: 0 }))
    }
}

impl Decide for ExpireProducers {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| false;

    fn decide(&self, draft: &mut Draft) -> Decision {
        let producers = &draft.state.producers;
        let crowded = producers.by_id.len() > PRODUCERS_MAX / 2 || producers.windows.len() > WINDOWS_MAX / 2;
        let oldest_ms =
            draft.state.time_ms.saturating_sub(if crowded { IDLE_MS_MAX_WHEN_CROWDED } else { IDLE_MS_MAX });
        let idle = producers.by_id.iter().filter(|(_, producer)| producer.active_ms < oldest_ms);
        let producer_ids: Vec<i64> = idle.map(|(id, _)| *id).collect();
        if !producer_ids.is_empty() {
            draft.record(fact::Kind::ProducersExpired(ProducersExpired { producer_ids }))?;
        }
        DONE
    }
}

impl Apply for ProducerRegistered {
    const AUDIT: Describe<Self> = None;

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        let producers = &mut state.producers;
        producers.next_id = producers.next_id.max(self.producer_id.saturating_add(1));
        producers.by_id.insert(self.producer_id, Producer { active_ms: state.time_ms, history_complete: true });
        Ok(())
    }
}

impl Apply for ProducersExpired {
    const AUDIT: Describe<Self> = None;

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        let producers = &mut state.producers;
        for &id in &self.producer_ids {
            producers.by_id.remove(&id);
            let partitions: Vec<PartitionId> = producers.windows_of(id).map(|(partition, _)| partition).collect();
            for partition in partitions {
                producers.windows.remove(&(id, partition));
            }
        }
        Ok(())
    }
}

impl Subject for Producers {
    fn records(state: &State) -> impl Iterator<Item = record::Kind> + Send {
        let producers = &state.producers;
        producers.by_id.iter().map(|(id, producer)| record::Kind::Producer(producers.record(*id, producer)))
    }

    fn forget_topic(&mut self, topic: TopicId) {
        let keys: Vec<_> = self.windows.keys().filter(|(_, partition)| partition.topic == topic).copied().collect();
        for key in keys {
            self.windows.remove(&key);
            // Its client goes on counting if a topic of the same name is created.
            if let Some(producer) = self.by_id.get_mut(&key.0) {
                producer.history_complete = false;
            }
        }
    }
}

impl Producers {
    fn record(&self, producer_id: i64, producer: &Producer) -> ProducerRecord {
        let window_record = |(partition, window): (PartitionId, &Window)| WindowRecord {
            partition: Some(partition.into()),
            epoch: window.batches.epoch.into(),
            written_ms: window.written_ms,
            batches: (window.batches.older.into_iter().rev().flatten().chain([window.batches.newest]))
                .map(|RememberedBatch { last_sequence, last_offset_delta, base_offset }| RememberedRecord {
                    last_sequence,
                    last_offset_delta,
                    base_offset,
                })
                .collect(),
        };
        let windows = self.windows_of(producer_id).map(window_record).collect();
        ProducerRecord {
            producer_id,
            active_ms: producer.active_ms,
            history_complete: producer.history_complete,
            windows,
        }
    }
}

impl Restore for ProducerRecord {
    const IN_COPY: InCopy<Self> = InCopy::Kept;

    fn restore(self, state: &mut State) -> Result<(), ApplyError> {
        let ProducerRecord { producer_id, active_ms, history_complete, windows } = self;
        state.producers.by_id.insert(producer_id, Producer { active_ms, history_complete });
        for record in windows {
            let mut window = None;
            for RememberedRecord { last_sequence, last_offset_delta, base_offset } in record.batches {
                let batch = RememberedBatch { last_sequence, last_offset_delta, base_offset };
                window = Some(Window::push(window, record.epoch, batch, record.written_ms));
            }
            state
                .producers
                .windows
                .extend(window.map(|window| ((producer_id, record.partition.into()), Arc::new(window))));
        }
        Ok(())
    }
}
