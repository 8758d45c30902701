use sakia_harness::{Table, any, any_of, assume, cover, proofs, wide, with_invariant};
use sakia_kernels::journal::*;

proofs!(
    chain_step_accepts_exactly_the_successor,
    replay_cursor_decision_believes_nothing_below_the_floor,
    replica_fetch_mutation_applies_exactly_the_next_entry_of_its_epoch,
    unclean_recovery_commit_admission_stands_only_on_the_journal_end,
    latest_checkpoint_index_finds_the_newest_usable,
);

pub fn any_tip() -> ChainTip {
    ChainTip { next_slot: any(), epoch: any(), writer: any(), time_ms: any(), hash: any() }
}

pub fn any_link() -> ChainLink {
    ChainLink {
        slot: any(),
        epoch: any(),
        writer: any(),
        time_ms: any(),
        takeover: any(),
        previous_hash: any(),
        hash: any(),
    }
}

/// Like `any_link`, but often the successor of `tip`, which samples would otherwise hardly ever be.
pub fn any_link_near(tip: ChainTip) -> ChainLink {
    let link = any_link();
    if any() { ChainLink { slot: tip.next_slot, previous_hash: tip.hash, ..link } } else { link }
}

fn chain_step_accepts_exactly_the_successor() {
    let tip = any_tip();
    let link = any_link_near(tip);
    let in_turn = link.slot == tip.next_slot && u64::try_from(wide(link.slot) + 1).is_ok();
    let linked = link.previous_hash == tip.hash;
    let by_sequencer = !link.takeover && (link.epoch, link.writer) == (tip.epoch, tip.writer);
    let authorised = by_sequencer || (link.takeover && link.epoch == tip.next_slot);
    let on_time = wide(link.time_ms) - wide(tip.time_ms) >= 0;
    match chain_step(tip, link) {
        Ok(next) => {
            assert!(in_turn && linked && authorised && on_time);
            assert_eq!(wide(next.next_slot), wide(tip.next_slot) + 1);
            assert!((next.epoch, next.writer, next.time_ms) == (link.epoch, link.writer, link.time_ms));
            assert_eq!(next.hash, link.hash);
        }
        Err(ChainBreak::Slot) => assert!(!in_turn),
        Err(ChainBreak::Hash) => assert!(!linked),
        Err(ChainBreak::Epoch) => assert!(!authorised),
        Err(ChainBreak::Time) => assert!(!on_time),
    }
}

fn replay_cursor_decision_believes_nothing_below_the_floor() {
    let content = any_of(&[SlotContent::Entry, SlotContent::Takeover, SlotContent::Missing, SlotContent::Broken]);
    let (slot, floor): (u64, Option<u64>) = any();
    let doubtful = content != SlotContent::Entry;
    let collected = floor.is_some_and(|floor| (0..floor).contains(&slot));
    let kept = floor.is_some() && !collected;
    match replay_cursor_decision(slot, content, floor) {
        ReplayStep::Apply => assert!(!doubtful || (kept && content == SlotContent::Takeover)),
        // So a reader that has read the floor always gets further.
        ReplayStep::ReadFloor => assert!(doubtful && floor.is_none()),
        ReplayStep::Reload => assert!(doubtful && collected),
        ReplayStep::AtEnd => assert!(kept && content == SlotContent::Missing),
        ReplayStep::Damaged => assert!(kept && content == SlotContent::Broken),
    }
}

fn replica_fetch_mutation_applies_exactly_the_next_entry_of_its_epoch() {
    let facts = StreamFacts { next_slot: any(), known_epoch: any(), entry_slot: any(), entry_epoch: any() };
    let slots_ahead = wide(facts.entry_slot) - wide(facts.next_slot);
    let epochs_ahead = wide(facts.entry_epoch) - wide(facts.known_epoch);
    match replica_fetch_mutation(facts) {
        StreamMutation::Apply => assert!(slots_ahead == 0 && epochs_ahead == 0),
        StreamMutation::Ignore => assert!(slots_ahead < 0),
        StreamMutation::StaleEpoch => assert!(slots_ahead >= 0 && epochs_ahead < 0),
        StreamMutation::CatchUp => assert!(slots_ahead.min(epochs_ahead) >= 0 && slots_ahead + epochs_ahead > 0),
    }
}

fn unclean_recovery_commit_admission_stands_only_on_the_journal_end() {
    let facts = TakeoverFacts { journal_end: any(), entry_slot: any(), stored: any(), floor: any() };
    let collected = (0..facts.floor).contains(&facts.entry_slot);
    let won = facts.stored.then_some(facts.entry_slot) == Some(facts.journal_end);
    let leaves_a_gap = wide(facts.entry_slot) - wide(facts.journal_end) >= 1;
    match unclean_recovery_commit_admission(facts) {
        TakeoverAdmission::Stands { epoch } => assert!(won && !collected && epoch == facts.journal_end),
        TakeoverAdmission::Lost => assert!(!won && !collected && !leaves_a_gap),
        TakeoverAdmission::BeyondEnd => assert!(!collected && leaves_a_gap),
        TakeoverAdmission::BelowFloor => assert!(collected),
    }
}

fn latest_checkpoint_index_finds_the_newest_usable() {
    let slots = Table::any(|_| any::<u64>());
    let (floor, slot_max, other): (u64, u64, usize) = any();
    let usable = |index| (floor..=slot_max).contains(&slots.at(index));
    // Of equal slots the first wins.
    let beats_other =
        |best: usize| slots.at(best) > slots.at(other) || (slots.at(best) == slots.at(other) && best <= other);
    let best_so_far =
        |(seen, best): (usize, Option<usize>)| other >= seen || !usable(other) || best.is_some_and(beats_other);

    let best = with_invariant(best_so_far, || latest_checkpoint_index(slots.len, |at| slots.at(at), floor, slot_max));
    assert!(best.is_none_or(usable));
    assume(other < slots.len && usable(other));
    assert!(best.is_some_and(beats_other));
    cover(slots.len == usize::MAX);
}
