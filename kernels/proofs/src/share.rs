//! The chains here are inductions: what a proof assumes before one event it asserts after it, so it holds after any
//! number of them. Unless a proof says otherwise, the settings and the time may change in any way between events.

use sakia_harness::{any, assume, cover, proofs, wide};
use sakia_kernels::share::RecordState::*;
use sakia_kernels::share::ShareEvent::*;
use sakia_kernels::share::*;

proofs!(
    share_record_transition_happens_exactly_when_the_state_allows_it,
    share_record_transition_locks_only_for_the_asker_and_for_the_whole_time,
    share_record_transition_counts_exactly_the_deliveries_that_were_not_undone,
    share_record_transition_finishes_exactly_what_is_accepted_skipped_or_given_up,
    share_record_transition_leaves_a_record_to_its_holder_until_it_lets_go_or_its_lock_ends,
    share_record_transition_then_undo_is_as_if_never_lent,
    share_record_transition_writes_one_dead_letter_for_a_give_up_and_no_other,
    share_record_transition_never_delivers_past_the_limit,
    share_record_transition_ends_a_record_that_nobody_acknowledges,
    share_offset_mutation_decision_admits_exactly_sound_changes_of_an_empty_share_group,
    share_prune_frontier_passes_exactly_the_finished_and_the_deleted,
    share_prune_frontier_never_moves_back,
    effective_share_backlog_is_the_due_records_less_the_finished,
    effective_share_backlog_never_wraps_around,
);

const NEW: ShareRecord = ShareRecord { state: Available, deliveries: 0 };

fn any_record() -> ShareRecord {
    let state = match any::<u8>() % 4 {
        0 => Available,
        1 => Acquired { member: any(), deadline_ms: any() },
        2 => Archiving { rejected: any() },
        _ => Final,
    };
    ShareRecord { state, deliveries: any() }
}

fn any_event() -> ShareEvent {
    let member = any();
    match any::<u8>() % 9 {
        0 => Acquire { member },
        1 => Accept { member },
        2 => Release { member },
        3 => Reject { member },
        4 => Renew { member },
        5 => Undo { member, delivery: any() },
        6 => Expire,
        7 => Skip,
        _ => Archive,
    }
}

fn any_rules() -> ShareRules {
    ShareRules { now_ms: any(), lock_ms: any(), delivery_limit: any(), has_dead_letter_topic: any() }
}

/// One event that did happen.
fn any_step(before: ShareRecord, rules: ShareRules) -> (ShareEvent, ShareRecord) {
    let event = any_event();
    let after = share_record_transition(before, event, rules);
    assume(after.is_some());
    (event, after.unwrap_or(before))
}

fn sender(event: ShareEvent) -> Option<u64> {
    match event {
        Acquire { member } | Accept { member } | Release { member } | Reject { member } | Renew { member } => {
            Some(member)
        }
        Undo { member, .. } => Some(member),
        Expire | Skip | Archive => None,
    }
}

fn is_archiving(record: ShareRecord) -> bool {
    matches!(record.state, Archiving { .. })
}

fn gives_up(before: ShareRecord, event: ShareEvent, rules: ShareRules) -> bool {
    let deliveries_left = wide(rules.delivery_limit) - wide(before.deliveries);
    matches!(event, Reject { .. }) | (matches!(event, Release { .. } | Expire) & (deliveries_left <= 0))
}

/// Final is final, and at any time a lent record can either be acknowledged or expire, never both.
fn share_record_transition_happens_exactly_when_the_state_allows_it() {
    let record = any_record();
    let event = any_event();
    let rules = any_rules();
    let undoes_last = matches!(event, Undo { delivery, .. } if (delivery > 0) & (delivery == record.deliveries));
    let is_allowed = match record.state {
        Available => matches!(event, Acquire { .. } | Skip) | undoes_last,
        Acquired { member, deadline_ms } => {
            let is_over = wide(deadline_ms) - wide(rules.now_ms) <= 0;
            let is_acknowledgement = matches!(event, Accept { .. } | Release { .. } | Reject { .. } | Renew { .. });
            let is_holders = sender(event) == Some(member);
            (is_holders & (undoes_last | (is_acknowledgement & !is_over))) | ((event == Expire) & is_over)
        }
        Archiving { .. } => event == Archive,
        Final => false,
    };
    assert_eq!(share_record_transition(record, event, rules).is_some(), is_allowed);
}

