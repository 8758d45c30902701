//! Verifying, restoring, forking and inspecting a cluster from its bucket alone. Only pins and a detach write to it.
//!
//! Each module imports only those in the rows below its own.
//!
//! | module | holds |
//! |---|---|
//! | [`restore`] | copying or forking one moment of a cluster into an empty store |
//! | [`verify`], [`inspect`] | testing all that a bucket holds; describing it, or one of its objects |
//! | [`pins`], [`detach`] | keeping an earlier state; making a fork independent of its parents |
//! | `manifest` | the signed list of a copy's objects |
//! | `reader` | [`Archive`]: the state at any moment of the history, and the records that it refers to |
//! | `error`, `progress` | what callers are told |

pub mod detach;
mod error;
pub mod inspect;
mod manifest;
pub mod pins;
mod progress;
mod reader;
pub mod restore;
#[cfg(test)]
mod tests;
pub mod verify;

pub use error::{ArchiveError, Available};
pub use progress::Progress;
pub use reader::{Archive, AtCut, Moment, Part, RecordName, Span, Stamp, Transaction};
