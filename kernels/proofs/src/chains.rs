//! What holds between kernels, when one's decision becomes the next one's facts.

use sakia_harness::{Table, any, any_of, assume, cover, proofs};
use sakia_kernels::OffsetRange;
use sakia_kernels::broker::*;
use sakia_kernels::diskless::*;
use sakia_kernels::journal::*;
use sakia_kernels::lookup::*;
use sakia_kernels::offset_allocator::*;
use sakia_kernels::produce::*;
use sakia_kernels::producer::*;

use crate::broker::{any_fetch, any_trim};
use crate::diskless::{any_rest, any_step};
use crate::journal::{any_link_near, any_tip};
use crate::produce::any_batch;
use crate::producer::{Sent, any_window};
use crate::{any_range, holds};

proofs!(
    reservations_abut_and_never_share_an_offset,
    an_admitted_batch_is_acknowledged_and_read_back_at_the_same_offsets,
    batches_tile_their_extent,
    a_retry_of_an_appended_batch_is_a_duplicate,
    producer_id_blocks_never_share_an_id,
    a_new_epoch_fences_the_old_one,
    a_trimmed_offset_is_never_fetched,
    a_trimmed_offset_is_never_listed,
    a_repeated_trim_changes_nothing,
    a_committed_read_takes_nothing_from_an_open_transaction,
    a_takeover_readies_its_writer_and_fences_the_old_sequencer,
    a_reload_starts_above_the_collected_slot,
);

fn reservations_abut_and_never_share_an_offset() {
    let start = any();
    let Some(first) = reserve_offsets(start, any()) else { return };
    let Some(frontier) = wal_reservation_frontier(start, first) else { panic!("the first reservation was refused") };
    let Some(second) = reserve_offsets(frontier, any()) else { return };
    assert_eq!(wal_reservation_frontier(frontier, second), Some(second.end));

    let offset = any();
    assert!(!(holds(first, offset) && holds(second, offset)));
    assert_eq!((start..second.end).contains(&offset), holds(first, offset) || holds(second, offset));
    // Neither can be applied twice, or out of turn.
    assert_eq!(wal_reservation_frontier(frontier, first), None);
    assert_eq!(wal_reservation_frontier(start, second), None);
}

fn an_admitted_batch_is_acknowledged_and_read_back_at_the_same_offsets() {
    let batch = any_batch();
    let log_end = any();
    let bytes = any();
    assume(produce_batch_admission(batch) != BatchAdmission::Refused && bytes > 0);
    let Some(offsets) = reserve_offsets(log_end, batch.record_count.into()) else { return };
    assert_eq!(offsets.base + i64::from(batch.last_offset_delta), offsets.end - 1);
    assert_eq!(wal_reservation_response(batch.record_count.into(), offsets), Some(offsets));

    assert_eq!(produce_durability_frontier(offsets, log_end), Durability::NotDurable);
    let stored = wal_reservation_frontier(log_end, offsets).map(|end| produce_durability_frontier(offsets, end));
    assert_eq!(stored, Some(Durability::Durable { base_offset: log_end }));

    let read = exact_wal_batch_range(ExtentRest { offsets, bytes }, batch.record_count, bytes);
    assert_eq!(read.map(|(range, rest)| (range, rest.bytes)), Some((offsets, 0)));
}

fn batches_tile_their_extent() {
    let extent = any_rest();
    let Some((first, rest)) = exact_wal_batch_range(extent, any(), any()) else { return };
    let next = exact_wal_batch_range(rest, any(), any());
    if rest.bytes == 0 {
        assert!(first == extent.offsets && next.is_none());
    } else if let Some((second, rest)) = next {
        assert_eq!(second.base, first.end);
        assert_eq!(rest.bytes == 0, OffsetRange { base: first.base, end: second.end } == extent.offsets);
    }
}

/// Up to four more batches may have been appended meanwhile.
fn a_retry_of_an_appended_batch_is_a_duplicate() {
    let sent = Sent::any();
    let mut window = any_window();
    let Sent { base_sequence, last_offset_delta, base_offset } = sent;
    let facts =
        ProducerFacts { window: None, history_complete: any(), epoch: window.epoch, base_sequence, last_offset_delta };
    let last_sequence = increment_sequence(base_sequence, last_offset_delta);
    let remembered = RememberedBatch { last_sequence, last_offset_delta, base_offset };
    let age = any_of(&[0, 1, 2, 3, 4]);
    match age {
        0 => window.newest = remembered,
        _ => window.older[age - 1] = Some(remembered),
    }
    let retry = producer_decision(ProducerFacts { window: Some(window), ..facts });
    let ProducerDecision::Duplicate { position, base_offset: answered } = retry else { panic!("not seen as a repeat") };
    // A newer batch can match first only if the sequence has wrapped all the way round.
    assert!(position < age || (position == age && answered == base_offset));
}

fn producer_id_blocks_never_share_an_id() {
    let Some(first) = producer_id_block_allocation(any(), any()) else { return };
    let Some(second) = producer_id_block_allocation(first.next, any()) else { return };
    let id = any();
    assume((first.first..first.next).contains(&id));
    assert!(id >= 0 && !(second.first..second.next).contains(&id));
}

