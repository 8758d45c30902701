//! The groups that this broker coordinates. A loaded group is a state machine and a task that drives it.
//!
//! It holds nothing that members have been told and the state lacks, so on any doubt it is unloaded: whoever waits
//! hears NOT_COORDINATOR, and the next request loads it from the state again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use sakia_groups::{Coordinator, Now};
use sakia_protocol::{Failure, ResponseError};
use sakia_state::limits::{Caps, Holder};
use sakia_state::proto::{GroupCommand, Outcome, RosterChange, SaveRoster, command, group_command, outcome};
use sakia_state::{Slot, State};
use sakia_wal::{Node, OutcomeUnknown};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::lag::Series;
use super::outage::Outage;

/// As many as the state may hold.
const LOADED_MAX: usize = Caps::FULL.groups.limit + Caps::FULL.groups.reserve;

pub(crate) struct Groups {
    pub(super) node: Arc<Node>,
    /// Otherwise an Open Policy Agent decides what a pattern matches.
    uses_acls: bool,
    pub outage: Outage,
    /// As of the last survey.
    pub lags: Mutex<Series>,
    groups: Mutex<BTreeMap<Arc<str>, Arc<LoadedGroup>>>,
    /// Counts the commits that were given up with their outcome unknown.
    abandoned: AtomicU64,
    /// How many of those are known to have been decided since.
    decided: AtomicU64,
}

struct LoadedGroup {
    id: Arc<str>,
    /// Whose request loaded it. A group that is new becomes theirs.
    asker: Holder,
    /// This process's membership of the cluster. In a later one, another broker has coordinated in between.
    session: Option<Slot>,
    /// Empty once the group is unloaded.
    coordinator: Mutex<Option<Coordinator>>,
    wake: Notify,
}

impl Groups {
    /// Run [`Groups::survey`] next.
    pub(crate) fn new(node: &Arc<Node>, uses_acls: bool) -> Arc<Groups> {
        Arc::new(Groups {
            node: Arc::clone(node),
            uses_acls,
            outage: Outage::default(),
            lags: Mutex::default(),
            groups: Mutex::default(),
            abandoned: AtomicU64::new(0),
            decided: AtomicU64::new(0),
        })
    }

