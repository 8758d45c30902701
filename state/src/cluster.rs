//! What the cluster has once: its sequencer, its leader epoch, its history window and its WAL.

use imbl::Vector;
use sakia_kernels::producer::exact_epoch_successor;

use crate::audit::{change, details, step};
use crate::draft::{DONE, Decide, Decision};
use crate::loss::Loss;
use crate::proto::{
    Actor, ClusterRecord, Code, Member, Process, ReaderRaised, Refusal, SetHistory, WalMoved, fact, record,
};
use crate::subject::{Apply, Describe, InCopy, Restore, Subject};
use crate::{ApplyError, Draft, Epoch, FORMAT_VERSION, Founding, LeaderEpoch, Slot, State, TopicId};

/// The source goes on giving out producer ids after the moment that is copied, and their holders may come to the copy.
/// So the copy's own start from the clock, at this many a millisecond. That is 16 for each holder.
const PRODUCER_IDS_PER_MS: i64 = 1 << 20;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Cluster {
    pub(crate) sequencer: Option<Process>,
    takeovers: Vector<Slot>,
    pub(crate) leader_epoch: LeaderEpoch,
    history_ms: i64,
    wal_moved_at: Slot,
}

impl State {
    pub fn history_ms(&self) -> i64 {
        self.cluster.history_ms
    }

    /// Whether a broker has given the cluster its history window, and any settings. No client is served before.
    pub fn is_set_up(&self) -> bool {
        self.history_ms() > 0
    }

    /// The process that wrote the newest takeover entry, unless it has left since.
    pub fn sequencer(&self) -> Option<&Process> {
        self.cluster.sequencer.as_ref()
    }

    pub fn is_sequencer(&self, nonce: u64) -> bool {
        self.sequencer().is_some_and(|sequencer| sequencer.nonce == nonce)
    }

    /// The epoch that the newest takeover entry began.
    pub fn epoch(&self) -> Epoch {
        Epoch(self.cluster.takeovers.last().map_or(0, |slot| slot.0))
    }

    /// The slot of every takeover entry, oldest first.
    pub fn takeovers(&self) -> impl Iterator<Item = Slot> {
        self.cluster.takeovers.iter().copied()
    }

    /// The last entry that moved the WAL to another store, or 0.
    pub fn wal_moved_at(&self) -> Slot {
        self.cluster.wal_moved_at
    }

    /// The leader epoch of every partition (R11).
    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.cluster.leader_epoch
    }

    pub(crate) fn raise_leader_epoch(&mut self) -> Result<(), ApplyError> {
        self.cluster.leader_epoch = exact_epoch_successor(self.cluster.leader_epoch.0, i32::MAX)
            .map(LeaderEpoch)
            .ok_or_else(|| ApplyError("the leader epoch has run out".into()))?;
        Ok(())
    }
}

impl Draft {
    /// Starts a takeover entry, which carries no commands. The journal's first founds the cluster at the newest format
    /// that its writer has.
    pub fn takeover(state: &State, now_ms: i64, candidate: &Member) -> Result<Self, ApplyError> {
        let mut draft = Draft::new(state, now_ms);
        if state.slot == Slot(0) {
            let reader_version = candidate.reader_version.min(FORMAT_VERSION);
            draft.record(fact::Kind::ReaderRaised(ReaderRaised { reader_version }))?;
        }
        draft.record(fact::Kind::TookOver(candidate.process.clone().unwrap_or_default()))?;
        draft.mark_untouched_copy(state)?;
        Ok(draft)
    }

    /// Starts a takeover entry that moves the WAL. Its writer's clock has no witness, so it moves no time (R14).
    pub fn move_wal(state: &State, wall_ms: i64, mover: &Member, to: WalMoved) -> Result<Self, ApplyError> {
        let mut draft = Draft::takeover(state, if state.slot == Slot(0) { wall_ms } else { state.time_ms }, mover)?;
        draft.now.wall_ms = wall_ms;
        let changes = to.audit(state, false);
        draft.record(fact::Kind::WalMoved(to))?;
        draft.record_audit(&Actor::process("wal", mover), changes)?;
        Ok(draft)
    }
}

