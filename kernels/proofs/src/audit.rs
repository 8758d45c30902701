use sakia_harness::{any, cover, proofs, wide};
use sakia_kernels::audit::*;

proofs!(
    audit_checkpoint_admission_signs_past_an_untrusted_object_only_on_the_operators_word,
    audit_checkpoint_admission_vouches_for_exactly_the_checked_and_the_own_events,
    audit_checkpoint_admission_walks_to_the_accepted_object_and_no_further,
);

fn any_facts() -> AuditFacts {
    let (newest, reached_events, last_foreign_event) = any();
    let reached = (any(), any());
    let accepted = if any() { Some(reached) } else { any() };
    AuditFacts { newest, reached, reached_events, is_trusted: any(), accepted, last_foreign_event }
}

fn audit_checkpoint_admission_signs_past_an_untrusted_object_only_on_the_operators_word() {
    let facts = any_facts();
    let (number, hash) = facts.reached;
    let passed = wide(facts.newest) - wide(number);
    let needs_word = (passed != 0) | ((facts.newest > 0) & !facts.is_trusted);
    let has_word = facts.accepted.is_some_and(|it| (it.0 == number) & (it.1.0 == hash.0) & (it.1.1 == hash.1));
    let signs = matches!(audit_checkpoint_admission(facts), AuditAdmission::Sign { .. });
    assert_eq!(signs, has_word | !needs_word);
    cover(signs & (passed > 0));
}

fn audit_checkpoint_admission_vouches_for_exactly_the_checked_and_the_own_events() {
    let facts = any_facts();
    let event: u64 = any();
    if let AuditAdmission::Sign { unvouched_after, unvouched_through } = audit_checkpoint_admission(facts) {
        let is_vouched = (event <= unvouched_after) | (event > unvouched_through);
        assert_eq!(is_vouched, (event <= facts.reached_events) | (event > facts.last_foreign_event));
        assert!(unvouched_after <= unvouched_through);
    }
}

fn audit_checkpoint_admission_walks_to_the_accepted_object_and_no_further() {
    let facts = any_facts();
    let steps_left = facts.accepted.map_or(0, |(accepted, _)| wide(facts.reached.0) - wide(accepted));
    let looks_back = audit_checkpoint_admission(facts) == AuditAdmission::LookBack;
    assert_eq!(looks_back, (steps_left >= 1) & !facts.is_trusted);
}
