use sakia_harness::{Table, any, any_of, assume, cover, proofs, with_invariant};
use sakia_kernels::authz::LoginPhase::*;
use sakia_kernels::authz::RequestKind::*;
use sakia_kernels::authz::*;

proofs!(
    acl_decision_needs_an_allow_and_no_deny_in_any_order,
    acl_resource_match_covers_exactly_equal_or_longer_names,
    acl_operation_match_implies_only_describing_and_only_when_allowing,
    request_auth_admission_serves_data_only_under_a_live_login,
    scram_alteration_decision_stores_exactly_sound_credentials
);

fn acl_decision_needs_an_allow_and_no_deny_in_any_order() {
    // Either may lie past the end, for a list with no such ACL.
    let (first_deny, first_allow, superuser): (usize, usize, bool) = any();
    let acls = Table::any(|index| {
        let (denies, allows): (bool, bool) = any();
        let from = |first: usize, later: bool| (index == first) | ((index > first) & later);
        (from(first_deny, denies), from(first_allow, allows))
    });
    let effect_at = |index| match acls.at(index) {
        (true, _) => AclEffect::Deny,
        (_, true) => AclEffect::Allow,
        _ => AclEffect::Silent,
    };
    let exact = |(read, allowed): (usize, bool)| (read <= first_deny) & (allowed == (first_allow < read));
    let allowed = with_invariant(exact, || acl_decision(superuser, acls.len, effect_at));

    assert_eq!(allowed, superuser | ((first_deny >= acls.len) & (first_allow < acls.len)));
    cover(!allowed & (first_allow < first_deny) & (first_deny < acls.len));
}

fn acl_resource_match_covers_exactly_equal_or_longer_names() {
    // The two agree below `common`, and differ at it if both are that long.
    let (common, pattern_type): (usize, i32) = any();
    let pattern = Table::any(|_| any::<u8>());
    let name = Table::any(|index| {
        let byte: u8 = any();
        if index >= pattern.len || index > common {
            return byte;
        }
        let theirs = pattern.at(index);
        assume((index < common) | (byte != theirs));
        if index < common { theirs } else { byte }
    });
    let matches = with_invariant(
        |agreed: usize| agreed <= common,
        || acl_resource_match(pattern_type, pattern.len, |index| pattern.at(index), name.len, |index| name.at(index)),
    );

    let begins_with = common.min(name.len) >= pattern.len;
    let equal = begins_with & (name.len <= pattern.len);
    let star = pattern.len == 1 && pattern.at(0) == 42;
    assert_eq!(matches, ((pattern_type == 3) & (equal | star)) | ((pattern_type == 4) & begins_with));
    cover(matches & (pattern.len > 1 << 40));
}

fn acl_operation_match_implies_only_describing_and_only_when_allowing() {
    let (stated, allows, asked): (i32, bool, i32) = any();
    let named = (stated == 2) | (stated == asked);
    let describes = (asked == 8) & (3..=7).contains(&stated) & (stated != 5);
    let describes_configs = (asked == 10) & (stated == 11);
    let matches = acl_operation_match(OperationFacts { stated, allows, asked });
    assert_eq!(matches, named | (allows & (describes | describes_configs)));
}

fn request_auth_admission_serves_data_only_under_a_live_login() {
    let phase = any_of(&[NotNeeded, AwaitingHandshake, Exchanging, LoggedIn, Failed]);
    let request = any_of(&[ApiVersions, SaslHandshake, SaslAuthenticate, Other]);
    let (age_ms, lifetime_ms): (u64, u64) = any();
    let admission = request_auth_admission(AdmissionFacts { phase, request, age_ms, lifetime_ms });

    let entitled = (phase == NotNeeded) | ((phase == LoggedIn) & (lifetime_ms.saturating_sub(age_ms) > 0));
    let served = match request {
        Other => entitled,
        ApiVersions => entitled | (phase == AwaitingHandshake),
        SaslHandshake => (phase == AwaitingHandshake) | (phase == LoggedIn),
        SaslAuthenticate => phase == Exchanging,
    };
    assert_eq!(admission == AuthAdmission::Serve, served);
    assert_eq!(admission == AuthAdmission::Close, !served & !entitled);
}

fn scram_alteration_decision_stores_exactly_sound_credentials() {
    use ScramAlteration::*;
    let ((name_bytes, salt_bytes, key_bytes), (mechanism, iterations)): ((usize, usize, usize), (i32, i32)) = any();
    let (repeated, exists, deletes): (bool, bool, bool) = any();
    let facts = AlterationFacts { name_bytes, mechanism, repeated, exists, deletes, iterations, salt_bytes, key_bytes };
    let decision = scram_alteration_decision(facts);

    let named = name_bytes.wrapping_sub(1) < 256;
    let known = (mechanism == 1) | (mechanism == 2);
    let costly_enough = (iterations as u32).wrapping_sub(1 << 12) <= 3 << 12;
    let shaped = (salt_bytes.wrapping_sub(1) < 256) & (key_bytes as i128 == i128::from(mechanism) << 5);
    let addressed = named & known & !repeated;
    assert_eq!(decision == Store, addressed & !deletes & costly_enough & shaped);
    assert_eq!(decision == Delete, addressed & deletes & exists);
    assert_eq!(decision == NotFound, addressed & deletes & !exists);
    assert_eq!(decision == BadName, !named);
    assert_eq!(decision == UnknownMechanism, named & !known);
    assert_eq!(decision == Repeated, named & known & repeated);
    assert_eq!(decision == BadIterations, addressed & !deletes & !costly_enough);
}
