//! The bucket, and the one ordered log in it.
//!
//! Imports point down this table.
//!
//! | module | holds |
//! |---|---|
//! | `node` | [`Node`], the front that other crates call. It starts the parts below and runs their tasks |
//! | `election` | when to take over as the sequencer, and the takeover itself |
//! | `writer` | from a produce request or a command to its outcome |
//! | `sequencer` | deciding all brokers' commands into entries, and evicting silent brokers |
//! | `follower`, `checkpointer` | heartbeats to the sequencer and the entries that come back; when to checkpoint |
//! | `waits` | when transactions waited for the store, which does not count against their time-outs |
//! | `clock` | the cluster's time, and which clocks to believe |
//! | `copy` | telling the operator that the store is a copy of one in use |
//! | `outage` | whether the store is away for this process or for everyone |
//! | `member` | who this process is, and whether it wants to be a member |
//! | `room` | what may still be written to a store that can fill up |
//! | `replica` | this process's copy of the state, barriers, and checking that the store keeps what it held |
//! | [`journal`] | entries, floors, checkpoints and replay; all that a reader with no broker needs |
//! | [`bucket`] | keys, the frame around every object, and creates that find out their own outcome |
//! | `refusals` | which refused requests get an event in the audit trail |
//! | `findings` | what an operator should hear of |
//!
//! Time, randomness and tasks ([`Host`]), the store and the [`PeerLink`] are all passed in (R13).

pub mod bucket;
mod budget;
mod checkpointer;
mod clock;
mod copy;
mod election;
mod error;
mod findings;
mod follower;
mod host;
pub mod journal;
mod link;
mod member;
mod node;
mod outage;
mod refusals;
mod replica;
mod room;
mod sequencer;
mod signal;
mod tail;
#[cfg(test)]
mod tests;
mod waits;
mod writer;

/// Object metadata and peer messages, generated from `proto/`.
#[allow(clippy::large_enum_variant)]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/sakia.wal.rs"));

    mod formats {
        use sakia_state::format::{Format, Needs};

        use crate::proto;

        include!(concat!(env!("OUT_DIR"), "/formats.rs"));
    }
}

pub use error::{NodeError, NotReady, OutcomeUnknown, StoreChange};
pub use findings::{Finding, Findings};
pub use host::Host;
pub use link::{LinkError, PeerCache, PeerLink};
pub use node::{Node, NodeConfig};
pub use room::{Admission, NoRoom, Room};
pub use tail::Tail;
pub use waits::Waiting;
pub use writer::{BatchOrder, HeldBack, NewBatch, WINDOW_REQUESTS_MAX};
