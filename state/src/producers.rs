//! Idempotent producers: their ids, and the last batches of each on each partition. A producer expires whole.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use sakia_kernels::producer::{
    ProducerWindow, RememberedBatch, producer_id_block_allocation, producer_window_advance, remembered_batch,
};

use crate::draft::{DONE, Decide, Decision, Halt};
use crate::limits::{Caps, EVICTIONS_MAX, Growth, Holder, Tally, Usage};
use crate::proto::{
    Code, ExpireProducers, ProducerIdentity, ProducerRecord, ProducerRegistered, ProducersExpired, RegisterProducer,
    RememberedRecord, Sequence, WindowRecord, fact, outcome, record,
};
use crate::subject::{Apply, Describe, InCopy, Restore, Subject};
use crate::{ApplyError, Draft, Offset, PartitionId, State, TopicId};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Producers {
    by_id: OrdMap<i64, Producer>,
    windows: OrdMap<(i64, PartitionId), Arc<Window>>,
    /// The time of each producer's last write and its id: those with no window, and those with some.
    by_age: [OrdSet<(i64, i64)>; 2],
    /// The producers that have a window in each topic.
    by_topic: OrdSet<(TopicId, i64)>,
    pub(crate) ids: Tally,
    pub(crate) pairs: Tally,
    pub(crate) next_id: i64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Producer {
    active_ms: i64,
    /// False for one that expired and came back, or whose topic was deleted: its sequences may start anywhere.
    history_complete: bool,
    windows: u32,
}

/// What producers are forgotten for.
#[derive(Clone, Copy, PartialEq)]
enum Shortage {
    Ids,
    Pairs,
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

    fn windows_of(&self, producer_id: i64) -> impl Iterator<Item = (PartitionId, &Window)> {
        let all = (producer_id, PartitionId::new(0, 0))..=(producer_id, PartitionId::new(u64::MAX, i32::MAX));
        self.windows.range(all).map(|((_, partition), window)| (*partition, window.as_ref()))
    }

    fn writers_of(&self, topic: TopicId) -> impl Iterator<Item = i64> {
        self.by_topic.range((topic, i64::MIN)..=(topic, i64::MAX)).map(|(_, id)| *id)
    }

    pub(crate) fn contains(&self, producer_id: i64) -> bool {
        self.by_id.contains_key(&producer_id)
    }

    pub(crate) fn history_complete(&self, producer_id: i64) -> bool {
        self.by_id.get(&producer_id).is_some_and(|producer| producer.history_complete)
    }

    pub(crate) fn usage(&self, caps: &Caps, now_ms: i64) -> [Usage; 2] {
        let has_leftovers = |shortage| self.idle(now_ms.saturating_sub(caps.protected_ms), shortage).next().is_some();
        [
            Usage { has_leftovers: has_leftovers(Shortage::Ids), ..caps.producers.usage(&self.ids) },
            Usage { has_leftovers: has_leftovers(Shortage::Pairs), ..caps.pairs.usage(&self.pairs) },
        ]
    }

    /// Adds, changes or removes a producer, and keeps the order of age and the tallies in step.
    fn set(&mut self, id: i64, after: Option<Producer>) {
        let before = match after {
            Some(after) => self.by_id.insert(id, after),
            None => self.by_id.remove(&id),
        };
        if let Some(before) = before {
            self.by_age[usize::from(before.windows > 0)].remove(&(before.active_ms, id));
        }
        if let Some(after) = after {
            self.by_age[usize::from(after.windows > 0)].insert((after.active_ms, id));
        }
        let holder = Holder::of_producer(id);
        let windows = |producer: Option<Producer>| producer.map_or(0, |it| it.windows as usize);
        self.ids.change(holder, before.is_some().into(), after.is_some().into());
        self.pairs.change(holder, windows(before), windows(after));
    }

    /// Those that have not written since `since_ms` and would ease the shortage, the longest idle first.
    fn idle(&self, since_ms: i64, shortage: Shortage) -> impl Iterator<Item = i64> {
        let [mut without, mut with] = self.by_age.each_ref().map(|set| set.range(..(since_ms, i64::MIN)).peekable());
        std::iter::from_fn(move || {
            let is_older = |it: &&(i64, i64)| shortage == Shortage::Ids && with.peek().is_none_or(|other| it < other);
            without.next_if(is_older).or_else(|| with.next()).map(|(_, id)| *id)
        })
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
        let before = self.by_id.get(&id).copied();
        let mut producer = before.unwrap_or(Producer { active_ms: now_ms, history_complete: false, windows: 0 });
        producer.active_ms = now_ms;
        let after = |before| Window::after(before, sequence, count, base, now_ms);
        match self.windows.get_mut(&(id, partition)).map(Arc::make_mut) {
            Some(window) => *window = after(Some(*window)),
            None => producer.windows += self.put_window(id, partition, after(None)),
        }
        if before != Some(producer) {
            self.set(id, Some(producer));
        }
    }

    /// Gives the number of windows that this adds.
    fn put_window(&mut self, id: i64, partition: PartitionId, window: Window) -> u32 {
        self.by_topic.insert((partition.topic, id));
        self.windows.insert((id, partition), Arc::new(window)).is_none().into()
    }
}

impl State {
    /// How many pairs of a producer and a partition are remembered.
    pub fn producer_windows(&self) -> usize {
        self.producers.windows.len()
    }

    /// Every producer that a partition remembers, by id.
    pub fn producers_of(&self, partition: PartitionId) -> impl Iterator<Item = (i64, &Window)> {
        self.producers
            .writers_of(partition.topic)
            .filter_map(move |id| Some((id, self.producers.window(id, partition)?)))
            .filter(|(_, window)| !window.holds_only_skipped())
    }
}

impl Draft {
    pub(crate) fn allocate_producer(&mut self, holder: Holder, growth: Growth) -> Result<i64, Halt> {
        self.make_room_for_producers(1, 0, &BTreeSet::new())?;
        let cap = self.caps().producers;
        let full = || cap.refusal(Code::CoordinatorNotAvailable);
        let producers = &self.state.producers;
        if !cap.admits(&producers.ids, holder, 1, growth) {
            return Err(full().into());
        }
        let mut next = producers.next_id;
        loop {
            next = producer_id_block_allocation(next, holder.ids_to_skip(next) + 1).ok_or_else(full)?.next;
            // A client may write under an id that another cluster gave it.
            if !producers.contains(next - 1) {
                break;
            }
        }
        self.record(fact::Kind::ProducerRegistered(ProducerRegistered { producer_id: next - 1 }))?;
        Ok(next - 1)
    }

    /// Evicts as many leftovers as it takes for so many more ids and pairs to fit under their limits.
    pub(crate) fn make_room_for_producers(
        &mut self,
        ids: usize,
        pairs: usize,
        spared: &BTreeSet<i64>,
    ) -> Result<(), Halt> {
        let caps = self.caps();
        let excess = caps.pairs.excess(&self.state.producers.pairs, pairs);
        self.forget_producers(caps.protected_ms, Shortage::Pairs, excess, spared)?;
        let excess = caps.producers.excess(&self.state.producers.ids, ids);
        self.forget_producers(caps.protected_ms, Shortage::Ids, excess, spared)
    }

    /// Frees `wanted` ids or pairs, as far as producers with no open transaction have been idle for `idle_ms`.
    fn forget_producers(
        &mut self,
        idle_ms: i64,
        shortage: Shortage,
        wanted: usize,
        spared: &BTreeSet<i64>,
    ) -> Result<(), Halt> {
        if wanted == 0 {
            return Ok(());
        }
        let State { producers, transactions, time_ms, .. } = &self.state;
        let idle = producers.idle(time_ms.saturating_sub(idle_ms), shortage);
        let mut producer_ids = Vec::new();
        let mut pairs = 0;
        for id in idle.filter(|id| !spared.contains(id) && !transactions.is_open(*id)) {
            producer_ids.push(id);
            pairs += producers.by_id.get(&id).map_or(0, |producer| producer.windows as usize);
            let freed = if shortage == Shortage::Ids { producer_ids.len() } else { pairs };
            if freed >= wanted || producer_ids.len() + pairs >= EVICTIONS_MAX {
                break;
            }
        }
        if !producer_ids.is_empty() {
            self.record(fact::Kind::ProducersExpired(ProducersExpired { producer_ids }))?;
        }
        Ok(())
    }
}

impl Decide for RegisterProducer {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| false;

    fn decide(&self, draft: &mut Draft) -> Decision {
        let producer_id = draft.allocate_producer(self.holder.into(), Growth::Newcomer)?;
        Ok(outcome::Kind::Identity(ProducerIdentity { producer_id, epoch: 0 }))
    }
}

impl Decide for ExpireProducers {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| false;

    fn decide(&self, draft: &mut Draft) -> Decision {
        if draft.state.grace_left_ms(draft.state.time_ms).is_none() {
            let idle_ms = draft.state.settings().producer_expiry_ms;
            draft.forget_producers(idle_ms, Shortage::Ids, usize::MAX, &BTreeSet::new())?;
        }
        draft.make_room_for_producers(0, 0, &BTreeSet::new())?;
        DONE
    }
}

impl Apply for ProducerRegistered {
    const AUDIT: Describe<Self> = None;

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        let producers = &mut state.producers;
        producers.next_id = producers.next_id.max(self.producer_id.saturating_add(1));
        let windows = producers.by_id.get(&self.producer_id).map_or(0, |producer| producer.windows);
        producers.set(self.producer_id, Some(Producer { active_ms: state.time_ms, history_complete: true, windows }));
        Ok(())
    }
}

