use sakia_harness::{Function, any, assume, cover, proofs, wide, with_invariant};
use sakia_kernels::freeze::*;

use crate::{any_range, holds};

proofs!(
    freeze_scope_decision_gives_the_narrowest_freeze_that_covers_the_topic,
    freeze_refuses_exactly_what_loses_an_offset_or_adds_a_record,
    freeze_signature_decision_takes_exactly_a_recent_signature_of_a_trusted_key,
    freeze_signature_decision_takes_no_signature_again_once_its_step_is_undone,
);

fn freeze_scope_decision_gives_the_narrowest_freeze_that_covers_the_topic() {
    let frozen = Function::any(|_| any::<bool>());
    let (has_literal, name_len, other): (bool, usize, usize) = any();
    let covers = (other <= name_len) & frozen.at(other);
    let passed_none = |len: usize| (len <= name_len) & (!covers | (other <= len));
    match with_invariant(passed_none, || freeze_scope_decision(has_literal, name_len, |len| frozen.at(len))) {
        Some(FreezeScope::Literal) => assert!(has_literal),
        Some(FreezeScope::Prefix(len)) => assert!(!has_literal & frozen.at(len) & passed_none(len)),
        None => assert!(!has_literal & !covers),
    }
}

fn freeze_refuses_exactly_what_loses_an_offset_or_adds_a_record() {
    let (before, after, markers) = (any_range(), any_range(), any::<u32>());
    assert!(freeze_refuses(LogChange { before, after: None, markers }));
    assume((before.base <= before.end) & (before.base <= after.base) & (after.base <= after.end));
    let refuses = freeze_refuses(LogChange { before, after: Some(after), markers });
    let offset = any();
    assert!(refuses | !holds(before, offset) | holds(after, offset));
    let added = wide(after.end) - wide(before.end);
    assert_eq!(!refuses, (after.base == before.base) & (0..=wide(u64::from(markers))).contains(&added));
}

fn any_signature() -> SignatureFacts {
    let ((is_trusted, holds), (signed_ms, now_ms), (seen_slot, undone_slot, slot)) = any();
    SignatureFacts { is_trusted, holds, signed_ms, now_ms, seen_slot, undone_slot, slot }
}

fn freeze_signature_decision_takes_exactly_a_recent_signature_of_a_trusted_key() {
    let it = any_signature();
    let is_recent = (-300_000..=300_000).contains(&(wide(it.now_ms) - wide(it.signed_ms)));
    let is_fresh = is_recent & (it.undone_slot..it.slot).contains(&it.seen_slot);
    match freeze_signature_decision(it) {
        SignatureVerdict::Fresh => assert!(it.is_trusted & it.holds & is_fresh),
        SignatureVerdict::Stranger => assert!(!it.is_trusted),
        SignatureVerdict::Forged => assert!(it.is_trusted & !it.holds),
        SignatureVerdict::Stale => assert!(it.is_trusted & it.holds & !is_fresh),
    }
}

fn freeze_signature_decision_takes_no_signature_again_once_its_step_is_undone() {
    let first = any_signature();
    let again = SignatureFacts { signed_ms: first.signed_ms, seen_slot: first.seen_slot, ..any_signature() };
    assume((freeze_signature_decision(first) == SignatureVerdict::Fresh) & (again.undone_slot >= first.slot));
    let verdict = freeze_signature_decision(again);
    assert!(verdict != SignatureVerdict::Fresh);
    cover(verdict == SignatureVerdict::Stale);
}
