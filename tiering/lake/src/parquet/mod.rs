//! The file format, and the only use of its library.
//!
//! | module | holds |
//! |---|---|
//! | `write` | one file, built in memory |
//! | `read` | a file's note, and its rows for a merge |
//! | `schema` | columns as Parquet's types |
//! | `bounds` | a file's statistics, as Iceberg spells them |

mod bounds;
mod read;
mod schema;
mod write;

pub(crate) use self::bounds::Summary;
pub(crate) use self::read::{RowGroups, footer_length, read_note};
pub(crate) use self::write::{Draft, FILE_BYTES, Finished, is_outsize};
