//! Reads, and the life of data.

mod load;
mod local;
mod read;
mod search;
mod trim;

use std::sync::Arc;

use sakia_wal::Node;

pub use load::ReadError;
pub use local::LocalTier;
pub use read::{Read, ReadRequest, readable_bytes};
pub use search::Found;

/// One broker's way to the records of every tier.
pub struct Tiers {
    node: Arc<Node>,
    local: Arc<LocalTier>,
    loads: Arc<load::Loads>,
}

impl Tiers {
    /// `local` is the tier that `node` was started with. At most `loading_bytes` are on their way from the store.
    pub fn new(node: Arc<Node>, local: Arc<LocalTier>, loading_bytes: usize) -> Arc<Self> {
        Arc::new(Tiers { node, local, loads: Arc::new(load::Loads::new(loading_bytes)) })
    }
}
