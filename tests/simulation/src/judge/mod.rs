//! The records that a run is judged by. `ledger`, `groups`, `shares` and `schemas` know only what clients sent and were
//! told; `witness`, `loans` and `pins` know only what reached the store.

mod groups;
mod ledger;
mod loans;
mod pins;
mod schemas;
mod shares;
#[cfg(test)]
mod tests;
mod witness;

pub(crate) use groups::Groups;
pub(crate) use ledger::{Cell, CutOffsets, Ledger, Place, Policy, RECORD_MARK, Sent, Topic, Value, Verdict};
pub(crate) use schemas::{BODY_BYTES, Deletion, Schemas, Version, schema_text};
pub(crate) use shares::{Answer, Item, Letter, Moment, SHARE_GROUP, Shares};
pub(crate) use witness::{Witness, entry_in};
