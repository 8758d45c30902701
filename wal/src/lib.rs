//! The bucket, and the one ordered log in it.
//!
//! | module | holds |
//! |---|---|
//! | [`bucket`] | keys, the frame around every object, and creates that settle their own outcome |
//! | [`journal`] | entries, floors, checkpoints and replay; all that a reader with no broker needs |
//! | `write` | from a produce request or a command to its outcome: flusher, PUT budget, outbox |
//! | `node` | a running member: its replica and barriers, following, taking over and sequencing |
//!
//! Time, randomness and tasks ([`Host`]), the store and the peer link are all passed in (R13).

pub mod bucket;
mod host;
pub mod journal;
mod node;
mod signal;
#[cfg(test)]
mod tests;
mod write;

/// Object metadata and peer messages, generated from `proto/`.
#[allow(clippy::large_enum_variant)]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/sakia.wal.rs"));
}

pub use host::Host;
pub use node::{LinkError, Node, NodeConfig, NodeError, NotReady, PeerLink, Sharer, Tail};
pub use write::{Lane, NewBatch, Unsettled};
