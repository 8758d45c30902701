//! The limits of a Protobuf schema. Each keeps the libraries from a cost that grows faster than the text.

use std::fmt::Display;

/// How deep brackets may nest. The parser, like `protoc`, allows messages one level less.
pub(super) const NESTING_MAX: usize = 32;
/// Of one full name, one import's path or one default value.
pub(super) const NAME_BYTES_MAX: usize = 1024;
/// Of the parts of a package's name or an option's.
pub(super) const NAME_PARTS_MAX: usize = 16;
/// Of the fields of a message, or the values of an enum.
pub(super) const MEMBERS_MAX: usize = 10_000;
/// Of the fields of a oneof, or the reserved and extension ranges of a type. The library searches these one by one.
pub(super) const LIST_MAX: usize = 1000;

// The rest count a schema together with all that it imports.
pub(super) const DECLARATIONS_MAX: usize = 50_000;
pub(super) const NAMES_BYTES_MAX: usize = 4 << 20;
pub(super) const OPTIONS_BYTES_MAX: usize = 256 << 10;
pub(super) const EXTENSIONS_MAX: usize = 1000;
pub(super) const ENUM_DEFAULTS_MAX: usize = 2000;

/// Of a file once it is printed with its names in full.
pub(super) const PRINTED_BYTES_MAX: usize = 4 << 20;

pub(super) fn at_most(count: usize, limit: usize, what: impl Display) -> Result<(), String> {
    if count > limit {
        return Err(format!("it has more than the limit of {limit} {what}"));
    }
    Ok(())
}

pub(super) fn too_deep(limit: usize) -> String {
    format!("it nests deeper than the limit of {limit}")
}