impl Apply for ProducersExpired {
    const AUDIT: Describe<Self> = None;

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        let producers = &mut state.producers;
        for &id in &self.producer_ids {
            producers.set(id, None);
            let partitions: Vec<PartitionId> = producers.windows_of(id).map(|(partition, _)| partition).collect();
            for partition in partitions {
                producers.windows.remove(&(id, partition));
                producers.by_topic.remove(&(partition.topic, id));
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
        let (first, last) = PartitionId::all_of(topic).into_inner();
        for id in self.writers_of(topic).collect::<Vec<_>>() {
            let keys: Vec<_> = self.windows.range((id, first)..=(id, last)).map(|(key, _)| *key).collect();
            for key in &keys {
                self.windows.remove(key);
            }
            self.by_topic.remove(&(topic, id));
            // Its client goes on counting if a topic of the same name is created.
            let left =
                |it: &Producer| Producer { history_complete: false, windows: it.windows - keys.len() as u32, ..*it };
            self.set(id, self.by_id.get(&id).map(left));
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
        let producers = &mut state.producers;
        let mut count = producers.by_id.get(&producer_id).map_or(0, |producer| producer.windows);
        for record in windows {
            let mut window = None;
            for RememberedRecord { last_sequence, last_offset_delta, base_offset } in record.batches {
                let batch = RememberedBatch { last_sequence, last_offset_delta, base_offset };
                window = Some(Window::push(window, record.epoch, batch, record.written_ms));
            }
            count += window.map_or(0, |window| producers.put_window(producer_id, record.partition.into(), window));
        }
        producers.set(producer_id, Some(Producer { active_ms, history_complete, windows: count }));
        Ok(())
    }
}
