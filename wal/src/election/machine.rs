//! When a process tries to take over, as a state machine that is told the time and does no I/O.
//!
//! It watches the sequencer in rounds. A round in which the sequencer has not been heard reads the journal to its end,
//! checks the sequencer's port, and then either takes over or begins the next round.

use std::time::Duration;

use sakia_state::proto::Process;
use sakia_state::{Epoch, Slot, State};
use tokio::time::Instant;

use crate::follower::Heartbeat;
use crate::link::{HEARTBEAT_INTERVAL, SILENCE_STEP_MAX};

/// How long the sequencer must have been silent, and the journal still.
pub(super) const ELECTION_TIMEOUT: Duration = Duration::from_millis(1500);
/// After this long a heartbeat has been missed. That is enough for a sequencer whose port is closed.
const HEARTBEAT_TIMEOUT: Duration = HEARTBEAT_INTERVAL.saturating_mul(2);
const ROUND_INTERVAL: Duration = Duration::from_millis(100);
/// Each candidate waits this much longer than the one before it, so that they seldom race.
const DELAY_PER_RANK: Duration = Duration::from_millis(200);
const RANK_MAX: usize = 3;
const BACKOFF_MIN: Duration = Duration::from_secs(1);
const BACKOFF_MAX: Duration = Duration::from_secs(30);
/// A process that is deposed after leading for this long starts again from the shortest backoff.
const BACKOFF_RESET_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Now<'a> {
    pub at: Instant,
    pub state: &'a State,
    pub last_heartbeat: Heartbeat,
    pub is_leaving: bool,
}

/// The driver finishes each action, and makes the call that it names, before it polls again.
#[derive(Debug, PartialEq)]
pub(super) enum Action {
    /// Pass a barrier, and call `handle_journal_read`.
    ReadJournal,
    /// See whether the sequencer's peer port is closed, and call `handle_port_checked`.
    CheckPort(Process),
    /// Offer a takeover entry. The next poll's state says who won.
    TakeOver,
    /// Be the sequencer until the epoch ends, and call `handle_epoch_ended`.
    Lead { epoch: Epoch, deposed: Option<u64> },
    /// Stop the node: this live sequencer is on another host, and one of the two has a loopback address.
    RefuseLoopback(Process),
}

#[derive(Clone, Copy)]
enum Phase {
    /// The state says whether this process leads or watches. `deposed` is whom it has just tried to replace.
    Undecided {
        deposed: Option<u64>,
    },
    /// The sequencer is known to be gone, so there is nothing to wait for.
    Vacant,
    /// A round, which began in `epoch`.
    Watching {
        since: Instant,
        epoch: Epoch,
    },
    JournalUnreadable,
    JournalRead,
    PortChecked {
        is_closed: bool,
    },
    Leading {
        since: Instant,
    },
}

pub(super) struct Election {
    process: Process,
    phase: Phase,
    /// The journal's end when this process started, until it has led.
    started_at: Option<Slot>,
    /// The journal's end in the last round.
    last_slot: Slot,
    /// For how long the sequencer has been silent and the journal has ended at `last_slot`.
    silence: Duration,
    /// Added to the time-outs after being deposed, so that two processes do not depose each other for ever.
    backoff: Duration,
}

impl Election {
    /// `state` must have been read to the journal's end.
    pub(super) fn new(process: Process, state: &State) -> Self {
        // This process holds the peer port now, so a sequencer that had it is gone.
        let is_vacant = !state.is_sequencer(process.nonce)
            && state.sequencer().is_none_or(|sequencer| sequencer.shares_port_with(&process));
        Election {
            process,
            phase: if is_vacant { Phase::Vacant } else { Phase::Undecided { deposed: None } },
            started_at: Some(state.slot()),
            last_slot: state.slot(),
            silence: Duration::ZERO,
            backoff: Duration::ZERO,
        }
    }

    /// `end` is the journal's last slot, or `None` if it could not be read. Such a round counts no silence.
    pub(super) fn handle_journal_read(&mut self, now: Instant, end: Option<Slot>) {
        let Phase::Watching { since, .. } = self.phase else { return };
        let Some(end) = end else {
            self.phase = Phase::JournalUnreadable;
            return;
        };
        let step = now.duration_since(since).min(SILENCE_STEP_MAX);
        self.silence = if end == self.last_slot { self.silence + step } else { Duration::ZERO };
        self.last_slot = end;
        self.phase = Phase::JournalRead;
    }

    pub(super) fn handle_port_checked(&mut self, is_closed: bool) {
        self.phase = Phase::PortChecked { is_closed };
    }

