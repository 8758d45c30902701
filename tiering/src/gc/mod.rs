//! Garbage collection, which the sequencer runs: checkpoint, wait for the history window, publish a floor, delete.
//!
//! Every delete rests on the checkpoint that a stored floor names, and on nothing that this process remembers or
//! believes. So a collector may die at any step, or wake after a week and go on. Publishing and deleting write no
//! entry, which is why a cluster with no traffic comes to rest.

mod audit;
mod fence;
mod kept;
mod sweep;

use std::sync::Arc;
use std::time::Duration;

use sakia_kernels::checkpoint::{FloorFacts, checkpoint_floor_admission};
use sakia_state::Slot;
use sakia_state::tiering::PAGED_IN_NAMED_MS;
use sakia_store::StoreError;
use sakia_wal::Node;
use sakia_wal::bucket::BucketError;
use sakia_wal::bucket::keys::Key;
use sakia_wal::journal::{Floor, Pins};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

pub(crate) use self::audit::Copier;
use self::fence::Fencer;
pub use self::kept::Kept;
use self::kept::Pinned;
use self::sweep::Sweeper;
use crate::trouble::{Collection, Troubles};

const KEYS_PER_DELETE: usize = 1000;
const DELETE_TIMEOUT: Duration = Duration::from_secs(60);

/// One epoch's collector.
struct Collector {
    node: Arc<Node>,
    /// What the newest floor seen keeps.
    kept: Option<Kept>,
    /// The journal's end at the last round.
    slot_before: Slot,
    /// This round could not write the checkpoint that the floor needs to rise.
    lacks_checkpoint: bool,
    fencer: Fencer,
    sweeper: Sweeper,
}

/// What a floor must not pass.
struct Bounds {
    window_start_ms: i64,
    audited_below: Slot,
    /// Of the state that these are from.
    slot: Slot,
    wanted_pins: Vec<(String, Slot)>,
}

pub(crate) async fn run(node: Arc<Node>, troubles: Arc<Troubles>, copier: Arc<Mutex<Copier>>, interval: Duration) {
    let finished = || *troubles.collection.lock() = Some(Collection { finished_at: Instant::now(), error: None });
    node.spawn_until_stopped(audit::copy_for_ever(Arc::clone(&node), Arc::clone(&copier), interval));
    node.spawn_until_stopped(audit::review_for_ever(Arc::clone(&node), copier));
    loop {
        let epoch = node.when(|state| state.is_sequencer(node.nonce()).then(|| state.epoch())).await;
        let fencer = Fencer::default();
        let sweeper = Sweeper::new(interval);
        let mut collector = Collector {
            node: Arc::clone(&node),
            kept: None,
            slot_before: Slot(0),
            lacks_checkpoint: false,
            fencer,
            sweeper,
        };
        finished();
        loop {
            sleep(interval).await;
            if !node.is_sequencer() || node.state().epoch() != epoch {
                break;
            }
            match collector.round().await {
                Ok(true) => finished(),
                Ok(false) => {}
                Err(error) => {
                    metrics::counter!("sakia_gc_failures_total").increment(1);
                    tracing::warn!(%error, "garbage collection failed, and will be repeated");
                    troubles.collection.lock().iter_mut().for_each(|it| it.error = Some(error.to_string()));
                }
            }
        }
        *troubles.collection.lock() = None;
    }
}

impl Collector {
    /// Says whether it left no work undone, neither its own nor that of an earlier round.
    async fn round(&mut self) -> Result<bool, BucketError> {
        // The time is taken first: a hold that the barrier misses began later, so it starts no earlier than this window.
        let now_ms = self.node.now().cluster_ms;
        let Ok(state) = self.node.barrier().await else { return Ok(false) };
        let slot = state.slot();
        let bounds = Bounds {
            window_start_ms: state.history_start_ms(now_ms),
            audited_below: state.audited_below(),
            slot,
            wanted_pins: state.wanted_pins().map(|pin| (pin.name(), pin.slot())).collect(),
        };
        self.fencer.step(&self.node, &state).await;
        drop(state);
        self.lacks_checkpoint = false;
        if self
            .kept
            .as_ref()
            .is_none_or(|kept| kept.floor.checkpoint < slot || kept.floor < self.node.journal().known_floor())
        {
            self.raise_floor(bounds).await?;
        }
        self.slot_before = slot;
        if let Some(kept) = &self.kept {
            kept.release_wal_stores(self.node.bucket()).await?;
        }
        self.sweeper.step(&self.node, self.kept.as_ref(), &mut self.fencer).await?;
        Ok(!self.sweeper.has_failed() && !self.lacks_checkpoint)
    }