fn a_new_epoch_fences_the_old_one() {
    let old: i16 = any();
    let Some(new) = exact_epoch_successor(old.into(), i16::MAX.into()) else { return };
    let Ok(epoch) = i16::try_from(new) else { panic!("the new epoch does not fit the protocol") };
    let window = Some(ProducerWindow { epoch, ..any_window() });
    let facts =
        ProducerFacts { window, history_complete: any(), epoch: old, base_sequence: any(), last_offset_delta: any() };
    assert_eq!(producer_decision(facts), ProducerDecision::Fenced);
}

/// A partition, and its log start after a DeleteRecords that succeeded.
fn any_trimmed() -> Option<(TrimFacts, i64)> {
    let trim = any_trim();
    assume(0 <= trim.log_start && trim.log_start <= trim.high_watermark);
    match delete_records_trim_decision(trim) {
        TrimDecision::Advance { log_start } | TrimDecision::Unchanged { log_start } => Some((trim, log_start)),
        TrimDecision::PolicyViolation | TrimDecision::OutOfRange => None,
    }
}

/// Whether an offset was gone before a trim, or the trim asked for it to go and it was due.
fn deleted(trim: TrimFacts, offset: i64) -> bool {
    let is_asked_for = (offset < trim.requested) | ((trim.requested == -1) & (offset < trim.high_watermark));
    (offset < trim.log_start) | (is_asked_for & (offset < trim.delivery_watermark))
}

fn a_trimmed_offset_is_never_fetched() {
    let Some((trim, log_start)) = any_trimmed() else { return };
    let fetch = FetchFacts { log_start, high_watermark: trim.high_watermark, ..any_fetch() };
    let kept = !deleted(trim, fetch.fetch_offset) & (fetch.fetch_offset <= trim.high_watermark);
    let view = fetch_visibility(fetch);
    assert!(view.in_range == kept && view.read_limit >= log_start);
}

fn a_trimmed_offset_is_never_listed() {
    let Some((trim, log_start)) = any_trimmed() else { return };
    let read_limit = any();
    // The proof above shows this of the limit that `fetch_visibility` gives.
    assume(read_limit >= log_start);
    let kind = list_offsets_kind(any(), any());
    let facts = SelectionFacts { kind, log_start, read_limit, tiered_end: any(), found: any() };
    assert!(!list_offsets_selection_decision(facts).is_some_and(|offset| deleted(trim, offset)));
}

fn a_repeated_trim_changes_nothing() {
    let Some((trim, log_start)) = any_trimmed() else { return };
    assert_eq!(delete_records_trim_decision(TrimFacts { log_start, ..trim }), TrimDecision::Unchanged { log_start });
}

fn a_committed_read_takes_nothing_from_an_open_transaction() {
    let fetch = any_fetch();
    assume(fetch.log_start <= fetch.high_watermark);
    let view = fetch_visibility(fetch);
    assume(view.in_range);
    let batch = any_range();
    let step = BatchStepFacts { batch, fetch_offset: fetch.fetch_offset, read_limit: view.read_limit, ..any_step() };
    let record = any();
    assume(matches!(diskless_batch_step(step), BatchStep::Take { .. }) && holds(batch, record));
    assert!(record < fetch.high_watermark);
    assert!(!fetch.read_committed || fetch.first_unstable.is_none_or(|first| record < first));
    cover(fetch.read_committed && fetch.first_unstable.is_some());
}

fn a_takeover_readies_its_writer_and_fences_the_old_sequencer() {
    let old = any_tip();
    assume(old.epoch < old.next_slot);
    let takeover = ChainLink { takeover: true, ..any_link_near(old) };
    let Ok(new) = chain_step(old, takeover) else { return };
    let facts = TakeoverFacts { journal_end: old.next_slot, entry_slot: takeover.slot, stored: true, floor: any() };
    let TakeoverAdmission::Stands { epoch } = unclean_recovery_commit_admission(facts) else { return };

    let readiness = |own_epoch, tip: ChainTip| {
        wal_reservation_epoch_ready(EpochFacts { own_epoch, state_epoch: tip.epoch, next_slot: tip.next_slot })
    };
    assert_eq!(readiness(epoch, old), EpochReadiness::Behind);
    assert_eq!(readiness(epoch, new), EpochReadiness::Ready);
    assert_eq!(readiness(old.epoch, new), EpochReadiness::Deposed);
    // What was assumed of the old tip holds of the new one, and so of every later one.
    assert!(old.epoch < new.epoch && new.epoch < new.next_slot);

    let late = ChainLink { epoch: old.epoch, ..any_link_near(new) };
    assert!(chain_step(new, late).is_err());
    let stream =
        StreamFacts { next_slot: new.next_slot, known_epoch: epoch, entry_slot: late.slot, entry_epoch: late.epoch };
    assert_ne!(replica_fetch_mutation(stream), StreamMutation::Apply);
}

/// So replay always advances: under the same floor, the reader is never sent back to a checkpoint again.
fn a_reload_starts_above_the_collected_slot() {
    let (slot, floor) = any();
    assume(replay_cursor_decision(slot, SlotContent::Missing, Some(floor)) == ReplayStep::Reload);
    let checkpoints = Table::any(|_| any::<u64>());
    let Some(index) = latest_checkpoint_index(checkpoints.len, |at| checkpoints.at(at), floor, any()) else { return };
    let later = any();
    assume(later >= checkpoints.at(index));
    assert!(later > slot);
    assert_eq!(replay_cursor_decision(later, SlotContent::Missing, Some(floor)), ReplayStep::AtEnd);
}
