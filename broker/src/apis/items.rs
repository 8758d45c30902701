//! Rules for the lists of things that requests name.

use std::collections::BTreeSet;

use sakia_protocol::{Failure, ResponseError};

use crate::call::Close;

/// The most things that one administrative request may name, since each costs far more than the bytes that name it.
pub(super) const ADMIN_ITEMS_MAX: usize = 10_000;

pub(super) fn within_admin_limit(items: usize) -> Result<(), Close> {
    match items {
        ..=ADMIN_ITEMS_MAX => Ok(()),
        _ => {
            Err(Close(format!("a request names {items} things, and the limit is {ADMIN_ITEMS_MAX}; send it in parts")))
        }
    }
}

/// The keys that occur more than once, which Kafka refuses.
pub(super) fn repeated<K: Ord + Clone>(keys: impl Iterator<Item = K>) -> BTreeSet<K> {
    let mut seen = BTreeSet::new();
    keys.filter(|key| !seen.insert(key.clone())).collect()
}

pub(super) fn once(is_repeated: bool) -> Result<(), Failure> {
    if is_repeated {
        Err(Failure::new(ResponseError::InvalidRequest, "the request names it more than once"))
    } else {
        Ok(())
    }
}
