//! Idempotent producers: their ids, and the last batches of each on each partition. A producer expires whole.

use std::sync::Arc;

use imbl::OrdMap;
use sakia_kernels::producer::{ProducerWindow, RememberedBatch, increment_sequence, producer_id_block_allocation};

use crate::draft::{DONE, Decision, Halt};
use crate::proto::{Code, ProducerIdentity, ProducerRegistered, ProducersExpired, Refusal, Sequence, fact, outcome};
use crate::{Draft, PartitionId, State, TopicId};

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
        base_offset: i64,
        now_ms: i64,
    ) -> Window {
        let last_offset_delta = count.saturating_sub(1);
        let last_sequence = increment_sequence(sequence.base_sequence, last_offset_delta);
        Window::push(before, sequence.epoch, RememberedBatch { last_sequence, last_offset_delta, base_offset }, now_ms)
    }

    pub(crate) fn push(before: Option<Window>, epoch: i32, newest: RememberedBatch, written_ms: i64) -> Window {
        let epoch = epoch as i16;
        let older = match before.map(|window| window.batches).filter(|window| window.epoch == epoch) {
            Some(ProducerWindow { newest, older: [first, second, third, _], .. }) => {
                [Some(newest), first, second, third]
            }
            None => Default::default(),
        };
        Window { batches: ProducerWindow { epoch, newest, older }, written_ms }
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

    pub(crate) fn register(&mut self, producer_id: i64, now_ms: i64) {
        self.next_id = self.next_id.max(producer_id.saturating_add(1));
        self.by_id.insert(producer_id, Producer { active_ms: now_ms, history_complete: true });
    }

    pub(crate) fn remember(&mut self, partition: PartitionId, sequence: &Sequence, count: i32, base: i64, now_ms: i64) {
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

    pub(crate) fn expire(&mut self, producer_ids: &[i64]) {
        for &id in producer_ids {
            self.by_id.remove(&id);
            let partitions: Vec<PartitionId> = self.windows_of(id).map(|(partition, _)| partition).collect();
            for partition in partitions {
                self.windows.remove(&(id, partition));
            }
        }
    }

    pub(crate) fn forget_topic(&mut self, topic: TopicId) {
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
    pub(crate) fn register_producer(&mut self) -> Decision {
        Ok(outcome::Kind::Identity(ProducerIdentity { producer_id: self.allocate_producer()?, epoch: 0 }))
    }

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

    pub(crate) fn expire_producers(&mut self) -> Decision {
        let producers = &self.state.producers;
        let crowded = producers.by_id.len() > PRODUCERS_MAX / 2 || producers.windows.len() > WINDOWS_MAX / 2;
        let oldest_ms = self.state.time_ms.saturating_sub(if crowded { IDLE_MS_MAX_WHEN_CROWDED } else { IDLE_MS_MAX });
        let idle = producers.by_id.iter().filter(|(_, producer)| producer.active_ms < oldest_ms);
        let producer_ids: Vec<i64> = idle.map(|(id, _)| *id).collect();
        if !producer_ids.is_empty() {
            self.record(fact::Kind::ProducersExpired(ProducersExpired { producer_ids }))?;
        }
        DONE
    }
}
