//! Reads, and the life of data.
//!
//! | module | holds |
//! |---|---|
//! | `read`, `search` | from a log's extents to batches, by offset or by time |
//! | `load`, `local`, `remote` | getting bytes: shared GETs, the local tier, indexes and read-ahead |
//! | `segment` | the remote tier's format, and its one writer |
//! | `jobs` | what each broker does for its share of the partitions: tiering, merging, purging, retention |
//! | `compaction` | keeping each key's newest record, for the same share |
//! | `trim` | DeleteRecords |
//! | `aborts` | which batches belong to an aborted transaction |
//! | `gc` | what the sequencer does for the bucket: the audit chain, fences, floors and deletes |
//! | `trouble` | damaged objects and unfinished collection, for the operator |
//! | [`archive`] | reading a cluster from its bucket alone |
//! | [`verify`], [`restore`], [`manifest`] | testing all that a bucket holds, copying a moment of it, and signing the copy |
//! | [`export`] | committed records as Parquet |

mod aborts;
pub mod archive;
mod compaction;
pub mod export;
mod gc;
mod jobs;
mod load;
mod local;
pub mod manifest;
mod read;
mod remote;
pub mod restore;
mod search;
mod segment;
#[cfg(test)]
mod tests;
mod trim;
mod trouble;
pub mod verify;

use std::sync::Arc;

use sakia_wal::Node;

pub use jobs::{JobLimits, Jobs};
pub use load::ReadError;
pub use local::LocalTier;
pub use read::{Read, ReadRequest, readable_bytes};
pub use search::Found;
pub use trouble::{Collection, Damage};

/// One broker's way to the records of every tier.
pub struct Tiers {
    node: Arc<Node>,
    local: Arc<LocalTier>,
    loads: Arc<load::Loads>,
    remote: remote::Remote,
    asking: local::zone::Asking,
    troubles: trouble::Troubles,
}

impl Tiers {
    /// `local` is the tier that `node` was started with. At most `loading_bytes` are on their way from the store,
    /// and read-ahead counts on about as much room in the cold share of `local`.
    pub fn new(node: Arc<Node>, local: Arc<LocalTier>, loading_bytes: usize) -> Arc<Self> {
        let (loads, remote) = (Arc::new(load::Loads::new(loading_bytes)), remote::Remote::new(loading_bytes));
        let tiers =
            Arc::new(Tiers { node, local, loads, remote, asking: Default::default(), troubles: Default::default() });
        tiers.node.share_from(Arc::downgrade(&tiers) as _);
        tiers
    }
}
