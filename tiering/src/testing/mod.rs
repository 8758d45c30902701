//! A cluster of real nodes in virtual time, for the tests of this crate and of those that read its buckets.

#![allow(clippy::expect_used, clippy::unwrap_used, reason = "only tests run this")]

mod broker;
mod records;
mod wait;
mod world;

pub use self::broker::{Broker, HISTORY, Transactor};
pub use self::records::{batch_from, numbered, padded, values};
pub use self::wait::{HOUR, SECOND, soon, until};
pub use self::world::{Machine, Trap, World, tiered};