    /// Acts on a group, if this broker coordinates it.
    pub(crate) fn with<T>(
        self: &Arc<Self>,
        id: &str,
        asker: Holder,
        act: impl FnOnce(&mut Coordinator, Now<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        loop {
            let loaded = self.load(id, asker)?;
            if let Some(coordinator) = loaded.coordinator.lock().as_mut() {
                let state = self.node.state();
                if !self.holds(&loaded, &state) {
                    return Err(ResponseError::NotCoordinator.into());
                }
                if coordinator.is_overloaded() {
                    return Err(ResponseError::CoordinatorLoadInProgress.into());
                }
                loaded.wake.notify_one();
                return act(coordinator, Now { at: Instant::now(), state: &state });
            }
        }
    }

    /// Counts a request as a sign of life from its member.
    pub(crate) fn heard_from(&self, id: &str, member_id: &str, generation: i32) {
        let loaded = self.groups.lock().get(id).cloned();
        if let Some(loaded) = loaded
            && let Some(coordinator) = loaded.coordinator.lock().as_mut()
        {
            coordinator.heard_from(member_id, generation, Instant::now());
        }
    }

    /// Takes up a group, so that its members' sessions run even if none of them calls.
    pub(super) fn adopt(self: &Arc<Self>, id: &str) {
        let _ = self.load(id, Holder::default());
    }

    /// Has a loaded group look at what has changed without a request.
    pub(crate) fn wake(&self, id: &str) {
        if let Some(loaded) = self.groups.lock().get(id) {
            loaded.wake.notify_one();
        }
    }

    /// Has every loaded group check that it is still this broker's.
    pub(super) fn wake_all(&self) {
        self.groups.lock().values().for_each(|loaded| loaded.wake.notify_one());
    }

    /// As [`Node::execute`], but never takes a commit for a repeat while one that was given up may yet land after it.
    pub(crate) async fn commit(&self, command: command::Kind) -> Result<Outcome, OutcomeUnknown> {
        struct Abandoned<'a>(&'a AtomicU64);
        impl Drop for Abandoned<'_> {
            fn drop(&mut self) {
                self.0.fetch_add(1, Ordering::SeqCst);
            }
        }
        let abandoned = self.abandoned.load(Ordering::SeqCst);
        let if_dropped = Abandoned(&self.abandoned);
        let outcome = match abandoned == self.decided.load(Ordering::SeqCst) {
            true => self.node.execute(command).await,
            false => self.node.submit(command).await,
        };
        std::mem::forget(if_dropped);
        if outcome.is_ok() {
            self.decided.fetch_max(abandoned, Ordering::SeqCst);
        }
        outcome
    }

    fn session(&self, state: &State) -> Option<Slot> {
        state.member(self.node.nonce()).map(|member| member.session)
    }

    fn holds(&self, loaded: &LoadedGroup, state: &State) -> bool {
        self.session(state) == loaded.session && state.is_coordinator(self.node.nonce(), &loaded.id)
    }

    /// No barrier is needed: `decide` takes no save from another broker after the entry that gave this one the group.
    fn load(self: &Arc<Self>, id: &str, asker: Holder) -> Result<Arc<LoadedGroup>, Failure> {
        let mut groups = self.groups.lock();
        if let Some(loaded) = groups.get(id) {
            return Ok(Arc::clone(loaded));
        }
        let state = self.node.state();
        if !state.is_coordinator(self.node.nonce(), id) {
            return Err(ResponseError::NotCoordinator.into());
        }
        if groups.len() >= LOADED_MAX && state.group(id).is_none() {
            return Err(ResponseError::CoordinatorLoadInProgress.into());
        }
        let coordinator = Coordinator::load(id, Now { at: Instant::now(), state: &state }).created_by(asker);
        let loaded = Arc::new(LoadedGroup {
            id: id.into(),
            asker,
            session: self.session(&state),
            coordinator: Mutex::new(Some(if self.uses_acls { coordinator } else { coordinator.without_acls() })),
            wake: Notify::new(),
        });
        groups.insert(Arc::clone(&loaded.id), Arc::clone(&loaded));
        self.node.spawn_until_stopped(Arc::clone(self).drive(Arc::clone(&loaded)));
        Ok(loaded)
    }

    /// One save is in flight at a time, and all that happens meanwhile goes into the next.
    async fn drive(self: Arc<Self>, loaded: Arc<LoadedGroup>) {
        loop {
            let (mut step, revision) = {
                let mut held = loaded.coordinator.lock();
                let state = self.node.state();
                let revision = state.group(&loaded.id).map_or(0, |group| group.revision);
                match held.as_mut() {
                    Some(it) if self.holds(&loaded, &state) && it.revision() == revision && !it.is_idle() => {
                        self.outage.last_seen_at().into_iter().for_each(|at| it.note_outage(at));
                        (it.poll(Now { at: Instant::now(), state: &state }), revision)
                    }
                    _ => return self.unload(&loaded, &mut held),
                }
            };
            let saved = match step.change.take() {
                Some(change) => self.save(&loaded, revision, change).await,
                None => Some(revision),
            };
            let deadline = {
                let mut held = loaded.coordinator.lock();
                let (Some(coordinator), Some(revision)) = (held.as_mut(), saved) else {
                    return self.unload(&loaded, &mut held);
                };
                coordinator.saved(step, revision, Instant::now());
                coordinator.next_deadline()
            };
            if let Some(deadline) = deadline {
                let _ = timeout_at(deadline, loaded.wake.notified()).await;
            } else {
                tokio::task::yield_now().await;
            }
        }
    }

    async fn save(&self, loaded: &LoadedGroup, revision: u64, change: RosterChange) -> Option<u64> {
        let id = &*loaded.id;
        let save =
            SaveRoster { coordinator: self.node.nonce(), revision, change: Some(change), holder: loaded.asker.into() };
        let outcome = self.node.submit(GroupCommand::of(id, group_command::Kind::SaveRoster(save))).await;
        match outcome.map(Outcome::into_result) {
            Ok(Ok(outcome::Kind::Group(saved))) => Some(saved.revision),
            other => {
                tracing::info!(group = ?id, outcome = ?other, "a change of a group's members was not saved");
                None
            }
        }
    }

    /// Under the group's lock, so that whoever finds it empty finds it gone from the map too.
    fn unload(&self, loaded: &LoadedGroup, held: &mut Option<Coordinator>) {
        self.groups.lock().remove(&loaded.id);
        *held = None;
    }
}
