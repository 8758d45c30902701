use sakia_harness::{Function, Table, any, assume, cover, proofs, with_invariant};
use sakia_kernels::coordinator::CoordinatorAdmission::*;
use sakia_kernels::coordinator::*;

proofs!(find_coordinator_admission_is_retried_only_if_it_can_succeed, java_string_hash_partition_agrees_with_java);

fn find_coordinator_admission_is_retried_only_if_it_can_succeed() {
    let facts = CoordinatorFacts { key_type: any(), key_bytes: any(), group_id_bytes_max: any(), live_brokers: any() };
    let admission = find_coordinator_admission(facts);

    let group = facts.key_type == 0;
    let transaction = facts.key_type == 1;
    let fits = facts.group_id_bytes_max.checked_sub(facts.key_bytes).is_some();
    let servable = transaction | (group & fits);
    assert_eq!(admission == Admit, servable & (facts.live_brokers >= 1));
    assert_eq!(admission == NotAvailable, servable & (facts.live_brokers < 1));
    assert_eq!(admission == InvalidGroupId, group & !fits);
}

/// `hashes.at(n)` is `String.hashCode()` of the first `n` units.
fn java_string_hash_partition_agrees_with_java() {
    let hashes = Function::any(|_| any::<i32>());
    assume(hashes.at(0) == 0);
    let units = Table::any(|index| {
        let unit: u16 = any();
        let before: i64 = hashes.at(index).into();
        assume(hashes.at(index + 1) == ((before << 5) - before + i64::from(unit)) as i32);
        unit
    });
    let partitions: u32 = any();
    let exact = |(count, hash): (usize, i32)| hashes.at(count) == hash;
    let found = with_invariant(exact, || java_string_hash_partition(units.len, |index| units.at(index), partitions));

    let hash = i64::from(hashes.at(units.len));
    let magnitude = (hash.max(-hash) & 0x7fff_ffff) as u32;
    assert_eq!(found, (partitions > 0).then(|| magnitude % partitions));
    assert!(found.is_none_or(|partition| partition < partitions));
    cover((units.len > 1 << 40) & (hash == i64::from(i32::MIN)));
}
