//! The two records that a run is judged by. The ledger knows only what clients sent and were told; the witness knows
//! only what reached the store.

mod ledger;
#[cfg(test)]
mod tests;
mod witness;

pub(crate) use ledger::{Cell, Ledger, Place, Policy, RECORD_MARK, Sent, Topic, Value, Verdict};
pub(crate) use witness::{Witness, entry_in};
