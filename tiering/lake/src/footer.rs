//! What a file says of itself.

use serde::{Deserialize, Serialize};

/// A stored format. The file has every committed record that the log had in `first_offset..end_offset`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Footer {
    /// The file's name, and the end of the file before it.
    pub start_offset: i64,
    /// Above the start if the log no longer reached back that far.
    pub first_offset: i64,
    pub end_offset: i64,
    pub writer: String,
    pub records: u64,
    pub invalid_keys: u64,
    pub invalid_values: u64,
}

/// Offsets that left the log before they were exported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Missed {
    pub partition: i32,
    pub first_offset: i64,
    pub end_offset: i64,
}

impl Footer {
    pub(crate) fn missed(&self, partition: i32) -> Option<Missed> {
        let missed = Missed { partition, first_offset: self.start_offset, end_offset: self.first_offset };
        (missed.first_offset < missed.end_offset).then_some(missed)
    }
}
