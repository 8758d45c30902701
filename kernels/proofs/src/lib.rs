//! The kernels' contracts: one module for each module of `sakia-kernels`, and `chains` for what holds between kernels.
//!
//! `kernels/prove` proves each function named in a `proofs!` list, and `cargo test` samples it. A contract says both
//! what a kernel never does and what it must do, in other terms than its body: wider integers, or a drawn offset
//! that stands for every offset.
#![cfg(test)]

mod aborts;
mod assignor;
mod audit;
mod authz;
mod break_glass;
mod broker;
mod chains;
mod checkpoint;
mod clock;
mod command;
mod compaction;
mod coordinator;
mod cut;
mod delegation_token;
mod delivery;
mod diskless;
mod features;
mod freeze;
mod group;
mod index;
mod journal;
mod local;
mod lookup;
mod oauth;
mod offset_allocator;
mod opa;
mod pin;
mod produce;
mod producer;
mod quota;
mod restore;
mod restore_sidecar;
mod retention;
mod schema;
mod share;
mod stamp;
mod storage;
mod throttle;
mod transaction;
mod worm;

use sakia_harness::{any, wide};
use sakia_kernels::OffsetRange;

/// Any two offsets, in either order.
fn any_range() -> OffsetRange {
    OffsetRange { base: any(), end: any() }
}

/// How many offsets a range holds: negative if it runs backwards.
fn count(range: OffsetRange) -> i128 {
    wide(range.end) - wide(range.base)
}

fn holds(range: OffsetRange, offset: i64) -> bool {
    (range.base..range.end).contains(&offset)
}
