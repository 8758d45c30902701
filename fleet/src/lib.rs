//! Fleet health over Zenoh. It knows nothing of the broker, which hands it plain values.
//!
//! Gather, judge, render, in that order:
//!
//! | module | holds | gives |
//! |---|---|---|
//! | [`bus`] | the sessions | observations, never a verdict |
//! | `observation` | one thing seen on the bus, as a value | what passes from `bus` or `tape` to `model` |
//! | [`model`] | values only | meaning, so a recording runs through the same code as a live bus |
//! | [`judge`] | meaning | verdicts, each with a stable id |
//! | [`report`] | every serialized shape | what brokers publish, and what the CLI, the page and scripts read |
//! | [`tape`] | traffic as a file | record and replay |
//! | [`generate`] | a mock fleet and its faults | observations, as a recording does |
//! | [`export`], `bundle` | a broker's side | keyed samples, alerts, events and a bundle from its plain values |
//! | [`names`] | what each document may show a stranger | totals, for a port that checks nobody |
//! | [`cost`] | prices, and a model of the PUT budget | a bill, or an estimate of one on Amazon S3 |
//! | `keys`, `selector`, `served` | the convention | how keys are spelled and named, and what any producer says of itself |
//! | `registry` | Sakia's own keys | which exist, and their types |
//!
//! To place new code, ask: does it touch a session (`bus`), say what was heard (`model`), say whether that is
//! good (`judge`), or get serialized (`report`)?

#![allow(clippy::disallowed_methods, reason = "the bus runs on real time and threads, outside the simulation")]

mod bundle;
pub mod bus;
pub mod cost;
pub mod export;
pub mod generate;
pub mod judge;
mod keys;
pub mod model;
pub mod names;
mod observation;
mod registry;
pub mod report;
mod selector;
mod served;
pub mod tape;
#[cfg(test)]
mod tests;

pub use keys::{check_base, clip};
pub use selector::Selector;
