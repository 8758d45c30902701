//! The sequencer's work on pins: it makes and releases those of cuts and undeletes, ends those that have expired, and
//! puts the changes of forks' pins into the audit trail.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use sakia_archive::{ArchiveError, Moment};
use sakia_state::proto::{DeleteTopic, command, fork_fact, undelete_command};
use sakia_state::{Slot, State, WantedPin};
use sakia_wal::Finding;
use sakia_wal::journal::{PinRefused, Pins, View};
use sakia_wal::proto::Pin;
use tokio::time::sleep;

use crate::rewinder::{Rewinder, Task, unanswered};

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
const DAY_MS: i64 = 24 * 3600 * 1000;
/// A pin that is both may have been forgotten.
const OLD_MS: i64 = 7 * DAY_MS;
const LARGE_BYTES: u64 = 1 << 30;

/// With nothing to do it makes no request.
pub(crate) async fn keep(rewinder: Arc<Rewinder>) {
    let node = &rewinder.node;
    let mut pins = Pins::default();
    loop {
        sleep(CHECK_INTERVAL).await;
        if !node.is_sequencer() {
            pins = Pins::default();
        }
        rewinder.report(&pins);
        node.when(|state| state.is_sequencer(node.nonce()).then_some(())).await;
        let attempt = rewinder.tend(&mut pins).await;
        rewinder.note(Task::Pins, attempt).await;
    }
}

fn forgotten(pins: &[Pin], now_ms: i64) -> impl Iterator<Item = &Pin> {
    pins.iter().filter(move |pin| now_ms.saturating_sub(pin.created_ms) >= OLD_MS && pin.size_bytes >= LARGE_BYTES)
}

impl Rewinder {
    async fn tend(&self, pins: &mut Pins) -> Result<(), ArchiveError> {
        let journal = self.node.journal();
        if journal.known_floor().pins != pins.floor.pins {
            *pins = journal.read_pins().await?;
        }
        let state = self.node.state();
        for (actor, change) in journal.pin_changes(pins, state.audited_floor()).await? {
            self.execute(command::Kind::from(fork_fact::Kind::PinChanged(change)).by(actor)).await?;
        }
        // One that cannot be made holds up no other.
        let mut made = Ok(());
        for wanted in state.wanted_pins().filter(|wanted| pins.named(&wanted.name()).is_none()).collect::<Vec<_>>() {
            made = made.and(self.make(wanted, pins).await);
        }
        if !self.unwanted(pins, &state).is_empty() {
            // Only a state from after the pins were read has the facts for which they were made.
            let fresh = self.node.barrier().await.map_err(|_| unanswered())?;
            for pin in self.unwanted(pins, &fresh) {
                journal.release_pin(&pin.name, pin.is_for_fork().then(|| self.own_actor()).as_ref()).await?;
            }
            journal.read_floor().await?;
        }
        made
    }

    fn unwanted<'pins>(&self, pins: &'pins Pins, state: &State) -> Vec<&'pins Pin> {
        let now_ms = self.node.now().cluster_ms;
        let mut wanted: BTreeSet<String> = state.wanted_pins().map(WantedPin::name).collect();
        // A cut that is deleted must not take its snapshot from an undelete that has yet to share it.
        wanted.extend(state.undeletes().filter(|it| pins.named(&it.pin_name()).is_none()).map(|it| it.cut_pin.clone()));
        let is_unwanted = |pin: &&Pin| match pin.is_for_fork() {
            true => pin.expires_ms.is_some_and(|expires_ms| expires_ms <= now_ms),
            false => !wanted.contains(&pin.name),
        };
        pins.all.iter().filter(is_unwanted).collect()
    }

    async fn make(&self, wanted: WantedPin<'_>, pins: &Pins) -> Result<(), ArchiveError> {
        let (holder, cover) = match wanted {
            WantedPin::Cut(cut) => (format!("cut {}", cut.full_name()), None),
            WantedPin::Undelete(it) => (format!("undelete of {}", it.name()), pins.named(&it.cut_pin)),
        };
        let pin = Pin {
            name: wanted.name(),
            holder,
            slot: wanted.slot().0,
            created_ms: self.node.now().cluster_ms,
            created_wall_ms: self.node.now().wall_ms,
            ..cover.cloned().unwrap_or_default()
        };
        let view = if cover.is_some() { Ok(View::default()) } else { self.view_for(wanted).await };
        let pinned = match view {
            Err(ArchiveError::OutsideHistory(_)) => Err(PinRefused::TooLate),
            view => self.archive.pin(&view?, pin, None).await?,
        };
        // The next round must see it, or the pin that another has made.
        let fresh = self.node.journal().read_pins().await?;
        match (pinned, wanted) {
            (Ok(()), _) => Ok(()),
            _ if fresh.floor.pins != pins.floor.pins => Ok(()),
            (Err(refused), WantedPin::Cut(cut)) => {
                Err(ArchiveError::Refused(format!("{}: {refused}", cut.full_name())))
            }
            (Err(refused), WantedPin::Undelete(undelete)) => {
                tracing::warn!(topic = undelete.name(), %refused, "an undelete is given up");
                let cancel = undelete_command::Kind::Cancel(DeleteTopic { topic: undelete.topic_id().0 });
                self.execute(command::Kind::from(cancel).by(self.own_actor())).await.map(drop)
            }
        }
    }

    async fn view_for(&self, wanted: WantedPin<'_>) -> Result<View, ArchiveError> {
        let Slot(slot) = wanted.slot();
        let view = match wanted {
            WantedPin::Undelete(it) if it.until_deletion => {
                self.archive.before_deletion(Slot(slot), &it.source_name).await?
            }
            _ => self.archive.view_at(Moment::Entry(slot)).await?,
        };
        let topics = match wanted {
            WantedPin::Cut(cut) if cut.has_all_topics => return Ok(view),
            WantedPin::Cut(cut) => cut.topics.iter().map(|topic| topic.name.clone()).collect(),
            WantedPin::Undelete(undelete) => [undelete.source_name.clone()].into(),
        };
        self.archive.narrowed(&view, &topics).await
    }

    /// Only the sequencer has any to report.
    fn report(&self, pins: &Pins) {
        let now_ms = self.node.now().cluster_ms;
        let cuts = if self.node.is_sequencer() { self.node.state().cuts().count() } else { 0 };
        metrics::gauge!("sakia_cuts").set(cuts as f64);
        metrics::gauge!("sakia_pins").set(pins.all.len() as f64);
        metrics::gauge!("sakia_pinned_bytes").set(pins.all.iter().map(|pin| pin.size_bytes as f64).sum::<f64>());
        match forgotten(&pins.all, now_ms).min_by_key(|pin| pin.created_ms) {
            Some(oldest) => {
                let days = now_ms.saturating_sub(oldest.created_ms) / DAY_MS;
                let evidence =
                    format!("a pin has kept {} bytes for {days} days; see sakia pin list", oldest.size_bytes);
                self.node.findings().raise(Finding::PinOld, evidence);
            }
            None => self.node.findings().clear(Finding::PinOld),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pin_that_is_both_old_and_large_is_noted() {
        let pins = [(0, LARGE_BYTES), (1, LARGE_BYTES), (0, LARGE_BYTES - 1)];
        let pins = pins.map(|(created_ms, size_bytes)| Pin { created_ms, size_bytes, ..Pin::default() });
        assert_eq!(forgotten(&pins, OLD_MS).collect::<Vec<_>>(), [&pins[0]]);
    }
}
