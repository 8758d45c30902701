//! Verifying, restoring and inspecting a cluster from its bucket alone. Nothing here writes to that bucket.
//!
//! Each module imports only those in the rows below its own.
//!
//! | module | holds |
//! |---|---|
//! | [`restore`] | copying one moment of a cluster into an empty store |
//! | [`verify`], [`inspect`] | testing all that a bucket holds; describing it, or one of its objects |
//! | `manifest` | the signed list of a copy's objects |
//! | `reader` | [`Archive`]: the state at any moment of the history, and the records that it refers to |
//! | `error`, `progress` | what callers are told |

mod error;
pub mod inspect;
mod manifest;
mod progress;
mod reader;
pub mod restore;
#[cfg(test)]
mod tests;
pub mod verify;

pub use error::{ArchiveError, Available};
pub use manifest::SigningKey;
pub use progress::Progress;
pub use reader::{Archive, Moment, Part, Span};
