//! When to raise the fence (R9). It is safe at any moment; the margin only spares work that is still under way.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use sakia_state::proto::{Fence, tiering_command};
use sakia_state::{ObjectId, Slot, State};
use sakia_wal::Node;
use tokio::time::{Instant, timeout};

use crate::segment::PUT_TIMEOUT;

/// Longer than an upload (30 s) or a segment may take to be stored, with time to spare for its commit.
const MARGIN: Duration = PUT_TIMEOUT.saturating_add(Duration::from_secs(30));
/// A fence costs an entry, so a short list of released objects is left as it is.
const RELEASED_MAX: usize = 1024;
const SUSPECTS_MAX: usize = 1024;
const COMMIT_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(super) struct Fencer {
    /// When the journal was first seen to end where, by a clock that does not jump.
    ends: VecDeque<(Instant, Slot)>,
    /// Every object named within the margin was born after this slot.
    before_margin: Slot,
    /// The oldest stored objects that no fact has mentioned: orphans, unless they are about to be.
    suspects: BTreeSet<(u64, ObjectId)>,
    entry_wanted: bool,
}

fn is_unmentioned(state: &State, object: ObjectId) -> bool {
    state.objects().accepts(object) && state.live_bytes(object) == 0
}

impl Fencer {
    /// Notes an upload or a segment that a listing showed.
    pub(super) fn notice(&mut self, state: &State, object: ObjectId) {
        // No process of this cluster can have named an object beyond the journal's end.
        if let Some(name) = object.name().filter(|name| name.birth <= state.slot().next().0)
            && is_unmentioned(state, object)
        {
            self.suspects.insert((name.birth, object));
            if self.suspects.len() > SUSPECTS_MAX {
                self.suspects.pop_last();
            }
        }
    }

    /// Has the journal moved on by one entry.
    pub(super) fn want_entry(&mut self) {
        self.entry_wanted = true;
    }

    pub(super) async fn step(&mut self, node: &Node, state: &State) {
        if self.ends.back().map_or(self.before_margin, |(_, slot)| *slot) < state.slot() {
            self.ends.push_back((Instant::now(), state.slot()));
        }
        while let Some((_, slot)) = self.ends.pop_front_if(|(seen, _)| seen.elapsed() >= MARGIN) {
            self.before_margin = slot;
        }
        self.suspects.retain(|(_, object)| is_unmentioned(state, *object));
        let objects = state.objects();
        let oldest = self.suspects.first().map(|(birth, _)| *birth);
        let passes_released =
            || objects.released().filter_map(ObjectId::name).any(|name| name.birth <= self.before_margin.0);
        let born_before = if oldest.is_some_and(|birth| birth <= self.before_margin.0)
            || (objects.released().len() > RELEASED_MAX && passes_released())
        {
            self.before_margin.next().0
        } else if self.entry_wanted || oldest.is_some_and(|birth| birth > state.slot().0) {
            // An idle broker's next upload would share the orphan's birth, until an entry tells them apart.
            objects.fence()
        } else {
            return;
        };
        self.entry_wanted = false;
        let _ = timeout(COMMIT_TIMEOUT, node.submit(tiering_command::Kind::Fence(Fence { born_before }).into())).await;
    }
}
