//! Whom the sequencer hears, whom it evicts, and when it stands back. It is told the time and does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const AUDIBLE_WITHIN: Duration = Duration::from_secs(1);
const EVICT_AFTER: Duration = Duration::from_millis(2500);
/// A sequencer that hears too few pauses until this much silence, time enough for the others to win a slot.
const PAUSE_UNTIL: Duration = Duration::from_millis(4500);
/// A longer gap between looks is this process's own pause or stall, which is nobody else's silence.
pub(super) const STEP_MAX: Duration = Duration::from_millis(400);

#[derive(Debug, Default)]
pub(super) struct Roster {
    others: BTreeMap<u64, Voice>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Voice {
    silence: Duration,
    ever_heard: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Evict(Vec<u64>),
    /// Write nothing for now.
    Pause,
}

impl Roster {
    /// `deposed` fell silent before the takeover, and need not be waited for again.
    pub(super) fn new(deposed: Option<u64>) -> Self {
        Roster {
            others: deposed
                .map(|nonce| (nonce, Voice { silence: EVICT_AFTER, ever_heard: false }))
                .into_iter()
                .collect(),
        }
    }

    /// Counts a member as silent for long enough, unless it speaks before the next review.
    pub(super) fn give_up_on(&mut self, nonce: u64) {
        let voice = self.others.entry(nonce).or_default();
        voice.silence = voice.silence.max(EVICT_AFTER);
    }

    /// Accounts for `elapsed`, in which `heard` spoke. `members` are the members other than the sequencer.
    pub(super) fn review(
        &mut self,
        members: impl Iterator<Item = u64>,
        heard: &BTreeSet<u64>,
        elapsed: Duration,
    ) -> Verdict {
        let voice = |nonce: u64| match self.others.get(&nonce) {
            _ if heard.contains(&nonce) => Voice { silence: Duration::ZERO, ever_heard: true },
            Some(voice) => Voice { silence: voice.silence + elapsed.min(STEP_MAX), ..*voice },
            None => Voice::default(),
        };
        self.others = members.map(|nonce| (nonce, voice(nonce))).collect();
        let unheard = || self.others.iter().filter(|(_, voice)| !voice.ever_heard || voice.silence >= AUDIBLE_WITHIN);
        let silent_for =
            |limit| unheard().filter(|(_, voice)| voice.silence >= limit).map(|(nonce, _)| *nonce).collect();
        if unheard().count() * 2 <= self.others.len() + 1 {
            return Verdict::Evict(silent_for(EVICT_AFTER));
        }
        // It hears fewer than half the cluster, itself included: perhaps it is the one that is cut off.
        match unheard().map(|(_, voice)| voice.silence).min().unwrap_or_default() {
            shortest if shortest < AUDIBLE_WITHIN => Verdict::Evict(Vec::new()),
            shortest if shortest < PAUSE_UNTIL => Verdict::Pause,
            _ => Verdict::Evict(silent_for(PAUSE_UNTIL)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The verdicts of `steps` reviews, 100 ms apart.
    fn run(roster: &mut Roster, members: &[u64], heard: &[u64], steps: usize) -> Vec<Verdict> {
        let heard = heard.iter().copied().collect();
        (0..steps).map(|_| roster.review(members.iter().copied(), &heard, Duration::from_millis(100))).collect()
    }

    #[test]
    fn one_silent_member_of_three_is_evicted_with_no_pause() {
        let verdicts = run(&mut Roster::new(None), &[1, 2], &[1], 26);
        assert!(verdicts[..25].iter().all(|verdict| *verdict == Verdict::Evict(vec![])));
        assert_eq!(verdicts[25], Verdict::Evict(vec![2]));
    }

    #[test]
    fn a_sequencer_that_hears_nobody_pauses_before_it_evicts() {
        let verdicts = run(&mut Roster::new(Some(1)), &[1, 2], &[], 46);
        assert!(verdicts[..10].iter().all(|verdict| *verdict == Verdict::Evict(vec![])));
        assert!(verdicts[10..45].iter().all(|verdict| *verdict == Verdict::Pause));
        assert_eq!(verdicts[45], Verdict::Evict(vec![1, 2]));
    }

    #[test]
    fn the_deposed_sequencer_goes_as_soon_as_half_the_cluster_is_heard() {
        assert_eq!(run(&mut Roster::new(Some(1)), &[1, 2], &[2], 1), [Verdict::Evict(vec![1])]);
    }

    #[test]
    fn a_member_whose_port_is_closed_goes_at_once_unless_it_speaks() {
        let mut roster = Roster::new(None);
        roster.give_up_on(1);
        roster.give_up_on(2);
        assert_eq!(run(&mut roster, &[1, 2], &[2], 1), [Verdict::Evict(vec![1])]);
    }

    #[test]
    fn the_sequencers_own_long_sleep_evicts_nobody() {
        let mut roster = Roster::new(None);
        run(&mut roster, &[1], &[1], 1);
        assert_eq!(roster.review([1].into_iter(), &BTreeSet::new(), Duration::from_secs(3600)), Verdict::Evict(vec![]));
    }
}
