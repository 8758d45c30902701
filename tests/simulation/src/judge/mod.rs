//! The records that a run is judged by. `ledger`, `groups`, `shares` and `schemas` know only what clients sent and were
//! told; `witness`, `loans`, `pins`, `freezes` and `access` know only what reached the store; `permits` knows that, and
//! what was signed.

mod access;
mod freezes;
mod groups;
mod ledger;
mod loans;
mod permits;
mod pins;
mod schemas;
mod shares;
#[cfg(test)]
mod tests;
mod witness;

pub(crate) use access::Rules;
pub(crate) use freezes::{check_ends, check_inherited, is_frozen};
pub(crate) use groups::Groups;
pub(crate) use ledger::{Cell, CutOffsets, Ledger, Place, Policy, RECORD_MARK, Sent, Topic, Value, Verdict};
pub(crate) use permits::{RETENTION_BYTES, guards};
pub(crate) use schemas::{BODY_BYTES, Deletion, Schemas, Version, schema_text};
pub(crate) use shares::{Answer, Item, Letter, Moment, SHARE_GROUP, Shares};
pub(crate) use witness::{Witness, entry_in};
