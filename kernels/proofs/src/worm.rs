use sakia_harness::{any, cover, proofs};
use sakia_kernels::worm::*;

proofs!(
    worm_object_set_decision_agrees_exactly_when_manifest_and_store_do,
    worm_signature_decision_trusts_exactly_a_good_signature_of_the_trusted_key,
);

fn worm_object_set_decision_agrees_exactly_when_manifest_and_store_do() {
    let (listed, was_read): (Option<(u64, Bits256)>, bool) = any();
    let stored = if any() { listed } else { any() };
    let stored_digest = stored.filter(|_| was_read).map(|(_, digest)| digest);
    let listed_bytes = listed.map(|(bytes, _)| bytes);
    let stored_bytes = stored.map(|(bytes, _)| bytes);
    let decision = worm_object_set_decision(ObjectSetFacts { listed, stored_bytes, stored_digest });
    assert_eq!(decision == ObjectSet::Agrees, (listed == stored) & (was_read | stored.is_none()));
    assert_eq!(decision == ObjectSet::Unread, !was_read & stored.is_some() & (listed_bytes == stored_bytes));
    assert_eq!(decision == ObjectSet::Missing, listed.is_some() & stored.is_none());
    assert_eq!(decision == ObjectSet::Added, listed.is_none() & stored.is_some());
    cover((decision == ObjectSet::Altered) & (listed_bytes == stored_bytes));
}

fn worm_signature_decision_trusts_exactly_a_good_signature_of_the_trusted_key() {
    let trusted: Bits256 = any();
    let signer = if any() { Some((trusted, any())) } else { any() };
    let decision = worm_signature_decision(signer, trusted);
    assert_eq!(decision == Signature::Trusted, signer == Some((trusted, true)));
    assert_eq!(decision == Signature::Unsigned, signer.is_none());
    assert_eq!(decision == Signature::Forged, signer.is_some_and(|(_, holds)| !holds));
    cover(decision == Signature::Stranger);
}
