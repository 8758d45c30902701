//! Becoming the sequencer. Timers only decide when to try; the slot and the floor decide who wins (R5).

use std::sync::atomic::Ordering;
use std::time::Duration;

use sakia_kernels::journal::{TakeoverAdmission, TakeoverFacts, unclean_recovery_commit_admission};
use sakia_state::{Draft, Slot, State};
use tokio::time::{Instant, sleep, timeout};

use super::inbox::HEARTBEAT;
use super::roster::STEP_MAX;
use super::{Node, NodeError};
use crate::bucket::{BucketError, Settled, keys};

/// How long the sequencer must have been silent, and the journal still.
pub(super) const PATIENCE: Duration = Duration::from_millis(1500);
/// Each candidate waits this much longer than the one before it, so that they seldom race.
const STAGGER: Duration = Duration::from_millis(200);
const STAGGERED_MAX: usize = 3;
const TICK: Duration = Duration::from_millis(100);
const BACK_OFF_MAX: Duration = Duration::from_secs(30);
/// After leading for this long, being deposed is no longer part of a quarrel.
const QUARREL_OVER_AFTER: Duration = Duration::from_secs(60);

impl Node {
    /// Watches, takes over and leads, over and over.
    pub(super) async fn run_roles(&self) -> Result<(), NodeError> {
        let mut back_off = Duration::ZERO;
        // This process holds the peer port now, so a sequencer that had it is gone.
        let mut at_once = self.state().sequencer().is_none_or(|sequencer| sequencer.shares_port_with(&self.process));
        let (started_at, mut has_led) = (self.state().slot(), false);
        loop {
            let mut deposed = None;
            if !self.is_sequencer() {
                if !std::mem::take(&mut at_once) {
                    self.await_vacancy(&mut back_off).await;
                }
                let view = self.view();
                if !has_led && view.state.epoch() > started_at && view.state.member(self.nonce()).is_none() {
                    // It took over after this process started, so it is no leftover of an earlier run.
                    self.refuse_if_cut_off(view.state.sequencer())?;
                }
                deposed = view.state.sequencer().map(|sequencer| sequencer.nonce);
                drop(view);
                self.take_over().await?;
            }
            let state = self.state();
            if self.leads(&state) {
                (at_once, has_led) = (false, true);
                let (epoch, since) = (state.epoch(), Instant::now());
                drop(state);
                self.report_role(epoch, true);
                self.lead(epoch, deposed).await?;
                self.inbox.close();
                self.report_role(epoch, false);
                let quarrel = if since.elapsed() < QUARREL_OVER_AFTER { back_off * 2 } else { Duration::ZERO };
                back_off = quarrel.clamp(Duration::from_secs(1), BACK_OFF_MAX);
                // A newcomer on another host is asking whether this one still runs, and waits only so long.
                if self.refuse_if_cut_off(self.state().sequencer()).is_err() {
                    back_off = Duration::ZERO;
                }
            }
        }
    }

    fn report_role(&self, epoch: Slot, leading: bool) {
        metrics::gauge!("sakia_sequencer").set(u8::from(leading));
        metrics::counter!("sakia_takeovers_total").increment(leading.into());
        tracing::info!(
            epoch = epoch.0,
            "{}",
            if leading { "took over as the sequencer" } else { "no longer the sequencer" }
        );
    }

    /// Waits until the journal, read to its end, has no sequencer that can be heard or seen to write.
    async fn await_vacancy(&self, back_off: &mut Duration) {
        let mut last_slot = self.state().slot();
        let mut still_for = Duration::ZERO;
        loop {
            let (began, epoch) = (Instant::now(), self.state().epoch());
            let moved_on = |state: &State| (state.slot() != last_slot && state.sequencer().is_none()).then_some(());
            let _ = timeout(TICK, self.when(moved_on)).await;
            let (heard_epoch, heard_at) = *self.heard.lock();
            let known = self.state();
            if heard_epoch == epoch && known.sequencer().is_some() && heard_at.elapsed() < HEARTBEAT * 2 {
                (last_slot, still_for, *back_off) = (known.slot(), heard_at.elapsed(), Duration::ZERO);
                continue;
            }
            let Ok(state) = self.barrier().await else { continue };
            let moved = std::mem::replace(&mut last_slot, state.slot()) != state.slot();
            still_for = if moved { Duration::ZERO } else { still_for + began.elapsed().min(STEP_MAX) };
            let patience = match state.sequencer() {
                None => Duration::ZERO,
                Some(sequencer) if self.is_gone(sequencer).await => HEARTBEAT * 2 + *back_off,
                Some(_) => PATIENCE + *back_off,
            };
            let has_left = self.leaving.load(Ordering::SeqCst) && state.member(self.nonce()).is_none();
            if still_for >= patience + STAGGER * self.rank(&state) && !has_left {
                return;
            }
        }
    }

    /// How many candidates go before this one.
    fn rank(&self, state: &State) -> u32 {
        let sequencer = state.sequencer().map(|sequencer| sequencer.nonce);
        let candidates = state.members().filter(|member| !member.draining && Some(member.member.nonce()) != sequencer);
        candidates.take_while(|member| member.member.nonce() != self.nonce()).take(STAGGERED_MAX).count() as u32
    }

    /// Offers a takeover entry for the slot after the replica, which the caller has read to the journal's end.
    pub(super) async fn take_over(&self) -> Result<(), NodeError> {
        let view = self.view();
        let slot = view.next_slot();
        let key = keys::entry(slot);
        let draft = Draft::takeover(&view.state, self.host.now_ms(), self.process.clone());
        let draft = draft.map_err(|error| BucketError::damaged(&key, error))?;
        let proposal = view.propose(self.bucket(), self.nonce(), draft, Vec::new()).map_err(|flaw| flaw.at(&key))?;
        let stored = self.bucket().put(&key, proposal.object).await == Settled::Ours;
        // This process may have slept since it read the journal, while the slot was filled and collected.
        let floor = loop {
            match self.journal.read_floor().await {
                Ok(floor) => break floor.checkpoint.0,
                Err(_) => sleep(TICK).await,
            }
        };
        let facts = TakeoverFacts { journal_end: slot.0, entry_slot: proposal.view.state.slot().0, stored, floor };
        match unclean_recovery_commit_admission(facts) {
            TakeoverAdmission::Stands { .. } => self.advance(&proposal.view),
            TakeoverAdmission::Lost | TakeoverAdmission::BelowFloor => {
                while self.state().slot() < slot {
                    let _ = self.barrier().await;
                }
            }
        }
        Ok(())
    }
}