/// Its writer does not go on as the sequencer.
impl Apply for WalMoved {
    const AUDIT: Describe<Self> = Some(|moved, _, _| {
        let store = if moved.store.is_empty() { &moved.home } else { &moved.store };
        change("wal.move", "cluster", details([("store", store)]))
    });

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        if state.epoch().slot() != state.slot {
            return Err(ApplyError("only a takeover entry moves the WAL".into()));
        }
        state.cluster.sequencer = None;
        state.cluster.wal_moved_at = state.slot;
        Ok(())
    }
}

impl Decide for SetHistory {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| true;

    fn decide(&self, draft: &mut Draft) -> Decision {
        if self.window_ms <= 0 {
            return Err(Refusal::new(Code::InvalidConfig, "the history window must be longer than zero").into());
        }
        let present = draft.state.history_ms();
        let shortens = self.may_shorten && self.window_ms < present;
        if shortens {
            draft.spend_permit(Loss::History(self.window_ms))?;
        }
        if shortens || self.window_ms > present {
            draft.record(fact::Kind::HistorySet(*self))?;
        }
        DONE
    }
}

impl Apply for SetHistory {
    const AUDIT: Describe<Self> = Some(|set, before, _| {
        change("history.set", "cluster", details([("window_ms", &step(before.history_ms(), set.window_ms))]))
    });

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        state.cluster.history_ms = self.window_ms;
        Ok(())
    }
}

/// The process has taken over.
impl Apply for Process {
    const AUDIT: Describe<Self> = None;

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        state.cluster.sequencer = Some(self.clone());
        state.cluster.takeovers.push_back(state.slot);
        Ok(())
    }
}

impl Subject for Cluster {
    /// The one record also holds the counters of other subjects.
    fn records(state: &State) -> impl Iterator<Item = record::Kind> + Send {
        std::iter::once(record::Kind::Cluster(ClusterRecord {
            slot: state.slot.0,
            time_ms: state.time_ms,
            reader_version: state.features.format,
            format_slot: state.features.changed.0,
            history_ms: state.cluster.history_ms,
            wal_moved_at: state.cluster.wal_moved_at.0,
            sequencer: state.cluster.sequencer.clone(),
            takeovers: state.takeovers().map(|slot| slot.0).collect(),
            leader_epoch: state.cluster.leader_epoch.0,
            last_node_id: state.members.last_node_id,
            last_topic_id: state.topics.last_id,
            next_producer_id: state.producers.next_id,
        }))
    }

    fn forget_topic(&mut self, _: TopicId) {}
}

impl Restore for ClusterRecord {
    const IN_COPY: InCopy<Self> =
        InCopy::Changed(|source, _, &Founding { slot, time_ms, now_ms, leader_epoch, .. }| {
            Some(ClusterRecord {
                slot: slot.0,
                time_ms,
                sequencer: None,
                takeovers: vec![slot.0],
                leader_epoch: source.leader_epoch.max(leader_epoch.0),
                last_node_id: 0,
                wal_moved_at: 0,
                next_producer_id: source.next_producer_id.max(now_ms.saturating_mul(PRODUCER_IDS_PER_MS)),
                ..source
            })
        });

    fn restore(self, state: &mut State) -> Result<(), ApplyError> {
        state.slot = Slot(self.slot);
        state.time_ms = self.time_ms;
        state.cluster = Cluster {
            sequencer: self.sequencer,
            takeovers: self.takeovers.into_iter().map(Slot).collect(),
            leader_epoch: LeaderEpoch(self.leader_epoch),
            history_ms: self.history_ms,
            wal_moved_at: Slot(self.wal_moved_at),
        };
        state.features.format = self.reader_version;
        state.features.changed = Slot(self.format_slot);
        state.members.last_node_id = self.last_node_id;
        state.topics.last_id = self.last_topic_id;
        state.producers.next_id = self.next_producer_id;
        Ok(())
    }
}