    async fn raise_floor(&mut self, bounds: Bounds) -> Result<(), BucketError> {
        let node = Arc::clone(&self.node);
        let journal = node.journal();
        let pins = journal.read_pins().await?;
        let floor = pins.floor;
        let pinned = Pinned::read(journal, &pins, self.kept.as_ref()).await?;
        let mut slots = journal.list_checkpoints().await?;
        slots.sort_unstable();
        // Under traffic the node writes checkpoints unasked. These are for the last few entries.
        if slots.last().copied().unwrap_or_default() < self.slot_before
            && let Err(error) = node.checkpoint().await
        {
            self.lacks_checkpoint = true;
            tracing::warn!(%error, "could not write a checkpoint");
        }
        slots.retain(|slot| *slot > floor.checkpoint);
        let mut followed = Ok(());
        if floor.number > 0 && self.kept.as_ref().is_none_or(|kept| kept.floor != floor) {
            followed = Kept::read_with(journal, floor, pinned.clone()).await.map(|kept| self.follow(kept));
        }
        // A later floor mends one whose checkpoint is damaged.
        let Some(next) = self.publish_floor(&pins, pinned, &slots, bounds).await? else { return followed };
        metrics::gauge!("sakia_floor_slot").set(next.floor.checkpoint.0 as f64);
        let before = self.kept.take();
        let next = self.kept.insert(next);
        let Some(before) = before.filter(|before| before.floor == floor && floor.checkpoint > Slot(0)) else {
            self.sweeper.sweep_soon();
            return Ok(());
        };
        if next.time_ms.saturating_sub(before.time_ms) > PAGED_IN_NAMED_MS {
            self.sweeper.sweep_soon();
        }
        let passed = next.passed_since(&before).chain(slots.into_iter().map(Key::Checkpoint));
        delete(&node, passed.filter(|key| next.lets_go(*key))).await.inspect_err(|_| self.sweeper.sweep_soon())
    }

    /// Takes a floor that this collector did not publish. One that only adds a pin makes no garbage.
    fn follow(&mut self, kept: Kept) {
        let only_adds =
            |before: &Kept| before.floor.checkpoint == kept.floor.checkpoint && !kept.has_released_since(before);
        if !self.kept.as_ref().is_some_and(only_adds) {
            self.sweeper.sweep_soon();
        }
        self.kept = Some(kept);
    }

    /// Makes the newest of `slots` that has left the history window, and reads back whole, the next floor (R5).
    async fn publish_floor(
        &self,
        pins: &Pins,
        pinned: Pinned,
        slots: &[Slot],
        Bounds { window_start_ms, audited_below, slot, wanted_pins }: Bounds,
    ) -> Result<Option<Kept>, BucketError> {
        let floor = pins.floor;
        // A cut that the barrier missed is of its slot or a later one. For a state that is gone it is too late.
        let unmade = wanted_pins.iter().filter(|(name, slot)| *slot >= floor.checkpoint && pins.named(name).is_none());
        let pin_wanted_at = unmade.map(|(_, slot)| *slot).fold(slot, Slot::min).0;
        let journal = self.node.journal();
        let admit = |slot: Slot, time_ms| {
            checkpoint_floor_admission(FloorFacts {
                slot: slot.0,
                time_ms,
                window_start_ms,
                floor_number: floor.number,
                floor_slot: floor.checkpoint.0,
                audited_below: audited_below.0,
                pin_wanted_at,
            })
        };
        let mut old_enough = 0;
        for (at, &slot) in slots.iter().enumerate() {
            match sound(journal.describe_checkpoint(slot).await)? {
                Some(body) if admit(slot, body.time_ms).is_none() => break,
                Some(_) => old_enough = at + 1,
                None => {}
            }
        }
        for &slot in slots[..old_enough].iter().rev() {
            if let Some(mut kept) =
                sound(Kept::read_with(journal, Floor { checkpoint: slot, ..floor }, pinned.clone()).await)?
                && let Some(number) = admit(slot, kept.time_ms)
            {
                kept.floor.number = number;
                return Ok(journal.publish_floor(kept.floor).await?.then_some(kept));
            }
        }
        Ok(None)
    }
}

/// A damaged checkpoint is passed over, as a later one can serve as well.
fn sound<T>(read: Result<T, BucketError>) -> Result<Option<T>, BucketError> {
    match read {
        Err(error @ BucketError::Damaged { .. }) => {
            tracing::warn!(%error, "passing over a checkpoint");
            Ok(None)
        }
        read => read.map(Some),
    }
}

async fn delete(node: &Node, mut keys: impl Iterator<Item = Key>) -> Result<(), BucketError> {
    loop {
        let some: Vec<String> = keys.by_ref().take(KEYS_PER_DELETE).map(Key::text).collect();
        if some.is_empty() {
            return Ok(());
        }
        let too_slow = |_| StoreError::Transient("the store did not answer a delete in time".into());
        timeout(DELETE_TIMEOUT, node.bucket().delete(&some)).await.map_err(too_slow)??;
        metrics::counter!("sakia_gc_deletes_total").increment(some.len() as u64);
        tokio::task::yield_now().await;
    }
}
