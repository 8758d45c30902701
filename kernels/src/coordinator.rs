//! Which broker coordinates a key.

use crate::iterate::iterate;

/// One key of a FindCoordinator request.
#[derive(Debug, Clone, Copy)]
pub struct CoordinatorFacts {
    /// 0 for a group and 1 for a transactional id. Share groups, 2, are not served.
    pub key_type: i8,
    pub key_bytes: usize,
    pub group_id_bytes_max: usize,
    pub live_brokers: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CoordinatorAdmission {
    Admit,
    UnknownKeyType,
    InvalidGroupId,
    /// The only refusal that clients retry.
    NotAvailable,
}

/// Whether a key is given a coordinator. A key that can never have one is not told to try again.
pub fn find_coordinator_admission(facts: CoordinatorFacts) -> CoordinatorAdmission {
    match facts.key_type {
        0 if facts.key_bytes > facts.group_id_bytes_max => CoordinatorAdmission::InvalidGroupId,
        0 | 1 if facts.live_brokers == 0 => CoordinatorAdmission::NotAvailable,
        0 | 1 => CoordinatorAdmission::Admit,
        _ => CoordinatorAdmission::UnknownKeyType,
    }
}

/// Kafka's `Utils.abs(key.hashCode()) % partitions` over UTF-16 units, where the least hash counts as 0.
pub fn java_string_hash_partition(len: usize, unit_at: impl Fn(usize) -> u16, partitions: u32) -> Option<u32> {
    let (_, hash) = iterate(
        (0, 0),
        |(index, _): (usize, i32)| index <= len,
        |(index, _)| len - index,
        |(index, hash)| match index < len {
            true => Some((index + 1, hash.wrapping_mul(31).wrapping_add(unit_at(index) as i32))),
            false => None,
        },
    );
    let magnitude = if hash == i32::MIN { 0 } else { hash.unsigned_abs() };
    magnitude.checked_rem(partitions)
}
