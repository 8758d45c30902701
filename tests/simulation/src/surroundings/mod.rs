//! The store and the peer link that a broker is given (R13), and the ways in which each fails.

mod link;
mod store;

pub(crate) use link::FaultyLink;
pub(crate) use store::{FaultyStore, Role};
