//! The records that a run is judged by. `ledger` and `groups` know only what clients sent and were told; `witness`
//! knows only what reached the store.

mod groups;
mod ledger;
#[cfg(test)]
mod tests;
mod witness;

pub(crate) use groups::Groups;
pub(crate) use ledger::{Cell, Ledger, Place, Policy, RECORD_MARK, Sent, Topic, Value, Verdict};
pub(crate) use witness::{Witness, entry_in};
