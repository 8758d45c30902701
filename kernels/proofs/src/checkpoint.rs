use sakia_harness::{any, assume, cover, proofs, wide};
use sakia_kernels::checkpoint::*;

proofs!(
    history_window_start_is_the_latest_time_that_window_and_hold_allow,
    history_window_start_does_not_move_under_a_hold,
    checkpoint_floor_admission_keeps_floors_consecutive_rising_and_out_of_the_window,
    checkpoint_id_retained_keeps_exactly_what_the_floor_and_later_can_need,
);

fn any_hold() -> Option<HistoryHold> {
    if any() { Some(HistoryHold { start_ms: any(), until_ms: any() }) } else { None }
}

pub fn any_floor() -> FloorFacts {
    let ((slot, floor_slot, floor_number), (time_ms, window_start_ms), (audited_below, pin_wanted_at)) = any();
    FloorFacts { slot, time_ms, window_start_ms, floor_number, floor_slot, audited_below, pin_wanted_at }
}

fn history_window_start_is_the_latest_time_that_window_and_hold_allow() {
    let (now_ms, window_ms, time_ms): (i64, i64, i64) = any();
    let hold = any_hold();
    assume(time_ms > i64::MIN);
    let left_window = (window_ms >= 1) & (wide(now_ms) - wide(time_ms) >= wide(window_ms));
    let held = hold.is_some_and(|hold| (hold.until_ms > now_ms) & (time_ms > hold.start_ms));
    assert_eq!(time_ms <= history_window_start(now_ms, window_ms, hold), left_window & !held);
}

/// Whatever becomes of the window and of the clock meanwhile.
fn history_window_start_does_not_move_under_a_hold() {
    let start_ms = history_window_start(any(), any(), any_hold());
    let hold = HistoryHold { start_ms, until_ms: any() };
    let later_ms = any();
    assume(later_ms < hold.until_ms);
    assert!(history_window_start(later_ms, any(), Some(hold)) <= start_ms);
}

fn checkpoint_floor_admission_keeps_floors_consecutive_rising_and_out_of_the_window() {
    let facts = any_floor();
    let last_entry_let_go = wide(facts.slot) - 1;
    let audited = last_entry_let_go < wide(facts.audited_below);
    let may_go = audited & (last_entry_let_go < wide(facts.pin_wanted_at));
    let rise = wide(facts.slot) - wide(facts.floor_slot);
    let age_ms = wide(facts.window_start_ms) - wide(facts.time_ms);
    let number = checkpoint_floor_admission(facts);
    assert_eq!(number.is_some(), (rise >= 1) & (age_ms >= 0) & may_go & (facts.floor_number < u64::MAX));
    assert!(number.is_none_or(|number| wide(number) - wide(facts.floor_number) == 1));
}

fn checkpoint_id_retained_keeps_exactly_what_the_floor_and_later_can_need() {
    let (floor, slot, birth): (u64, u64, u64) = any();
    let kept = checkpoint_id_retained(CheckpointObject::Checkpoint { slot }, floor);
    assert_eq!(kept, wide(slot) - wide(floor) >= 0);

    // A part is listed by every checkpoint from one before its birth up to some last.
    let (first, last): (u64, u64) = any();
    assume((first < birth) & (first <= last));
    let lists = |slot| (first..=last).contains(&slot);
    let part_kept = checkpoint_id_retained(CheckpointObject::Part { birth, listed_by_floor: lists(floor) }, floor);
    assert!(!(kept & lists(slot)) | part_kept);
    // It goes once the floor has passed both its birth and its last use.
    assert!(!((floor > last) & (floor >= birth)) | !part_kept);
    cover(part_kept & !lists(floor));
}
