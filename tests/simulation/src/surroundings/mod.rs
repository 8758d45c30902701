//! All that a broker is given (R13), and the ways in which each part fails.

mod link;
mod logs;
mod process;
mod store;

pub(crate) use link::{FaultyLink, Network};
pub(crate) use logs::Logs;
pub(crate) use process::Process;
pub(crate) use store::{Ambush, FaultyStore, Target, Weather};