    pub(super) fn handle_epoch_ended(&mut self, now: Instant, state: &State) {
        let Phase::Leading { since } = self.phase else { return };
        self.backoff = if self.unreachable_sequencer(state).is_some() {
            // A newcomer on another host is asking whether this process still runs, and waits only so long.
            Duration::ZERO
        } else if now.duration_since(since) < BACKOFF_RESET_AFTER {
            (self.backoff * 2).clamp(BACKOFF_MIN, BACKOFF_MAX)
        } else {
            BACKOFF_MIN
        };
        self.phase = Phase::Undecided { deposed: None };
    }

    /// When to poll again, after `poll_action` has given `None`.
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        if let Phase::Watching { since, .. } = self.phase { Some(since + ROUND_INTERVAL) } else { None }
    }

    /// Whether `state` calls for a poll before the deadline, because the sequencer has just left.
    pub(super) fn has_sequencer_left(&self, state: &State) -> bool {
        state.slot() != self.last_slot && state.sequencer().is_none()
    }

    pub(super) fn poll_action(&mut self, now: &Now<'_>) -> Option<Action> {
        let state = now.state;
        match self.phase {
            Phase::Undecided { deposed } if state.is_sequencer(self.process.nonce) => {
                self.started_at = None;
                self.phase = Phase::Leading { since: now.at };
                Some(Action::Lead { epoch: state.epoch(), deposed })
            }
            Phase::Undecided { .. } => {
                self.last_slot = state.slot();
                self.silence = Duration::ZERO;
                self.begin_round(now)
            }
            Phase::Vacant => Some(self.take_over(state)),
            Phase::Watching { since, epoch } => {
                if now.at < since + ROUND_INTERVAL && !self.has_sequencer_left(state) {
                    return None;
                }
                let unheard_for = now.at.duration_since(now.last_heartbeat.at);
                if now.last_heartbeat.epoch != epoch || state.sequencer().is_none() || unheard_for >= HEARTBEAT_TIMEOUT
                {
                    return Some(Action::ReadJournal);
                }
                self.last_slot = state.slot();
                self.silence = unheard_for;
                self.backoff = Duration::ZERO;
                self.begin_round(now)
            }
            Phase::JournalUnreadable => self.begin_round(now),
            Phase::JournalRead => match state.sequencer() {
                Some(sequencer) => Some(Action::CheckPort(sequencer.clone())),
                None => self.end_round(now, Duration::ZERO),
            },
            Phase::PortChecked { is_closed: true } => self.end_round(now, HEARTBEAT_TIMEOUT + self.backoff),
            Phase::PortChecked { is_closed: false } => self.end_round(now, ELECTION_TIMEOUT + self.backoff),
            Phase::Leading { .. } => None,
        }
    }

    fn begin_round(&mut self, now: &Now<'_>) -> Option<Action> {
        self.phase = Phase::Watching { since: now.at, epoch: now.state.epoch() };
        None
    }

    fn end_round(&mut self, now: &Now<'_>, timeout: Duration) -> Option<Action> {
        let state = now.state;
        let has_left = now.is_leaving && state.member(self.process.nonce).is_none();
        // An entry that came since the journal was read may be another's takeover, which this silence says nothing of.
        let is_still = state.slot() == self.last_slot;
        if is_still && !has_left && self.silence >= timeout + DELAY_PER_RANK * self.rank(state) {
            Some(self.take_over(state))
        } else {
            self.begin_round(now)
        }
    }

    fn take_over(&mut self, state: &State) -> Action {
        // A sequencer that took over after this process started is no leftover of an earlier run.
        let is_live = self.started_at.is_some_and(|started_at| state.epoch().slot() > started_at);
        if is_live
            && state.member(self.process.nonce).is_none()
            && let Some(sequencer) = self.unreachable_sequencer(state)
        {
            return Action::RefuseLoopback(sequencer.clone());
        }
        self.phase = Phase::Undecided { deposed: state.sequencer().map(|sequencer| sequencer.nonce) };
        Action::TakeOver
    }

    /// The sequencer, if it is on another host and either peer address is loopback.
    fn unreachable_sequencer<'state>(&self, state: &'state State) -> Option<&'state Process> {
        state.sequencer().filter(|sequencer| sequencer.is_cut_off_from(&self.process))
    }

    /// How many candidates go before this one.
    fn rank(&self, state: &State) -> u32 {
        let candidates = state.members().filter(|it| !it.draining && !state.is_sequencer(it.member.nonce()));
        candidates.take_while(|it| it.member.nonce() != self.process.nonce).take(RANK_MAX).count() as u32
    }
}