fn share_record_transition_locks_only_for_the_asker_and_for_the_whole_time() {
    let rules = any_rules();
    let (event, after) = any_step(any_record(), rules);
    assert_eq!(matches!(after.state, Acquired { .. }), matches!(event, Acquire { .. } | Renew { .. }));
    if let Acquired { member, deadline_ms } = after.state {
        assert!(sender(event) == Some(member));
        assert!(wide(deadline_ms) == (wide(rules.now_ms) + wide(rules.lock_ms)).clamp(wide(i64::MIN), wide(i64::MAX)));
    }
}

/// No limit lets a record come back with the highest count, so the count never saturates.
fn share_record_transition_counts_exactly_the_deliveries_that_were_not_undone() {
    let has_room = |record: ShareRecord| (record.state != Available) | (record.deliveries < u16::MAX);
    let before = any_record();
    assume(has_room(before));
    let (event, after) = any_step(before, any_rules());
    let change = wide(matches!(event, Acquire { .. })) - wide(matches!(event, Undo { .. }));
    assert!(wide(after.deliveries) - wide(before.deliveries) == change);
    assert!(has_room(NEW) & has_room(after));
}

fn share_record_transition_finishes_exactly_what_is_accepted_skipped_or_given_up() {
    let before = any_record();
    let rules = any_rules();
    let (event, after) = any_step(before, rules);
    let is_given_up = gives_up(before, event, rules);
    let is_done = matches!(event, Accept { .. } | Skip | Archive);
    assert_eq!(after.state == Final, is_done | (is_given_up & !rules.has_dead_letter_topic));
    assert_eq!(is_archiving(after), is_given_up & rules.has_dead_letter_topic);
    if let Archiving { rejected } = after.state {
        assert_eq!(rejected, matches!(event, Reject { .. }));
    }
}

/// Whatever others try within the lock changes nothing, so the holder can still finish the record after all of it.
fn share_record_transition_leaves_a_record_to_its_holder_until_it_lets_go_or_its_lock_ends() {
    let lending = any_rules();
    let (event, lent) = any_step(any_record(), lending);
    let (Acquire { member } | Renew { member }) = event else { return };
    let later = any_rules();
    assume(later.now_ms < i64::MAX);
    let is_within_lock = wide(later.now_ms) - wide(lending.now_ms) < wide(lending.lock_ms);
    let other = any_event();
    let happens = |event| share_record_transition(lent, event, later).is_some();
    assert!(!happens(other) | (sender(other) == Some(member)) | (other == Expire));
    assert!(!happens(Acquire { member }));
    assert_eq!(happens(Accept { member }), is_within_lock);
    assert_ne!(happens(Expire), is_within_lock);
}

/// Also if the lock has run out meanwhile, unless that gave the record up.
fn share_record_transition_then_undo_is_as_if_never_lent() {
    let before = ShareRecord { deliveries: any(), ..NEW };
    assume(before.deliveries < u16::MAX);
    let member = any();
    let Some(lent) = share_record_transition(before, Acquire { member }, any_rules()) else { panic!("not lent") };
    let expired = share_record_transition(lent, Expire, any_rules()).filter(|record| record.state == Available);
    let undo = Undo { member, delivery: lent.deliveries };
    assert!(share_record_transition(expired.unwrap_or(lent), undo, any_rules()) == Some(before));
    assert!(share_record_transition(before, undo, any_rules()).is_none());
    cover(expired.is_some());
}

/// The group has a dead-letter topic throughout.
fn share_record_transition_writes_one_dead_letter_for_a_give_up_and_no_other() {
    let is_sound = |record: ShareRecord, give_ups: i128, letters: i128| {
        let is_ended = is_archiving(record) | (record.state == Final);
        (give_ups <= wide(is_ended)) & (letters >= 0) & (give_ups - letters == wide(is_archiving(record)))
    };
    let before = any_record();
    let give_ups = wide(any::<bool>());
    let letters = wide(any::<bool>());
    assume(is_sound(before, give_ups, letters));
    let rules = ShareRules { has_dead_letter_topic: true, ..any_rules() };
    let (event, after) = any_step(before, rules);
    assert!(is_sound(NEW, 0, 0));
    assert!(is_sound(after, give_ups + wide(gives_up(before, event, rules)), letters + wide(event == Archive)));
    cover(event == Archive);
}

/// The limit stays the same. One that is lowered allows each record one more delivery at most.
fn share_record_transition_never_delivers_past_the_limit() {
    let rules = any_rules();
    assume(rules.delivery_limit > 0);
    let is_sound = |it: ShareRecord| wide(it.deliveries) + wide(it.state == Available) <= wide(rules.delivery_limit);
    let before = any_record();
    let (event, after) = any_step(before, rules);
    assert!(is_sound(NEW) & (is_sound(after) | !is_sound(before)));
    assert!((after.state != Available) | is_sound(after) | matches!(event, Undo { .. }));
}

