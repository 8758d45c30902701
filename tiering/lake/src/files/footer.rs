//! What a file says of itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::exported::Missed;

/// A stored format. The file has every committed record that the log had in `first_offset..end_offset`, of its
/// chain, but for those that it defers.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Footer {
    /// The file's name, and the end of the file before it.
    pub start_offset: i64,
    /// Above the start if the log no longer reached back that far.
    pub first_offset: i64,
    pub end_offset: i64,
    pub writer: String,
    pub records: u64,
    pub invalid_keys: u64,
    pub invalid_values: u64,
    /// The transactions that were open at the cut and are left out: by producer, the first offset that is.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub deferred: BTreeMap<i64, i64>,
}

/// Files of one partition, each of which starts where the one before it ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Chain {
    pub partition: i32,
    /// `None` for the partition's main chain.
    pub deferred: Option<Deferred>,
}

/// What one file of a main chain has left out of one transaction. It gets a chain of its own once it has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Deferred {
    pub producer_id: i64,
    /// That of the file.
    pub end_offset: i64,
}

impl Chain {
    pub(super) fn main(partition: i32) -> Chain {
        Chain { partition, deferred: None }
    }
}

impl Footer {
    /// The chains that are to hold what it defers, each with the offset at which it starts.
    pub(super) fn deferred_chains(&self, partition: i32) -> impl Iterator<Item = (Chain, i64)> {
        self.deferred.iter().map(move |(&producer_id, &first_offset)| {
            (Chain { partition, deferred: Some(Deferred { producer_id, end_offset: self.end_offset }) }, first_offset)
        })
    }

    pub(super) fn missed(&self, partition: i32) -> Option<Missed> {
        Missed::between(partition, self.start_offset, self.first_offset)
    }
}
