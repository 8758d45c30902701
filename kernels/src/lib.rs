//! Proved decisions: small pure functions on which data depends.
//!
//! Each takes facts and gives a decision, and panics for no input. The broker calls these very bodies and holds no
//! second copy of a decision. `docs/verification.md` lists what is proved of each.
#![no_std]

pub mod aborts;
pub mod assignor;
pub mod audit;
pub mod authz;
pub mod break_glass;
pub mod broker;
pub mod checkpoint;
pub mod clock;
pub mod command;
pub mod compaction;
pub mod coordinator;
pub mod cut;
pub mod delegation_token;
pub mod delivery;
pub mod diskless;
pub mod features;
pub mod freeze;
pub mod group;
pub mod index;
mod iterate;
pub mod journal;
pub mod local;
pub mod lookup;
pub mod oauth;
pub mod offset_allocator;
pub mod opa;
pub mod pin;
pub mod produce;
pub mod producer;
pub mod quota;
pub mod restore;
pub mod restore_sidecar;
pub mod retention;
pub mod schema;
pub mod share;
pub mod stamp;
pub mod storage;
pub mod throttle;
pub mod transaction;
pub mod worm;

/// A half-open range of offsets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OffsetRange {
    pub base: i64,
    pub end: i64,
}
