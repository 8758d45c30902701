//! What an export is asked for.

use std::collections::BTreeSet;

use crate::format::{Format, Output, Period};

/// What is `None` is as the target has it, or the default in a new one.
#[derive(Debug, Clone, Default)]
pub struct Request {
    pub topics: BTreeSet<String>,
    /// `NAME[@EPOCH]` of the cut at which to stop.
    pub cut: Option<String>,
    pub output: Option<Output>,
    pub key_format: Option<Format>,
    pub value_format: Option<Format>,
    pub partition_by: Option<Period>,
    /// How many of a table's snapshots stay readable. At least 2.
    pub keep_snapshots: Option<u32>,
    pub has_catalog: bool,
    pub compression: Compression,
    /// The target's URI, by which a table names its files.
    pub location: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    Zstd,
    Snappy,
}
