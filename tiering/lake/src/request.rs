//! What an export is asked for.

use std::collections::BTreeSet;

use crate::format::Format;

#[derive(Debug, Clone)]
pub struct Request {
    pub topics: BTreeSet<String>,
    /// `NAME[@EPOCH]` of the cut at which to stop.
    pub cut: Option<String>,
    /// `None` is as the target has it, and binary in a new one.
    pub key_format: Option<Format>,
    pub value_format: Option<Format>,
    pub compression: Compression,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    Zstd,
    Snappy,
}