/// Until the record is final there is a step that needs no acknowledgement, and each leaves fewer to take.
fn share_record_transition_ends_a_record_that_nobody_acknowledges() {
    let rules = any_rules();
    let steps_left = |record: ShareRecord| {
        let deliveries_left = wide(rules.delivery_limit) - wide(record.deliveries);
        match record.state {
            Available => 2 * deliveries_left.max(1) + 1,
            Acquired { .. } => 2 * deliveries_left.max(0) + 2,
            Archiving { .. } => 1,
            Final => 0,
        }
    };
    let before = any_record();
    let event = match before.state {
        Available => Acquire { member: any() },
        Acquired { deadline_ms, .. } if deadline_ms <= rules.now_ms => Expire,
        Archiving { .. } => Archive,
        Acquired { .. } | Final => return,
    };
    let after = share_record_transition(before, event, rules);
    assert!(after.is_some_and(|after| (0..steps_left(before)).contains(&steps_left(after))));
}

fn share_offset_mutation_decision_admits_exactly_sound_changes_of_an_empty_share_group() {
    let facts = OffsetMutationFacts { is_share_group: any(), members: any(), lowest_start: any() };
    let is_of_another_kind = facts.is_share_group == Some(false);
    let deletes_from_nothing = facts.is_share_group.is_none() & facts.lowest_start.is_none();
    let rules = [
        (!is_of_another_kind & !deletes_from_nothing, OffsetMutation::NotFound),
        (facts.members == 0, OffsetMutation::NotEmpty),
        (!facts.lowest_start.unwrap_or(0).is_negative(), OffsetMutation::NegativeOffset),
    ];
    let refusal = rules.iter().find(|(kept, _)| !kept).map(|&(_, refusal)| refusal);
    assert!(share_offset_mutation_decision(facts) == refusal.unwrap_or(OffsetMutation::Admit));
}

fn any_frontier() -> FrontierFacts {
    let facts = FrontierFacts { first_unfinished: any(), end: any(), log_start: any() };
    assume(facts.first_unfinished.is_none_or(|first| first < facts.end));
    facts
}

/// Whether the group has finished this offset and all before it.
fn is_finished_through(facts: FrontierFacts, offset: i64) -> bool {
    (offset < facts.end) & facts.first_unfinished.is_none_or(|first| offset < first)
}

fn share_prune_frontier_passes_exactly_the_finished_and_the_deleted() {
    let facts = any_frontier();
    let offset: i64 = any();
    assert_eq!(offset < share_prune_frontier(facts), is_finished_through(facts, offset) | (offset < facts.log_start));
}

/// Final records stay final, and neither the group's end nor the log's start falls.
fn share_prune_frontier_never_moves_back() {
    let before = any_frontier();
    let after = any_frontier();
    assume((after.end >= before.end) & (after.log_start >= before.log_start));
    assume(after.first_unfinished.is_none_or(|first| !is_finished_through(before, first)));
    assert!(share_prune_frontier(after) >= share_prune_frontier(before));
}

/// KIP-1226 counts from the other side: the log's end, less the start offset, less the finished records above that.
fn effective_share_backlog_is_the_due_records_less_the_finished() {
    let place = any_frontier();
    let start = share_prune_frontier(place);
    let (finished, due_end): (i64, i64) = any();
    let looked_at = (wide(place.end) - wide(start)).max(0);
    assume((place.log_start >= 0) & (0..=looked_at).contains(&wide(finished)));
    let unfinished = (looked_at - wide(finished)) as i64;
    let lag = effective_share_backlog(BacklogFacts { unfinished, end: place.end, log_start: place.log_start, due_end });
    // A group that has passed over records which are not due has looked beyond `due_end`.
    let end = due_end.max(place.end).max(start);
    assert!(wide(lag) == wide(end) - wide(start) - wide(finished));
    cover((finished > 0) & (lag > unfinished));
}

fn effective_share_backlog_never_wraps_around() {
    let facts = BacklogFacts { unfinished: any(), end: any(), log_start: any(), due_end: any() };
    assume(facts.unfinished >= 0);
    let lag = effective_share_backlog(facts);
    let has_seen_all = (facts.due_end <= facts.end) | (facts.due_end <= facts.log_start);
    assert!(lag >= facts.unfinished);
    assert_eq!(lag == 0, has_seen_all & (facts.unfinished == 0));
}
