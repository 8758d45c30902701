//! The groups that this broker coordinates. Each has a seat: its state machine, and a task that drives it.
//!
//! A seat holds nothing that members have been told and the state lacks, so any doubt is settled by giving it up:
//! whoever waits hears NOT_COORDINATOR, and the next request makes a new seat from the state.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use sakia_state::groups::GROUPS_MAX;
use sakia_state::proto::{GroupCommand, Outcome, RosterChange, SaveRoster, command, group_command, outcome};
use sakia_state::{Slot, State};
use sakia_wal::{Node, Unsettled};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::coordinator::{Coordinator, Now};
use crate::handlers::Failure;
use crate::lifecycle::must_shed;

pub(crate) struct Groups {
    pub(super) node: Arc<Node>,
    seats: Mutex<BTreeMap<Arc<str>, Arc<Seat>>>,
    /// Counts the commits that were given up with their outcome unknown.
    abandoned: AtomicU64,
    /// How many of those are known to have been decided since.
    outlived: AtomicU64,
}

struct Seat {
    id: Arc<str>,
    /// This process's membership of the cluster. In a later one, another broker has coordinated in between.
    session: Option<Slot>,
    /// Empty once the seat is given up.
    coordinator: Mutex<Option<Coordinator>>,
    stirred: Notify,
}

impl Groups {
    pub(crate) fn start(node: &Arc<Node>) -> Arc<Groups> {
        let groups = Arc::new(Groups {
            node: Arc::clone(node),
            seats: Mutex::default(),
            abandoned: AtomicU64::new(0),
            outlived: AtomicU64::new(0),
        });
        node.spawn_until_stopped(Arc::clone(&groups).survey());
        groups
    }

    /// Acts on a group, if this broker coordinates it.
    pub(super) fn with<T>(
        self: &Arc<Self>,
        id: &str,
        act: impl FnOnce(&mut Coordinator, Now<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        loop {
            let seat = self.seat(id)?;
            if let Some(coordinator) = seat.coordinator.lock().as_mut() {
                let state = self.node.state();
                if !self.holds(&seat, &state) {
                    return Err(ResponseError::NotCoordinator.into());
                }
                if coordinator.is_swamped() {
                    return Err(ResponseError::CoordinatorLoadInProgress.into());
                }
                seat.stirred.notify_one();
                return act(coordinator, Now { at: Instant::now(), state: &state });
            }
        }
    }

    /// Counts a request as a sign of life from its member.
    pub(super) fn heard_from(&self, id: &str, member_id: &str, generation: i32) {
        let seat = self.seats.lock().get(id).cloned();
        if let Some(seat) = seat
            && let Some(coordinator) = seat.coordinator.lock().as_mut()
        {
            coordinator.heard_from(member_id, generation, Instant::now());
        }
    }

    /// Takes up a group, so that its members' sessions run even if none of them calls.
    pub(super) fn adopt(self: &Arc<Self>, id: &str) {
        let _ = self.seat(id);
    }

    /// Has every seat check that it is still this broker's.
    pub(super) fn stir_all(&self) {
        self.seats.lock().values().for_each(|seat| seat.stirred.notify_one());
    }

    /// As [`Node::execute`], but never takes a commit for a repeat while one that was given up may yet land after it.
    pub(super) async fn commit(&self, command: command::Kind) -> Result<Outcome, Unsettled> {
        struct Abandoned<'a>(&'a AtomicU64);
        impl Drop for Abandoned<'_> {
            fn drop(&mut self) {
                self.0.fetch_add(1, Ordering::SeqCst);
            }
        }
        let abandoned = self.abandoned.load(Ordering::SeqCst);
        let if_dropped = Abandoned(&self.abandoned);
        let outcome = match abandoned == self.outlived.load(Ordering::SeqCst) {
            true => self.node.execute(command).await,
            false => self.node.submit(command).await,
        };
        std::mem::forget(if_dropped);
        if outcome.is_ok() {
            self.outlived.fetch_max(abandoned, Ordering::SeqCst);
        }
        outcome
    }

    fn session(&self, state: &State) -> Option<Slot> {
        state.member(self.node.nonce()).map(|member| member.session)
    }

    fn holds(&self, seat: &Seat, state: &State) -> bool {
        self.session(state) == seat.session && state.is_coordinator(self.node.nonce(), &seat.id)
    }

    /// No barrier is needed: `decide` takes no save from another broker after the entry that gave this one the group.
    fn seat(self: &Arc<Self>, id: &str) -> Result<Arc<Seat>, Failure> {
        let mut seats = self.seats.lock();
        if let Some(seat) = seats.get(id) {
            return Ok(Arc::clone(seat));
        }
        let state = self.node.state();
        if !state.is_coordinator(self.node.nonce(), id) {
            return Err(ResponseError::NotCoordinator.into());
        }
        if seats.len() >= GROUPS_MAX && state.group(id).is_none() {
            return Err(ResponseError::CoordinatorLoadInProgress.into());
        }
        let seat = Arc::new(Seat {
            id: id.into(),
            session: self.session(&state),
            coordinator: Mutex::new(Some(Coordinator::load(id, Now { at: Instant::now(), state: &state }))),
            stirred: Notify::new(),
        });
        seats.insert(Arc::clone(&seat.id), Arc::clone(&seat));
        self.node.spawn_until_stopped(Arc::clone(self).drive(Arc::clone(&seat)));
        Ok(seat)
    }

    /// One save is in flight at a time, and all that happens meanwhile shares the next.
    async fn drive(self: Arc<Self>, seat: Arc<Seat>) {
        loop {
            let (mut step, revision) = {
                let mut slot = seat.coordinator.lock();
                let state = self.node.state();
                let revision = state.group(&seat.id).map_or(0, |group| group.revision);
                match slot.as_mut() {
                    // Members whose connections this broker closes are not silent; the next seat starts their sessions anew.
                    Some(_) if must_shed(&self.node) => return self.give_up(&seat, &mut slot),
                    Some(it) if self.holds(&seat, &state) && it.revision() == revision && !it.is_idle() => {
                        (it.poll(Now { at: Instant::now(), state: &state }), revision)
                    }
                    _ => return self.give_up(&seat, &mut slot),
                }
            };
            let saved = match step.change.take() {
                Some(change) => self.save(&seat.id, revision, change).await,
                None => Some(revision),
            };
            let deadline = {
                let mut slot = seat.coordinator.lock();
                let (Some(coordinator), Some(revision)) = (slot.as_mut(), saved) else {
                    return self.give_up(&seat, &mut slot);
                };
                coordinator.saved(step, revision, Instant::now());
                coordinator.next_deadline()
            };
            if let Some(deadline) = deadline {
                let _ = timeout_at(deadline, seat.stirred.notified()).await;
            } else {
                tokio::task::yield_now().await;
            }
        }
    }

    async fn save(&self, id: &str, revision: u64, change: RosterChange) -> Option<u64> {
        let save = SaveRoster { coordinator: self.node.nonce(), revision, change: Some(change) };
        let outcome = self.node.submit(GroupCommand::of(id, group_command::Kind::SaveRoster(save))).await;
        match outcome.map(Outcome::into_result) {
            Ok(Ok(outcome::Kind::Group(saved))) => Some(saved.revision),
            other => {
                tracing::info!(group = ?id, outcome = ?other, "a change of a group's members was not saved");
                None
            }
        }
    }

    /// Under the seat's lock, so that whoever finds it empty finds it gone from the map too.
    fn give_up(&self, seat: &Seat, slot: &mut Option<Coordinator>) {
        self.seats.lock().remove(&seat.id);
        *slot = None;
    }
}
