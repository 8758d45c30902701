//! The limits that the three formats share (R12).

/// Of a schema's text, together with that of all that it refers to.
pub const SCHEMA_BYTES_MAX: usize = 1 << 20;
/// How deep a schema's text may nest.
pub const SCHEMA_DEPTH_MAX: usize = 100;
/// Of the schemas that one refers to, directly or not.
pub const REFERENCES_MAX: usize = 100;
/// A larger key or value is not decoded.
pub const BODY_BYTES_MAX: usize = 8 << 20;
/// How deep a record may nest.
pub const BODY_DEPTH_MAX: usize = 100;
/// So many reasons are given for an incompatibility.
pub(crate) const BREAKS_MAX: usize = 10;
